//! Overruns that take more than a plain run of one workgroup to find, and correct kernels that look like them.

use crate::project::{Project, items};

/// The levels of `out-of-bounds` in a kernel where `STORE` writes word `%i` of a buffer.
///
/// `%g` is the global id, `%t` the local one, and `%count` points to a second buffer.
fn levels(code: &str, launch: &str) -> Vec<String> {
    let store = "mad.wide.u32 %at, %i, 4, %out; st.global.u32 [%at], 0;";
    let ptx = format!(
        ".version 8.0 .target sm_80 .address_size 64
        .entry k(.param .u64 out, .param .u64 count) {{
            .reg .b32 %t, %g, %i, %n, %size; .reg .b64 %out, %count, %at; .reg .pred %p;
            ld.param.u64 %out, [out]; ld.param.u64 %count, [count];
            mov.u32 %t, %tid.x; mov.u32 %g, %ctaid.x; mov.u32 %size, %ntid.x; mad.lo.u32 %g, %g, %size, %t;
            {}
        }}",
        code.replace("STORE;", store)
    );
    let project = Project::with("k.ptx", ptx);
    project.write("launch.toml", format!("[[launch]]\nkernel = \"k\"\n{launch}"));
    let report = project.json("k.ptx --launch launch.toml");
    let overruns = items(&report["findings"]).iter().filter(|finding| finding["rule"] == "out-of-bounds");
    overruns.map(|finding| finding["level"].as_str().unwrap().to_owned()).collect()
}

fn launch(grid: &str, words: u64, counter: &str) -> String {
    format!("{grid}\nargs = [{{ buffer = {} }}, {{ buffer = 4{counter} }}]", 4 * words)
}

const ONE: &str = "workgroup = [1]\ngroups = [1]";

#[test]
fn only_global_ids_are_the_same_at_any_workgroup_size() {
    let with = |code, words| levels(code, &launch("global = [100003]", words, ""));
    assert_eq!(with("mov.u32 %i, %g; STORE;", 100_002), ["error"]);
    assert!(with("mov.u32 %i, %g; STORE;", 100_003).is_empty());
    assert!(with("mov.u32 %i, %ctaid.x; STORE;", 1000).is_empty());
    assert!(with("setp.ne.u32 %p, %t, 0; @%p ret; mov.u32 %i, %g; STORE;", 100_002).is_empty());
}

#[test]
fn a_long_loop_is_followed_to_its_last_round() {
    let code = "mov.u32 %i, 0; AGAIN: STORE; add.u32 %i, %i, 1; setp.ne.u32 %p, %i, 1000000000; @%p bra AGAIN;";
    assert_eq!(levels(code, &launch(ONE, 999_999_999, "")), ["error"]);
}

#[test]
fn a_counter_that_wraps_ends_its_loop_there() {
    // It stops at 2^31, which is negative.
    let code =
        "mov.u32 %n, 0; AGAIN: shr.u32 %i, %n, 8; STORE; add.u32 %n, %n, 1; setp.gt.s32 %p, %n, 0; @%p bra AGAIN;";
    assert!(levels(code, &launch(ONE, 1 << 23, "")).is_empty());
    assert_eq!(levels(code, &launch(ONE, (1 << 23) - 1, "")), ["error"]);
}

#[test]
fn each_workgroup_takes_its_slots_once() {
    let code = "atom.global.add.u32 %i, [%count], 1; STORE;";
    let grid = "workgroup = [32]\ngroups = [10]";
    assert_eq!(levels(code, &launch(grid, 319, ", values = [0]")), ["error"]);
    assert!(levels(code, &launch(grid, 320, ", values = [0]")).is_empty());
    assert!(levels(code, &launch(grid, 319, "")).is_empty(), "nobody has stated where the counter starts");
}

#[test]
fn a_slot_that_is_given_back_is_taken_again() {
    let code = "atom.global.add.u32 %i, [%count], 1; STORE; red.global.add.u32 [%count], -1;";
    assert!(levels(code, &launch("workgroup = [1]\ngroups = [10]", 9, ", values = [0]")).is_empty());
}
