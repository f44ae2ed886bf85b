//! A patch keeps a module valid, and changes nothing that a correct kernel computes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use kscan_analyzer::Module;
use kscan_analyzer::eval::Fill;
use kscan_analyzer::kernel::Platform;
use kscan_analyzer::launch::{LaunchFile, Setting, Target};
use kscan_runner::patch::{Coverage, Patched, patch};
use kscan_runner::{Addresses, Api, Job, Plan, Watch, Worker};

use crate::confirm::optimised;
use crate::confirm_devices::{Drivers, cases_of};
use crate::project::{Project, Run, file_name, list};

const SAMPLE: usize = 200;
const ADDRESSES: Addresses = Addresses { device: 1 << 40, host: 1 << 44 };

/// What the module's own validator says against it.
pub fn objection(module: &[u8], environment: &str) -> Option<String> {
    let text = String::from_utf8_lossy(module);
    let (project, mut command);
    if let Some((_, target)) = text.split_once(".target sm_") {
        let arch = target.split(|next: char| !next.is_ascii_alphanumeric()).next().unwrap();
        // These are the oldest architecture and the newest version that the installed ptxas takes.
        let arch = if arch.parse().is_ok_and(|number: u32| number < 75) { "75" } else { arch };
        let newer = text.find(".version 9.").map(|at| &text[at..at + ".version 9.0".len()]);
        project = Project::with("module", text.replacen(newer.unwrap_or(".version 9.0"), ".version 9.0", 1));
        command = Command::new("ptxas");
        command.args(["-O0", "--compile-only", "-o", "out", &format!("-arch=sm_{arch}")]);
    } else {
        project = Project::with("module", module);
        command = Command::new("spirv-val");
        command.args(["--scalar-block-layout", "--workgroup-scalar-block-layout", "--allow-localsizeid"]);
        command.args(["--target-env", environment]);
    }
    let run = Run::of(command.arg("module").current_dir(project.path("")).envs(Drivers::Cpu.environment()));
    (run.code != 0).then(|| format!("{:.400}", run.stderr))
}

/// The first kernel of a module, patched as `--all` does for the first launch of a file.
pub fn patched(module: &[u8], launches: &str) -> Patched {
    let module = Module::parse(module).unwrap();
    let kernel = module.kernel(0).unwrap();
    let file = LaunchFile::parse(launches, &|name| fs::read(name)).unwrap();
    let setting = Plan::complete(&kernel, &Setting::of_launch(&kernel, &file.target, &file.launches[0]).unwrap());
    let plan = Plan::new(&kernel, &setting, file.launches.first(), Fill::Word(0));
    patch(&module, 0, &plan, &Watch::new(&kernel, &setting, &plan), ADDRESSES).unwrap()
}

/// Patches one kernel of each module as `--all` does, and returns how many of the results are valid.
fn assert_patches_are_valid(modules: &[PathBuf]) -> usize {
    let mut broken = Vec::new();
    let mut valid = 0;
    let mut refused = 0;
    let mut sites = 0;
    let mut watched = 0;
    for (path, seed) in modules.iter().zip(0..) {
        let bytes = fs::read(path).unwrap();
        let module = Module::parse(&bytes).unwrap();
        let entry = fastrand::Rng::with_seed(seed).usize(..module.entries().len());
        let Ok(kernel) = module.kernel(entry) else { continue };
        let setting = Plan::complete(&kernel, &Setting::of_binary(&kernel, &Target::default()));
        let plan = Plan::new(&kernel, &setting, None, Fill::Word(0));
        let patched = patch(&module, entry, &plan, &Watch::new(&kernel, &setting, &plan), ADDRESSES);
        let patched = match patched {
            Ok(patched) => patched,
            Err(cause) => {
                assert!(cause.contains("only compute") || cause.contains("32-bit"), "{}: {cause}", path.display());
                refused += 1;
                continue;
            }
        };
        sites += patched.coverage.len();
        watched += patched.coverage.iter().filter(|coverage| coverage.checks_bounds()).count();
        // Vulkan has rules of its own, which a module may break and still be valid SPIR-V.
        let vulkan = (kernel.interface.platform == Platform::Vulkan).then_some("vulkan1.3");
        for environment in vulkan.into_iter().chain(["spv1.6"]) {
            match objection(&patched.code, environment) {
                None => valid += 1,
                Some(_) if objection(&bytes, environment).is_some() => continue,
                Some(cause) => broken.push(format!("{}: {cause}", path.display())),
            }
            break;
        }
    }
    println!(
        "{} modules: {valid} valid when patched, {} broken, {refused} not patched; {watched} of {sites} sites watched",
        modules.len(),
        broken.len()
    );
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    valid
}

fn modules_in(folder: &Path) -> Vec<PathBuf> {
    let is_module = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "spv" || extension == "ptx");
    list(folder).into_iter().filter(is_module).collect()
}

#[test]
fn patching_keeps_the_cases_valid() {
    for api in Api::ALL {
        let mut modules: Vec<_> = cases_of(api).iter().flat_map(|case| modules_in(case)).collect();
        modules.retain(|path| file_name(path).starts_with("bug."));
        assert!(assert_patches_are_valid(&modules) > 10, "{api}");
    }
}

/// `store` is called once by name with the first buffer, and once through a pointer with the second.
const CALLED_TWO_WAYS: &str = ".version 8.0 .target sm_75 .address_size 64
    .func store(.reg .b64 %place) { st.global.u32 [%place], 1; ret; }
    .visible .entry both(.param .u64 first, .param .u64 second, .param .u64 skew) {
        .reg .b64 %first, %second, %skew, %function;
        ld.param.u64 %first, [first]; ld.param.u64 %second, [second]; ld.param.u64 %skew, [skew];
        call store, (%first);
        mov.u64 %function, store; add.u64 %function, %function, %skew;
        shape: .callprototype _ (.reg .b64 _);
        call %function, (%second), shape;
        ret;
    }";
const TWO_BUFFERS: &str =
    "[[launch]]\nkernel = \"both\"\nworkgroup = [1]\ngroups = [1]\nargs = [{ buffer = 4 }, { buffer = 4 }, 0]";

#[test]
fn a_call_that_is_not_followed_is_not_watched_and_may_pass_any_buffer() {
    let patched = patched(CALLED_TWO_WAYS.as_bytes(), TWO_BUFFERS);
    assert_eq!(patched.coverage, [Coverage::Address, Coverage::None]);
    assert_eq!(objection(&patched.code, ""), None);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_a_function_that_is_also_called_through_a_pointer_runs_clean() {
    let project = Project::with("a.ptx", CALLED_TWO_WAYS);
    project.write("launch.toml", TWO_BUFFERS);
    let run = Drivers::Gpu.confirm(&project.path(""), "--all a.ptx --launch launch.toml");
    run.expect(0, "1 kernel ran with 1 site watched and 1 not").expect_no("out-of-bounds");
}

#[test]
#[ignore = "needs a folder of shipped modules in KSCAN_MODULES"]
fn patching_keeps_shipped_modules_valid() {
    let mut modules = modules_in(Path::new(&env::var_os("KSCAN_MODULES").expect("KSCAN_MODULES names no folder")));
    fastrand::Rng::with_seed(1).shuffle(&mut modules);
    let has_kernel =
        |path: &PathBuf| Module::parse(&fs::read(path).unwrap()).is_ok_and(|module| !module.entries().is_empty());
    let sample: Vec<_> = modules.into_iter().filter(has_kernel).take(SAMPLE).collect();
    assert!(assert_patches_are_valid(&sample) > 0);
}

/// Runs each twin on varied data, as it is and patched, and compares all of its buffers.
fn patching_keeps_the_output(drivers: Drivers, api: Api) {
    let mut worker = Worker::new(drivers.worker());
    let device =
        worker.devices(api).unwrap().into_iter().find(|device| device.is_gpu == (drivers == Drivers::Gpu)).unwrap();
    let mut changed = Vec::new();
    let cases = cases_of(api);
    for case in &cases {
        let name = optimised(case, "fixed");
        let text = fs::read_to_string(case.join("fixed.toml")).unwrap();
        let bytes = fs::read(case.join(&name)).unwrap();
        let module = Module::parse(&bytes).unwrap();
        let file = LaunchFile::parse(&text, &|name| fs::read(case.join(name))).unwrap();
        let matching = file.matching(&name, &module);
        let entry = matching.iter().position(|launches| !launches.is_empty()).unwrap();
        let kernel = module.kernel(entry).unwrap();
        let launch = &file.launches[matching[entry][0]];
        let setting = Plan::complete(&kernel, &Setting::of_launch(&kernel, &file.target, launch).unwrap());
        let plan = Plan::new(&kernel, &setting, Some(launch), Fill::Varied);
        let [original, patched] = [None, Some(Watch::new(&kernel, &setting, &plan))].map(|watch| {
            let job = Job { digests_buffers: true, ..Job::new(&module, entry, plan.clone(), watch) };
            worker.run(&device, &job).map(|outcome| outcome.digests)
        });
        if original != patched || !original.as_ref().is_ok_and(|digests| !digests.is_empty()) {
            changed.push(format!("{}: {original:x?} became {patched:x?}", file_name(case)));
        }
    }
    println!("{device}: {} of {} twins give the same output", cases.len() - changed.len(), cases.len());
    assert!(changed.is_empty(), "{}", changed.join("\n"));
}

#[test]
fn patching_keeps_the_output_on_vulkan() {
    patching_keeps_the_output(Drivers::Cpu, Api::Vulkan);
}

#[test]
fn patching_keeps_the_output_on_opencl() {
    patching_keeps_the_output(Drivers::Cpu, Api::OpenCl);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_patching_keeps_the_output_on_cuda() {
    patching_keeps_the_output(Drivers::Gpu, Api::Cuda);
}
