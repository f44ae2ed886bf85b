//! Upper bounds, by eliminating atoms with the guards and with their own definitions.

use smallvec::SmallVec;

use super::Prover;
use crate::algebra::{AtomId, AtomKind, Expr, Interval, SMALL, Term, Terms, Traits};
use crate::ir::Builtin;
use crate::model::{GuardId, Guards, Leaf, Obligation, Symbol};

/// How many guards are tried for one atom.
const MAX_GUARDS: usize = 4;
/// A constant this large comes from the width of a type, and not from the program.
pub(super) const TYPE_LIMIT: i128 = 1 << 29;

/// Where `obligation` holds, a value is at most `formula`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bound {
    pub formula: Expr,
    pub obligation: Obligation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Aim {
    /// Whether to go on past a formula, to a number.
    pub wants_number: bool,
    /// Whether any bound will do, so that each term is bounded on its own and by the first means that works.
    pub is_rough: bool,
    /// How often a guard may still bring back an atom that is later than the one it eliminates.
    detours: u8,
}

const FORMULA: Aim = Aim { wants_number: false, is_rough: false, detours: 1 };
pub(super) const NUMBER: Aim = Aim { wants_number: true, ..FORMULA };
const ROUGH: Aim = Aim { is_rough: true, detours: 0, ..FORMULA };

/// `whole = rest + weight * sign * atom`, where the weight is not negative.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    pub whole: Expr,
    pub rest: Expr,
    pub weight: Expr,
    pub sign: i64,
    pub atom: AtomId,
    pub guards: Guards,
    pub aim: Aim,
}

impl Prover<'_> {
    /// A formula that `expr` does not exceed.
    pub(super) fn upper_bound(&mut self, expr: Expr, guards: Guards) -> Option<Bound> {
        self.upper(expr, guards, FORMULA)
    }

    /// The same, with each term bounded on its own.
    pub(super) fn rough_bound(&mut self, expr: Expr, guards: Guards) -> Option<Bound> {
        self.upper(expr, guards, ROUGH)
    }

    /// Whether ranges and definitions show that a formula is not negative in any launch.
    pub fn is_never_negative(&mut self, formula: Expr) -> bool {
        let bound = self.model.algebra.scale(formula, -1).and_then(|negated| self.upper(negated, Guards::NONE, NUMBER));
        bound.is_some_and(|bound| bound.formula.constant <= 0 && bound.obligation == Obligation::NONE)
    }

    /// An upper bound for a caller that takes the obligations on trust.
    pub fn supposed_bound(&mut self, expr: Expr, guards: Guards) -> Option<Expr> {
        self.upper_bound(expr, guards).map(|bound| bound.formula)
    }

    pub(super) fn upper(&mut self, expr: Expr, guards: Guards, aim: Aim) -> Option<Bound> {
        // What the host can compute stays as it is, so that many accesses share one bound.
        let open = match aim.wants_number {
            true => expr.without_constant(),
            false => self.model.algebra.varying(expr),
        };
        let Some(lead) = self.model.algebra.lead(open) else {
            return Some(Bound { formula: expr, obligation: Obligation::NONE });
        };
        let fixed = self.model.algebra.sub(expr, open)?;
        let scale = self.model.algebra.content(open);
        let open =
            if scale == 1 { open } else { self.model.algebra.map(open, |coefficient| Some(coefficient / scale))? };
        let guards = self.model.relevant(guards, open);
        let bound = self.traced(open, |this| this.search(open, lead, guards, aim))?;
        let formula = self.model.algebra.add_scaled(fixed, bound.formula, scale)?;
        Some(Bound { formula: self.model.algebra.simplified(formula), ..bound })
    }

    fn search(&mut self, open: Expr, lead: AtomId, guards: Guards, aim: Aim) -> Option<Bound> {
        let is_sum = self.model.algebra.terms(open).len() > 1;
        let search = |this: &mut Self| {
            if let Some(stride) = this.free_stride(open).filter(|_| !aim.wants_number) {
                return this.by_stride(open, stride, guards, aim);
            }
            let rough = if aim.is_rough && is_sum { this.by_terms(open, guards, aim) } else { None };
            rough.or_else(|| this.eliminate(open, lead, guards, aim))
        };
        let fall_back = |this: &mut Self, is_cut_short: bool| {
            let by_terms = if is_cut_short && is_sum { this.by_terms(open, guards, aim) } else { None };
            by_terms.or_else(|| this.by_range(open, aim))
        };
        self.ask((open, guards, aim), search, fall_back)
    }

    fn free_stride(&self, expr: Expr) -> Option<AtomId> {
        let algebra = &self.model.algebra;
        let is_free = |&atom: &AtomId| {
            algebra[atom].traits & (Traits::STRIDE | Traits::VARYING) == Traits::STRIDE && algebra[atom].range.low >= 0
        };
        algebra.traits(expr).contains(Traits::STRIDE).then(|| algebra.atoms_of(expr).find(is_free))?
    }

    /// No guard can tie the index that a stride multiplies to the rest, so each has a bound of its own that many share.
    fn by_stride(&mut self, whole: Expr, stride: AtomId, guards: Guards, aim: Aim) -> Option<Bound> {
        let (index, rest) = self.model.algebra.split(whole, stride);
        let index = self.upper(index, guards, aim)?;
        let rest = self.upper(rest, guards, aim)?;
        let stride = self.model.algebra.of_atom(stride);
        let formula = self.model.algebra.add_product(rest.formula, index.formula, stride)?;
        Some(Bound { formula, obligation: self.model.obligations.both(index.obligation, rest.obligation) })
    }

    /// Bounds each term on its own, which takes few steps and loses what the terms share.
    fn by_terms(&mut self, whole: Expr, guards: Guards, aim: Aim) -> Option<Bound> {
        let terms = Terms::from_slice(self.model.algebra.terms(whole));
        terms.into_iter().try_fold(
            Bound { formula: Expr::of(whole.constant), obligation: Obligation::NONE },
            |sum, term| {
                let bound = self.model.algebra.collect(&[term], 0).and_then(|term| self.upper(term, guards, aim))?;
                Some(Bound {
                    formula: self.model.algebra.add(sum.formula, bound.formula)?,
                    obligation: self.model.obligations.both(sum.obligation, bound.obligation),
                })
            },
        )
    }

    fn by_range(&mut self, expr: Expr, aim: Aim) -> Option<Bound> {
        let high = Some(self.model.algebra.range(expr).high).filter(|&high| aim.wants_number || high < SMALL)?;
        let obligation = if self.model.algebra.traits(expr).contains(Traits::DATA) && high > 0 {
            Obligation::DATA_WIDTH
        } else {
            Obligation::NONE
        };
        Some(Bound { formula: Expr::of(high.try_into().ok()?), obligation })
    }

    fn eliminate(&mut self, whole: Expr, atom: AtomId, guards: Guards, aim: Aim) -> Option<Bound> {
        if let Some(recombined) = self.recombined(whole, atom) {
            return self
                .upper(recombined.expr, guards, aim)
                .map(|bound| self.resting_under(bound, recombined.obligation, guards));
        }
        let (mut cofactor, mut rest) = self.model.algebra.split(whole, atom);
        let mut obligation = Obligation::NONE;
        let negated = self.model.algebra.scale(cofactor, -1)?;
        let sign = match (self.model.is_usually_nonnegative(cofactor), self.model.is_usually_nonnegative(negated)) {
            (false, false) => {
                // The part that grows with the atom goes first, and the other stays for the next step.
                let growing = self
                    .model
                    .algebra
                    .filter(cofactor, |algebra, term| algebra.term_range(term).low >= 0)
                    .plus(cofactor.constant.max(0))?;
                if growing == Expr::of(0) || self.model.algebra[atom].range.low < 0 {
                    obligation = self.require(cofactor, guards)?;
                } else {
                    let other = self.model.algebra.sub(cofactor, growing)?;
                    let atom = self.model.algebra.of_atom(atom);
                    (cofactor, rest) = (growing, self.model.algebra.add_product(rest, other, atom)?);
                }
                1
            }
            (is_growing, _) => {
                obligation = self.require(if is_growing { cofactor } else { negated }, guards)?;
                if is_growing { 1 } else { -1 }
            }
        };
        let goal = Goal { whole, rest, weight: if sign > 0 { cofactor } else { negated }, sign, atom, guards, aim };

        let mut best = None;
        let mut is_final = false;
        for guard in self.usable_guards(goal) {
            let bound = self.by_guard(goal, guard);
            is_final |= bound.is_some_and(|bound| self.leaves_nothing_to_gain(goal, guard, bound));
            best = self.lesser(best, bound);
            if aim.is_rough && best.is_some_and(|best| !self.is_type_limit(best.formula)) {
                is_final = true;
                break;
            }
        }
        if !is_final {
            let bound = self.by_definition(goal);
            best = self.lesser(best, bound);
        }
        best.map(|bound| self.resting_on(bound, obligation))
    }

    /// `by * (x / by) + x % by` is `x`, though the bounds of its parts do not show it.
    fn recombined(&mut self, whole: Expr, atom: AtomId) -> Option<Symbol> {
        let (AtomKind::Quotient { of, by, .. } | AtomKind::Remainder { of, by, .. }) = self.model.algebra[atom].kind
        else {
            return None;
        };
        let algebra = &mut self.model.algebra;
        let (quotient, dividend) = algebra.atoms_of(whole).find_map(|atom| match algebra[atom].kind {
            AtomKind::Quotient { of, by: divisor, .. } if divisor == by => Some((atom, of)),
            _ => None,
        })?;
        let (remainder, obligation) = algebra.atoms_of(whole).find_map(|atom| match algebra[atom].kind {
            AtomKind::Remainder { of: own, by: divisor, premise: obligation }
                if divisor == by && (own == of || own == dividend) =>
            {
                Some((atom, obligation))
            }
            _ => None,
        })?;
        let own = algebra.remainder(dividend, by, obligation)?;
        let (weight, rest) = algebra.split(whole, remainder);
        let (quotient_weight, rest) = algebra.split(rest, quotient);
        if algebra.as_atom(own) != Some(remainder) || algebra.mul(weight, by)? != quotient_weight {
            return None;
        }
        Some(Symbol { expr: algebra.add_product(rest, weight, dividend)?, obligation })
    }

    pub(super) fn resting_on(&mut self, bound: Bound, obligation: Obligation) -> Bound {
        Bound { obligation: self.model.obligations.both(bound.obligation, obligation), ..bound }
    }

    /// The same, for an obligation that is checked under `guards` wherever the bound is used.
    pub(super) fn resting_under(&mut self, bound: Bound, obligation: Obligation, guards: Guards) -> Bound {
        let pinned = self.model.obligations.under(obligation, guards);
        self.resting_on(bound, pinned)
    }

    /// The guards that limit the goal's atom in the direction that matters.
    fn usable_guards(&self, goal: Goal) -> SmallVec<[GuardId; MAX_GUARDS]> {
        let algebra = &self.model.algebra;
        let mut usable = SmallVec::<[GuardId; MAX_GUARDS]>::new();
        for id in self.model.guards.limiting(goal.guards, goal.atom, algebra.marks(goal.atom).own) {
            let guard = &self.model.guards[id];
            if !self.is_usable(id) || algebra.signature(guard.expr) & goal.atom.signature() == 0 {
                continue;
            }
            let terms = || algebra.terms(guard.expr).iter();
            let mut own = terms().filter(|term| term.monomial.without(goal.atom).is_some()).peekable();
            let limits = own.peek().is_some() && own.all(|term| term.coefficient.signum() == -goal.sign);
            // A later atom helps only if it stands on the other side, as `s` does in `t < s`.
            let is_later =
                |term: &&Term| term.monomial.atoms().any(|atom| algebra.order(atom) > algebra.order(goal.atom));
            let is_detour = algebra.lead(guard.expr) != Some(goal.atom);
            if !limits
                || is_detour
                    && (goal.aim.detours == 0
                        || guard.is_loop_exit
                        || terms().filter(is_later).any(|term| term.coefficient.signum() == -goal.sign))
            {
                continue;
            }
            let is_full = usable.len() == MAX_GUARDS;
            match usable
                .iter_mut()
                .find(|other| self.model.guards[**other].expr.without_constant() == guard.expr.without_constant())
            {
                Some(other) if guard.expr.constant < self.model.guards[*other].expr.constant => *other = id,
                None if !is_full => usable.push(id),
                // The shortest guards tend to be the plainest limits.
                None => {
                    let length = |guard: GuardId| algebra.length(self.model.guards[guard].expr);
                    let longest = usable.iter_mut().max_by_key(|other| length(**other));
                    longest
                        .into_iter()
                        .filter(|longest| length(**longest) > length(id))
                        .for_each(|longest| *longest = id);
                }
                _ => {}
            }
        }
        usable
    }

    /// A kernel that guards its index does not depend on the grid, and a loop's test is what ends it.
    fn leaves_nothing_to_gain(&self, goal: Goal, guard: GuardId, bound: Bound) -> bool {
        let guard = &self.model.guards[guard];
        self.model.algebra.lead(guard.expr) == Some(goal.atom)
            && !self.is_type_limit(bound.formula)
            && match self.model.algebra[goal.atom].kind {
                AtomKind::Leaf(Leaf::Builtin(Builtin::GroupId(_))) => goal.sign > 0 && self.setting.groups.is_none(),
                AtomKind::Leaf(Leaf::Counter(_)) => goal.sign > 0 && guard.is_loop_test,
                _ => false,
            }
    }

    /// Whether `expr` grows with loaded data that no guard speaks of, so that looking for a bound is no use.
    pub(super) fn follows_raw_data(&self, expr: Expr, guards: Guards) -> bool {
        let algebra = &self.model.algebra;
        let is_raw = |atom: AtomId| {
            let is_unbounded = match algebra[atom].kind {
                _ if !algebra[atom].traits.contains(Traits::DATA | Traits::FULL_RANGE) => false,
                AtomKind::Leaf(Leaf::Loaded { .. }) | AtomKind::Leaf(Leaf::Opaque(_)) => true,
                AtomKind::Wrapped { of, .. } | AtomKind::Quotient { of, .. } => self.follows_raw_data(of, guards),
                AtomKind::Truncated { of, is_remainder: false, .. } => self.follows_raw_data(of, guards),
                _ => false,
            };
            is_unbounded
                && !self
                    .model
                    .guards
                    .about(guards, atom)
                    .any(|guard| algebra.mentions(self.model.guards[guard].expr, atom))
        };
        algebra.traits(expr).contains(Traits::DATA | Traits::FULL_RANGE) && algebra.atoms_of(expr).any(is_raw)
    }

    pub(super) fn is_type_limit(&self, formula: Expr) -> bool {
        self.model.algebra.range(formula).low >= TYPE_LIMIT
            || self.model.algebra.all_terms(formula).map(|term| i128::from(term.coefficient)).sum::<i128>()
                >= TYPE_LIMIT
    }

    fn by_guard(&mut self, mut goal: Goal, id: GuardId) -> Option<Bound> {
        let guard = self.model.guards[id];
        goal.aim.detours -= u8::from(self.model.algebra.lead(guard.expr) != Some(goal.atom));
        // The guard says that `divisor * sign * atom <= limit`.
        let (cofactor, limit) = self.model.algebra.split(guard.expr, goal.atom);
        let divisor = self
            .model
            .algebra
            .scale(cofactor, -goal.sign)
            .filter(|&divisor| !self.model.algebra.mentions(divisor, goal.atom))?;
        let rounds_down = divisor.as_constant().is_none()
            && self.model.algebra.is_formula(limit)
            && self.model.algebra.is_formula(divisor)
            && !goal.aim.wants_number;
        let exact = (!rounds_down).then(|| self.model.algebra.divide_exactly(goal.weight, divisor)).flatten();
        let bound = match exact.filter(|&factor| self.model.algebra.range(factor).low >= 0) {
            Some(factor) => self
                .model
                .algebra
                .add_product(goal.rest, factor, limit)
                .and_then(|next| self.upper(next, goal.guards, goal.aim))?,
            None => {
                // With a product of unknowns as its divisor, a guard limits the atom only if that is not zero.
                if guard.is_assumed {
                    return None;
                }
                let is_positive = self
                    .model
                    .algebra
                    .is_formula(divisor)
                    .then(|| self.require_formula(divisor.plus(-1)?, goal.guards))??;
                let bound = self.model.algebra.quotient(limit, divisor).and_then(|limit| self.limited(goal, limit))?;
                self.resting_on(bound, is_positive)
            }
        };
        let used =
            if guard.obligation == Obligation::NONE { Obligation::NONE } else { self.model.obligations.guard(id) };
        Some(self.resting_on(bound, used))
    }

    /// Goes on from `sign * atom <= limit`.
    pub(super) fn limited(&mut self, goal: Goal, limit: Expr) -> Option<Bound> {
        let next = self.model.algebra.add_product(goal.rest, goal.weight, limit)?;
        self.upper(next, goal.guards, goal.aim)
    }

    /// Goes on with `value` in the atom's place.
    pub(super) fn replaced(&mut self, goal: Goal, value: Expr) -> Option<Bound> {
        let limit = self.model.algebra.scale(value, goal.sign)?;
        self.limited(goal, limit)
    }

    pub(super) fn replaced_by(&mut self, goal: Goal, value: Symbol) -> Option<Bound> {
        self.replaced(goal, value.expr).map(|bound| self.resting_under(bound, value.obligation, goal.guards))
    }

    /// The greater of two bounds, where the guards may show that it is the second.
    pub(super) fn greater_under(&mut self, a: Bound, b: Bound, guards: Guards) -> Option<Bound> {
        let proof = self.model.algebra.sub(b.formula, a.formula).and_then(|slack| self.show(slack, guards));
        let Some(proof) = proof else { return self.greater(a, b) };
        let obligation = self.model.obligations.both(a.obligation, b.obligation);
        Some(Bound { formula: b.formula, obligation: self.model.obligations.both(obligation, proof) })
    }

    pub(super) fn greater(&mut self, a: Bound, b: Bound) -> Option<Bound> {
        Some(Bound {
            formula: self.model.algebra.factored_extreme(a.formula, b.formula, false)?,
            obligation: self.model.obligations.both(a.obligation, b.obligation),
        })
    }

    pub(super) fn lesser(&mut self, a: Option<Bound>, b: Option<Bound>) -> Option<Bound> {
        let (Some(a), Some(b)) = (a, b) else { return a.or(b) };
        let difference = self
            .model
            .algebra
            .sub(a.formula, b.formula)
            .map_or(Interval::ANY, |difference| self.model.algebra.range(difference));
        let prefers_a = match (difference.low, difference.high) {
            (0, 0) => b.obligation != Obligation::NONE,
            (_, ..=0) => true,
            (0.., _) => false,
            _ if self.is_type_limit(a.formula) || self.is_type_limit(b.formula) => self.is_type_limit(b.formula),
            _ if self.makes_redundant(a.formula, b.formula) => true,
            _ if self.makes_redundant(b.formula, a.formula) => false,
            _ => match self.model.algebra.factored_extreme(a.formula, b.formula, true) {
                Some(formula) => {
                    return Some(Bound {
                        formula,
                        obligation: self.model.obligations.both(a.obligation, b.obligation),
                    });
                }
                None => true,
            },
        };
        Some(if prefers_a { a } else { b })
    }
}
