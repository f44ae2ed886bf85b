//! The built-in targets, held against the tools that refuse a module.

use crate::project::Project;
use crate::toolchain::{compile, tool};

/// All that the `ptxas` of the tests compiles for.
const ARCHITECTURES: &str =
    "75 80 86 87 88 89 90 90a 100 100a 100f 103 103a 103f 110 110a 110f 120 120a 120f 121 121a 121f";

#[track_caller]
fn assert_agrees_with_ptxas(version: &str, built_for: &str, arch: &str, declarations: &str) {
    let text = format!(".version {version}\n.target sm_{built_for}\n.address_size 64\n{declarations}");
    let project = Project::with("a.ptx", &text);
    let is_refused = tool(&project, &format!("ptxas -O0 -arch=sm_{arch} a.ptx -o a.cubin")).code != 0;
    let scan = project.run(&format!("a.ptx --target sm_{arch}"));
    assert_eq!(scan.code, i32::from(is_refused), "for sm_{arch}:\n{text}\n{scan}");
}

fn with_shared(bytes: u32) -> String {
    format!(".entry k() {{ .shared .b8 tile[{bytes}]; st.volatile.shared.u8 [tile], 1; }}")
}

#[test]
fn static_shared_memory_ends_where_ptxas_says() {
    for arch in ARCHITECTURES.split(' ') {
        let limits: &[u32] = if arch.ends_with('a') { &[99 << 10, 227 << 10] } else { &[48 << 10] };
        for bytes in limits.iter().flat_map(|&limit| [limit, limit + 1]) {
            assert_agrees_with_ptxas("9.0", arch, arch, &with_shared(bytes));
        }
    }
    assert_agrees_with_ptxas("9.0", "80", "90a", &with_shared(64 << 10));
}

#[test]
fn a_module_for_one_architecture_is_its_own_target() {
    let module = format!(".version 8.0 .target sm_90a .address_size 64 {}", with_shared(228 << 10));
    Project::with("a.ptx", module).run("a.ptx").expect(1, "the target has 232448");
}

/// A name without `a` is also a device's, and that runs the code for the name with it.
#[test]
fn code_runs_where_ptxas_compiles_it() {
    for built_for in ["89", "90a", "100a", "100f", "101", "101a", "101f", "103f", "110", "110f", "120f", "121a"] {
        for arch in ["80", "89", "90a", "100a", "103a", "110a", "120a", "121a"] {
            assert_agrees_with_ptxas("9.0", built_for, arch, ".entry k() { ret; }");
        }
    }
}

#[test]
fn parameters_and_constants_end_where_ptxas_says() {
    for (version, built_for) in [("8.0", "80"), ("8.1", "60"), ("8.1", "70")] {
        for bytes in [4352, 4353, 32_764, 32_765] {
            assert_agrees_with_ptxas(version, built_for, "80", &format!(".entry k(.param .b8 p[{bytes}]) {{ ret; }}"));
        }
    }
    for bytes in [32 << 10, (32 << 10) + 1] {
        assert_agrees_with_ptxas("8.0", "80", "80", &format!(".const .b8 a[32768], b[{bytes}]; .entry k() {{ ret; }}"));
    }
}

#[test]
fn each_vulkan_takes_the_versions_that_the_validator_does() {
    for minor in 0..=6 {
        let project = Project::with("a.spv", compile("void main() {}", "comp", &format!("spirv1.{minor}")));
        for target in ["1.0", "1.1", "1.1spv1.4", "1.2", "1.3", "1.4"] {
            let is_refused = tool(&project, &format!("spirv-val --target-env vulkan{target} a.spv")).code != 0;
            let expected = if is_refused { format!("needs `SPIR-V 1.{minor}`") } else { "0 errors".to_owned() };
            project.run(&format!("a.spv --target vulkan{target}")).expect(is_refused.into(), &expected);
        }
    }
}

#[test]
fn mesh_and_task_shaders_have_limits_of_their_own() {
    let scan = |stage: &str, layout: &str, shared_kib: u32, payload_kib: u32| {
        let source = format!(
            "#extension GL_EXT_mesh_shader : require
            {layout} shared uint tile[{shared_kib} * 256]; taskPayloadSharedEXT uint payload[{payload_kib} * 256];
            void main() {{ tile[gl_LocalInvocationIndex] = payload[0]; }}"
        );
        Project::with("a.spv", compile(&source, stage, "vulkan1.3")).run("a.spv --target vulkan1.4")
    };
    let mesh = "layout(local_size_z = 128) in; layout(points, max_vertices = 256, max_primitives = 256) out;";
    scan("mesh", mesh, 27, 1).expect(0, "0 errors");
    scan("mesh", mesh, 27, 2).expect(1, "the task payload takes 2048");
    scan("task", "", 16, 16).expect(0, "0 errors");
    scan("task", "", 17, 16).expect(1, "the target has 32768");
    scan("task", "", 1, 17).expect(1, "17408 bytes of task payload");
    scan("task", "layout(local_size_x = 32, local_size_y = 5) in;", 1, 1).expect(1, "than the 128");
}

#[test]
fn a_target_file_can_state_the_limits_of_a_stage() {
    let source = "#extension GL_EXT_mesh_shader : require
        layout(points, max_vertices = 65, max_primitives = 64) out; void main() {}";
    let project = Project::with("a.spv", compile(source, "mesh", "vulkan1.3"));
    project.write("device.toml", "[target]\nspirv = \"1.6\"\nmesh = { max_outputs = 64 }");
    project.run("a.spv --target device.toml").expect(1, "65 output vertices").expect_no("primitives");
    project.write("device.toml", "[target]\nspirv = \"new\"");
    project.run("a.spv --target device.toml").expect(2, "is not a version of SPIR-V");
}
