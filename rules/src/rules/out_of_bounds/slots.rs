//! Indices that an atomic counter hands out.

use kscan_analyzer::eval::{Fill, Sample, Slice, Watch};
use kscan_analyzer::flow::{Causes, Dependence};
use kscan_analyzer::ir::{AccessId, Value};

use super::describe::element_size;
use super::level::guarded_end;
use super::report;
use crate::Level;
use crate::scan::Scan;
use crate::search::{AMPLE, Effort, Observation, Plan};

pub fn check(scan: &mut Scan, suspects: &[AccessId]) {
    let kernel = scan.kernel;
    let body = &scan.kernel.body;
    if body.accesses.values().all(|access| access.operation.is_none()) {
        return;
    }
    let index = |access: AccessId| Dependence::of_data(kernel, scan.stated, body.operands(body.accesses[access].inst));
    let counted: Vec<_> = suspects.iter().copied().filter(|&access| index(access).is_counted).collect();
    if counted.is_empty() {
        return;
    }
    let only_counted: Vec<_> = counted.iter().copied().filter(|&access| index(access).is_only_counted()).collect();
    let slice = Slice::new(kernel, Watch { accesses: counted.clone(), atomics: true, ..Watch::default() });
    // Nothing is made up in this run, so a counter whose start nobody has stated hands out unknown slots.
    if let Some(seen) = scan.observe_in_turn(&slice) {
        for (&access, sample) in seen.run.out_of_bounds.iter().filter(|(access, _)| counted.contains(access)) {
            report(scan, Level::Error, Causes::empty(), access, &seen, sample);
        }
    }
    for access in only_counted {
        if let Some(seen) = past_own_guard(scan, &slice, access) {
            report(scan, Level::Warning, Causes::CLAMPED_DATA, access, &seen, &seen.run.out_of_bounds[&access]);
        }
    }
}

/// A run in which a guard lets through the slot after the last, and no later one. The guard shows that its author
/// expects the counter to get that far.
fn past_own_guard(scan: &Scan, slice: &Slice, access: AccessId) -> Option<Observation> {
    let kernel = scan.kernel;
    let body = &scan.kernel.body;
    let lengths = body.list(body.accesses[access].subscripts).chunks(2).filter_map(|pair| body.constant(pair[1]));
    let lengths = lengths.filter_map(|length| u32::try_from(length).ok()).chain(guarded_end(scan, access));
    let tests = Dependence::tests_before(kernel, body.accesses[access].block);
    let is_guard = |test: Value, length: u32| {
        let mut constants = body.operands(test).into_iter().filter_map(|operand| body.constant(operand));
        constants.any(|bits| bits.abs_diff(length.into()) <= 1)
            && Dependence::of_data(kernel, scan.stated, [test]).is_only_counted()
    };
    let length = lengths.into_iter().find(|&length| tests.iter().any(|&test| is_guard(test, length)))?;
    let from = |start: u32| scan.observe(slice, &Plan { fill: Fill::Word(start), ..scan.plan(AMPLE, Effort::GLANCE) });
    let is_next = |sample: &Sample| match sample.subscript {
        Some((index, length)) => u64::try_from(index) == Ok(length),
        None => {
            sample.end.is_some_and(|end| (end..end.saturating_add(element_size(scan, access))).contains(&sample.offset))
        }
    };
    if !from(length.saturating_add(1)).run.out_of_bounds.get(&access).is_none_or(is_next) {
        return None;
    }
    let starts = [length, length.saturating_sub(1), 0];
    starts.into_iter().map(from).find(|seen| seen.run.out_of_bounds.get(&access).is_some_and(is_next))
}
