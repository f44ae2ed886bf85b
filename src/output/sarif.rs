//! SARIF 2.1.0, for code scanning services.

use std::collections::HashMap;

use kscan_rules::Rule;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::text::level_name;
use super::{human, json};
use crate::Outcome;
use crate::input::kernels::KernelId;
use crate::report::{Location, MergedFinding, Report};

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub fn report(report: &Report) -> String {
    let mut occurrences = HashMap::new();
    let results = report.findings.iter().map(|merged| {
        // The same bug may be written twice in a kernel, and each result needs a fingerprint of its own.
        let fingerprint = report.fingerprint(merged);
        let occurrence = occurrences.entry(fingerprint).and_modify(|seen| *seen += 1).or_insert(1);
        result(merged, &format!("{fingerprint:016x}:{occurrence}"))
    });
    let notices = report.notices.iter().map(|notice| (level_name(notice.level), notice.headline()));
    let incomplete = report
        .incomplete
        .iter()
        .map(|(kernel, cause)| ("warning", format!("{kernel} was not fully analysed: {cause}")));
    let notifications =
        notices.chain(incomplete).map(|(level, text)| json!({ "level": level, "message": message(&text) }));
    json::to_text(&json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "kscan",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": Rule::ALL.into_iter().map(rule).collect::<Value>(),
            }},
            "invocations": [{
                "executionSuccessful": report.outcome() != Outcome::Failed,
                "toolExecutionNotifications": notifications.collect::<Value>(),
            }],
            "results": results.collect::<Value>(),
        }],
    }))
}

fn rule(rule: Rule) -> Value {
    json!({
        "id": rule.name(),
        "shortDescription": { "text": rule.summary() },
        "fullDescription": { "text": rule.summary() },
        "help": { "text": rule.explanation(), "markdown": rule.explanation() },
    })
}

fn result(merged: &MergedFinding, fingerprint: &str) -> Value {
    let finding = &merged.first.finding;
    let kernel = merged.kernel();
    let mut primary = location(kernel, merged.first.location());
    let logical = |kernel: &KernelId| json!({ "kind": "function", "name": kernel.entry.short_name(), "fullyQualifiedName": kernel.to_string() });
    let mut kernels: Vec<_> = merged.instances.iter().map(logical).collect();
    // The schema wants distinct items, and instantiations of one template have the same short name.
    kernels.sort_by_cached_key(Value::to_string);
    kernels.dedup();
    primary["logicalLocations"] = kernels.into();

    let related = merged.first.labels().enumerate().skip(1).map(|(id, (label, place))| {
        let mut related = location(kernel, place);
        related["id"] = id.into();
        related["message"] = message(&label.text);
        related
    });
    json!({
        "ruleId": finding.rule.name(),
        "ruleIndex": Rule::ALL.iter().position(|&rule| rule == finding.rule),
        "level": level_name(finding.level),
        "message": message(&human::plain(merged)),
        "locations": [primary],
        "relatedLocations": related.collect::<Value>(),
        "partialFingerprints": { "kscan/v2": fingerprint },
    })
}

/// With no line information, the location is the binary.
fn location(kernel: &KernelId, location: Option<&Location>) -> Value {
    let path = location.map_or_else(|| kernel.origin.file(), |location| location.path().to_owned());
    let line = location.map_or(1, |location| location.line.max(1));
    json!({ "physicalLocation": { "artifactLocation": { "uri": uri(&path) }, "region": { "startLine": line } } })
}

/// Viewers turn `[text](target)` into a link, which a name from a module must not be able to make.
fn message(text: &str) -> Value {
    json!({ "text": text.replace("](", "] (") })
}

fn uri(path: &str) -> String {
    let path = path.replace('\\', "/");
    let encode = |path: &str| utf8_percent_encode(path, ESCAPED_IN_PATHS).to_string();
    match path.split_once(":/") {
        Some((drive, rest)) if drive.len() == 1 => format!("file:///{}:/{}", encode(drive), encode(rest)),
        _ if path.starts_with('/') => format!("file:///{}", encode(path.trim_start_matches('/'))),
        _ => encode(path.trim_start_matches("./")),
    }
}
