//! `kscan extract PATH -o DIR`

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use kscan_analyzer::container::{self, Name};

use crate::Outcome;
use crate::cli::ExtractArgs;
use crate::input::files;
use crate::input::modules::{self, Origin};
use crate::notice::Notice;
use crate::output::Terminal;
use crate::output::text::inert;
use crate::parallel::Threads;
use crate::replace;

/// File systems allow 255 bytes, and a counter and an extension follow.
const MAX_STEM_BYTES: usize = 200;

pub fn run(args: &ExtractArgs, terminal: &Terminal) -> Result<Outcome, Notice> {
    let mut notices = Vec::new();
    let files = files::find(&args.paths, &mut notices);
    fs::create_dir_all(&args.output).map_err(|cause| Notice::error(cause).about(args.output.display()))?;

    // On one thread, so that modules with the same name are numbered in the order of the input.
    let taken = Mutex::new(HashSet::new());
    let walk = modules::walk(&files, &Threads::new(Some(NonZeroUsize::MIN)), |origin, module, _| {
        let bytes = &module.bytes;
        let name = file_name(&origin, bytes, &mut taken.lock().unwrap_or_else(PoisonError::into_inner));
        let path = args.output.join(name);
        write_new(&path, bytes).map_err(|cause| Notice::error(cause).about(path.display())).map(|()| path)
    });

    notices.extend(walk.unread.into_iter().map(|(_, notice)| notice));
    let mut listing = String::new();
    for written in walk.results {
        match written {
            Ok(path) => listing += &(inert(&path.to_string_lossy()) + "\n"),
            Err(notice) => notices.push(notice),
        }
    }
    terminal.print(&listing)?;
    terminal.print_notices(&notices);
    Ok(Outcome::after(&notices))
}

/// A plain file name, whatever the symbol holds, and one that is new even where letter case does not count.
fn file_name(origin: &Origin, bytes: &[u8], taken: &mut HashSet<String>) -> String {
    let extension = if container::is_spirv(bytes) { "spv" } else { "ptx" };
    let name = match &origin.name {
        Name::Position(position) => {
            let file = origin.file_name();
            format!("{}-{position}", file.split('.').find(|part| !part.is_empty()).unwrap_or_default())
        }
        _ => origin.module(),
    };
    let plain =
        |character: char| if character.is_ascii_alphanumeric() || "-+.".contains(character) { character } else { '_' };
    let stem: String = name.chars().map(plain).take(MAX_STEM_BYTES).collect();
    let stem = stem.trim_end_matches(&format!(".{extension}")).trim_start_matches(['.', '-']);
    let stem = if stem.is_empty() { "module" } else { stem };
    let mut name = format!("{stem}.{extension}");
    let mut copies = 1;
    while !taken.insert(name.to_ascii_lowercase()) {
        copies += 1;
        name = format!("{stem}-{copies}.{extension}");
    }
    name
}

/// Replaces an earlier file, and a link too, which a plain write would follow out of the folder.
fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace::stage(path, bytes)?.persist(path)?;
    Ok(())
}
