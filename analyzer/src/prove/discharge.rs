//! Discharges obligations.
//!
//! Each obligation, under the guards of its place, is a step in a graph, with an edge to what its own proof rests on.
//! A proof stands if no step that it reaches fails. A cycle is no failure: a proof leans only on earlier points of a
//! run, so a step that comes up again is an induction hypothesis.

use std::collections::hash_map::Entry;

use bitflags::bitflags;
use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Prover;
use crate::model::{Fact, GuardId, Guards, Obligation, ObligationKind};

/// How many guards may turn out unusable before a claim is given up.
const MAX_EXCLUDED: usize = 6;
/// How many inequalities may each rest on the next, with no guard between. A loop can give such a chain no end.
const MAX_CHAIN: u32 = 12;
/// How many new steps one proof may reach: so many, and some for each branch that it may pass.
const MAX_STEPS: usize = 1_000;
const STEPS_PER_BLOCK: usize = 8;

/// Why a claim holds: steps that are discharged, each with the guards of the place that asked for it.
#[derive(Clone, Debug, Default)]
pub struct Proof {
    pub(super) roots: SmallVec<[(StepId, Guards); 1]>,
    pub(super) basis: Basis,
}

bitflags! {
    /// What a proof rests on.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Basis: u8 {
        const CLAUSES = 1;
        const DATA_WIDTH = 1 << 1;
        /// The model's polynomials, and not only the instructions.
        const MODEL = 1 << 2;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StepId(u32);
entity_impl!(StepId);

pub(super) struct Step {
    pub obligation: Obligation,
    pub guards: Guards,
    pub parts: [Option<StepId>; 2],
    state: State,
    /// The last search that came here.
    visit: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    /// Its own proof is found, and `parts` is what that rests on.
    Expanded,
    Failed,
    Discharged(Basis),
}

#[derive(Default)]
pub(super) struct Steps {
    pub all: PrimaryMap<StepId, Step>,
    /// By obligation, guards and excluded guards.
    ids: FxHashMap<(Obligation, Guards, Guards), StepId>,
    visits: u32,
}

/// Why an obligation could not be discharged.
enum Failure {
    /// This guard's comparison may have wrapped. Another proof may do without it.
    Guard(GuardId),
    Final,
}

impl Proof {
    /// For what the model's ranges show at once.
    pub(super) fn by_ranges() -> Self {
        Self { basis: Basis::MODEL, ..Self::default() }
    }

    pub(super) fn has_clauses(&self) -> bool {
        self.basis.contains(Basis::CLAUSES)
    }

    pub(super) fn is_evident(&self) -> bool {
        !self.basis.contains(Basis::MODEL)
    }

    /// A proof of both claims.
    pub fn and(mut self, other: Self) -> Self {
        self.roots.extend(other.roots);
        self.basis |= other.basis;
        self
    }
}

impl Prover<'_> {
    /// Runs a proof and discharges what it rests on. A guard that turns out unusable is left out of the next attempt.
    pub(super) fn established(
        &mut self,
        guards: Guards,
        mut prove: impl FnMut(&mut Self) -> Option<Obligation>,
    ) -> Option<Proof> {
        let mut proof = None;
        for _ in 0..=MAX_EXCLUDED {
            let Some(obligation) = prove(self) else { break };
            match self.discharge(obligation, guards) {
                Ok(found) => proof = Some(found),
                Err(Failure::Guard(guard)) if self.is_usable(guard) => {
                    self.excluded = self.model.push(self.excluded, Fact::Guard(guard));
                    continue;
                }
                Err(_) => {}
            }
            break;
        }
        self.excluded = Guards::NONE;
        proof
    }

    pub(super) fn is_usable(&self, guard: GuardId) -> bool {
        let tree = &self.model.guards;
        // One comparison gives several guards, and gives them again on each edge that it decides.
        let origin = |guard: GuardId| (tree[guard].comparison, tree[guard].obligation);
        tree.ids(self.excluded).all(|excluded| origin(excluded) != origin(guard))
    }

    fn discharge(&mut self, obligation: Obligation, guards: Guards) -> Result<Proof, Failure> {
        let Some(root) = self.step(obligation, guards) else { return Ok(Proof::by_ranges()) };
        if !matches!(self.steps.all[root].state, State::Discharged(_)) {
            let reached = self.expand_from(root)?;
            self.settle(&reached);
        }
        Ok(Proof { roots: [(root, guards)].into(), basis: self.basis(root) | Basis::MODEL })
    }

    /// A depth-first search that finds each step's proof as it gets there. Gives the new steps, the last first.
    fn expand_from(&mut self, root: StepId) -> Result<Vec<StepId>, Failure> {
        self.steps.visits += 1;
        let mut reached = Vec::new();
        // Each with the nearest guard that asks for it, and how many inequalities lie between.
        let mut pending: SmallVec<[(StepId, Option<GuardId>, u32); 16]> = SmallVec::from_slice(&[(root, None, 0)]);
        while let Some((id, mut asking, mut chain)) = pending.pop() {
            let step = &mut self.steps.all[id];
            if matches!(step.state, State::Discharged(_)) || step.visit == self.steps.visits {
                continue;
            }
            step.visit = self.steps.visits;
            match self.model.obligations.kind(step.obligation) {
                ObligationKind::Guard(guard) => {
                    asking = Some(guard);
                    chain = 0;
                }
                ObligationKind::Nonnegative(_) | ObligationKind::Provable(_) => chain += 1,
                _ => {}
            }
            if step.state == State::New {
                self.expand(id);
            }
            let step = &self.steps.all[id];
            if step.state == State::Failed
                || chain > MAX_CHAIN
                || reached.len() == MAX_STEPS + STEPS_PER_BLOCK * self.body.blocks.len()
            {
                return Err(asking.map_or(Failure::Final, Failure::Guard));
            }
            reached.push(id);
            pending.extend(step.parts.into_iter().rev().flatten().map(|part| (part, asking, chain)));
        }
        reached.reverse();
        Ok(reached)
    }

    /// The least fixed point of the bases of steps that all hold.
    fn settle(&mut self, reached: &[StepId]) {
        reached.iter().for_each(|&id| self.steps.all[id].state = State::Discharged(Basis::empty()));
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &id in reached {
                let step = &self.steps.all[id];
                let of_parts =
                    step.parts.into_iter().flatten().fold(Basis::empty(), |all, part| all | self.basis(part));
                let basis = State::Discharged(match self.model.obligations.kind(step.obligation) {
                    ObligationKind::Clause(_) => Basis::CLAUSES,
                    ObligationKind::DataWidth => Basis::DATA_WIDTH,
                    ObligationKind::Nonnegative(_) | ObligationKind::NoWrap(_) => of_parts - Basis::DATA_WIDTH,
                    _ => of_parts,
                });
                has_changed |= std::mem::replace(&mut self.steps.all[id].state, basis) != basis;
            }
        }
    }

    fn basis(&self, step: StepId) -> Basis {
        if let State::Discharged(basis) = self.steps.all[step].state { basis } else { Basis::empty() }
    }

    /// The step for an obligation, with only the guards that matter to it. `None` where there is nothing to show.
    fn step(&mut self, obligation: Obligation, guards: Guards) -> Option<StepId> {
        let guards = match self.model.obligations.kind(obligation) {
            ObligationKind::None => return None,
            ObligationKind::Nonnegative(slack) | ObligationKind::Provable(slack) => self.model.relevant(guards, slack),
            _ if self.model.obligations.has_own_place(obligation) => Guards::NONE,
            _ => guards,
        };
        Some(match self.steps.ids.entry((obligation, guards, self.excluded)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(self.steps.all.push(Step {
                obligation,
                guards,
                parts: [None; 2],
                state: State::New,
                visit: 0,
            })),
        })
    }

    fn expand(&mut self, id: StepId) {
        let Step { obligation, guards, .. } = self.steps.all[id];
        let parts = self.parts(obligation, guards);
        let step = &mut self.steps.all[id];
        step.state = if parts.is_some() { State::Expanded } else { State::Failed };
        step.parts = parts.unwrap_or_default();
    }

    /// What an obligation directly rests on; `None` where it has no proof.
    fn parts(&mut self, obligation: Obligation, guards: Guards) -> Option<[Option<StepId>; 2]> {
        let model = &mut self.model;
        let (inner, guards) = match model.obligations.kind(obligation) {
            ObligationKind::None | ObligationKind::DataWidth | ObligationKind::Clause(_) => return Some([None; 2]),
            ObligationKind::Both(a, b) => return Some([self.step(a, guards), self.step(b, guards)]),
            ObligationKind::Nonnegative(slack) => (self.require(slack, guards)?, guards),
            ObligationKind::Provable(slack) => (self.prove_without_clause(slack, guards)?, guards),
            ObligationKind::NoWrap(inner) => (inner, guards),
            ObligationKind::Under(inner, guards) => (inner, guards),
            ObligationKind::OnEdge(inner, edge) => (inner, model.with_edge(guards, edge)),
            ObligationKind::AtEdge(inner, from, to) => (inner, model.guards_of_edge(from, to)),
            ObligationKind::AtEnd(inner, block) => (inner, model.guards_of(block)),
            ObligationKind::Guard(guard) => (model.guards[guard].obligation, model.guards[guard].before),
        };
        Some([self.step(inner, guards), None])
    }
}
