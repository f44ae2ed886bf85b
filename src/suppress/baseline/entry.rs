//! One bug as a baseline holds it: with nothing that a rebuild changes, such as a line, an id or a level.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kscan_analyzer::container::Name;
use kscan_analyzer::ir::AccessKind;
use kscan_rules::{Finding, Kind, ObjectKey, Rule, SourceLine};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Root;
use crate::input::kernels::KernelId;
use crate::input::lasting;
use crate::input::modules::Origin;
use crate::output::text::{counted, first_few};

/// A finding in one kernel.
#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    pub kernel: &'a KernelId,
    pub finding: &'a Finding,
    /// False if something else leaves it out of the report. It then needs no entry, and only keeps one in use.
    pub is_open: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// Below the baseline's root.
    pub file: String,
    /// That of the module, in a library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
    pub kernel: String,
    /// Plain text, so that a baseline which names a rule of another release still opens.
    pub rule: String,
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub accesses: BTreeSet<Access>,
    /// On how many lines of the source those are, where the build has line information.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<usize>,
    /// How many findings agree in all else, as those of overloaded kernels or of modules with no symbol can.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub count: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
    Update,
}

/// The sightings that one entry would stand for: those of several launches and architectures are one bug.
pub struct Bug<'a> {
    pub entry: Entry,
    pub sightings: Vec<usize>,
    lines: BTreeSet<(&'a str, u32)>,
}

fn one() -> usize {
    1
}

fn is_one(count: &usize) -> bool {
    *count == 1
}

/// The same in every build of a bug, so it leaves out the object's name.
pub fn fingerprint(root: &Root, kernel: &KernelId, finding: &Finding) -> u64 {
    let Entry { file, symbol, kernel, rule, kind, object, .. } =
        Entry::new(root.name_or_path_of(&kernel.origin.path), kernel, finding);
    let parts = serde_json::json!([file, symbol, kernel, rule, kind, object.map(|object| object.slot)]);
    xxh3_64(parts.to_string().as_bytes())
}

/// One bad guard, pointer or declaration is one bug, however many accesses suffer from it.
fn lies_in_each_access(finding: &Finding) -> bool {
    !matches!(finding.rule, Rule::UnguardedIndex | Rule::HostPointer)
        && !matches!(finding.kind, Kind::UnderalignedVariable | Kind::BrokenClause)
}

pub fn symbol_of(origin: &Origin) -> Option<String> {
    match &origin.name {
        Name::Symbol(symbol) => Some(lasting::without_architecture(symbol)),
        Name::WholeFile | Name::Position(_) => None,
    }
}

/// For each sighting, how many earlier ones have the same key in the same kernel and launch. Those are other bugs.
pub fn twins_before(sightings: &[Sighting]) -> Vec<usize> {
    let mut twins = Vec::new();
    for of_kernel in sightings.chunk_by(|a, b| std::ptr::eq(a.kernel, b.kernel)) {
        let mut seen = HashMap::<_, usize>::new();
        for Sighting { finding, is_open, .. } in of_kernel {
            let count = seen.entry((finding.key(), finding.replay.launch)).or_default();
            twins.push(*count);
            *count += usize::from(*is_open);
        }
    }
    twins
}

impl Entry {
    fn new(file: String, kernel: &KernelId, finding: &Finding) -> Entry {
        Entry {
            file,
            symbol: symbol_of(&kernel.origin),
            kernel: kernel.entry.short_name(),
            rule: finding.rule.name().to_owned(),
            kind: finding.kind,
            accesses: BTreeSet::new(),
            lines: None,
            count: 0,
            object: finding.object.clone(),
        }
    }
}

impl From<AccessKind> for Access {
    fn from(kind: AccessKind) -> Access {
        match kind {
            AccessKind::Read => Access::Read,
            AccessKind::Write => Access::Write,
            AccessKind::Update => Access::Update,
        }
    }
}

impl Access {
    fn plural(self) -> &'static str {
        match self {
            Access::Read => "reads",
            Access::Write => "writes",
            Access::Update => "atomic updates",
        }
    }
}

impl<'a> Bug<'a> {
    /// In the order of their entries.
    pub fn all(sightings: &[Sighting<'a>], file_of: impl Fn(&Origin) -> String) -> Vec<Bug<'a>> {
        let mut groups = BTreeMap::<Entry, Vec<usize>>::new();
        for (index, Sighting { kernel, finding, .. }) in sightings.iter().enumerate() {
            groups.entry(Entry::new(file_of(&kernel.origin), kernel, finding)).or_default().push(index);
        }
        let twins = twins_before(sightings);
        let bug = |(mut entry, indices): (Entry, Vec<usize>)| {
            let mut lines = BTreeSet::new();
            let mut instances = BTreeSet::new();
            for &index in indices.iter().filter(|&&index| sightings[index].is_open) {
                let Sighting { kernel, finding, .. } = sightings[index];
                let module = lasting::without_architecture(&kernel.origin.name.to_string());
                instances.insert((module, &kernel.entry.name, twins[index]));
                for occurrence in finding.occurrences.iter().filter(|_| lies_in_each_access(finding)) {
                    entry.accesses.insert(occurrence.access.into());
                    lines.extend(occurrence.line.as_ref().map(|SourceLine { file, line, .. }| (file.as_str(), *line)));
                }
            }
            entry.count = instances.len();
            entry.lines = Some(lines.len()).filter(|&lines| lines > 0);
            Bug { entry, sightings: indices, lines }
        };
        groups.into_iter().map(bug).collect()
    }

    /// How the bug has grown beyond what an entry accepts, if it has.
    pub fn beyond(&self, accepted: &Entry) -> Option<String> {
        if self.entry.count > accepted.count {
            let findings = counted(accepted.count, "finding");
            return Some(format!("the baseline accepts {findings} like this, and there are now {}", self.entry.count));
        }
        if let Some(lines) = accepted.lines.filter(|&lines| self.lines.len() > lines) {
            let places = first_few(self.lines.iter().map(|(file, line)| format!("{file}:{line}")));
            let before = counted(lines, "line");
            let now = self.lines.len();
            return Some(format!("the baseline accepts this on {before}, and it is now on {now}: {places}"));
        }
        let new =
            self.entry.accesses.difference(&accepted.accesses).next().filter(|_| !accepted.accesses.is_empty())?;
        let before = first_few(accepted.accesses.iter().map(|access| access.plural()));
        Some(format!("the baseline accepts this for {before}, and now {} go wrong too", new.plural()))
    }
}
