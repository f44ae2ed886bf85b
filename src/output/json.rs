//! The JSON report. Fields may be added; those that are there keep their names and meaning.

use std::fmt::Write;

use serde_json::{Value, json};

use super::text::{is_unprintable, level_name};
use crate::input::kernels::KernelId;
use crate::notice::Notice;
use crate::report::{Location, MergedFinding, Report};

pub fn report(report: &Report) -> String {
    let summary = &report.summary;
    let unknown = report.unknown.iter().map(|(kernel, unknown)| {
        let access = &unknown.access;
        let source = source(unknown.location.as_ref());
        with_kernel(kernel, json!({ "what": access.what, "cause": access.cause, "source": source }))
    });
    let incomplete = report.incomplete.iter().map(|(kernel, cause)| with_kernel(kernel, json!({ "cause": cause })));
    to_text(&json!({
        "findings": report.findings.iter().map(|merged| finding(merged, report.fingerprint(merged))).collect::<Value>(),
        "unknown": unknown.collect::<Value>(),
        "incomplete": incomplete.collect::<Value>(),
        "notices": notices(&report.notices),
        "summary": {
            "modules": summary.modules,
            "kernels": summary.kernels,
            "incomplete_kernels": report.incomplete.len(),
            "kernels_without_workgroup_size": summary.kernels_without_workgroup_size,
            "unreadable_modules": summary.unreadable_modules,
            "suppressed": summary.suppressed,
            "accesses": summary.accesses,
            "sync": summary.sync,
            "device": summary.device,
        },
    }))
}

/// Adds the fields that name a kernel to an object.
pub fn with_kernel(kernel: &KernelId, mut object: Value) -> Value {
    object["file"] = kernel.origin.file().into();
    object["module"] = kernel.origin.module().into();
    object["kernel"] = kernel.entry.name.clone().into();
    object
}

pub fn notices(notices: &[Notice]) -> Value {
    let object = |notice: &Notice| {
        json!({
            "level": level_name(notice.level),
            "file": notice.file,
            "line": notice.line(),
            "message": notice.message,
            "notes": notice.notes,
        })
    };
    notices.iter().map(object).collect()
}

/// JSON also ends up in terminals and CI logs, so what they would obey is escaped. The values stay the same.
pub fn to_text(value: &Value) -> String {
    let mut text = String::new();
    for character in format!("{value:#}\n").chars() {
        let opens_command = character == '[' && (text.ends_with("##") || text.ends_with("##vso"));
        if opens_command || (character != '\n' && is_unprintable(character)) {
            let _ = write!(text, "\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}

fn finding(merged: &MergedFinding, fingerprint: u64) -> Value {
    let finding = &merged.first.finding;
    let labels = merged.first.labels().map(|(label, location)| {
        let listing = label.place.listing.iter().map(|line| json!({ "number": line.number, "text": line.text }));
        json!({ "text": label.text, "source": source(location), "listing": listing.collect::<Value>() })
    });
    let object = json!({
        "rule": finding.rule.name(),
        "level": level_name(finding.level),
        "message": finding.message,
        "instances": merged.instances.iter().map(|kernel| with_kernel(kernel, json!({}))).collect::<Value>(),
        "source": source(merged.first.location()),
        "labels": labels.collect::<Value>(),
        "notes": finding.notes,
        "help": finding.help,
        "witness": finding.witness,
        "fingerprint": format!("{fingerprint:016x}"),
        "confirmation": merged.first.confirmation,
    });
    with_kernel(merged.kernel(), object)
}

fn source(location: Option<&Location>) -> Value {
    location.map_or(Value::Null, |location| {
        let column = Some(location.column).filter(|&column| column > 0);
        json!({ "file": location.file, "line": location.line, "column": column })
    })
}
