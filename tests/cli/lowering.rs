//! What no run on a device can show of the front ends: undefined values, odd operands and arrays of descriptors.

use crate::project::Project;
use crate::toolchain::{compile, outcome};

/// The verdict on `table[index]`, of 64 entries. `t` is the local id, `data` is loaded and `pushed` is a push constant.
fn indexed(before: &str, index: &str, launch: Option<&str>) -> String {
    let source = format!(
        "#extension GL_KHR_shader_subgroup_shuffle_relative : require
        layout(local_size_x = 32) in; shared int table[64];
        layout(push_constant) uniform Push {{ int pushed; }};
        layout(binding = 0) buffer Data {{ int cell; }};
        void main() {{ int t = int(gl_LocalInvocationID.x); int data = cell; {before} atomicAdd(table[{index}], 1); }}"
    );
    let outcome = outcome(compile(&source, "comp", "vulkan1.1"), launch);
    outcome.split_once("workgroup ").unwrap().1.to_owned()
}

#[test]
fn an_undefined_value_proves_nothing() {
    for (undefined, defined) in [
        ("63u >> (t + 1)", "63u >> t"),
        ("63u >> data", "63u >> (data & 31)"),
        ("63u >> 32 + 0 * t", "63u >> 31 + 0 * t"),
        ("63 / t", "63 / (t + 1)"),
        ("uint(data) % t", "uint(data) % (t + 1)"),
        ("(t - 1) % 48", "(t + 47) % 48"),
        ("(t - 1) % 64", "(t + 63) % 64"),
        ("data % 64", "(data & 0xffff) % 64"),
        ("bitfieldExtract(uint(data), t, 4)", "bitfieldExtract(uint(data), t / 2, 4)"),
        ("clamp(data, t, 30)", "clamp(data, t, 31)"),
        ("ivec4(1, 2, 3, 4)[t / 4]", "ivec4(1, 2, 3, 4)[t / 8]"),
    ] {
        assert_eq!(indexed("", undefined, None), "unknown", "{undefined}");
        assert_eq!(indexed("", defined, None), "proved", "{defined}");
    }
    assert_eq!(indexed("", "subgroupShuffleUp(t, 1)", None), "unknown");
}

#[test]
fn a_guard_or_a_launch_can_define_a_value() {
    assert_eq!(indexed("if (t > 0)", "(t - 1) % 48", None), "proved");
    assert_eq!(indexed("if (data >= 0)", "data % 64", None), "proved");
    assert_eq!(indexed("if (uint(data) < 32u)", "63u >> data", None), "proved");
    assert_eq!(indexed("if (t != 0)", "63 / t", None), "proved");
    assert_eq!(indexed("", "63u >> pushed", None), "conditional");
    assert_eq!(indexed("", "63u >> pushed", Some("push = [31]")), "proved");
    assert_eq!(indexed("", "63u >> pushed", Some("push = [32]")), "unknown");
}

/// What comes of a kernel with a shared `table` of 32 words.
fn ptx(code: &str) -> String {
    let module = format!(
        ".version 8.6 .target sm_100 .address_size 64 .entry main() .reqntid 32 {{
            .reg .b16 %h; .reg .b32 %t, %r; .reg .b64 %d; .reg .b128 %q; .reg .v2 .b32 %v;
            .shared .align 4 .b32 table[32]; .local .align 16 .b32 frame[4];
            mov.u32 %t, %tid.x; {code}
        }}"
    );
    outcome(module, None)
}

#[test]
fn a_subscript_counts_elements_of_its_array() {
    let inside = "workgroup proved";
    let outside = "out-of-bounds, workgroup flagged";
    assert_eq!(ptx("red.shared.add.u32 table[31], 1;"), inside);
    assert_eq!(ptx("red.shared.add.u32 table[32], 1;"), outside);
    assert_eq!(ptx("st.shared.u8 table[%t], 1;"), inside);
    assert_eq!(ptx("st.shared.u8 table[%t+1], 1;"), outside);
    assert_eq!(ptx("mov.u32 %r, table[31]; red.shared.add.u32 [%r+4], 1;"), outside);
}

#[test]
fn what_is_not_modelled_leaves_no_stale_or_partial_value() {
    let index_after = |code: &str| ptx(&format!("mov.u32 %r, 0; {code} red.shared.add.u32 table[%r], 1;"));
    assert_eq!(index_after(""), "workgroup proved");
    for code in [
        "mul.lo.u32 %r, %t, 0-4;",
        "mov.u32 %r, 1|64;",
        "bfe.s32 %r, %t, 40, 8;",
        "vadd.u32.u32.u32 %r.h1, %t, %t, %r;",
        "mov.b16 %h, 0x7000; add.rn.f32.f16 %r, %h, 0f00000000;",
        "st.local.u32 [frame+4], 0; mov.b32 %v.y, 99; st.local.v2.b32 [frame], %v; ld.local.u32 %r, [frame+4];",
        "st.local.u32 [frame+8], 0; mov.b128 %q, {99, 99}; st.local.b128 [frame], %q; ld.local.u32 %r, [frame+8];",
    ] {
        assert_eq!(index_after(code), "workgroup unknown", "{code}");
    }
}

fn with_descriptors(code: &str) -> Vec<u8> {
    let source = format!(
        "layout(local_size_x = 1) in; shared uint table[64];
        layout(push_constant) uniform Push {{ uint which; }};
        layout(binding = 0) buffer Rows {{ uint cells[]; }} rows[4];
        layout(binding = 1) uniform Pick {{ uint slot; }} pick[4];
        void main() {{ {code} }}"
    );
    compile(&source, "comp", "vulkan1.1")
}

#[test]
fn each_descriptor_of_an_array_has_its_own_content() {
    let guarded = |tested: &str, used: &str| {
        let code = format!("if (pick[{tested}].slot < 64) table[pick[{used}].slot] = 0;");
        outcome(with_descriptors(&code), None)
    };
    for index in ["1", "which"] {
        assert_eq!(guarded(index, index), "global conditional, workgroup proved");
        assert_eq!(guarded("0", index), "global conditional, workgroup unknown");
    }
    let summed =
        "uint at = 0; for (int i = 0; i < 4; i++) { uint n = pick[i].slot; if (n < 8) table[at] = 0; at += n; }";
    assert_eq!(outcome(with_descriptors(summed), None), "global conditional, workgroup unknown");
}

#[test]
fn each_descriptor_of_an_array_has_its_own_length() {
    let guarded = |tested: &str, used: &str| {
        let code = format!("if (rows[{tested}].cells.length() > 5) rows[{used}].cells[5] = 0;");
        Project::with("a.spv", with_descriptors(&code)).run("contract a.spv")
    };
    guarded("1", "1").expect(0, "no access is left").expect_no("24 bytes");
    guarded("0", "1").expect(0, "rows[1] >= 24 bytes");
    guarded("0", "which").expect(0, "rows[*] >= 24 bytes");
}

#[test]
fn a_launch_gives_every_descriptor_of_an_array_its_buffer() {
    let launch = Some("push = [1]\nbindings = [{ set = 0, binding = 0, buffer = 16, values = [64] }]");
    let given = |code: &str| outcome(with_descriptors(code), launch);
    assert_eq!(given("rows[0].cells[3] = rows[1].cells[3];"), "global proved");
    assert_eq!(given("rows[0].cells[3] = 0; rows[1].cells[4] = 0;"), "out-of-bounds, global flagged");
    // A store to one leaves the others as they were, unless it may be to any of them.
    let after_store = |index| given(&format!("rows[{index}].cells[0] = 0; table[rows[1].cells[0]] = 0;"));
    assert_eq!(after_store("0"), "out-of-bounds, global proved, workgroup flagged");
    assert_eq!(after_store("which"), "global proved, workgroup unknown");
}
