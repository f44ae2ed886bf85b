//! `--launch` and `--target`.

use crate::project::{Project, REDUCE, Run, case_file, overflowing_ptx};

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

/// Two variants of a kernel under one file name, which require workgroups of 32 and of 16.
fn with_cache() -> Project {
    let project = Project::new();
    for (folder, size) in [("AAAA", "32"), ("BBBB", "16")] {
        let ptx = overflowing_ptx("add", None).replace(".reqntid 64", &format!(".reqntid {size}"));
        project.write(&format!("cache/{folder}/add.ptx"), ptx);
    }
    project
}

#[test]
fn a_launch_picks_a_module_by_its_path() {
    let project = with_cache();
    let launch = |module, size| format!("[[launch]]\nmodule = '{module}'\nkernel = 'add'\nworkgroup = [{size}]\n");
    project.write("launch.toml", launch("AAAA/add.ptx", 32) + &launch("cache/BB*/add", 16));
    project.run("cache --launch launch.toml").expect(0, "0 errors").expect_no("warning:");
    Run::in_folder(&project.path("cache"), ". --launch ../launch.toml").expect(0, "0 errors");

    project.write("launch.toml", launch("add.ptx", 32));
    project.run("cache --launch launch.toml").expect(1, "applies to 2 different modules called `add.ptx`");
    project.write("kscan.toml", "[[launch]]\nmodule = 'AAAA/*'\nfile = 'launch.toml'");
    project.run("cache").expect(0, "0 errors").expect_no("warning:");
}

#[test]
fn a_template_tells_modules_of_one_name_apart() {
    let project = with_cache();
    project.write("cache/fill.ptx", overflowing_ptx("fill", None).replace(".reqntid 64", ".reqntid 8"));
    let template = project.run("contract cache --template");
    template.expect(0, "module = \"AAAA/add.ptx\"").expect(0, "module = \"fill.ptx\"");
    project.write("launch.toml", &template.stdout);
    project.run("cache --launch launch.toml").expect(0, "0 errors").expect_no("warning:");
}
