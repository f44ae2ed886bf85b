//! Shows that a formula bounds an expression without writing the formula down, which is all that a verdict needs.
//!
//! Each atom has a rough bound of its own, and a kernel has far fewer atoms than sums of them.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Facts;
use super::atom::{Atom, AtomKind, SMALL, Traits};
use super::bounds::ASTRONOMIC;
use super::guards::Guards;
use super::interval::Interval;
use super::monomial::{AtomId, Term};
use super::needs::{Need, Node};
use super::polynomial::Expr;
use super::sums::SumId;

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

#[derive(Default)]
pub(super) struct Estimates {
    /// By atom and by whether it is the upper one.
    limits: FxHashMap<(AtomId, bool, Launches), Option<Estimate>>,
    /// Accesses in a row often differ only in a constant.
    last: Option<((SumId, bool, Launches), Estimate)>,
}

impl Facts<'_> {
    /// An estimate of `sign * expr` from above.
    pub(super) fn estimate(&mut self, expr: Expr, sign: i64, launches: Launches) -> Option<Estimate> {
        let key = (expr.sum, sign > 0, launches);
        let terms = match self.estimates.last {
            Some((last, estimate)) if last == key => estimate,
            _ => self.estimate_terms(expr, sign, launches)?,
        };
        self.estimates.last = Some((key, terms));
        Some(Estimate { value: terms.value + i128::from(expr.constant) * i128::from(sign), ..terms })
    }

    fn estimate_terms(&mut self, expr: Expr, sign: i64, launches: Launches) -> Option<Estimate> {
        let (mut sum, mut needs, mut weight) = (Interval::point(0), Need::NOTHING, 0);
        for index in 0..self.algebra.terms(expr).len() {
            let Term { monomial, coefficient } = self.algebra.terms(expr)[index];
            let coefficient = coefficient * sign;
            let mut product = Interval::point(coefficient);
            for atom in monomial.atoms() {
                let mut range = self.algebra[atom].range;
                // The sign of one factor would decide which end of another counts.
                if range.low < 0 && monomial.without(atom)?.atoms().any(AtomId::is_varying) {
                    return None;
                }
                let is_range_enough = match atom.is_varying() {
                    true => coefficient < 0 && range.low >= 0,
                    false => launches == Launches::All,
                };
                if !is_range_enough {
                    let limit = self.limit(atom, coefficient > 0 || !atom.is_varying(), launches)?;
                    needs = self.ledger.both(needs, limit.needs);
                    range = match (atom.is_varying(), coefficient > 0) {
                        (false, _) => Interval::point(limit.value),
                        (true, true) => Interval { low: 0, high: limit.value.min(range.high).max(0) },
                        (true, false) => Interval { low: (-limit.value).max(range.low).min(0), high: 0 },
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
        self.ledger.both(needs, Need::SOME_CLAUSE)
    }

    /// An estimate of an atom or of its negative.
    fn limit(&mut self, atom: AtomId, is_upper: bool, launches: Launches) -> Option<Estimate> {
        let launches = match launches {
            Launches::All if is_upper && self.has_own_limit(atom) => {
                return Some(Estimate { value: self.algebra[atom].range.high, needs: Need::NOTHING });
            }
            Launches::All => launches,
            Launches::Usual(guards) => Launches::Usual(self.as_far_as(guards, self.algebra.marks(atom).reach)),
        };
        let key = (atom, is_upper, launches);
        match self.estimates.limits.entry(key) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(in_progress) => in_progress.insert(None),
        };
        let limit = self.in_own_query(|facts| {
            let from_parts = is_upper.then(|| facts.limit_from_parts(atom, launches)).flatten();
            let guards = if let Launches::Usual(guards) = launches { guards } else { Guards::NONE };
            from_parts.or_else(|| facts.limit_from_bound(atom, is_upper, guards, launches))
        });
        self.estimates.limits.insert(key, limit);
        limit
    }

    /// Whether some formula is plainly above an atom, and can be as large as its range allows.
    fn has_own_limit(&self, atom: AtomId) -> bool {
        let Atom { kind, range, traits, .. } = &self.algebra[atom];
        match *kind {
            AtomKind::Builtin(_) => true,
            AtomKind::Remainder { by, .. } if by.as_constant().is_none() => self.algebra.is_formula(by),
            AtomKind::Remainder { .. } => range.high < SMALL,
            _ => range.high < SMALL && !traits.contains(Traits::DATA),
        }
    }

    /// An estimate of an atom from those of what it is made of, where no guard could give a better one.
    fn limit_from_parts(&mut self, atom: AtomId, launches: Launches) -> Option<Estimate> {
        let is_guarded = |guards| self.as_far_as(guards, self.algebra.marks(atom).own) != Guards::NONE;
        if matches!(launches, Launches::Usual(guards) if is_guarded(guards)) {
            return None;
        }
        let least = |facts: &Self, formula| match launches {
            _ if !facts.algebra.is_formula(formula) => None,
            Launches::All => Some(facts.algebra.range(formula).low),
            Launches::Usual(_) => facts.default_value(formula),
        };
        let exactly = |value| Estimate { value, needs: Need::NOTHING };
        match self.algebra[atom].kind {
            _ if !atom.is_varying() => least(self, self.algebra.of_atom(atom)).map(exactly),
            AtomKind::Quotient { of, by, .. } => {
                let (divisor, dividend) = (least(self, by)?, self.estimate(of, 1, launches)?);
                let value =
                    Interval::point(dividend.value).divided_by(Interval::new(divisor, self.algebra.range(by).high));
                Some(Estimate { value: value.high, ..dividend }).filter(|_| i128::from(of.constant) < ASTRONOMIC)
            }
            // A counter is at most one more than in the last iteration that went on.
            AtomKind::Counter(header) if launches == Launches::All => {
                let mut latches = self.kernel.cfg.latches(header);
                let (Some(latch), None) = (latches.next(), latches.next()) else { return None };
                let guards = self.guards_of_edge(latch, header);
                let before = self.limit_from_bound(atom, true, guards, launches)?;
                Some(Estimate { value: before.value.max(-1) + 1, ..before })
            }
            AtomKind::Remainder { by, .. } if launches != Launches::All && self.algebra.left_over(atom).is_none() => {
                least(self, by).map(|divisor| exactly(divisor - 1))
            }
            _ => None,
        }
    }

    fn limit_from_bound(
        &mut self,
        atom: AtomId,
        is_upper: bool,
        guards: Guards,
        launches: Launches,
    ) -> Option<Estimate> {
        let own = self.algebra.scale(self.algebra.of_atom(atom), if is_upper { 1 } else { -1 })?;
        let bound = self.rough_bound(own, guards).filter(|bound| !self.is_astronomic(bound.formula))?;
        let value = match launches {
            Launches::All => self.algebra.range(bound.formula).high,
            Launches::Usual(_) => self.default_value(bound.formula)?,
        };
        let needs = self.ledger.need(Node::Under(bound.needs, guards));
        Some(Estimate { value, needs: self.condensed(needs, guards)? })
    }
}
