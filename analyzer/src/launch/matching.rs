//! Finds the launches of each kernel, in a time that does not grow with the launches of others.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use super::Launch;
use crate::module::Entry;

/// What a `module` glob is held against.
#[derive(Clone, Copy)]
pub struct ModuleName<'a> {
    pub name: &'a str,
    /// The absolute path of the module's file, with `/` between its parts. Empty where there is no file.
    pub path: &'a str,
}

/// Globs over modules. One with a `/` may also match the end of the path, from the start of any folder's name.
#[derive(Clone, Debug, Default)]
pub struct ModuleGlobs {
    globs: Vec<Glob>,
    /// The longest stretch of plain text in each glob, which a module must have.
    needles: Needles,
}

#[derive(Clone, Debug)]
struct Glob {
    pattern: WildMatch,
    has_folder: bool,
}

#[derive(Clone, Debug, Default)]
struct Needles(Option<AhoCorasick>);

/// The launches of a file, by their `module` and `kernel`. Each distinct text has a number.
#[derive(Clone, Debug, Default)]
pub(super) struct LaunchIndex {
    modules: ModuleGlobs,
    kernels: FxHashMap<String, usize>,
    kernel_parts: Needles,
    launches: FxHashMap<(usize, usize), Vec<usize>>,
}

impl Needles {
    fn new<'a>(needles: impl ExactSizeIterator<Item = &'a str>) -> Self {
        if needles.len() == 0 {
            return Self(None);
        }
        // The kind that is quickest to build, as most runs search a few names only.
        let searcher = AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(needles);
        Self(Some(searcher.expect("the searcher's limits are gigabytes of text")))
    }

    fn found_in(&self, text: &str) -> impl Iterator<Item = usize> {
        let found = self.0.iter().flat_map(move |searcher| searcher.find_overlapping_iter(text));
        found.map(|found| found.pattern().as_usize())
    }
}

impl ModuleGlobs {
    pub fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let texts: Vec<&str> = texts.into_iter().map(|text| text.trim_start_matches("./")).collect();
        let glob = |text: &&str| Glob { pattern: WildMatch::new(text), has_folder: text.contains('/') };
        let needles = texts.iter().map(|text| text.split(['*', '?']).max_by_key(|part| part.len()).unwrap_or_default());
        Self { globs: texts.iter().map(glob).collect(), needles: Needles::new(needles) }
    }

    /// The indices of the globs that match, in order.
    pub fn matching(&self, module: ModuleName) -> Vec<usize> {
        let candidates: BTreeSet<_> =
            self.needles.found_in(module.name).chain(self.needles.found_in(module.path)).collect();
        candidates.into_iter().filter(|&index| self.globs[index].matches(module)).collect()
    }
}

impl Glob {
    fn matches(&self, module: ModuleName) -> bool {
        let matches = |text: &str| {
            let stem = text.strip_suffix(".spv").or(text.strip_suffix(".ptx"));
            self.pattern.matches(text) || stem.is_some_and(|stem| self.pattern.matches(stem))
        };
        let mut tails = module.path.match_indices('/').map(|(slash, _)| &module.path[slash + 1..]);
        matches(module.name) || self.has_folder && (matches(module.path) || tails.any(matches))
    }
}

impl LaunchIndex {
    pub fn new(launches: &[Launch]) -> Self {
        let mut modules = Numbering::default();
        let mut kernels = Numbering::default();
        let mut by_numbers = FxHashMap::<_, Vec<usize>>::default();
        for (index, launch) in launches.iter().enumerate() {
            let numbers = (modules.number(launch.module.as_deref().unwrap_or("*")), kernels.number(&launch.kernel));
            by_numbers.entry(numbers).or_default().push(index);
        }
        Self {
            modules: ModuleGlobs::new(modules.texts),
            kernel_parts: Needles::new(kernels.texts.into_iter()),
            kernels: kernels.numbers,
            launches: by_numbers,
        }
    }

    /// For each entry, the indices of its launches. An exact name wins over a part of one.
    pub fn matching(&self, module: ModuleName, entries: &[Entry]) -> Vec<Vec<usize>> {
        let globs = self.modules.matching(module);
        if globs.is_empty() {
            return vec![Vec::new(); entries.len()];
        }
        let full_names: Vec<String> = entries.iter().map(Entry::full_name).collect();
        let exact = |(entry, full_name): (&Entry, &String)| {
            let names = [&entry.name, full_name, &entry.short_name()];
            names.into_iter().filter_map(|name| self.kernels.get(name).copied()).collect()
        };
        let mut texts: Vec<BTreeSet<usize>> = entries.iter().zip(&full_names).map(exact).collect();
        let taken: FxHashSet<usize> = texts.iter().flatten().copied().collect();
        for (texts, full_name) in texts.iter_mut().zip(&full_names) {
            texts.extend(self.kernel_parts.found_in(full_name).filter(|text| !taken.contains(text)));
        }
        let launches = |texts: &BTreeSet<usize>| {
            let pairs = globs.iter().flat_map(|&glob| texts.iter().map(move |&text| (glob, text)));
            let mut launches: Vec<usize> =
                pairs.filter_map(|pair| self.launches.get(&pair)).flatten().copied().collect();
            launches.sort_unstable();
            launches
        };
        texts.iter().map(launches).collect()
    }
}

#[derive(Default)]
struct Numbering<'a> {
    texts: Vec<&'a str>,
    numbers: FxHashMap<String, usize>,
}

impl<'a> Numbering<'a> {
    fn number(&mut self, text: &'a str) -> usize {
        *self.numbers.entry(text.to_owned()).or_insert_with(|| {
            self.texts.push(text);
            self.texts.len() - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::LaunchFile;

    #[test]
    fn a_glob_with_a_slash_matches_the_end_of_the_path() {
        let module = ModuleName { name: "add.ptx", path: "/cache/X7K2/add.ptx" };
        let matching = ["add", "a?d.*", "*", "X7K2/add.ptx", "./cache/X7*/add", "/cache/*", "*/X7K2/*"];
        let others = ["7K2/add.ptx", "X7K2", "*X7K2*", "Y9/add.ptx", "/X7K2/add.ptx", "ad", ""];
        let globs = ModuleGlobs::new(matching.into_iter().chain(others));
        assert_eq!(globs.matching(module), Vec::from_iter(0..matching.len()));
    }

    /// The plain way: every launch against every entry.
    fn by_definition(launches: &[Launch], module: &str, entries: &[Entry]) -> Vec<Vec<usize>> {
        let applies = |launch: &Launch, entry: &Entry| {
            let is_exact = |entry: &Entry| entry.name == launch.kernel;
            let is_named =
                if entries.iter().any(is_exact) { is_exact(entry) } else { entry.name.contains(&launch.kernel) };
            is_named && launch.module.as_ref().is_none_or(|glob| WildMatch::new(glob).matches(module))
        };
        let of = |entry| (0..launches.len()).filter(|&index| applies(&launches[index], entry)).collect();
        entries.iter().map(of).collect()
    }

    #[test]
    fn the_index_agrees_with_trying_every_pair() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |letters: &[u8]| -> String {
            (0..random.usize(..4)).map(|_| char::from(letters[random.usize(..letters.len())])).collect()
        };
        let mut matches = 0;
        for _ in 0..200 {
            let table = |_| format!("[[launch]]\nmodule = '{}'\nkernel = '{}'\n", word(b"ab*?"), word(b"xy"));
            let text = (0..8).map(table).collect::<String>() + "[[launch]]\nkernel = 'x'\n";
            let file = LaunchFile::parse(&text, &|_| unreachable!()).unwrap();
            let name = word(b"ab");
            let entries: Vec<_> = (0..4).map(|_| Entry { name: word(b"xy") }).collect();
            let found = LaunchIndex::new(&file.launches).matching(ModuleName { name: &name, path: "" }, &entries);
            assert_eq!(found, by_definition(&file.launches, &name, &entries), "{text}{name} {entries:?}");
            matches += found.concat().len();
        }
        assert!(matches > 200);
    }
}
