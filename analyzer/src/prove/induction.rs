//! Bounds on what a loop carries round, from the iteration before.

use smallvec::SmallVec;

use super::Prover;
use super::bounds::{Bound, Goal};
use crate::algebra::{AtomId, AtomKind, Expr};
use crate::ir::{BlockId, Op, Value};
use crate::model::{Edge, Fact, Guards, Leaf, Model, Obligation, Symbol};

impl Prover<'_> {
    /// The guards of the iteration before, with those of `goal` that do not change inside the loop.
    fn previous_iteration(&mut self, goal: Goal, latch: BlockId, header: BlockId) -> Option<Guards> {
        if self.model.guards.facts(goal.guards).any(|fact| fact == Fact::Previous(goal.atom)) {
            return None;
        }
        let on_edge = self.model.guards_of_edge(latch, header);
        let rank = self.model.counter_rank(header);
        let is_invariant = |model: &Model, fact| match fact {
            Fact::Guard(guard) => model.algebra.rank(model.guards[guard].expr) < rank,
            Fact::Carried(phi, _) => model.kernel.body.block_of(phi) < header,
            Fact::Given(..) | Fact::Previous(_) | Fact::Never => true,
        };
        let guards = self.model.merged(on_edge, goal.guards, is_invariant);
        let guards = self.with_carried_in(guards, goal.guards, Edge::Flow(latch, header));
        Some(self.model.push(guards, Fact::Previous(goal.atom)))
    }

    /// The conditions that came in by an edge to a loop's header, as far as `known` says what they turned out to be.
    fn carried_in(&self, known: Guards, edge: Edge) -> SmallVec<[(Value, bool); 2]> {
        let carried = self
            .model
            .guards
            .facts(known)
            .filter_map(|fact| if let Fact::Carried(phi, truth) = fact { Some((phi, truth)) } else { None });
        carried
            .filter_map(|(phi, truth)| {
                Some((self.model.incoming(phi).1.into_iter().find(|arm| arm.1 == edge)?.0, truth))
            })
            .collect()
    }

    fn with_carried_in(&mut self, guards: Guards, known: Guards, edge: Edge) -> Guards {
        self.carried_in(known, edge)
            .into_iter()
            .fold(guards, |guards, (condition, truth)| self.model.with_edge(guards, Edge::When(condition, truth)))
    }

    /// A counter is 0, or one more than in an iteration that went on.
    pub(super) fn by_induction(&mut self, goal: Goal, header: BlockId) -> Option<Bound> {
        let following = self.model.algebra.of_atom(goal.atom).plus(1)?;
        let first = self.model.algebra.substitute(goal.whole, goal.atom, Expr::of(0))?;
        let later = self.model.algebra.substitute(goal.whole, goal.atom, following)?;
        // A loop may go round only if its counter wraps.
        let mut worst = None;
        let mut never = Obligation::NONE;
        for latch in self.kernel.cfg.latches(header) {
            let guards = self.previous_iteration(goal, latch, header)?;
            let impossible = self.model.guards.facts(guards).find_map(|fact| match fact {
                Fact::Guard(guard) if self.model.algebra.range(self.model.guards[guard].expr).high < 0 => Some(guard),
                _ => None,
            });
            if let Some(guard) = impossible.filter(|&guard| self.is_usable(guard)) {
                let guard = self.model.obligations.guard(guard);
                never = self.model.obligations.both(never, guard);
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
        let (header, incoming) = self.model.incoming(phi);
        let mut worst = None;
        for (arm, edge) in incoming.into_iter().rev() {
            let Edge::Flow(from, _) = edge else { return None };
            let entering = (from < header)
                .then(|| self.model.with_edge(goal.guards, edge))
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
            let bound = self
                .model
                .algebra
                .scale(number.expr, goal.sign)
                .and_then(|number| self.upper(number, guards, goal.aim))?;
            let bound = self.resting_under(bound, number.obligation, guards);
            worst = Some(worst.map_or(Some(bound), |worst| self.greater(worst, bound))?);
        }
        let own = worst?;
        let bound = self.limited(goal, worst?.formula)?;
        Some(self.resting_on(bound, own.obligation))
    }

    /// What an operand of a carried phi makes its atom.
    fn carried_number(&mut self, phi: Value, arm: Value, is_signed: bool) -> Option<Symbol> {
        let arm = self.model.symbol(arm)?;
        let base = self.model.base_of(phi)?;
        let offset = Symbol { expr: self.model.algebra.sub(arm.expr, base)?, ..arm };
        self.model.interpreted(offset, self.body.width(phi), is_signed)
    }

    /// A carried value may never turn back from its start, or at least never go below zero.
    pub(super) fn by_invariant(&mut self, goal: Goal, phi: Value, is_signed: bool) -> Option<Bound> {
        let (header, incoming) = self.model.incoming(phi);
        let start = self.kernel.cfg.only_entry(header).and_then(|_| self.carried_number(phi, incoming[0].0, is_signed));
        let zero =
            (goal.sign < 0 && is_signed && start.is_none_or(|start| start.expr != Expr::of(0))).then(Symbol::default);
        let atom = self.model.algebra.of_atom(goal.atom);
        [start, zero].into_iter().flatten().find_map(|limit| {
            let slack =
                self.model.algebra.sub(limit.expr, atom).and_then(|gap| self.model.algebra.scale(gap, goal.sign))?;
            let obligation = self.invariant(slack)?;
            let bound = self.replaced(goal, limit.expr)?;
            Some(self.resting_on(bound, obligation))
        })
    }

    /// Shows by induction that `slack` is never negative, where one carried value is all that changes in it.
    pub(super) fn invariant(&mut self, slack: Expr) -> Option<Obligation> {
        let atom = self.model.algebra.lead(slack)?;
        let AtomKind::Leaf(Leaf::Carried { phi, is_signed }) = self.model.algebra[atom].kind else { return None };
        self.in_induction(slack, |this| this.induct(slack, atom, phi, is_signed))
    }

    fn induct(&mut self, slack: Expr, atom: AtomId, phi: Value, is_signed: bool) -> Option<Obligation> {
        let (header, incoming) = self.model.incoming(phi);
        let rank = self.model.counter_rank(header);
        if !self.model.algebra.atoms_of(slack).all(|other| other == atom || self.model.algebra[other].rank < rank) {
            return None;
        }
        incoming.into_iter().try_fold(Obligation::NONE, |all, (arm, edge)| {
            let Edge::Flow(from, _) = edge else { return None };
            let number = self.carried_number(phi, arm, is_signed)?;
            let guards = self.model.guards_of_edge(from, header);
            let guards = if from < header { guards } else { self.model.supposing(guards, slack) };
            let arriving = self.model.algebra.substitute(slack, atom, number.expr)?;
            let proof = self.require_directly(arriving, guards)?;
            let obligation = self.model.obligations.both(proof, number.obligation);
            let obligation = self.model.obligations.under(obligation, guards);
            Some(self.model.obligations.both(all, obligation))
        })
    }
}
