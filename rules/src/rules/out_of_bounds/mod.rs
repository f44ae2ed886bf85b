mod any_size;
mod choices;
mod describe;
mod level;
mod null;
mod slots;

use kscan_analyzer::algebra::Traits;
use kscan_analyzer::eval::{Fill, Run, Sample, Slice, Watch};
use kscan_analyzer::flow::Causes;
use kscan_analyzer::ir::{AccessId, ObjectKind, Op, Space, UnaryOp};
use kscan_analyzer::prove::{Cause, Outcome};

use self::describe::describe;
use self::level::{causes, guarded_end, has_safe_shape, level, may_be_counted_out};
use super::About;
use crate::scan::Scan;
use crate::search::{AMPLE, Effort, Observation, Plan};
use crate::{Level, Rule};

pub const ABOUT: About = About {
    name: "out-of-bounds",
    summary: "an invocation reaches outside an object whose size is known",
    example_case: "glsl-reduce-first-stride",
    explanation: "\
Some invocation reads or writes outside a workgroup array, a private array, a table, or a buffer whose size the launch
file gives. GPUs do not check: a stray write changes whatever lies next to the object, and a stray read returns it.

```glsl
shared float sums[GROUP];
for (uint stride = GROUP; stride > 0; stride >>= 1) {
    if (t < stride) {
        sums[t] += sums[t + stride];
```

The first round reads up to element `2 * GROUP - 1`. Start at half the size:

```glsl
for (uint stride = GROUP / 2; stride > 0; stride >>= 1) {
```

It is an error when ids, loop counters and stated values alone lead outside. It is a warning when the fault needs the
default of a specialization constant, the largest workgroup that the kernel allows, or loaded data whose range the
kernel itself sets with a mask, a clamp, a signed byte or a guard that is off by one. It is also a warning in a row of
like accesses that each have a test of an argument, as an unrolled `if (k < n) tile[k]` does.

These count too:

- An access through a null that the kernel itself has put into a pointer.
- A slot that an atomic counter hands out. It is an error where the kernel or the launch gives the counter's start and
  all that decides who takes a slot. Otherwise it is a warning if a guard lets through just one slot too many.
- An index that tests of floats choose among the kernel's own constants, one of them past the end. It is a warning.

Where a launch states `global` and no workgroup size, a fault that depends on no id but the global one is an error. A
long loop of a stated launch is followed to its end if its exits compare counters that move by fixed steps.

Where three or more constants size an array and its index, or one with a placeholder default, a fault that changing one
of them cures is not reported. A size or an index that the launch decides is a clause of `kscan contract` instead. With
`robust = true` in the target, a stray access to a Vulkan buffer is a note.
",
};

/// Words that drive a clamp or a mask to its ends: all ones, large as an integer and as a float, and negative.
const EXTREME_FILLS: [u32; 5] = [0xffff_ffff, 0x7fff_ffff, 0x4700_0000, 0x8080_8080, 0xc700_0000];
/// How many objects of one kernel get a search of their own.
const MAX_PURSUED: usize = 6;

/// The accesses that are worth watching: not proved, and to an object whose size the run knows.
pub fn suspects(scan: &Scan) -> Vec<AccessId> {
    let is_launched = !scan.stated.allocations.is_empty();
    let is_suspect = |&access: &AccessId| {
        let assessment = scan.assessment(access);
        let has_size = scan.object(access).is_some_and(|object| {
            scan.kernel.body.objects[object].size.is_some() || scan.stated.extent(scan.kernel, object).is_some()
        });
        match (
            &assessment.bounds,
            assessment.arrays.cause().is_none()
                && !(assessment.arrays.proof().is_some() && (is_launched || scan.exceeds(access))),
        ) {
            (Outcome::Unknown(Cause::Width), _) => false,
            (Outcome::Unknown(Cause::Pointer | Cause::LoadedPointer), _) => {
                is_launched || scan.kernel.space(access) != Space::Global || null::is_chosen_by_ids(scan, access)
            }
            (Outcome::Conditional(_), _) if scan.object(access).is_none() => {
                is_launched || scan.kernel.space(access) != Space::Global
            }
            (Outcome::Unknown(_), _) if has_size => true,
            (_, false) => true,
            (Outcome::Conditional(_), _) => has_size && (is_launched || scan.exceeds(access)),
            _ => false,
        }
    };
    scan.accesses().filter(is_suspect).collect()
}

pub fn check(scan: &mut Scan, suspects: Vec<AccessId>, survey: &[Observation]) {
    any_size::check(scan, &suspects);
    slots::check(scan, &suspects);
    let mut judged = Vec::new();
    for seen in survey {
        judge(scan, seen, &mut judged);
        null::judge(scan, seen);
    }
    choices::check(scan, &suspects);

    let is_rounding = |op| matches!(op, Op::Unary(UnaryOp::FloatToSigned | UnaryOp::FloatToUnsigned, _));
    let rounds_floats = !suspects.is_empty() && scan.kernel.body.insts.values().any(|inst| is_rounding(inst.op));
    // The run that all rules share is short, and its arguments may keep it from the place.
    let mut likely: Vec<AccessId> = suspects
        .into_iter()
        .filter(|&access| !judged.contains(&access) && is_likely(scan, access, rounds_floats))
        .collect();
    likely.sort_by_key(|&access| scan.object(access));
    for group in likely
        .chunk_by(|&a, &b| scan.kernel.body.accesses[a].object == scan.kernel.body.accesses[b].object)
        .take(MAX_PURSUED)
        .map(<[_]>::to_vec)
        .collect::<Vec<_>>()
    {
        let is_reported = scan.findings.iter().any(|finding| {
            finding.rule == Rule::OutOfBounds && scan.object(finding.accesses()[0]) == scan.object(group[0])
        });
        if !is_reported && let Some(seen) = pursue(scan, &group, &survey[0]) {
            judge(scan, &seen, &mut judged);
        }
    }
}

/// An index that was a float has no range to go by.
fn is_likely(scan: &Scan, access: AccessId, rounds_floats: bool) -> bool {
    let assessment = scan.assessment(access);
    let is_narrow = |offset| {
        scan.prover.model.algebra.range(offset).magnitude() < 1 << 24
            && scan.prover.model.algebra.traits(offset).contains(Traits::DATA)
    };
    scan.exceeds(access)
        || matches!(assessment.bounds, Outcome::Unknown(_))
            && (assessment.offset.is_some_and(is_narrow) || rounds_floats)
            && scan.kernel.space(access) != Space::Global
}

/// Searches harder for a fault of some accesses to one object.
fn pursue(scan: &Scan, accesses: &[AccessId], first: &Observation) -> Option<Observation> {
    let hopeful =
        accesses.iter().rev().step_by(accesses.len().div_ceil(3)).map(|&access| (access, causes(scan, access, None)));
    let (access, causes) = hopeful.into_iter().find(|&(access, causes)| level(scan, access, causes).is_some())?;
    let has_fault = |run: &Run| accesses.iter().any(|access| run.out_of_bounds.contains_key(access));
    let is_reached = first.run.reached.contains_key(&access);
    if is_reached && first.run.is_complete && !causes.contains(Causes::CLAMPED_DATA) {
        return None;
    }
    let slice = Slice::new(scan.kernel, Watch { accesses: accesses.to_vec(), ..Watch::default() });
    let mut seen = scan.observe(&slice, &scan.plan(AMPLE, Effort::GLANCE));
    if !has_fault(&seen.run) {
        seen = scan.steer(&slice, seen, access);
    }
    if !has_fault(&seen.run) && !seen.run.is_complete {
        seen = scan.observe(&slice, &seen.plan(Effort::THOROUGH));
    }
    let around_end = guarded_end(scan, access).into_iter().flat_map(|index| [index, index - 1, index + 1]);
    let fills = around_end.chain(EXTREME_FILLS).filter(|_| causes.contains(Causes::CLAMPED_DATA));
    let plan = seen.plan(Effort::GLANCE);
    std::iter::once(seen)
        .chain(fills.map(|word| scan.observe(&slice, &Plan { fill: Fill::Word(word), ..plan.clone() })))
        .find(|seen| has_fault(&seen.run))
}

fn judge(scan: &mut Scan, seen: &Observation, judged: &mut Vec<AccessId>) {
    let mut safe_in_some_shape = Vec::new();
    for (&access, sample) in &seen.run.out_of_bounds {
        if judged.contains(&access) || safe_in_some_shape.contains(&sample.object) {
            continue;
        }
        judged.push(access);
        let causes = causes(scan, access, Some(sample));
        let Some(mut level) = level(scan, access, causes).min(scan.level_behind_data(access)) else { continue };
        if level == Level::Error && may_be_counted_out(scan, access) {
            level = Level::Warning;
        }
        let is_known = scan.joins_finding(Rule::OutOfBounds, on_target(scan, level, sample), access);
        if !is_known && causes.contains(Causes::WORKGROUP_SIZE) && has_safe_shape(scan, seen, access) {
            safe_in_some_shape.push(sample.object);
        } else if !is_known {
            report(scan, level, causes, access, seen, sample);
        }
    }
}

/// Robust buffer access makes it harmless to leave a buffer.
fn on_target(scan: &Scan, level: Level, sample: &Sample) -> Level {
    let is_binding =
        sample.object.is_some_and(|object| matches!(scan.kernel.body.objects[object].kind, ObjectKind::Binding { .. }));
    if scan.target.robust && is_binding && sample.subscript.is_none() { Level::Note } else { level }
}

fn report(scan: &mut Scan, level: Level, causes: Causes, access: AccessId, seen: &Observation, sample: &Sample) {
    let level = on_target(scan, level, sample);
    if !scan.joins_finding(Rule::OutOfBounds, level, access) {
        let finding = describe(scan, level, causes, access, seen, sample);
        scan.report(sample.object, finding);
    }
}
