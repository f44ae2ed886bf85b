//! Why a claim was proved, or how far its proof got.

use super::bounds::Bound;
use super::{Cause, Claim, Clause, Prover};
use crate::algebra::Expr;

/// One bound that was looked for.
#[derive(Clone, Copy, Debug)]
pub struct TraceLine {
    /// How many searches it lies inside.
    pub depth: u32,
    pub of: Expr,
    pub bound: Option<Expr>,
}

pub struct Explanation {
    /// Each search, before those that it made. One that repeats an earlier search has none after it.
    pub searches: Vec<TraceLine>,
    pub result: Result<Vec<Clause>, Cause>,
}

impl Prover<'_> {
    /// Proves a claim afresh. Earlier proofs of this prover can no longer be asked for their clauses.
    pub fn explain(&mut self, claim: Claim) -> Explanation {
        self.memo = super::memo::Memo::new(0);
        self.steps = Default::default();
        self.trace = Some(Vec::new());
        let outcome = self.prove(claim);
        Explanation {
            searches: self.trace.take().unwrap_or_default(),
            result: outcome.cause().map_or_else(|| Ok(self.clauses(outcome.proof())), Err),
        }
    }

    /// Runs the search for a bound on `of`, and notes it if a claim is being explained.
    pub(super) fn traced(&mut self, of: Expr, search: impl FnOnce(&mut Self) -> Option<Bound>) -> Option<Bound> {
        let depth = self.memo.depth();
        let line = self.trace.as_mut().map(|trace| {
            trace.push(TraceLine { depth, of, bound: None });
            trace.len() - 1
        });
        let found = search(self);
        if let (Some(trace), Some(line)) = (&mut self.trace, line) {
            trace[line].bound = found.map(|bound| bound.formula);
        }
        found
    }
}
