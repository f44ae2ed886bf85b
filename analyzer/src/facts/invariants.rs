//! Bounds on what a loop carries round, from the iteration before.

use smallvec::SmallVec;

use super::Facts;
use super::atom::AtomKind;
use super::bounds::{Bound, Goal};
use super::guards::{Edge, Guards, Item};
use super::monomial::AtomId;
use super::needs::{Need, Node};
use super::polynomial::Expr;
use super::values::Symbol;
use crate::ir::{BlockId, Op, Value};

impl Facts<'_> {
    /// The guards of the iteration before, with those of `goal` that do not change inside the loop.
    fn previous_iteration(&mut self, goal: Goal, latch: BlockId, header: BlockId) -> Option<Guards> {
        (!self.guards.items(goal.guards).any(|item| item == Item::Previous(goal.atom))).then_some(())?;
        let (on_edge, rank) = (self.guards_of_edge(latch, header), self.counter_rank(header));
        let is_invariant = |facts: &Self, item| match item {
            Item::Guard(guard) => facts.algebra.rank(facts.guards[guard].expr) < rank,
            Item::Carried(phi, _) => facts.body.block_of(phi) < header,
            Item::Given(..) | Item::Previous(_) | Item::Never => true,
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
    pub(super) fn by_induction(&mut self, goal: Goal, header: BlockId) -> Option<Bound> {
        let following = self.algebra.of_atom(goal.atom).plus(1)?;
        let (first, later) = (
            self.algebra.substitute(goal.whole, goal.atom, Expr::of(0))?,
            self.algebra.substitute(goal.whole, goal.atom, following)?,
        );
        // A loop may go round only if its counter wraps.
        let (mut worst, mut never) = (None, Need::NOTHING);
        for latch in self.kernel.cfg.latches(header) {
            let guards = self.previous_iteration(goal, latch, header)?;
            let impossible = self.guards.items(guards).find_map(|item| match item {
                Item::Guard(guard) if self.algebra.range(self.guards[guard].expr).high < 0 => Some(guard),
                _ => None,
            });
            if let Some(guard) = impossible.filter(|&guard| !self.guards[guard].is_refuted) {
                let guard = self.ledger.need(Node::Guard(guard));
                never = self.ledger.both(never, guard);
                continue;
            }
            let bound = self.upper(later, guards, goal.aim)?;
            worst = Some(worst.map_or(Some(bound), |worst| self.greater(worst, bound))?);
        }
        let entering = match self.kernel.cfg.only_entry(header) {
            Some(only) => self.with_carried_in(goal.guards, goal.guards, Edge::Flow(only, header)),
            None => goal.guards,
        };
        let first = self.upper(first, entering, goal.aim)?;
        let first = self.resting_on(first, never);
        worst.map_or(Some(first), |worst| self.greater_under(first, worst, goal.guards))
    }

    /// A carried value is its start, or what the iteration before passed on.
    pub(super) fn by_incoming(&mut self, goal: Goal, phi: Value, is_signed: bool) -> Option<Bound> {
        let (header, incoming) = self.incoming(phi);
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
            let number = self.carried_number(phi, arm, is_signed)?;
            let bound =
                self.algebra.scale(number.expr, goal.sign).and_then(|number| self.upper(number, guards, goal.aim))?;
            let bound = self.needing(bound, number.needs, guards);
            worst = Some(worst.map_or(Some(bound), |worst| self.greater(worst, bound))?);
        }
        let (own, bound) = (worst?, self.limited(goal, worst?.formula)?);
        Some(self.resting_on(bound, own.needs))
    }

    /// What an operand of a carried phi makes its atom.
    fn carried_number(&mut self, phi: Value, arm: Value, is_signed: bool) -> Option<Symbol> {
        let (arm, base) = (self.symbol(arm)?, self.base_of(phi)?);
        let offset = Symbol { expr: self.algebra.sub(arm.expr, base)?, ..arm };
        self.interpreted(offset, self.body.width(phi), is_signed)
    }

    /// A carried value may never turn back from its start, or at least never go below zero.
    pub(super) fn by_invariant(&mut self, goal: Goal, phi: Value, is_signed: bool) -> Option<Bound> {
        let (header, incoming) = self.incoming(phi);
        let start = self.kernel.cfg.only_entry(header).and_then(|_| self.carried_number(phi, incoming[0].0, is_signed));
        let zero =
            (goal.sign < 0 && is_signed && start.is_none_or(|start| start.expr != Expr::of(0))).then(Symbol::default);
        let atom = self.algebra.of_atom(goal.atom);
        [start, zero].into_iter().flatten().find_map(|limit| {
            let margin = self.algebra.sub(limit.expr, atom).and_then(|gap| self.algebra.scale(gap, goal.sign))?;
            let (needs, bound) = (self.invariant(margin)?, self.replaced(goal, limit.expr)?);
            Some(self.resting_on(bound, needs))
        })
    }

    /// Shows by induction that `margin` is never negative, where one carried value is all that changes in it.
    pub(super) fn invariant(&mut self, margin: Expr) -> Option<Need> {
        let atom = self.algebra.lead(margin)?;
        let AtomKind::Carried { phi, is_signed } = self.algebra[atom].kind else { return None };
        if let Some(&known) = self.invariants.get(&margin) {
            return known;
        }
        self.invariants.insert(margin, None);
        let needs = self.in_own_query(|facts| facts.induct(margin, atom, phi, is_signed));
        self.invariants.insert(margin, needs);
        needs
    }

    fn induct(&mut self, margin: Expr, atom: AtomId, phi: Value, is_signed: bool) -> Option<Need> {
        let (header, incoming) = self.incoming(phi);
        let rank = self.counter_rank(header);
        self.algebra.atoms_of(margin).all(|other| other == atom || self.algebra[other].rank < rank).then_some(())?;
        incoming.into_iter().try_fold(Need::NOTHING, |all, (arm, edge)| {
            let Edge::Flow(from, _) = edge else { return None };
            let (number, guards) = (self.carried_number(phi, arm, is_signed)?, self.guards_of_edge(from, header));
            let guards = if from < header { guards } else { self.supposing(guards, margin) };
            let arriving = self.algebra.substitute(margin, atom, number.expr)?;
            let proof = self.require_directly(arriving, guards)?;
            let needs = self.ledger.both(proof, number.needs);
            let needs = self.ledger.need(Node::Under(needs, guards));
            Some(self.ledger.both(all, needs))
        })
    }
}
