//! Messages about the run itself, as opposed to findings about a kernel.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use kscan_rules::Level;

/// An error means that kscan could not do what was asked, and ends in exit code 2.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub level: Level,
    pub file: Option<String>,
    pub message: String,
    pub span: Option<Span>,
    pub notes: Vec<String>,
    /// Whether it is a warning that something was left unchecked. `--deny unchecked` makes that an error, but one that
    /// ends in exit code 1.
    pub is_unchecked: bool,
}

/// A place in a text file that the user wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span {
    pub text: Arc<str>,
    pub range: Range<usize>,
}

impl Notice {
    pub fn new(level: Level, message: impl Display) -> Notice {
        Notice { level, file: None, message: message.to_string(), span: None, notes: Vec::new(), is_unchecked: false }
    }

    pub fn error(message: impl Display) -> Notice {
        Notice::new(Level::Error, message)
    }

    pub fn warning(message: impl Display) -> Notice {
        Notice::new(Level::Warning, message)
    }

    pub fn unchecked(message: impl Display) -> Notice {
        Notice { is_unchecked: true, ..Notice::warning(message) }
    }

    pub fn about(self, file: impl Display) -> Notice {
        Notice { file: Some(file.to_string()), ..self }
    }

    pub fn with_note(mut self, note: impl Display) -> Notice {
        self.notes.push(note.to_string());
        self
    }

    pub fn is_error(&self) -> bool {
        self.level == Level::Error && !self.is_unchecked
    }

    pub fn is_denied(&self) -> bool {
        self.level == Level::Error && self.is_unchecked
    }

    pub fn line(&self) -> Option<usize> {
        let Span { text, range } = self.span.as_ref()?;
        Some(text.bytes().take(range.start).filter(|&byte| byte == b'\n').count() + 1)
    }

    /// The file, the line and the message.
    pub fn headline(&self) -> String {
        match (&self.file, self.line()) {
            (Some(file), Some(line)) => format!("{file}:{line}: {}", self.message),
            (Some(file), None) => format!("{file}: {}", self.message),
            (None, _) => self.message.clone(),
        }
    }
}
