//! A fault that needs a value that nobody stated says so first.

use serde_json::json;

use crate::confirm_devices::Drivers;
use crate::confirm_kernels::{shader, watch_all};
use crate::project::{OFF_BY_ONE, case_folder};

#[test]
fn every_format_leads_with_the_guess() {
    let confirm = |format| Drivers::Cpu.confirm(&case_folder(OFF_BY_ONE), &format!("bug.lines.spv --format {format}"));
    let report = confirm("json").json();
    let confirmation = &report["findings"][0]["confirmation"];
    let [count, size] = [0, 1].map(|index| confirmation["happens_if"][index].as_str().unwrap());
    assert!(count.starts_with("`count` is ") && size.starts_with("`particles` has "), "{confirmation}");
    assert_eq!(confirmation["status"], "confirmed");

    let lead = format!("happens if {count} and {size}");
    assert!(confirmation["reason"].as_str().unwrap().starts_with(&lead), "{confirmation}");
    for (format, before) in [("human", "= "), ("short", " ["), ("github", "%0A"), ("sarif", "\\n")] {
        confirm(format).expect(0, &format!("{before}{lead}")).expect_no("confirmed on").expect_no("[confirmed]");
    }
    let run = confirm("human");
    run.expect(0, "warning[unguarded-index]").expect(0, "that launch was guessed: ");
    run.expect(0, "0 confirmed, 1 seen with guessed values");
}

#[test]
fn a_default_workgroup_is_a_guess() {
    let source = "layout(local_size_x = 256, local_size_x_id = 0) in;
        shared uint tile[128];
        void main() { tile[gl_LocalInvocationID.x] = 1; }";
    let project = shader(source, "workgroup = [256]");
    Drivers::Cpu.confirm(&project.path(""), "a.spv").expect(0, "= happens if the workgroup is 256x1x1: local id (128,");
    watch_all(&project).expect(1, "= confirmed on").expect_no("happens if");
}

#[test]
fn a_guess_that_the_fault_does_not_need_is_no_condition() {
    let source = "layout(local_size_x = 8) in;
        layout(push_constant) uniform Push { uint value; };
        layout(binding = 0) buffer Data { uint data[]; };
        shared uint tile[4];
        void main() { tile[gl_LocalInvocationID.x] = value + data[0]; }";
    let run = Drivers::Cpu.confirm(&shader(source, "").path(""), "a.spv");
    run.expect(1, "= confirmed on").expect(1, "that launch was guessed: ").expect_no("happens if");
}

/// The index is stated, but only made-up zeros lead to the access.
#[test]
fn all_makes_no_error_of_data_that_it_made_up() {
    let source = "layout(binding = 0) buffer Flag { uint flag; };
        layout(binding = 1) buffer Queue { uint count; uint queue[]; };
        void main() { if (flag == 0) queue[atomicAdd(count, 1)] = 1; }";
    let report = |flag| {
        let queue = "{ set = 0, binding = 1, buffer = 8, values = [1] }";
        let project = shader(source, &format!("bindings = [{{ set = 0, binding = 0, buffer = 4{flag} }}, {queue}]"));
        let report = Drivers::Cpu.confirm(&project.path(""), "--all a.spv --launch launch.toml --format json").json();
        json!([report["findings"][0]["level"], report["findings"][0]["confirmation"]["happens_if"]])
    };
    assert_eq!(report(""), json!(["note", ["`flag` holds zeros"]]));
    assert_eq!(report(", values = [0]"), json!(["error", null]));
}
