//! Every check of every probe in `corpus/probes`.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::project::{Run, checkout, file_name, items, list};

/// The probes with a check that kscan does not meet yet.
const KNOWN_MISSES: &[&str] = &[];

/// Rules that count for each other.
const BOUNDS: [&str; 2] = ["out-of-bounds", "unguarded-index"];

#[derive(Deserialize)]
struct Probe {
    check: Vec<Check>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Check {
    scan: String,
    error: Option<String>,
    alarm: Option<String>,
    #[serde(default)]
    clean: bool,
    #[serde(default)]
    no_error: bool,
    proved: Option<String>,
    unproved: Option<String>,
}

fn has_finding(findings: &[Value], rules: &str, levels: &[&str]) -> bool {
    findings.iter().any(|finding| {
        let found = finding["rule"].as_str().unwrap();
        let is_wanted = |rule| rule == found || BOUNDS.contains(&rule) && BOUNDS.contains(&found);
        rules.split('|').any(is_wanted) && levels.contains(&finding["level"].as_str().unwrap())
    })
}

/// Whether all verdicts of a kind are `proved`, if there is any.
fn is_proved(report: &Value, kind: &str) -> Option<bool> {
    let counts = report["summary"]["accesses"][kind].as_object()?;
    let total: u64 = counts.values().filter_map(Value::as_u64).sum();
    (total > 0).then(|| counts["proved"] == total)
}

/// Each expectation of a check that a scan does not meet.
fn unmet(folder: &Path, check: &Check) -> Vec<String> {
    let run = Run::in_folder(folder, &format!("{} --format json", check.scan));
    if run.stdout.is_empty() {
        return vec![format!("kscan {}: {run}", check.scan)];
    }
    let report = run.json();
    let findings = items(&report["findings"]);
    let has_error = findings.iter().any(|finding| finding["level"] == "error");
    let expectations = [
        ("error", check.error.as_ref().map(|rules| has_finding(findings, rules, &["error"]))),
        ("alarm", check.alarm.as_ref().map(|rules| has_finding(findings, rules, &["error", "warning"]))),
        ("clean", check.clean.then_some(findings.is_empty())),
        ("no_error", check.no_error.then_some(!has_error)),
        ("proved", check.proved.as_ref().map(|kind| is_proved(&report, kind) == Some(true))),
        ("unproved", check.unproved.as_ref().map(|kind| is_proved(&report, kind) == Some(false))),
    ];
    assert!(expectations.iter().any(|(_, is_met)| is_met.is_some()), "a check in {folder:?} expects nothing");
    let all = expectations.into_iter().chain([("the exit code", Some(run.code == i32::from(has_error)))]);
    all.filter(|&(_, is_met)| is_met == Some(false)).map(|(key, _)| format!("kscan {}: {key}", check.scan)).collect()
}

#[test]
fn every_probe_passes_but_the_known_misses() {
    let folders: Vec<_> = list(&checkout().join("corpus/probes")).into_iter().filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    let is_absent = |name: &&&str| !folders.iter().any(|folder| file_name(folder) == **name);
    let mut faults: Vec<_> = KNOWN_MISSES.iter().filter(is_absent).map(|name| format!("{name} is no probe")).collect();
    for folder in &folders {
        let name = file_name(folder);
        let probe: Probe = toml::from_str(&fs::read_to_string(folder.join("probe.toml")).unwrap()).unwrap();
        assert!(!probe.check.is_empty(), "{name} has no check");
        let misses: Vec<_> = probe.check.iter().flat_map(|check| unmet(folder, check)).collect();
        match (KNOWN_MISSES.contains(&name), misses.is_empty()) {
            (true, true) => faults.push(format!("{name} passes: take it out of KNOWN_MISSES")),
            (false, false) => faults.push(format!("{name} does not meet {misses:?}")),
            _ => {}
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
