//! What kscan accepts, what it refuses, and that the way a file was saved makes no difference.

use std::fs::File;
use std::process::Stdio;

use crate::project::{OFF_BY_ONE, Project, REDUCE, Run, case_file, case_folder, command, items, overflowing_ptx};

#[test]
fn the_exit_code_tells_clean_from_findings_from_failure() {
    let run = |case, arguments| Run::in_folder(&case_folder(case), arguments);
    run(REDUCE, "fixed.opt.spv").expect(0, "1 kernel in 1 module: 0 errors, 0 warnings");
    run(OFF_BY_ONE, "bug.opt.spv").expect(0, "warning[unguarded-index]");
    run(REDUCE, "bug.opt.spv").expect(1, "error[out-of-bounds]");
    run(REDUCE, "bug.opt.spv --no-such-option").expect(2, "--no-such-option");
    run(REDUCE, "").expect(2, "Usage");
}

#[test]
fn a_bad_input_is_named_and_the_others_are_still_reported() {
    let module = case_file(REDUCE, "bug.opt.spv");
    let project = Project::with("reduce.spv", &module);
    project.write("empty.spv", "");
    project.write("cut.spv", &module[..module.len() / 2]);
    project.write("kernel.comp", case_file(REDUCE, "kernel.comp"));
    for (name, cause) in [("empty.spv", "empty"), ("cut.spv", ""), ("kernel.comp", "glslc"), ("missing.spv", "")] {
        let run = project.run(&format!("{name} reduce.spv --format json"));
        run.expect(2, &format!("error: {name}: ")).expect(2, cause).expect_no("internal error");
        assert_eq!(run.json()["findings"][0]["file"], "reduce.spv");
        assert_eq!(run.json()["notices"][0]["file"], name);
    }
}

#[test]
fn nothing_to_scan_is_never_a_pass() {
    let project = Project::with("docs/notes.txt", "no kernels here");
    project.write("library.ptx", ".version 8.0\n.target sm_80\n.visible .func helper()\n{\nret;\n}\n");
    project.write("fill.ptx", overflowing_ptx("fill", None));
    project.run("docs").expect(2, "docs: this folder has no SPIR-V or PTX");
    project.run("library.ptx").expect(2, "no input has a kernel");
    project.run("fill.ptx --kernel blur").expect(2, "the kernels are `fill` in fill.ptx");
    assert_eq!(project.json("library.ptx fill.ptx")["summary"]["modules"], 2);
}

#[test]
fn a_folder_is_searched_by_content() {
    let project = Project::with("build/deep/reduce.bin", case_file(REDUCE, "bug.opt.spv"));
    project.write("build/notes.txt", "not a module");
    project.write("build/.cache/old.spv", "hidden, so never read");
    project.run("build").expect(1, "1 kernel in 1 module");
    project.write("build/EMPTY.SPV", "");
    project.run("build").expect(2, "EMPTY.SPV: the file is empty");
}

#[test]
fn standard_input_is_read() {
    let module = File::open(case_folder(REDUCE).join("bug.opt.spv")).unwrap();
    Run::of(command(&case_folder(REDUCE), "-").stdin(module)).expect(1, "of <stdin>");
}

#[test]
fn kernels_are_selected_by_their_name_or_their_modules() {
    let project = Project::with("fill.ptx", overflowing_ptx("fill_tile", None));
    project.write("reduce.spv", case_file(REDUCE, "fixed.opt.spv"));
    project.run(". --kernel tile").expect(1, "1 kernel in");
    project.run(". --kernel redu").expect(0, "1 kernel in");
}

#[test]
fn byte_order_line_ends_and_byte_order_marks_change_nothing() {
    let as_windows_saves = |text: &[u8], comment: &str| {
        format!("\u{feff}{}{comment} größe 大小\r\n", str::from_utf8(text).unwrap().replace('\n', "\r\n")).into_bytes()
    };
    let module = case_file(REDUCE, "bug.lines.spv");
    let ptx = overflowing_ptx("fill", None).into_bytes();
    let launch = case_file(REDUCE, "bug.toml");
    let config = b"[rules]\nout-of-bounds = \"warning\"\n".to_vec();
    let variants = [
        ("größe/reduce.spv", module.chunks(4).flat_map(|word| word.iter().rev().copied()).collect(), module),
        ("größe/fill.ptx", as_windows_saves(&ptx, "//"), ptx),
        ("launch.toml", as_windows_saves(&launch, "#"), launch),
        ("kscan.toml", as_windows_saves(&config.to_ascii_lowercase(), "#"), config),
    ];
    let project = Project::new();
    variants.iter().for_each(|(name, _, clean)| project.write(name, clean));
    let expected = project.run("größe --launch launch.toml");
    expected.expect(0, "warning[out-of-bounds]");
    for (name, variant, _) in &variants {
        project.write(name, variant);
        assert_eq!(project.run("größe --launch launch.toml"), expected, "{name}");
    }
}

#[test]
fn the_report_is_the_same_for_every_thread_count() {
    let scan = |jobs| Run::in_folder(&case_folder(""), &format!(". --format json --jobs {jobs}"));
    let expected = scan(1);
    assert!(items(&expected.json()["findings"]).len() > 20);
    assert!(scan(5) == expected);
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let run = Run::of(command(&case_folder(REDUCE), "bug.opt.spv").stdout(Stdio::from(writer)));
    assert_eq!((run.code, run.stderr.as_str()), (1, ""));
}
