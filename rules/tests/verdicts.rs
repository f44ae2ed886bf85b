//! The clauses for shapes that shipped kernels are full of. The right value is the least that the kernel can do with.

use kscan_analyzer::Module;
use kscan_analyzer::launch::{LaunchFile, Target};
use kscan_rules::{Level, Options, Rule, contract, scan_kernel};
use rspirv::binary::Assemble;
use rspirv::dr::{Builder, Operand};
use rspirv::spirv::{self, BuiltIn, ExecutionMode, StorageClass};

/// The sizes and limits that a kernel asks for, or `None` if it has an undecided access.
///
/// `%a` and `%b` point to buffers, `%n` is a length, and `%t` the local id. `STORE x` writes word `x` of `a`.
fn clauses(code: &str) -> Option<Vec<String>> {
    let store = |line: &str| match line.trim().strip_prefix("STORE ") {
        Some(index) => format!("mad.wide.s32 %at, {index}, 4, %a; st.global.u32 [%at], 0;\n"),
        None => format!("{line}\n"),
    };
    let ptx = format!(
        ".version 8.0 .target sm_80 .address_size 64
        .entry k(.param .u64 a, .param .u64 b, .param .u32 n) .reqntid 32 {{
            .reg .b32 %n, %t, %r<8>; .reg .b64 %a, %b, %at, %d<8>; .reg .pred %p;
            ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; ld.param.u32 %n, [n]; mov.u32 %t, %tid.x;
            {}
        }}",
        code.lines().map(store).collect::<String>()
    );
    let options = Options { target: &Target::default(), launches: &[], list_unknown: false };
    let module = Module::parse(ptx.as_bytes()).unwrap();
    let contract = contract(&module, 0, &options).unwrap();
    let scan = scan_kernel(&module, 0, &options).unwrap();
    let unknown = scan.accesses.global.unknown + scan.accesses.workgroup.unknown;
    assert_eq!(unknown, contract.uncovered_accesses, "a scan and a contract must agree");
    let texts = contract.clauses.into_iter().filter(|clause| !clause.against_wrapping).map(|clause| clause.text);
    let is_routine = |text: &String| text.contains("aligned") || text.starts_with("workgroup ==");
    (contract.uncovered_accesses == 0).then(|| texts.filter(|text| !is_routine(text)).collect())
}

#[track_caller]
fn assert_needs(code: &str, expected: &[&str]) {
    assert_eq!(clauses(code).expect("every access is decided"), expected);
}

#[test]
fn a_binary_search_stays_inside_what_it_searches() {
    let search = "mov.u32 %r0, 0; mov.u32 %r1, %n;
        TOP: setp.le.s32 %p, %r1, 0; @%p ret;
        shr.u32 %r2, %r1, 1; add.s32 %r3, %r0, %r2;
        STORE %r3
        setp.lt.u32 %p, %r3, %clock;
        add.s32 %r4, %r3, 1; selp.b32 %r0, %r4, %r0, %p;
        not.b32 %r5, %r2; add.s32 %r5, %r5, %r1; selp.b32 %r1, %r5, %r2, %p;
        bra TOP;";
    assert_needs(search, &["a >= 4 * n bytes"]);
}

/// A loop from `%t` in steps of 32, two at a time. `start` puts its limit in `%r7`, and `limit - 1 - %t` in `%r0`.
fn in_pairs(start: &str) -> String {
    format!(
        "{start} setp.ge.s32 %p, %t, %r7; @%p ret;
        shr.u32 %r1, %r0, 5; add.s32 %r1, %r1, 1; and.b32 %r1, %r1, 1; mad.lo.s32 %r2, %r1, 32, %t;
        setp.lt.u32 %p, %r0, 32; @%p ret;
        TOP: add.s32 %r3, %r2, 32;
        STORE %r3
        add.s32 %r2, %r2, 64; setp.lt.s32 %p, %r2, %r7; @%p bra TOP;"
    )
}

#[test]
fn a_loop_that_was_unrolled_by_its_trip_count_needs_no_more_than_its_length() {
    let unrolled = in_pairs("mov.u32 %r7, %n; not.b32 %r0, %t; add.s32 %r0, %r0, %n;");
    assert_needs(&unrolled, &["a >= 4 * n bytes"]);
}

#[test]
fn a_loop_that_rounds_its_index_up_never_goes_below_zero() {
    let rounding = "mov.u32 %r0, %t;
        TOP: setp.ge.s32 %p, %r0, %n; @%p ret;
        STORE %r0
        add.s32 %r0, %r0, 5; rem.s32 %r1, %r0, 5; sub.s32 %r0, %r0, %r1; bra TOP;";
    assert_needs(rounding, &["a >= 4 * n bytes"]);
}

#[test]
fn a_division_that_takes_a_narrow_way_is_one_division() {
    let divided = "cvt.s64.s32 %d0, %n; and.b64 %d1, %d0, -4294967296; setp.eq.s64 %p, %d1, 0; @%p bra NARROW;
        div.s64 %d2, %d0, 7; bra JOIN;
        NARROW: div.u32 %r0, %n, 7; cvt.u64.u32 %d2, %r0;
        JOIN: mad.lo.s64 %at, %d2, 4, %a; st.global.u32 [%at], 0;";
    assert_needs(divided, &["a >= 4 * floor(n / 7) + 4 bytes"]);
}

#[test]
fn each_object_of_a_chosen_pointer_gets_its_clause() {
    let chosen = "setp.eq.u32 %p, %n, 3; selp.b64 %d0, %a, %b, %p; st.global.u32 [%d0+8], 0;";
    assert_needs(chosen, &["a >= 12 bytes if n == 3", "b >= 12 bytes if n != 3"]);
}

#[test]
fn an_optional_pointer_must_be_given_unless_the_kernel_checks() {
    let optional = "setp.ne.u64 %p, %a, 0; mad.wide.u32 %d0, %t, 4, %a; selp.b64 %d0, %d0, 0, %p;";
    let checked = format!("{optional} setp.eq.u64 %p, %d0, 0; @%p ret; st.global.u32 [%d0], 0;");
    assert_needs(&checked, &["a >= 128 bytes if a != 0"]);
    assert_needs(&format!("{optional} st.global.u32 [%d0], 0;"), &["a >= 128 bytes if a != 0", "a != 0"]);
}

#[test]
fn only_a_table_of_all_bytes_is_sized_by_the_width_of_its_index() {
    let load = |width: u8| format!("ld.global.u{width} %r0, [%b];\n");
    assert_needs(&(load(8) + "STORE %r0"), &["a >= 1024 bytes", "b >= 1 bytes"]);
    assert_eq!(clauses(&(load(16) + "STORE %r0")), None);
    assert_eq!(clauses(&(load(8) + "mul.lo.s32 %r0, %r0, %n;\nSTORE %r0")), None);
}

#[test]
fn a_short_loop_over_a_private_array_is_written_out() {
    let product = ".local .align 4 .b8 sides[8]; st.local.u32 [sides], %n; st.local.u32 [sides+4], 3;
        mov.u32 %r0, 1; mov.u32 %r1, 0;
        TOP: mov.u64 %d0, sides; mad.wide.u32 %d1, %r1, 4, %d0; ld.local.u32 %r2, [%d1]; mul.lo.s32 %r0, %r0, %r2;
        add.s32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 2; @%p bra TOP;
        setp.ge.u32 %p, %t, %r0; @%p ret;
        STORE %t";
    assert_needs(product, &["a >= 4 * min(32, 3 * n) bytes"]);
}

#[test]
fn a_reference_to_either_of_two_slots_leaves_the_other_slots_in_registers() {
    let either = ".local .align 8 .b8 frame[16]; st.local.u64 [frame], %a; st.local.u64 [frame+8], 0;
        mov.u64 %d0, frame; setp.lt.u32 %p, %t, %n; @%p bra JOIN; add.s64 %d0, %d0, 8;
        JOIN: ld.local.u32 %r0, [%d0]; ld.local.u64 %d1, [frame]; st.global.u32 [%d1], %r0;";
    assert_needs(either, &["a >= 4 bytes"]);
}

#[test]
fn a_pointer_that_is_rounded_up_needs_room_for_the_rounding() {
    let rounded = "cvta.to.global.u64 %d0, %a; add.s64 %d0, %d0, 15; and.b64 %d0, %d0, -16; st.global.u32 [%d0], 0;";
    assert_needs(rounded, &["a >= 19 bytes"]);
}

#[test]
fn padding_that_depends_on_where_an_array_lies_needs_room() {
    let padded = |words, alignment| {
        clauses(&format!(
            ".shared .align {alignment} .u32 tile[{words}]; mov.u32 %r0, tile; neg.s32 %r1, %r0; and.b32 %r1, %r1, 15;
            add.s32 %r0, %r0, %r1; mad.lo.s32 %r0, %t, 4, %r0; st.shared.u32 [%r0], 0;"
        ))
    };
    assert_eq!(padded(34, 4), None);
    assert_eq!(padded(35, 4), Some(vec![]));
    assert_eq!(padded(32, 16), Some(vec![]));
}

#[test]
fn an_unrolled_loop_is_followed_where_its_limit_has_a_constant() {
    let unrolled = in_pairs("add.s32 %r7, %n, 64; add.s32 %r0, %n, 63; sub.s32 %r0, %r0, %t;");
    assert_needs(&unrolled, &["a >= 4 * n + 256 bytes"]);
}

#[test]
fn an_access_behind_a_guard_that_never_holds_is_safe() {
    let loaded = |least| clauses(&format!("setp.lt.u32 %p, %t, {least}; @%p ret; mov.u32 %r0, %clock;\nSTORE %r0"));
    assert_eq!(loaded(31), None);
    assert_eq!(loaded(32), Some(vec![]));
}

#[test]
fn an_unrolled_loop_is_followed_where_its_stride_is_one() {
    let unrolled = "setp.ge.s32 %p, %t, %n; @%p ret;
        sub.s32 %r0, %n, %t; and.b32 %r1, %r0, 1; add.s32 %r2, %r1, %t; add.s32 %r0, %r0, -1;
        setp.lt.u32 %p, %r0, 1; @%p ret;
        TOP: add.s32 %r3, %r2, 1;
        STORE %r3
        add.s32 %r2, %r2, 2; setp.lt.s32 %p, %r2, %n; @%p bra TOP;";
    assert_needs(unrolled, &["a >= 4 * n bytes"]);
}

#[test]
fn an_unrolled_loop_is_followed_where_its_trip_count_is_clamped() {
    let unrolled = "setp.gt.s32 %p, %t, 99; @%p ret;
        max.s32 %r0, %t, 20; add.s32 %r0, %r0, 79; sub.s32 %r0, %r0, %t;
        div.u32 %r1, %r0, 80; add.s32 %r1, %r1, 1; and.b32 %r1, %r1, 1; mad.lo.s32 %r2, %r1, 80, %t;
        setp.lt.u32 %p, %r0, 80; @%p ret;
        TOP: add.s32 %r3, %r2, 80;
        STORE %r3
        add.s32 %r2, %r2, 160; setp.lt.s32 %p, %r2, 100; @%p bra TOP;";
    assert_needs(unrolled, &["a >= 400 bytes"]);
}

#[test]
fn a_loop_whose_left_over_iterations_come_last_needs_no_more_than_its_length() {
    let in_pieces = "setp.ge.s32 %p, %t, %n; @%p ret;
        not.b32 %r0, %t; add.s32 %r0, %r0, %n; shr.u32 %r1, %r0, 5; add.s32 %r1, %r1, 1; mov.u32 %r2, %t;
        setp.lt.u32 %p, %r0, 96; @%p bra TWO; and.b32 %r3, %r1, 268435452;
        FOURS: add.s32 %r4, %r2, 96;
        STORE %r4
        add.s32 %r2, %r2, 128; add.s32 %r3, %r3, -4; setp.ne.s32 %p, %r3, 0; @%p bra FOURS;
        TWO: and.b32 %r5, %r1, 3; setp.lt.u32 %p, %r5, 2; @%p bra ONE; add.s32 %r4, %r2, 32;
        STORE %r4
        add.s32 %r2, %r2, 64;
        ONE: and.b32 %r5, %r1, 1; setp.eq.s32 %p, %r5, 0; @%p ret;
        STORE %r2";
    assert_needs(in_pieces, &["a >= 4 * n bytes"]);
}

#[test]
fn an_unrolled_loop_is_followed_where_its_trip_count_is_rounded_up() {
    let grid_stride = "setp.ge.s32 %p, %t, %n; @%p ret; mov.u32 %r7, %nctaid.x;
        add.s32 %r0, %t, %r7; max.s32 %r1, %n, %r0; setp.lt.s32 %p, %r0, %n; selp.b32 %r3, 1, 0, %p;
        add.s32 %r0, %r0, %r3; sub.s32 %r1, %r1, %r0; div.u32 %r1, %r1, %r7; add.s32 %r1, %r1, %r3;
        mov.u32 %r2, %t; and.b32 %r4, %r1, 1; setp.eq.s32 %p, %r4, 1; @%p bra PAIRS;
        add.s32 %r4, %r1, 1; and.b32 %r4, %r4, 1;
        ODD: add.s32 %r2, %r2, %r7; add.s32 %r4, %r4, -1; setp.ne.s32 %p, %r4, 0; @%p bra ODD;
        PAIRS: setp.lt.u32 %p, %r1, 1; @%p ret;
        TOP: add.s32 %r3, %r2, %r7;
        STORE %r3
        add.s32 %r2, %r3, %r7; setp.lt.s32 %p, %r2, %n; @%p bra TOP;";
    assert_needs(grid_stride, &["a >= 4 * n bytes"]);
}

#[test]
fn a_factor_at_the_limit_of_its_type_leaves_an_access_undecided() {
    let scaled = "cvt.u64.u32 %d0, %t; mad.lo.s64 %at, %d0, -9223372036854775808, %a; st.global.u8 [%at], 0;";
    assert_eq!(clauses(scaled), None);
}

#[test]
fn a_slot_for_each_group_of_lanes_is_aligned_where_the_first_lane_stores() {
    let stored_by = |lane| {
        clauses(&format!(
            "and.b32 %r0, %t, 15; setp.ne.u32 %p, %r0, {lane}; @%p ret;
            shr.u32 %r1, %t, 2; mad.wide.u32 %at, %r1, 1, %a; st.global.u32 [%at], 0;"
        ))
    };
    assert_eq!(stored_by(0).unwrap(), ["a >= 8 bytes"]);
    assert_eq!(stored_by(5), None);
}

#[test]
fn a_test_of_one_load_bounds_another_only_if_no_store_between_them_overlaps() {
    let reloaded = |load: &str, between: &str| {
        clauses(&format!(
            "{load}.global.u32 %r0, [%b]; setp.ge.u32 %p, %r0, 8; @%p ret; {between} {load}.global.u32 %r1, [%b];
            STORE %r1"
        ))
    };
    let store = "st.global.u32 [%a], 100;";
    assert_eq!(reloaded("ld", "").unwrap(), ["a >= 32 bytes", "b >= 4 bytes"]);
    assert_eq!(
        reloaded("ld", store).unwrap(),
        ["a >= 32 bytes", "b >= 4 bytes", "b overlaps no buffer that is written"]
    );
    assert_eq!(reloaded("ld.volatile", ""), None);
}

/// An OpenCL kernel that indexes a tile of one word by the first built-in less the others.
fn indexed_by_difference(builtins: &[BuiltIn], modes: &[(ExecutionMode, &[u32])]) -> Vec<u8> {
    let mut builder = Builder::new();
    builder.capability(spirv::Capability::Kernel);
    builder.capability(spirv::Capability::Addresses);
    builder.memory_model(spirv::AddressingModel::Physical32, spirv::MemoryModel::OpenCL);
    let void = builder.type_void();
    let word = builder.type_int(32, 0);
    let vector = builder.type_vector(word, 3);
    let shared = builder.type_pointer(None, StorageClass::Workgroup, word);
    let tile = builder.variable(shared, None, StorageClass::Workgroup, None);
    let declare = |&builtin| {
        let content = if matches!(builtin, BuiltIn::SubgroupSize | BuiltIn::SubgroupMaxSize) { word } else { vector };
        let pointer = builder.type_pointer(None, StorageClass::Input, content);
        let variable = builder.variable(pointer, None, StorageClass::Input, None);
        builder.decorate(variable, spirv::Decoration::BuiltIn, [Operand::BuiltIn(builtin)]);
        (variable, content)
    };
    let inputs: Vec<_> = builtins.iter().map(declare).collect();
    let signature = builder.type_function(void, []);
    let function = builder.begin_function(void, None, spirv::FunctionControl::NONE, signature).unwrap();
    builder.begin_block(None).unwrap();
    let read = |&(variable, content)| {
        let loaded = builder.load(content, None, variable, None, []).unwrap();
        if content == word { loaded } else { builder.composite_extract(word, None, loaded, [0]).unwrap() }
    };
    let values: Vec<_> = inputs.iter().map(read).collect();
    let index = values.into_iter().reduce(|a, b| builder.i_sub(word, None, a, b).unwrap()).unwrap();
    let at = builder.ptr_access_chain(shared, None, tile, index, []).unwrap();
    builder.store(at, index, None, []).unwrap();
    builder.ret().unwrap();
    builder.end_function().unwrap();
    builder.entry_point(
        spirv::ExecutionModel::Kernel,
        function,
        "k",
        inputs.iter().map(|input| input.0).collect::<Vec<_>>(),
    );
    modes.iter().for_each(|&(mode, operands)| builder.execution_mode(function, mode, operands));
    builder.module().assemble().iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn launch_file(keys: &str) -> LaunchFile {
    let text = format!("[target]\nnon_uniform = true\nsubgroup = 8\n[[launch]]\nkernel = 'k'\n{keys}");
    LaunchFile::parse(&text, &|_| unreachable!("no buffer names a file")).unwrap()
}

/// The store rests on the clause. It is proved under a launch that keeps to it, and an error under one that does not.
#[track_caller]
fn assert_convention(bytes: &[u8], clause: &str, kept: &str, broken: &str) {
    let module = Module::parse(bytes).unwrap();
    let options = Options { target: &Target::default(), launches: &[], list_unknown: false };
    assert_eq!(scan_kernel(&module, 0, &options).unwrap().accesses.workgroup.conditional, 1);
    assert!(contract(&module, 0, &options).unwrap().clauses.iter().any(|own| own.text == clause));
    for (keys, is_kept) in [(kept, true), (broken, false)] {
        let file = launch_file(keys);
        let options = Options { target: &file.target, launches: &[&file.launches[0]], list_unknown: false };
        let clauses = contract(&module, 0, &options).unwrap().clauses;
        assert_eq!(clauses.iter().find(|own| own.text == clause).unwrap().holds, Some(is_kept), "{keys}");
        let scan = scan_kernel(&module, 0, &options).unwrap();
        let has_error = scan.findings.iter().any(|own| own.rule == Rule::OutOfBounds && own.level == Level::Error);
        assert_eq!((scan.accesses.workgroup.proved == 1, has_error), (is_kept, !is_kept), "{keys}");
    }
}

#[test]
fn a_global_offset_of_zero_is_a_clause() {
    let launch = |offset| format!("workgroup = [1]\ngroups = [1]\nglobal_offset = [{offset}]");
    let kernel = &indexed_by_difference(&[BuiltIn::GlobalOffset], &[]);
    assert_convention(kernel, "the global offset is 0", &launch(0), &launch(5));
}

#[test]
fn full_workgroups_are_a_clause() {
    let launch = |global| format!("workgroup = [8]\nglobal = [{global}]");
    let kernel = &indexed_by_difference(&[BuiltIn::EnqueuedWorkgroupSize, BuiltIn::WorkgroupSize], &[]);
    assert_convention(kernel, "the global size is a multiple of the workgroup size", &launch(16), &launch(13));
}

#[test]
fn full_subgroups_are_a_clause() {
    let launch = |workgroup, global| format!("workgroup = [{workgroup}]\nglobal = [{global}]");
    let kernel = &indexed_by_difference(&[BuiltIn::SubgroupMaxSize, BuiltIn::SubgroupSize], &[]);
    let clause = "the workgroup size is a multiple of the subgroup size";
    assert_convention(kernel, clause, &launch(16, 32), &launch(12, 24));
    assert_convention(kernel, clause, &launch(16, 24), &launch(16, 29));
}

#[test]
fn required_sizes_do_not_fill_the_subgroups_of_a_short_last_workgroup() {
    let modes = [(ExecutionMode::LocalSize, &[16, 1, 1][..]), (ExecutionMode::SubgroupSize, &[8])];
    let kernel = &indexed_by_difference(&[BuiltIn::SubgroupMaxSize, BuiltIn::SubgroupSize], &modes);
    assert_convention(kernel, "the global size is a multiple of the workgroup size", "global = [32]", "global = [29]");
}

#[test]
fn only_an_opencl_kernel_takes_a_global_offset() {
    let module = Module::parse(b".version 8.0 .target sm_80 .address_size 64 .entry k() { ret; }").unwrap();
    let file = launch_file("global_offset = [4]");
    let options = Options { target: &file.target, launches: &[&file.launches[0]], list_unknown: false };
    assert!(scan_kernel(&module, 0, &options).is_err_and(|error| error.to_string().contains("global_offset")));
}
