//! Runs that crash, hang or never start.

use std::fs;
use std::process::Command;

use crate::confirm_devices::Drivers;
use crate::confirm_kernels::{async_copy, opencl_kernel, shader, watch_all};
use crate::project::{self, Project, Run};

/// A body for [`opencl_kernel`] that waits for `%other` to change.
const WAIT: &str = "OpBranch %loop %loop = OpLabel %seen = OpLoad %word %other Volatile
    %waits = OpIEqual %bool %seen %zero OpBranchConditional %waits %loop %end %end = OpLabel";
/// These kernels never end, so the limit only has to leave room for compiling.
const LIMIT: &str = "--time-limit 15";

#[test]
fn a_crash_under_a_stated_launch_is_an_error() {
    let project = opencl_kernel(&async_copy("%first"), "[{ buffer = 4, values = [1000000] }, { buffer = 4 }]");
    let run = watch_all(&project);
    run.expect(1, "error[invalid-launch]: the kernel crashes the device").expect(1, "SIGSEGV");
    run.expect(1, "1 kernel ran with 0 sites watched and 3 not");
    // The scan sees the bad copy too, and the crash comes of replaying that.
    let confirm = |options| Drivers::Cpu.confirm(&project.path(""), &format!("a.spv --launch launch.toml {options}"));
    confirm("").expect(1, "error[invalid-launch]").expect(1, "1 confirmed, 0 not reproduced, 1 not run");
    confirm("--allow invalid-launch").expect_no("error[invalid-launch]");
}

#[test]
fn a_loop_that_never_ends_is_an_error_only_where_its_data_is_stated() {
    let run = watch_all(&opencl_kernel(WAIT, "[{ buffer = 4 }, { buffer = 4 }]"));
    run.expect(0, "happens if argument 1 holds zeros: a loop did not end").expect(0, "0 sites watched and 2 not");

    let project = opencl_kernel(WAIT, "[{ buffer = 4 }, { buffer = 4, values = [0] }]");
    let run = Drivers::Cpu.confirm(&project.path(""), &format!("--all a.spv --launch launch.toml {LIMIT}"));
    run.expect(1, "error[invalid-launch]: the kernel hangs the device").expect(1, "did not end in 15s");
}

#[test]
fn a_long_loop_is_no_hang() {
    let source = "layout(binding = 0) buffer Data { uint rounds; uint count; };
        void main() { while (atomicAdd(count, 1) < rounds) {} }";
    let project = shader(source, "bindings = [{ set = 0, binding = 0, buffer = 8, values = [5000000] }]");
    watch_all(&project).expect(0, "1 kernel ran").expect_no("error[");
}

/// A loop with no way out has no branch that fuel could turn.
#[test]
fn a_kernel_that_hangs_costs_only_its_own_run() {
    let spin = "OpBranch %loop %loop = OpLabel OpStore %other %first Volatile OpBranch %loop %end = OpLabel";
    let project = opencl_kernel(spin, "[{ buffer = 4 }, { buffer = 4 }]");
    project.write("b.spv", fs::read(opencl_kernel("", "[]").path("a.spv")).unwrap());
    let run =
        Drivers::Cpu.confirm(&project.path(""), &format!("--all a.spv b.spv --launch launch.toml {LIMIT} --jobs 1"));
    run.expect(1, "the kernel hangs the device").expect(1, "2 kernels ran with 1 site watched and 2 not");
}

#[test]
fn all_fails_if_it_ran_no_kernel() {
    let source = "layout(binding = 0) buffer Data { uint data[]; }; void main() { data[0] = 1; }";
    let project = shader(source, "bindings = [{ set = 0, binding = 0, buffer = 1000000000000000 }]");
    watch_all(&project).expect(2, "`--all` ran no kernel").expect(2, "bytes of memory, and the device can give");
}

/// A GPU's runtime reports a fault in the kernel's event alone. This stands in for one, in front of the real loader.
#[test]
fn an_opencl_event_that_failed_is_a_crash() {
    let source = "int clGetCommandQueueInfo(void *, unsigned, unsigned long, void *, void *);
        void *clCreateUserEvent(void *, int *);
        int clSetUserEventStatus(void *, int);
        enum { QUEUE_CONTEXT = 0x1090, OUT_OF_RESOURCES = -5 };
        int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned axes, void *offset, void *global, void *local,
                                   unsigned waits, void *awaited, void **event) {
            void *context;
            clGetCommandQueueInfo(queue, QUEUE_CONTEXT, sizeof context, &context, 0);
            *event = clCreateUserEvent(context, 0);
            return clSetUserEventStatus(*event, OUT_OF_RESOURCES);
        }";
    let project = opencl_kernel("", "[{ buffer = 4, values = [0] }, { buffer = 4 }]");
    project.write("failing.c", source);
    let environment = Drivers::Cpu.environment();
    let (_, libraries) = environment.iter().find(|(name, _)| name == "LD_LIBRARY_PATH").unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "failing.c", "-o", "failing.so", "-L", libraries, "-lOpenCL"]);
    Run::of(compiler.current_dir(project.path(""))).expect(0, "");

    let mut command = project::command(&project.path(""), "confirm --all a.spv --launch launch.toml");
    command.envs(environment).env("OPENCL_DYLIB_PATH", project.path("failing.so"));
    Run::of(&mut command).expect(1, "crashed the device (CL_OUT_OF_RESOURCES)");
}

fn on_gpu(body: &str, flag: &str) -> Run {
    let ptx = format!(
        ".version 7.0 .target sm_60 .address_size 64
        .visible .entry wait(.param .u64 flag) {{
            .reg .b32 %seen; .reg .b64 %flag; .reg .pred %is_zero;
            ld.param.u64 %flag, [flag];
            again: ld.volatile.global.u32 %seen, [%flag]; setp.eq.u32 %is_zero, %seen, 0; {body}
            ret;
        }}"
    );
    let project = Project::with("a.ptx", ptx);
    project
        .write("launch.toml", format!("[[launch]]\nkernel = \"wait\"\nworkgroup = [1]\ngroups = [1]\nargs = [{flag}]"));
    Drivers::Gpu.confirm(&project.path(""), &format!("--all a.ptx --launch launch.toml {LIMIT}"))
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_a_hang_or_a_trap_is_an_error_only_where_its_data_is_stated() {
    let stated = "{ buffer = 4, values = [0] }";
    on_gpu("@%is_zero bra again;", "{ buffer = 4 }").expect(0, "holds zeros: a loop did not end");
    on_gpu("@%is_zero bra again;", stated).expect(1, "the kernel hangs the device");
    on_gpu("@%is_zero trap;", "{ buffer = 4 }").expect(2, "holds zeros: the run crashed the device");
    on_gpu("@%is_zero trap;", stated).expect(1, "the kernel crashes the device");
}
