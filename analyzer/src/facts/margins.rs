//! What it takes for an expression not to be negative: a proof, or a clause.

use super::atom::Traits;
use super::bounds::{ASTRONOMIC, NUMBER, QUERY_STEPS};
use super::estimate::Launches;
use super::guards::Guards;
use super::monomial::Term;
use super::needs::{Condition, Need, Node};
use super::polynomial::Expr;
use super::{Facts, Purpose};

/// The steps for a proof that only spares a clause.
const SPARING_STEPS: u32 = 12;

impl Facts<'_> {
    /// What it takes for `expr` not to be negative: a proof, or one that rests on a clause.
    pub(super) fn require(&mut self, expr: Expr, guards: Guards) -> Option<Need> {
        self.require_directly(expr, guards).or_else(|| self.invariant(expr))
    }

    /// The same, without an induction on the whole.
    pub(super) fn require_directly(&mut self, expr: Expr, guards: Guards) -> Option<Need> {
        let closely = |facts: &mut Self| facts.nonnegative(expr, guards, Self::require_side_condition);
        match self.purpose {
            _ if self.algebra.range(expr).low >= 0 => Some(Need::NOTHING),
            Purpose::Verdicts => {
                self.require_by_estimate(expr).or_else(|| self.require_roughly(expr, guards)).or_else(|| closely(self))
            }
            Purpose::Contract => closely(self).or_else(|| self.require_roughly(expr, guards)),
        }
    }

    /// What an estimate shows: that a sum has no negative part, or that some clause keeps a value from wrapping.
    pub(super) fn require_by_estimate(&mut self, margin: Expr) -> Option<Need> {
        let is_type_limit = i128::from(margin.constant) >= ASTRONOMIC;
        let is_sum = || self.algebra.all_terms(margin).all(|term| term.coefficient > 0);
        let estimate = (is_type_limit || is_sum()).then(|| self.estimate(margin, -1, Launches::All))??;
        if estimate.value <= 0 {
            Some(estimate.needs)
        } else {
            is_type_limit.then(|| self.with_some_clause(estimate.needs))
        }
    }

    /// That a value stays far from the limit of its type needs no tight bound.
    fn require_roughly(&mut self, margin: Expr, guards: Guards) -> Option<Need> {
        (i128::from(margin.constant) >= ASTRONOMIC).then_some(())?;
        let sum = self.algebra.scale(margin, -1)?;
        let bound = self.rough_bound(sum, guards)?;
        let margin =
            self.algebra.scale(bound.formula, -1).filter(|margin| i128::from(margin.constant) >= ASTRONOMIC)?;
        let need = self.require_formula(margin, guards)?;
        Some(self.ledger.both(bound.needs, need))
    }

    /// A clause on the lesser of two formulas is one on each, and none may rule out ordinary launches.
    fn require_side_condition(&mut self, margin: Expr, guards: Guards) -> Option<Need> {
        match self.algebra.both_sides(margin).filter(|_| self.algebra.range(margin).low < 0) {
            Some([a, b]) => {
                let (a, b) = (self.require_side_condition(a, guards)?, self.require_side_condition(b, guards)?);
                Some(self.ledger.both(a, b))
            }
            None if self.is_ordinarily_negative(margin) && !self.provisos.contains(&margin) => {
                self.prove(margin, guards)
            }
            None => self.require_formula(margin, guards),
        }
    }

    /// A proof that `expr` is not negative, without a clause of its own.
    pub(super) fn prove_in_full(&mut self, expr: Expr, guards: Guards) -> Option<Need> {
        self.nonnegative(expr, guards, Self::prove).or_else(|| self.invariant(expr))
    }

    fn nonnegative(
        &mut self,
        expr: Expr,
        guards: Guards,
        settle: fn(&mut Self, Expr, Guards) -> Option<Need>,
    ) -> Option<Need> {
        if self.algebra.range(expr).low >= 0 {
            return Some(Need::NOTHING);
        }
        if let Some(guard) = self.guard_that_says(expr, guards) {
            return Some(self.ledger.need(Node::Guard(guard)));
        }
        let negated = self.algebra.scale(expr, -1)?;
        let bound = self.upper_bound(negated, guards)?;
        let margin = self.algebra.scale(bound.formula, -1)?;
        let need = settle(self, margin, guards)?;
        Some(self.ledger.both(bound.needs, need))
    }

    pub(super) fn require_formula(&mut self, margin: Expr, guards: Guards) -> Option<Need> {
        let range = self.algebra.range(margin);
        if range.low >= 0 {
            return Some(Need::NOTHING);
        }
        if range.high < 0 || self.algebra.traits(margin).contains(Traits::ADDRESS) {
            return None;
        }
        // A margin such as `-n` is met only by a launch that does nothing.
        let gains = self.algebra.all_terms(margin).any(|term| self.algebra.term_range(term).high > 0);
        // A proof would only spare the clause, and the long ones are not worth that to a verdict.
        let steps = self.query_steps;
        if gains && self.purpose == Purpose::Verdicts {
            self.query_steps = Some(steps.map_or(SPARING_STEPS, |steps| steps.min(SPARING_STEPS)));
        }
        let proof = self.prove(margin, guards);
        self.query_steps = steps;
        proof.or_else(|| gains.then(|| self.ledger.need(Node::Clause(Condition::Nonnegative(margin)))))
    }

    /// Whether a formula is not negative in any launch.
    pub fn is_never_negative(&mut self, formula: Expr) -> bool {
        self.steps_left += QUERY_STEPS as usize;
        let negated = self.algebra.scale(formula, -1).and_then(|negated| self.upper(negated, Guards::NONE, NUMBER));
        negated.is_some_and(|bound| bound.formula.constant <= 0 && bound.needs == Need::NOTHING)
    }

    /// A proof that `expr` is not negative.
    pub(super) fn prove(&mut self, expr: Expr, guards: Guards) -> Option<Need> {
        if self.algebra.range(expr).low >= 0 {
            return Some(Need::NOTHING);
        }
        if self.has_counterexample(expr, guards) || self.is_plainly_open(expr, guards) {
            return None;
        }
        let negated = self.algebra.scale(expr, -1)?;
        self.upper(negated, guards, NUMBER).filter(|bound| bound.formula.constant <= 0).map(|bound| bound.needs)
    }

    /// Whether a formula can be negative as far as anyone knows: no guard speaks of it, and its terms cannot cancel.
    fn is_plainly_open(&self, formula: Expr, guards: Guards) -> bool {
        let algebra = &self.algebra;
        // A guard helps only if it limits a term from the side that matters.
        let is_guarded = |term: &Term| {
            let limits = |guard: Expr| {
                algebra.is_formula(guard)
                    && algebra.terms(guard).iter().any(|own| {
                        own.coefficient.signum() == term.coefficient.signum()
                            && own.monomial.atoms().any(|atom| term.monomial.without(atom).is_some())
                    })
            };
            term.monomial
                .atoms()
                .any(|atom| self.guards.about(guards, atom).any(|guard| limits(self.guards[guard].expr)))
        };
        // That a sum of arguments stays below the limit of its type is for the host to say.
        let is_type_limit = i128::from(formula.constant) > ASTRONOMIC;
        algebra.atoms_of(formula).any(|atom| self.is_unread_size(algebra[atom].kind))
            || (is_type_limit || algebra.is_plain(formula)) && !algebra.terms(formula).iter().any(is_guarded)
    }
}
