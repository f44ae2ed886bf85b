//! One line for each finding, in the form that editors and build tools parse.

use super::text::{counted, inert, level_name};
use crate::input::kernels::KernelId;
use crate::report::{Location, Report};

pub fn report(report: &Report) -> String {
    let findings = report.findings.iter().map(|merged| {
        let finding = &merged.first.finding;
        let kernel = merged.kernel();
        let others = match merged.instances.len() - 1 {
            0 => String::new(),
            others => format!(", and {}", counted(others, "other")),
        };
        let place = place(kernel, merged.first.location());
        let level = level_name(finding.level);
        let status = merged.first.confirmation.as_ref().map(|confirmation| format!(" [{}]", confirmation.headline()));
        let status = status.unwrap_or_default();
        format!("{place}: {level}[{}]: {} ({kernel}{others}){status}", finding.rule, finding.message)
    });
    let unknown = report.unknown.iter().map(|(kernel, unknown)| {
        let place = place(kernel, unknown.location.as_ref());
        let access = &unknown.access;
        format!("{place}: note[unknown]: {}: {} ({kernel})", access.what, access.cause)
    });
    findings.chain(unknown).map(|line| inert(&line) + "\n").collect()
}

fn place(kernel: &KernelId, location: Option<&Location>) -> String {
    match location {
        Some(location) => format!("{}:{}:{}", location.path(), location.line, location.column.max(1)),
        None => kernel.origin.file(),
    }
}
