//! Runs one workgroup of a kernel on concrete values, with exact arithmetic. Every witness comes from here.
//!
//! All invocations go in step, block by block in order, so they meet again as early as they can. A value that cannot
//! be computed is unknown. At a branch on one, the invocations skip to where its paths join, and all that those
//! paths could change becomes unknown too.

mod access;
mod flow;
mod lanes;
mod memory;
mod places;
mod poison;
mod races;
mod sharing;
mod slice;
mod written;

use std::collections::BTreeMap;

use cranelift_entity::EntityRef;

use crate::ir::arithmetic::fused_multiply_add;
use crate::ir::{AccessId, BlockId, Body, Builtin, ObjectId, Op, Value};
use crate::kernel::Kernel;
use crate::launch::Setting;
pub use lanes::MAX_LANES;
use lanes::{Cell, Mask};
pub use memory::Fill;
pub use slice::{Slice, Watch};

/// One workgroup of one launch.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    /// It must give the workgroup size. What else it leaves open is unknown.
    pub setting: &'a Setting,
    pub group: [u64; 3],
    /// What buffers hold where the setting does not say.
    pub fill: Fill,
    pub steps: usize,
    /// Once a loop has gone round twice and taken this many steps, the rest of it is skipped.
    pub loop_steps: usize,
    /// Invocations that are this close in the workgroup may run in lockstep.
    pub lockstep: u32,
    pub followed: Option<&'a Followed>,
}

/// A read whose value is followed to its uses, where values are watched.
#[derive(Clone, Debug)]
pub enum Followed {
    /// Wherever it finds bytes that nothing wrote.
    Unwritten(AccessId),
    /// In one invocation and iteration.
    Once(AccessId, Sample),
}

/// What a run saw: for each instruction, the first case of each kind.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// An aligned access, inside its object or not.
    pub reached: BTreeMap<AccessId, Sample>,
    pub out_of_bounds: BTreeMap<AccessId, Sample>,
    pub misaligned: BTreeMap<AccessId, Sample>,
    pub host: BTreeMap<AccessId, Sample>,
    /// Reads of workgroup memory that nothing had written.
    pub unwritten: BTreeMap<AccessId, Sample>,
    /// The followed read, if its value reached global memory, an address or a branch. For [`Followed::Once`], a store
    /// to workgroup memory counts too.
    pub used: Option<Sample>,
    /// By the earlier and the later access.
    pub races: BTreeMap<(AccessId, AccessId), Race>,
    pub divergences: BTreeMap<Value, Divergence>,
    /// Branches that sent every invocation the same way, each with the way that it never took.
    pub one_sided: Vec<(BlockId, BlockId)>,
    /// Whether nothing was skipped that could have touched what is watched.
    pub is_complete: bool,
    pub steps: usize,
}

/// One invocation at one access.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    pub local_id: [u32; 3],
    /// How often each loop around the access had gone round, the outermost first.
    pub iterations: Vec<u64>,
    /// `None` for a buffer that only the address revealed.
    pub object: Option<ObjectId>,
    /// From the object's base, in bytes.
    pub offset: i64,
    /// In bytes, from the offset to the end of what counts.
    pub width: u64,
    /// The offset of the object's end, if it is known.
    pub end: Option<i64>,
    /// An index that is outside its array though the access may be inside its object, and the array's length.
    pub subscript: Option<(i64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Race {
    pub samples: [Sample; 2],
    /// Whether the two invocations are in one subgroup.
    pub is_lockstep: bool,
    /// For two writes: whether they are known to store different values.
    pub values_differ: bool,
    /// How many invocations made the later access together.
    pub participants: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Divergence {
    pub arrives: [u32; 3],
    pub absent: [u32; 3],
    pub iterations: Vec<u64>,
    /// The next barrier that the absent invocation came to, if any.
    pub goes_to: Option<Value>,
}

struct Machine<'a> {
    slice: &'a Slice<'a>,
    kernel: &'a Kernel,
    body: &'a Body,
    trial: Trial<'a>,
    size: [u32; 3],
    /// The number of invocations.
    count: usize,
    everyone: Mask,
    cells: Vec<Cell>,
    flow: flow::Flow,
    memory: memory::Memory<'a>,
    sharing: sharing::Sharing,
    poison: poison::Poison,
    /// The region of each access that has run and whose address was known. Its cell holds the offsets.
    regions: Vec<Option<memory::RegionId>>,
    run: Run,
}

impl Run {
    pub fn has_fault(&self) -> bool {
        let of_accesses = [&self.out_of_bounds, &self.misaligned, &self.host, &self.unwritten];
        of_accesses.iter().any(|faults| !faults.is_empty()) || !self.races.is_empty() || !self.divergences.is_empty()
    }
}

impl Slice<'_> {
    /// A workgroup of more than [`MAX_LANES`] invocations is not run, and nothing is seen.
    pub fn run(&self, trial: Trial) -> Run {
        let (kernel, setting) = (self.kernel, trial.setting);
        let (Some(size), Some(count @ 1..=MAX_LANES)) =
            (setting.local_size(), setting.invocations().map(|count| count as usize))
        else {
            return Run::default();
        };
        let mut machine = Machine {
            slice: self,
            kernel,
            body: &kernel.body,
            trial,
            size,
            count,
            everyone: Mask::from_fn(count, |_| true),
            cells: vec![Cell::Unknown; kernel.body.insts.len()],
            flow: flow::Flow::new(kernel),
            memory: memory::Memory::new(kernel, setting, trial.fill),
            sharing: sharing::Sharing::default(),
            poison: poison::Poison::default(),
            regions: vec![None; kernel.body.accesses.len()],
            run: Run { is_complete: true, ..Run::default() },
        };
        let everyone = machine.everyone;
        for &value in &self.floating {
            machine.cells[value.index()] = machine.compute(value, &everyone);
        }
        machine.run_blocks();
        machine.finish_sharing();
        machine.run
    }
}

impl Machine<'_> {
    fn cell(&self, value: Value) -> &Cell {
        &self.cells[value.index()]
    }

    fn local_id(&self, lane: usize) -> [u32; 3] {
        let ([x, y, _], lane) = (self.size, lane as u32);
        [lane % x, lane / x % y, lane / x / y]
    }

    fn subgroup_size(&self) -> Option<usize> {
        self.trial.setting.subgroup.map(|size| size.max(1) as usize)
    }

    /// Counts the work of going through every lane.
    fn charge_lanes(&mut self, weight: usize) {
        self.run.steps += weight * self.count.div_ceil(32);
    }

    /// Runs one instruction that is not a phi.
    #[inline]
    fn execute(&mut self, value: Value, active: &Mask) {
        self.run.steps += 1;
        match self.body.op(value) {
            Op::Access(access) => self.access(access, active),
            Op::Write(access, offset, stored) => self.write(access, offset, stored, active),
            Op::Barrier(kind, _) => self.barrier(value, kind, active),
            Op::Effect(list) => self.body.list(list).iter().for_each(|&operand| self.let_escape(operand)),
            _ => {
                let cell = self.compute(value, active);
                self.assign(value, cell, active);
            }
        }
        if self.poison.has_started() {
            self.spread_poison(value, active);
        }
    }

    fn compute(&mut self, value: Value, active: &Mask) -> Cell {
        let (body, count, width) = (self.body, self.count, self.body.width(value));
        let (cell, is_by_lane) = match body.op(value) {
            Op::Const(bits) => (Cell::Uniform(bits), false),
            // Any value is a right one.
            Op::Undefined => (Cell::Uniform(0), false),
            Op::Builtin(builtin) => (self.builtin(builtin), true),
            Op::Unary(op, a) => self.cell(a).unary(op, body.width(a), width, count, active),
            Op::Binary(op, a, b) => {
                self.cell(a).binary(op, self.cell(b), [body.width(a), body.width(b)], count, active)
            }
            Op::Select(condition, yes, no) => match self.cell(condition).true_in(active) {
                Some(taken) if taken == *active => (self.cell(yes).clone(), false),
                Some(taken) if taken.is_empty() => (self.cell(no).clone(), false),
                Some(taken) => (self.cell(no).merged(self.cell(yes), &taken, count, width), true),
                None => (Cell::Unknown, false),
            },
            Op::FusedMultiplyAdd(a, b, c) => {
                let at = |operand, lane| self.cell(operand).at(lane, width);
                (
                    Cell::from_active(count, active, |lane| {
                        Some(fused_multiply_add(at(a, lane)?, at(b, lane)?, at(c, lane)?, width))
                    }),
                    true,
                )
            }
            Op::Shuffle(a, _) if !self.cell(a).is_varying() => (self.cell(a).clone(), false),
            Op::Shuffle(a, source) => (
                Cell::from_active(count, active, |lane| {
                    self.cell(a).at(self.source_lane(source, lane, active)?, width)
                }),
                true,
            ),
            Op::Read(access, _) if self.is_followed_once(body.access_at(access)) => (Cell::Unknown, false),
            Op::Read(access, offset) => (self.read(access, offset, width, active), false),
            _ => (self.trial.setting.leaf(self.kernel, value).map_or(Cell::Unknown, Cell::Uniform), false),
        };
        self.charge_lanes(is_by_lane.into());
        cell
    }

    /// The invocation that a shuffle reads from, if it is one that takes part.
    fn source_lane(&self, source: Value, lane: usize, active: &Mask) -> Option<usize> {
        let size = self.subgroup_size()?;
        let index = self.cell(source).at(lane, self.body.width(source)).filter(|&index| index < size as u64)?;
        Some(lane / size * size + index as usize).filter(|&source| source < self.count && active.contains(source))
    }

    fn builtin(&self, builtin: Builtin) -> Cell {
        // Each id counts up to `length` and holds each of its values for `run` lanes.
        let counting = |run: usize, length: usize| {
            Cell::from_values(
                (0..length as u64).cycle().flat_map(|id| std::iter::repeat_n(id, run)).take(self.count).collect(),
            )
        };
        let size = self.size.map(|side| side as usize);
        match (builtin, self.subgroup_size()) {
            (Builtin::LocalId(axis), _) => {
                counting(size[..usize::from(axis)].iter().product(), size[usize::from(axis)])
            }
            (Builtin::GroupId(axis), _) => Cell::Uniform(self.trial.group[usize::from(axis)] & u64::from(u32::MAX)),
            (Builtin::LaneId, Some(subgroup)) => counting(1, subgroup),
            (Builtin::SubgroupId, Some(subgroup)) => counting(subgroup, self.count),
            (Builtin::ActualSubgroupSize, Some(subgroup)) if !self.count.is_multiple_of(subgroup) => {
                let size_at = |lane: usize| subgroup.min(self.count - lane / subgroup * subgroup) as u64;
                Cell::from_values((0..self.count).map(size_at).collect())
            }
            _ => self.trial.setting.builtin(builtin).map_or(Cell::Unknown, Cell::Uniform),
        }
    }

    /// Invocations that have left a loop keep the values that they had in it.
    #[inline]
    fn assign(&mut self, value: Value, cell: Cell, active: &Mask) {
        self.cells[value.index()] = match self.slice.left_loop(value) {
            Some(header) if !self.flow.renew(value, header) && self.flow.has_left(header, active) => {
                self.charge_lanes(1);
                self.cell(value).merged(&cell, active, self.count, self.body.width(value))
            }
            _ => cell,
        };
    }
}
