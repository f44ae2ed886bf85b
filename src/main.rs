//! The command line of kscan: it finds the inputs, hands each kernel to the rules, and prints what they found.

mod cli;
mod commands;
mod config;
mod guard;
mod input;
mod notice;
mod output;
mod parallel;
mod progress;
mod replace;
mod report;
mod source;
mod suppress;

use std::process::ExitCode;

use clap::Parser;

use cli::{Cli, Command};
use notice::Notice;
use output::Terminal;

/// How a command ended, which is its exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Clean = 0,
    /// An error was found, or something that was denied.
    Findings = 1,
    /// kscan could not do all that was asked.
    Failed = 2,
}

impl Outcome {
    fn after(notices: &[Notice]) -> Outcome {
        if notices.iter().any(Notice::is_error) {
            Outcome::Failed
        } else if notices.iter().any(Notice::is_denied) {
            Outcome::Findings
        } else {
            Outcome::Clean
        }
    }
}

fn main() -> ExitCode {
    keep_freed_memory();
    let cli = Cli::parse();
    let terminal = Terminal::new(cli.color);
    guard::install_panic_hook();
    let outcome = guard::catch(|| run(&cli, &terminal)).unwrap_or_else(|panic| Err(Notice::error(panic)));
    let outcome = outcome.unwrap_or_else(|notice| {
        terminal.print_notices(&[notice]);
        Outcome::Failed
    });
    ExitCode::from(outcome as u8)
}

/// glibc hands freed memory back after each kernel, and takes a page fault on all of it for the next. It stops doing
/// that below the size of the largest block that it has seen freed (`M_MMAP_THRESHOLD` in mallopt(3)).
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
}

fn run(cli: &Cli, terminal: &Terminal) -> Result<Outcome, Notice> {
    match &cli.command {
        None => commands::scan::run(&cli.scan, terminal),
        Some(Command::Confirm(args)) => commands::confirm::run(args, terminal),
        Some(Command::Devices(args)) => commands::devices::run(args, terminal),
        Some(Command::Worker) => commands::confirm::serve(),
        Some(Command::Contract(args)) => commands::contract::run(args, terminal),
        Some(Command::Extract(args)) => commands::extract::run(args, terminal),
        Some(Command::Explain(args)) => commands::explain::run(args, terminal),
        Some(Command::Completions { shell }) => commands::completions::run(*shell, terminal),
    }
}
