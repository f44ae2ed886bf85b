//! `misaligned-workgroup` and `misaligned-access`, which differ only in the memory that they are about.

use kscan_analyzer::algebra::Traits;
use kscan_analyzer::eval::Sample;
use kscan_analyzer::flow::{Causes, Dependence};
use kscan_analyzer::ir::{AccessId, ObjectId, ObjectKind, Space};
use kscan_analyzer::launch::Allocation;
use kscan_analyzer::prove::Outcome;

use super::About;
use crate::scan::Scan;
use crate::search::Observation;
use crate::{Finding, FindingKey, Kind, Level, Rule, Subject, wording};

pub const WORKGROUP: About = About {
    name: "misaligned-workgroup",
    summary: "workgroup memory is not aligned for an access made through it",
    example_case: "cuda-carve-taps-then-float4",
    explanation: "\
A workgroup (shared, local) variable, a local argument, or an offset carved out of one is accessed with a type that
needs more alignment than it has. The device faults with \"misaligned address\", or drops the low bits of the address
and carries on with the wrong data.

```cuda
float *weights = smem;
float4 *tile = reinterpret_cast<float4 *>(weights + TAPS);
```

With seven taps the tile starts at byte 28. Put the part with the widest type first:

```cuda
float4 *tile = reinterpret_cast<float4 *>(smem);
float *weights = reinterpret_cast<float *>(tile + blockDim.x + TAPS - 1);
```

A bad offset is an error. A variable that is declared with less alignment than an access needs is a warning, where
another variable's size could push it off the boundary. The alignment of a local argument is a clause of `kscan contract`, and an error when a launch file
with `local_layout = \"packed\"` breaks it.
",
};

pub const ACCESS: About = About {
    name: "misaligned-access",
    summary: "global or private memory is not aligned for an access made through it",
    example_case: "opencl-rgb-pixel-as-word",
    explanation: "\
A buffer, a physical address or a private array is accessed with a type that needs more alignment than the address
has. The device faults, or drops the low bits of the address and carries on with the wrong data.

```c
__global const uchar *pixel = rgb + 3 * (size_t)i;
const uint word = *(__global const uint *)pixel;
```

Only one pixel in four starts on a 4-byte boundary. Use a load that needs only the alignment of its elements:

```c
const uint3 c = convert_uint3(vload3(0, pixel));
```

It is an error when the offset is bad for a base whose alignment is known, or when no base could align all of the
kernel's accesses together. Otherwise the alignment of a pointer is a clause of `kscan contract`.
",
};

/// The accesses that may be misaligned, and where the base is unknown, the others that say what it must be.
pub fn suspects(scan: &Scan) -> Vec<AccessId> {
    let body = &scan.kernel.body;
    let is_suspect = |&access: &AccessId| {
        let assessment = scan.assessment(access);
        let alignment = body.accesses[access].alignment;
        match (&assessment.alignment, assessment.offset) {
            (Outcome::Proved, _) => false,
            (Outcome::Unknown(_), offset) => {
                !scan.stated.allocations.is_empty()
                    || offset.is_some()
                        && !scan.object(access).is_some_and(|object| scan.kernel.is_behind_loaded_pointer(object))
            }
            (Outcome::Conditional(_), offset) => {
                let has_base =
                    scan.object(access).is_some_and(|object| scan.prover.model.base_alignment(object).is_some());
                if has_base {
                    !scan.kernel.interface.specs.is_empty()
                } else {
                    offset.is_some_and(|offset| offset.constant % i64::from(alignment) != 0)
                }
            }
        }
    };
    let mut suspects: Vec<AccessId> = scan.accesses().filter(is_suspect).collect();
    let mut objects: Vec<ObjectId> = suspects
        .iter()
        .filter_map(|&access| scan.object(access))
        .filter(|&object| scan.prover.model.base_alignment(object).is_none())
        .collect();
    objects.sort_unstable();
    objects.dedup();
    suspects.extend(
        objects
            .into_iter()
            .flat_map(|object| scan.accesses_of(object))
            .filter(|&access| body.accesses[access].alignment > 1),
    );
    suspects
}

pub fn check(scan: &mut Scan, survey: &[Observation]) {
    for seen in survey {
        for (&access, sample) in &seen.run.misaligned {
            check_offset(scan, seen, access, sample);
        }
        for (&access, sample) in &seen.run.reached {
            check_declaration(scan, seen, access, sample);
        }
    }
}

fn rule_for(scan: &Scan, access: AccessId, sample: &Sample) -> Rule {
    match sample.object.map_or(scan.kernel.space(access), |object| scan.kernel.body.objects[object].space) {
        Space::Workgroup => Rule::MisalignedWorkgroup,
        _ => Rule::MisalignedAccess,
    }
}

/// The unstated things that the low bits of an access's offset depend on. Any launch has a second invocation.
fn causes(scan: &mut Scan, access: AccessId) -> Causes {
    let declared = &scan.kernel.body.accesses[access];
    let residue =
        scan.assessment(access).offset.and_then(|offset| scan.prover.model.residue(offset, declared.alignment));
    if residue.is_some_and(|residue| {
        !scan.prover.model.algebra.traits(residue).intersects(Traits::INPUT | Traits::DATA | Traits::FULL_RANGE)
    }) {
        return Causes::empty();
    }
    let causes = Dependence::of(scan.kernel, scan.stated, [declared.address]).causes;
    if causes.contains(Causes::CLAMPED_DATA) { Causes::DATA } else { causes - Causes::WORKGROUP_SIZE }
}

fn check_offset(scan: &mut Scan, seen: &Observation, access: AccessId, sample: &Sample) {
    let kernel = scan.kernel;
    let rule = rule_for(scan, access, sample);
    let alignment = i64::from(kernel.body.accesses[access].alignment);
    let base = sample.object.map_or(Some((0, 0)).filter(|_| !scan.stated.allocations.is_empty()), |object| {
        scan.prover.model.base_alignment(object)
    });
    // The run chose an aligned base. That is fair only if some other access needs one.
    let mut conflicts = seen.run.reached.iter().filter(|&(&other, aligned)| {
        aligned.object == sample.object
            && sample.offset % alignment.min(kernel.body.accesses[other].alignment.into()) != 0
    });
    let conflict = if base.is_some() { None } else { conflicts.find(|&(&other, _)| causes(scan, other).is_empty()) };
    let causes = causes(scan, access);
    let Some(level) =
        scan.level(causes).min(scan.level_behind_data(access)).filter(|_| base.is_some() || conflict.is_some())
    else {
        return;
    };
    if scan.joins_finding(rule, level, access) {
        return;
    }

    let message = format!(
        "misaligned {} of {}",
        wording::verb(&kernel.body.accesses[access]),
        wording::described(kernel, sample.object)
    );
    let key = FindingKey::in_memory(rule, Kind::MisalignedOffset, kernel, sample.object);
    let mut finding = scan.witnessed(key, level, message, Subject::Accesses(vec![access]), seen, sample);
    let start = base.map_or(0, |(_, start)| (start % alignment as u64) as i64);
    let excess = wording::counted(sample.offset.wrapping_add(start).rem_euclid(alignment), "byte");
    finding.labels.push(scan.access_label(
        access,
        format!("needs {alignment}-byte alignment, and is {excess} past that {}", wording::when(sample, seen.group)),
    ));
    let name = wording::name(kernel, sample.object);
    finding.help = Some(if let Some(order) = local_layout(scan, sample, &mut finding) {
        format!(
            "pass the local arguments in this order, so that each starts aligned: {order}; or have the runtime align each"
        )
    } else if let Some((&other, aligned)) = conflict {
        let text = format!("this is at byte {} {}", aligned.offset, wording::when(aligned, seen.group));
        if other == access {
            finding.notes.push(format!("the same access{}", &text[4..]))
        } else {
            finding.labels.push(scan.access_label(other, text))
        }
        finding
            .notes
            .push(format!("no address of {name} aligns both byte {} and byte {}", aligned.offset, sample.offset));
        "use an access that needs only the alignment of its elements".to_owned()
    } else if start != 0 {
        format!(
            "{name} starts {} past a {alignment}-byte boundary; pass an aligned pointer, or test the address before taking this path",
            wording::counted(start, "byte")
        )
    } else {
        finding.notes.push(format!("the access is at byte {} of {name}", sample.offset));
        format!(
            "pad the offset or the pitch to a multiple of {alignment} bytes, or put the part with the widest type first"
        )
    });
    scan.report(sample.object, finding);
}

/// Where packed local arguments are at fault, notes how they lie and gives an order that works.
fn local_layout(scan: &Scan, sample: &Sample, finding: &mut Finding) -> Option<String> {
    let kernel = scan.kernel;
    let object = sample.object.filter(|&object| {
        kernel.body.objects[object].space == Space::Workgroup
            && kernel.body.objects[object].kind != ObjectKind::Variable
    })?;
    let local = |allocation: &Allocation| {
        Some((wording::name(kernel, Some(allocation.parameter?)), allocation.local_start?, allocation.size?))
    };
    let mut locals: Vec<_> = scan.stated.allocations.iter().filter_map(local).collect();
    let byte = scan.stated.allocation_of(kernel, object)?.0.local_start?.checked_add_signed(sample.offset)?;
    let alignment = u64::from(kernel.body.accesses[finding.accesses()[0]].alignment);
    locals.iter().find(|&&(_, start, size)| (start..start + size).contains(&byte) && start % alignment != 0)?;
    let lines: Vec<String> = locals
        .iter()
        .map(|(name, start, size)| format!("  bytes {start} to {}: {name}", start + size.max(&1) - 1))
        .collect();
    finding.notes.push(format!("the local arguments lie back to back:\n{}", lines.join("\n")));
    // An array's size is a multiple of its alignment, so those with the roundest sizes go first.
    locals.sort_by_key(|&(_, _, size)| std::cmp::Reverse(size.trailing_zeros()));
    Some(locals.into_iter().map(|(name, ..)| name).collect::<Vec<_>>().join(", "))
}

fn check_declaration(scan: &mut Scan, seen: &Observation, access: AccessId, sample: &Sample) {
    let kernel = scan.kernel;
    let needed = scan.kernel.body.accesses[access].alignment;
    let Some((object, declared)) = sample.object.map(|object| (object, &kernel.body.objects[object])) else { return };
    let Some(alignment) = declared.alignment.filter(|&alignment| {
        alignment < needed && (declared.space, declared.kind) == (Space::Workgroup, ObjectKind::Variable)
    }) else {
        return;
    };
    // Variables lie back to back, so only one with an odd size can push another off its boundary.
    let others = kernel.body.objects.iter().filter(|&(other, declared)| {
        other != object && (declared.space, declared.kind) == (Space::Workgroup, ObjectKind::Variable)
    });
    let is_odd = |(other, _)| seen.setting.extent(kernel, other).is_some_and(|(_, size)| size % i64::from(needed) != 0);
    if !others.into_iter().any(is_odd) || scan.joins_finding(Rule::MisalignedWorkgroup, Level::Warning, access) {
        return;
    }
    let message =
        format!("{} is declared with less alignment than an access needs", wording::described(kernel, sample.object));
    let key = FindingKey::in_memory(Rule::MisalignedWorkgroup, Kind::UnderalignedVariable, kernel, sample.object);
    let mut finding = scan.witnessed(key, Level::Warning, message, Subject::Accesses(vec![access]), seen, sample);
    finding.labels.push(scan.access_label(
        access,
        format!("this {} needs {needed}-byte alignment", wording::verb(&kernel.body.accesses[access])),
    ));
    finding
        .labels
        .extend(scan.declaration_label(object, format!("aligned to {}", wording::counted(alignment, "byte"))));
    finding.notes.push(
        "whether it works depends on where the compiler puts the variable, and on what lies before it".to_owned(),
    );
    finding.help = Some(format!("declare it with `alignas({needed})`, or with the type that it is accessed as"));
    scan.report(sample.object, finding);
}
