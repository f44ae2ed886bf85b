//! Which invocations run which block next.

use cranelift_entity::EntityRef;
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::Machine;
use super::fast_forward::MAX_OVERTIME;
use super::lanes::{Cell, Mask};
use crate::ir::{BarrierKind, BlockId, Exit, Op, Value};
use crate::kernel::Kernel;

/// Invocations on their way to a block.
#[derive(Clone, Copy)]
struct Arrival {
    to: BlockId,
    /// `None` where the way was skipped, so that no phi can know its value.
    from: Option<BlockId>,
    lanes: Mask,
}

/// A loop that is running.
struct Round {
    header: BlockId,
    entered: Mask,
    iteration: u64,
    steps_before: usize,
    /// The rounds that have run since the loop used up its steps.
    overtime: u32,
    /// Which run of a loop this is.
    serial: u32,
}

#[derive(Default)]
pub(super) struct Flow {
    arrivals: Vec<Arrival>,
    rounds: Vec<Round>,
    /// Room for the new values of a block's phis.
    merged: Vec<Cell>,
    serial: u32,
    /// For each value that leaves a loop, the run of that loop in which it was last given.
    given_in: FxHashMap<Value, u32>,
    /// For each branch, whether it has gone to its first successor, and to its second.
    taken: Vec<[bool; 2]>,
    /// Whether some invocation's way is not known well enough to say that it missed a barrier.
    pub is_uncertain: bool,
}

impl Flow {
    pub fn new(kernel: &Kernel) -> Self {
        Self { taken: vec![[false; 2]; kernel.body.blocks.len()], ..Self::default() }
    }

    fn round(&self, header: BlockId) -> Option<&Round> {
        self.rounds.iter().find(|round| round.header == header)
    }

    /// Whether some invocation that entered a loop is not among `active`.
    pub fn has_left(&self, header: BlockId, active: &Mask) -> bool {
        self.round(header).is_some_and(|round| round.entered != *active)
    }

    /// Notes that a value is given now, and says whether what it holds is from an earlier run of its loop.
    pub fn renew(&mut self, value: Value, header: BlockId) -> bool {
        let serial = self.round(header).map_or(0, |round| round.serial);
        self.given_in.insert(value, serial) != Some(serial)
    }

    pub fn is_in_loop(&self) -> bool {
        !self.rounds.is_empty()
    }

    pub fn iterations<C: FromIterator<u64>>(&self) -> C {
        self.rounds.iter().map(|round| round.iteration).collect()
    }
}

impl Machine<'_> {
    pub(super) fn run_blocks(&mut self) {
        let cfg = &self.kernel.cfg;
        let entry = BlockId::new(0);
        self.flow.arrivals.push(Arrival { to: entry, from: Some(entry), lanes: self.everyone });
        let mut arrivals = Vec::new();
        loop {
            // Those on a back edge wait until the rest of their loop has run.
            let rounds = &self.flow.rounds;
            let turn = |arrival: &Arrival| match cfg
                .loop_end(arrival.to)
                .filter(|_| rounds.iter().any(|round| round.header == arrival.to))
            {
                Some(last) => (last, u32::MAX - arrival.to.as_u32()),
                None => (arrival.to, 0),
            };
            let block = match &self.flow.arrivals[..] {
                [] => break,
                [first, rest @ ..] => {
                    rest.iter().fold(first, |next, other| if turn(other) < turn(next) { other } else { next }).to
                }
            };
            arrivals.clear();
            arrivals.extend(self.flow.arrivals.extract_if(.., |arrival| arrival.to == block));
            let mut active = arrivals[0].lanes;
            arrivals[1..].iter().for_each(|arrival| active |= arrival.lanes);
            if self.run_together(block, arrivals[0].from, &arrivals[1..], &active).is_none() {
                break;
            }
        }
        for (block, taken) in self.flow.taken.iter().enumerate().filter(|(_, taken)| taken[0] != taken[1]) {
            let block = BlockId::new(block);
            self.run.one_sided.extend(
                self.body.blocks[block].exit.successors().nth(usize::from(taken[0])).map(|never| (block, never)),
            );
        }
    }

    /// Runs blocks for as long as no invocations go apart or wait elsewhere. Returns `None` once the steps are spent.
    /// The invocations come from `from`, but for those of `others`.
    fn run_together(
        &mut self,
        mut block: BlockId,
        mut from: Option<BlockId>,
        mut others: &[Arrival],
        active: &Mask,
    ) -> Option<()> {
        while !self.is_spent() {
            if !self.enter(block, active) || !self.start_block(block, from, others, active) {
                self.skip(block, *active, |to| !self.kernel.cfg.loop_contains(block, to));
                return Some(());
            }
            self.finish_block(block, active)?;
            let Some(next) = self.leave(block, active) else { return Some(()) };
            (block, from, others) = (next.0, next.1, &[]);
            if !self.flow.arrivals.is_empty() {
                self.flow.arrivals.push(Arrival { to: block, from, lanes: *active });
                return Some(());
            }
        }
        None
    }

    /// Ends the run if it has used its steps.
    fn is_spent(&mut self) -> bool {
        let is_spent = self.run.steps > self.trial.steps;
        self.run.is_complete &= !is_spent;
        is_spent
    }

    /// Keeps count of loops. Returns false where this one has run for long enough.
    fn enter(&mut self, block: BlockId, active: &Mask) -> bool {
        let cfg = &self.kernel.cfg;
        let flow = &mut self.flow;
        while flow.rounds.pop_if(|round| !cfg.loop_contains(round.header, block)).is_some() {}
        match flow.rounds.last_mut() {
            Some(round) if round.header == block => {
                round.iteration += 1;
                if round.iteration < 2 || self.run.steps - round.steps_before < self.trial.loop_steps {
                    return true;
                }
                round.overtime += 1;
                return self.trial.fast_forwards && round.overtime <= MAX_OVERTIME;
            }
            _ if cfg.loop_end(block).is_some() => {
                flow.serial += 1;
                flow.rounds.push(Round {
                    header: block,
                    entered: *active,
                    iteration: 0,
                    steps_before: self.run.steps,
                    overtime: 0,
                    serial: flow.serial,
                });
            }
            _ => {}
        }
        true
    }

    /// Runs the phis. Returns false at the header of a loop that has used its steps and cannot be fast-forwarded.
    #[inline]
    fn start_block(&mut self, block: BlockId, from: Option<BlockId>, others: &[Arrival], active: &Mask) -> bool {
        self.run.steps += 2;
        let phis = self.slice.phis(block);
        if !phis.is_empty() {
            self.run_phis(phis, block, from, others, active);
        }
        let overtime = self.flow.rounds.last().filter(|round| round.header == block).map_or(0, |round| round.overtime);
        if overtime == 0 {
            return true;
        }
        let Some(skipped) = self.fast_forward(block, overtime, active) else { return false };
        if let Some(round) = self.flow.rounds.last_mut() {
            round.iteration += skipped;
        }
        true
    }

    #[inline]
    fn finish_block(&mut self, block: BlockId, active: &Mask) -> Option<()> {
        for &value in &self.slice.values(block)[self.slice.phis(block).len()..] {
            (!self.is_spent()).then(|| self.execute(value, active))?;
        }
        Some(())
    }

    /// All phis read before any is written.
    fn run_phis(&mut self, phis: &[Value], block: BlockId, from: Option<BlockId>, others: &[Arrival], active: &Mask) {
        let body = self.body;
        let predecessors = self.kernel.cfg.predecessors(block);
        let way = |from: Option<BlockId>| predecessors.binary_search(&from?).ok();
        let incoming = |phi: Value, way: Option<usize>| {
            let Op::Phi(list) = body.op(phi) else { return None };
            Some(body.list(list)[way?])
        };
        let mut merged = std::mem::take(&mut self.flow.merged);
        let first = way(from);
        for &phi in phis {
            let cell = |way| incoming(phi, way).map_or(&Cell::Unknown, |value| self.cell(value));
            merged.push(others.iter().fold(cell(first).clone(), |merged, other| {
                merged.merged(cell(way(other.from)), &other.lanes, self.count, body.width(phi))
            }));
        }
        if self.poison.has_started() {
            let own = (first, others.iter().fold(*active, |lanes, other| lanes - other.lanes));
            let ways = || others.iter().map(|other| (way(other.from), other.lanes)).chain([own]);
            let sources = |phi| ways().filter_map(|(way, lanes)| Some((incoming(phi, way)?, lanes))).collect();
            self.poison.merge(phis.iter().map(|&phi| (phi, sources(phi))).collect(), active);
        }
        self.charge_lanes(phis.len() * others.len());
        phis.iter().zip(merged.drain(..)).for_each(|(&phi, cell)| self.assign(phi, cell, active));
        self.flow.merged = merged;
    }

    /// Where all of `active` go next, and the block that its phis see them come from. Invocations that go apart or are
    /// skipped become arrivals instead.
    #[inline]
    fn leave(&mut self, block: BlockId, active: &Mask) -> Option<(BlockId, Option<BlockId>)> {
        match self.body.blocks[block].exit {
            Exit::Jump(to) | Exit::Assume(_, to) => Some((to, Some(block))),
            Exit::Branch(..) if !self.slice.branches.contains(block.index()) => {
                Some((self.join(block, |_| true)?, None))
            }
            Exit::Branch(condition, first, second) => {
                if self.poison.has_started() {
                    self.use_poison(condition, active);
                }
                let Cell::Uniform(bits) = *self.cell(condition) else {
                    return self.part(block, condition, [first, second], active).map(|to| (to, Some(block)));
                };
                self.flow.taken[block.index()][usize::from(bits == 0)] = true;
                Some((if bits != 0 { first } else { second }, Some(block)))
            }
            Exit::Return => None,
            Exit::Abort => {
                self.flow.is_uncertain = true;
                self.sharing.stop();
                None
            }
        }
    }

    /// Takes a branch whose condition is not plainly the same for all. Returns the way that all take, if there is one.
    fn part(&mut self, block: BlockId, condition: Value, ways: [BlockId; 2], active: &Mask) -> Option<BlockId> {
        let Some(taken) = self.cell(condition).true_in(active) else {
            // An assertion that cannot be computed is taken to hold.
            match ways.map(|to| self.kernel.control().is_doomed(to)) {
                [true, false] => return Some(ways[1]),
                [false, true] => return Some(ways[0]),
                _ => self.skip(block, *active, |_| true),
            }
            return None;
        };
        self.charge_lanes(1);
        for (side, lanes) in [taken, *active - taken].into_iter().enumerate().filter(|(_, lanes)| !lanes.is_empty()) {
            self.flow.taken[block.index()][side] = true;
            self.flow.arrivals.push(Arrival { to: ways[side], from: Some(block), lanes });
        }
        None
    }

    /// The first block after `block` that every way goes through, that `accept` accepts, and that is still to come.
    fn join(&self, block: BlockId, accept: impl Fn(BlockId) -> bool) -> Option<BlockId> {
        let control = self.kernel.control();
        let cfg = &self.kernel.cfg;
        // A loop is entered at its header or not at all.
        let is_enterable =
            |to: BlockId| cfg.loops_around(to).all(|header| header == to || cfg.loop_contains(header, block));
        let is_to_come = |to: BlockId| to > block || cfg.loop_contains(to, block);
        std::iter::successors(control.join(block), |&join| control.join(join))
            .find(|&to| accept(to) && is_to_come(to) && is_enterable(to))
    }

    /// Moves invocations whose way is not known to where all ways join, and forgets what they could have changed.
    fn skip(&mut self, block: BlockId, lanes: Mask, accept: impl Fn(BlockId) -> bool) {
        let join = self.join(block, accept);
        let mut seen = FixedBitSet::with_capacity(self.body.blocks.len());
        let mut pending: Vec<BlockId> = self.body.blocks[block].exit.successors().collect();
        while let Some(skipped) = pending.pop() {
            if Some(skipped) == join
                || join.is_some() && self.kernel.control().is_doomed(skipped)
                || seen.put(skipped.index())
            {
                continue;
            }
            pending.extend(self.body.blocks[skipped].exit.successors());
            self.run.steps += 1 + self.slice.values(skipped).len() / 4;
            for &value in self.slice.values(skipped) {
                self.cells[value.index()] = Cell::Unknown;
                self.poison.clear(value);
                if let Some(header) = self.slice.left_loop(value) {
                    self.flow.renew(value, header);
                }
                self.skip_effect(value, &lanes, join.is_some());
            }
        }
        self.flow.arrivals.extend(join.map(|to| Arrival { to, from: None, lanes }));
    }

    /// Forgets what an instruction may have done to memory and to the order of accesses.
    pub(super) fn skip_effect(&mut self, value: Value, lanes: &Mask, do_rejoin: bool) {
        match self.body.op(value) {
            Op::Access(access) => self.skip_access(access),
            Op::Effect(list) => self.body.list(list).iter().for_each(|&operand| self.let_escape(operand)),
            Op::Barrier(BarrierKind::Subgroup, _) => self.barrier(value, BarrierKind::Subgroup, lanes),
            Op::Barrier(..) => self.skip_barrier(*lanes == self.everyone && do_rejoin),
            _ => {}
        }
    }
}
