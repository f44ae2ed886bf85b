//! Finds the input files and opens them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kscan_analyzer::container::MAX_UNPACKED_BYTES;
use memmap2::Mmap;
use walkdir::{DirEntry, WalkDir};

use crate::notice::Notice;

/// Below this size, copying a file costs less than mapping it.
const MAP_FROM_BYTES: u64 = 128 << 10;

pub struct InputFile {
    pub path: PathBuf,
    pub size: u64,
    /// The folder on the command line that it was found in, if it was not named itself.
    pub found_in: Option<Arc<Path>>,
    /// The content of a pipe, which can be read only once.
    piped: Option<Vec<u8>>,
}

pub enum Content<'a> {
    Piped(&'a [u8]),
    Read(Vec<u8>),
    Mapped(Mmap),
}

/// The files that `paths` stand for, in a fixed order. A path that cannot be used adds to `notices`.
pub fn find(paths: &[PathBuf], notices: &mut Vec<Notice>) -> Vec<InputFile> {
    let mut files = Vec::new();
    for path in paths {
        if let Err(cause) = add_path(path, &mut files, notices) {
            notices.push(Notice::error(cause).about(path.display()));
        }
    }
    files
}

/// Reads all of `reader`, which is expected to hold `expected` bytes, or fails if it holds more than `limit`.
pub fn read_at_most(reader: impl Read, expected: usize, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(expected.min(limit + 1))?;
    if reader.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::other(format!("larger than {} MiB, which is the limit", limit >> 20)));
    }
    Ok(bytes)
}

fn add_path(path: &Path, files: &mut Vec<InputFile>, notices: &mut Vec<Notice>) -> io::Result<()> {
    if path == Path::new("-") {
        files.push(InputFile::piped(Path::new("<stdin>"), io::stdin().lock())?);
        return Ok(());
    }
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        add_folder(path, files, notices)?;
    } else if metadata.is_file() {
        files.push(InputFile { path: path.to_owned(), size: metadata.len(), found_in: None, piped: None });
    } else {
        files.push(InputFile::piped(path, File::open(path)?)?);
    }
    Ok(())
}

fn add_folder(folder: &Path, files: &mut Vec<InputFile>, notices: &mut Vec<Notice>) -> io::Result<()> {
    let real_folder = folder.canonicalize()?;
    let found_in = Arc::<Path>::from(folder);
    let is_hidden = |entry: &DirEntry| entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
    // `libfoo.so` and `libfoo.so.1` are links to a file that the walk comes to anyway.
    let links_within = |entry: &DirEntry| {
        entry.path_is_symlink() && entry.path().canonicalize().is_ok_and(|target| target.starts_with(&real_folder))
    };
    let before = files.len();
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(|entry| !is_hidden(entry)) {
        match entry {
            Ok(entry) if links_within(&entry) => {}
            Ok(entry) => {
                if let Some(metadata) = fs::metadata(entry.path()).ok().filter(fs::Metadata::is_file) {
                    let path = entry.into_path();
                    let found_in = Some(found_in.clone());
                    files.push(InputFile { path, size: metadata.len(), found_in, piped: None });
                }
            }
            Err(cause) => notices.push(Notice::error(cause)),
        }
    }
    if files.len() == before { Err(io::Error::other("this folder has no files")) } else { Ok(()) }
}

impl InputFile {
    fn piped(path: &Path, pipe: impl Read) -> io::Result<InputFile> {
        let bytes = read_at_most(pipe, 0, MAX_UNPACKED_BYTES)?;
        Ok(InputFile { path: path.to_owned(), size: bytes.len() as u64, found_in: None, piped: Some(bytes) })
    }

    pub fn open(&self) -> io::Result<Content<'_>> {
        if let Some(bytes) = &self.piped {
            return Ok(Content::Piped(bytes));
        }
        let file = File::open(&self.path)?;
        if self.size < MAP_FROM_BYTES {
            return read_at_most(file, self.size as usize, MAX_UNPACKED_BYTES).map(Content::Read);
        }
        // SAFETY: the map is only read. Like a linker, kscan relies on nobody rewriting an input while it runs.
        unsafe { Mmap::map(&file) }.map(Content::Mapped)
    }

    /// Whether it is an error for this file to hold no module. A folder has all sorts of other files.
    pub fn must_hold_a_module(&self) -> bool {
        self.found_in.is_none() || self.has_extension("spv") || self.has_extension("ptx")
    }

    pub fn has_extension(&self, extension: &str) -> bool {
        self.path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
    }
}

impl Content<'_> {
    /// Gives back the pages of a range that has been read, so that a huge library does not pile up in memory.
    pub fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        if let Content::Mapped(map) = self {
            // SAFETY: the map is shared and read-only, so a page that is touched again comes back with the same bytes.
            let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len()) };
        }
    }
}

impl Deref for Content<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Content::Piped(bytes) => bytes,
            Content::Read(bytes) => bytes,
            Content::Mapped(map) => map,
        }
    }
}
