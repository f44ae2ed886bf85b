//! A module's names are text in every format, and its line information opens no file outside the source roots.

use crate::project::{Project, REDUCE, Run, case_file, overflowing_ptx};

const SECRET: &str = "first line\nthe secret line\n";

/// Each has the length of `kernel.comp`, so that it can take that name's place in a module.
const HOSTILE_NAMES: [&str; 5] =
    ["\x1b[2J\x1b]0;x\x07.", "\n::error::x", "##[error]xx", "\r\u{9b}2J\u{202e}abc", "##vso[task]"];

fn replaced(module: &[u8], name: &str, by: &str) -> Vec<u8> {
    assert_eq!(name.len(), by.len());
    let mut module = module.to_vec();
    while let Some(at) = module.windows(name.len()).position(|window| window == name.as_bytes()) {
        module[at..at + name.len()].copy_from_slice(by.as_bytes());
    }
    module
}

#[test]
fn names_from_a_module_stay_text() {
    for name in HOSTILE_NAMES {
        // The names of the source file, the kernel and the array; the source text has them too.
        let module = replaced(&case_file(REDUCE, "bug.debug.spv"), "kernel.comp", name);
        let module = replaced(&replaced(&module, "main", "\n::e"), "sums", "\x1b[5m");
        let project = Project::with("reduce.spv", module);
        let scans = ["human", "short", "json", "sarif", "github"]
            .map(|format| format!("reduce.spv --unknown --format {format}"));
        let others = ["contract reduce.spv", "contract reduce.spv --template", "reduce.spv --kernel none"];
        for arguments in scans.iter().map(String::as_str).chain(others) {
            let output = project.run(arguments).to_string();
            let is_unprintable =
                |character: char| (character.is_control() && character != '\n') || character == '\u{202e}';
            assert!(
                !output.contains(is_unprintable) && !output.contains("##[") && !output.contains("##vso["),
                "{output:?}"
            );
            let commands = output.lines().filter(|line| line.trim_start().starts_with("::")).count();
            // The finding, and the unknown verdict on races that the stray read leaves.
            assert_eq!(commands, if arguments.ends_with("github") { 2 } else { 0 }, "{output}");
        }
        assert_eq!(project.json("reduce.spv")["findings"][0]["source"]["file"], name);
    }
}

#[test]
fn line_information_opens_nothing_outside_the_source_roots() {
    let project = Project::with("private/secret.txt", SECRET);
    let absolute = project.path("private/secret.txt").display().to_string().replace('\\', "/");
    let mut names = vec!["../private/secret.txt", &absolute];
    project.write("work/fill.ptx", "");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&absolute, project.path("work/link.cu")).unwrap();
        names.push("link.cu");
    }
    for name in names {
        project.write("work/fill.ptx", overflowing_ptx("fill", Some(name)));
        let scan = |options| Run::in_folder(&project.path("work"), &format!("fill.ptx {options}"));
        scan("").expect(1, "--source-root").expect(1, "st.shared.u32").expect_no("secret line");
        scan("--source-root ../private").expect(1, "the secret line");
    }
}

#[test]
fn a_source_root_stands_in_for_the_folder_of_another_machine() {
    let project = Project::with("checkout/src/fill.cu", "\ntile[t + 1] = t;\n");
    project.write("fill.ptx", overflowing_ptx("fill", Some("/builder/job/src/fill.cu")));
    project.run("fill.ptx").expect(1, "at /builder/job/src/fill.cu:2");
    project.run("fill.ptx --source-root checkout").expect(1, "tile[t + 1] = t;");
}
