//! The baseline: bugs that a project has accepted for now.

mod entry;
mod file;
mod paths;
mod version1;
mod version2;

use std::path::{Path, PathBuf};

pub use entry::{Sighting, fingerprint};
pub use file::Destination;
pub use paths::Root;

use crate::input::kernels::KernelId;
use crate::notice::Notice;
use crate::output::text::{counted, first_few};

pub struct Baseline {
    path: PathBuf,
    entries: Entries,
}

enum Entries {
    Version1(Vec<version1::Entry>),
    Version2(version2::Accepted),
}

/// What a scan came across.
pub struct Scanned<'a> {
    pub kernels: &'a [KernelId],
    pub sightings: &'a [Sighting<'a>],
    /// The paths that the scan was given.
    pub inputs: &'a [PathBuf],
    /// A scan of a few files says nothing about the entries for others.
    pub is_whole_project: bool,
}

#[derive(Clone)]
pub enum Verdict {
    New,
    Accepted,
    /// An entry comes close, and this is why it does not accept the finding.
    Refused(String),
}

pub struct Judgement {
    /// One for each sighting.
    pub verdicts: Vec<Verdict>,
    pub notices: Vec<Notice>,
    /// The entries that were looked for and fit nothing, each as `RULE in MODULE`.
    unused: Vec<String>,
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Baseline, Notice> {
        Ok(Baseline { path: path.to_owned(), entries: file::read(path)? })
    }

    /// `is_complete` is false for a scan that left out some of its input, where a missing bug may well be.
    pub fn judge(&self, scanned: &Scanned, is_complete: bool) -> Judgement {
        let mut judgement = match &self.entries {
            Entries::Version1(entries) => version1::judge(entries, scanned),
            Entries::Version2(accepted) => accepted.judge(scanned),
        };
        if is_complete && !judgement.unused.is_empty() {
            let findings = counted(judgement.unused.len(), "accepted finding");
            let notice = Notice::warning(format!("{findings} no longer found: {}", first_few(judgement.unused.iter())));
            judgement.notices.push(notice.with_note("help: `--write-baseline` brings the file up to date"));
        }
        judgement.notices = judgement.notices.into_iter().map(|notice| notice.about(self.path.display())).collect();
        judgement
    }
}

impl Judgement {
    pub fn for_all(sightings: &[Sighting], verdict: Verdict) -> Judgement {
        Judgement { verdicts: vec![verdict; sightings.len()], notices: Vec::new(), unused: Vec::new() }
    }
}
