//! Whether a kernel's barriers are reached by all, and whether its accesses to workgroup memory are free of races.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::disjoint::{Pair, Side};
use super::{Cause, Outcome, Proof, Prover};
use crate::flow::{Phases, Skew, Uniformities, Uniformity};
use crate::ir::{AccessId, BarrierKind, ObjectId, ObjectKind, Op, Scope, Space, Value};
use crate::kernel::Platform;
use crate::launch::Setting;
use crate::witness::with_round_arguments;

/// The steps for one kernel's races: one for each pair that is looked at, and [`PROOF_STEPS`] for each that is proved.
const RACE_STEPS: usize = 1_000_000;
const PROOF_STEPS: usize = 200;

/// An outcome for a whole kernel, and the instruction at which the proof failed.
pub struct KernelOutcome {
    pub outcome: Outcome,
    pub obstacle: Option<Value>,
}

pub struct SyncOutcomes {
    /// `None` for a kernel with no barrier.
    pub barriers: Option<KernelOutcome>,
    /// `None` for a kernel that writes no workgroup memory.
    pub workgroup_races: Option<KernelOutcome>,
}

type Obstacle = (Cause, Value);

/// What a store writes, scalar by scalar.
type Stored = SmallVec<[Value; 2]>;

struct RaceProof<'r> {
    uniformities: &'r Uniformities,
    reference: &'r Setting,
    stored: SecondaryMap<AccessId, Stored>,
    sides: FxHashMap<AccessId, Side>,
    proved: FxHashSet<Pair>,
    proof: Proof,
    steps: usize,
}

impl Prover<'_> {
    /// A clause is used only if a launch like `usual` meets it, so that none holds just for trivial workgroups.
    pub fn synchronization(&mut self, usual: &Setting) -> SyncOutcomes {
        let kernel = self.kernel;
        let barriers: Vec<_> = kernel.wide_barriers().collect();
        let has_store =
            self.body.accesses.iter().any(|(id, access)| access.writes() && kernel.space(id) == Space::Workgroup);
        if !kernel.interface.has_workgroup || barriers.is_empty() && !has_store {
            return SyncOutcomes { barriers: None, workgroup_races: None };
        }
        let uniformities = Uniformities::new(kernel, self.setting);
        let races = if has_store {
            self.race_free(&uniformities, &with_round_arguments(kernel, usual))
        } else {
            Ok(Proof::default())
        };
        let converge = barriers.iter().try_fold(Proof::default(), |proof, &(barrier, block)| {
            match (self.body.op(barrier), uniformities.of_block(block)) {
                (Op::Barrier(BarrierKind::Unknown, _), _) => Err((Cause::UnmodelledBarrier, barrier)),
                (_, Uniformity::Workgroup) => Ok(proof),
                (_, Uniformity::WorkgroupIfRaceFree) => races.clone().map_err(|_| (Cause::SharedFlag, barrier)),
                (_, Uniformity::Invocation) => Err((Cause::Divergence, barrier)),
            }
        });
        SyncOutcomes {
            barriers: (!barriers.is_empty()).then(|| self.kernel_outcome(converge)),
            workgroup_races: has_store.then(|| self.kernel_outcome(races)),
        }
    }

    fn kernel_outcome(&self, result: Result<Proof, Obstacle>) -> KernelOutcome {
        let uses_conventions = |proof: &Proof| !proof.is_evident() && self.model.conventions().next().is_some();
        let (outcome, obstacle) = match result {
            Ok(proof) if proof.has_clauses() || uses_conventions(&proof) => (Outcome::Conditional(proof), None),
            Ok(_) => (Outcome::Proved, None),
            Err((cause, at)) => (Outcome::Unknown(cause), Some(at)),
        };
        KernelOutcome { outcome, obstacle }
    }

    /// Holds each store against every access that shares a phase with it.
    fn race_free(&mut self, uniformities: &Uniformities, reference: &Setting) -> Result<Proof, Obstacle> {
        let body = self.body;
        if self.setting.invocations() == Some(1) {
            return Ok(Proof::default());
        }
        // Invocations that part at a barrier may meet at different ones, and then there are no phases to go by.
        let may_part = |&(barrier, block): &(Value, _)| {
            matches!(body.op(barrier), Op::Barrier(BarrierKind::Workgroup { .. } | BarrierKind::Unaligned, _))
                && uniformities.of_block(block) == Uniformity::Invocation
        };
        if let Some((barrier, _)) = self.kernel.barriers().find(may_part) {
            return Err((Cause::Divergence, barrier));
        }
        let mut work = RaceProof {
            uniformities,
            reference,
            stored: SecondaryMap::new(),
            sides: FxHashMap::default(),
            proved: Default::default(),
            proof: Proof::default(),
            steps: 0,
        };
        for inst in body.insts.values() {
            if let Op::Write(access, _, value) = inst.op {
                work.stored[body.access_at(access)].push(value);
            }
        }
        let phases = Phases::new(self.kernel, uniformities);
        for stretch in phases.stretches() {
            let mut stores =
                phases.accesses(stretch).iter().filter(|&&access| body.accesses[access].writes()).peekable();
            let concurrent = if stores.peek().is_some() { phases.concurrent(stretch) } else { Vec::new() };
            for &store in stores {
                for &(other, skew) in &concurrent {
                    work.steps += 1;
                    // Two stores are met from both sides.
                    let others = phases
                        .accesses(other)
                        .iter()
                        .filter(|&&other| other >= store || !body.accesses[other].writes());
                    for &other in others {
                        self.cannot_race(&mut work, [store, other], skew)
                            .map_err(|cause| (cause, body.accesses[store].inst))?;
                    }
                }
            }
        }
        Ok(work.proof)
    }

    fn cannot_race(&mut self, work: &mut RaceProof, accesses: [AccessId; 2], skew: Skew) -> Result<(), Cause> {
        work.steps += 1;
        if work.steps > RACE_STEPS {
            return Err(Cause::Budget);
        }
        let [store, other] = accesses.map(|access| &self.body.accesses[access]);
        let is_update_lost = store.kind != other.kind && other.writes();
        if store.is_atomic && other.is_atomic && !is_update_lost {
            return Ok(());
        }
        let [Some(written), Some(touched)] = accesses.map(|access| self.kernel.static_object(access)) else {
            return Err(if store.unfollowed.or(other.unfollowed).is_some() { Cause::Call } else { Cause::Pointer });
        };
        if !self.may_overlap(written, touched) {
            return Ok(());
        }
        // Where the IR does not show what a store writes, it may write later or for other invocations.
        let is_modelled = |id: AccessId| {
            let access = &self.body.accesses[id];
            access.is_plain && (!access.writes() || access.is_atomic || !work.stored[id].is_empty())
        };
        if !accesses.into_iter().all(is_modelled) {
            return Err(Cause::UnmodelledAccess);
        }
        if self.store_one_value(work, accesses, skew) {
            return Ok(());
        }
        let [Some(first), Some(second)] = accesses.map(|access| self.side(work, access)) else {
            return Err(Cause::Stray);
        };
        let pair = Pair::new([first, second], skew).ok_or(Cause::Budget)?;
        if work.proved.insert(pair) {
            work.steps += PROOF_STEPS;
            let is_loaded = [first, second].iter().any(|side| self.is_loaded(side.start));
            let proof = self.disjoint(pair, work.uniformities, work.reference);
            let proof = proof.ok_or(if is_loaded { Cause::Data } else { Cause::Overlap })?;
            work.proof = std::mem::take(&mut work.proof).and(proof);
        }
        Ok(())
    }

    /// Every `extern __shared__` array is the same memory.
    fn may_overlap(&self, a: ObjectId, b: ObjectId) -> bool {
        a == b || [a, b].iter().all(|&object| self.body.objects[object].kind == ObjectKind::DynamicShared)
    }

    /// Whether both write one uniform value, in whole aligned scalars, so that their order changes nothing.
    fn store_one_value(&self, work: &RaceProof, accesses: [AccessId; 2], skew: Skew) -> bool {
        let body = self.body;
        let [first, second] = accesses.map(|access| &work.stored[access]);
        let Some(&value) = first.first().filter(|_| !second.is_empty()) else { return false };
        let is_aligned = |&access: &AccessId| 8 * body.accesses[access].alignment >= body.width(value).into();
        let is_laid_out_by_driver = self.kernel.interface.platform == Platform::Vulkan;
        let is_zero = |&value: &Value| body.op(value) == Op::Const(0);
        let mut all = first.iter().chain(second);
        all.clone().all(is_zero)
            || all.all(|&other| other == value)
                && (is_laid_out_by_driver || accesses.iter().all(is_aligned))
                && (body.insts[value].scope == Scope::Launch || self.is_same_in_both(value, work.uniformities, skew))
    }

    /// The bytes of an access, once it is shown to stay inside its object.
    fn side(&mut self, work: &mut RaceProof, access: AccessId) -> Option<Side> {
        if let Some(&known) = work.sides.get(&access) {
            return Some(known);
        }
        let offset = self.model.offset(access)?;
        let (first, end) = self.model.touched(access)?;
        let guards = self.model.guards_at(access);
        // A stray access could land anywhere, in another object too.
        let proof = self.in_bounds(access).ok()?;
        work.proof = std::mem::take(&mut work.proof).and(proof);
        let side = Side { start: offset.plus(first)?, length: end.expr.as_constant()? - first, guards };
        work.sides.insert(access, side);
        Some(side)
    }
}
