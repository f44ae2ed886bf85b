//! `--baseline` and `--write-baseline`.

use crate::project::{OFF_BY_ONE, Project, REDUCE, case_file, case_folder, file_name, list, overflowing_ptx};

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

#[test]
fn a_baseline_of_the_optimised_build_holds_for_the_other_builds() {
    let mut faults = String::new();
    for case in list(&case_folder("")).iter().filter(|path| path.is_dir()) {
        let mut builds = list(case);
        builds.retain(|path| file_name(path).starts_with("bug.") && file_name(path) != "bug.toml");
        let project = Project::with("module", std::fs::read(builds.pop().unwrap()).unwrap());
        project.run("module --write-baseline known.toml").expect(0, "accepted");
        for build in builds {
            project.write("module", std::fs::read(&build).unwrap());
            let run = project.run("module --baseline known.toml --deny warnings --format short");
            if run.code != 0 {
                faults +=
                    &format!("{}/{}: {}\n", file_name(case), file_name(&build), run.stdout.lines().next().unwrap());
            }
        }
    }
    assert!(faults.is_empty(), "\n{faults}");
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
fn version_1_opens_and_a_later_version_is_refused() {
    let project = with_accepted_bug();
    let entry = "[[finding]]\nmodule = \"m\"\nkernel = \"k\"\nrule = \"a-rule-of-another-release\"\nbug = \"b\"\n";
    project.write("old.toml", format!("version = 1\n{entry}"));
    project.write("new.toml", "version = 2\nfinding = 3\n");
    project.run("build --baseline old.toml").expect(1, "a-rule-of-another-release in m");
    project.run("build --baseline new.toml").expect(2, "format version 2");
    project.run("build --baseline missing.toml").expect(2, "--write-baseline");
}
