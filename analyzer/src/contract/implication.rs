//! Drops each clause that another implies.

use crate::algebra::{AtomKind, Expr};
use crate::model::Condition;
use crate::prove::{Clause, Prover};

/// Comparing all pairs is for contracts that a person would read.
const MAX_COMPARED: usize = 512;
/// How many minima and maxima inside one another are looked through.
const MAX_NESTING: u32 = 3;
/// Two clauses that differ in more terms are about different things.
const MAX_GAP_TERMS: usize = 3;

/// Clauses that ask for the same as `all` together.
pub fn strongest(prover: &mut Prover, mut all: Vec<Clause>) -> Vec<Clause> {
    for clause in &mut all {
        clause.condition = lowest_terms(prover, clause.condition).unwrap_or(clause.condition);
    }
    all.sort_by_key(|clause| clause.condition);
    all.dedup_by(|later, kept| {
        let is_same = later.condition == kept.condition;
        if is_same {
            kept.when.retain(|test| later.when.contains(test));
        }
        is_same
    });
    // The copies of an unrolled loop ask for the same but for a constant. The strictest comes first, and takes the rest.
    all.dedup_by(|weaker, stronger| weaker.condition.is_like(stronger.condition) && applies_wherever(stronger, weaker));
    if all.len() > MAX_COMPARED {
        return all;
    }
    for index in (0..all.len()).rev() {
        if (0..all.len()).any(|other| other != index && implies(prover, &all[other], &all[index])) {
            all.remove(index);
        }
    }
    all
}

fn applies_wherever(clause: &Clause, other: &Clause) -> bool {
    clause.when.iter().all(|test| other.when.contains(test))
}

/// `8 * floor(n / 4) <= 800` as `n <= 403`, so that clauses on one term can be compared.
fn lowest_terms(prover: &mut Prover, condition: Condition) -> Option<Condition> {
    let (Condition::Nonnegative(slack), algebra) = (condition, &mut prover.model.algebra) else { return None };
    let slack = algebra.quotient(slack, Expr::of(algebra.content(slack).max(1)))?;
    let limited = algebra.scale(slack.without_constant(), -1)?;
    let Some(AtomKind::Quotient { of, by, .. }) = algebra.kind(limited) else {
        return Some(Condition::Nonnegative(slack));
    };
    let most = algebra.scale(by, slack.constant.checked_add(1)?)?.plus(-1)?;
    let slack = algebra.sub(most, of).filter(|_| by.as_constant().is_some()).unwrap_or(slack);
    Some(Condition::Nonnegative(slack))
}

fn implies(prover: &mut Prover, stronger: &Clause, weaker: &Clause) -> bool {
    let algebra = &mut prover.model.algebra;
    applies_wherever(stronger, weaker)
        && match (stronger.condition, weaker.condition) {
            (Condition::Nonnegative(a), Condition::Nonnegative(b)) => {
                let shares = algebra.atoms_of(a).any(|atom| algebra.mentions(b, atom));
                shares
                    && (algebra.is_at_most(a, b, MAX_NESTING)
                        || algebra.sub(b, a).is_some_and(|gap| {
                            prover.model.algebra.terms(gap).len() <= MAX_GAP_TERMS && prover.is_never_negative(gap)
                        }))
            }
            (Condition::MultipleOf(a, larger), Condition::MultipleOf(b, smaller)) => {
                larger >= smaller
                    && algebra.sub(a, b).and_then(|gap| prover.model.residue(gap, smaller)) == Some(Expr::of(0))
            }
            _ => false,
        }
}
