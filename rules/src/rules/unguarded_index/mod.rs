mod evidence;
mod offsets;

use std::rc::Rc;

use kscan_analyzer::algebra::{AtomKind, Expr};
use kscan_analyzer::eval::{Run, Slice, Watch};
use kscan_analyzer::flow::Dependence;
use kscan_analyzer::ir::{Op, Value};
use kscan_analyzer::model::{Leaf, Model};

use super::About;
use crate::scan::Scan;
use crate::search::{AMPLE, Effort, Observation, Plan};
use crate::{Finding, FindingKey, Kind, Level, ObjectKey, Rule, Slot, Subject, wording};
pub use evidence::gather as suspects;
use evidence::{AXES, Evidence, Suspicion};

pub const ABOUT: About = About {
    name: "unguarded-index",
    summary: "an index that grows with the launch gets past the kernel's own guard",
    example_case: "cuda-guard-off-by-one",
    explanation: "\
Launches are rounded up to whole workgroups, so the last invocations have ids past the end of the data. The kernel
shows which length it means, and an access gets past that length all the same.

```cuda
if (i > n)
    return;
```

Thread `n` goes on to element `n` of arrays that have `n` elements. The test must be strict:

```cuda
if (i >= n)
    return;
```

It is always a warning, as only the host knows the buffer's size; where a launch file gives the size, the same bug is
an `out-of-bounds` error. The kernel must contradict itself in one of these ways:

- a guard admits `index == n`, nothing uses `n + 1` as an extent, and the buffers are not used as tables of offsets,
  which have `n + 1` entries: words that are only copied, added and subtracted, or read in neighbouring pairs;
- a guard bounds one axis twice and another never;
- an invocation that fails one of two axis tests still gets through;
- in `row * s + col`, `row` is bounded by `s` and `col` by something else;
- a guard covers one access, and not another with the same index;
- nothing guards the global id, and the kernel's only integer argument is never read. A member of a struct or closure
  that is passed by value does not count.

Under a launch file, the witness keeps every value that the file states.
",
};

/// How many suspicions of one kernel get a search for a witness.
const MAX_SEARCHED: usize = 8;
/// For a buffer whose length the kernel asks for: a few elements of any usual size.
const MEASURED_BYTES: u64 = 48;

/// Lengths that one workgroup gets past. Two lengths that are mixed up must also differ.
const SHORT: u64 = 1;
const LONGER: u64 = 3;

/// Looks for witnesses under the setting of `scan`. The suspicions are those of `binary`, where lengths are still names.
pub fn findings(binary: &Scan, suspicions: &[Suspicion], scan: &Scan) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    let mut searched = 0;
    // Where the launch gives a buffer's size, there is no need to guess it.
    let is_open = |suspicion: &&Suspicion| {
        scan.object(suspicion.access).is_some_and(|object| scan.stated.extent(scan.kernel, object).is_none())
    };
    for suspicion in suspicions.iter().filter(is_open) {
        let key = key(binary, &suspicion.evidence);
        let same_cause = findings.iter_mut().find(|finding| finding.key() == key);
        if let Some(Subject::Accesses(accesses)) = same_cause.map(|finding| &mut finding.replay.subject) {
            accesses.push(suspicion.access);
        } else if searched < MAX_SEARCHED {
            searched += 1;
            let model = &binary.prover.model;
            findings.extend(search(scan, model, suspicion).map(|seen| describe(scan, model, key, suspicion, &seen)));
        }
    }
    findings
}

/// The arguments in a formula.
fn inputs(model: &Model, formula: Expr) -> Vec<Value> {
    let algebra = &model.algebra;
    algebra
        .atoms_of(formula)
        .filter_map(|atom| if let AtomKind::Leaf(Leaf::Given(value)) = algebra[atom].kind { Some(value) } else { None })
        .collect()
}

fn plan(scan: &Scan, length: u64) -> Plan {
    let mut plan = scan.plan(length, Effort::GLANCE);
    for inst in scan.kernel.body.insts.values() {
        if let Op::SizeOf(measured) = inst.op
            && scan.stated.extent(scan.kernel, measured).is_none()
        {
            Rc::make_mut(&mut plan.setting).set_size(scan.kernel, measured, MEASURED_BYTES);
        }
    }
    plan
}

/// The values to try for what the launch leaves open.
struct Attempt {
    length: u64,
    /// An argument that is [`LONGER`] instead.
    longer: Option<Value>,
    group: [u64; 3],
}

fn attempts(scan: &Scan, model: &Model, suspicion: &Suspicion) -> Vec<Attempt> {
    let lengths = inputs(model, suspicion.size);
    let stated = |&length: &Value| scan.stated.value(scan.kernel, length);
    let first = || Attempt { length: SHORT, longer: None, group: [0; 3] };
    let mut attempts = vec![first(), Attempt { length: LONGER, ..first() }];
    let open = lengths.iter().filter(|length| stated(length).is_none());
    attempts.extend(open.map(|&length| Attempt { longer: Some(length), ..first() }));
    if scan.stated.group_ids(0).is_none() {
        if matches!(suspicion.evidence, Evidence::AdmitsLength { .. }) {
            attempts.push(Attempt { group: [1; 3], ..first() });
        }
        // A stated length may end in any workgroup.
        let side = u64::from(scan.shapes.sizes[0][0].max(1));
        let ends = lengths.iter().filter_map(stated).chain(stated_unused_length(scan, &suspicion.evidence));
        attempts.extend(ends.map(|length| Attempt { group: [length / side, 0, 0], ..first() }));
    }
    attempts
}

fn stated_unused_length(scan: &Scan, evidence: &Evidence) -> Option<u64> {
    let Evidence::LengthUnused { object, offset, width, .. } = *evidence else { return None };
    scan.stated.scalar(object, offset, width)
}

/// Gives the buffer the size that the kernel means it to have, and looks for an access past it.
fn search(scan: &Scan, model: &Model, suspicion: &Suspicion) -> Option<Observation> {
    let kernel = scan.kernel;
    let access = suspicion.access;
    let buffer = scan.object(access)?;
    let slice = Slice::new(kernel, Watch { accesses: vec![access], ..Watch::default() });
    // Code that runs only past a length, such as the filling of padding, is meant to.
    if !scan.observe(&slice, &plan(scan, AMPLE)).run.reached.contains_key(&access) {
        return None;
    }
    let is_past_end = |run: &Run| {
        run.out_of_bounds.get(&access).is_some_and(|sample| sample.subscript.is_none() && sample.offset > 0)
    };
    let mut surveyed_sizes = Vec::new();
    attempts(scan, model, suspicion).into_iter().find_map(|Attempt { length, longer, group }| {
        let mut plan = Plan { group, ..plan(scan, length) };
        let setting = Rc::make_mut(&mut plan.setting);
        let has_grid = scan.stated.group_ids(0).is_some();
        if !has_grid {
            setting.groups = Some(group.map(|id| id.saturating_add(1)));
        }
        longer.into_iter().for_each(|input| setting.set_input(kernel, input, LONGER));
        let mut size = model.evaluate(suspicion.size, setting)?;
        if let Evidence::LengthUnused { object, offset, width, .. } = suspicion.evidence {
            let length = stated_unused_length(scan, &suspicion.evidence).unwrap_or(length);
            setting.set_bytes(object, offset, length, width);
            size = size.checked_mul(length.into())?;
        }
        // A whole grid takes long to run.
        if has_grid && surveyed_sizes.contains(&size) {
            return None;
        }
        surveyed_sizes.push(size);
        setting.set_size(kernel, buffer, size.try_into().ok().filter(|&size| size > 0)?);
        scan.survey(&slice, &plan, is_past_end).into_iter().find(|seen| is_past_end(&seen.run))
    })
}

/// One faulty guard lets several accesses through, so the bug is known by its length and not by a buffer.
fn key(scan: &Scan, evidence: &Evidence) -> FindingKey {
    let (kind, object) = match *evidence {
        Evidence::AdmitsLength { length, .. } => (Kind::GuardAdmitsLength, length_key(scan, length)),
        Evidence::AxisTwice { never, .. } => (Kind::AxisUnguarded, Some(Slot::Axis { axis: never }.into())),
        Evidence::EitherAxis { .. } => (Kind::EitherAxis, None),
        Evidence::SwappedExtents { pitch, .. } => (Kind::SwappedExtents, length_key(scan, pitch)),
        Evidence::CoversOther { length, .. } => (Kind::AccessUnguarded, length_key(scan, length)),
        Evidence::LengthUnused { object, offset, .. } => {
            (Kind::LengthUnused, Some(ObjectKey::of_field(scan.kernel, object, offset)))
        }
    };
    FindingKey::new(Rule::UnguardedIndex, kind, object)
}

/// The first of the arguments and buffers that a length is computed from.
fn length_key(scan: &Scan, length: Expr) -> Option<ObjectKey> {
    let kernel = scan.kernel;
    let algebra = &scan.prover.model.algebra;
    let key_of = |atom| match algebra[atom].kind {
        AtomKind::Leaf(Leaf::Given(value)) => {
            let inputs = Dependence::of_data(kernel, scan.stated, [value]).inputs;
            inputs.into_iter().chain([value]).filter_map(|input| ObjectKey::of_input(kernel, input)).min()
        }
        AtomKind::Leaf(Leaf::Size(object)) => Some(ObjectKey::of(kernel, object)),
        AtomKind::Quotient { of, .. } => length_key(scan, of),
        _ => None,
    };
    algebra.atoms_of(length).filter_map(key_of).min()
}

fn message(model: &Model, evidence: &Evidence) -> String {
    match *evidence {
        Evidence::AdmitsLength { length, .. } => {
            format!("the guard lets the index equal `{}`", model.text(length))
        }
        Evidence::AxisTwice { twice, never, .. } => {
            format!("the guard bounds {twice} twice and {} never", AXES[usize::from(never)])
        }
        Evidence::EitherAxis { .. } => "an invocation that fails one of the two bounds tests gets through".to_owned(),
        Evidence::SwappedExtents { pitch, .. } => {
            let pitch = model.text(pitch);
            format!("rows are `{pitch}` apart, and `{pitch}` bounds the row instead of the column")
        }
        Evidence::CoversOther { length, .. } => {
            format!("the guard on `{}` does not cover this access", model.text(length))
        }
        Evidence::LengthUnused { ref length, .. } => {
            format!("nothing guards the global id, and `{length}` is never read")
        }
    }
}

fn describe(scan: &Scan, model: &Model, key: FindingKey, suspicion: &Suspicion, seen: &Observation) -> Finding {
    let access = suspicion.access;
    let sample = &seen.run.out_of_bounds[&access];
    let message = message(model, &suspicion.evidence);
    let mut finding = scan.witnessed(key, Level::Warning, message, Subject::Accesses(vec![access]), seen, sample);
    let name = wording::name(scan.kernel, sample.object);
    let verb = wording::verb(&scan.kernel.body.accesses[access]);
    finding.labels.push(scan.access_label(
        access,
        format!("this {verb}s byte {} of {name} {}", sample.offset, wording::when(sample, seen.group)),
    ));
    let mut size = model.text(suspicion.size);
    let (guard, help) = match &suspicion.evidence {
        Evidence::AdmitsLength { length, test } => {
            let length = model.text(*length);
            (
                Some((*test, format!("this passes for an index of `{length}`"))),
                format!("go on only while the index is below `{length}`"),
            )
        }
        Evidence::AxisTwice { twice, never, test, length } => {
            let never = AXES[usize::from(*never)];
            (Some((*test, format!("this tests {twice} again"))), format!("compare {never} with `{length}`"))
        }
        Evidence::EitherAxis { test } => (
            Some((*test, "failing this test is not enough to stop an invocation".to_owned())),
            "leave when either coordinate is outside, not only when both are".to_owned(),
        ),
        Evidence::SwappedExtents { test, other, .. } => (
            Some((*test, "this bounds the row".to_owned())),
            format!("swap the two bounds, or make the pitch `{other}`"),
        ),
        Evidence::CoversOther { test, other, length } => {
            finding.labels.push(scan.access_label(*other, "this access, with the same index, is guarded"));
            (
                Some((*test, "the guard".to_owned())),
                format!("make this access only where the index is below `{}`", model.text(*length)),
            )
        }
        Evidence::LengthUnused { length, .. } => {
            size = format!("{size} * {length}");
            (None, format!("leave early where the global id is `{length}` or more"))
        }
    };
    finding.labels.extend(guard.map(|(test, text)| scan.label(test, text)));
    finding.notes.push(format!(
        "that is past the end if {name} has {size} = {} bytes, as the kernel suggests",
        sample.end.unwrap_or(0)
    ));
    finding.help = Some(help);
    finding
}
