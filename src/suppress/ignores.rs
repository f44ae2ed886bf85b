//! The `[[ignore]]` tables of the configuration.

use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

use crate::config::{Config, Ignore};
use crate::input::kernels::KernelId;
use crate::notice::Notice;
use crate::report::LocatedFinding;

pub struct Ignores<'a> {
    config: &'a Config,
    /// The configuration's folder with links resolved, which path patterns start from.
    root: Option<PathBuf>,
    uses: Vec<Use>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    None,
    SelectedAKernel,
    SuppressedAFinding,
}

impl<'a> Ignores<'a> {
    pub fn new(config: &'a Config) -> Ignores<'a> {
        let has_paths = config.ignore.iter().any(|ignore| ignore.get_ref().path.is_some());
        let root = has_paths.then(|| config.resolve(".").canonicalize().ok()).flatten();
        Ignores { config, root, uses: vec![Use::None; config.ignore.len()] }
    }

    pub fn note_scanned(&mut self, kernel: &KernelId) {
        for (index, ignore) in self.config.ignore.iter().enumerate() {
            if self.uses[index] == Use::None && self.selects(ignore.get_ref(), kernel, None) {
                self.uses[index] = Use::SelectedAKernel;
            }
        }
    }

    pub fn suppress(&mut self, kernel: &KernelId, located: &LocatedFinding) -> bool {
        let source = located.location().map(|location| Path::new(location.path()));
        let mut is_suppressed = false;
        for (index, ignore) in self.config.ignore.iter().enumerate() {
            let ignore = ignore.get_ref();
            if ignore.rule.is_none_or(|rule| rule.0 == located.finding.rule) && self.selects(ignore, kernel, source) {
                self.uses[index] = Use::SuppressedAFinding;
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
            && ignore.path.as_ref().is_none_or(|glob| paths().any(|path| self.covers(glob, path)))
    }

    /// Whether `glob` matches `path` or a folder above it.
    fn covers(&self, glob: &str, path: &Path) -> bool {
        let glob = WildMatch::new(glob.trim_start_matches("./").trim_end_matches('/'));
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let relative = self.root.as_ref().and_then(|root| real.strip_prefix(root).ok()).unwrap_or(&real);
        relative.ancestors().any(|each| glob.matches(&each.to_string_lossy().replace('\\', "/")))
    }
}
