//! The finding for a stray access.

use kscan_analyzer::eval::Sample;
use kscan_analyzer::flow::Causes;
use kscan_analyzer::ir::{AccessId, ObjectId};

use crate::scan::Scan;
use crate::search::Observation;
use crate::{Finding, FindingKey, Kind, Level, Rule, Subject, wording};

/// The size of one element: the declared one, or else that of the narrowest access.
pub fn element_size(scan: &Scan, access: AccessId) -> i64 {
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

pub fn describe(
    scan: &mut Scan,
    level: Level,
    causes: Causes,
    access: AccessId,
    seen: &Observation,
    sample: &Sample,
) -> Finding {
    let kernel = scan.kernel;
    let name = wording::name(kernel, sample.object);
    let element = element_size(scan, access);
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
    let kind = if is_before { Kind::BeforeStart } else { Kind::PastEnd };
    let key = FindingKey::in_memory(Rule::OutOfBounds, kind, kernel, sample.object);
    let mut finding = scan.witnessed(key, level, message, Subject::Accesses(vec![access]), seen, sample);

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
        .filter_map(|other| scan.prover.model.evaluate(scan.assessment(other).end?, &seen.setting))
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
    let kernel = scan.kernel;
    let block = scan.kernel.body.accesses[access].block;
    let offset = scan.assessment(access).offset?;
    let element = element_size(scan, access);
    scan.accesses().filter(|&other| kernel.body.accesses[other].block == block).find_map(|other| {
        let object = scan
            .object(other)
            .filter(|&object| Some(object) != scan.object(access) && scan.assessment(other).bounds.is_proved())?;
        let other_offset = scan.assessment(other).offset?;
        let other_element = element_size(scan, other);
        let is_same = scan.prover.model.algebra.scale(offset, other_element)?
            == scan.prover.model.algebra.scale(other_offset, element)?
            && offset.as_constant().is_none();
        is_same.then_some((object, seen.setting.extent(kernel, object)?.1 / other_element))
    })
}
