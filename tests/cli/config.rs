//! Levels, ignores and comments: `kscan.toml`, `--allow` and `--deny`.

use crate::project::{OFF_BY_ONE, Project, REDUCE, Run, case_file, overflowing_ptx};

/// An error in `build/vendor/fill.ptx` and a warning in `build/particles.spv`.
fn with_config(config: &str) -> Project {
    let project = Project::with("kscan.toml", config);
    project.write("build/vendor/fill.ptx", overflowing_ptx("fill", Some("src/fill.cu")));
    project.write("build/particles.spv", case_file(OFF_BY_ONE, "bug.opt.spv"));
    project
}

#[test]
fn the_command_line_sets_levels() {
    let project = with_config("");
    project.run("build --allow out-of-bounds").expect(0, "0 errors, 1 warning");
    project.run("build/particles.spv --deny warnings").expect(1, "error[unguarded-index]");
    project.run("build/particles.spv --deny Unguarded-Index").expect(1, "error[unguarded-index]");
    project.run("build/particles.spv --deny warnings --allow unguarded-index").expect(0, "0 errors");
    project.run("build --deny data-race --allow data-race").expect(2, "both --allow and --deny");
    project.run("build --allow out-of-bound").expect(2, "out-of-bounds");
}

#[test]
fn the_configuration_sets_levels_and_the_command_line_overrides_it() {
    let project = with_config("[rules]\nout-of-bounds = \"Note\"\nunguarded-index = \"allow\"\n");
    project.run("build").expect(0, "0 errors, 0 warnings, 1 note");
    project.run("build --deny unguarded-index").expect(1, "1 error, 0 warnings, 1 note");
    project.run("build --no-config").expect(1, "1 error, 1 warning");
    with_config("deny_warnings = true").run("build").expect(1, "2 errors");
}

#[test]
fn the_configuration_is_found_upwards_and_its_paths_start_at_its_folder() {
    let project = with_config("[[ignore]]\npath = \"build/vendor\"\nreason = \"not ours\"\n");
    Run::in_folder(&project.path("build/vendor"), "fill.ptx").expect(0, "1 suppressed");
}

#[test]
fn an_ignore_matches_by_kernel_module_or_path() {
    for selector in ["kernel = \"fi*\"", "module = \"fill.*\"", "path = \"*/vendor/*.ptx\"", "path = \"src/\""] {
        let ignore = format!("[[ignore]]\n{selector}\nreason = \"known\"\n");
        with_config(&ignore).run("build").expect(0, "0 errors, 1 warning, 1 suppressed").expect_no("unused");
        with_config(&(ignore + "rule = \"data-race\"")).run("build").expect(1, "unused ignore");
    }
}

#[test]
fn an_ignore_for_other_files_is_not_called_unused() {
    let project = with_config("[[ignore]]\nkernel = \"fill\"\nreason = \"known\"\n");
    project.run("build/particles.spv").expect(0, "1 warning").expect_no("unused");
}

#[test]
fn mistakes_in_the_configuration_are_pointed_at() {
    let mistakes = [
        ("\nbaselin = \"x\"", "kscan.toml:2"),
        ("[rules]\nout-of-bound = \"allow\"", "unknown rule `out-of-bound`"),
        ("[rules]\ndata-race = \"off\"", "`allow`"),
        ("[[ignore]]\nkernel = \"fill\"", "reason"),
        ("[[ignore]]\nkernel = \"fill\"\nreason = \" \"", "empty `reason`"),
        ("[[ignore]]\nreason = \"all\"", "names no `kernel`"),
        ("source_roots = [\"nowhere\"]", "nowhere: this source root is not a folder"),
    ];
    for (config, message) in mistakes {
        with_config(config).run("build").expect(2, message);
    }
}

#[test]
fn the_configuration_gives_launch_files_to_modules_and_a_target_to_all() {
    let project =
        with_config("target = \"gpu.toml\"\n[[launch]]\nmodule = \"particles*\"\nfile = \"launch/particles.toml\"");
    project.write("gpu.toml", "[target]\nmax_workgroup = 1024\n");
    project.write("launch/particles.toml", case_file(OFF_BY_ONE, "bug.toml"));
    project.write("reduce.spv", case_file(REDUCE, "fixed.opt.spv"));
    project.run("build/particles.spv").expect(1, "error[out-of-bounds]");
    project.run("reduce.spv").expect(0, "0 errors");
    project.write("gpu.toml", "[target]\nmax_workgroup = 64\n");
    project.run("reduce.spv").expect(1, "invalid-launch");
}

#[test]
fn a_comment_allows_a_rule_on_its_line_or_the_next() {
    let project = with_config("");
    let scan = |source: &str| {
        project.write("src/fill.cu", source);
        project.run("build/vendor/fill.ptx")
    };
    scan("\ntile[t + 1] = t; // kscan: allow(out-of-bounds)\n").expect(0, "1 suppressed").expect_no("unused");
    scan("  /* kscan: allow(Out-Of-Bounds) padded */\r\ntile[t + 1] = t;\r\n").expect(0, "1 suppressed");
    scan("int t; // kscan: allow(out-of-bounds)\ntile[t + 1] = t;\n").expect(1, "on line 1: it matches no finding");
    scan("\ntile[t + 1] = t; // kscan: allow(out-of-bounds, races)\n")
        .expect(0, "allow(races)` on line 2: there is no such rule");
}
