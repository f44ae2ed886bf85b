//! How sure it is that a stray access in a run on made-up values is one in real launches too.

use kscan_analyzer::algebra::Expr;
use kscan_analyzer::eval::{Race, Run, Sample, Slice, Watch};
use kscan_analyzer::flow::{Causes, Dependence};
use kscan_analyzer::ir::{AccessId, SpecId, Value};

use super::describe::element_size;
use crate::Level;
use crate::scan::Scan;
use crate::search::{Effort, Observation};
use crate::shapes::Basis;

/// The index of the element after an array, if guards let an access get there and no further.
pub fn guarded_end(scan: &Scan, access: AccessId) -> Option<u32> {
    let body = &scan.kernel.body;
    let assessment = scan.assessment(access);
    let size = i64::try_from(body.constant(body.objects[scan.object(access)?].size?)?).ok()?;
    let end = assessment.end?.as_constant()?;
    let element = element_size(scan, access);
    let is_guarded = scan.prover.model.algebra.range(assessment.offset?).high > end.into();
    u32::try_from(size / element)
        .ok()
        .filter(|&index| index > 0 && is_guarded && end.checked_sub(size) == Some(element))
}

/// A guard that is off by one shows which data its author expects, as a clamp does.
pub fn causes(scan: &Scan, access: AccessId, sample: Option<&Sample>) -> Causes {
    match scan.causes(access, sample) {
        causes if causes.contains(Causes::DATA) && guarded_end(scan, access).is_some() => {
            causes.difference(Causes::DATA) | Causes::CLAMPED_DATA
        }
        causes => causes,
    }
}

/// An array's size says which workgroup size its author meant, so only a size that the binary names can contradict it.
pub fn level(scan: &Scan, access: AccessId, causes: Causes) -> Option<Level> {
    let is_open = causes.contains(Causes::WORKGROUP_SIZE) && scan.shapes.basis != Basis::Bounded;
    // More subgroups than an array has room for only shows which devices the kernel is for.
    scan.level(causes).filter(|_| {
        !(is_open
            || causes.contains(Causes::SUBGROUP_SIZE)
            || causes.contains(Causes::SPEC) && is_unreal_mix(scan, access))
    })
}

/// Hosts set the constants that size a tile together, and the defaults of several need not be a mix that any uses.
/// Such a fault counts only if no one constant can be changed to cure it.
fn is_unreal_mix(scan: &Scan, access: AccessId) -> bool {
    let kernel = scan.kernel;
    let body = &scan.kernel.body;
    let Some((object, size)) = scan.object(access).and_then(|object| Some((object, body.objects[object].size?))) else {
        return false;
    };
    let sides = body.required_size.unwrap_or([size; 3]);
    let of_size = scan.open_specs(&[size]);
    let all = scan.open_specs(&[&[size, body.accesses[access].inst], &sides[..]].concat());
    let is_placeholder = |&spec: &SpecId| kernel.interface.specs[spec].default <= 1;
    if of_size.is_empty() || all.len() < 3 && !of_size.iter().any(is_placeholder) {
        return false;
    }
    let Some(end) = scan.assessment(access).end else { return true };
    let changes = all.into_iter().flat_map(|spec| [(2, 1), (16, 1), (1, 2)].map(|ratio| (spec, ratio)));
    changes.into_iter().any(|(spec, (times, over))| {
        let mut setting = scan.stated.clone();
        setting.specs[spec] = Some((kernel.interface.specs[spec].default.saturating_mul(times) / over).max(1));
        let setting = setting.with_defaults(kernel);
        scan.prover
            .model
            .evaluate(end, &setting)
            .zip(setting.extent(kernel, object))
            .is_none_or(|(end, (_, size))| end <= size.into())
    })
}

/// Whether an access is like the one before it, each behind a test of its own on something unstated. That is what is
/// left of `if (k < n) tile[k]` once its loop is written out, and `n` may never be so large.
pub fn may_be_counted_out(scan: &Scan, access: AccessId) -> bool {
    let kernel = scan.kernel;
    let body = &scan.kernel.body;
    let shape = |access: AccessId| {
        (scan.object(access), body.accesses[access].kind, scan.assessment(access).offset.map(Expr::without_constant))
    };
    let is_open =
        |&test: &Value| Dependence::of(kernel, scan.stated, [test]).causes.intersects(Causes::ARGUMENT | Causes::DATA);
    let open_tests = |access: AccessId| -> Vec<Value> {
        Dependence::tests_before(kernel, body.accesses[access].block).into_iter().filter(is_open).collect()
    };
    let own = open_tests(access);
    let mut before = scan.accesses_before(access).filter(|_| !own.is_empty());
    before.find(|&other| shape(other) == shape(access)).is_some_and(|before| {
        let earlier = open_tests(before);
        own.iter().any(|test| !earlier.contains(test)) && (!earlier.is_empty() || scan.is_only_selected(before))
    })
}

/// A shape in which the access fits but something new goes wrong is not one that the kernel is meant for.
pub fn has_safe_shape(scan: &Scan, seen: &Observation, access: AccessId) -> bool {
    let accesses = &scan.kernel.body.accesses;
    let watched = scan.object(access).map_or(vec![access], |object| scan.accesses_of(object).collect());
    let slice = Slice::new(scan.kernel, Watch { accesses: watched, sharing: true, ..Watch::default() });
    let is_harmful = |(&(first, second), race): (&(AccessId, AccessId), &Race)| {
        !race.is_lockstep && (accesses[first].reads() || accesses[second].reads())
    };
    let first = scan.observe(&slice, &seen.plan(Effort::THOROUGH));
    let first = scan
        .second_look(&slice, &first, Effort::THOROUGH)
        .filter(|other| !other.run.out_of_bounds.is_empty())
        .unwrap_or(first);
    let leaves_gaps = |run: &Run| run.unwritten.keys().any(|access| !first.run.unwritten.contains_key(access));
    let races_anew = |run: &Run| run.races.iter().any(is_harmful) && !first.run.races.iter().any(is_harmful);
    let goes_wrong = |run: &Run| !run.out_of_bounds.is_empty() || races_anew(run) || leaves_gaps(run);
    !scan.in_every_shape(&slice, &first, goes_wrong)
}
