//! What became of each launch in a walk, so that nothing that a user stated is passed over in silence.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use kscan_analyzer::launch::{Launch, LaunchError, ModuleGlobs, Surplus};
use kscan_rules::Level;

use super::kernels::{KernelId, list_kernels};
use super::launches::{self, Launches, LoadedLaunches};
use super::modules::Origin;
use crate::notice::Notice;
use crate::output::text::{counted, first_few};

/// Of one kind, about one file. A generated file may have thousands of launches with the same fault.
const MAX_NOTICES: usize = 20;

/// One for each of [`Launches::files`].
#[derive(Default)]
pub struct FileUse<'a> {
    /// Every kernel of the modules that the file applies to.
    kernels: Vec<&'a KernelId>,
    launches: BTreeMap<usize, LaunchUse<'a>>,
    misfits: Vec<&'a LaunchError>,
}

#[derive(Default)]
struct LaunchUse<'a> {
    /// The loose modules that it applies to, by file name, and then by the hash of their bytes.
    namesakes: BTreeMap<String, BTreeMap<u128, &'a Origin>>,
    /// What none of its kernels has a place for. `None` until one of them has been looked at.
    surplus: Option<Vec<&'a Surplus>>,
}

impl<'a> FileUse<'a> {
    pub fn add_kernel(&mut self, kernel: &'a KernelId, module_hash: u128, launches: &[usize]) {
        self.kernels.push(kernel);
        for &launch in launches {
            let namesakes = &mut self.launches.entry(launch).or_default().namesakes;
            if kernel.origin.is_loose() {
                namesakes.entry(kernel.origin.module()).or_default().entry(module_hash).or_insert(&kernel.origin);
            }
        }
    }

    pub fn add_surplus(&mut self, launch: usize, surplus: &'a [Surplus]) {
        let common = self.launches.entry(launch).or_default().surplus.get_or_insert_with(|| surplus.iter().collect());
        let spans: HashSet<_> = surplus.iter().map(|each| &each.span).collect();
        common.retain(|each| spans.contains(&each.span));
    }

    pub fn add_misfit(&mut self, error: &'a LaunchError) {
        self.misfits.push(error);
    }

    /// About the launches that did apply.
    pub fn faults(&self, file: &LoadedLaunches) -> Vec<Notice> {
        let mut seen = HashSet::new();
        let misfits = self.misfits.iter().filter(|error| seen.insert((&error.span, &error.message, &error.notes)));
        let misfits = misfits.map(|&error| launches::explain(&file.source, error.clone()));
        let surplus = self.launches.values().flat_map(|used| used.surplus.iter().flatten());
        let surplus = surplus.map(|surplus| file.source.point_at(surplus.span.clone(), describe_surplus(surplus)));
        let variants = self.launches.iter().filter_map(|(&index, used)| {
            let launch = &file.content.launches[index];
            Some(file.source.point_at(launch.span.clone(), used.variants(launch)?))
        });
        [first_of(misfits), first_of(surplus), first_of(variants)].concat()
    }

    /// About the launches that match no kernel. A scan of a few files says little about launches for others.
    pub fn unmatched(&self, launches: &Launches, file: &LoadedLaunches, has_folder: bool) -> Vec<Notice> {
        if self.kernels.is_empty() {
            return Vec::from_iter(launches.unused_choice(file).filter(|_| has_folder));
        }
        let is_asked_for = file.choice.is_none();
        let is_for_one_module = file.choice.as_ref().is_some_and(|choice| !is_glob(choice.get_ref()));
        let all_must_match = has_folder || is_for_one_module || is_asked_for && self.launches.is_empty();
        let all = file.content.launches.iter().enumerate();
        let unmatched: Vec<&Launch> =
            all.filter(|(index, _)| !self.launches.contains_key(index)).map(|(_, launch)| launch).collect();
        let scanned = self.scanned_among(&unmatched);
        let (mistaken, for_others): (Vec<_>, Vec<_>) = unmatched.into_iter().partition(|launch| {
            all_must_match || launch.module.as_deref().map_or(is_asked_for, |module| scanned.contains(module))
        });

        let listing = list_kernels(&self.kernels);
        let mut notices = first_of(mistaken.iter().map(|launch| {
            file.source
                .point_at(launch.span.clone(), Notice::error("this launch matches no kernel").with_note(&listing))
        }));
        if let Some(first) = for_others.first() {
            let level = if is_asked_for { Level::Warning } else { Level::Note };
            let message =
                format!("not checked: {} for modules that were not scanned", counted(for_others.len(), "launch"));
            notices.push(file.source.point_at(first.span.clone(), Notice::new(level, message).with_note(&listing)));
        }
        notices
    }

    /// The `module` keys that name a scanned module outright, so that the kernel cannot be in another.
    fn scanned_among<'l>(&self, launches: &[&'l Launch]) -> BTreeSet<&'l str> {
        let names: BTreeSet<_> = launches.iter().filter_map(|launch| launch.module.as_deref()).collect();
        let names: Vec<_> = names.into_iter().filter(|name| !is_glob(name)).collect();
        let globs = ModuleGlobs::new(names.iter().copied());
        let origins = self.kernels.iter().filter(|kernel| kernel.index == 0).map(|kernel| &kernel.origin);
        origins.flat_map(|origin| origin.with_name(|name| globs.matching(name))).map(|index| names[index]).collect()
    }
}

impl LaunchUse<'_> {
    /// A cache keeps the variants of a kernel under one file name, and each needs a launch of its own.
    fn variants(&self, launch: &Launch) -> Option<Notice> {
        if launch.module.as_ref().is_some_and(|module| module.contains('/')) {
            return None;
        }
        let (name, modules) = self.namesakes.iter().find(|(_, modules)| modules.len() > 1)?;
        let paths: BTreeSet<_> = modules.values().map(|origin| origin.file()).collect();
        let message = format!("this launch applies to {} different modules called `{name}`", modules.len());
        let help = format!(
            "help: if it is meant for one, give its folder: `module = \"FOLDER/{name}\"`; \
             if for all, write `module = \"*/{name}\"`"
        );
        Some(Notice::warning(message).with_note(format!("they are {}", first_few(paths.iter()))).with_note(help))
    }
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?'])
}

fn describe_surplus(surplus: &Surplus) -> Notice {
    let message = format!("this is not checked: the kernel has no {}", surplus.what);
    match &surplus.left_out[..] {
        [] => Notice::new(Level::Note, message).with_note("an optimiser may have removed it"),
        left_out => Notice::warning(message).with_note(format!("the launch leaves out {}", first_few(left_out.iter()))),
    }
}

fn first_of(mut notices: impl Iterator<Item = Notice>) -> Vec<Notice> {
    let mut first: Vec<_> = notices.by_ref().take(MAX_NOTICES).collect();
    if let (more @ 1.., Some(last)) = (notices.count(), first.last_mut()) {
        last.notes.push(format!("and {more} more like this"));
    }
    first
}
