//! Upper bounds, by eliminating atoms with the guards and with their own definitions.

use smallvec::SmallVec;

use super::Facts;
use super::atom::{AtomId, AtomKind, SMALL, Traits};
use super::guards::{Edge, GuardId, Guards, Item};
use super::interval::Interval;
use super::needs::{Condition, Need, Node};
use super::polynomial::{Expr, Term};
use super::values::Symbol;
use crate::ir::{BlockId, Builtin, Op, Value};

/// The steps that one bound may take.
const QUERY_STEPS: u32 = 160;
/// How many guards are tried for one atom.
const MAX_GUARDS: usize = 4;
/// A constant this large comes from the width of a type, and not from the program.
const ASTRONOMIC: i128 = 1 << 29;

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
    /// How often a guard may still bring back an atom that is later than the one it eliminates.
    detours: u8,
}

const FORMULA: Aim = Aim { wants_number: false, detours: 1 };
const NUMBER: Aim = Aim { wants_number: true, detours: 1 };

/// `whole = rest + weight * sign * atom`, where the weight is not negative.
#[derive(Clone, Copy)]
struct Goal {
    whole: Expr,
    rest: Expr,
    weight: Expr,
    sign: i64,
    atom: AtomId,
    guards: Guards,
    aim: Aim,
}

impl Facts<'_> {
    /// A formula that `expr` does not exceed.
    pub(super) fn upper_bound(&mut self, expr: Expr, guards: Guards) -> Option<Bound> {
        self.upper(expr, guards, FORMULA)
    }

    /// The same, for a caller that takes the needs on trust.
    pub fn supposed_bound(&mut self, expr: Expr, guards: Guards) -> Option<Expr> {
        self.upper_bound(expr, guards).map(|bound| bound.formula)
    }

    /// What it takes for `expr` not to be negative: a proof, or one that rests on a clause.
    pub(super) fn require(&mut self, expr: Expr, guards: Guards) -> Option<Need> {
        self.nonnegative(expr, guards, |facts, margin, guards| match facts.is_ordinarily_negative(margin) {
            true => facts.prove(margin, guards),
            false => facts.require_formula(margin, guards),
        })
    }

    /// A proof that `expr` is not negative, without a clause of its own.
    pub(super) fn prove_in_full(&mut self, expr: Expr, guards: Guards) -> Option<Need> {
        self.nonnegative(expr, guards, Self::prove)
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
        self.prove(margin, guards)
            .or_else(|| gains.then(|| self.ledger.need(Node::Clause(Condition::Nonnegative(margin)))))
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
        if self.is_plainly_open(expr, guards) {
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

    fn upper(&mut self, expr: Expr, guards: Guards, aim: Aim) -> Option<Bound> {
        // What the host can compute stays as it is, so that many accesses share one bound.
        let open = match aim.wants_number {
            true => expr.without_constant(),
            false => self.algebra.filter(expr, |algebra, term| algebra.term_traits(term).contains(Traits::VARYING)),
        };
        let Some(lead) = self.algebra.lead(open) else { return Some(Bound { formula: expr, needs: Need::NOTHING }) };
        let (fixed, scale) = (self.algebra.sub(expr, open)?, self.algebra.content(open));
        let open = if scale == 1 { open } else { self.algebra.map(open, |coefficient| Some(coefficient / scale))? };
        let guards = if aim.wants_number { guards } else { self.relevant(guards, open) };
        let bound = match self.bounds.get(&(open, guards, aim)) {
            Some(&known) => known,
            None => {
                let is_outermost = self.query_steps.is_none();
                let steps = self.query_steps.get_or_insert(QUERY_STEPS);
                let may_go_on = *steps > 0 && self.steps_left > 0;
                (*steps, self.steps_left) = (steps.saturating_sub(1), self.steps_left.saturating_sub(1));
                let found = if may_go_on { self.eliminate(open, lead, guards, aim) } else { None };
                let found = found.or_else(|| self.by_range(open, aim));
                if is_outermost || self.query_steps != Some(0) {
                    self.bounds.insert((open, guards, aim), found);
                }
                self.query_steps = self.query_steps.filter(|_| !is_outermost);
                found
            }
        }?;
        let formula = self.algebra.add_scaled(fixed, bound.formula, scale)?;
        Some(Bound { formula: self.algebra.simplified(formula), ..bound })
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

    fn needing(&mut self, bound: Bound, needs: Need, guards: Guards) -> Bound {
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
    fn limited(&mut self, goal: Goal, limit: Expr) -> Option<Bound> {
        let next = self.algebra.add_product(goal.rest, goal.weight, limit)?;
        self.upper(next, goal.guards, goal.aim)
    }

    /// Goes on with `value` in the atom's place.
    fn replaced(&mut self, goal: Goal, value: Expr) -> Option<Bound> {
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
            .filter(|&end| goal.aim.wants_number || end < SMALL)?;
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
            AtomKind::Remainder { by, .. } if is_upward && by.as_constant().is_none() => {
                by.plus(-1).and_then(|last| self.replaced(goal, last))
            }
            AtomKind::Truncated { of, by, is_remainder } => self.by_truncated(goal, of, by, is_remainder),
            AtomKind::Min(a, b) | AtomKind::AtMost(a, b, _) if is_upward => self.by_either(goal, a, b),
            AtomKind::Max(a, b) if !is_upward => self.by_either(goal, a, b),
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
            AtomKind::Carried { phi, is_signed } if !self.shrinking.contains_key(&phi) => {
                self.by_incoming(goal, phi, is_signed)
            }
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
        let (first, second) = (self.replaced(goal, a), if a == b { None } else { self.replaced(goal, b) });
        self.lesser(first, second)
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
        let together = shares
            .then(|| algebra.divide_exactly(goal.weight, by))
            .flatten()
            .filter(|&factor| algebra.range(factor).low >= 0);
        let directed = algebra.scale(of, goal.sign)?;
        // `-(x / d)` is `(d - 1 - x) / d`.
        let directed = if goal.sign > 0 { directed } else { algebra.add(directed, by)?.plus(-1)? };
        let together = together
            .and_then(|factor| self.algebra.add_product(goal.rest, factor, directed))
            .and_then(|next| self.upper(next, goal.guards, goal.aim));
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
        let (dividend, divisor) = (self.require(of, goal.guards)?, self.require(by, goal.guards)?);
        let value =
            if is_remainder { self.algebra.remainder(of, by, Need::NOTHING) } else { self.algebra.quotient(of, by) }?;
        let (bound, needs) = (self.replaced(goal, value)?, self.ledger.both(dividend, divisor));
        Some(Bound { needs: self.ledger.both(bound.needs, needs), ..bound })
    }

    /// Wrapping cannot raise a value that is not below the type's range, nor lower one that is not above it.
    fn by_unwrapping(&mut self, goal: Goal, of: Expr, limits: Interval) -> Option<Bound> {
        let [low, high] = [limits.low, limits.high].map(|limit| limit.clamp(-(1 << 62), 1 << 62) as i64);
        let margin = if goal.sign > 0 { of.plus(-low) } else { self.algebra.sub(Expr::of(high), of) }?;
        let (needs, bound) = (self.require(margin, goal.guards)?, self.replaced(goal, of)?);
        Some(Bound { needs: self.ledger.both(bound.needs, needs), ..bound })
    }

    fn by_arms(&mut self, goal: Goal, value: Value) -> Option<Bound> {
        let mut worst = None;
        for (arm, edge) in self.arms.get(&value)?.clone() {
            let (next, guards) =
                (self.algebra.substitute(goal.whole, goal.atom, arm)?, self.with_edge(goal.guards, edge));
            let bound = self.upper(next, guards, goal.aim)?;
            worst = Some(worst.map_or(Some(bound), |worst| self.greater(worst, bound))?);
        }
        worst
    }

    /// The guards of the iteration before, with those of `goal` that do not change inside the loop.
    fn previous_iteration(&mut self, goal: Goal, latch: BlockId, header: BlockId) -> Option<Guards> {
        (!self.guards.items(goal.guards).any(|item| item == Item::Previous(goal.atom))).then_some(())?;
        let (on_edge, rank) = (self.guards_of_edge(latch, header), self.counter_rank(header));
        let is_invariant = |facts: &Self, item| match item {
            Item::Guard(guard) => facts.algebra.rank(facts.guards[guard].expr) < rank,
            Item::Carried(phi, _) => facts.body.block_of(phi) < header,
            Item::Given(..) | Item::Previous(_) => true,
        };
        let guards = self.merged(on_edge, goal.guards, is_invariant);
        let guards = self.with_carried_in(guards, goal.guards, Edge::Flow(latch, header));
        Some(self.push(guards, Item::Previous(goal.atom)))
    }

    /// The conditions that came in by an edge to a loop's header, as far as `known` says what they turned out to be.
    fn carried_in(&self, known: Guards, edge: Edge) -> SmallVec<[(Value, bool); 2]> {
        let carried = self
            .guards
            .items(known)
            .filter_map(|item| if let Item::Carried(phi, truth) = item { Some((phi, truth)) } else { None });
        carried
            .filter_map(|(phi, truth)| Some((self.incoming(phi).1.into_iter().find(|arm| arm.1 == edge)?.0, truth)))
            .collect()
    }

    fn with_carried_in(&mut self, guards: Guards, known: Guards, edge: Edge) -> Guards {
        self.carried_in(known, edge)
            .into_iter()
            .fold(guards, |guards, (condition, truth)| self.with_edge(guards, Edge::When(condition, truth)))
    }

    /// A counter is 0, or one more than in an iteration that went on.
    fn by_induction(&mut self, goal: Goal, header: BlockId) -> Option<Bound> {
        let following = self.algebra.of_atom(goal.atom).plus(1)?;
        let (first, later) = (
            self.algebra.substitute(goal.whole, goal.atom, Expr::of(0))?,
            self.algebra.substitute(goal.whole, goal.atom, following)?,
        );
        let mut worst = None;
        for latch in self.kernel.cfg.latches(header) {
            let guards = self.previous_iteration(goal, latch, header)?;
            let bound = self.upper(later, guards, goal.aim)?;
            worst = Some(worst.map_or(Some(bound), |worst| self.greater(worst, bound))?);
        }
        let entering = match *self.kernel.cfg.predecessors(header) {
            [only, next, ..] if next >= header => {
                self.with_carried_in(goal.guards, goal.guards, Edge::Flow(only, header))
            }
            _ => goal.guards,
        };
        let first = self.upper(first, entering, goal.aim)?;
        self.greater_under(first, worst?, goal.guards)
    }

    /// A carried value is its start, or what the iteration before passed on.
    fn by_incoming(&mut self, goal: Goal, phi: Value, is_signed: bool) -> Option<Bound> {
        let ((header, incoming), base) = (self.incoming(phi), self.base_of(phi)?);
        let mut worst = None;
        for (arm, edge) in incoming.into_iter().rev() {
            let Edge::Flow(from, _) = edge else { return None };
            let entering = (from < header)
                .then(|| self.with_edge(goal.guards, edge))
                .map(|guards| self.with_carried_in(guards, goal.guards, edge));
            let guards = entering.or_else(|| self.previous_iteration(goal, from, header))?;
            let is_decided =
                |condition| self.carried_in(goal.guards, edge).into_iter().find(|known| known.0 == condition);
            let arm = match self.body.op(arm) {
                Op::Select(condition, yes, no) if let Some((_, truth)) = is_decided(condition) => {
                    if truth {
                        yes
                    } else {
                        no
                    }
                }
                _ => arm,
            };
            let offset = self
                .symbol(arm)
                .and_then(|arm| self.combined(arm, base.into(), |algebra, arm, base| algebra.sub(arm, base)))?;
            let number = self.interpreted(offset, self.body.width(phi), is_signed)?;
            let bound =
                self.algebra.scale(number.expr, goal.sign).and_then(|number| self.upper(number, guards, goal.aim))?;
            let bound = self.needing(bound, number.needs, guards);
            worst = Some(worst.map_or(Some(bound), |worst| self.greater(worst, bound))?);
        }
        let (own, bound) = (worst?, self.limited(goal, worst?.formula)?);
        Some(Bound { needs: self.ledger.both(bound.needs, own.needs), ..bound })
    }

    /// The greater of two bounds, where the guards may show that it is the second.
    fn greater_under(&mut self, a: Bound, b: Bound, guards: Guards) -> Option<Bound> {
        let proof = self.algebra.sub(b.formula, a.formula).and_then(|margin| self.prove(margin, guards));
        let Some(proof) = proof else { return self.greater(a, b) };
        let needs = self.ledger.both(a.needs, b.needs);
        Some(Bound { formula: b.formula, needs: self.ledger.both(needs, proof) })
    }

    fn greater(&mut self, a: Bound, b: Bound) -> Option<Bound> {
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
