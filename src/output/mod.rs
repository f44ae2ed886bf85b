//! The output formats. Each turns a report into text; only [`Terminal`] writes.

mod diagnostic;
mod github;
mod human;
pub mod json;
mod sarif;
mod short;
mod summary;
pub mod text;

use std::io::{self, Write};

use anstream::{AutoStream, ColorChoice};

use crate::cli::ScanFormat;
use crate::notice::Notice;
use crate::report::Report;

/// Reports go to standard output, and notices to standard error.
pub struct Terminal {
    color: clap::ColorChoice,
}

pub fn print_report(terminal: &Terminal, format: ScanFormat, report: &Report) -> Result<(), Notice> {
    let body = match format {
        ScanFormat::Human => human::report(report, terminal.wants_color(&io::stdout())),
        ScanFormat::Short => short::report(report),
        ScanFormat::Github => github::report(report),
        ScanFormat::Json => json::report(report),
        ScanFormat::Sarif => sarif::report(report),
    };
    terminal.print(&body)?;
    terminal.print_notices(&report.notices);
    if !matches!(format, ScanFormat::Json | ScanFormat::Sarif) && report.summary.kernels > 0 {
        terminal.print(&summary::report(report))?;
    }
    Ok(())
}

impl Terminal {
    pub fn new(color: clap::ColorChoice) -> Terminal {
        Terminal { color }
    }

    /// A reader that has gone, as `head` does, is no error.
    pub fn print(&self, text: &str) -> Result<(), Notice> {
        let mut stdout = AutoStream::always(io::stdout().lock());
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Notice::error(format!("cannot write to standard output: {cause}")))
            }
            _ => Ok(()),
        }
    }

    pub fn print_notices(&self, notices: &[Notice]) {
        if !notices.is_empty() {
            let text = human::notices(notices, self.wants_color(&io::stderr()));
            // There is nowhere left to report a failure to.
            let _ = AutoStream::always(io::stderr().lock()).write_all(text.as_bytes());
        }
    }

    fn wants_color(&self, stream: &impl anstream::stream::RawStream) -> bool {
        match self.color {
            clap::ColorChoice::Always => true,
            clap::ColorChoice::Never => false,
            clap::ColorChoice::Auto => AutoStream::choice(stream) != ColorChoice::Never,
        }
    }
}
