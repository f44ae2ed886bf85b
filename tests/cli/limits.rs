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

/// `gather` uses the word at byte `offset` of its buffer as an index into an array of 64.
fn gather_ptx(offset: usize) -> String {
    format!(
        ".version 8.0 .target sm_80 .address_size 64
        .entry gather(.param .u64 indices) .reqntid 1 {{
            .shared .align 4 .u32 tile[64];
            .reg .b32 %index, %at; .reg .b64 %indices;
            ld.param.u64 %indices, [indices];
            ld.global.u32 %index, [%indices+{offset}];
            mov.u32 %at, tile;
            mad.lo.u32 %at, %index, 4, %at;
            st.shared.u32 [%at], %index;
        }}"
    )
}

#[cfg(target_os = "linux")]
fn scan_in_a_gigabyte(project: &Project) -> crate::project::Run {
    project.run_after("ulimit -v 1000000", "gather.ptx --launch launch.toml")
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_file_of_content_is_held_once() {
    use std::os::unix::fs::FileExt;

    let size = 200_000_000;
    let project = Project::with("gather.ptx", gather_ptx(size - 4));
    File::create(project.path("data.bin")).unwrap().write_at(&77_u32.to_le_bytes(), size as u64 - 4).unwrap();
    let launch = format!("[[launch]]\nkernel = 'gather'\nargs = [{{ buffer = {size}, file = 'data.bin' }}]\n");
    project.write("launch.toml", launch.repeat(6));
    scan_in_a_gigabyte(&project).expect(1, "index 77");
}

#[cfg(target_os = "linux")]
#[test]
fn a_long_list_of_values_fits_in_memory() {
    let zeros = 7_000_000;
    let project = Project::with("gather.ptx", gather_ptx(4 * zeros));
    let buffer = format!("{{ buffer = {}, values = [{}77] }}", 4 * zeros + 4, "0,".repeat(zeros));
    project.write("launch.toml", format!("[[launch]]\nkernel = 'gather'\nargs = [{buffer}]\n"));
    scan_in_a_gigabyte(&project).expect(1, "index 77");
}

#[test]
fn each_of_20000_kernels_gets_its_own_launch() {
    let numbers = 0..20_000;
    let kernels: String =
        numbers.clone().map(|number| format!(".entry fill_{number}_() .reqntid 32 {{ ret; }}\n")).collect();
    let project = Project::with("many.ptx", format!(".version 8.0 .target sm_80 .address_size 64\n{kernels}"));
    // Half go by a part of the name.
    let launch = |number| {
        let prefix = if number % 2 == 0 { "fill" } else { "" };
        let size = if number == 12_345 { 64 } else { 32 };
        format!("[[launch]]\nkernel = '{prefix}_{number}_'\nworkgroup = [{size}]\n")
    };
    let launches: String = numbers.map(launch).collect();
    project.write("launch.toml", &launches);
    project.run("many.ptx --launch launch.toml").expect(1, "kernel `fill_12345_`").expect(1, "1 error,");
    project.write("launch.toml", launches.replace("_'", "x'"));
    project.run("many.ptx --launch launch.toml").expect(2, "and 19980 more like this");
}
