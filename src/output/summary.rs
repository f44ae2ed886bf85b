//! The closing lines of the text formats: what was scanned, and what could not be decided.

use kscan_rules::{Level, VerdictCounts};
use kscan_runner::{Status, Totals};

use super::text::{counted, inert};
use crate::report::Report;

/// The rest are in the JSON report.
const MAX_INCOMPLETE_SHOWN: usize = 10;

pub fn report(report: &Report) -> String {
    let summary = &report.summary;
    let mut lines = Vec::new();
    for (kernel, cause) in report.incomplete.iter().take(MAX_INCOMPLETE_SHOWN) {
        lines.push(format!("note: {kernel} was not fully analysed: {cause}"));
    }
    if report.incomplete.len() > MAX_INCOMPLETE_SHOWN {
        lines.push("note: `--format json` names every incomplete kernel".to_owned());
    }
    if summary.kernels_without_workgroup_size > 0 {
        lines.push(format!(
            "note: some checks did not run on {} with no workgroup size: give `workgroup` in a launch file \
             (`kscan contract --template` starts one)",
            counted(summary.kernels_without_workgroup_size, "kernel")
        ));
    }

    let mut results =
        vec![counted(report.count(Level::Error), "error"), counted(report.count(Level::Warning), "warning")];
    results.extend(Some(report.count(Level::Note)).filter(|&notes| notes > 0).map(|notes| counted(notes, "note")));
    let extras = [
        (summary.suppressed, "suppressed"),
        (report.incomplete.len(), "incomplete"),
        (summary.unreadable_modules, "not scanned"),
    ];
    results.extend(extras.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!("{number} {what}")));

    let mut accesses = summary.accesses.workgroup;
    accesses += summary.accesses.global;
    accesses += summary.accesses.private;
    let VerdictCounts { proved, conditional, flagged, unknown } = accesses;
    lines.push(format!(
        "{} in {}: {}; accesses: {proved} proved, {conditional} conditional, {flagged} flagged, {unknown} unknown{}{}",
        counted(summary.kernels, "kernel"),
        counted(summary.modules, "module"),
        results.join(", "),
        of_kernels("workgroup races", summary.sync.workgroup_races),
        of_kernels("barriers", summary.sync.barriers),
    ));
    lines.extend(summary.device.map(|totals| device(report, totals)));
    lines.iter().map(|line| inert(line) + "\n").collect()
}

/// The verdicts that some kernel has on one kind of property; nothing where none has any.
fn of_kernels(what: &str, VerdictCounts { proved, conditional, flagged, unknown }: VerdictCounts) -> String {
    let verdicts = [(proved, "proved"), (conditional, "conditional"), (flagged, "flagged"), (unknown, "unknown")];
    let given = verdicts.iter().filter(|(count, _)| *count > 0);
    let given: Vec<_> = given.map(|(count, verdict)| format!("{count} {verdict}")).collect();
    if given.is_empty() { String::new() } else { format!("; {what}: {}", given.join(", ")) }
}

fn device(report: &Report, totals: Totals) -> String {
    let confirmations = report.findings.iter().filter_map(|merged| merged.first.confirmation.as_ref());
    let (sure, guessed): (Vec<_>, Vec<_>) = confirmations.partition(|confirmation| confirmation.happens_if.is_empty());
    let mut findings = [Status::Confirmed, Status::NotReproduced, Status::NotRun]
        .map(|status| format!("{} {}", sure.iter().filter(|own| own.status == status).count(), status.words()))
        .to_vec();
    if !guessed.is_empty() {
        findings.insert(1, format!("{} seen with guessed values", guessed.len()));
    }
    let kernels = counted(totals.kernels_run, "kernel");
    let sites = counted(totals.sites_watched, "site");
    let mut line = format!("on a device: {}; {kernels} ran with {sites} watched", findings.join(", "));
    if totals.sites_not_watched > 0 {
        line += &format!(" and {} not", totals.sites_not_watched);
    }
    if totals.not_run > 0 {
        line += &format!("; {} did not run", counted(totals.not_run, "kernel"));
    }
    line
}
