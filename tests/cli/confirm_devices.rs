//! The drivers that the tests of `kscan confirm` run on, and `kscan devices`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use kscan_runner::{Api, WorkerCommand};

use crate::confirm_patching::objection;
use crate::project::{self, Project, REDUCE, Run, case_file, checkout, file_name, list};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Drivers {
    /// Lavapipe under the validation layer, and PoCL. They are installed on first use.
    Cpu,
    /// Whatever the machine has, which must be a GPU.
    Gpu,
}

static CPU_ENVIRONMENT: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let installed = Run::of(&mut Command::new(checkout().join("tests/install-drivers")));
    let pairs = installed.expect(0, "VK_DRIVER_FILES").stdout.lines().map(|line| line.split_once('=').unwrap());
    let validation = ("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation");
    pairs.chain([validation]).map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
});

impl Drivers {
    pub fn environment(self) -> Vec<(String, String)> {
        if self == Self::Cpu { CPU_ENVIRONMENT.clone() } else { Vec::new() }
    }

    pub fn run(self, folder: &Path, arguments: &str) -> Run {
        Run::of(project::command(folder, arguments).envs(self.environment()))
    }

    /// Runs `kscan confirm`, and checks that the validation layer has no complaint.
    pub fn confirm(self, folder: &Path, arguments: &str) -> Run {
        let run = self.run(folder, &format!("confirm --driver-output {arguments}"));
        // Some modules are invalid as their compilers made them, and the layer says so of the patched ones too.
        for complaint in run.stderr.split("Validation Error").skip(1) {
            let original = fs::read(folder.join(arguments.split(' ').find(|word| word.ends_with(".spv")).unwrap()));
            let was_invalid = objection(&original.unwrap(), "vulkan1.3").is_some();
            assert!(complaint.contains("spirv-val produced an error") && was_invalid, "{run}");
        }
        if self == Self::Gpu {
            run.expect_no("llvmpipe");
        }
        run
    }

    pub fn worker(self) -> WorkerCommand {
        WorkerCommand {
            program: env!("CARGO_BIN_EXE_kscan").into(),
            arguments: vec!["driver-worker".into()],
            environment: self.environment().into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            time_limit: Duration::from_secs(120),
            is_verbose: false,
        }
    }
}

/// The folders of the labelled cases that one API runs.
pub fn cases_of(api: Api) -> Vec<PathBuf> {
    let api_of = |case: &Path| match file_name(case).split('-').next() {
        Some("cuda" | "ptx") => Api::Cuda,
        Some("opencl" | "sycl") => Api::OpenCl,
        _ => Api::Vulkan,
    };
    let mut cases = list(&checkout().join("corpus/cases"));
    cases.retain(|case| case.is_dir() && api_of(case) == api);
    assert!(cases.len() > 10);
    cases
}

#[test]
fn lists_the_cpu_drivers() {
    Drivers::Cpu.run(checkout(), "devices").expect(0, "Vulkan  CPU  llvmpipe").expect(0, "OpenCL  CPU  ");
    Drivers::Cpu.run(checkout(), "devices --device OPENCL").expect(0, "OpenCL").expect_no("llvmpipe");
    Drivers::Cpu
        .run(checkout(), "devices --device nonesuch")
        .expect(2, "no device has `nonesuch`")
        .expect(2, "llvmpipe");
}

#[test]
fn a_device_can_be_the_target_of_a_scan() {
    let table = Drivers::Cpu.run(checkout(), "devices --target --device llvmpipe");
    let project = Project::with("device.toml", &table.expect(0, "[target]").stdout);
    project.write("a.spv", case_file(REDUCE, "fixed.opt.spv"));
    project.write("launch.toml", "[[launch]]\nkernel = \"main\"\ngroups = [70000]");
    project.run("a.spv --launch launch.toml --target device.toml").expect(1, "the target allows 65535");
}

/// Without this, a layer that failed to load would pass for one with no complaint.
#[test]
fn the_validation_layer_is_loaded() {
    let mut command = project::command(checkout(), "devices --device vulkan --driver-output");
    command.envs(Drivers::Cpu.environment()).env("VK_LOADER_DEBUG", "layer");
    Run::of(&mut command).expect(0, "Insert instance layer \"VK_LAYER_KHRONOS_validation\"");
}

#[test]
fn without_a_driver_the_findings_are_still_printed() {
    let project = Project::with("a.spv", case_file(REDUCE, "bug.opt.spv"));
    let run = |arguments| {
        let mut command = project::command(&project.path(""), arguments);
        Run::of(command.env("VK_DRIVER_FILES", project.path("none.json")))
    };
    run("confirm a.spv").expect(2, "error[out-of-bounds]").expect(2, "no Vulkan device").expect(2, "help: install");
    let report = run("confirm a.spv --format json").json();
    assert_eq!(report["findings"][0]["confirmation"]["status"], "not-run");
    assert_eq!(report["summary"]["device"]["not_run"], 1);
    Drivers::Cpu.run(&project.path(""), "confirm a.spv --device nonesuch").expect(2, "`nonesuch` is not in the name");
}

#[test]
fn a_worker_that_crashes_or_hangs_costs_one_answer() {
    for (script, cause) in [("kill -SEGV $$", "the driver crashed"), ("exec sleep 600", "the driver gave no answer")] {
        // Only the first process misbehaves.
        let project = Project::new();
        let script = format!("if mkdir \"$0\"; then {script}; fi; exec \"$1\" driver-worker");
        let real = Drivers::Cpu.worker();
        let arguments = vec!["-c".into(), script.into(), project.path("once").into(), real.program.clone().into()];
        let command = WorkerCommand { program: "sh".into(), arguments, time_limit: Duration::from_secs(10), ..real };
        let mut worker = kscan_runner::Worker::new(command);
        assert!(worker.devices(Api::Vulkan).unwrap_err().starts_with(cause));
        assert!(worker.devices(Api::Vulkan).unwrap().iter().any(|device| device.name.contains("llvmpipe")));
    }
}
