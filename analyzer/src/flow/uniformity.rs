//! Which values are the same in all invocations of a workgroup, and which blocks they all run together.
//!
//! Everything starts uniform. Divergence spreads from the ids to their users, and from a divergent branch to the blocks
//! and phis up to its post-dominator, until nothing changes.

use cranelift_entity::SecondaryMap;
use petgraph::visit::{Dfs, Reversed};

use super::graph::block_graph;
use crate::ir::{AccessId, BlockId, Builtin, Exit, ObjectId, Op, Scope, Space, Value};
use crate::kernel::{Kernel, Platform};
use crate::launch::Setting;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Uniformity {
    #[default]
    Workgroup,
    /// It rests on a read of one place in workgroup memory, which gives all the same unless it races.
    WorkgroupIfRaceFree,
    Invocation,
}

pub struct Uniformities {
    values: SecondaryMap<Value, Uniformity>,
    /// Whether all invocations that have not exited run a block together.
    blocks: SecondaryMap<BlockId, Uniformity>,
    /// Whether they come to it by the same edge.
    joins: SecondaryMap<BlockId, Uniformity>,
    /// What private objects hold.
    contents: SecondaryMap<ObjectId, Uniformity>,
    reaches_barrier: SecondaryMap<BlockId, bool>,
    has_changed: bool,
}

fn raise(known: &mut Uniformity, to: Uniformity) -> bool {
    std::mem::replace(known, to.max(*known)) < to
}

impl Uniformities {
    pub fn new(kernel: &Kernel, setting: &Setting) -> Self {
        let body = &kernel.body;
        let mut found = Self {
            values: SecondaryMap::with_capacity(body.insts.len()),
            blocks: SecondaryMap::new(),
            joins: SecondaryMap::new(),
            contents: SecondaryMap::new(),
            reaches_barrier: reaching(kernel, kernel.wide_barriers().map(|(_, block)| block)),
            has_changed: true,
        };
        let floating = body.insts.iter().filter(|(_, inst)| inst.scope == Scope::Invocation);
        floating.for_each(|(value, _)| {
            found.values[value] = found.of_operation(kernel, setting, value, Uniformity::Workgroup)
        });
        while std::mem::take(&mut found.has_changed) {
            body.blocks.keys().for_each(|block| found.visit(kernel, setting, block));
        }
        found
    }

    pub fn of_value(&self, value: Value) -> Uniformity {
        self.values[value]
    }

    pub fn of_block(&self, block: BlockId) -> Uniformity {
        self.blocks[block]
    }

    fn visit(&mut self, kernel: &Kernel, setting: &Setting, block: BlockId) {
        let body = &kernel.body;
        for value in body.blocks[block].values().filter(|&value| body.insts[value].scope == Scope::Block) {
            let own = self.of_operation(kernel, setting, value, self.joins[block]);
            let is_raised = raise(&mut self.values[value], own);
            // Only a phi of a loop can have been passed already, so only a value in one calls for another pass.
            self.has_changed |= is_raised && kernel.cfg.loops_around(block).next().is_some();
            match body.op(value) {
                Op::Access(access) if body.accesses[access].writes() => {
                    self.store(kernel, access, own.max(self.blocks[block]))
                }
                Op::Write(access, ..) => self.store(kernel, body.access_at(access), own),
                Op::Effect(list) => {
                    for object in body.list(list).iter().filter_map(|&operand| kernel.origin(operand)) {
                        self.has_changed |= raise(&mut self.contents[object], Uniformity::Invocation);
                    }
                }
                _ => {}
            }
        }
        if let Exit::Branch(condition, first, second) = body.blocks[block].exit
            && self.values[condition] > self.blocks[block]
        {
            self.part(kernel, block, [first, second], self.values[condition]);
        }
    }

    fn store(&mut self, kernel: &Kernel, access: AccessId, stored: Uniformity) {
        let declared = &kernel.body.accesses[access];
        let stored = if declared.is_plain && !declared.is_atomic { stored } else { Uniformity::Invocation };
        let is_own = |object: ObjectId| matches!(kernel.body.objects[object].space, Space::Private | Space::Argument);
        match kernel.static_object(access) {
            Some(object) => self.has_changed |= is_own(object) && raise(&mut self.contents[object], stored),
            None if declared.space.is_none_or(|space| space == Space::Private) => {
                for object in kernel.body.objects.keys().filter(|&object| is_own(object)) {
                    self.has_changed |= raise(&mut self.contents[object], Uniformity::Invocation);
                }
            }
            None => {}
        }
    }

    fn of_operation(&self, kernel: &Kernel, setting: &Setting, value: Value, of_join: Uniformity) -> Uniformity {
        let body = &kernel.body;
        let mut uniformity = match body.op(value) {
            Op::Builtin(Builtin::LocalId(axis)) if is_one_wide(kernel, setting, axis) => Uniformity::Workgroup,
            Op::Builtin(Builtin::LocalId(_) | Builtin::LaneId | Builtin::SubgroupId | Builtin::ActualSubgroupSize)
            | Op::Foreign(_)
            | Op::Reduce(_) => Uniformity::Invocation,
            Op::Shuffle(shuffled, _) => return self.values[shuffled],
            Op::Phi(_) => of_join,
            Op::Read(access, _) => self.of_memory(kernel, body.access_at(access)),
            _ => Uniformity::Workgroup,
        };
        body.for_each_operand(value, |operand| uniformity = uniformity.max(self.values[operand]));
        uniformity
    }

    /// Whether all invocations that read one address get the same.
    fn of_memory(&self, kernel: &Kernel, id: AccessId) -> Uniformity {
        let access = &kernel.body.accesses[id];
        let is_named_space = kernel.static_object(id).is_some() || access.space == Some(Space::Global);
        let Some(object) = access.object.filter(|_| is_named_space && !access.is_atomic && !access.is_volatile) else {
            return Uniformity::Invocation;
        };
        match kernel.space(id) {
            Space::Private | Space::Argument => self.contents[object],
            Space::Workgroup => Uniformity::WorkgroupIfRaceFree,
            Space::Global if kernel.is_written(object) => Uniformity::Invocation,
            Space::Global => Uniformity::Workgroup,
        }
    }

    /// The way from a branch that takes invocations out of the workgroup for good, if the others go on to a barrier.
    /// A trap does. In CUDA so does an exit, as a barrier does not wait for threads that have ended.
    fn way_out(&self, kernel: &Kernel, ways: [BlockId; 2]) -> Option<BlockId> {
        let may_exit = kernel.interface.platform == Platform::Cuda;
        let [first, second] = ways;
        let leaves = |way, other| {
            let is_trap = kernel.control().is_doomed(way) && !kernel.control().is_doomed(other);
            !self.reaches_barrier[way] && (is_trap || may_exit && self.reaches_barrier[other])
        };
        [(first, second), (second, first)].into_iter().find(|&(way, other)| leaves(way, other)).map(|(way, _)| way)
    }

    /// Marks the blocks that only some invocations run after a branch.
    fn part(&mut self, kernel: &Kernel, branch: BlockId, ways: [BlockId; 2], uniformity: Uniformity) {
        let (mut pending, join) = match self.way_out(kernel, ways) {
            Some(way) => (vec![way], None),
            None => (ways.to_vec(), kernel.control().join(branch)),
        };
        while let Some(block) = pending.pop() {
            self.has_changed |= raise(&mut self.joins[block], uniformity) && block <= branch;
            if Some(block) != join && raise(&mut self.blocks[block], uniformity) {
                self.has_changed |= block <= branch;
                pending.extend(kernel.body.blocks[block].exit.successors());
            }
        }
    }
}

fn is_one_wide(kernel: &Kernel, setting: &Setting, axis: u8) -> bool {
    let axis = usize::from(axis);
    let required = || setting.value(kernel, kernel.body.required_size?[axis]);
    setting.workgroup.map(|size| size[axis].into()).or_else(required) == Some(1)
}

/// The blocks from which one of `targets` can be reached, those included.
pub(super) fn reaching(kernel: &Kernel, targets: impl Iterator<Item = BlockId>) -> SecondaryMap<BlockId, bool> {
    let graph = Reversed(block_graph(kernel));
    let mut search = Dfs::empty(graph);
    search.stack.extend(targets);
    let mut reached = SecondaryMap::new();
    while let Some(block) = search.next(graph) {
        reached[block] = true;
    }
    reached
}
