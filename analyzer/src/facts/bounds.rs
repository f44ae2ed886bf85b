//! Upper bounds, by eliminating atoms with the guards and with their own definitions.

use smallvec::SmallVec;

use super::Facts;
use super::atom::{AtomKind, SMALL, Traits};
use super::guards::{GuardId, Guards};
use super::interval::Interval;
use super::monomial::{AtomId, Term};
use super::needs::{Need, Node};
use super::polynomial::{Expr, Terms};
use super::values::{MAX_DEPTH, Symbol};
use crate::ir::Builtin;

/// The steps that one bound may take.
pub(super) const QUERY_STEPS: u32 = 160;
/// One query inside another counts as this many calls, which keeps the stack small.
const QUERY_DEPTH: u32 = 12;
/// Under how many sets of guards a bound may run out of steps before it is not looked for again.
const MAX_ATTEMPTS: u8 = 2;
/// How many guards are tried for one atom.
const MAX_GUARDS: usize = 4;
/// A constant this large comes from the width of a type, and not from the program.
pub(super) const ASTRONOMIC: i128 = 1 << 29;

/// Where `needs` hold, a value is at most `formula`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bound {
    pub formula: Expr,
    pub needs: Need,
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

impl Facts<'_> {
    /// A formula that `expr` does not exceed.
    pub(super) fn upper_bound(&mut self, expr: Expr, guards: Guards) -> Option<Bound> {
        self.upper(expr, guards, FORMULA)
    }

    /// The same, with each term bounded on its own.
    pub(super) fn rough_bound(&mut self, expr: Expr, guards: Guards) -> Option<Bound> {
        self.upper(expr, guards, ROUGH)
    }

    /// An upper bound for a caller that takes the needs on trust.
    pub fn supposed_bound(&mut self, expr: Expr, guards: Guards) -> Option<Expr> {
        self.upper_bound(expr, guards).map(|bound| bound.formula)
    }

    pub(super) fn upper(&mut self, expr: Expr, guards: Guards, aim: Aim) -> Option<Bound> {
        // What the host can compute stays as it is, so that many accesses share one bound.
        let open = match aim.wants_number {
            true => expr.without_constant(),
            false => self.algebra.varying(expr),
        };
        let Some(lead) = self.algebra.lead(open) else { return Some(Bound { formula: expr, needs: Need::NOTHING }) };
        let (fixed, scale) = (self.algebra.sub(expr, open)?, self.algebra.content(open));
        let open = if scale == 1 { open } else { self.algebra.map(open, |coefficient| Some(coefficient / scale))? };
        let guards = self.relevant(guards, open);
        let bound = match self.bounds.get(&(open, guards, aim)) {
            Some(&known) => known,
            None => self.search(open, lead, guards, aim),
        }?;
        let formula = self.algebra.add_scaled(fixed, bound.formula, scale)?;
        Some(Bound { formula: self.algebra.simplified(formula), ..bound })
    }

    fn search(&mut self, open: Expr, lead: AtomId, guards: Guards, aim: Aim) -> Option<Bound> {
        let (key, is_outermost) = ((open, guards, aim), self.query_steps.is_none());
        if self.query_steps == Some(0) || self.steps_left == 0 || self.too_hard.get(&(open, aim)) >= Some(&MAX_ATTEMPTS)
        {
            return self.by_range(open, aim);
        }
        if let Some(stride) = self.free_stride(open).filter(|_| !aim.wants_number) {
            let found = self.by_stride(open, stride, guards, aim);
            self.bounds.extend((self.query_steps != Some(0)).then_some((key, found)));
            return found;
        }
        if aim.is_rough
            && self.algebra.terms(open).len() > 1
            && let Some(found) = self.by_terms(open, guards, aim)
        {
            return Some(found);
        }
        let steps = self.query_steps.unwrap_or(QUERY_STEPS);
        (self.query_steps, self.steps_left) = (Some(steps.saturating_sub(1)), self.steps_left.saturating_sub(1));
        // A search that comes back to its own question learns nothing there.
        self.bounds.insert(key, None);
        let found = self.eliminate(open, lead, guards, aim);
        let is_cut_short = self.query_steps == Some(0);
        let may_split = is_outermost && is_cut_short && self.algebra.terms(open).len() > 1;
        self.query_steps = self.query_steps.filter(|_| !is_outermost);
        let found =
            found.or_else(|| may_split.then(|| self.by_terms(open, guards, aim))?).or_else(|| self.by_range(open, aim));
        if is_outermost && is_cut_short && found.is_none() {
            *self.too_hard.entry((open, aim)).or_default() += 1;
        }
        if is_outermost || !is_cut_short {
            self.bounds.insert(key, found);
        } else {
            self.bounds.remove(&key);
        }
        found
    }

    /// Runs a search whose answer serves every query, and so must not depend on the steps that this one has left.
    pub(super) fn in_own_query<T>(&mut self, search: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let steps = self.query_steps.take();
        self.depth += QUERY_DEPTH;
        let found = (self.depth < MAX_DEPTH).then(|| search(self)).flatten();
        self.depth -= QUERY_DEPTH;
        self.query_steps = steps;
        found
    }

    fn free_stride(&self, expr: Expr) -> Option<AtomId> {
        let algebra = &self.algebra;
        let is_free = |&atom: &AtomId| {
            algebra[atom].traits & (Traits::FREE | Traits::VARYING) == Traits::FREE && algebra[atom].range.low >= 0
        };
        algebra.traits(expr).contains(Traits::FREE).then(|| algebra.atoms_of(expr).find(is_free))?
    }

    /// No guard can tie the index that a stride multiplies to the rest, so each has a bound of its own that many share.
    fn by_stride(&mut self, whole: Expr, stride: AtomId, guards: Guards, aim: Aim) -> Option<Bound> {
        let (index, rest) = self.algebra.split(whole, stride);
        let (index, rest) = (self.upper(index, guards, aim)?, self.upper(rest, guards, aim)?);
        let stride = self.algebra.of_atom(stride);
        let formula = self.algebra.add_product(rest.formula, index.formula, stride)?;
        Some(Bound { formula, needs: self.ledger.both(index.needs, rest.needs) })
    }

    /// Bounds each term on its own, which takes few steps and loses what the terms share.
    fn by_terms(&mut self, whole: Expr, guards: Guards, aim: Aim) -> Option<Bound> {
        let terms = Terms::from_slice(self.algebra.terms(whole));
        terms.into_iter().try_fold(Bound { formula: Expr::of(whole.constant), needs: Need::NOTHING }, |sum, term| {
            let bound = self.algebra.collect(&[term], 0).and_then(|term| self.upper(term, guards, aim))?;
            Some(Bound {
                formula: self.algebra.add(sum.formula, bound.formula)?,
                needs: self.ledger.both(sum.needs, bound.needs),
            })
        })
    }

    fn by_range(&mut self, expr: Expr, aim: Aim) -> Option<Bound> {
        let high = Some(self.algebra.range(expr).high).filter(|&high| aim.wants_number || high < SMALL)?;
        let needs =
            if self.algebra.traits(expr).contains(Traits::DATA) && high > 0 { Need::DATA_WIDTH } else { Need::NOTHING };
        Some(Bound { formula: Expr::of(high.try_into().ok()?), needs })
    }

    fn eliminate(&mut self, whole: Expr, atom: AtomId, guards: Guards, aim: Aim) -> Option<Bound> {
        if let Some(recombined) = self.recombined(whole, atom) {
            return self.upper(recombined.expr, guards, aim).map(|bound| self.needing(bound, recombined.needs, guards));
        }
        let (mut cofactor, mut rest) = self.algebra.split(whole, atom);
        let mut needs = Need::NOTHING;
        let negated = self.algebra.scale(cofactor, -1)?;
        let sign = match (self.is_usually_nonnegative(cofactor), self.is_usually_nonnegative(negated)) {
            (false, false) => {
                // The part that grows with the atom goes first, and the other stays for the next step.
                let growing = self
                    .algebra
                    .filter(cofactor, |algebra, term| algebra.term_range(term).low >= 0)
                    .plus(cofactor.constant.max(0))?;
                if growing == Expr::of(0) || self.algebra[atom].range.low < 0 {
                    needs = self.require(cofactor, guards)?;
                } else {
                    let (other, atom) = (self.algebra.sub(cofactor, growing)?, self.algebra.of_atom(atom));
                    (cofactor, rest) = (growing, self.algebra.add_product(rest, other, atom)?);
                }
                1
            }
            (is_growing, _) => {
                needs = self.require(if is_growing { cofactor } else { negated }, guards)?;
                if is_growing { 1 } else { -1 }
            }
        };
        let goal = Goal { whole, rest, weight: if sign > 0 { cofactor } else { negated }, sign, atom, guards, aim };

        let (mut best, mut is_final) = (None, false);
        for guard in self.usable_guards(goal) {
            let bound = self.by_guard(goal, guard);
            is_final |= bound.is_some_and(|bound| self.leaves_nothing_to_gain(goal, guard, bound));
            best = self.lesser(best, bound);
            if aim.is_rough && best.is_some_and(|best| !self.is_astronomic(best.formula)) {
                is_final = true;
                break;
            }
        }
        if !is_final {
            let bound = self.by_definition(goal);
            best = self.lesser(best, bound);
        }
        best.map(|bound| self.resting_on(bound, needs))
    }

    /// `by * (x / by) + x % by` is `x`, though the bounds of its parts do not show it.
    fn recombined(&mut self, whole: Expr, atom: AtomId) -> Option<Symbol> {
        let (AtomKind::Quotient { of, by, .. } | AtomKind::Remainder { of, by, .. }) = self.algebra[atom].kind else {
            return None;
        };
        let algebra = &mut self.algebra;
        let (quotient, dividend) = algebra.atoms_of(whole).find_map(|atom| match algebra[atom].kind {
            AtomKind::Quotient { of, by: divisor, .. } if divisor == by => Some((atom, of)),
            _ => None,
        })?;
        let (remainder, needs) = algebra.atoms_of(whole).find_map(|atom| match algebra[atom].kind {
            AtomKind::Remainder { of: own, by: divisor, needs } if divisor == by && (own == of || own == dividend) => {
                Some((atom, needs))
            }
            _ => None,
        })?;
        let own = algebra.remainder(dividend, by, needs)?;
        let (weight, rest) = algebra.split(whole, remainder);
        let (quotient_weight, rest) = algebra.split(rest, quotient);
        (algebra.as_atom(own) == Some(remainder) && algebra.mul(weight, by)? == quotient_weight).then_some(())?;
        Some(Symbol { expr: algebra.add_product(rest, weight, dividend)?, needs })
    }

    pub(super) fn resting_on(&mut self, bound: Bound, needs: Need) -> Bound {
        Bound { needs: self.ledger.both(bound.needs, needs), ..bound }
    }

    /// The same, for needs that are checked under `guards` wherever the bound is used.
    pub(super) fn needing(&mut self, bound: Bound, needs: Need, guards: Guards) -> Bound {
        let pinned = self.ledger.need(Node::Under(needs, guards));
        self.resting_on(bound, pinned)
    }

    /// The guards that limit the goal's atom in the direction that matters.
    fn usable_guards(&self, goal: Goal) -> SmallVec<[GuardId; MAX_GUARDS]> {
        let algebra = &self.algebra;
        let mut usable = SmallVec::<[GuardId; MAX_GUARDS]>::new();
        for id in self.guards.limiting(goal.guards, goal.atom, algebra.marks(goal.atom).own) {
            let guard = &self.guards[id];
            if guard.is_refuted || algebra.signature(guard.expr) & goal.atom.signature() == 0 {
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
                .find(|other| self.guards[**other].expr.without_constant() == guard.expr.without_constant())
            {
                Some(other) if guard.expr.constant < self.guards[*other].expr.constant => *other = id,
                None if !is_full => usable.push(id),
                // The shortest guards tend to be the plainest limits.
                None => {
                    let length = |guard: GuardId| algebra.length(self.guards[guard].expr);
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
        let guard = &self.guards[guard];
        self.algebra.lead(guard.expr) == Some(goal.atom)
            && !self.is_astronomic(bound.formula)
            && match self.algebra[goal.atom].kind {
                AtomKind::Builtin(Builtin::GroupId(_)) => goal.sign > 0 && self.setting.groups.is_none(),
                AtomKind::Counter(_) => goal.sign > 0 && guard.is_loop_test,
                _ => false,
            }
    }

    /// Whether `expr` grows with loaded data that no guard speaks of, so that looking for a bound is no use.
    pub(super) fn follows_raw_data(&self, expr: Expr, guards: Guards) -> bool {
        let algebra = &self.algebra;
        let is_raw = |atom: AtomId| {
            let is_unbounded = match algebra[atom].kind {
                _ if !algebra[atom].traits.contains(Traits::DATA | Traits::WILD) => false,
                AtomKind::Loaded { .. } | AtomKind::Opaque(_) => true,
                AtomKind::Wrapped { of, .. } | AtomKind::Quotient { of, .. } => self.follows_raw_data(of, guards),
                AtomKind::Truncated { of, is_remainder: false, .. } => self.follows_raw_data(of, guards),
                _ => false,
            };
            is_unbounded
                && !self.guards.about(guards, atom).any(|guard| algebra.mentions(self.guards[guard].expr, atom))
        };
        algebra.traits(expr).contains(Traits::DATA | Traits::WILD) && algebra.atoms_of(expr).any(is_raw)
    }

    pub(super) fn is_astronomic(&self, formula: Expr) -> bool {
        self.algebra.range(formula).low >= ASTRONOMIC
            || self.algebra.all_terms(formula).map(|term| i128::from(term.coefficient)).sum::<i128>() >= ASTRONOMIC
    }

    fn by_guard(&mut self, mut goal: Goal, id: GuardId) -> Option<Bound> {
        let guard = self.guards[id];
        goal.aim.detours -= u8::from(self.algebra.lead(guard.expr) != Some(goal.atom));
        // The guard says that `divisor * sign * atom <= limit`.
        let (cofactor, limit) = self.algebra.split(guard.expr, goal.atom);
        let divisor =
            self.algebra.scale(cofactor, -goal.sign).filter(|&divisor| !self.algebra.mentions(divisor, goal.atom))?;
        let rounds_down = divisor.as_constant().is_none()
            && self.algebra.is_formula(limit)
            && self.algebra.is_formula(divisor)
            && !goal.aim.wants_number;
        let exact = (!rounds_down).then(|| self.algebra.divide_exactly(goal.weight, divisor)).flatten();
        let bound = match exact.filter(|&factor| self.algebra.range(factor).low >= 0) {
            Some(factor) => self
                .algebra
                .add_product(goal.rest, factor, limit)
                .and_then(|next| self.upper(next, goal.guards, goal.aim))?,
            None => {
                // With a product of unknowns as its divisor, a guard limits the atom only if that is not zero.
                (!guard.is_assumed).then_some(())?;
                let is_positive = self
                    .algebra
                    .is_formula(divisor)
                    .then(|| self.require_formula(divisor.plus(-1)?, goal.guards))??;
                let bound = self.algebra.quotient(limit, divisor).and_then(|limit| self.limited(goal, limit))?;
                self.resting_on(bound, is_positive)
            }
        };
        let used = if guard.needs == Need::NOTHING { Need::NOTHING } else { self.ledger.need(Node::Guard(id)) };
        Some(self.resting_on(bound, used))
    }

    /// Goes on from `sign * atom <= limit`.
    pub(super) fn limited(&mut self, goal: Goal, limit: Expr) -> Option<Bound> {
        let next = self.algebra.add_product(goal.rest, goal.weight, limit)?;
        self.upper(next, goal.guards, goal.aim)
    }

    /// Goes on with `value` in the atom's place.
    pub(super) fn replaced(&mut self, goal: Goal, value: Expr) -> Option<Bound> {
        let limit = self.algebra.scale(value, goal.sign)?;
        self.limited(goal, limit)
    }

    pub(super) fn replaced_by(&mut self, goal: Goal, value: Symbol) -> Option<Bound> {
        self.replaced(goal, value.expr).map(|bound| self.needing(bound, value.needs, goal.guards))
    }

    /// The greater of two bounds, where the guards may show that it is the second.
    pub(super) fn greater_under(&mut self, a: Bound, b: Bound, guards: Guards) -> Option<Bound> {
        let proof = self.algebra.sub(b.formula, a.formula).and_then(|margin| self.prove(margin, guards));
        let Some(proof) = proof else { return self.greater(a, b) };
        let needs = self.ledger.both(a.needs, b.needs);
        Some(Bound { formula: b.formula, needs: self.ledger.both(needs, proof) })
    }

    pub(super) fn greater(&mut self, a: Bound, b: Bound) -> Option<Bound> {
        Some(Bound {
            formula: self.algebra.factored_extreme(a.formula, b.formula, false)?,
            needs: self.ledger.both(a.needs, b.needs),
        })
    }

    pub(super) fn lesser(&mut self, a: Option<Bound>, b: Option<Bound>) -> Option<Bound> {
        let (Some(a), Some(b)) = (a, b) else { return a.or(b) };
        let difference =
            self.algebra.sub(a.formula, b.formula).map_or(Interval::ANY, |difference| self.algebra.range(difference));
        let prefers_a = match (difference.low, difference.high) {
            (0, 0) => a.needs <= b.needs,
            (_, ..=0) => true,
            (0.., _) => false,
            _ if self.is_astronomic(a.formula) || self.is_astronomic(b.formula) => self.is_astronomic(b.formula),
            _ if self.makes_redundant(a.formula, b.formula) => true,
            _ if self.makes_redundant(b.formula, a.formula) => false,
            _ => match self.algebra.factored_extreme(a.formula, b.formula, true) {
                Some(formula) => return Some(Bound { formula, needs: self.ledger.both(a.needs, b.needs) }),
                None => true,
            },
        };
        Some(if prefers_a { a } else { b })
    }
}
