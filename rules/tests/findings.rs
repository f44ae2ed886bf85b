//! What a scan with no launch reports for faults, and for correct kernels that look like them.

use kscan_analyzer::{Module, launch::Target};
use kscan_rules::Level::{Error, Warning};
use kscan_rules::Rule::{DataRace, DivergentBarrier, OutOfBounds, UnguardedIndex, UninitializedRead};
use kscan_rules::{Level, Options, Rule, scan_kernel};

/// Gives `%r0` the word of the buffer that belongs to the invocation.
const LOAD: &str = "mad.wide.u32 %own, %t, 4, %out; ld.global.u32 %r0, [%own];";

/// The errors and warnings of a kernel with the directive `size`, and a workgroup array of `words` words.
///
/// `%t` is the local id. `WRITE x` and `READ x` go to word `x` of the array, `%x` is what was read, and `KEEP` uses it.
fn findings(size: &str, words: u32, code: &str) -> Vec<(Rule, Level)> {
    let expanded = |statement: &str| match statement.trim().split_once(' ') {
        Some(("WRITE", index)) => format!("mad.lo.s32 %at, {index}, 4, %tile; st.shared.u32 [%at], %t;\n"),
        Some(("READ", index)) => format!("mad.lo.s32 %at, {index}, 4, %tile; ld.shared.u32 %x, [%at];\n"),
        _ if statement.trim() == "KEEP" => "mad.wide.u32 %own, %t, 4, %out; st.global.u32 [%own], %x;\n".to_owned(),
        _ => format!("{statement};\n"),
    };
    let ptx = format!(
        ".version 8.0 .target sm_80 .address_size 64
        .entry k(.param .u64 out, .param .u32 n) {size} {{
            .shared .align 4 .u32 tile[{words}];
            .reg .b32 %t, %n, %x, %at, %tile, %r<4>; .reg .b64 %out, %own; .reg .pred %p;
            ld.param.u64 %out, [out]; ld.param.u32 %n, [n]; mov.u32 %t, %tid.x; mov.u32 %tile, tile;
            {}
        }}",
        code.split_terminator(';').map(expanded).collect::<String>()
    );
    let options = Options { target: &Target::default(), launches: &[], list_unknown: false };
    let report = scan_kernel(&Module::parse(ptx.as_bytes()).unwrap(), 0, &options).unwrap();
    let found = report.findings.iter().map(|finding| (finding.rule, finding.level));
    found.filter(|&(_, level)| level > Level::Note).collect()
}

/// Traps where `%p` is set, and then writes past the array.
fn after_assertion(assertion: &str) -> Vec<(Rule, Level)> {
    let rest = "@!%p bra HOLDS; bra FAILS; FAILS: trap; HOLDS: mov.u32 %r1, %t; WRITE %r1;";
    findings(".reqntid 64", 32, &format!("mov.u32 %r0, %clock; {assertion} {rest}"))
}

#[test]
fn an_assertion_on_an_unknown_value_hides_no_fault() {
    assert_eq!(after_assertion("setp.eq.u32 %p, %r0, 0;"), [(OutOfBounds, Error)]);
}

#[test]
fn an_assertion_that_limits_the_index_is_a_guard() {
    assert_eq!(after_assertion("setp.ge.u32 %p, %t, 32;"), []);
    assert_eq!(after_assertion("setp.ge.u32 %p, %t, %r0;"), []);
}

#[test]
fn a_fault_of_the_first_invocation_is_an_error_at_any_workgroup_size() {
    assert_eq!(findings("", 64, "sub.s32 %r0, %t, 1; rem.s32 %r0, %r0, 64; WRITE %r0;"), [(OutOfBounds, Error)]);
}

#[test]
fn a_fault_of_the_first_invocation_is_no_error_if_the_workgroup_size_leads_to_it() {
    let by_index = "mov.u32 %r0, %ntid.x; add.s32 %r0, %r0, %t; WRITE %r0;";
    let by_guard = "mov.u32 %r0, %ntid.x; setp.lt.u32 %p, %r0, 2; @%p ret; add.s32 %r0, %t, 32; WRITE %r0;";
    for code in [by_index, by_guard] {
        assert!(findings("", 32, code).iter().all(|&(_, level)| level < Error), "{code}");
    }
}

#[test]
fn a_pointer_that_is_rounded_up_still_points_into_its_array() {
    let rounded = "add.s32 %tile, %tile, 15; and.b32 %tile, %tile, -16; xor.b32 %r0, %t, 32; WRITE %t;";
    assert_eq!(findings(".reqntid 64", 68, &format!("{rounded} bar.sync 0; READ %r0; KEEP;")), []);
    assert_eq!(findings(".reqntid 64", 68, &format!("{rounded} READ %r0; KEEP;")), [(DataRace, Error)]);
    assert_eq!(findings(".reqntid 64", 32, rounded), [(OutOfBounds, Error)]);
}

#[test]
fn a_write_that_data_picks_races_with_a_read_by_all() {
    let picked = format!("{LOAD} setp.ne.u32 %p, %r0, 0; @%p bra JOIN;");
    let code = |barrier| format!("WRITE %t; bar.sync 0; {picked} WRITE 0; JOIN: {barrier} READ 0; KEEP;");
    assert_eq!(findings(".reqntid 64", 64, &code("bar.sync 0;")), []);
    assert!(matches!(findings(".reqntid 64", 64, &code("mov.u32 %r1, 0;"))[..], [(DataRace, _)]));
}

#[test]
fn a_row_may_have_a_workgroup_of_its_own() {
    let leaves = |id| format!("mov.u32 %r0, %tid.y; st.global.u32 [%out], %r0; setp.ge.u32 %p, {id}, %n;");
    let code = |id| format!("{} @%p bra END; WRITE %t; bar.sync 0; READ 0; KEEP; END: bar.sync 0;", leaves(id));
    assert_eq!(findings("", 4096, &code("%r0")), []);
    assert_eq!(findings("", 4096, &code("%t")), [(DivergentBarrier, Warning)]);
}

#[test]
fn an_array_with_room_to_spare_does_not_set_the_workgroup_size() {
    let code = |barrier| format!("WRITE %t; {barrier} and.b32 %r0, %t, 255; READ %r0; KEEP;");
    assert_eq!(findings("", 300, &code("mov.u32 %r1, 0;")), []);
    let mirrored = "WRITE %t; xor.b32 %r0, %t, 32; and.b32 %r0, %r0, 255; READ %r0; KEEP;";
    assert_eq!(findings("", 300, mirrored), [(DataRace, Warning)]);
}

#[test]
fn a_read_of_what_nobody_wrote_must_be_used_in_every_shape() {
    let code = |rows| {
        format!(
            "mov.u32 %r0, %tid.y; or.b32 %r0, %r0, %t; setp.ne.u32 %p, %r0, 0; @%p bra WAIT; WRITE 0; WAIT: bar.sync 0;
            READ 1; mov.u32 %r1, %ntid.y; setp.lt.u32 %p, %r1, {rows}; @%p ret; KEEP;"
        )
    };
    assert_eq!(findings(".maxntid 64", 2, &code(2)), []);
    assert_eq!(findings(".maxntid 64", 2, &code(1)), [(UninitializedRead, Warning)]);
}

/// Runs `body` with `%r3` counting up for as long as it is below `limit`.
fn repeated(limit: &str, body: &str) -> String {
    format!(
        "mov.u32 %r3, 0; TOP: mov.u32 %r2, %r3; {body} add.s32 %r3, %r3, 1; setp.lt.s32 %p, %r3, {limit}; @%p bra TOP;"
    )
}

#[test]
fn a_race_that_equal_values_would_hide_is_a_warning() {
    let load = format!("{LOAD} mad.lo.s32 %at, %t, 4, %tile; st.shared.u32 [%at], %r0; bar.sync 0;");
    let step = |barrier| {
        format!(
            "shr.u32 %r0, 64, %r3; setp.ge.u32 %p, %t, %r0; @%p bra JOIN; READ %t; mov.u32 %r1, %x;
            add.s32 %r0, %r0, %t; READ %r0; setp.le.u32 %p, %x, %r1; @%p bra JOIN; WRITE %t; JOIN: {barrier}"
        )
    };
    let maximum = |barrier| findings(".reqntid 128", 128, &format!("{load} {}", repeated("7", &step(barrier))));
    assert_eq!(maximum("bar.sync 0;"), []);
    assert_eq!(maximum("mov.u32 %r0, 0;"), [(DataRace, Warning)]);
}

#[test]
fn a_length_that_only_counts_tiles_hides_no_race() {
    let tile = |barrier| {
        format!(
            "and.b32 %r0, %r3, 1; mad.lo.s32 %r0, %r0, 64, %t; xor.b32 %r1, %r0, 64; WRITE %r1;
            xor.b32 %r0, %r0, 32; READ %r0; KEEP; {barrier}"
        )
    };
    let tiles = |barrier| {
        let code = format!("WRITE %t; bar.sync 0; shr.u32 %n, %n, 6; {}", repeated("%n", &tile(barrier)));
        findings(".reqntid 64", 128, &code)
    };
    assert_eq!(tiles("bar.sync 0;"), []);
    assert_eq!(tiles(""), [(DataRace, Warning)]);
}

#[test]
fn a_loop_that_was_unrolled_past_a_small_array_is_no_fault() {
    let unrolled = |first| {
        let body = format!("mad.lo.s32 %r0, %r3, 2, {first}; WRITE %r0; add.s32 %r0, %r0, 1; WRITE %r0;");
        findings(
            ".reqntid 1",
            1,
            &format!("shr.u32 %n, %n, 1; setp.eq.u32 %p, %n, 0; @%p ret; {}", repeated("%n", &body)),
        )
    };
    assert_eq!(unrolled(0), []);
    assert_eq!(unrolled(1), [(OutOfBounds, Error)]);
}

#[test]
fn a_guard_on_loaded_data_that_is_off_by_one_is_a_warning() {
    let guarded = |most| {
        let lookup = format!("WRITE %t; bar.sync 0; {LOAD} setp.gt.u32 %p, %r0, {most}; @%p ret; READ %r0; KEEP;");
        findings(".reqntid 64", 64, &lookup)
    };
    assert_eq!([63, 64, 1000].map(guarded), [vec![], vec![(OutOfBounds, Warning)], vec![]]);
}

#[test]
fn a_shift_that_keeps_the_top_bits_is_a_mask() {
    let shifted = |by| format!("WRITE %t; bar.sync 0; {LOAD} shr.u32 %r0, %r0, {by}; READ %r0; KEEP;");
    assert_eq!(findings(".reqntid 64", 64, &shifted(26)), []);
    assert_eq!(findings(".reqntid 64", 64, &shifted(25)), [(OutOfBounds, Warning)]);
}

#[test]
fn a_plain_count_of_the_values_that_pass_a_test_is_a_race() {
    let counted = |test| {
        let count = "READ 0; add.s32 %x, %x, 1; st.shared.u32 [%at], %x;";
        findings(".reqntid 64", 64, &format!("WRITE %t; bar.sync 0; {LOAD} {test} @%p ret; {count}"))
    };
    assert_eq!(counted("setp.le.s32 %p, %r0, 2;"), [(DataRace, Warning)]);
    assert_eq!(counted("setp.ne.s32 %p, %r0, %t;"), []);
    assert_eq!(counted("ld.global.u32 %r1, [%out+1024]; setp.ne.s32 %p, %r0, %r1;"), []);
}

#[test]
fn a_barrier_behind_a_test_of_an_invocations_own_float_is_a_warning() {
    let behind = |test| findings(".reqntid 64", 1, &format!("{test} @%p bra END; bar.sync 0; END: bar.sync 0;"));
    assert_eq!(behind(format!("{LOAD} setp.gt.f32 %p, %r0, 0f00000000;")), [(DivergentBarrier, Warning)]);
    assert_eq!(behind(format!("{LOAD} setp.gt.s32 %p, %r0, 0;")), []);
    assert_eq!(behind("ld.global.u32 %r0, [%out]; setp.gt.f32 %p, %r0, 0f00000000;".to_owned()), []);
}

#[test]
fn a_sum_into_memory_that_nothing_cleared_is_a_fault_at_any_length() {
    let sum = "setp.ge.s32 %p, %t, %n; @%p ret; READ %t; KEEP; WRITE %t;";
    assert_eq!(findings(".reqntid 64", 64, sum), [(UninitializedRead, Error)]);
}

#[test]
fn a_guard_that_admits_a_product_of_lengths_is_off_by_one() {
    let guarded = |leaves| {
        let index = "mov.u32 %r0, %ctaid.x; mad.lo.s32 %t, %r0, 64, %t; mul.lo.s32 %r1, %n, %n; mov.u32 %x, 0;";
        findings(".reqntid 64", 1, &format!("{index} setp.{leaves}.u32 %p, %t, %r1; @%p ret; KEEP;"))
    };
    assert_eq!(guarded("ge"), []);
    assert_eq!(guarded("gt"), [(UnguardedIndex, Warning)]);
}

#[test]
fn a_loop_that_was_written_out_behind_tests_of_a_length_is_no_error() {
    let copy = |index| format!("setp.le.s32 %p, %n, {index}; @%p ret; WRITE {index};");
    assert_eq!(findings(".reqntid 1", 2, &[0, 1, 2].map(copy).concat()), [(OutOfBounds, Warning)]);
    assert_eq!(findings(".reqntid 1", 2, &copy(2)), [(OutOfBounds, Error)]);
}

#[test]
fn a_load_ahead_of_its_test_races_only_where_the_test_keeps_it() {
    let kept_by = |id| {
        let chosen = format!("add.s32 %x, %x, 7; setp.eq.u32 %p, %t, {id}; selp.b32 %x, %x, 0, %p; KEEP;");
        let code = format!(
            "WRITE %t; bar.sync 0; xor.b32 %r0, %t, 32; READ %r0; {chosen} setp.ne.u32 %p, %t, 0; @%p ret; WRITE 0;"
        );
        findings(".reqntid 64", 64, &code)
    };
    assert_eq!(kept_by(32), [(DataRace, Error)]);
    assert_eq!(kept_by(33), []);
}

#[test]
fn made_up_data_that_picks_invocations_gives_no_error() {
    let write = "@%p ret; sub.u32 %r1, %t, 1; WRITE %r1;";
    let by_own_word = format!("{LOAD} setp.ne.u32 %p, %r0, 0; {write}");
    let by_one_word = format!("ld.global.u32 %r0, [%out]; setp.ne.u32 %p, %r0, 0; {write}");
    assert_eq!(findings(".reqntid 64", 64, &by_own_word), [(OutOfBounds, Warning)]);
    assert_eq!(findings(".reqntid 64", 64, &by_one_word), [(OutOfBounds, Error)]);
}

#[test]
fn a_race_at_every_usual_size_needs_no_stated_one() {
    let mirrored = |barrier| {
        format!("WRITE %t; {barrier} mov.u32 %r1, %ntid.x; sub.u32 %r1, %r1, %t; sub.u32 %r1, %r1, 1; READ %r1; KEEP;")
    };
    assert_eq!(findings("", 4096, &mirrored("")), [(DataRace, Warning)]);
    assert_eq!(findings("", 4096, &mirrored("bar.sync 0;")), []);
}

#[test]
fn a_wait_on_a_flag_may_order_what_follows_it() {
    let hand_off = |wait| {
        format!(
            "setp.eq.u32 %p, %t, 0; @%p st.shared.u32 [%tile], %t; @%p st.release.cta.shared.u32 [%tile+4], 1;
            setp.ne.u32 %p, %t, 32; @%p ret; {wait} READ 0; KEEP;"
        )
    };
    let wait = "WAIT: ld.acquire.cta.shared.u32 %r0, [%tile+4]; setp.eq.u32 %p, %r0, 0; @%p bra WAIT;";
    assert_eq!(findings(".reqntid 64", 2, &hand_off("")), [(DataRace, Error)]);
    assert_eq!(findings(".reqntid 64", 2, &hand_off(wait)), []);
}
