//! Asks a prover about a kernel in several orders, and compares the answers.

use fastrand::Rng;
use kscan_analyzer::Kernel;
use kscan_analyzer::contract::wording;
use kscan_analyzer::launch::{Setting, Target};
use kscan_analyzer::prove::{Claim, Outcome, Prover};

/// How many claims of a kernel also get a prover of their own, which translates the whole kernel again.
const ASKED_ALONE: usize = 12;

/// The outcome, with its clauses as they are printed.
fn answer(prover: &mut Prover, claim: Claim) -> String {
    let outcome = prover.prove(claim);
    let Outcome::Conditional(proof) = &outcome else { return format!("{outcome:?}") };
    let mut texts: Vec<_> = prover.clauses([proof]).iter().map(|clause| wording(&mut prover.model, clause).1).collect();
    texts.sort();
    texts.dedup();
    format!("Conditional({texts:?})")
}

/// How many claims a kernel has, and a line for each whose answer depends on what was asked before.
pub fn differences(kernel: &Kernel) -> (usize, Vec<String>) {
    let setting = Setting::of_binary(kernel, &Target::default());
    let is_open = |claim: &Claim| match *claim {
        Claim::InArrays(access) => !kernel.body.list(kernel.body.accesses[access].subscripts).is_empty(),
        _ => true,
    };
    let claims: Vec<_> = kernel.body.accesses.keys().flat_map(Claim::of_access).filter(is_open).collect();
    let mut prover = Prover::new(kernel, &setting);
    let forwards: Vec<_> = claims.iter().map(|&claim| answer(&mut prover, claim)).collect();

    let backwards: Vec<_> = (0..claims.len()).rev().collect();
    let mut shuffled = backwards.clone();
    Rng::with_seed(1).shuffle(&mut shuffled);
    let alone = shuffled.chunks(1).rev().take(ASKED_ALONE).map(|one| ("alone", one));
    let mut found = std::collections::BTreeMap::new();
    for (name, order) in [("backwards", &backwards[..]), ("shuffled", &shuffled[..])].into_iter().chain(alone) {
        let mut prover = Prover::new(kernel, &setting);
        for &index in order {
            let claim = claims[index];
            let first = &forwards[index];
            let other = answer(&mut prover, claim);
            if other != *first {
                found.insert(index, format!("{claim:?} is {first} forwards, and {other} {name}"));
            }
        }
    }
    (claims.len(), found.into_values().collect())
}
