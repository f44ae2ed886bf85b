//! `kscan completions SHELL`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Outcome;
use crate::cli::Cli;
use crate::notice::Notice;
use crate::output::Terminal;

pub fn run(shell: Shell, terminal: &Terminal) -> Result<Outcome, Notice> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kscan", &mut script);
    terminal.print(&String::from_utf8_lossy(&script))?;
    Ok(Outcome::Clean)
}
