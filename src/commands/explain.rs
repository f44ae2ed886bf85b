//! `kscan explain [RULE]`. With `--all` it prints `docs/rules.md`.

use kscan_rules::Rule;

use crate::Outcome;
use crate::cli::ExplainArgs;
use crate::notice::Notice;
use crate::output::Terminal;

const INTRODUCTION: &str = "\
<!-- Made by `kscan explain --all`, from the text in each rule's source file. -->

# Rules

`kscan explain RULE` prints one section of this page.

| rule | what it finds |
| --- | --- |
";

pub fn run(args: &ExplainArgs, terminal: &Terminal) -> Result<Outcome, Notice> {
    let text = match args.rule {
        Some(rule) => section(rule),
        None if args.all => {
            let rows = Rule::ALL.map(|rule| format!("| [`{rule}`](#{rule}) | {} |\n", rule.summary())).concat();
            format!("{INTRODUCTION}{rows}\n{}", Rule::ALL.map(section).join("\n"))
        }
        None => Rule::ALL.map(|rule| format!("{:<22}{}\n", rule.name(), rule.summary())).concat(),
    };
    terminal.print(&text)?;
    Ok(Outcome::Clean)
}

fn section(rule: Rule) -> String {
    format!("## {rule}\n\n{}\n", rule.explanation().trim())
}
