//! The `[[ignore]]` tables of the configuration.

use std::path::Path;

use wildmatch::WildMatch;

use crate::config::{Config, Ignore};
use crate::input::kernels::KernelId;
use crate::notice::Notice;
use crate::report::LocatedFinding;

pub struct Ignores<'a> {
    config: &'a Config,
    uses: Vec<Use>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    None,
    SelectedAKernel,
    Suppressed,
}

impl<'a> Ignores<'a> {
    pub fn new(config: &'a Config) -> Ignores<'a> {
        Ignores { config, uses: vec![Use::None; config.ignore.len()] }
    }

    pub fn note_scanned(&mut self, kernel: &KernelId) {
        for (index, ignore) in self.config.ignore.iter().enumerate() {
            if self.uses[index] == Use::None && self.selects(ignore.get_ref(), kernel, None) {
                self.uses[index] = Use::SelectedAKernel;
            }
        }
    }

    /// For the ignores that kept an input that could not be read from failing the run.
    pub fn note_used(&mut self, indices: impl IntoIterator<Item = usize>) {
        indices.into_iter().for_each(|index| self.uses[index] = Use::Suppressed);
    }

    /// Whether every finding of the kernel would be left out, so that it does not matter whether it was checked.
    pub fn leave_out_all_of(&mut self, kernel: &KernelId) -> bool {
        let leaves_out = |ignore: &Ignore| ignore.rule.is_none() && self.selects(ignore, kernel, None);
        let indices: Vec<_> =
            (0..self.uses.len()).filter(|&index| leaves_out(self.config.ignore[index].get_ref())).collect();
        let is_left_out = !indices.is_empty();
        self.note_used(indices);
        is_left_out
    }

    pub fn suppress(&mut self, kernel: &KernelId, located: &LocatedFinding) -> bool {
        let source = located.location().map(|location| Path::new(location.path()));
        let mut is_suppressed = false;
        for (index, ignore) in self.config.ignore.iter().enumerate() {
            let ignore = ignore.get_ref();
            if ignore.rule.is_none_or(|rule| rule.0 == located.finding.rule) && self.selects(ignore, kernel, source) {
                self.uses[index] = Use::Suppressed;
                is_suppressed = true;
            }
        }
        is_suppressed
    }

    /// A scan of a few files says nothing about an ignore that is meant for others.
    pub fn unused(&self, is_whole_project: bool) -> impl Iterator<Item = Notice> {
        self.config.ignore.iter().zip(&self.uses).filter_map(move |(ignore, used)| {
            let is_unused = *used == Use::SelectedAKernel || (*used == Use::None && is_whole_project);
            let notice = || Notice::warning("unused ignore: it matches no finding");
            is_unused.then(|| self.config.file.point_at(ignore.span(), notice()))
        })
    }

    fn selects(&self, ignore: &Ignore, kernel: &KernelId, source: Option<&Path>) -> bool {
        let names_kernel = |glob: WildMatch| {
            let entry = &kernel.entry;
            glob.matches(&entry.name) || glob.matches(&entry.short_name()) || glob.matches(&entry.full_name())
        };
        let paths = || [kernel.origin.path.as_path()].into_iter().chain(source);
        ignore.module.as_ref().is_none_or(|glob| WildMatch::new(glob).matches(&kernel.origin.module()))
            && ignore.kernel.as_ref().is_none_or(|glob| names_kernel(WildMatch::new(glob)))
            && ignore.path.as_ref().is_none_or(|glob| paths().any(|path| self.config.covers(glob, path)))
    }
}
