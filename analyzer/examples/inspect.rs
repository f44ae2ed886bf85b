//! Shows what the analysis makes of modules, for whoever works on it.
//!
//! | command | prints |
//! | --- | --- |
//! | `inspect ir FILE [KERNEL]` | the IR |
//! | `inspect accesses FILE [KERNEL]` | each access, with its offset, its guards and its outcomes |
//! | `inspect why FILE KERNEL ACCESS` | the bounds that were looked for to prove access number `ACCESS` |
//! | `inspect causes FILE...` | one line for each undecided access |

use std::error::Error;

use cranelift_entity::EntityRef;
use kscan_analyzer::ir::AccessId;
use kscan_analyzer::launch::{Setting, Target};
use kscan_analyzer::prove::{Claim, Outcome, Prover, TraceLine};
use kscan_analyzer::{Module, contract};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (mode, rest) = arguments.split_first().ok_or("usage: inspect MODE FILE [KERNEL [ACCESS]]")?;
    let (files, rest) = rest.split_at(if mode == "causes" { rest.len() } else { rest.len().min(1) });
    let wanted = rest.first().map_or("", String::as_str);
    let access = AccessId::new(rest.get(1).map_or(Ok(0), |number| number.parse())?);
    for file in files {
        let bytes = std::fs::read(file)?;
        let module = Module::parse(&bytes)?;
        for (index, entry) in module.entries().iter().enumerate().filter(|(_, entry)| entry.name.contains(wanted)) {
            let kernel = module.kernel(index)?;
            let setting = Setting::of_binary(&kernel, &Target::default());
            let mut prover = Prover::new(&kernel, &setting);
            match mode.as_str() {
                "ir" => println!("{}\n{:?}", entry.name, kernel.body),
                "accesses" => kernel.body.accesses.keys().for_each(|access| show_access(&mut prover, access)),
                "why" => show_proofs(&mut prover, access),
                "causes" => show_causes(&mut prover, &format!("{file} {}", entry.name)),
                _ => return Err(format!("there is no mode `{mode}`").into()),
            }
        }
    }
    Ok(())
}

fn show_access(prover: &mut Prover, access: AccessId) {
    let outcomes = Claim::of_access(access).map(|claim| match prover.prove(claim) {
        Outcome::Conditional(_) => "Conditional".to_owned(),
        other => format!("{other:?}"),
    });
    let model = &mut prover.model;
    let declared = &model.kernel.body.accesses[access];
    let object = declared.object.map_or("?", |object| model.object_name(object));
    println!("{access} in {}: {:?} of {object}: {}", declared.block, declared.kind, outcomes.join(", "));
    if let Some(offset) = model.offset(access) {
        println!("    offset {}", model.text(offset));
    }
    let guards = model.guards_at(access);
    model.guards(guards).for_each(|guard| println!("    given {} >= 0", model.text(guard.expr)));
}

fn show_proofs(prover: &mut Prover, access: AccessId) {
    show_access(prover, access);
    for claim in Claim::of_access(access) {
        let explanation = prover.explain(claim);
        let model = &mut prover.model;
        println!("{claim:?}");
        for TraceLine { depth, of, bound } in explanation.searches {
            let bound = bound.map_or("has no bound".to_owned(), |bound| format!("<= {}", model.text(bound)));
            println!("    {}{} {bound}", "  ".repeat(depth as usize), model.text(of));
        }
        match explanation.result {
            Ok(clauses) => clauses.iter().for_each(|clause| println!("    if {}", contract::wording(model, clause).1)),
            Err(cause) => println!("    unknown: {}", cause.describe()),
        }
    }
}

fn show_causes(prover: &mut Prover, name: &str) {
    let kernel = prover.model.kernel;
    for access in kernel.body.accesses.keys() {
        if let Some(cause) = Claim::of_access(access).into_iter().find_map(|claim| prover.prove(claim).cause()) {
            println!("{:?} {cause:?} {name} {access}", kernel.space(access));
        }
    }
}
