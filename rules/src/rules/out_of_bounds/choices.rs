//! Indices that take only constants which the kernel itself assigns, as tests of floats decide.
//!
//! A host may keep an integer from some of its values by design, and cannot do that to a depth or a distance.

use kscan_analyzer::eval::{Sample, Slice, Watch};
use kscan_analyzer::flow::{Causes, Dependence};
use kscan_analyzer::ir::{AccessId, BinaryOp, Body, Op, UnaryOp, Value};

use super::report;
use crate::Level;
use crate::scan::Scan;
use crate::search::{Effort, Plan};

/// An index that goes through more phis, selects and constants than this is not looked into.
const MAX_PARTS: usize = 32;

pub fn check(scan: &mut Scan, suspects: &[AccessId]) {
    let body = &scan.kernel.body;
    let mut tried = Vec::new();
    for &access in suspects {
        let declared = &body.accesses[access];
        let indices = body.list(declared.subscripts).iter().step_by(2).chain([&declared.address]);
        for index in indices.map(|&index| unscaled(body, index)) {
            if matches!(body.op(index), Op::Phi(_) | Op::Select(..)) && !tried.contains(&(index, declared.object)) {
                tried.push((index, declared.object));
                try_choices(scan, access, index);
            }
        }
    }
}

/// Runs with all the tests true, and with all false. All other data is unknown, so any guard on it ends the search.
fn try_choices(scan: &mut Scan, access: AccessId, index: Value) {
    let Some(tests) = deciding_tests(scan, index) else { return };
    let causes = scan.causes(access, None);
    if !Causes::ANY_DATA.union(Causes::ARGUMENT).contains(causes) {
        return;
    }
    // A negative constant is a mark for "none found", which its author may know never to last.
    let is_past_end = |sample: &&Sample| sample.subscript.map_or(sample.offset, |(index, _)| index) >= 0;
    for truth in [true, false] {
        let chosen = tests.iter().map(|&test| (test, truth)).collect();
        let slice = Slice::new(scan.kernel, Watch { accesses: vec![access], chosen, ..Watch::default() });
        let seen = scan.observe(&slice, &Plan::exactly(scan.usual.clone(), Effort::GLANCE));
        if let Some(sample) = seen.run.out_of_bounds.get(&access).filter(is_past_end) {
            return report(scan, Level::Warning, Causes::CLAMPED_DATA, access, &seen, sample);
        }
    }
}

/// What an index or an address is computed from, with constants alone.
fn unscaled(body: &Body, mut value: Value) -> Value {
    let is_fixed = |value| body.constant(value).is_some() || body.constant_address(value).is_some();
    loop {
        value = match body.op(value) {
            Op::Unary(UnaryOp::ZeroExtend | UnaryOp::SignExtend | UnaryOp::AsPointer, a) => a,
            Op::Binary(BinaryOp::Add | BinaryOp::Mul | BinaryOp::Shl, a, b) if is_fixed(b) => a,
            Op::Binary(BinaryOp::Add, a, b) if is_fixed(a) => b,
            _ => return value,
        }
    }
}

/// The tests of floats that choose an index, if all that they choose from is constants and counters of fixed loops.
fn deciding_tests(scan: &Scan, index: Value) -> Option<Vec<Value>> {
    let kernel = scan.kernel;
    let body = &scan.kernel.body;
    let mut parts = vec![index];
    let mut assigned = Vec::new();
    let mut tests = Vec::new();
    for next in 0..MAX_PARTS {
        let Some(&part) = parts.get(next) else { break };
        let arms = match body.op(part) {
            Op::Phi(list) => body.list(list).to_vec(),
            Op::Select(_, yes, no) => vec![yes, no],
            _ => {
                assigned.push(part);
                continue;
            }
        };
        tests.extend(Dependence::tests_choosing(kernel, part));
        for arm in arms {
            if !parts.contains(&arm) {
                parts.push(arm);
            }
        }
    }
    tests.retain(|&test| matches!(body.op(test), Op::Binary(op, ..) if op.is_float()));
    if tests.is_empty() || parts.len() > MAX_PARTS {
        return None;
    }
    let sources = Dependence::of(kernel, scan.stated, assigned);
    (sources.causes.is_empty() && !sources.is_loaded && !sources.sees_workgroups).then_some(tests)
}
