//! What a fault relies on: all that decides whether its instructions run, and what they do.

use kscan_analyzer::Kernel;
use kscan_analyzer::ir::{AccessId, BlockId, Exit, Op, Space, Value};
use kscan_rules::{Kind, Rule, Subject};
use rustc_hash::FxHashSet;

/// A backward slice of a kernel, through operands, branches and memory.
pub(crate) struct Reliance<'k> {
    kernel: &'k Kernel,
    /// An access is among them only if what it reads counts.
    pub values: FxHashSet<Value>,
    /// The accesses for which it matters how large their objects are, and where those lie.
    pub placed: Vec<AccessId>,
    blocks: FxHashSet<BlockId>,
    pending: Vec<Value>,
}

impl<'k> Reliance<'k> {
    pub fn of_finding(kernel: &'k Kernel, rule: Rule, subject: &Subject) -> Self {
        let mut reliance = Self::new(kernel);
        match subject {
            Subject::Accesses(accesses) if rule == Rule::UninitializedRead => {
                for access in writers(kernel, accesses[0]).chain([accesses[0]]) {
                    reliance.add_address(access);
                }
            }
            Subject::Accesses(accesses) => accesses.iter().for_each(|&access| reliance.add_placed(access)),
            Subject::Race(accesses) => {
                accesses.iter().for_each(|&access| reliance.add_address(access));
                kernel.barriers().for_each(|(_, block)| reliance.add_block(block));
            }
            Subject::Barrier(barrier) => reliance.add_block(kernel.body.block_of(*barrier)),
            Subject::Launch | Subject::Feature(_) | Subject::Function(_) => {}
        }
        reliance.completed()
    }

    /// A launch can be over a limit at the defaults of its specialization constants.
    pub fn of_limit(kernel: &'k Kernel, kind: Kind) -> Self {
        let body = &kernel.body;
        let mut reliance = Self::new(kernel);
        match kind {
            Kind::WorkgroupMemory => {
                let variables = body.objects.values().filter(|object| object.space == Space::Workgroup);
                reliance.pending.extend(variables.filter_map(|object| object.size));
            }
            Kind::WorkgroupSide | Kind::WorkgroupInvocations => {
                reliance.pending.extend(body.required_size.iter().flatten())
            }
            _ => {}
        }
        reliance.completed()
    }

    /// A kernel hangs in a loop or at a barrier.
    pub fn of_hang(kernel: &'k Kernel) -> Self {
        let mut reliance = Self::new(kernel);
        for block in kernel.body.blocks.keys().filter(|&block| kernel.cfg.loops_around(block).next().is_some()) {
            let is_left = |next| kernel.cfg.loops_around(block).any(|header| !kernel.cfg.loop_contains(header, next));
            if kernel.body.blocks[block].exit.successors().any(is_left) {
                reliance.add_exit(block);
            } else if kernel.cfg.loop_end(block).is_some() {
                reliance.add_block(block);
            }
        }
        kernel.barriers().for_each(|(_, block)| reliance.add_block(block));
        reliance.completed()
    }

    /// A kernel whose accesses are guarded crashes at a trap, or at an access that the guards do not cover.
    pub fn of_crash(kernel: &'k Kernel) -> Self {
        let body = &kernel.body;
        let mut reliance = Self::new(kernel);
        let traps: Vec<_> = body.blocks.keys().filter(|&block| body.blocks[block].exit == Exit::Abort).collect();
        let is_covered = |id: &AccessId| body.accesses[*id].is_plain && body.accesses[*id].object.is_some();
        let mut suspects: Vec<_> = body.accesses.keys().filter(|id| !is_covered(id)).collect();
        if traps.is_empty() && suspects.is_empty() {
            // With no suspect, anything may have caused it.
            suspects.extend(body.accesses.keys());
            reliance.pending.extend(body.insts.keys().filter(|&value| kernel.is_used(value)));
        }
        traps.into_iter().for_each(|block| reliance.add_block(block));
        suspects.into_iter().for_each(|access| reliance.add_placed(access));
        reliance.completed()
    }

    fn new(kernel: &'k Kernel) -> Self {
        Self {
            kernel,
            values: FxHashSet::default(),
            placed: Vec::new(),
            blocks: FxHashSet::default(),
            pending: Vec::new(),
        }
    }

    fn add_placed(&mut self, access: AccessId) {
        let body = &self.kernel.body;
        self.placed.push(access);
        self.pending.extend(body.accesses[access].object.and_then(|object| body.objects[object].size));
        self.add_address(access);
    }

    fn add_address(&mut self, access: AccessId) {
        let access = &self.kernel.body.accesses[access];
        self.pending.extend(self.kernel.body.operands(access.inst));
        self.add_block(access.block);
    }

    /// Adds what decides whether a block runs.
    fn add_block(&mut self, block: BlockId) {
        let mut blocks = vec![block];
        while let Some(block) = blocks.pop() {
            if self.blocks.insert(block) {
                let deciders = self.kernel.control().deciders(block);
                self.pending
                    .extend(deciders.iter().filter_map(|&decider| self.kernel.body.blocks[decider].exit.condition()));
                blocks.extend(deciders);
            }
        }
    }

    /// Adds what decides where a block goes next.
    fn add_exit(&mut self, block: BlockId) {
        self.pending.extend(self.kernel.body.blocks[block].exit.condition());
        self.add_block(block);
    }

    fn completed(mut self) -> Self {
        let kernel = self.kernel;
        let body = &kernel.body;
        let mut followed = FxHashSet::default();
        while let Some(value) = self.pending.pop() {
            if !self.values.insert(value) {
                continue;
            }
            self.pending.extend(body.operands(value));
            match body.op(value) {
                Op::Phi(_) => {
                    kernel.cfg.predecessors(body.block_of(value)).iter().for_each(|&from| self.add_exit(from))
                }
                Op::Access(read) if followed.insert(body.accesses[read].object) => self.add_writes_for(read),
                // The IR does not say where this comes from, so it may be anything that was read.
                Op::Foreign(sources) if body.list(sources).is_empty() => {
                    self.pending
                        .extend(body.accesses.values().filter(|access| access.reads()).map(|access| access.inst));
                }
                _ => {}
            }
        }
        self
    }

    /// Adds what the kernel itself may have put where an access reads.
    fn add_writes_for(&mut self, read: AccessId) {
        let body = &self.kernel.body;
        let writers: FxHashSet<_> = writers(self.kernel, read).collect();
        writers.iter().for_each(|&writer| self.add_address(writer));
        for inst in body.insts.values() {
            if let Op::Write(access, _, stored) = inst.op
                && writers.contains(&body.access_at(access))
            {
                self.pending.push(stored);
            }
        }
    }
}

/// The accesses that may write what one reads.
fn writers(kernel: &Kernel, read: AccessId) -> impl Iterator<Item = AccessId> {
    let own = &kernel.body.accesses[read];
    let may_be_in = |space: Option<Space>, other: AccessId| space.is_none_or(|space| space == kernel.space(other));
    kernel.body.accesses.iter().filter(|(_, access)| access.writes()).filter_map(move |(id, access)| {
        let may_meet = match (own.object, access.object) {
            (Some(own), Some(other)) => own == other,
            (None, _) => may_be_in(own.space, id),
            (_, None) => may_be_in(access.space, read),
        };
        may_meet.then_some(id)
    })
}
