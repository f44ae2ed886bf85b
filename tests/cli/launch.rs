//! `--launch` and `--target`.

use crate::project::{Project, REDUCE, case_file};

fn with_launch(launch: &str) -> Project {
    let project = Project::with("launch.toml", launch);
    project.write("reduce.spv", case_file(REDUCE, "fixed.opt.spv"));
    project.write("saxpy.ptx", case_file("cuda-guard-off-by-one", "fixed.opt.ptx"));
    project
}

#[test]
fn a_misspelt_key_is_pointed_at() {
    let project = with_launch("[[launch]]\nkernel = \"main\"\nworkgrup = [128]\n");
    project.run("reduce.spv --launch launch.toml").expect(2, "launch.toml:3").expect(2, "workgroup");
    assert_eq!(project.json("reduce.spv --launch launch.toml")["notices"][0]["line"], 3);
}

#[test]
fn an_empty_launch_file_is_refused() {
    with_launch("# to do\n").run("reduce.spv --launch launch.toml").expect(2, "no [[launch]] and no [target]");
}

#[test]
fn a_launch_that_matches_nothing_lists_the_kernels() {
    let project = with_launch("[[launch]]\nkernel = \"main\"\n\n[[launch]]\nkernel = \"mian\"\n");
    let run = project.run("reduce.spv --launch launch.toml");
    run.expect(2, "this launch matches no kernel").expect(2, "the kernels are `main` in reduce.spv");
    assert_eq!(run.stderr.matches("matches no kernel").count(), 1);
}

#[test]
fn a_wrong_number_of_arguments_is_pointed_at() {
    let template = with_launch("").run("contract saxpy.ptx --template").stdout;
    let kernel = template.lines().find(|line| line.starts_with("kernel")).unwrap();
    let project = with_launch(&format!("[[launch]]\n{kernel}\nargs = [1]\n"));
    project.run("saxpy.ptx --launch launch.toml").expect(2, "launch.toml:").expect(2, "argument 5");
}

#[test]
fn the_target_is_a_name_or_a_file_and_overrides_the_launch_files() {
    let project = with_launch("[target]\nmax_workgroup = 64\n\n[[launch]]\nkernel = \"main\"\n");
    project.write("small.toml", "[target]\nmax_workgroup = 64\n");
    project.write("blank.toml", "[[launch]]\nkernel = \"main\"\n");
    project.run("reduce.spv --launch launch.toml").expect(1, "invalid-launch");
    project.run("reduce.spv --launch launch.toml --target Vulkan1.3").expect(0, "0 errors");
    project.run("reduce.spv --target small.toml").expect(1, "invalid-launch");
    project.run("reduce.spv --target blank.toml").expect(2, "[target]");
    project.run("reduce.spv --target vulkan9").expect(2, "neither a file nor a built-in name");
}
