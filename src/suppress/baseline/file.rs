//! Reads and writes the baseline's file.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::entry::{Bug, Entry, Sighting};
use super::paths::{real_folder_of, with_slashes};
use super::version2::Accepted;
use super::{Entries, Root, version1};
use crate::input::text::{MAX_TEXT_BYTES, TextFile};
use crate::notice::Notice;
use crate::replace;

const VERSION: u32 = 2;
const HEADER: &str = "# Findings that kscan does not report. `kscan --write-baseline` replaces this file.";
/// As many as Linux follows.
const MAX_LINKS: usize = 40;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u32,
    /// From the file's own folder.
    #[serde(default)]
    root: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    finding: Vec<Entry>,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// What a baseline of any version so far has, and no other TOML file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "only whether a file has this shape matters")]
struct Outline {
    version: u32,
    root: Option<String>,
    finding: Option<Vec<IgnoredAny>>,
}

/// A place where writing a baseline destroys nothing but an earlier one.
pub struct Destination {
    /// As the user gave it.
    pub name: PathBuf,
    /// With links followed.
    path: PathBuf,
}

pub(super) fn read(path: &Path) -> Result<Entries, Notice> {
    let file = TextFile::read(path).map_err(|notice| notice.with_note("help: `--write-baseline` makes one"))?;
    match file.parse_toml::<Versioned>()?.version {
        1 => Ok(Entries::Version1(file.parse_toml::<version1::Stored>()?.finding)),
        VERSION => {
            let stored: Stored = file.parse_toml()?;
            let folder = follow_links(path).ok().and_then(|path| real_folder_of(&path)).unwrap_or_default();
            Ok(Entries::Version2(Accepted { root: resolve(folder, &stored.root), entries: stored.finding }))
        }
        version => {
            let message = format!("this baseline has format version {version}, and this kscan reads 1 to {VERSION}");
            Err(Notice::error(message).about(path.display()).with_note("help: upgrade kscan"))
        }
    }
}

/// The root need not exist: the build may lie elsewhere on this machine.
fn resolve(mut folder: PathBuf, root: &str) -> Root {
    for part in Path::new(root).components() {
        match part {
            Component::ParentDir => _ = folder.pop(),
            Component::CurDir => {}
            _ => folder.push(part),
        }
    }
    Root(folder.canonicalize().unwrap_or(folder))
}

impl Destination {
    pub fn new(path: &Path) -> Result<Destination, Notice> {
        let real_path = follow_links(path).map_err(|cause| Notice::error(cause).about(path.display()))?;
        if real_path.exists() && !is_baseline(&real_path) {
            let help = "help: the baseline's name comes right after `--write-baseline`, and the inputs after that";
            return Err(Notice::error("not replaced, as this is not a baseline").about(path.display()).with_note(help));
        }
        Ok(Destination { name: path.to_owned(), path: real_path })
    }

    /// Accepts the open sightings, and returns how many entries that took.
    pub fn write(&self, root: &Root, sightings: &[Sighting]) -> io::Result<usize> {
        let bugs = Bug::all(sightings, |origin| root.name_or_path_of(&origin.path));
        let entries: Vec<Entry> = bugs.into_iter().map(|bug| bug.entry).filter(|entry| entry.count > 0).collect();
        let from_here = real_folder_of(&self.path).and_then(|folder| pathdiff::diff_paths(&root.0, folder));
        let root = from_here.as_deref().map(with_slashes).filter(|root| !root.is_empty());
        let stored = Stored { version: VERSION, root: root.unwrap_or_else(|| ".".to_owned()), finding: entries };
        let text = format!("{HEADER}\n{}", toml::to_string(&stored).map_err(io::Error::other)?);
        if text.len() > MAX_TEXT_BYTES {
            return Err(io::Error::other(format!(
                "it is larger than {} MiB, which is the limit",
                MAX_TEXT_BYTES >> 20
            )));
        }

        let staged = replace::stage(&self.path, text.as_bytes())?;
        if let Ok(earlier) = fs::metadata(&self.path) {
            staged.as_file().set_permissions(earlier.permissions())?;
        }
        staged.as_file().sync_all()?;
        staged.persist(&self.path)?;
        Ok(stored.finding.len())
    }
}

/// An empty file has nothing to lose, and one with the header may be in the middle of a merge.
fn is_baseline(path: &Path) -> bool {
    let is_it = |file: TextFile| {
        file.text.trim().is_empty()
            || file.text.lines().any(|line| line == HEADER)
            || file.parse_toml::<Outline>().is_ok()
    };
    path.is_file() && TextFile::read(path).is_ok_and(is_it)
}

/// Unlike `canonicalize`, this also follows a link to a file that is not there yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        path = path.with_file_name(fs::read_link(&path)?);
    }
    Err(io::Error::other("this link leads back to itself"))
}
