//! `--baseline` and `--write-baseline`.

use std::fs;

use crate::project::{
    OFF_BY_ONE, Project, REDUCE, Run, arrays, bug_of, case_file, case_folder, file_name, list, overflowing_ptx,
};

fn with_accepted_bug() -> Project {
    let project = Project::with("build/reduce.spv", case_file(REDUCE, "bug.opt.spv"));
    project.run("build --write-baseline known.toml").expect(0, "accepted 1 finding");
    project
}

#[test]
fn known_findings_stay_quiet_and_new_ones_fail() {
    let project = with_accepted_bug();
    project.run("build --baseline known.toml").expect(0, "0 errors, 0 warnings, 1 suppressed");
    project.write("kscan.toml", "baseline = \"known.toml\"");
    project.run("build").expect(0, "1 suppressed");
    project.write("build/copied.spv", case_file(REDUCE, "bug.opt.spv"));
    project.run("build").expect(1, "copied.spv").expect_no("reduce.spv");
}

#[test]
fn the_same_fault_in_another_array_is_new() {
    let project = Project::with("fill.ptx", overflowing_ptx("fill", None));
    project.run("fill.ptx --write-baseline known.toml").expect(0, "accepted 1 finding");
    project.write("fill.ptx", overflowing_ptx("fill", None).replace("tile", "halo"));
    project.run("fill.ptx --baseline known.toml").expect(1, "`halo`");
}

/// Writes a baseline for one build of the shader with two arrays, and scans another with it.
fn after_accepting(accepted: &str, scanned: &str) -> Run {
    let project = Project::with("arrays.spv", arrays(accepted));
    project.run("arrays.spv --write-baseline known.toml").expect(0, "accepted");
    project.write("arrays.spv", arrays(scanned));
    project.run("arrays.spv --baseline known.toml")
}

#[test]
fn an_overflow_of_another_array_is_new_with_or_without_names() {
    for (before, after) in [("lines", "lines"), ("lines", "opt"), ("opt", "lines"), ("opt", "opt")] {
        let scan = |bugs| after_accepting(&format!("first.{before}"), &format!("{bugs}.{after}"));
        scan("first").expect(0, "0 errors, 0 warnings, 1 suppressed");
        scan("both").expect(1, "1 error, 0 warnings, 1 suppressed");
        scan("second").expect(1, "1 accepted finding no longer found");
    }
    Project::with("arrays.spv", arrays("both.opt")).run("arrays.spv").expect(1, "2 errors");
    after_accepting("first.opt", "both.lines").expect(1, "array `second`").expect_no("array `first`");
}

#[test]
fn a_second_overflow_of_the_same_array_is_new() {
    after_accepting("first.lines", "twice.lines").expect(1, "accepts this on 1 line, and it is now on 2: arrays.comp:");
    after_accepting("twice.lines", "first.lines").expect(0, "1 suppressed");
    after_accepting("first.opt", "read.opt").expect(1, "accepts this for writes, and now reads go wrong too");
}

#[test]
fn a_shader_of_the_same_name_in_another_folder_is_new() {
    let module = case_file(REDUCE, "bug.opt.spv");
    for first_scan in [".", "shaders", "shaders/a", "shaders/a/blur.spv"] {
        let project = Project::with("shaders/a/blur.spv", &module);
        project.run(&format!("{first_scan} --write-baseline known.toml")).expect(0, "accepted 1 finding");
        project.write("shaders/b/blur.spv", &module);
        for inputs in [".", "shaders", "shaders/a shaders/b", "shaders/b/blur.spv"] {
            project.run(&format!("{inputs} --baseline known.toml")).expect(1, "b/blur.spv").expect_no("a/blur.spv");
        }
        project.run("shaders/a/blur.spv --baseline known.toml").expect(0, "1 suppressed");
        Run::in_folder(&project.path("shaders/a"), "blur.spv --baseline ../../known.toml").expect(0, "1 suppressed");
    }
}

#[test]
fn a_shader_whose_name_starts_the_same_is_new() {
    let module = case_file(REDUCE, "bug.opt.spv");
    let project = Project::with("fx.blur.spv", &module);
    project.run(". --write-baseline known.toml").expect(0, "accepted 1 finding");
    project.write("fx.sharpen.spv", &module);
    project.run(". --baseline known.toml").expect(1, "fx.sharpen.spv").expect_no("fx.blur.spv");
}

#[test]
fn a_second_module_with_no_symbol_is_new() {
    let library = |builds: &[&str]| [vec![0; 8], builds.iter().flat_map(|build| arrays(build)).collect()].concat();
    let project = Project::with("debug/libfx.so.1", library(&["first.opt"]));
    project.run("debug --write-baseline known.toml").expect(0, "accepted 1 finding");
    project.write("release/libfx.so.2", library(&["second.opt", "first.opt"]));
    project.run("release/libfx.so.2 --baseline known.toml").expect(1, "1 error, 0 warnings, 1 suppressed");
    // Another generator's number makes it another module.
    let mut twin = arrays("first.opt");
    twin[8] ^= 1;
    project.write("debug/libfx.so.1", [library(&["first.opt"]), twin].concat());
    project.run("debug --baseline known.toml").expect(1, "accepts 1 finding like this, and there are now 2");
}

#[test]
fn a_baseline_of_one_build_holds_for_the_other_builds() {
    let project = Project::new();
    let cases: Vec<_> = list(&case_folder("")).into_iter().filter(|path| path.is_dir()).collect();
    let builds = ["debug", "lines", "opt"];
    let mut launches = String::new();
    for case in &cases {
        let name = file_name(case);
        for build in builds {
            // Some compilers have only one build.
            let binary = bug_of(case, build).or_else(|| bug_of(case, "opt")).unwrap();
            project.write(&format!("{build}/{name}"), binary);
        }
        if case.join("bug.toml").exists() {
            launches += &format!("[[launch]]\nmodule = '{name}'\nfile = '{}'\n", case.join("bug.toml").display());
        }
    }
    project.write("launched.toml", launches);
    for config in ["--no-config", "--config launched.toml"] {
        for accepted in builds {
            project.run(&format!("{accepted} {config} --write-baseline known.toml")).expect(0, "accepted");
            for scanned in builds.into_iter().filter(|&build| build != accepted) {
                let options = "--baseline known.toml --deny warnings --format short";
                project.run(&format!("{scanned} {config} {options}")).expect(0, "0 errors");
            }
        }
    }
}

#[test]
fn a_baseline_outlasts_a_shift_of_lines_and_a_move_of_the_build() {
    let ptx = overflowing_ptx("fill", Some("fill.cu"));
    let project = Project::with("debug/fill.sm_80.ptx", &ptx);
    project.run("debug --write-baseline known.toml").expect(0, "accepted 1 finding");
    project.write("release/fill.sm_90.ptx", format!("\n\n{}", ptx.replace(".loc 1 2", ".loc 1 40")));
    project.run("release --baseline known.toml").expect(0, "1 suppressed").expect_no("no longer");
}

#[test]
fn a_fixed_finding_is_reported_unless_its_module_was_not_scanned() {
    let project = with_accepted_bug();
    project.write("build/reduce.spv", case_file(REDUCE, "fixed.opt.spv"));
    project.write("other.spv", case_file(OFF_BY_ONE, "fixed.opt.spv"));
    project.run("build/reduce.spv --baseline known.toml").expect(0, "1 accepted finding no longer found");
    project.run("other.spv --baseline known.toml").expect(0, "0 errors").expect_no("no longer");
}

#[test]
fn the_file_does_not_depend_on_the_order_of_the_inputs() {
    let project = with_accepted_bug();
    project.write("fill.ptx", overflowing_ptx("fill", None));
    project.run("build fill.ptx --write-baseline one.toml").expect(0, "accepted 2");
    project.run("fill.ptx build --write-baseline two.toml").expect(0, "accepted 2");
    assert_eq!(project.read("one.toml"), project.read("two.toml"));
}

#[test]
fn a_failed_scan_leaves_the_baseline_alone() {
    let project = with_accepted_bug();
    let before = project.read("known.toml");
    project.run("missing.spv --write-baseline known.toml").expect(2, "not written");
    assert_eq!(project.read("known.toml"), before);
}

#[test]
fn files_of_a_build_that_lies_elsewhere_are_known_by_the_end_of_their_path() {
    let project = with_accepted_bug();
    fs::rename(project.path("build"), project.path("out")).unwrap();
    project.run("out/reduce.spv --baseline known.toml").expect(0, "1 suppressed");
    project.write("other/reduce.spv", case_file(REDUCE, "bug.opt.spv"));
    project.run(". --baseline known.toml").expect(1, "the entries for reduce.spv accept nothing");
}

#[test]
fn the_file_has_a_fixed_form() {
    let project = Project::with("build/arrays.spv", arrays("both.lines"));
    project.write("build/sim/particles.spv", case_file(OFF_BY_ONE, "bug.lines.spv"));
    project.run("build --write-baseline known.toml").expect(0, "accepted 3 findings");
    insta::assert_snapshot!(project.read("known.toml"));
}

#[test]
fn a_file_that_cannot_be_used_is_refused() {
    let project = with_accepted_bug();
    project.write("new.toml", "version = 3\nfinding = 3\n");
    project.write("typo.toml", project.read("known.toml").replace("accesses", "acceses"));
    project.run("build --baseline new.toml").expect(2, "format version 3");
    project.run("build --baseline typo.toml").expect(2, "acceses");
    project.run("build --baseline missing.toml").expect(2, "--write-baseline");
}

#[test]
fn only_a_baseline_is_replaced() {
    let project = with_accepted_bug();
    project.write("a.spv", case_file(REDUCE, "bug.opt.spv"));
    project.write("launch.toml", case_file(REDUCE, "bug.toml"));
    project.write("Cargo.lock", "version = 4\n[[package]]\nname = 'a'\n");
    for name in ["a.spv", "launch.toml", "Cargo.lock"] {
        let before = fs::read(project.path(name)).unwrap();
        project.run(&format!("--write-baseline {name} build")).expect(2, "this is not a baseline");
        assert_eq!(fs::read(project.path(name)).unwrap(), before);
    }
    project.run("--write-baseline build a.spv").expect(2, "this is not a baseline");

    let known = project.read("known.toml");
    for earlier in ["", "version = 1\n", &format!("<<<<<<< HEAD\r\n{}", known.replace('\n', "\r\n"))] {
        project.write("known.toml", earlier);
        project.run("build --write-baseline known.toml").expect(0, "accepted 1 finding");
        assert_eq!(project.read("known.toml"), known);
    }
}

#[cfg(unix)]
#[test]
fn a_baseline_is_written_through_a_link() {
    let project = with_accepted_bug();
    project.write("shared/other", "");
    std::os::unix::fs::symlink("shared/known.toml", project.path("link.toml")).unwrap();
    // The first time, the link leads to no file.
    for _ in 0..2 {
        project.run("build --write-baseline link.toml").expect(0, "accepted 1 finding");
        assert!(project.path("link.toml").is_symlink());
    }
    for name in ["link.toml", "shared/known.toml"] {
        project.run(&format!("build/reduce.spv --baseline {name}")).expect(0, "1 suppressed").expect_no("another");
    }
    std::os::unix::fs::symlink("loop.toml", project.path("loop.toml")).unwrap();
    project.run("build --write-baseline loop.toml").expect(2, "leads back to itself");
}

#[test]
fn a_damaged_file_under_an_ignored_path_blocks_nothing() {
    let project = with_accepted_bug();
    project.write("build/vendor/cut.spv", &case_file(REDUCE, "bug.opt.spv")[..400]);
    project.write("build/vendor/empty.ptx", "");
    project.run("build --write-baseline known.toml").expect(2, "not written");
    let ignore = "[[ignore]]\npath = 'build/vendor'\nreason = 'not ours'\n";
    project.write("kscan.toml", ignore);
    project.run("build --write-baseline known.toml").expect(0, "accepted 1 finding").expect(0, "cut.spv");
    project.run("build --baseline known.toml --deny unchecked").expect(0, "1 suppressed").expect_no("unused");
    project.write("kscan.toml", format!("{ignore}rule = 'data-race'"));
    project.run("build --write-baseline known.toml").expect(2, "not written");
}
