//! Small kernels for the tests of `kscan confirm`. Each is a project with `a.spv`, and one launch in `launch.toml`.

use std::process::Command;

use crate::confirm_devices::Drivers;
use crate::project::{Project, Run};

/// A compute shader, launched as one workgroup.
pub fn shader(source: &str, launch: &str) -> Project {
    let project = Project::with("a.comp", format!("#version 450\n{source}"));
    let mut compiler = Command::new("glslang");
    compiler.args(["-V", "-g", "--target-env", "vulkan1.1", "a.comp", "-o", "a.spv"]);
    Run::of(compiler.current_dir(project.path("")).envs(Drivers::Cpu.environment())).expect(0, "a.comp");
    project.write("launch.toml", format!("[[launch]]\nkernel = \"main\"\ngroups = [1]\n{launch}"));
    project
}

pub fn assembled(text: &str, version: &str, kernel: &str, launch: &str) -> Project {
    let project = Project::with("a.spvasm", text);
    let mut assembler = Command::new("spirv-as");
    assembler.args(["--target-env", version, "a.spvasm", "-o", "a.spv"]).current_dir(project.path(""));
    Run::of(assembler.envs(Drivers::Cpu.environment())).expect(0, "");
    project.write("launch.toml", format!("[[launch]]\nkernel = \"{kernel}\"\n{launch}"));
    project
}

/// An OpenCL kernel of one invocation, with `%data` and `%other` as its buffers and `%first` loaded from `%data`.
pub fn opencl_kernel(body: &str, args: &str) -> Project {
    assembled(&opencl_text(body), "spv1.2", "run", &format!("workgroup = [1]\ngroups = [1]\nargs = {args}"))
}

pub fn opencl_text(body: &str) -> String {
    format!(
        "OpCapability Addresses OpCapability Kernel OpCapability Int64
        OpMemoryModel Physical64 OpenCL OpEntryPoint Kernel %kernel \"run\"
        %void = OpTypeVoid %bool = OpTypeBool %word = OpTypeInt 32 0 %long = OpTypeInt 64 0 %event = OpTypeEvent
        %zero = OpConstant %word 0 %far = OpConstant %long 32 %workgroup = OpConstant %word 2 %one = OpConstant %long 1
        %none = OpConstantNull %event %local = OpTypePointer Workgroup %word %scratch = OpVariable %local Workgroup
        %pointer = OpTypePointer CrossWorkgroup %word %signature = OpTypeFunction %void %pointer %pointer
        %kernel = OpFunction %void None %signature
        %data = OpFunctionParameter %pointer %other = OpFunctionParameter %pointer
        %start = OpLabel %first = OpLoad %word %data {body} OpReturn OpFunctionEnd"
    )
}

/// A body for [`opencl_kernel`] that the patch cannot guard: it copies to `%other`, at 2^32 times an index.
pub fn async_copy(index: &str) -> String {
    format!(
        "%wide = OpUConvert %long {index} %offset = OpShiftLeftLogical %long %wide %far
        %target = OpPtrAccessChain %pointer %other %offset
        %copied = OpGroupAsyncCopy %event %workgroup %target %scratch %one %one %none"
    )
}

pub fn watch_all(project: &Project) -> Run {
    Drivers::Cpu.confirm(&project.path(""), "--all a.spv --launch launch.toml")
}
