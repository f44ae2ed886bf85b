//! Diagnostics for people: the source line, or the instructions where there is none.

use std::collections::BTreeMap;
use std::ops::Range;

use codespan_reporting::diagnostic::LabelStyle;
use kscan_rules::{Level, Place};

use super::diagnostic::{self, Diagnostic, Excerpt, Line};
use super::text::{counted, first_few};
use crate::input::kernels::KernelId;
use crate::notice::{Notice, Span};
use crate::report::{LocatedUnknown, Location, MergedFinding, Report};

pub fn report(report: &Report, color: bool) -> String {
    let unknown = report.unknown.iter().map(|(kernel, access)| unknown(kernel, access));
    diagnostic::render(report.findings.iter().map(finding).chain(unknown), color)
}

pub fn notices(notices: &[Notice], color: bool) -> String {
    let headlines: Vec<_> = notices.iter().map(Notice::headline).collect();
    let diagnostics = notices.iter().zip(&headlines).map(|(notice, headline)| Diagnostic {
        level: notice.level,
        code: None,
        message: if notice.span.is_some() { &notice.message } else { headline },
        excerpts: notice_excerpt(notice).into_iter().collect(),
        notes: notice.notes.clone(),
    });
    diagnostic::render(diagnostics, color)
}

/// The words of a finding with no drawing, for formats that show the source themselves.
pub fn plain(merged: &MergedFinding) -> String {
    let mut lines = vec![merged.first.finding.message.clone()];
    for (index, (label, location)) in merged.first.labels().enumerate().filter(|(_, (label, _))| !label.text.is_empty())
    {
        let place = location.filter(|_| index > 0).map(|location| format!("line {}: ", location.line));
        lines.push(place.unwrap_or_default() + &label.text);
    }
    [lines, notes(merged)].concat().join("\n")
}

fn finding(merged: &MergedFinding) -> Diagnostic<'_> {
    let finding = &merged.first.finding;
    let level = finding.level;
    let code = Some(finding.rule.name());
    let message = &finding.message;
    let mut diagnostic = Diagnostic { level, code, message, excerpts: Vec::new(), notes: Vec::new() };
    for (index, (label, location)) in merged.first.labels().enumerate() {
        let style = if index == 0 { LabelStyle::Primary } else { LabelStyle::Secondary };
        add_label(&mut diagnostic, merged.kernel(), &label.place, location, style, &label.text);
    }
    diagnostic.notes.extend(notes(merged));
    diagnostic
}

fn unknown<'a>(kernel: &KernelId, LocatedUnknown { access, location }: &'a LocatedUnknown) -> Diagnostic<'a> {
    let level = Level::Note;
    let code = Some("unknown");
    let message = &access.what;
    let mut diagnostic = Diagnostic { level, code, message, excerpts: Vec::new(), notes: Vec::new() };
    add_label(&mut diagnostic, kernel, &access.place, location.as_ref(), LabelStyle::Primary, access.cause);
    diagnostic.notes.push(format!("in {kernel}"));
    diagnostic
}

fn notes(merged: &MergedFinding) -> Vec<String> {
    let finding = &merged.first.finding;
    let mut notes = vec![format!("in {}", merged.kernel())];
    if let others @ [_, ..] = &merged.instances[1..] {
        let names =
            others.iter().map(|kernel| format!("`{}` of {}", kernel.entry.short_name(), kernel.origin.module()));
        notes.push(format!("and in {}: {}", counted(others.len(), "more kernel"), first_few(names)));
    }
    notes.extend(finding.notes.iter().cloned());
    notes.extend(merged.first.confirmation.iter().flat_map(|confirmation| confirmation.notes()));
    notes.extend(finding.help.iter().map(|help| format!("help: {help}")));
    notes.extend(merged.first.line_info_hint.map(|flag| format!("for source lines, compile with {flag}")));
    notes
}

/// Puts the label on the user's line if that is at hand, else on the last of the place's instructions.
fn add_label<'a>(
    diagnostic: &mut Diagnostic<'a>,
    kernel: &KernelId,
    place: &'a Place,
    location: Option<&'a Location>,
    style: LabelStyle,
    message: &'a str,
) {
    let in_source = location.filter(|_| place.source.is_some());
    let source_line = in_source.and_then(|location| Some((location, location.source.as_ref()?.line(location.line)?)));
    let (file, lines): (_, Vec<_>) = match source_line {
        Some((location, text)) => (location.path().to_owned(), vec![(location.line, text)]),
        None => (kernel.origin.to_string(), place.listing.iter().map(|line| (line.number, &*line.text)).collect()),
    };
    let source_name = in_source.map(|location| format!("{}:{}", location.file, location.line));
    // Declarations often have no line. A listing for one of them would draw the eye away from the source.
    let is_aside = source_line.is_none() && diagnostic.excerpts.first().is_some_and(|excerpt| excerpt.is_source);
    let Some(&(number, _)) = lines.last().filter(|_| !is_aside) else {
        let place = source_name.or(lines.last().map(|(_, instruction)| format!("`{instruction}`")));
        diagnostic.notes.push(place.map(|place| place + ": ").unwrap_or_default() + message);
        return;
    };
    if let (Some(name), None, LabelStyle::Primary) = (source_name, source_line, style) {
        diagnostic.notes.push(format!("at {name}; to see that line, give its folder with --source-root"));
    }

    let excerpts = &mut diagnostic.excerpts;
    let index = excerpts.iter().position(|excerpt| excerpt.file == file).unwrap_or_else(|| {
        excerpts.push(Excerpt { file, line: number, lines: BTreeMap::new(), is_source: source_line.is_some() });
        excerpts.len() - 1
    });
    for (each, text) in lines {
        let line = excerpts[index].lines.entry(each).or_insert(Line { text, labels: Vec::new() });
        if each == number {
            line.labels.push((style, code_in(line.text), message));
        }
    }
}

/// The part of a line that is neither indentation nor a comment. A column would not do: compilers point at operators.
fn code_in(line: &str) -> Range<usize> {
    let code = line.split_once("//").map_or(line, |(code, _)| code).trim_end();
    code.len() - code.trim_start().len()..code.len()
}

fn notice_excerpt(notice: &Notice) -> Option<Excerpt<'_>> {
    let Span { text, range } = notice.span.as_ref()?;
    let start = text.get(..range.start)?.rfind('\n').map_or(0, |at| at + 1);
    let labels = vec![(LabelStyle::Primary, range.start - start..range.end.saturating_sub(start), "")];
    let line = Line { text: text[start..].lines().next().unwrap_or_default(), labels };
    let number = notice.line()? as u32;
    Some(Excerpt { file: notice.file.clone()?, line: number, lines: [(number, line)].into(), is_source: false })
}
