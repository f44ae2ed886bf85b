//! Input past the limits of `docs/limits.md` is refused by name.

use std::fs::File;

use crate::project::{Project, REDUCE, case_file, overflowing_ptx};

/// A module whose kernel `top` calls `f0`, where each function calls the next `calls` times and the last one `last`.
fn call_chain(depth: usize, calls: usize, last: &str) -> String {
    let function = |index: usize| {
        let body = if index == depth { last.to_owned() } else { format!("call f{}, ();\n", index + 1).repeat(calls) };
        format!(".func f{index}()\n{{\n.reg .b32 %r;\nld.volatile.global.u32 %r, [cell];\n{body}ret;\n}}\n")
    };
    let functions: String = (0..=depth).rev().map(function).collect();
    overflowing_ptx("fill", None) + ".global .u32 cell;\n" + &functions + ".entry top()\n{\ncall f0, ();\nret;\n}\n"
}

#[test]
fn a_module_that_is_too_large_is_refused() {
    let project = Project::with("huge.spv", case_file(REDUCE, "bug.opt.spv"));
    File::options().write(true).open(project.path("huge.spv")).unwrap().set_len((256 << 20) + 4).unwrap();
    project.run("huge.spv").expect(2, "larger than 256 MiB, which is the limit");
}

#[test]
fn an_id_bound_past_the_specifications_is_refused() {
    let mut module = case_file(REDUCE, "bug.opt.spv");
    module[12..16].copy_from_slice(&u32::MAX.to_le_bytes());
    Project::with("ids.spv", module).run("ids.spv").expect(2, "limit");
}

#[test]
fn inlining_growth_costs_only_its_kernel() {
    let run = Project::with("calls.ptx", call_chain(40, 2, "")).run("calls.ptx");
    run.expect(1, "kernel `top` of calls.ptx was not fully analysed").expect(1, "1 error").expect_no("internal");
}

#[test]
fn recursion_and_depth_cost_only_their_call() {
    for ptx in [call_chain(1, 1, "call f0, ();\n"), call_chain(300, 1, "")] {
        let run = Project::with("calls.ptx", ptx).run("calls.ptx --unknown");
        run.expect(1, "the call is not followed").expect(1, "1 error").expect_no("not fully analysed");
    }
}
