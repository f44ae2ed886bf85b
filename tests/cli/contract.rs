//! `kscan contract`.

use crate::project::{Project, Run, case_file, case_folder, file_name, list};

const TOO_SMALL: &str = "cuda-dynamic-shared-too-small";

#[test]
fn a_launch_marks_the_clauses_that_it_breaks_and_the_exit_code_stays_0() {
    let run = |arguments| Run::in_folder(&case_folder(TOO_SMALL), arguments);
    run("contract bug.opt.ptx").expect(0, "requires:").expect_no("[holds]");
    run("contract bug.opt.ptx --launch bug.toml").expect(0, "[BROKEN]");
    run("contract fixed.opt.ptx --launch fixed.toml").expect(0, "[holds]").expect_no("[BROKEN]");
}

#[test]
fn an_unreadable_input_still_gives_json() {
    let project = Project::with("reduce.ptx", case_file(TOO_SMALL, "bug.opt.ptx"));
    let run = project.run("contract missing.spv reduce.ptx --format json");
    assert_eq!(run.expect(2, "missing.spv").json()["kernels"][0]["module"], "reduce.ptx");
}

#[test]
fn every_template_is_a_launch_file_that_states_nothing_wrong() {
    let project = Project::new();
    for case in list(&case_folder("")).iter().filter(|path| path.is_dir()) {
        let binary = list(case).into_iter().find(|path| file_name(path).starts_with("fixed.opt.")).unwrap();
        let name = format!("{}.{}", file_name(case), file_name(&binary));
        project.write(&name, std::fs::read(&binary).unwrap());
        let template = project.run(&format!("contract {name} --template"));
        project.write("launch.toml", &template.expect(0, "[[launch]]").stdout);
        project.run(&format!("{name} --launch launch.toml")).expect(0, "0 errors, 0 warnings");
    }
}

#[test]
fn the_contracts_of_common_shapes_match_their_snapshots() {
    let shapes = [
        ("elementwise", ["glsl-momentum-length-unused", "opencl-nbody-no-guard", "cuda-guard-store-only"]),
        ("reduction", ["glsl-reduce-first-stride", "opencl-barrier-inside-if", "cuda-warp-sums-unwritten"]),
        ("tiled_matmul", ["glsl-matmul-padded-stride", "opencl-matmul-one-barrier", "cuda-matmul-one-barrier"]),
    ];
    for (shape, cases) in shapes {
        let contract = |case: &str| {
            let extension = if case.starts_with("cuda") { "ptx" } else { "spv" };
            Run::in_folder(&case_folder(""), &format!("contract {case}/fixed.lines.{extension}")).stdout
        };
        insta::assert_snapshot!(shape, cases.map(contract).join("\n"));
    }
}
