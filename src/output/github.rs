//! Workflow commands, which GitHub Actions shows as annotations on a pull request.

use kscan_rules::Level;

use super::human;
use super::text::{inert, inert_lines};
use crate::report::Report;

pub fn report(report: &Report) -> String {
    let findings = report.findings.iter().map(|merged| {
        let finding = &merged.first.finding;
        let location = merged.first.location();
        let file = location.map_or_else(|| merged.kernel().origin.file(), |location| location.path().to_owned());
        let line = location.map(|location| location.line as usize);
        annotation(finding.level, Some(&file), line, &format!("kscan: {}", finding.rule), &human::plain(merged))
    });
    let unknown = report.unknown.iter().filter_map(|(kernel, unknown)| {
        let location = unknown.location.as_ref()?;
        let message = format!("{}: {}\nin {kernel}", unknown.access.what, unknown.access.cause);
        Some(annotation(Level::Note, Some(location.path()), Some(location.line as usize), "kscan: unknown", &message))
    });
    let notices = (report.notices.iter())
        .map(|notice| annotation(notice.level, notice.file.as_deref(), notice.line(), "kscan", &notice.headline()));
    findings.chain(unknown).chain(notices).collect()
}

fn annotation(level: Level, file: Option<&str>, line: Option<usize>, title: &str, message: &str) -> String {
    let command = match level {
        Level::Error => "error",
        Level::Warning => "warning",
        Level::Note => "notice",
    };
    let file = file.map(|file| format!("file={},", property(file))).unwrap_or_default();
    let line = line.map(|line| format!("line={line},")).unwrap_or_default();
    format!("::{command} {file}{line}title={}::{}\n", property(title), data(&inert_lines(message)))
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&inert(text)).replace(':', "%3A").replace(',', "%2C")
}
