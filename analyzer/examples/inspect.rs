//! Shows what the analysis makes of modules, for whoever works on it.
//!
//! `inspect ir FILE [KERNEL]` prints the IR, `inspect accesses FILE [KERNEL]` each access with its guards, and
//! `inspect causes FILE...` one line for each undecided access.

use kscan_analyzer::facts::{Check, Facts, Purpose};
use kscan_analyzer::launch::{Setting, Target};
use kscan_analyzer::{Kernel, Module};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (mode, rest) = arguments.split_first().ok_or("usage: inspect ir|accesses|causes FILE")?;
    let (files, wanted) = match rest {
        [file, kernel] if mode != "causes" => (std::slice::from_ref(file), kernel.as_str()),
        _ => (rest, ""),
    };
    for file in files {
        let bytes = std::fs::read(file)?;
        let module = Module::parse(&bytes)?;
        for (index, entry) in module.entries().iter().enumerate().filter(|(_, entry)| entry.name.contains(wanted)) {
            let kernel = module.kernel(index)?;
            match mode.as_str() {
                "ir" => println!("{}\n{:?}", entry.name, kernel.body),
                _ => show_accesses(&kernel, &format!("{file} {}", entry.name), mode == "accesses"),
            }
        }
    }
    Ok(())
}

fn show_accesses(kernel: &Kernel, name: &str, in_full: bool) {
    let setting = Setting::of_binary(kernel, &Target::default());
    let mut facts = Facts::new(kernel, &setting, if in_full { Purpose::Contract } else { Purpose::Verdicts });
    for (id, access) in kernel.body.accesses.iter() {
        let assessment = facts.assess(id);
        if in_full {
            let [offset, end] = [assessment.offset, assessment.end].map(|expr| expr.map(|expr| facts.text(expr)));
            println!("{id} in {} {:?} {:?}", access.block, kernel.space(id), assessment.checks());
            println!("    offset {}\n    end {}", offset.unwrap_or_default(), end.unwrap_or_default());
            let guards = facts.guards_of(access.block);
            facts.guards(guards).for_each(|guard| println!("    given {} >= 0", facts.text(guard.expr)));
        } else if let Some(Check::Unknown(cause)) =
            assessment.checks().iter().find(|check| matches!(check, Check::Unknown(_)))
        {
            println!("{:?} {cause:?} {name} {id}", kernel.space(id));
        }
    }
}
