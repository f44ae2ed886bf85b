//! `kscan contract PATH...`

use std::fmt::Write;

use kscan_rules::{Clause, Contract};
use serde_json::json;

use crate::Outcome;
use crate::cli::{ContractArgs, ContractFormat};
use crate::config::Config;
use crate::input::kernels::{Kernel, KernelId, Selection};
use crate::notice::Notice;
use crate::output::text::{counted, inert, inert_lines};
use crate::output::{Terminal, json};

pub fn run(args: &ContractArgs, terminal: &Terminal) -> Result<Outcome, Notice> {
    let mut notices = Vec::new();
    let text = if args.template {
        let template =
            |kernel: &Kernel| Ok(kscan_rules::launch_template(kernel.module, kernel.entry, &kernel.origin.module()));
        let tables = collect(args, &mut notices, template).into_iter().map(|(_, table)| inert_lines(table.trim_end()));
        tables.map(|table| table + "\n").collect::<Vec<_>>().join("\n")
    } else {
        let contract = |kernel: &Kernel| kscan_rules::contract(kernel.module, kernel.entry, &kernel.options());
        let contracts = collect(args, &mut notices, contract);
        match args.format {
            ContractFormat::Human => contracts.iter().map(human).collect::<Vec<_>>().join("\n"),
            ContractFormat::Json => json::to_text(&json!({
                "kernels": contracts.iter().map(json_object).collect::<Vec<_>>(),
                "notices": json::notices(&notices),
            })),
        }
    };
    terminal.print(&text)?;
    terminal.print_notices(&notices);
    Ok(Outcome::after(&notices))
}

fn collect<T: Send>(
    args: &ContractArgs,
    notices: &mut Vec<Notice>,
    visit: impl Fn(&Kernel) -> Result<T, kscan_analyzer::launch::LaunchError> + Sync,
) -> Vec<(KernelId, T)> {
    let selection = Config::load(&args.kernels).and_then(|config| Selection::new(&args.kernels, &config));
    let walk = match selection {
        Ok(selection) => selection.walk(visit),
        Err(notice) => {
            notices.push(notice);
            return Vec::new();
        }
    };
    notices.extend(walk.notices);
    let mut results = Vec::new();
    for kernel in walk.kernels {
        match kernel.result {
            Ok(result) => results.push((kernel.id, result)),
            Err(panic) => notices.push(Notice::error(format!("{}: {panic}", kernel.id))),
        }
    }
    results
}

fn human((kernel, contract): &(KernelId, Contract)) -> String {
    let clause = |clause: &Clause| match clause.holds {
        Some(true) => format!("{}  [holds]", clause.text),
        Some(false) => format!("{}  [BROKEN]", clause.text),
        None => clause.text.clone(),
    };
    let [clauses, against_wrapping] = [false, true].map(|wanted| {
        contract.clauses.iter().filter(|clause| clause.against_wrapping == wanted).map(clause).collect::<Vec<_>>()
    });
    let mut text = inert(&kernel.to_string()) + "\n";
    for (heading, lines) in [
        ("parameters", &contract.parameters),
        ("requires", &clauses),
        ("and, so that no index wraps", &against_wrapping),
        ("needs", &contract.needs),
    ] {
        if !lines.is_empty() {
            let _ = writeln!(text, "  {heading}:");
            lines.iter().for_each(|line| text += &format!("    {}\n", inert(line)));
        }
    }
    let _ = match contract.uncovered_accesses {
        _ if let Some(cause) = &contract.incomplete => writeln!(text, "  could not be analysed: {cause}"),
        0 if contract.clauses.is_empty() => writeln!(text, "  requires nothing of its launch"),
        0 => writeln!(text, "  no access is left uncovered"),
        uncovered => writeln!(text, "  no clause covers {}", counted(uncovered, "access")),
    };
    text
}

fn json_object((kernel, contract): &(KernelId, Contract)) -> serde_json::Value {
    let clauses = contract.clauses.iter().map(|clause| json!({ "text": clause.text, "holds": clause.holds }));
    json::with_kernel(
        kernel,
        json!({
            "parameters": contract.parameters,
            "clauses": clauses.collect::<Vec<_>>(),
            "needs": contract.needs,
            "incomplete": contract.incomplete,
            "uncovered_accesses": contract.uncovered_accesses,
        }),
    )
}
