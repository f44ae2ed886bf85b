use kscan_analyzer::eval::{Fill, Race, Run, Sample, Slice, Watch};
use kscan_analyzer::facts::{Causes, Check, Traits, Undecided};
use kscan_analyzer::ir::{AccessId, ObjectId, ObjectKind, Op, Space, SpecId, UnaryOp};

use super::About;
use crate::scan::Scan;
use crate::search::{AMPLE, Effort, Observation, Plan};
use crate::shapes::Basis;
use crate::{Finding, Level, Rule, Subject, wording};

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
kernel itself sets with a mask, a clamp or a signed byte. Where three or more constants size an array and its index,
or one with a placeholder default, a fault that changing one of them cures is not reported. A size or an index that the launch decides is a clause of
`kscan contract` instead. With `robust = true` in the target, a stray access to a Vulkan buffer is a note.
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
        match (assessment.bounds, assessment.subscripts_usually_fit) {
            (Check::Unknown(Undecided::Width), _) => false,
            (Check::Unknown(Undecided::Pointer | Undecided::LoadedPointer), _) => {
                is_launched || scan.kernel.space(access) != Space::Global
            }
            (Check::Conditional(_), _) if scan.object(access).is_none() => {
                is_launched || scan.kernel.space(access) != Space::Global
            }
            (Check::Unknown(_), _) if has_size => true,
            (_, false) => true,
            (Check::Conditional(_), _) => has_size && (is_launched || scan.exceeds(access)),
            _ => false,
        }
    };
    scan.accesses().filter(is_suspect).collect()
}

pub fn check(scan: &mut Scan, suspects: Vec<AccessId>, survey: &[Observation]) {
    let mut judged = Vec::new();
    survey.iter().for_each(|seen| judge(scan, seen, &mut judged));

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
        scan.facts.algebra.range(offset).magnitude() < 1 << 24
            && scan.facts.algebra.traits(offset).contains(Traits::DATA)
    };
    scan.exceeds(access)
        || matches!(assessment.bounds, Check::Unknown(_))
            && (assessment.offset.is_some_and(is_narrow) || rounds_floats)
            && scan.kernel.space(access) != Space::Global
}

/// Searches harder for a fault of some accesses to one object.
fn pursue(scan: &Scan, accesses: &[AccessId], first: &Observation) -> Option<Observation> {
    let hopeful =
        accesses.iter().rev().step_by(accesses.len().div_ceil(3)).map(|&access| (access, scan.causes(access, None)));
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
    let fills = EXTREME_FILLS.into_iter().filter(|_| causes.contains(Causes::CLAMPED_DATA));
    let plan = seen.plan(Effort::GLANCE);
    std::iter::once(seen)
        .chain(fills.map(|word| scan.observe(&slice, &Plan { fill: Fill::Word(word), ..plan.clone() })))
        .find(|seen| has_fault(&seen.run))
}

/// An array's size says which workgroup size its author meant, so only a size that the binary names can contradict it.
fn level(scan: &Scan, access: AccessId, causes: Causes) -> Option<Level> {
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
    let (kernel, body) = (scan.kernel, &scan.kernel.body);
    let Some((object, size)) = scan.object(access).and_then(|object| Some((object, body.objects[object].size?))) else {
        return false;
    };
    let sides = body.required_size.unwrap_or([size; 3]);
    let (of_size, all) =
        (scan.open_specs(&[size]), scan.open_specs(&[&[size, body.accesses[access].inst], &sides[..]].concat()));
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
        scan.facts
            .evaluate(end, &setting)
            .zip(setting.extent(kernel, object))
            .is_none_or(|(end, (_, size))| end <= size.into())
    })
}

fn judge(scan: &mut Scan, seen: &Observation, judged: &mut Vec<AccessId>) {
    let mut safe_in_some_shape = Vec::new();
    for (&access, sample) in &seen.run.out_of_bounds {
        if judged.contains(&access) || safe_in_some_shape.contains(&sample.object) {
            continue;
        }
        judged.push(access);
        let causes = scan.causes(access, Some(sample));
        let Some(mut level) = level(scan, access, causes) else { continue };
        let is_binding = sample
            .object
            .is_some_and(|object| matches!(scan.kernel.body.objects[object].kind, ObjectKind::Binding { .. }));
        if scan.target.robust && is_binding && sample.subscript.is_none() {
            level = Level::Note;
        }
        if scan.joins_finding(Rule::OutOfBounds, level, access) {
            continue;
        }
        if causes.contains(Causes::WORKGROUP_SIZE) && has_safe_shape(scan, seen, access) {
            safe_in_some_shape.push(sample.object);
            continue;
        }
        let finding = describe(scan, level, causes, access, seen, sample);
        scan.report(sample.object, finding);
    }
}

/// A shape in which the access fits but something new goes wrong is not one that the kernel is meant for.
fn has_safe_shape(scan: &Scan, seen: &Observation, access: AccessId) -> bool {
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

/// The size of one element: the declared one, or else that of the narrowest access.
fn element_size(scan: &Scan, access: AccessId) -> i64 {
    let body = &scan.kernel.body;
    let narrowest =
        |object| scan.accesses_of(object).filter_map(|access| body.constant(body.accesses[access].width)).min();
    let size = scan
        .object(access)
        .and_then(|object| body.objects[object].element.map(u64::from).or_else(|| narrowest(object)));
    size.map_or(1, |size| size.clamp(1, 1 << 30) as i64)
}

fn amount(bytes: i64, element: i64) -> String {
    if element > 1 && bytes % element == 0 {
        wording::counted(bytes / element, "element")
    } else {
        wording::counted(bytes, "byte")
    }
}

fn describe(
    scan: &mut Scan,
    level: Level,
    causes: Causes,
    access: AccessId,
    seen: &Observation,
    sample: &Sample,
) -> Finding {
    let kernel = scan.kernel;
    let (name, element) = (wording::name(kernel, sample.object), element_size(scan, access));
    let is_before = sample.subscript.map_or(sample.offset, |(index, _)| index) < 0;
    let whole = format!(
        "{}{}",
        if sample.subscript.is_some() { "an array in " } else { "" },
        wording::described(kernel, sample.object)
    );
    let message = format!(
        "{} {} of {whole}",
        wording::verb(&kernel.body.accesses[access]),
        if is_before { "before the start" } else { "past the end" }
    );
    let mut finding = scan.witnessed(Rule::OutOfBounds, level, message, Subject::Accesses(vec![access]), seen, sample);

    let position = match sample.subscript {
        Some((index, length)) => format!("index {index} of {length}"),
        None if element > 1 && sample.width <= element as u64 => format!("index {}", sample.offset.div_euclid(element)),
        None => format!("bytes {} to {}", sample.offset, sample.offset.saturating_add(sample.width as i64 - 1)),
    };
    finding.labels.push(scan.access_label(access, format!("{position} {}", wording::when(sample, seen.group))));
    let (Some(object), Some(size), None) = (sample.object, sample.end, sample.subscript) else {
        finding.help = Some("keep each index inside its own array".to_owned());
        return finding;
    };
    match scan.declaration_label(object, amount(size, element)) {
        Some(label) => finding.labels.push(label),
        None => finding.notes.push(format!("{name} has {}", amount(size, element))),
    }
    if causes.contains(Causes::CLAMPED_DATA) {
        finding.notes.push(
            "the index comes from loaded data, and this value is inside the range that the kernel gives it".to_owned(),
        );
    }
    let needed = scan
        .accesses_of(object)
        .filter_map(|other| scan.facts.evaluate(scan.assessment(other).end?, &seen.setting))
        .max();
    let needed = needed.and_then(|needed| i64::try_from(needed).ok()).filter(|&needed| needed > size && !is_before);
    finding.help = Some(match (needed, longer_twin(scan, access, seen)) {
        (Some(needed), Some((twin, length))) => {
            let twin = wording::name(kernel, Some(twin));
            finding.notes.push(format!(
                "the same index runs over {twin}, which has {}: its length drives the access, and {name} is too short",
                wording::counted(length, "element")
            ));
            format!("stop at the shorter of the two lengths, or give {name} {}", amount(needed, element))
        }
        (Some(needed), None) => format!("{name} needs {}, or the index a tighter guard", amount(needed, element)),
        _ if !is_before => format!("guard the index against the size of {name}"),
        _ if sample.offset < -(1 << 30) => "the index has wrapped round; compute it in 64 bits".to_owned(),
        _ => "guard the index against going below zero; an unsigned difference wraps round instead".to_owned(),
    });
    finding
}

/// Another object that is indexed in the same way and is long enough, and its length in elements.
fn longer_twin(scan: &mut Scan, access: AccessId, seen: &Observation) -> Option<(ObjectId, i64)> {
    let (kernel, block) = (scan.kernel, scan.kernel.body.accesses[access].block);
    let (offset, element) = (scan.assessment(access).offset?, element_size(scan, access));
    scan.accesses().filter(|&other| kernel.body.accesses[other].block == block).find_map(|other| {
        let object = scan
            .object(other)
            .filter(|&object| Some(object) != scan.object(access) && scan.assessment(other).bounds == Check::Proved)?;
        let (other_offset, other_element) = (scan.assessment(other).offset?, element_size(scan, other));
        let is_same = scan.facts.algebra.scale(offset, other_element)?
            == scan.facts.algebra.scale(other_offset, element)?
            && offset.as_constant().is_none();
        is_same.then_some((object, seen.setting.extent(kernel, object)?.1 / other_element))
    })
}
