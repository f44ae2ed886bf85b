//! Compilers and their caches leave a cubin beside the PTX that it was built from. One scan covers both.

use std::collections::HashMap;
use std::path::PathBuf;

use kscan_analyzer::container::Cubin;

use super::files::InputFile;
use super::lasting;

/// Leaves out each cubin whose own PTX is among `files`, under the same name.
pub fn without_those_beside_their_ptx(files: Vec<InputFile>) -> Vec<InputFile> {
    let mut ptx_files = HashMap::<PathBuf, Vec<&InputFile>>::new();
    for file in files.iter().filter(|file| file.has_extension("ptx")) {
        ptx_files.entry(stem(file)).or_default().push(file);
    }
    let is_covered = |file: &InputFile| {
        file.has_extension("cubin") && ptx_files.get(&stem(file)).is_some_and(|ptx| is_built_from_one(file, ptx))
    };
    let covered: Vec<bool> = files.iter().map(is_covered).collect();
    files.into_iter().zip(covered).filter(|(_, is_covered)| !is_covered).map(|(file, _)| file).collect()
}

fn stem(file: &InputFile) -> PathBuf {
    let name = file.path.file_stem().unwrap_or_default().to_string_lossy();
    file.path.with_file_name(lasting::without_architecture(&name))
}

/// A file that cannot be read stays an input, and the scan then says why.
fn is_built_from_one(file: &InputFile, ptx_files: &[&InputFile]) -> bool {
    let Ok(content) = file.open() else { return false };
    let Some(cubin) = Cubin::parse(&content) else { return false };
    ptx_files.iter().any(|ptx| ptx.open().is_ok_and(|ptx| cubin.is_built_from(&ptx)))
}
