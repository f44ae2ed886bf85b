//! Builds the modules of tests with the tools that come with the drivers, and sums up what a scan makes of them.

use std::fs;
use std::process::Command;

use crate::confirm_devices::Drivers;
use crate::project::{Project, Run, items};

pub fn tool(project: &Project, command_line: &str) -> Run {
    let mut words = command_line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    Run::of(command.args(words).current_dir(project.path("")).envs(Drivers::Cpu.environment()))
}

/// Assembles and validates a module.
pub fn assemble(text: &str, environment: &str) -> Vec<u8> {
    let project = Project::with("a.spvasm", text);
    tool(&project, &format!("spirv-as --target-env {environment} a.spvasm -o a.spv")).expect(0, "");
    tool(&project, &format!("spirv-val --target-env {environment} a.spv")).expect(0, "");
    fs::read(project.path("a.spv")).unwrap()
}

/// `stage` is the extension of a GLSL file, such as `comp`.
pub fn compile(source: &str, stage: &str, environment: &str) -> Vec<u8> {
    let project = Project::with("a.glsl", format!("#version 460\n{source}"));
    tool(&project, &format!("glslang -V --target-env {environment} -S {stage} a.glsl -o a.spv")).expect(0, "");
    fs::read(project.path("a.spv")).unwrap()
}

/// The rules of the errors, then the worst verdict in each space that has accesses: `global unknown, workgroup proved`.
pub fn outcome(module: impl AsRef<[u8]>, launch: Option<&str>) -> String {
    let project = Project::with("module", module);
    project.write("launch.toml", format!("[[launch]]\nkernel = \"main\"\n{}", launch.unwrap_or_default()));
    let report = project.json(if launch.is_some() { "module --launch launch.toml" } else { "module" });
    assert_eq!(report["summary"]["incomplete_kernels"], 0);
    let errors = items(&report["findings"]).iter().filter(|finding| finding["level"] == "error");
    let mut parts: Vec<_> = errors.map(|finding| finding["rule"].as_str().unwrap().to_owned()).collect();
    for space in ["global", "workgroup", "private"] {
        let counts = &report["summary"]["accesses"][space];
        let worst = ["flagged", "unknown", "conditional", "proved"].into_iter().find(|&verdict| counts[verdict] != 0);
        parts.extend(worst.map(|verdict| format!("{space} {verdict}")));
    }
    parts.join(", ")
}
