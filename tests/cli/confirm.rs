//! `kscan confirm`, on real drivers.

use std::fs;
use std::path::Path;

use kscan_runner::Api;
use serde_json::Value;

use crate::confirm_devices::{Drivers, cases_of};
use crate::confirm_kernels::{assembled, async_copy, opencl_kernel, shader, watch_all};
use crate::project::{Project, REDUCE, case_folder, file_name, items, list};

/// `out[i] = table[index[i]]`, which only the content of `index` can make wrong.
const GATHER_GLSL: &str = "layout(local_size_x = 4) in;
    layout(binding = 0) buffer Index { uint index[]; };
    layout(binding = 1) buffer Table { float table[]; };
    layout(binding = 2) buffer Result { float result[]; };
    void main() { result[gl_GlobalInvocationID.x] = table[index[gl_GlobalInvocationID.x]]; }";

const GATHER_PTX: &str = ".version 7.0 .target sm_60 .address_size 64
    .visible .entry gather(.param .u64 index, .param .u64 table, .param .u64 result) {
        .reg .b32 %r<4>; .reg .b64 %rd<7>;
        ld.param.u64 %rd1, [index]; ld.param.u64 %rd2, [table]; ld.param.u64 %rd3, [result];
        mov.u32 %r1, %tid.x;
        mad.wide.u32 %rd4, %r1, 4, %rd1; ld.global.u32 %r2, [%rd4];
        mad.wide.u32 %rd5, %r2, 4, %rd2; ld.global.u32 %r3, [%rd5];
        mad.wide.u32 %rd6, %r1, 4, %rd3; st.global.u32 [%rd6], %r3;
        ret;
    }";

fn gather(index: &str) -> Project {
    let others = "{ set = 0, binding = 1, buffer = 32 }, { set = 0, binding = 2, buffer = 16 }";
    shader(GATHER_GLSL, &format!("bindings = [{{ set = 0, binding = 0, buffer = 16, {index} }}, {others}]"))
}

pub fn optimised(case: &Path, variant: &str) -> String {
    let binary = list(case).into_iter().find(|path| file_name(path).starts_with(&format!("{variant}.opt.")));
    file_name(&binary.unwrap()).to_owned()
}

/// Every bug that is not about some other device is confirmed, and every twin runs clean under `--all`.
fn confirms_the_cases(drivers: Drivers, api: Api) {
    let mut misses = Vec::new();
    for case in cases_of(api) {
        let read = |name| fs::read_to_string(case.join(name)).unwrap().parse::<toml::Table>().unwrap();
        if read("bug.toml").contains_key("target") {
            continue;
        }
        let label = read("case.toml");
        let [bug, fixed] = ["bug", "fixed"].map(|variant| optimised(&case, variant));
        let rule = label["rule"].as_str().unwrap();
        let is_bounds = |rule: &str| matches!(rule, "out-of-bounds" | "unguarded-index");
        let confirms = |finding: &Value| {
            (finding["rule"] == rule || is_bounds(rule) && is_bounds(finding["rule"].as_str().unwrap()))
                && finding["confirmation"]["status"] == "confirmed"
        };
        let without_launch = (label["evidence"].as_str() == Some("binary")).then_some("");
        for launch in ["--launch bug.toml"].into_iter().chain(without_launch) {
            let report = drivers.confirm(&case, &format!("{bug} {launch} --format json")).json();
            if !items(&report["findings"]).iter().any(confirms) {
                misses.push(format!("{} {launch}: {}", file_name(&case), report["findings"][0]["confirmation"]));
            }
        }
        let report = drivers.confirm(&case, &format!("--all {fixed} --launch fixed.toml --format json")).json();
        let is_clean = items(&report["findings"]).iter().all(|finding| finding["level"] == "note");
        if !is_clean || report["summary"]["device"]["sites_watched"] == 0 {
            misses.push(format!("the twin of {}: {} {}", file_name(&case), report["findings"], report["notices"]));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn confirms_the_vulkan_cases() {
    confirms_the_cases(Drivers::Cpu, Api::Vulkan);
}

#[test]
fn confirms_the_opencl_cases() {
    confirms_the_cases(Drivers::Cpu, Api::OpenCl);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_confirms_the_cuda_cases() {
    confirms_the_cases(Drivers::Gpu, Api::Cuda);
}

#[test]
fn the_diagnostic_says_what_the_device_saw() {
    let run = Drivers::Cpu.confirm(&case_folder(REDUCE), "bug.lines.spv --launch bug.toml --device llvmpipe");
    run.expect(1, "confirmed on llvmpipe").expect(1, "local id (0, 0, 0) of workgroup (0, 0, 0)");
    run.expect(1, "read byte 512 of `sums`, which has 512 bytes").expect_no("guessed");
    run.expect(1, "on a device: 1 confirmed, 0 not reproduced, 0 not run");
}

#[test]
fn a_feature_is_confirmed_only_where_the_device_lacks_it() {
    let case = case_folder("glsl-double-literal");
    let run = Drivers::Cpu.confirm(&case, "bug.opt.spv --launch bug.toml --device llvmpipe");
    run.expect(1, "not reproduced on llvmpipe").expect(1, "the driver built the kernel and ran it");

    let source = "#extension GL_EXT_shader_atomic_float : require
        layout(binding = 0) buffer Sum { double sum; };
        void main() { atomicAdd(sum, 1.0lf); }";
    let project = shader(source, "[target]\nlacks = [\"AtomicFloat64AddEXT\"]");
    let run = Drivers::Cpu.confirm(&project.path(""), "a.spv --launch launch.toml --device llvmpipe");
    run.expect(1, "confirmed on llvmpipe").expect(1, "its driver says that it lacks `AtomicFloat64AddEXT`");
}

#[test]
fn a_limit_is_confirmed_only_where_the_device_has_it() {
    for (floats, verdict) in [(5000, "not reproduced on"), (50000, "the driver allows 32768")] {
        let source = format!("shared float tile[{floats}]; void main() {{ tile[gl_LocalInvocationID.x] = 1.0; }}");
        let project = shader(&source, "");
        Drivers::Cpu.confirm(&project.path(""), "a.spv --target vulkan1.3 --device llvmpipe").expect(1, verdict);
    }
}

#[test]
fn all_finds_an_index_that_comes_from_data() {
    watch_all(&gather("values = [0, 7, 3, 1]")).expect(0, "1 kernel ran with 3 sites watched").expect_no("error[");

    let project = gather("file = \"index.bin\"");
    project.write("index.bin", [0_u32, 8, 3, 1 << 30].map(u32::to_le_bytes).concat());
    let run = watch_all(&project);
    run.expect(1, "error[out-of-bounds]").expect(1, "a.comp:6").expect(1, "local id (1, 0, 0)");
    run.expect(1, "read byte 32 of `table`, which has 32 bytes; 1 other invocation did the same");
}

/// The scan does not follow what a compare-and-swap returns.
#[test]
fn all_finds_what_no_scan_does() {
    let source = "layout(local_size_x = 64) in;
        layout(binding = 0) buffer Count { uint count; };
        layout(binding = 1) buffer Queue { uint queue[]; };
        void main() { queue[atomicCompSwap(count, 1, 1) + gl_GlobalInvocationID.x] = 1; }";
    let bindings =
        "bindings = [{ set = 0, binding = 0, buffer = 4, values = [0] }, { set = 0, binding = 1, buffer = 240 }]";
    let project = shader(source, bindings);
    project.run("a.spv --launch launch.toml").expect(0, "0 errors, 0 warnings");
    watch_all(&project).expect(1, "write outside").expect(1, "which has 240 bytes; 3 other invocations did the same");
    Drivers::Cpu
        .confirm(&project.path(""), "--all a.spv --launch launch.toml --allow out-of-bounds")
        .expect(0, "0 errors");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_all_finds_an_index_that_comes_from_data() {
    let project = Project::with("a.ptx", GATHER_PTX);
    let args = "args = [{ buffer = 16, values = [0, 8, 3, 1000000000] }, { buffer = 32 }, { buffer = 16 }]";
    project.write("launch.toml", format!("[[launch]]\nkernel = \"gather\"\nworkgroup = [4]\ngroups = [1]\n{args}"));
    let run = Drivers::Gpu.confirm(&project.path(""), "--all a.ptx --launch launch.toml");
    run.expect(1, "[CUDA]: local id (1, 0, 0)").expect(1, "which has 32 bytes; 1 other invocation did the same");
}

#[test]
fn findings_with_one_launch_share_a_run() {
    let source = "layout(local_size_x = 8) in;
        shared uint first[4], second[4];
        void main() { first[gl_LocalInvocationID.x] = 1;
            second[gl_LocalInvocationID.x] = 2; }";
    let run = Drivers::Cpu.confirm(&shader(source, "").path(""), "a.spv --launch launch.toml");
    assert_eq!(run.expect(1, "2 confirmed").stderr.matches("the kernel ran for").count(), 1);
}

#[test]
fn only_the_sites_of_a_finding_are_watched() {
    let source = "layout(local_size_x = 8) in;
        layout(binding = 0) buffer Data { uint data[]; };
        shared uint tile[4];
        void main() { tile[gl_LocalInvocationID.x] = data[data[0]]; }";
    let project = shader(source, "bindings = [{ set = 0, binding = 0, buffer = 4, values = [0] }]");
    let run = Drivers::Cpu.confirm(&project.path(""), "a.spv");
    run.expect(1, "1 confirmed").expect(1, "1 kernel ran with 1 site watched and 2 not");
    watch_all(&project).expect(1, "1 kernel ran with 3 sites watched\n");
}

#[test]
fn images_and_samplers_are_made() {
    let source = "layout(local_size_x = 8) in;
        layout(binding = 0) uniform sampler2D source;
        layout(set = 2, binding = 1, rgba8) uniform image3D target;
        layout(binding = 2) uniform samplerBuffer texels[2];
        shared vec4 row[4];
        void main() {
            int x = int(gl_LocalInvocationID.x);
            row[x] = textureLod(source, vec2(x), 0.0) + texelFetch(texels[1], x);
            imageStore(target, ivec3(x), row[x / 2]);
        }";
    watch_all(&shader(source, "")).expect(1, "write byte 64 of `row`");
}

#[test]
fn a_buffer_that_the_device_cannot_hold_is_not_run() {
    let source = "layout(binding = 0) buffer Data { uint data[]; }; shared uint tile[1];
        void main() { tile[gl_LocalInvocationID.x + 1] = data[0]; }";
    let project = shader(source, "bindings = [{ set = 0, binding = 0, buffer = 1000000000000000 }]");
    let run = Drivers::Cpu.confirm(&project.path(""), "a.spv --launch launch.toml");
    run.expect(1, "not run on").expect(1, "bytes of memory, and the device can give");
}

#[test]
fn all_checks_a_copy_whose_length_comes_from_data() {
    let copy = |length| {
        let args = format!("[{{ buffer = 64, values = [{length}] }}, {{ buffer = 16 }}]");
        watch_all(&opencl_kernel("OpCopyMemorySized %other %data %first", &args))
    };
    copy(16).expect(0, "1 kernel ran with 3 sites watched").expect_no("error[");
    copy(17).expect(1, "write byte 0 of argument 1 and on, past its 16 bytes");
}

#[test]
fn an_access_with_no_check_is_not_counted_as_watched() {
    let run = watch_all(&opencl_kernel(&async_copy("%zero"), "[{ buffer = 4, values = [0] }, { buffer = 4 }]"));
    run.expect(0, "1 kernel ran with 1 site watched and 2 not");
}

/// PoCL makes a variable of a SYCL module one for all workgroups, unless it is named as Clang would name it.
#[test]
fn workgroups_do_not_share_their_local_memory() {
    let kernel = |memory: &str| {
        format!(
            "OpCapability Addresses OpCapability Kernel OpCapability Int64
            OpMemoryModel Physical64 OpenCL OpEntryPoint Kernel %kernel \"run\" %local_ids %group_ids
            OpSource OpenCL_CPP 100000 OpName %array \"run.array\"
            OpDecorate %local_ids BuiltIn LocalInvocationId OpDecorate %group_ids BuiltIn WorkgroupId
            %void = OpTypeVoid %word = OpTypeInt 32 0 %long = OpTypeInt 64 0 %ids = OpTypeVector %long 3
            %zero = OpConstant %long 0 %length = OpConstant %long 64
            %scope = OpConstant %word 2 %order = OpConstant %word 272
            %input = OpTypePointer Input %ids %global = OpTypePointer CrossWorkgroup %long
            %local = OpTypePointer Workgroup %long %longs = OpTypeArray %long %length
            %whole = OpTypePointer Workgroup %longs %signature = OpTypeFunction %void %local %global
            %local_ids = OpVariable %input Input %group_ids = OpVariable %input Input
            %array = OpVariable %whole Workgroup
            %kernel = OpFunction %void None %signature
            %argument = OpFunctionParameter %local %result = OpFunctionParameter %global %start = OpLabel
            %variable = OpBitcast %local %array
            %locals = OpLoad %ids %local_ids %id = OpCompositeExtract %long %locals 0
            %groups = OpLoad %ids %group_ids %group = OpCompositeExtract %long %groups 0
            %own = OpPtrAccessChain %local {memory} %id OpStore %own %group Volatile
            OpControlBarrier %scope %scope %order
            %seen = OpLoad %long %own Volatile %index = OpISub %long %seen %group
            %place = OpPtrAccessChain %global %result %index OpStore %place %zero
            OpReturn OpFunctionEnd"
        )
    };
    for memory in ["%argument", "%variable"] {
        let launch = "workgroup = [64]\ngroups = [200000]\nargs = [{ local = 512 }, { buffer = 8 }]";
        let project = assembled(&kernel(memory), "spv1.2", "run", launch);
        watch_all(&project).expect(0, "1 kernel ran with 3 sites watched").expect_no("out-of-bounds");
    }
}

#[test]
fn an_opencl_launch_has_its_global_offset() {
    let kernel = "OpCapability Addresses OpCapability Kernel OpCapability Int64
        OpMemoryModel Physical64 OpenCL OpEntryPoint Kernel %kernel \"run\" %global_ids
        OpDecorate %global_ids BuiltIn GlobalInvocationId
        %void = OpTypeVoid %long = OpTypeInt 64 0 %ids = OpTypeVector %long 3 %input = OpTypePointer Input %ids
        %global = OpTypePointer CrossWorkgroup %long %signature = OpTypeFunction %void %global
        %global_ids = OpVariable %input Input
        %kernel = OpFunction %void None %signature %data = OpFunctionParameter %global %start = OpLabel
        %all = OpLoad %ids %global_ids %y = OpCompositeExtract %long %all 1
        %place = OpPtrAccessChain %global %data %y OpStore %place %y OpReturn OpFunctionEnd";
    let run = |offset| {
        let launch =
            format!("workgroup = [1]\nglobal = [1]\nglobal_offset = [0, {offset}]\nargs = [{{ buffer = 32 }}]");
        watch_all(&assembled(kernel, "spv1.2", "run", &launch))
    };
    run(3).expect(0, "1 kernel ran");
    run(5).expect(1, "confirmed on").expect(1, "was about to write byte 40 of");
}

#[test]
fn an_unoptimised_kernel_with_debug_information_runs() {
    let run = Drivers::Cpu.confirm(&case_folder("opencl-rgb-pixel-as-word"), "bug.debug.spv --launch bug.toml");
    run.expect(1, "1 confirmed").expect(1, "at an address that is not a multiple of 4");
}
