//! The conditions on a launch under which proofs hold.

use cranelift_entity::{EntityRef, SecondaryMap};
use fixedbitset::FixedBitSet;

use super::Prover;
use super::discharge::{Proof, StepId};
use crate::ir::{BinaryOp, Op, Value};
use crate::launch::Setting;
use crate::model::{AtomValues, Condition, Fact, Guards, Model, ObligationKind};

/// One condition on the launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clause {
    pub condition: Condition,
    /// It applies only where each of these launch-wide tests has the value beside it.
    pub when: Vec<(Value, bool)>,
}

/// The proofs that rest on a condition which some setting does not meet.
pub struct Broken(FixedBitSet);

impl Broken {
    pub fn contains(&self, proof: &Proof) -> bool {
        proof.roots.iter().any(|(root, _)| self.0.contains(root.index()))
    }
}

impl Clause {
    /// Whether a launch meets it; `None` where the setting leaves a term unknown.
    pub fn holds(&self, model: &Model, setting: &Setting) -> Option<bool> {
        let applies =
            |&(test, truth): &(Value, bool)| setting.value(model.kernel, test).map(|bits| (bits != 0) == truth);
        let tests: Vec<_> = self.when.iter().map(applies).collect();
        let is_met =
            tests.contains(&Some(false)) || model.is_met(self.condition, setting, &mut AtomValues::default())?;
        (is_met || !tests.contains(&None)).then_some(is_met)
    }
}

impl Prover<'_> {
    /// The clauses of some proofs. One that several ask for applies under the tests that they have in common.
    pub fn clauses<'p>(&self, proofs: impl IntoIterator<Item = &'p Proof>) -> Vec<Clause> {
        let mut when: SecondaryMap<StepId, Option<Vec<(Value, bool)>>> = SecondaryMap::new();
        let mut has_proof = false;
        for &(root, place) in proofs.into_iter().inspect(|_| has_proof = true).flat_map(|proof| &proof.roots) {
            let tests = self.launch_tests(place);
            let mut pending = vec![root];
            while let Some(step) = pending.pop() {
                match &mut when[step] {
                    Some(known) if known.iter().all(|test| tests.contains(test)) => continue,
                    Some(known) => known.retain(|test| tests.contains(test)),
                    unseen => *unseen = Some(tests.clone()),
                }
                pending.extend(self.steps.all[step].parts.into_iter().flatten());
            }
        }
        let of_steps = when
            .iter()
            .filter_map(|(step, when)| Some(Clause { when: when.clone()?, condition: self.condition(step)? }));
        let conventions = self.model.conventions().filter(|_| has_proof);
        of_steps
            .chain(conventions.map(|each| Clause { condition: Condition::Convention(each), when: Vec::new() }))
            .collect()
    }

    fn condition(&self, step: StepId) -> Option<Condition> {
        match self.model.obligations.kind(self.steps.all[step].obligation) {
            ObligationKind::Clause(condition) => Some(condition),
            _ => None,
        }
    }

    /// Of the proofs so far, those that a setting breaks, whether or not its launch gets to their place.
    pub fn broken_by(&self, setting: &Setting) -> Broken {
        let steps = &self.steps.all;
        let mut values = AtomValues::default();
        let is_unmet = |&step: &StepId| {
            self.condition(step)
                .is_some_and(|condition| self.model.is_met(condition, setting, &mut values) == Some(false))
        };
        let mut broken: FixedBitSet = steps.keys().filter(is_unmet).map(StepId::index).collect();
        let mut count = 0;
        while std::mem::replace(&mut count, broken.count_ones(..)) < count {
            for (id, step) in steps.iter().rev() {
                if step.parts.into_iter().flatten().any(|part| broken.contains(part.index())) {
                    broken.grow_and_insert(id.index());
                }
            }
        }
        Broken(broken)
    }

    /// The launch-wide tests that lead to a place, but for those such as `n > 0` that only an empty launch fails.
    fn launch_tests(&self, guards: Guards) -> Vec<(Value, bool)> {
        let is_trivial = |test: Value, truth: bool| match self.body.op(test) {
            Op::Binary(BinaryOp::ULt | BinaryOp::ULe | BinaryOp::SLt | BinaryOp::SLe, a, b) => {
                self.body.constant(if truth { a } else { b }).is_some_and(|least| least <= 1)
            }
            _ => false,
        };
        let given = self.model.guards.facts(guards).filter_map(|fact| match fact {
            Fact::Given(test, truth) if !is_trivial(test, truth) => Some((test, truth)),
            _ => None,
        });
        let mut tests: Vec<_> = given.collect();
        tests.sort_unstable();
        tests.dedup();
        tests
    }
}
