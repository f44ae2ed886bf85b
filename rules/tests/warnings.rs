//! A warning needs evidence: kernels that have it, beside correct ones that only look as if they did.

use kscan_analyzer::Module;
use kscan_analyzer::launch::{LaunchFile, Target};
use kscan_rules::{Finding, Kind, Options, scan_kernel};

/// The findings of a kernel with the directive `size`, under the keys of a launch if there are any.
///
/// `%i` is the global id, and `%a` and `%b` point to word `%i` of the buffers `%first` and `%second`.
fn scan(size: &str, code: &str, launch: &str) -> Vec<Finding> {
    let ptx = format!(
        ".version 8.0 .target sm_80 .address_size 64
        .entry k(.param .u64 first, .param .u64 second, .param .u32 n) {size} {{
            .reg .b32 %i, %n, %x, %y, %r<4>; .reg .b64 %first, %second, %a, %b, %d<4>; .reg .pred %p;
            ld.param.u64 %first, [first]; ld.param.u64 %second, [second]; ld.param.u32 %n, [n];
            mov.u32 %x, %tid.x; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mad.lo.s32 %i, %r0, %r1, %x;
            mad.wide.s32 %a, %i, 4, %first; mad.wide.s32 %b, %i, 4, %second;
            {code}
        }}"
    );
    let text = if launch.is_empty() { String::new() } else { format!("[[launch]]\nkernel = 'k'\n{launch}") };
    let file = LaunchFile::parse(&text, &|_| unreachable!("no buffer names a file")).unwrap();
    let launches: Vec<_> = file.launches.iter().collect();
    let options = Options { target: &Target::default(), launches: &launches, list_unknown: false };
    let report = scan_kernel(&Module::parse(ptx.as_bytes()).unwrap(), 0, &options).unwrap();
    assert_eq!(report.incomplete, None);
    report.findings
}

fn kinds(size: &str, code: &str, launch: &str) -> Vec<Kind> {
    scan(size, code, launch).iter().map(|finding| finding.kind).collect()
}

fn up_to_n(code: &str) -> Vec<Kind> {
    kinds("", &format!("setp.gt.s32 %p, %i, %n; @%p ret; {code}"), "")
}

#[test]
fn a_table_of_offsets_has_an_entry_at_n() {
    assert_eq!(up_to_n("st.global.u32 [%a], 0;"), []);
    assert_eq!(up_to_n("ld.global.u32 %r2, [%a]; add.s32 %r2, %r2, %n; st.global.u32 [%b], %r2;"), []);
    let ends = "ld.global.u32 %r2, [%a]; ld.global.u32 %r3, [%a+4];";
    assert_eq!(up_to_n(&format!("{ends} sub.s32 %r2, %r3, %r2; red.global.max.u32 [%second], %r2;")), []);
}

#[test]
fn other_data_ends_before_n() {
    for code in [
        "ld.global.f32 %r2, [%a]; add.f32 %r2, %r2, %r2; st.global.f32 [%b], %r2;",
        "ld.global.u32 %r2, [%a]; xor.b32 %r2, %r2, %n; st.global.u32 [%b], %r2;",
        "ld.global.u32 %r2, [%a]; red.global.max.u32 [%second], %r2;",
        "mad.wide.s32 %a, %i, 16, %first; st.global.u32 [%a], 0;",
    ] {
        assert_eq!(up_to_n(code), [Kind::GuardAdmitsLength], "{code}");
    }
}

#[test]
fn no_witness_contradicts_a_stated_length() {
    let stamp = |launch: &str| {
        scan("", "st.global.u32 [%a], 7; st.global.u32 [%b], 7;", &format!("workgroup = [64]\n{launch}"))
    };
    assert!(stamp("groups = [4]\nargs = ['?', '?', 256]").is_empty());
    for grid in ["groups = [4]", ""] {
        let findings = stamp(&format!("{grid}\nargs = ['?', '?', 250]"));
        let offsets: Vec<_> = findings.iter().map(|finding| finding.witness.as_ref().unwrap().offset).collect();
        assert_eq!(offsets, [Some(1000)], "{grid}");
    }
}

#[test]
fn a_store_needs_the_mask_of_its_vector_load() {
    let copy = |mask: &str| {
        let code = format!(
            "shl.b32 %i, %i, 2; setp.lt.s32 %p, %i, %n;
            mad.wide.s32 %a, %i, 4, %first; mad.wide.s32 %b, %i, 4, %second;
            @%p ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%a]; {mask} st.global.v4.b32 [%b], {{%r0, %r1, %r2, %r3}};"
        );
        kinds(".reqntid 128", &code, "")
    };
    assert_eq!(copy("@%p"), []);
    assert_eq!(copy(""), [Kind::AccessUnguarded]);
}

#[test]
fn an_id_is_never_counted_from_the_end() {
    let code = "cvt.s64.s32 %d0, %i; shr.s64 %d1, %d0, 63; and.b64 %d1, %d1, %second; add.s64 %d0, %d0, %d1;
        mad.lo.s64 %a, %d0, 4, %first; ld.global.f32 %r2, [%a]; add.f32 %r2, %r2, %r2; st.global.f32 [%a], %r2;";
    assert_eq!(up_to_n(code), [Kind::GuardAdmitsLength]);
}

#[test]
fn a_bound_on_invocations_allows_any_sides() {
    // Rows of 35 invocations write two words each, and read the pair at twice their id.
    let pairs = |second_word: u32| {
        let code = format!(
            ".shared .align 4 .u32 tile[16384];
            mov.u32 %y, %tid.y; mov.u32 %r0, tile; mad.lo.s32 %r0, %y, 280, %r0; mad.lo.s32 %r1, %x, 4, %r0;
            st.shared.u32 [%r1], 0; st.shared.u32 [%r1+{second_word}], 0; bar.sync 0;
            mad.lo.s32 %r1, %x, 8, %r0; ld.shared.u32 %r2, [%r1+4]; st.global.u32 [%a], %r2;"
        );
        kinds(".maxntid 140", &code, "").contains(&Kind::Unwritten)
    };
    assert!(!pairs(140));
    assert!(pairs(0));
}

#[test]
fn the_rows_that_fill_an_array_need_not_be_a_power_of_two() {
    // The halo is row 0 and one more, of 8. The others are read two rows down.
    let stencil = |halo: u32| {
        let code = format!(
            ".shared .align 4 .u32 tile[256];
            mov.u32 %y, %tid.y; mov.u32 %r0, tile; mad.lo.s32 %r0, %x, 4, %r0; mad.lo.s32 %r1, %y, 128, %r0;
            st.shared.u32 [%r1+128], %n; setp.eq.u32 %p, %y, 0; @%p st.shared.u32 [%r0+{}], %n; bar.sync 0;
            ld.shared.u32 %r2, [%r1+256]; mad.wide.u32 %a, %x, 4, %first; st.global.u32 [%a], %r2;",
            halo * 128
        );
        kinds("", &code, "")
    };
    assert_eq!(stencil(7), []);
    assert_eq!(stencil(0), [Kind::Unwritten]);
}
