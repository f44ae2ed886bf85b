//! Finds the source text that a module's line information names.
//!
//! A module chooses these names, so only regular files under the source roots are ever opened.

use std::collections::HashMap;
use std::env;
use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use xxhash_rust::xxh3::xxh3_128;

use crate::input::files::read_at_most;
use crate::input::kernels::Kernel;
use crate::input::text::MAX_TEXT_BYTES;
use crate::notice::Notice;

/// No source tree is deeper, and a module must not cause a search without end.
const MAX_TAIL_PARTS: usize = 32;

static WORKING_DIRECTORY: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| env::current_dir().and_then(|folder| folder.canonicalize()).ok());

pub struct Sources {
    /// From `--source-root`, with links resolved.
    roots: Vec<PathBuf>,
    /// By real path.
    on_disk: Mutex<HashMap<PathBuf, Option<Arc<SourceFile>>>>,
    /// By path and a hash of the text, so that many findings in one file share it.
    embedded: Mutex<HashMap<(String, u128), Arc<SourceFile>>>,
}

pub struct SourceFile {
    /// Where it lies, from the working directory if it is below that. For a file that is only in the module, its name.
    pub path: String,
    text: String,
    line_starts: Vec<usize>,
}

impl Sources {
    pub fn new(roots: impl Iterator<Item = PathBuf>) -> Result<Sources, Notice> {
        let resolve = |root: PathBuf| match root.canonicalize() {
            Ok(real) if real.is_dir() => Ok(real),
            _ => Err(Notice::error("this source root is not a folder").about(root.display())),
        };
        let roots = roots.map(resolve).collect::<Result<_, _>>()?;
        Ok(Sources { roots, on_disk: Mutex::default(), embedded: Mutex::default() })
    }

    /// The module's own copy comes first, as it is the one that was compiled.
    pub fn find(&self, kernel: &Kernel, name: &str) -> Option<Arc<SourceFile>> {
        let real_path = self.locate(&kernel.origin.path, name);
        match kernel.module.embedded_source(name) {
            Some(text) => {
                let path = real_path.map_or_else(|| name.to_owned(), |path| shown(&path));
                let mut embedded = self.embedded.lock().unwrap_or_else(PoisonError::into_inner);
                let entry = embedded.entry((path.clone(), xxh3_128(text.as_bytes())));
                Some(entry.or_insert_with(|| Arc::new(SourceFile::new(path, text))).clone())
            }
            None => self.read(real_path?),
        }
    }

    /// A loose PTX file, which is its own source.
    pub fn input(&self, path: &Path) -> Option<Arc<SourceFile>> {
        self.read(path.canonicalize().ok().filter(|path| path.is_file())?)
    }

    fn locate(&self, input: &Path, name: &str) -> Option<PathBuf> {
        let name = PathBuf::from(name.replace('\\', "/"));
        let input_folder = input.parent().and_then(|folder| Path::new(".").join(folder).canonicalize().ok());
        let allowed: Vec<&PathBuf> = self.roots.iter().chain(&input_folder).chain(&*WORKING_DIRECTORY).collect();

        // A module built elsewhere names folders that are not here, so under a stated root any tail of the name counts.
        let parts: Vec<_> = name.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let tails = (0..parts.len()).skip(parts.len().saturating_sub(MAX_TAIL_PARTS));
        let tails = tails.flat_map(|first| self.roots.iter().map(move |root| (root, first)));
        let by_tail = tails.map(|(root, first)| root.join(parts[first..].iter().collect::<PathBuf>()));
        (allowed.iter().map(|root| root.join(&name)).chain(by_tail))
            .filter_map(|candidate| candidate.canonicalize().ok())
            .find(|real| allowed.iter().any(|root| real.starts_with(root)) && real.is_file())
    }

    fn read(&self, real_path: PathBuf) -> Option<Arc<SourceFile>> {
        let read = |path: &PathBuf| {
            let bytes = read_at_most(File::open(path).ok()?, 0, MAX_TEXT_BYTES).ok()?;
            Some(Arc::new(SourceFile::new(shown(path), String::from_utf8_lossy(&bytes).into_owned())))
        };
        self.on_disk.lock().unwrap_or_else(PoisonError::into_inner).entry(real_path).or_insert_with_key(read).clone()
    }
}

fn shown(real_path: &Path) -> String {
    let relative = WORKING_DIRECTORY.as_ref().and_then(|folder| real_path.strip_prefix(folder).ok());
    relative.unwrap_or(real_path).display().to_string()
}

impl SourceFile {
    fn new(path: String, text: String) -> SourceFile {
        let first = text.len() - text.trim_start_matches('\u{feff}').len();
        let line_starts = [first].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        SourceFile { path, text, line_starts }
    }

    /// Lines count from 1.
    pub fn line(&self, number: u32) -> Option<&str> {
        let start = *self.line_starts.get((number as usize).checked_sub(1)?)?;
        self.text[start..].lines().next()
    }

    pub fn numbered_lines(&self) -> impl Iterator<Item = (u32, &str)> {
        (1..).zip(self.text.lines())
    }
}
