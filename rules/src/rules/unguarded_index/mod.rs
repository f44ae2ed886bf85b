mod evidence;

use std::rc::Rc;

use kscan_analyzer::algebra::{AtomKind, Expr};
use kscan_analyzer::eval::{Slice, Watch};
use kscan_analyzer::flow::Dependence;
use kscan_analyzer::ir::{AccessId, Op, Value};
use kscan_analyzer::model::Leaf;

use super::About;
use crate::scan::Scan;
use crate::search::{Effort, Observation, Plan};
use crate::{FindingKey, Kind, Level, ObjectKey, Rule, Slot, Subject, wording};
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

- a guard admits `index == n`, and nothing uses `n + 1` as an extent;
- a guard bounds one axis twice and another never;
- an invocation that fails one of two axis tests still gets through;
- in `row * s + col`, `row` is bounded by `s` and `col` by something else;
- a guard covers one access, and not another with the same index;
- nothing guards the global id, and the kernel's only integer argument is never read.
",
};

/// How many suspicions of one kernel get a search for a witness.
const MAX_SEARCHED: usize = 8;
/// For a buffer whose length the kernel asks for: a few elements of any usual size.
const MEASURED_BYTES: u64 = 48;

pub fn check(scan: &mut Scan) {
    let mut searched = 0;
    for suspicion in evidence::gather(scan) {
        let key = key(scan, &suspicion.evidence);
        let same_cause = scan.findings.iter_mut().find(|finding| finding.key() == key);
        if let Some(Subject::Accesses(accesses)) = same_cause.map(|finding| &mut finding.replay.subject) {
            accesses.push(suspicion.access);
        } else if searched < MAX_SEARCHED {
            searched += 1;
            if let Some(seen) = search(scan, &suspicion) {
                report(scan, key, &suspicion, &seen);
            }
        }
    }
}

/// The arguments in a formula.
fn inputs(scan: &Scan, formula: Expr) -> Vec<Value> {
    let algebra = &scan.prover.model.algebra;
    algebra
        .atoms_of(formula)
        .filter_map(|atom| if let AtomKind::Leaf(Leaf::Given(value)) = algebra[atom].kind { Some(value) } else { None })
        .collect()
}

fn plan(scan: &Scan, length: u64) -> Plan {
    let mut plan = scan.plan(length, Effort::GLANCE);
    for inst in scan.kernel.body.insts.values() {
        if let Op::SizeOf(measured) = inst.op {
            Rc::make_mut(&mut plan.setting).set_size(scan.kernel, measured, MEASURED_BYTES);
        }
    }
    plan
}

/// Gives the buffer the size that the kernel means it to have, for small lengths, and looks for an access past it.
fn search(scan: &Scan, suspicion: &Suspicion) -> Option<Observation> {
    let (kernel, access, object) = (scan.kernel, suspicion.access, scan.object(suspicion.access)?);
    let slice = Slice::new(kernel, Watch { accesses: vec![access], ..Watch::default() });
    // Code that runs only past a length, such as the filling of padding, is meant to.
    if !scan.observe(&slice, &plan(scan, crate::search::AMPLE)).run.reached.contains_key(&access) {
        return None;
    }
    let longer = inputs(scan, suspicion.size).into_iter().map(|input| (1, Some(input), 0));
    let is_strict = matches!(suspicion.evidence, Evidence::AdmitsLength { .. });
    let next_group = is_strict.then_some((1, None, 1));
    [(1, None, 0), (3, None, 0)].into_iter().chain(longer).chain(next_group).find_map(|(length, longer, group)| {
        let mut plan = Plan { group: [group; 3], ..plan(scan, length) };
        let setting = Rc::make_mut(&mut plan.setting);
        setting.groups = Some([group + 1; 3]);
        longer.into_iter().for_each(|input| setting.set_input(kernel, input, 3));
        let mut size = scan.prover.model.evaluate(suspicion.size, setting)?;
        if let Evidence::LengthUnused { object, offset, width, .. } = suspicion.evidence {
            setting.set_bytes(object, offset, length, width);
            size *= i128::from(length);
        }
        setting.set_size(kernel, object, size.try_into().ok().filter(|&size| size > 0)?);
        Some(scan.observe(&slice, &plan)).filter(|seen| {
            seen.run.out_of_bounds.get(&access).is_some_and(|sample| sample.subscript.is_none() && sample.offset > 0)
        })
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
    let (kernel, algebra) = (scan.kernel, &scan.prover.model.algebra);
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

fn message(scan: &mut Scan, evidence: &Evidence) -> String {
    match *evidence {
        Evidence::AdmitsLength { length, .. } => {
            format!("the guard lets the index equal `{}`", scan.prover.model.text(length))
        }
        Evidence::AxisTwice { twice, never, .. } => {
            format!("the guard bounds {twice} twice and {} never", AXES[usize::from(never)])
        }
        Evidence::EitherAxis { .. } => "an invocation that fails one of the two bounds tests gets through".to_owned(),
        Evidence::SwappedExtents { pitch, .. } => {
            let pitch = scan.prover.model.text(pitch);
            format!("rows are `{pitch}` apart, and `{pitch}` bounds the row instead of the column")
        }
        Evidence::CoversOther { length, .. } => {
            format!("the guard on `{}` does not cover this access", scan.prover.model.text(length))
        }
        Evidence::LengthUnused { ref length, .. } => {
            format!("nothing guards the global id, and `{length}` is never read")
        }
    }
}

fn report(scan: &mut Scan, key: FindingKey, suspicion: &Suspicion, seen: &Observation) {
    let (access, sample): (AccessId, _) = (suspicion.access, &seen.run.out_of_bounds[&suspicion.access]);
    let message = message(scan, &suspicion.evidence);
    let mut finding = scan.witnessed(key, Level::Warning, message, Subject::Accesses(vec![access]), seen, sample);
    let (name, verb) = (wording::name(scan.kernel, sample.object), wording::verb(&scan.kernel.body.accesses[access]));
    finding.labels.push(scan.access_label(
        access,
        format!("this {verb}s byte {} of {name} {}", sample.offset, wording::when(sample, seen.group)),
    ));
    let mut size = scan.prover.model.text(suspicion.size);
    let (guard, help) = match &suspicion.evidence {
        Evidence::AdmitsLength { length, test } => {
            let length = scan.prover.model.text(*length);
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
                format!("make this access only where the index is below `{}`", scan.prover.model.text(*length)),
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
    scan.findings.push(finding);
}
