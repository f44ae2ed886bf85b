//! Baselines of format version 1, whose entries hold a module's name up to its first dot, and a sentence.
//!
//! That is less than tells bugs apart, so an entry may fit several. It then accepts none.

mod sentence;

use std::collections::{BTreeSet, HashMap, HashSet};

use kscan_analyzer::container::Name;
use serde::Deserialize;

use self::sentence::Sentence;
use super::entry::{Sighting, symbol_of, twins_before};
use super::{Judgement, Root, Scanned, Verdict};
use crate::input::lasting;
use crate::input::modules::Origin;
use crate::notice::Notice;
use crate::output::text::{counted, first_few};

#[derive(Deserialize)]
pub struct Stored {
    #[serde(default)]
    pub finding: Vec<Entry>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Entry {
    module: String,
    kernel: String,
    rule: String,
    bug: String,
}

pub(super) fn judge(entries: &[Entry], scanned: &Scanned) -> Judgement {
    let mut judgement = Judgement::for_all(scanned.sightings, Verdict::New);
    let mut by_scope = HashMap::<_, Vec<usize>>::new();
    for (index, Sighting { kernel, finding, .. }) in scanned.sightings.iter().enumerate() {
        let scope = (module_name(&kernel.origin), kernel.entry.short_name(), finding.rule.name());
        by_scope.entry(scope).or_default().push(index);
    }
    let modules: HashSet<_> = scanned.kernels.iter().map(|kernel| module_name(&kernel.origin)).collect();
    let twins = twins_before(scanned.sightings);

    let mut unclear = Vec::new();
    for entry in BTreeSet::from_iter(entries) {
        let sentence = Sentence::parse(&entry.bug);
        let in_scope = by_scope.get(&(entry.module.clone(), entry.kernel.clone(), entry.rule.as_str()));
        let fits = |&index: &usize| sentence.as_ref().is_some_and(|own| own.fits(scanned.sightings[index].finding));
        let fitting: Vec<usize> = in_scope.into_iter().flatten().copied().filter(fits).collect();
        let open = fitting.iter().filter(|&&index| scanned.sightings[index].is_open);
        let bugs: HashSet<_> = open.map(|&index| (identity(&scanned.sightings[index]), twins[index])).collect();

        let description = format!("{} in {}", entry.rule, entry.module);
        if bugs.len() > 1 {
            let why = format!(
                "an entry of the version 1 baseline fits {} bugs, this among them, and cannot say which was accepted",
                bugs.len()
            );
            for index in fitting {
                if !matches!(judgement.verdicts[index], Verdict::Accepted) {
                    judgement.verdicts[index] = Verdict::Refused(why.clone());
                }
            }
            unclear.push(description);
        } else if !fitting.is_empty() {
            fitting.into_iter().for_each(|index| judgement.verdicts[index] = Verdict::Accepted);
        } else if scanned.is_whole_project || modules.contains(&entry.module) {
            judgement.unused.push(description);
        }
    }
    if !unclear.is_empty() {
        let findings = counted(unclear.len(), "accepted finding");
        let message =
            format!("{findings} cannot be told from others in format version 1: {}", first_few(unclear.iter()));
        let help =
            "help: review the findings, then `--write-baseline` writes version 2, where an entry accepts one bug";
        judgement.notices.push(Notice::warning(message).with_note(help));
    }
    judgement
}

fn module_name(origin: &Origin) -> String {
    let name = if let Name::Symbol(symbol) = &origin.name { symbol.clone() } else { origin.file_name() };
    name.split('.').find(|part| !part.is_empty()).unwrap_or_default().to_owned()
}

/// What differs between two bugs that one entry fits.
fn identity(Sighting { kernel, finding, .. }: &Sighting) -> impl Eq + std::hash::Hash + use<> {
    let origin = &kernel.origin;
    // A symbol is the same module in an object file and in the library that it is linked into.
    let file = symbol_of(origin).is_none().then(|| Root::default().name_or_path_of(&origin.path));
    // A variable is the same in every instance of a template, whatever its size.
    let object = finding.object.clone().map(|object| object.name.ok_or(object.slot));
    (file, lasting::without_architecture(&origin.name.to_string()), object)
}
