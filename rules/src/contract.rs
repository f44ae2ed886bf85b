//! What a kernel needs from its launch.

use kscan_analyzer::Module;
use kscan_analyzer::contract::{self, ClauseKind};
use kscan_analyzer::ir::Space;
use kscan_analyzer::launch::{LaunchError, Setting, describe_parameters};
use kscan_analyzer::prove::Outcome;
use serde::Serialize;

use crate::analysis::Assessment;
use crate::scan::Scan;
use crate::{Options, wording};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Contract {
    pub parameters: Vec<String>,
    /// Every access that they cover is safe in a launch that meets them all.
    pub clauses: Vec<Clause>,
    /// The capabilities and extensions, or the architecture, that the device must have.
    pub needs: Vec<String>,
    pub uncovered_accesses: usize,
    /// Why the analysis gave up, if it did. The clauses then say nothing.
    pub incomplete: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Clause {
    pub text: String,
    /// `None` where there is no launch, or one leaves a term unknown.
    pub holds: Option<bool>,
    /// Whether it only keeps the kernel's arithmetic from wrapping, as any launch of an ordinary size does.
    pub against_wrapping: bool,
}

/// The clauses come from the binary alone; the launches only decide whether each holds.
pub fn contract(module: &Module, entry: usize, options: &Options) -> Result<Contract, LaunchError> {
    let needs = module.features();
    let kernel = match module.kernel(entry) {
        Ok(kernel) => kernel,
        Err(cause) => return Ok(Contract { needs, incomplete: Some(cause.to_string()), ..Contract::default() }),
    };
    let settings = options.settings(&kernel)?;
    let of_binary = Setting::of_binary(&kernel, &Default::default());
    let mut scan = Scan::new(module, entry, &kernel, options.target, &of_binary);
    let in_all = |holds: &dyn Fn(&Setting) -> Option<bool>| {
        let results: Vec<_> = settings.iter().flat_map(Setting::parts).map(|part| holds(&part)).collect();
        if results.contains(&Some(false)) { Some(false) } else { results.into_iter().reduce(Option::and).flatten() }
    };

    let mut clauses = Vec::new();
    if let Some(size) = of_binary.workgroup.filter(|_| kernel.interface.has_workgroup) {
        let holds = options
            .launches
            .iter()
            .map(|launch| launch.workgroup.map(|own| own == size))
            .reduce(|a, b| a.zip(b).map(|(a, b)| a && b))
            .flatten();
        clauses.push((ClauseKind::Limit, format!("workgroup == {}", wording::size(size)), holds));
    } else if let Some(most) = kernel.interface.max_invocations {
        let text = format!("workgroup.x * workgroup.y * workgroup.z <= {most}");
        clauses.push((ClauseKind::Limit, text, in_all(&|setting| Some(setting.invocations()? <= most.into()))));
    }
    let accesses = kernel.body.accesses.keys().filter(|&access| kernel.space(access) != Space::Argument);
    let assessments: Vec<_> = accesses.map(|access| scan.assessment(access)).collect();
    let is_uncovered =
        |assessment: &&&Assessment| assessment.outcomes().iter().any(|outcome| outcome.cause().is_some());
    let uncovered_accesses = assessments.iter().filter(is_uncovered).count();
    let of_sync = [&scan.sync.workgroup_races, &scan.sync.barriers].into_iter().flatten().map(|own| &own.outcome);
    let outcomes = assessments.iter().flat_map(|assessment| assessment.outcomes()).chain(of_sync);
    let asked = scan.prover.clauses(outcomes.filter_map(Outcome::proof));
    let prover = &mut scan.prover;
    for clause in contract::strongest(prover, asked) {
        let (kind, text) = contract::wording(&mut prover.model, &clause);
        clauses.push((kind, text, in_all(&|setting| clause.holds(&prover.model, setting))));
    }
    clauses.sort();
    clauses.dedup();
    let clauses = clauses
        .into_iter()
        .map(|(kind, text, holds)| Clause { text, holds, against_wrapping: kind == ClauseKind::NoWrapping })
        .collect();
    Ok(Contract { parameters: describe_parameters(&kernel), clauses, needs, uncovered_accesses, incomplete: None })
}
