//! Faults behind an assertion.

use kscan_analyzer::{Module, launch::Target};
use kscan_rules::{Options, Rule, scan_kernel};

/// The rules that fire on a kernel that traps where `%fails` is set, and then writes `tile[tid]` of too small a tile.
fn rules_after(assertion: &str) -> Vec<Rule> {
    let ptx = format!(
        ".version 8.0 .target sm_80 .address_size 64
        .entry fill() .reqntid 64 {{
            .shared .align 4 .u32 tile[32];
            .reg .b32 %t, %at, %time; .reg .pred %fails;
            mov.u32 %t, %tid.x; mov.u32 %time, %clock;
            {assertion}
            @!%fails bra HOLDS;
            bra FAILS;
            FAILS: trap;
            HOLDS:
            mov.u32 %at, tile; mad.lo.u32 %at, %t, 4, %at;
            st.shared.u32 [%at], %t;
        }}"
    );
    let options = Options { target: &Target::default(), launches: &[], list_unknown: false };
    let report = scan_kernel(&Module::parse(ptx.as_bytes()).unwrap(), 0, &options).unwrap();
    report.findings.iter().map(|finding| finding.rule).collect()
}

#[test]
fn an_assertion_on_an_unknown_value_hides_no_fault() {
    assert_eq!(rules_after("setp.eq.u32 %fails, %time, 0;"), [Rule::OutOfBounds]);
}

#[test]
fn an_assertion_that_limits_the_index_is_a_guard() {
    assert_eq!(rules_after("setp.ge.u32 %fails, %t, 32;"), []);
    assert_eq!(rules_after("setp.ge.u32 %fails, %t, %time;"), []);
}
