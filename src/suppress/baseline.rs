//! The baseline: findings that a project has accepted for now.
//!
//! An entry holds nothing that a rebuild changes: no line, id, offset, folder or level.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use kscan_rules::Finding;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::input::kernels::KernelId;
use crate::input::text::TextFile;
use crate::notice::Notice;
use crate::output::text::{counted, first_few};

const VERSION: u32 = 1;
const HEADER: &str = "# Findings that kscan does not report. `kscan --write-baseline` replaces this file.\n";

#[derive(Default)]
pub struct Baseline {
    path: PathBuf,
    entries: BTreeSet<Entry>,
    used: BTreeSet<Entry>,
    scanned_modules: BTreeSet<String>,
}

/// The rule is plain text, so that a baseline which names a rule of another release still opens.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    module: String,
    kernel: String,
    rule: String,
    bug: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    finding: BTreeSet<Entry>,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Entry {
    pub fn new(kernel: &KernelId, finding: &Finding) -> Entry {
        Entry {
            module: kernel.origin.lasting_name(),
            kernel: kernel.entry.short_name(),
            rule: finding.rule.name().to_owned(),
            bug: without_numbers(&finding.message),
        }
    }

    pub fn fingerprint(&self) -> u64 {
        xxh3_64([&*self.module, &self.kernel, &self.rule, &self.bug_without_names()].join("\0").as_bytes())
    }

    /// Optimised builds strip the names of variables, so a bug with names is the same as that bug with none.
    fn is_same_bug(&self, other: &Entry) -> bool {
        self.bug == other.bug
            || (self.has_names() != other.has_names() && self.bug_without_names() == other.bug_without_names())
    }

    fn has_names(&self) -> bool {
        // What stands in for a stripped name is no identifier: `%51`, `push@0`, `binding 1`.
        let is_numbered = |three: &[u8]| matches!(three, [b'a'..=b'z', b' ', b'0'..=b'9']);
        let mut quoted = self.bug.split('`').skip(1).step_by(2).peekable();
        quoted.peek().is_some()
            && quoted.all(|text| !text.contains(['%', '@']) && !text.as_bytes().windows(3).any(is_numbered))
    }

    fn bug_without_names(&self) -> String {
        self.bug.split('`').step_by(2).flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    }
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Baseline, Notice> {
        let file = TextFile::read(path).map_err(|notice| notice.with_note("help: `--write-baseline` makes one"))?;
        let Versioned { version } = file.parse_toml()?;
        if version != VERSION {
            let message = format!("this baseline has format version {version}, and this kscan reads version {VERSION}");
            return Err(Notice::error(message).about(path.display()).with_note("help: upgrade kscan"));
        }
        Ok(Baseline { path: path.to_owned(), entries: file.parse_toml::<Stored>()?.finding, ..Baseline::default() })
    }

    pub fn note_scanned(&mut self, kernel: &KernelId) {
        if !self.entries.is_empty() {
            self.scanned_modules.insert(kernel.origin.lasting_name());
        }
    }

    pub fn suppress(&mut self, kernel: &KernelId, finding: &Finding) -> bool {
        if self.entries.is_empty() {
            return false;
        }
        let entry = Entry::new(kernel, finding);
        let of_this_rule = (self.entries.range(Entry { bug: String::new(), ..entry.clone() }..))
            .take_while(|each| (&each.module, &each.kernel, &each.rule) == (&entry.module, &entry.kernel, &entry.rule));
        let matches: Vec<_> = of_this_rule.filter(|each| each.is_same_bug(&entry)).collect();
        self.used.extend(matches.iter().copied().cloned());
        !matches.is_empty()
    }

    /// A scan of a few files says nothing about the entries for others.
    pub fn unused(&self, is_whole_project: bool) -> Option<Notice> {
        let was_looked_for = |entry: &&Entry| is_whole_project || self.scanned_modules.contains(&entry.module);
        let unused: Vec<_> = self.entries.difference(&self.used).filter(was_looked_for).collect();
        let names = unused.iter().map(|entry| format!("{} in {}", entry.rule, entry.module));
        (!unused.is_empty()).then(|| {
            Notice::warning(format!(
                "{} no longer found: {}",
                counted(unused.len(), "accepted finding"),
                first_few(names)
            ))
            .about(self.path.display())
            .with_note("help: `--write-baseline` brings the file up to date")
        })
    }
}

/// The text without SPIR-V ids and other free-standing numbers, which change from build to build.
fn without_numbers(text: &str) -> String {
    let mut previous = "";
    let words = text.split(' ').filter(|word| {
        let is_number = word.trim_start_matches(['`', '%']).starts_with(|first: char| first.is_ascii_digit());
        let before = std::mem::replace(&mut previous, word).rsplit(['`', '(']).next();
        let is_name = matches!(before, Some("binding" | "argument" | "set"));
        let ends_or_starts_formula = word.matches('`').count() == 1;
        !is_number || is_name || ends_or_starts_formula
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Replaces the file in one step, so that an interrupted run leaves the old one whole.
pub fn write(path: &Path, entries: BTreeSet<Entry>) -> io::Result<()> {
    let text = toml::to_string(&Stored { version: VERSION, finding: entries }).map_err(io::Error::other)?;
    let mut builder = tempfile::Builder::new();
    // A temporary file is private by default; this one gets what the umask allows, like any other.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.tempfile_in(path.parent().unwrap_or(Path::new("")))?;
    write!(file, "{HEADER}{text}")?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}
