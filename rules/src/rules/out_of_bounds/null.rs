//! Accesses through a null that the kernel itself has put into a pointer.

use kscan_analyzer::flow::Causes;
use kscan_analyzer::ir::{AccessId, Op, Value};
use rustc_hash::FxHashSet;

use super::level::level;
use crate::scan::Scan;
use crate::search::Observation;
use crate::{FindingKey, Kind, Rule, Subject, wording};

/// Whether null is among the pointers that an address is chosen from.
fn may_be_own_null(scan: &Scan, access: AccessId) -> bool {
    let kernel = scan.kernel;
    let body = &scan.kernel.body;
    let mut pending = vec![body.accesses[access].address];
    let mut seen = FxHashSet::<Value>::default();
    while let Some(pointer) = pending.pop() {
        if !kernel.has_several_origins(pointer) || !seen.insert(pointer) {
            continue;
        }
        let operands = body.operands(pointer);
        let is_choice = matches!(body.op(pointer), Op::Phi(_) | Op::Select(..));
        if is_choice && operands.iter().any(|&arm| body.constant(arm) == Some(0)) {
            return true;
        }
        pending.extend(operands);
    }
    false
}

/// Whether ids alone choose between null and a pointer, so that no launch is needed to show the fault.
pub fn is_chosen_by_ids(scan: &Scan, access: AccessId) -> bool {
    may_be_own_null(scan, access) && Causes::WORKGROUP_SIZE.contains(scan.causes(access, None))
}

pub fn judge(scan: &mut Scan, seen: &Observation) {
    for (&access, sample) in &seen.run.null {
        if !may_be_own_null(scan, access) {
            continue;
        }
        let causes = scan.causes(access, Some(sample));
        let Some(level) = level(scan, access, causes).min(scan.level_behind_data(access)) else { continue };
        if scan.findings.iter().any(|found| found.rule == Rule::OutOfBounds && found.accesses().contains(&access)) {
            continue;
        }
        let message = format!("{} through a null pointer", wording::verb(&scan.kernel.body.accesses[access]));
        let key = FindingKey::in_memory(Rule::OutOfBounds, Kind::NullPointer, scan.kernel, None);
        let mut finding = scan.witnessed(key, level, message, Subject::Accesses(vec![access]), seen, sample);
        finding.labels.push(scan.access_label(access, format!("null {}", wording::when(sample, seen.group))));
        finding.help = Some("test the pointer first, or give it a value on every path".to_owned());
        scan.report(None, finding);
    }
}
