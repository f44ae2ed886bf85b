//! Runs one workgroup of a kernel on concrete values, with exact arithmetic. Every witness comes from here.
//!
//! All invocations go in step, block by block in order, so they meet again as early as they can. A value that cannot
//! be computed is unknown. At a branch on one, the invocations skip to where its paths join, and all that those
//! paths could change becomes unknown too.

mod access;
mod atomics;
mod fast_forward;
mod flow;
mod lanes;
mod memory;
mod places;
mod poison;
mod progression;
mod races;
mod sharing;
mod slice;
mod windows;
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
use memory::Memory;
pub use slice::{Slice, Watch};
use windows::Window;

/// What it costs to set up a run.
pub const STEPS_TO_START: usize = 200;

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
    /// Whether such a loop is first taken to the rounds in which its tests flip, where those can be computed.
    pub fast_forwards: bool,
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
    /// Accesses through a pointer that is chosen from several, and is null. The offset is the address.
    pub null: BTreeMap<AccessId, Sample>,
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
    window: Window,
    /// The number of invocations in the window.
    count: usize,
    everyone: Mask,
    cells: Vec<Cell>,
    flow: flow::Flow,
    memory: Memory<'a>,
    /// What the atomic update that is running found in memory.
    before_atomic: Cell,
    sharing: sharing::Sharing,
    poison: poison::Poison,
    /// The region of each access that has run and whose address was known. Its cell holds the offsets.
    regions: Vec<Option<memory::RegionId>>,
    run: Run,
}

impl Run {
    pub fn has_fault(&self) -> bool {
        let of_accesses = [&self.out_of_bounds, &self.misaligned, &self.host, &self.null, &self.unwritten];
        of_accesses.iter().any(|faults| !faults.is_empty()) || !self.races.is_empty() || !self.divergences.is_empty()
    }
}

impl Slice<'_> {
    pub fn run(&self, trial: Trial) -> Run {
        match shape(trial.setting) {
            Some((size, total @ ..=MAX_LANES)) => {
                let memory = Memory::new(self.kernel, trial.setting, trial.fill);
                self.run_window(trial, size, Window::whole(total), memory).0
            }
            Some((size, total)) => self.run_in_windows(trial, size, total),
            None => Run::default(),
        }
    }

    /// Runs workgroups one after another, each on the buffers that those before it have left, as a device may.
    /// They share the trial's steps. Gives the first run in which an access is out of bounds, and its workgroup.
    pub fn run_in_turn(&self, trial: Trial, groups: impl Iterator<Item = [u64; 3]>) -> Option<([u64; 3], Run)> {
        let (size, total) = shape(trial.setting).filter(|&(_, total)| total <= MAX_LANES)?;
        let mut memory = Memory::new(self.kernel, trial.setting, trial.fill);
        let mut steps = trial.steps;
        for group in groups {
            let (run, left) = self.run_window(Trial { group, steps, ..trial }, size, Window::whole(total), memory);
            if self.watch.accesses.iter().any(|access| run.out_of_bounds.contains_key(access)) {
                return Some((group, run));
            }
            steps = steps.checked_sub(run.steps + STEPS_TO_START)?;
            memory = left;
            memory.start_next_workgroup();
        }
        None
    }

    fn run_window<'a>(
        &'a self,
        trial: Trial<'a>,
        size: [u32; 3],
        window: Window,
        memory: Memory<'a>,
    ) -> (Run, Memory<'a>) {
        let kernel = self.kernel;
        let count = window.count;
        let mut machine = Machine {
            slice: self,
            kernel,
            body: &kernel.body,
            trial,
            size,
            window,
            count,
            everyone: Mask::from_fn(count, |_| true),
            cells: vec![Cell::Unknown; kernel.body.insts.len()],
            flow: flow::Flow::new(kernel),
            memory,
            before_atomic: Cell::Unknown,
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
        (machine.run, machine.memory)
    }
}

/// The sides of a workgroup, and the number of its invocations.
fn shape(setting: &Setting) -> Option<([u32; 3], usize)> {
    let total = u32::try_from(setting.invocations()?).ok().filter(|&total| total > 0)?;
    Some((setting.local_size()?, total as usize))
}

impl Machine<'_> {
    fn cell(&self, value: Value) -> &Cell {
        &self.cells[value.index()]
    }

    fn local_id(&self, lane: usize) -> [u32; 3] {
        let [x, y, _] = self.size;
        let lane = (self.window.first + lane) as u32;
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
        let body = self.body;
        let count = self.count;
        let width = self.body.width(value);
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
            Op::Foreign(_)
                if self.slice.watch.atomics
                    && let Some(atomic) = body.atomic(value) =>
            {
                (self.finish_atomic(atomic, active), false)
            }
            _ => (self.trial.setting.leaf(self.kernel, value).map_or(Cell::Unknown, Cell::Uniform), false),
        };
        self.charge_lanes(is_by_lane.into());
        match cell {
            Cell::Unknown
                if let Some(&(_, truth)) = self.slice.watch.chosen.iter().find(|(test, _)| *test == value) =>
            {
                Cell::Uniform(truth.into())
            }
            _ => cell,
        }
    }

    /// The invocation that a shuffle reads from, if it is one that takes part.
    fn source_lane(&self, source: Value, lane: usize, active: &Mask) -> Option<usize> {
        let size = self.subgroup_size()?;
        let index = self.cell(source).at(lane, self.body.width(source)).filter(|&index| index < size as u64)?;
        Some(lane / size * size + index as usize).filter(|&source| source < self.count && active.contains(source))
    }

    fn builtin(&self, builtin: Builtin) -> Cell {
        // Each id counts up to `length` and holds each of its values for `run` lanes.
        let Window { first, total, .. } = self.window;
        let lanes = first..first + self.count;
        let counting = |run: usize, length: usize| {
            if first > 0 {
                return Cell::from_values(lanes.clone().map(|lane| (lane / run % length) as u64).collect());
            }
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
            (Builtin::SubgroupId, Some(subgroup)) => counting(subgroup, total),
            (Builtin::ActualSubgroupSize, Some(subgroup)) if !total.is_multiple_of(subgroup) => {
                let size_at = |lane: usize| subgroup.min(total - lane / subgroup * subgroup) as u64;
                Cell::from_values(lanes.map(size_at).collect())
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
