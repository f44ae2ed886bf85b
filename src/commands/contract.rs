//! `kscan contract PATH...`

use std::collections::HashMap;
use std::fmt::Write;

use kscan_rules::{Clause, Contract};
use serde_json::json;

use crate::Outcome;
use crate::cli::{ContractArgs, ContractFormat};
use crate::config::Config;
use crate::input::kernels::{Kernel, KernelId, Selection};
use crate::input::modules::{Origin, absolute_with_slashes};
use crate::notice::Notice;
use crate::output::text::{counted, inert, inert_lines};
use crate::output::{Terminal, json};

pub fn run(args: &ContractArgs, terminal: &Terminal) -> Result<Outcome, Notice> {
    let mut notices = Vec::new();
    let config = Config::load(&args.kernels);
    let selection = config.as_ref().map_err(Notice::clone).and_then(|config| Selection::new(&args.kernels, config));
    let selection = selection.map_err(|notice| notices.push(notice)).ok();
    let text = if args.template {
        let paths = Paths::new(selection.as_ref());
        let template =
            |kernel: &Kernel| Ok(kscan_rules::launch_template(kernel.module, kernel.entry, &paths.pick(kernel.origin)));
        let tables =
            collect(selection, &mut notices, template).into_iter().map(|(_, table)| inert_lines(table.trim_end()));
        tables.map(|table| table + "\n").collect::<Vec<_>>().join("\n")
    } else {
        let contract = |kernel: &Kernel| kscan_rules::contract(kernel.module, kernel.entry, &kernel.options());
        let contracts = collect(selection, &mut notices, contract);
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

/// How many inputs have a path that ends in each way.
struct Paths(HashMap<String, usize>);

impl Paths {
    fn new(selection: Option<&Selection>) -> Paths {
        let mut counts = HashMap::new();
        for path in selection.iter().flat_map(|selection| selection.paths()) {
            for end in ends(&absolute_with_slashes(path)) {
                *counts.entry(end.to_owned()).or_default() += 1;
            }
        }
        Paths(counts)
    }

    /// A `module` key for this module alone: its name, with folders where another input has the same.
    fn pick(&self, origin: &Origin) -> String {
        let path = absolute_with_slashes(&origin.path);
        let end = ends(&path).find(|end| self.0.get(*end) == Some(&1)).filter(|_| origin.is_loose());
        end.map_or_else(|| origin.module(), str::to_owned)
    }
}

/// The file's name, and then that with more and more of its folders.
fn ends(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(slash, _)| &path[slash + 1..])
}

fn collect<T: Send>(
    selection: Option<Selection>,
    notices: &mut Vec<Notice>,
    visit: impl Fn(&Kernel) -> Result<T, kscan_analyzer::launch::LaunchError> + Sync,
) -> Vec<(KernelId, T)> {
    let Some(walk) = selection.map(|selection| selection.walk(visit)) else { return Vec::new() };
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
