//! A device is given what a module and its launch need, or is not given the module.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::confirm_devices::Drivers;
use crate::confirm_kernels::{assembled, opencl_text, shader, watch_all};
use crate::confirm_patching::patched;
use crate::project::{self, Project, Run, checkout};

/// Writes past its buffer if a subgroup has more invocations than that has words.
const BY_SUBGROUP: &str = "#extension GL_KHR_shader_subgroup_basic : require
    layout(local_size_x = 64) in;
    layout(binding = 0) buffer Count { uint count; };
    layout(binding = 1) buffer Lanes { uint lanes[]; };
    void main() { lanes[gl_SubgroupSize - 1 + atomicAnd(count, 0)] = 1; }";

fn by_subgroup(target: &str) -> Project {
    let bindings = "[{ set = 0, binding = 0, buffer = 4, values = [0] }, { set = 0, binding = 1, buffer = 4 }]";
    shader(BY_SUBGROUP, &format!("bindings = {bindings}\n{target}"))
}

fn empty_shader(header: &str, modes: &str, version: &str) -> Project {
    let text = format!(
        "OpCapability Shader {header} OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main \"main\" OpExecutionMode %main LocalSize 1 1 1 {modes}
        %void = OpTypeVoid %signature = OpTypeFunction %void
        %main = OpFunction %void None %signature %start = OpLabel OpReturn OpFunctionEnd"
    );
    assembled(&text, version, "main", "groups = [1]")
}

#[test]
fn a_vulkan_run_has_the_stated_subgroup_size_or_is_not_run() {
    let table = Drivers::Cpu.run(checkout(), "devices --target --device llvmpipe").stdout;
    let own = table.parse::<toml::Table>().unwrap()["target"]["subgroup"].as_integer().unwrap();
    let run = watch_all(&by_subgroup(&format!("[target]\nsubgroup = {own}")));
    run.expect(1, "= confirmed on").expect(1, &format!("write byte {} of `lanes`", 4 * (own - 1)));
    watch_all(&by_subgroup("[target]\nsubgroup = 128")).expect(2, "the launch has subgroups of 128");
    watch_all(&by_subgroup("")).expect(0, "warning[").expect(0, &format!("happens if the subgroup size is {own}:"));
    watch_all(&shader("void main() {}", "[target]\nsubgroup = 128")).expect(0, "1 kernel ran");
}

#[test]
fn an_opencl_run_has_the_stated_subgroup_size_or_is_not_run() {
    let kernel = "OpCapability Addresses OpCapability Kernel OpCapability Int64
        OpMemoryModel Physical64 OpenCL OpEntryPoint Kernel %kernel \"run\" %sizes
        OpDecorate %sizes BuiltIn SubgroupMaxSize
        %void = OpTypeVoid %word = OpTypeInt 32 0 %input = OpTypePointer Input %word
        %global = OpTypePointer CrossWorkgroup %word %signature = OpTypeFunction %void %global
        %sizes = OpVariable %input Input
        %kernel = OpFunction %void None %signature %data = OpFunctionParameter %global %start = OpLabel
        %size = OpLoad %word %sizes %place = OpPtrAccessChain %global %data %size OpStore %place %size
        OpReturn OpFunctionEnd";
    let run = |size| {
        let launch = format!("workgroup = [64]\ngroups = [1]\nargs = [{{ buffer = 4 }}]\n[target]\nsubgroup = {size}");
        Drivers::Cpu.confirm(&assembled(kernel, "spv1.2", "run", &launch).path(""), "a.spv --launch launch.toml")
    };
    run(8).expect(1, "was about to write byte 32 of");
    run(16).expect(1, "was about to write byte 64 of");
    run(1 << 20).expect(1, "the launch has subgroups of 1048576");
}

#[test]
fn a_module_that_is_newer_than_the_device_is_not_run() {
    let project = empty_shader("", "", "spv1.6");
    watch_all(&project).expect(0, "1 kernel ran");
    let mut module = fs::read(project.path("a.spv")).unwrap();
    module[4..8].copy_from_slice(&0x0001_0700_u32.to_le_bytes());
    project.write("a.spv", module);
    watch_all(&project).expect(2, "the module is SPIR-V 1.7, and the device reads up to 1.6");

    let project = assembled(&opencl_text("").replace("\"run\"", "\"run\" %scratch"), "spv1.6", "run", "");
    watch_all(&project).expect(2, "the module is SPIR-V 1.6, and the device reads up to 1.");
}

#[test]
fn a_module_with_an_extension_that_is_not_on_is_not_run() {
    let run = |name| watch_all(&empty_shader(&format!("OpExtension \"{name}\""), "", "spv1.3"));
    run("SPV_KHR_expect_assume").expect(0, "1 kernel ran");
    run("SPV_AMD_gcn_shader").expect(2, "the device lacks the extension `SPV_AMD_gcn_shader`");
    run("SPV_KHR_ray_query").expect(2, "the runner cannot turn on the extension `SPV_KHR_ray_query`");
}

#[test]
fn a_module_with_a_float_control_that_the_device_lacks_is_not_run() {
    let run = |mode| {
        let modes = format!("OpExecutionMode %main {mode} 32");
        watch_all(&empty_shader(&format!("OpCapability {mode}"), &modes, "spv1.4"))
    };
    run("RoundingModeRTE").expect(0, "1 kernel ran");
    run("RoundingModeRTZ").expect(2, "the device lacks the capability `RoundingModeRTZ`");
}

/// The validation layer objects to a comparison with an image of colours.
#[test]
fn shadow_samplers_get_images_of_depths() {
    let source = "layout(binding = 0) uniform sampler2DShadow combined;
        layout(binding = 1) uniform textureCube image;
        layout(binding = 2) uniform samplerShadow compares;
        layout(binding = 3) buffer Light { float light; };
        float shade(textureCube map, samplerShadow how) {
            return textureGather(samplerCubeShadow(map, how), vec3(1.0), 0.5).x;
        }
        void main() { light = textureLod(combined, vec3(0.5), 0.0) + shade(image, compares); }";
    watch_all(&shader(source, "")).expect(0, "1 kernel ran");
}

#[test]
fn a_portability_driver_is_listed() {
    let environment = Drivers::Cpu.environment();
    let (_, path) = environment.iter().find(|(name, _)| name == "VK_DRIVER_FILES").unwrap();
    let mut manifest: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let library = std::path::Path::new(path).with_file_name(manifest["ICD"]["library_path"].as_str().unwrap());
    manifest["file_format_version"] = "1.0.1".into();
    manifest["ICD"]["library_path"] = library.to_str().into();
    manifest["ICD"]["is_portability_driver"] = true.into();
    let project = Project::with("driver.json", manifest.to_string());
    let mut command = project::command(checkout(), "devices --device vulkan");
    Run::of(command.envs(environment).env("VK_DRIVER_FILES", project.path("driver.json"))).expect(0, "llvmpipe");
}

/// A kernel that holds many loaded values at once, so that it takes all the registers that it is allowed.
fn hungry_ptx(header: &str, directives: &str) -> String {
    const VALUES: usize = 100;
    let each = |line: &dyn Fn(usize) -> String| (0..VALUES).map(line).collect::<String>();
    let loads = each(&|index| format!("ld.volatile.global.u32 %r{index}, [%data+{}];\n", 4 * index));
    let stores = each(&|index| format!("st.volatile.global.u32 [%data+{}], %r{index};\n", 4 * index));
    format!(
        "{header} .address_size 64
        .visible .entry hungry(.param .u64 data) {directives} {{
            .reg .b32 %r<{VALUES}>; .reg .b64 %data; ld.param.u64 %data, [data];
            {loads} {stores} ret;
        }}"
    )
}

const HUNGRY_LAUNCH: &str =
    "[[launch]]\nkernel = \"hungry\"\nworkgroup = [1024]\ngroups = [1]\nargs = [{ buffer = 400 }]";

#[test]
fn patched_ptx_has_no_more_registers_than_its_block_can() {
    const REGISTERS_IN_BLOCK: u32 = 65_536;
    for directives in ["", ".maxnreg 128", ".maxntid 1024", ".reqntid 1024"] {
        let ptx = hungry_ptx(".version 8.0 .target sm_80", directives);
        let project = Project::with("a.ptx", patched(ptx.as_bytes(), HUNGRY_LAUNCH).code);
        let mut assembler = Command::new("ptxas");
        assembler.args(["-v", "-arch=sm_80", "a.ptx", "-o", "a.cubin"]).current_dir(project.path(""));
        let run = Run::of(assembler.envs(Drivers::Cpu.environment()));
        let (_, used) = run.expect(0, "Used ").stderr.split_once("Used ").unwrap();
        let registers: u32 = used.split(' ').next().unwrap().parse().unwrap();
        assert!(registers * 1024 <= REGISTERS_IN_BLOCK, "{directives}: {run}");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_ptx_runs_whatever_its_header_says_unless_its_code_is_too_new() {
    let run = |ptx: String| {
        let project = Project::with("a.ptx", ptx);
        project.write("launch.toml", HUNGRY_LAUNCH);
        Drivers::Gpu.confirm(&project.path(""), "--all a.ptx --launch launch.toml")
    };
    for header in [".version 8.0 .target sm_75", ".version 99.0 .target sm_75", ".version 99.0 .target sm_990a"] {
        run(hungry_ptx(header, "")).expect(0, "1 kernel ran with 200 sites watched");
    }
    let too_new = hungry_ptx(".version 99.0 .target sm_75", "").replace("ret;", "invented.u32 %r0; ret;");
    run(too_new).expect(2, "the driver refused the module");
}
