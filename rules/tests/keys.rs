//! A finding's key is the same in every build of a bug, and differs between bugs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use kscan_analyzer::{Module, launch::Target};
use kscan_rules::{Kind, Options, Rule, Slot, Variable, scan_kernel};

/// The keys of a module's findings, without the names that a build may strip.
fn keys(bytes: &[u8]) -> BTreeSet<(Rule, Kind, Option<Slot>)> {
    let module = Module::parse(bytes).unwrap();
    let options = Options { target: &Target::default(), launches: &[], list_unknown: false };
    let findings =
        (0..module.entries().len()).flat_map(|entry| scan_kernel(&module, entry, &options).unwrap().findings);
    findings.map(|finding| (finding.rule, finding.kind, finding.object.map(|object| object.slot))).collect()
}

#[test]
fn every_build_of_a_labelled_bug_has_the_same_keys() {
    let mut compared = 0;
    for case in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus/cases")).unwrap() {
        let case = case.unwrap().path();
        let read = |build| ["spv", "ptx"].iter().find_map(|end| fs::read(case.join(format!("bug.{build}.{end}"))).ok());
        let builds: Vec<_> = ["debug", "lines", "opt"].into_iter().filter_map(read).map(|bytes| keys(&bytes)).collect();
        for pair in builds.windows(2) {
            assert_eq!(pair[0], pair[1], "{}", case.display());
            compared += pair[0].len();
        }
    }
    assert!(compared > 0);
}

#[test]
fn arrays_of_one_size_differ_without_their_names() {
    let ptx = ".version 8.0 .target sm_80 .address_size 64
        .entry k() .reqntid 64 {
            .shared .align 4 .u32 first[32];
            .shared .align 4 .u32 second[32];
            .reg .b32 %t, %at;
            mov.u32 %t, %tid.x;
            mov.u32 %at, second; mad.lo.u32 %at, %t, 4, %at; st.shared.u32 [%at], %t;
            mov.u32 %at, first; mad.lo.u32 %at, %t, 4, %at; st.shared.u32 [%at], %t;
        }";
    let key = |nth| (Rule::OutOfBounds, Kind::PastEnd, Some(Slot::Workgroup(Variable { bytes: Some(128), nth })));
    assert_eq!(keys(ptx.as_bytes()), BTreeSet::from([key(0), key(1)]));
}
