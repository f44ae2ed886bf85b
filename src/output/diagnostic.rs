//! Draws one diagnostic with codespan-reporting's renderer.
//!
//! A finding may lie on line 300,000 of a PTX text, or in a binary that has no text at all. So a diagnostic holds
//! only the lines to show, each with its real number, and not the whole files that codespan's own layout works on.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use codespan_reporting::diagnostic::{LabelStyle, Severity};
use codespan_reporting::files::Error;
use codespan_reporting::term::{Config, Renderer, WriteStyle, termcolor::Buffer};
use kscan_rules::Level;

use super::text::{inert, inert_lines};

/// Generated code has lines of many thousands.
const MAX_LINE_CHARS: usize = 200;

/// Text is made harmless as it is drawn, so it may come straight from a module.
pub struct Diagnostic<'a> {
    pub level: Level,
    pub code: Option<&'a str>,
    pub message: &'a str,
    pub excerpts: Vec<Excerpt<'a>>,
    pub notes: Vec<String>,
}

/// Some lines of one file.
pub struct Excerpt<'a> {
    pub file: String,
    /// The line that the heading names.
    pub line: u32,
    pub lines: BTreeMap<u32, Line<'a>>,
    /// Gaps are marked only in source text: a listing leaves out instructions all the time.
    pub is_source: bool,
}

pub struct Line<'a> {
    pub text: &'a str,
    pub labels: Vec<(LabelStyle, Range<usize>, &'a str)>,
}

pub fn render<'a>(diagnostics: impl Iterator<Item = Diagnostic<'a>>, color: bool) -> String {
    let mut buffer = if color { Buffer::ansi() } else { Buffer::no_color() };
    let config = Config::default();
    for diagnostic in diagnostics {
        diagnostic.draw(&mut Renderer::new(&mut buffer, &config)).expect("writing to memory does not fail");
    }
    String::from_utf8_lossy(buffer.as_slice()).into_owned()
}

impl Diagnostic<'_> {
    fn draw(&self, renderer: &mut Renderer) -> Result<(), Error> {
        let severity = match self.level {
            Level::Error => Severity::Error,
            Level::Warning => Severity::Warning,
            Level::Note => Severity::Note,
        };
        let last_line = self.excerpts.iter().filter_map(|excerpt| excerpt.lines.keys().next_back()).max();
        let margin = last_line.map_or(1, |line| line.to_string().len());
        renderer.render_header(None, severity, self.code, &inert(self.message))?;
        for excerpt in &self.excerpts {
            excerpt.draw(renderer, severity, margin)?;
            if !self.notes.is_empty() {
                renderer.render_snippet_empty(margin, severity, 0, &[])?;
            }
        }
        for note in &self.notes {
            renderer.render_snippet_note(margin, &inert_lines(note))?;
        }
        renderer.render_empty()
    }
}

impl Excerpt<'_> {
    fn draw(&self, renderer: &mut Renderer, severity: Severity, margin: usize) -> Result<(), Error> {
        renderer.set_source_border()?;
        write!(renderer, "{:margin$} ┌─", "")?;
        renderer.reset()?;
        writeln!(renderer, " {}:{}", inert(&self.file), self.line)?;
        renderer.render_snippet_empty(margin, severity, 0, &[])?;

        let mut previous = None;
        for (&number, line) in &self.lines {
            if self.is_source && previous.replace(number).is_some_and(|previous| previous + 1 < number) {
                renderer.render_snippet_break(margin, severity, 0, &[])?;
            }
            let end = line.text.char_indices().nth(MAX_LINE_CHARS).map_or(line.text.len(), |(at, _)| at);
            let text = inert(&line.text[..end]) + if end < line.text.len() { "..." } else { "" };
            // Escapes make the text longer, which moves whatever follows them.
            let moved = |at: usize| inert(line.text.get(..at.min(end)).unwrap_or_default()).len();
            let messages: Vec<_> = line.labels.iter().map(|(_, _, message)| inert(message)).collect();
            let labels: Vec<_> = (line.labels.iter().zip(&messages))
                .map(|((style, range, _), message)| (*style, moved(range.start)..moved(range.end), message.as_str()))
                .collect();
            renderer.render_snippet_source(margin, number as usize, &text, severity, &labels, 0, &[])?;
        }
        Ok(())
    }
}
