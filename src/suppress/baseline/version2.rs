//! Pairs the bugs of a scan with the entries of a baseline, one to one.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem::discriminant;
use std::path::Path;

use kscan_rules::{Kind, Level, ObjectKey};

use super::entry::{Bug, Entry, symbol_of};
use super::{Judgement, Root, Scanned, Verdict};
use crate::input::modules::Origin;
use crate::notice::Notice;
use crate::output::text::{counted, first_few};

pub struct Accepted {
    pub root: Root,
    pub entries: Vec<Entry>,
}

type Likeness = fn(&ObjectKey, &ObjectKey) -> bool;

/// The surest comes first, so that a loose match never takes the entry of another bug.
const LIKENESSES: [Likeness; 3] = [
    |a, b| a == b,
    // An edit may move an object or change its size.
    |a, b| a.name.is_some() && a.name == b.name && discriminant(&a.slot) == discriminant(&b.slot),
    // An optimised build may strip its name.
    |a, b| (a.name.is_none() || b.name.is_none()) && a.slot == b.slot,
];

/// How a file outside the root bears out that it is another build of one inside.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// Its path ends in the same way, and it is a library or the original's folder is gone.
    SameEnd,
    /// It has the same path below a folder that the scan was given.
    SamePlace,
}

impl Accepted {
    pub(super) fn judge(&self, scanned: &Scanned) -> Judgement {
        let mut judgement = Judgement::for_all(scanned.sightings, Verdict::New);
        let origins = scanned.kernels.iter().map(|kernel| (kernel.origin.path.as_path(), &*kernel.origin)).collect();
        let files = self.name_files(&origins, scanned, &mut judgement.notices);
        let bugs = Bug::all(scanned.sightings, |origin| files[origin.path.as_path()].clone());

        let mut unused = BTreeMap::<_, Vec<&Entry>>::new();
        for entry in &self.entries {
            unused.entry(scope(entry)).or_default().push(entry);
        }
        let mut unpaired: Vec<&Bug> = bugs.iter().collect();
        for is_like in LIKENESSES {
            unpaired.retain(|bug| {
                let is_same = |entry: &&Entry| match (&entry.object, &bug.entry.object) {
                    (Some(accepted), Some(found)) => is_like(accepted, found),
                    (accepted, found) => accepted == found,
                };
                let Some(entries) = unused.get_mut(&scope(&bug.entry)) else { return true };
                let Some(position) = entries.iter().position(is_same) else { return true };
                let verdict = bug.beyond(entries.remove(position)).map_or(Verdict::Accepted, Verdict::Refused);
                bug.sightings.iter().for_each(|&index| judgement.verdicts[index] = verdict.clone());
                false
            });
        }

        let modules = scanned.kernels.iter().map(|kernel| &kernel.origin);
        let modules: HashSet<_> = modules.map(|origin| (&files[origin.path.as_path()], symbol_of(origin))).collect();
        let was_looked_for =
            |entry: &&Entry| scanned.is_whole_project || modules.contains(&(&entry.file, entry.symbol.clone()));
        let describe = |entry: &Entry| format!("{} in {}", entry.rule, entry.symbol.as_ref().unwrap_or(&entry.file));
        judgement.unused = unused.into_values().flatten().filter(was_looked_for).map(describe).collect();
        judgement
    }

    /// The name that each scanned file has in this baseline. A file outside the root gets the name of the one that it
    /// is another build of, if that one is not in the scan too, and if no other file has as good a claim.
    fn name_files<'a>(
        &self,
        origins: &BTreeMap<&'a Path, &Origin>,
        scanned: &Scanned,
        notices: &mut Vec<Notice>,
    ) -> HashMap<&'a Path, String> {
        let mut names: HashMap<_, _> = origins.keys().map(|&path| (path, self.root.name_or_path_of(path))).collect();
        let accepted: HashSet<&str> = self.entries.iter().map(|entry| entry.file.as_str()).collect();
        let folders =
            scanned.inputs.iter().filter(|input| input.is_dir()).filter_map(|input| input.canonicalize().ok());
        let folders: Vec<Root> = folders.map(Root).collect();

        let mut claims = BTreeMap::<&str, BTreeMap<Evidence, Vec<&Path>>>::new();
        for (&path, origin) in origins.iter().filter(|(path, _)| self.root.name_of(path).is_none()) {
            if let Some((file, evidence)) = self.original_of(origin, &names[path], &accepted, &folders) {
                claims.entry(file).or_default().entry(evidence).or_default().push(path);
            }
        }
        names.values().for_each(|name| _ = claims.remove(name.as_str()));

        let mut beside_original = Vec::new();
        for (file, mut by_evidence) in claims {
            let Some((_, paths)) = by_evidence.pop_last() else { continue };
            let distinct: BTreeSet<_> = paths.iter().map(|path| &names[path]).collect();
            if distinct.len() > 1 {
                let paths = first_few(paths.iter().map(|path| path.display()));
                notices.push(Notice::warning(format!(
                    "the entries for {file} accept nothing, as it may be any of {paths}"
                )));
                continue;
            }
            beside_original.extend(paths.iter().filter(|_| !self.is_gone(file)).map(|path| path.display()));
            names.extend(paths.into_iter().map(|path| (path, file.to_owned())));
        }
        if !beside_original.is_empty() {
            let count = counted(beside_original.len(), "file");
            let root = self.root.0.display();
            let message = format!("{count} taken for another build of {root}: {}", first_few(beside_original.iter()));
            notices.push(Notice::new(Level::Note, message));
        }
        names
    }

    fn original_of<'s>(
        &self,
        origin: &Origin,
        path: &str,
        accepted: &HashSet<&'s str>,
        folders: &[Root],
    ) -> Option<(&'s str, Evidence)> {
        let mut places = folders.iter().filter_map(|folder| folder.name_of(&origin.path));
        if let Some(file) = places.find_map(|place| accepted.get(place.as_str())) {
            return Some((file, Evidence::SamePlace));
        }
        let file = path.match_indices('/').find_map(|(slash, _)| accepted.get(&path[slash + 1..]))?;
        (!origin.is_loose() || self.is_gone(file)).then_some((file, Evidence::SameEnd))
    }

    fn is_gone(&self, file: &str) -> bool {
        !self.root.0.join(file).parent().is_some_and(Path::is_dir)
    }
}

/// What an entry and a bug must agree in exactly.
fn scope(entry: &Entry) -> (&str, Option<&str>, &str, &str, Kind) {
    (&entry.file, entry.symbol.as_deref(), &entry.kernel, &entry.rule, entry.kind)
}
