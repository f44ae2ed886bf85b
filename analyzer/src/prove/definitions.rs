//! Bounds on an atom from what it is: a quotient, a minimum, a choice and so on.

use smallvec::SmallVec;

use super::Prover;
use super::bounds::{Bound, Goal, TYPE_LIMIT};
use crate::algebra::{AtomKind, Expr, Interval, SMALL, Term, Traits, gcd};
use crate::ir::Value;
use crate::model::{Leaf, Obligation, Symbol};

/// How many sides of minima inside one another are tried.
const MAX_SIDES: usize = 6;
/// The most that a goal is multiplied by to be rid of a quotient.
const MAX_TIMES: i64 = 8;

impl Prover<'_> {
    pub(super) fn by_definition(&mut self, goal: Goal) -> Option<Bound> {
        let is_upward = goal.sign > 0;
        let defined = match self.model.algebra[goal.atom].kind {
            AtomKind::Leaf(Leaf::Builtin(id)) if is_upward => self
                .model
                .count_of(id)
                .and_then(|count| self.replaced_by(goal, Symbol { expr: count.expr.plus(-1)?, ..count })),
            AtomKind::Leaf(Leaf::Counter(header)) if is_upward => self.by_induction(goal, header),
            AtomKind::Quotient { of, by, .. } => self.by_quotient(goal, of, by),
            AtomKind::Remainder { .. } if is_upward && self.model.algebra.left_over(goal.atom).is_some() => {
                let all = self.model.all_trips(goal.atom).and_then(|trips| self.replaced_by(goal, trips));
                let by_end = self.by_end(goal);
                self.lesser(all, by_end)
            }
            AtomKind::Remainder { by, .. } if is_upward && by.as_constant().is_none() => {
                by.plus(-1).and_then(|last| self.replaced(goal, last))
            }
            AtomKind::Truncated { of, by, is_remainder } => self.by_truncated(goal, of, by, is_remainder),
            AtomKind::Min(a, b) | AtomKind::AtMost(a, b, _) if is_upward => self.by_either(goal, a, b),
            AtomKind::Max(a, b) if !is_upward => self.by_either(goal, a, b),
            AtomKind::Min(a, b) if a == b => self.replaced(goal, a),
            AtomKind::Min(a, b) | AtomKind::Max(a, b) => self.replaced(goal, a).and_then(|first| {
                let second = self.replaced(goal, b)?;
                self.greater(first, second)
            }),
            AtomKind::Wrapped { of, width, is_signed } => {
                self.by_unwrapping(goal, of, Interval::of_type(width, is_signed))
            }
            AtomKind::Leaf(Leaf::Choice(value)) => self.by_arms(goal, value),
            AtomKind::Leaf(Leaf::Carried { phi, .. })
                if is_upward && let Some(&start) = self.model.shrinking.get(&phi) =>
            {
                self.replaced_by(goal, start)
            }
            AtomKind::Leaf(Leaf::Carried { phi, is_signed }) if !self.model.shrinking.contains_key(&phi) => {
                match is_upward {
                    true => self.by_incoming(goal, phi, is_signed).or_else(|| self.by_invariant(goal, phi, is_signed)),
                    false => self.by_invariant(goal, phi, is_signed).or_else(|| self.by_incoming(goal, phi, is_signed)),
                }
            }
            _ => None,
        };
        // A definition is exact, but for one that is only a limit or that took a clause.
        let is_exact = !matches!(
            self.model.algebra[goal.atom].kind,
            AtomKind::Wrapped { .. }
                | AtomKind::Leaf(Leaf::Carried { .. })
                | AtomKind::Truncated { .. }
                | AtomKind::AtMost(..)
        );
        if defined.is_some() && is_exact {
            return defined;
        }
        let by_end = self.by_end(goal);
        self.lesser(by_end, defined)
    }

    /// Goes on from the end of the atom's own range.
    fn by_end(&mut self, goal: Goal) -> Option<Bound> {
        let atom = self.model.algebra[goal.atom];
        let end = Some(if goal.sign > 0 { atom.range.high } else { -atom.range.low })
            .filter(|&end| goal.aim.wants_number || end < if goal.sign > 0 { SMALL } else { TYPE_LIMIT })?;
        let bound = self.limited(goal, Expr::of(end.try_into().ok()?))?;
        let is_raw = atom.traits.contains(Traits::DATA)
            && end >= i8::MAX.into()
            && !matches!(atom.kind, AtomKind::Remainder { .. } | AtomKind::Min(..) | AtomKind::AtMost(..));
        let width = if is_raw { Obligation::DATA_WIDTH } else { Obligation::NONE };
        Some(self.resting_on(bound, width))
    }

    fn by_either(&mut self, goal: Goal, a: Expr, b: Expr) -> Option<Bound> {
        let algebra = &self.model.algebra;
        let mut sides: SmallVec<[Expr; 4]> = SmallVec::from_slice(&[a, b][..1 + usize::from(a != b)]);
        let cancels = |own: &Term| {
            let is_against = |other: &&Term| other.coefficient.signum() == -goal.sign * own.coefficient.signum();
            let shares = |other: &Term| {
                own.monomial.atoms().any(|atom| atom.is_varying() && other.monomial.without(atom).is_some())
            };
            algebra.terms(goal.rest).iter().filter(is_against).any(shares)
        };
        let is_shared = |side| algebra.terms(side).iter().any(cancels);
        let inner = |side| match algebra.kind(side).filter(|_| !is_shared(side))? {
            AtomKind::Min(a, b) if goal.sign > 0 => Some([a, b]),
            AtomKind::Max(a, b) if goal.sign < 0 => Some([a, b]),
            _ => None,
        };
        while let Some((index, [a, b])) =
            sides.iter().enumerate().find_map(|(index, &side)| Some((index, inner(side)?)))
            && sides.len() < MAX_SIDES
        {
            sides[index] = a;
            sides.extend((!sides.contains(&b)).then_some(b));
        }
        sides.sort_by_key(|&side| {
            (
                !is_shared(side),
                algebra.traits(side).contains(Traits::DATA),
                algebra.lead(side).map(|lead| algebra.order(lead)),
            )
        });
        // A side that grows in a loop or is loaded is what another is there to tame.
        let is_first_choice =
            |side| is_shared(side) || !algebra.traits(side).intersects(Traits::DATA | Traits::COUNTER);
        let unshared = sides.iter().position(|&side| !is_shared(side));
        let sides: SmallVec<[_; 4]> = sides
            .iter()
            .enumerate()
            .map(|(index, &side)| (side, !goal.aim.is_rough && (is_first_choice(side) || Some(index) == unshared)))
            .collect();
        let mut best: Option<Bound> = None;
        for (side, may_gain) in sides {
            if may_gain || best.is_none_or(|best| self.is_type_limit(best.formula)) {
                let bound = self.replaced(goal, side);
                best = self.lesser(best, bound);
            }
        }
        best
    }

    fn by_quotient(&mut self, goal: Goal, of: Expr, by: Expr) -> Option<Bound> {
        let algebra = &mut self.model.algebra;
        if !algebra.is_formula(by) || goal.aim.wants_number && by.as_constant().is_none() {
            let scaled = algebra.divide_exactly(goal.weight, by).filter(|&factor| algebra.range(factor).low >= 0);
            let next = scaled
                .map_or(Some((goal.weight, algebra.range(of).low >= 0)), |factor| Some((factor, true)))
                .filter(|pair| pair.1 && goal.sign > 0)?;
            let next = algebra.add_product(goal.rest, next.0, of)?;
            return self.upper(next, goal.guards, goal.aim);
        }
        // Bounding the dividend on its own keeps the rounding; putting it in keeps what it shares with the rest.
        let inner = match algebra.kind(of.without_constant()) {
            Some(AtomKind::Quotient { of, .. }) => of,
            _ => Expr::of(0),
        };
        let shares = algebra
            .atoms_of(of)
            .chain(algebra.atoms_of(inner))
            .any(|atom| algebra.mentions(goal.rest, atom) && (goal.aim.wants_number || atom.is_varying()));
        // Where the divisor does not go into the weight, the whole is multiplied by what is left of it.
        let times = by
            .as_constant()
            .filter(|&by| by <= MAX_TIMES)
            .map_or(1, |by| by / gcd(by, gcd(algebra.content(goal.weight), goal.weight.constant)));
        let together = shares
            .then(|| algebra.scale(goal.weight, times).and_then(|weight| algebra.divide_exactly(weight, by)))
            .flatten()
            .filter(|&factor| algebra.range(factor).low >= 0);
        let directed = algebra.scale(of, goal.sign)?;
        // `-(x / d)` is `(d - 1 - x) / d`.
        let directed = if goal.sign > 0 { directed } else { algebra.add(directed, by)?.plus(-1)? };
        let next = together.and_then(|factor| {
            algebra.scale(goal.rest, times).and_then(|rest| algebra.add_product(rest, factor, directed))
        });
        let is_all_cancelled = next.is_some_and(|next| algebra.is_formula(next)) && !goal.aim.wants_number;
        let together = next.and_then(|next| {
            let bound = self.upper(next, goal.guards, goal.aim)?;
            Some(Bound { formula: self.model.algebra.quotient(bound.formula, Expr::of(times))?, ..bound })
        });
        if is_all_cancelled {
            return together;
        }
        let apart =
            self.model.algebra.scale(of, goal.sign).and_then(|of| self.upper(of, goal.guards, goal.aim)).and_then(
                |dividend| {
                    let end = self.model.algebra.scale(dividend.formula, goal.sign)?;
                    let bound =
                        self.model.algebra.quotient(end, by).and_then(|quotient| self.replaced(goal, quotient))?;
                    Some(self.resting_on(bound, dividend.obligation))
                },
            );
        self.lesser(apart, together)
    }

    fn by_truncated(&mut self, goal: Goal, of: Expr, by: Expr, is_remainder: bool) -> Option<Bound> {
        let dividend = self.require(of, goal.guards);
        let divisor = self.require(by, goal.guards)?;
        let value = match (dividend, is_remainder) {
            (Some(_), true) => self.model.algebra.remainder(of, by, Obligation::NONE),
            (Some(_), false) => self.model.algebra.quotient(of, by),
            // What a negative dividend gives is not above zero.
            (None, _) if goal.sign < 0 => None,
            (None, true) => by.plus(-1),
            (None, false) => self
                .model
                .algebra
                .quotient(of, by)
                .and_then(|floor| self.model.algebra.extreme(floor, Expr::of(0), false)),
        }?;
        let bound = self.replaced(goal, value)?;
        let obligation = self.model.obligations.both(dividend.unwrap_or_default(), divisor);
        Some(self.resting_on(bound, obligation))
    }

    /// Wrapping cannot raise a value that is not below the type's range, nor lower one that is not above it.
    fn by_unwrapping(&mut self, goal: Goal, of: Expr, limits: Interval) -> Option<Bound> {
        let [low, high] = [limits.low, limits.high].map(|limit| limit.clamp(-(1 << 62), 1 << 62) as i64);
        let slack = if goal.sign > 0 { of.plus(-low) } else { self.model.algebra.sub(Expr::of(high), of) }?;
        let obligation = self.require(slack, goal.guards)?;
        let bound = self.replaced(goal, of)?;
        let obligation = self.model.obligations.no_wrap(obligation);
        Some(self.resting_on(bound, obligation))
    }

    fn by_arms(&mut self, goal: Goal, value: Value) -> Option<Bound> {
        let mut worst = None;
        for (arm, edge) in self.model.arms.get(&value)?.clone() {
            let next = self.model.algebra.substitute(goal.whole, goal.atom, arm)?;
            let next = self.model.on_edge(next, edge)?;
            let guards = self.model.with_edge(goal.guards, edge);
            let bound = self.upper(next, guards, goal.aim)?;
            worst = Some(worst.map_or(Some(bound), |worst| self.greater(worst, bound))?);
        }
        worst
    }
}
