//! Replaces a file in one step, so that a run that fails or is interrupted leaves the old one whole.

use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

/// A hidden file beside `path` that holds `bytes`, ready to be persisted there. Dropping it removes it.
pub fn stage(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    // A temporary file is private by default; this one gets what the umask allows, like any other.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.tempfile_in(path.parent().unwrap_or(Path::new("")))?;
    file.as_file_mut().write_all(bytes)?;
    Ok(file)
}
