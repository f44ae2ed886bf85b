//! The closing lines of the text formats: what was scanned, and what could not be decided.

use kscan_rules::Level;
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

    let spaces = [&summary.accesses.workgroup, &summary.accesses.global, &summary.accesses.private];
    lines.push(format!(
        "{} in {}: {}; accesses: {} proved, {} conditional, {} flagged, {} unknown",
        counted(summary.kernels, "kernel"),
        counted(summary.modules, "module"),
        results.join(", "),
        spaces.iter().map(|space| space.proved).sum::<usize>(),
        spaces.iter().map(|space| space.conditional).sum::<usize>(),
        spaces.iter().map(|space| space.flagged).sum::<usize>(),
        spaces.iter().map(|space| space.unknown).sum::<usize>(),
    ));
    lines.extend(summary.device.map(|totals| device(report, totals)));
    lines.iter().map(|line| inert(line) + "\n").collect()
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
    let (kernels, sites) = (counted(totals.kernels_run, "kernel"), counted(totals.sites_watched, "site"));
    let mut line = format!("on a device: {}; {kernels} ran with {sites} watched", findings.join(", "));
    if totals.sites_not_watched > 0 {
        line += &format!(" and {} not", totals.sites_not_watched);
    }
    if totals.not_run > 0 {
        line += &format!("; {} did not run", counted(totals.not_run, "kernel"));
    }
    line
}
