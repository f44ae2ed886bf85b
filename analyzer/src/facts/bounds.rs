//! Upper bounds, by eliminating atoms with the guards and with their own definitions.

use smallvec::SmallVec;

use super::atom::{AtomId, AtomKind, SMALL, Traits};
use super::estimate::Launches;
use super::guards::{GuardId, Guards};
use super::interval::Interval;
use super::needs::{Condition, Need, Node};
use super::polynomial::{Expr, Term, Terms};
use super::values::{MAX_DEPTH, Symbol};
use super::{Facts, Purpose};
use crate::ir::{Builtin, Value};

/// The steps that one bound may take.
const QUERY_STEPS: u32 = 160;
/// The steps for a proof that only spares a clause.
const SPARING_STEPS: u32 = 12;
/// One query inside another counts as this many calls, which keeps the stack small.
const QUERY_DEPTH: u32 = 12;
/// Under how many sets of guards a bound may run out of steps before it is not looked for again.
const MAX_ATTEMPTS: u8 = 2;
/// How many guards are tried for one atom.
const MAX_GUARDS: usize = 4;
/// How many sides of minima inside one another are tried.
const MAX_SIDES: usize = 6;
/// The most that a goal is multiplied by to be rid of a quotient.
const MAX_TIMES: i64 = 8;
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
    wants_number: bool,
    /// Whether any bound will do, so that each term is bounded on its own and by the first means that works.
    is_rough: bool,
    /// How often a guard may still bring back an atom that is later than the one it eliminates.
    detours: u8,
}

const FORMULA: Aim = Aim { wants_number: false, is_rough: false, detours: 1 };
const NUMBER: Aim = Aim { wants_number: true, ..FORMULA };
const ROUGH: Aim = Aim { is_rough: true, detours: 0, ..FORMULA };

/// `whole = rest + weight * sign * atom`, where the weight is not negative.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    pub whole: Expr,
    rest: Expr,
    weight: Expr,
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

    /// The same, for a caller that takes the needs on trust.
    pub fn supposed_bound(&mut self, expr: Expr, guards: Guards) -> Option<Expr> {
        self.upper_bound(expr, guards).map(|bound| bound.formula)
    }

    /// What it takes for `expr` not to be negative: a proof, or one that rests on a clause.
    pub(super) fn require(&mut self, expr: Expr, guards: Guards) -> Option<Need> {
        self.require_directly(expr, guards).or_else(|| self.invariant(expr))
    }

    /// That a value stays far from the limit of its type needs no tight bound, and rough ones are widely shared.
    fn require_roughly(&mut self, margin: Expr, guards: Guards) -> Option<Need> {
        let is_sum = || self.algebra.terms(margin).iter().all(|term| term.coefficient > 0);
        if self.purpose == Purpose::Verdicts
            && margin.constant >= 0
            && self.algebra.range(margin).low < 0
            && is_sum()
            && let Some(estimate) = self.estimate(margin, -1, Launches::All).filter(|estimate| estimate.value <= 0)
        {
            return Some(estimate.needs);
        }
        (i128::from(margin.constant) >= ASTRONOMIC && self.algebra.range(margin).low < 0).then_some(())?;
        if self.purpose == Purpose::Verdicts
            && let Some(estimate) = self.estimate(margin, -1, Launches::All)
        {
            return Some(if estimate.value <= 0 { estimate.needs } else { self.with_some_clause(estimate.needs) });
        }
        let sum = self.algebra.scale(margin, -1)?;
        let bound = self.rough_bound(sum, guards)?;
        let margin =
            self.algebra.scale(bound.formula, -1).filter(|margin| i128::from(margin.constant) >= ASTRONOMIC)?;
        let need = self.require_formula(margin, guards)?;
        Some(self.ledger.both(bound.needs, need))
    }

    /// The same, without an induction on the whole.
    pub(super) fn require_directly(&mut self, expr: Expr, guards: Guards) -> Option<Need> {
        let closely = |facts: &mut Self| facts.nonnegative(expr, guards, Self::require_side_condition);
        match self.purpose {
            Purpose::Verdicts => self.require_roughly(expr, guards).or_else(|| closely(self)),
            Purpose::Contract => closely(self).or_else(|| self.require_roughly(expr, guards)),
        }
    }

    /// A clause on the lesser of two formulas is one on each, and none may rule out ordinary launches.
    fn require_side_condition(&mut self, margin: Expr, guards: Guards) -> Option<Need> {
        match self.algebra.both_sides(margin).filter(|_| self.algebra.range(margin).low < 0) {
            Some([a, b]) => {
                let (a, b) = (self.require_side_condition(a, guards)?, self.require_side_condition(b, guards)?);
                Some(self.ledger.both(a, b))
            }
            None if self.is_ordinarily_negative(margin) => self.prove(margin, guards),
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
        let is_size =
            |atom: AtomId| matches!(algebra[atom].kind, AtomKind::Size(object) if !self.read_sizes.contains(&object));
        let is_plain = |atom: AtomId| matches!(algebra[atom].kind, AtomKind::Given(_) | AtomKind::Builtin(_));
        // That a sum of arguments stays below the limit of its type is for the host to say.
        let is_type_limit = i128::from(formula.constant) > ASTRONOMIC;
        algebra.atoms_of(formula).any(is_size)
            || (is_type_limit || algebra.atoms_of(formula).all(is_plain))
                && !algebra.terms(formula).iter().any(is_guarded)
    }

    pub(super) fn upper(&mut self, expr: Expr, guards: Guards, aim: Aim) -> Option<Bound> {
        // What the host can compute stays as it is, so that many accesses share one bound.
        let open = match aim.wants_number {
            true => expr.without_constant(),
            false => self.algebra.filter(expr, |algebra, term| algebra.term_traits(term).contains(Traits::VARYING)),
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
        (self.query_steps, self.steps_left) = (Some(steps - 1), self.steps_left - 1);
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

    /// Where the whole takes too many steps, each term gets as many for itself. What the terms share is lost.
    fn by_terms(&mut self, whole: Expr, guards: Guards, aim: Aim) -> Option<Bound> {
        let terms = Terms::from_slice(self.algebra.terms(whole));
        terms.into_iter().try_fold(Bound { formula: Expr::of(whole.constant), needs: Need::NOTHING }, |sum, term| {
            let bound =
                self.algebra.collect(Terms::from_slice(&[term]), 0).and_then(|term| self.upper(term, guards, aim))?;
            Some(Bound {
                formula: self.algebra.add(sum.formula, bound.formula)?,
                needs: self.ledger.both(sum.needs, bound.needs),
            })
        })
    }

    fn by_range(&mut self, expr: Expr, aim: Aim) -> Option<Bound> {
        let high = Some(self.algebra.range(expr).high).filter(|&high| aim.wants_number || high < SMALL)?;
        let needs = if self.algebra.traits(expr).contains(Traits::DATA) && high > 0 {
            self.ledger.need(Node::DataWidth)
        } else {
            Need::NOTHING
        };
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
        best.map(|bound| Bound { needs: self.ledger.both(bound.needs, needs), ..bound })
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

    pub(super) fn needing(&mut self, bound: Bound, needs: Need, guards: Guards) -> Bound {
        let pinned = self.ledger.need(Node::Under(needs, guards));
        Bound { needs: self.ledger.both(bound.needs, pinned), ..bound }
    }

    /// The guards that limit the goal's atom in the direction that matters.
    fn usable_guards(&self, goal: Goal) -> SmallVec<[GuardId; MAX_GUARDS]> {
        let algebra = &self.algebra;
        let mut usable = SmallVec::<[GuardId; MAX_GUARDS]>::new();
        for id in self.guards.about(goal.guards, goal.atom) {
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
                Bound { needs: self.ledger.both(bound.needs, is_positive), ..bound }
            }
        };
        let used = if guard.needs == Need::NOTHING { Need::NOTHING } else { self.ledger.need(Node::Guard(id)) };
        Some(Bound { needs: self.ledger.both(bound.needs, used), ..bound })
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

    fn replaced_by(&mut self, goal: Goal, value: Symbol) -> Option<Bound> {
        self.replaced(goal, value.expr).map(|bound| self.needing(bound, value.needs, goal.guards))
    }

    /// Goes on from the end of the atom's own range.
    fn by_end(&mut self, goal: Goal) -> Option<Bound> {
        let atom = self.algebra[goal.atom];
        let end = Some(if goal.sign > 0 { atom.range.high } else { -atom.range.low })
            .filter(|&end| goal.aim.wants_number || end < if goal.sign > 0 { SMALL } else { ASTRONOMIC })?;
        let bound = self.limited(goal, Expr::of(end.try_into().ok()?))?;
        let is_raw = atom.traits.contains(Traits::DATA)
            && end >= 127
            && !matches!(atom.kind, AtomKind::Remainder { .. } | AtomKind::Min(..) | AtomKind::AtMost(..));
        let width = if is_raw { self.ledger.need(Node::DataWidth) } else { Need::NOTHING };
        Some(Bound { needs: self.ledger.both(bound.needs, width), ..bound })
    }

    fn by_definition(&mut self, goal: Goal) -> Option<Bound> {
        let is_upward = goal.sign > 0;
        let defined = match self.algebra[goal.atom].kind {
            AtomKind::Builtin(id) if is_upward => self
                .count_of(id)
                .and_then(|count| self.replaced_by(goal, Symbol { expr: count.expr.plus(-1)?, ..count })),
            AtomKind::Counter(header) if is_upward => self.by_induction(goal, header),
            AtomKind::Quotient { of, by, .. } => self.by_quotient(goal, of, by),
            AtomKind::Remainder { needs, .. }
                if is_upward && let Some((trips, _)) = self.algebra.left_over(goal.atom) =>
            {
                let all = self.replaced_by(goal, Symbol { expr: trips, needs });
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
            AtomKind::Choice(value) => self.by_arms(goal, value),
            AtomKind::Carried { phi, .. } if is_upward && let Some(&start) = self.shrinking.get(&phi) => {
                self.replaced_by(goal, start)
            }
            AtomKind::Carried { phi, is_signed } if !self.shrinking.contains_key(&phi) => match is_upward {
                true => self.by_incoming(goal, phi, is_signed).or_else(|| self.by_invariant(goal, phi, is_signed)),
                false => self.by_invariant(goal, phi, is_signed).or_else(|| self.by_incoming(goal, phi, is_signed)),
            },
            _ => None,
        };
        // A definition is exact, but for one that is only a limit or that took a clause.
        let is_exact = !matches!(
            self.algebra[goal.atom].kind,
            AtomKind::Wrapped { .. } | AtomKind::Carried { .. } | AtomKind::Truncated { .. } | AtomKind::AtMost(..)
        );
        if defined.is_some() && is_exact {
            return defined;
        }
        let by_end = self.by_end(goal);
        self.lesser(by_end, defined)
    }

    fn by_either(&mut self, goal: Goal, a: Expr, b: Expr) -> Option<Bound> {
        let algebra = &self.algebra;
        let mut sides: SmallVec<[Expr; 4]> = SmallVec::from_slice(&[a, b][..1 + usize::from(a != b)]);
        let cancels = |own: &Term| {
            let is_against = |other: &&Term| other.coefficient.signum() == -goal.sign * own.coefficient.signum();
            let shares = |other: &Term| {
                own.monomial.atoms().any(|atom| {
                    algebra[atom].traits.contains(Traits::VARYING) && other.monomial.without(atom).is_some()
                })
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
            if may_gain || best.is_none_or(|best| self.is_astronomic(best.formula)) {
                let bound = self.replaced(goal, side);
                best = self.lesser(best, bound);
            }
        }
        best
    }

    fn by_quotient(&mut self, goal: Goal, of: Expr, by: Expr) -> Option<Bound> {
        let algebra = &mut self.algebra;
        if !algebra.is_formula(by) || goal.aim.wants_number && by.as_constant().is_none() {
            let scaled = algebra.divide_exactly(goal.weight, by).filter(|&factor| algebra.range(factor).low >= 0);
            let next = scaled
                .map_or(Some((goal.weight, algebra.range(of).low >= 0)), |factor| Some((factor, true)))
                .filter(|pair| pair.1 && goal.sign > 0)?;
            let next = algebra.add_product(goal.rest, next.0, of)?;
            return self.upper(next, goal.guards, goal.aim);
        }
        // Bounding the dividend on its own keeps the rounding; putting it in keeps what it shares with the rest.
        let shares = algebra.atoms_of(of).any(|atom| {
            algebra.mentions(goal.rest, atom)
                && (goal.aim.wants_number || algebra[atom].traits.contains(Traits::VARYING))
        });
        // Where the divisor does not go into the weight, the whole is multiplied by what is left of it.
        let times = by.as_constant().filter(|&by| by <= MAX_TIMES).map_or(1, |by| {
            by / num_integer::gcd(by, num_integer::gcd(algebra.content(goal.weight), goal.weight.constant))
        });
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
            Some(Bound { formula: self.algebra.quotient(bound.formula, Expr::of(times))?, ..bound })
        });
        if is_all_cancelled {
            return together;
        }
        let apart = self.algebra.scale(of, goal.sign).and_then(|of| self.upper(of, goal.guards, goal.aim)).and_then(
            |dividend| {
                let end = self.algebra.scale(dividend.formula, goal.sign)?;
                let bound = self.algebra.quotient(end, by).and_then(|quotient| self.replaced(goal, quotient))?;
                Some(Bound { needs: self.ledger.both(bound.needs, dividend.needs), ..bound })
            },
        );
        self.lesser(apart, together)
    }

    fn by_truncated(&mut self, goal: Goal, of: Expr, by: Expr, is_remainder: bool) -> Option<Bound> {
        let (dividend, divisor) = (self.require(of, goal.guards), self.require(by, goal.guards)?);
        let value = match (dividend, is_remainder) {
            (Some(_), true) => self.algebra.remainder(of, by, Need::NOTHING),
            (Some(_), false) => self.algebra.quotient(of, by),
            // What a negative dividend gives is not above zero.
            (None, _) if goal.sign < 0 => None,
            (None, true) => by.plus(-1),
            (None, false) => {
                self.algebra.quotient(of, by).and_then(|floor| self.algebra.extreme(floor, Expr::of(0), false))
            }
        }?;
        let (bound, needs) = (self.replaced(goal, value)?, self.ledger.both(dividend.unwrap_or_default(), divisor));
        Some(Bound { needs: self.ledger.both(bound.needs, needs), ..bound })
    }

    /// Wrapping cannot raise a value that is not below the type's range, nor lower one that is not above it.
    fn by_unwrapping(&mut self, goal: Goal, of: Expr, limits: Interval) -> Option<Bound> {
        let [low, high] = [limits.low, limits.high].map(|limit| limit.clamp(-(1 << 62), 1 << 62) as i64);
        let margin = if goal.sign > 0 { of.plus(-low) } else { self.algebra.sub(Expr::of(high), of) }?;
        let (needs, bound) = (self.require(margin, goal.guards)?, self.replaced(goal, of)?);
        let needs = self.ledger.need(Node::NoWrap(needs));
        Some(Bound { needs: self.ledger.both(bound.needs, needs), ..bound })
    }

    fn by_arms(&mut self, goal: Goal, value: Value) -> Option<Bound> {
        let mut worst = None;
        for (arm, edge) in self.arms.get(&value)?.clone() {
            let next = self.algebra.substitute(goal.whole, goal.atom, arm)?;
            let (next, guards) = (self.on_edge(next, edge)?, self.with_edge(goal.guards, edge));
            let bound = self.upper(next, guards, goal.aim)?;
            worst = Some(worst.map_or(Some(bound), |worst| self.greater(worst, bound))?);
        }
        worst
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

    fn lesser(&mut self, a: Option<Bound>, b: Option<Bound>) -> Option<Bound> {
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
