//! How a baseline names a file: by its path below the folder that held all inputs of the scan.

use std::path::{Path, PathBuf};

use crate::input::lasting;

/// A folder, with links resolved.
#[derive(Clone, Default)]
pub struct Root(pub(super) PathBuf);

impl Root {
    /// The deepest folder that holds all of `inputs`.
    pub fn of(inputs: &[PathBuf]) -> Root {
        let folders = inputs.iter().filter_map(|input| match input.is_dir() {
            true => input.canonicalize().ok(),
            false => real_folder_of(input).filter(|_| input.is_file()),
        });
        let common = |a: PathBuf, b: PathBuf| {
            a.components().zip(b.components()).take_while(|(a, b)| a == b).map(|(part, _)| part).collect()
        };
        Root(folders.reduce(common).unwrap_or_default())
    }

    /// The name of a file below this folder. A pipe lies nowhere, and has the same name under every root.
    pub(super) fn name_of(&self, file: &Path) -> Option<String> {
        let path = lasting_path(file);
        if path.is_relative() { Some(with_slashes(&path)) } else { path.strip_prefix(&self.0).ok().map(with_slashes) }
    }

    /// The same, or the whole path of a file that lies elsewhere.
    pub(super) fn name_or_path_of(&self, file: &Path) -> String {
        self.name_of(file).unwrap_or_else(|| with_slashes(&lasting_path(file)))
    }
}

/// The file itself may be a link into a store, where its name says nothing.
fn lasting_path(file: &Path) -> PathBuf {
    let folder = real_folder_of(file).filter(|_| file.is_file()).unwrap_or_default();
    folder.join(lasting::file_name(&file.file_name().unwrap_or_default().to_string_lossy()))
}

pub(super) fn real_folder_of(file: &Path) -> Option<PathBuf> {
    Path::new(".").join(file.parent()?).canonicalize().ok()
}

pub(super) fn with_slashes(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}
