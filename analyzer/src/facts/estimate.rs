//! Shows that a formula bounds an expression without writing the formula down, which is all that a verdict needs.
//!
//! Each atom has a rough bound of its own, and a kernel has far fewer atoms than sums of them.

use rustc_hash::FxHashMap;

use super::Facts;
use super::atom::{Atom, AtomId, Traits};
use super::bounds::ASTRONOMIC;
use super::guards::Guards;
use super::interval::Interval;
use super::needs::{Need, Node};
use super::polynomial::Expr;

/// What is known of a bound, where `needs` hold.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    /// The most that it is in any launch or, if that was asked for, what it is at the default constants.
    pub value: i128,
    pub needs: Need,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Launches {
    All,
    /// Only a tight estimate is of use here, so it goes by these guards.
    Usual(Guards),
}

/// By atom and by whether it is the upper one.
pub(super) type Limits = FxHashMap<(AtomId, bool, Launches), Option<Estimate>>;

impl Facts<'_> {
    /// An estimate of `sign * expr` from above.
    pub(super) fn estimate(&mut self, expr: Expr, sign: i64, launches: Launches) -> Option<Estimate> {
        let (mut sum, mut needs, mut weight) =
            (Interval::point(i128::from(expr.constant) * i128::from(sign)), Need::NOTHING, 0);
        for index in 0..self.algebra.terms(expr).len() {
            let term = self.algebra.terms(expr)[index];
            let (coefficient, algebra) = (term.coefficient * sign, &self.algebra);
            let is_varying = |atom: &AtomId| algebra[*atom].traits.contains(Traits::VARYING);
            // The sign of one factor would decide which end of another counts.
            let is_ambiguous = |atom: AtomId| {
                algebra[atom].range.low < 0
                    && term.monomial.without(atom).is_some_and(|others| others.atoms().any(|other| is_varying(&other)))
            };
            (!term.monomial.atoms().any(is_ambiguous)).then_some(())?;
            let mut product = Interval::point(coefficient);
            for atom in term.monomial.atoms() {
                let Atom { mut range, traits, .. } = self.algebra[atom];
                let is_varying = traits.contains(Traits::VARYING);
                let is_range_enough =
                    if is_varying { coefficient < 0 && range.low >= 0 } else { launches == Launches::All };
                if !is_range_enough {
                    let limit = self.limit(atom, coefficient > 0 || !is_varying, launches)?;
                    needs = self.ledger.both(needs, limit.needs);
                    range = match (is_varying, coefficient > 0) {
                        (false, _) => Interval::point(limit.value),
                        (true, true) => Interval::new(0, limit.value.clamp(0, range.high.max(0))),
                        (true, false) => Interval::new((-limit.value).clamp(range.low, 0), 0),
                    };
                }
                product = product * range;
            }
            (sum, weight) = (sum + product, weight + i128::from(coefficient.max(0)));
        }
        (weight < ASTRONOMIC).then_some(Estimate { value: sum.high, needs })
    }

    /// What it takes for `margin` not to be negative, if some clause would do it that the default constants meet.
    pub(super) fn usually_met(&mut self, margin: Expr, guards: Guards) -> Option<Need> {
        let estimate = self.estimate(margin, -1, Launches::Usual(guards)).filter(|estimate| estimate.value <= 0)?;
        Some(self.with_some_clause(estimate.needs))
    }

    pub(super) fn with_some_clause(&mut self, needs: Need) -> Need {
        let clause = self.ledger.need(Node::SomeClause);
        self.ledger.both(needs, clause)
    }

    /// An estimate of an atom or of its negative.
    fn limit(&mut self, atom: AtomId, is_upper: bool, launches: Launches) -> Option<Estimate> {
        let (guards, launches) = match launches {
            Launches::All => (Guards::NONE, launches),
            Launches::Usual(guards) => {
                let guards = self.as_far_as(guards, self.algebra.marks(atom).reach);
                (guards, Launches::Usual(guards))
            }
        };
        if let Some(&known) = self.limits.get(&(atom, is_upper, launches)) {
            return known;
        }
        self.limits.insert((atom, is_upper, launches), None);
        let limit = self.in_own_query(|facts| {
            let own = facts.algebra.of_atom(atom);
            let bound = facts
                .algebra
                .scale(own, if is_upper { 1 } else { -1 })
                .and_then(|own| facts.rough_bound(own, guards))?;
            let value = match launches {
                Launches::All => facts.algebra.range(bound.formula).high,
                Launches::Usual(_) => facts.default_value(bound.formula)?,
            };
            (!facts.is_astronomic(bound.formula)).then_some(())?;
            Some(Estimate { value, needs: facts.condensed(bound.needs, guards)? })
        });
        self.limits.insert((atom, is_upper, launches), limit);
        limit
    }
}
