//! What it takes for a slack not to be negative: a proof, or a clause.

use super::Prover;
use super::bounds::{NUMBER, TYPE_LIMIT};
use crate::algebra::{Expr, Term, Traits};
use crate::model::{Condition, Guards, Model, Obligation};

impl Prover<'_> {
    /// Shows that `slack` is not negative, with a clause if that is what it takes.
    pub(super) fn require(&mut self, slack: Expr, guards: Guards) -> Option<Obligation> {
        self.require_directly(slack, guards).or_else(|| self.invariant(slack))
    }

    /// The same, without an induction on the whole.
    pub(super) fn require_directly(&mut self, slack: Expr, guards: Guards) -> Option<Obligation> {
        self.nonnegative(slack, guards, Self::require_side_condition).or_else(|| self.require_roughly(slack, guards))
    }

    /// The same, with no clause for the slack itself. The obligations of its proof may still have some.
    pub(super) fn prove_without_clause(&mut self, slack: Expr, guards: Guards) -> Option<Obligation> {
        self.nonnegative(slack, guards, Self::show).or_else(|| self.invariant(slack))
    }

    /// That a value stays far from the limit of its type needs no tight bound.
    fn require_roughly(&mut self, slack: Expr, guards: Guards) -> Option<Obligation> {
        if i128::from(slack.constant) < TYPE_LIMIT {
            return None;
        }
        let negated = self.model.algebra.scale(slack, -1)?;
        let bound = self.rough_bound(negated, guards)?;
        let least =
            self.model.algebra.scale(bound.formula, -1).filter(|least| i128::from(least.constant) >= TYPE_LIMIT)?;
        let obligation = self.require_formula(least, guards)?;
        Some(self.model.obligations.both(bound.obligation, obligation))
    }

    /// A clause on the lesser of two formulas is one on each, and none may rule out typical launches.
    fn require_side_condition(&mut self, formula: Expr, guards: Guards) -> Option<Obligation> {
        match self.model.algebra.both_sides(formula).filter(|_| self.model.algebra.range(formula).low < 0) {
            Some([a, b]) => {
                let a = self.require_side_condition(a, guards)?;
                let b = self.require_side_condition(b, guards)?;
                Some(self.model.obligations.both(a, b))
            }
            None if self.is_typically_negative(formula) && !self.model.provisos.contains(&formula) => {
                self.show(formula, guards)
            }
            None => self.require_formula(formula, guards),
        }
    }

    /// Bounds `slack` from below by a formula, and leaves that to `finish`.
    pub(super) fn nonnegative(
        &mut self,
        slack: Expr,
        guards: Guards,
        finish: impl FnOnce(&mut Self, Expr, Guards) -> Option<Obligation>,
    ) -> Option<Obligation> {
        if self.model.algebra.range(slack).low >= 0 {
            return Some(Obligation::NONE);
        }
        let stated = self.model.guards_that_say(slack, guards).find(|&guard| self.is_usable(guard));
        if let Some(guard) = stated {
            return Some(self.model.obligations.guard(guard));
        }
        let negated = self.model.algebra.scale(slack, -1)?;
        let bound = self.upper_bound(negated, guards)?;
        let least = self.model.algebra.scale(bound.formula, -1)?;
        let obligation = finish(self, least, guards)?;
        Some(self.model.obligations.both(bound.obligation, obligation))
    }

    /// A proof that a formula is not negative, or else a clause that says so.
    pub(super) fn require_formula(&mut self, formula: Expr, guards: Guards) -> Option<Obligation> {
        let algebra = &self.model.algebra;
        let range = algebra.range(formula);
        if range.low >= 0 {
            return Some(Obligation::NONE);
        }
        if range.high < 0 || algebra.traits(formula).contains(Traits::ADDRESS) {
            return None;
        }
        // A formula such as `-n` is met only by a launch that does nothing.
        let can_be_positive = algebra.all_terms(formula).any(|term| algebra.term_range(term).high > 0);
        self.show(formula, guards)
            .or_else(|| can_be_positive.then(|| self.model.obligations.clause(Condition::Nonnegative(formula))))
    }

    /// A proof that `slack` is not negative, by bounding it with a number.
    pub(super) fn show(&mut self, slack: Expr, guards: Guards) -> Option<Obligation> {
        if self.model.algebra.range(slack).low >= 0 {
            return Some(Obligation::NONE);
        }
        if self.is_plainly_open(slack, guards) {
            return None;
        }
        let negated = self.model.algebra.scale(slack, -1)?;
        self.upper(negated, guards, NUMBER).filter(|bound| bound.formula.constant <= 0).map(|bound| bound.obligation)
    }

    /// Whether a formula can be negative as far as anyone knows: no guard speaks of it, and its terms cannot cancel.
    fn is_plainly_open(&self, formula: Expr, guards: Guards) -> bool {
        let Model { algebra, guards: tree, .. } = &self.model;
        // A guard helps only if it limits a term from the side that matters.
        let is_guarded = |term: &Term| {
            let is_like = |own: &Term| {
                own.coefficient.signum() == term.coefficient.signum()
                    && own.monomial.atoms().any(|atom| term.monomial.without(atom).is_some())
            };
            let limits = |guard: Expr| algebra.is_formula(guard) && algebra.terms(guard).iter().any(is_like);
            term.monomial.atoms().any(|atom| tree.about(guards, atom).any(|guard| limits(tree[guard].expr)))
        };
        // That a sum of arguments stays below the limit of its type is for the host to say.
        let is_type_limit = i128::from(formula.constant) > TYPE_LIMIT;
        self.model.leaves(formula).any(|leaf| self.is_unread_size(leaf))
            || (is_type_limit || self.model.is_plain(formula)) && !algebra.terms(formula).iter().any(is_guarded)
    }
}
