//! Names of files and modules that outlast a rebuild: without the architecture, and without a library's version.

use kscan_analyzer::launch::Arch;

const SHARED_LIBRARY_EXTENSIONS: [&str; 4] = ["so", "dylib", "dll", "pyd"];

/// `fill.ptx` for `fill.sm_80.ptx`.
pub fn without_architecture(name: &str) -> String {
    name.split('.').filter(|part| part.parse::<Arch>().is_err()).collect::<Vec<_>>().join(".")
}

/// Also `libblur` for `libblur.so.1.2`, `libblur.1.dylib` and `libblur.cpython-312-x86_64-linux-gnu.so`.
pub fn file_name(name: &str) -> String {
    let is_extension = |part: &str| SHARED_LIBRARY_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(part));
    let is_version = |part: &str| part.contains(|character: char| character.is_ascii_digit());
    match name.split_once('.') {
        Some((first, rest)) if rest.split('.').any(is_extension) => {
            let kept = rest.split('.').filter(|part| !is_extension(part) && !is_version(part));
            [first].into_iter().chain(kept).collect::<Vec<_>>().join(".")
        }
        Some((first, rest)) => format!("{first}.{}", without_architecture(rest)),
        None => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_architectures_and_versions_go() {
        for name in ["libblur.so.1.2", "libblur.1.dylib", "libblur.DLL", "libblur.cpython-312-x86_64-linux-gnu.so"] {
            assert_eq!(file_name(name), "libblur");
        }
        assert_eq!(file_name("fill.compute_90.sm_90a.ptx"), "fill.ptx");
        for name in ["fx.blur.spv", "pass.2.spv", "blur.vert", "sm_80.ptx", "so.spv", "solver"] {
            assert_eq!(file_name(name), name);
        }
    }
}
