//! The part of a kernel that decides what is watched. The evaluator skips the rest.

use cranelift_entity::EntityRef;
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::ir::{AccessId, BlockId, ObjectId, Op, Scope, Space, Value};
use crate::kernel::Kernel;

/// What a run is to look at.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    pub accesses: Vec<AccessId>,
    pub barriers: bool,
    /// Races and reads of unwritten workgroup memory. This watches every barrier and workgroup access.
    pub sharing: bool,
    /// The stores whose values are computed, to see whether racing ones differ.
    pub stores: Vec<AccessId>,
    /// Computes every value, to see whether unwritten bytes are used.
    pub values: bool,
}

pub struct Slice<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) watch: Watch,
    /// The instructions that can run before the first block.
    pub(super) floating: Vec<Value>,
    /// The others, in order; `starts` has the index of each block's first.
    scheduled: Vec<Value>,
    starts: Vec<u32>,
    pub(super) branches: FixedBitSet,
    /// The objects whose content matters.
    pub(super) tracked: FixedBitSet,
    /// For a value that is used outside its loop, the outermost loop that it leaves.
    escapes: FxHashMap<Value, BlockId>,
    /// The keys of `escapes`, which are few.
    escaping: FixedBitSet,
}

struct Marker<'a> {
    kernel: &'a Kernel,
    values: FixedBitSet,
    blocks: FixedBitSet,
    branches: FixedBitSet,
    tracked: FixedBitSet,
    pending: Vec<Value>,
    pending_blocks: Vec<BlockId>,
    block_of: Vec<BlockId>,
    follows_unknown: bool,
}

impl<'a> Slice<'a> {
    pub fn new(kernel: &'a Kernel, mut watch: Watch) -> Self {
        watch.accesses.sort_unstable();
        let body = &kernel.body;
        let mut marker = Marker {
            kernel,
            values: FixedBitSet::with_capacity(body.insts.len()),
            blocks: FixedBitSet::with_capacity(body.blocks.len()),
            branches: FixedBitSet::with_capacity(body.blocks.len()),
            tracked: FixedBitSet::with_capacity(body.objects.len()),
            pending: watch.accesses.iter().map(|&access| body.accesses[access].inst).collect(),
            pending_blocks: Vec::new(),
            follows_unknown: watch.values,
            block_of: Vec::with_capacity(body.insts.len()),
        };
        for (id, block) in body.blocks.iter() {
            marker.block_of.resize(block.insts.end as usize, id);
        }
        let is_watched = |op| match op {
            Op::Barrier(..) => watch.barriers || watch.sharing,
            Op::Access(access) => watch.values || watch.sharing && may_be_shared(kernel, access),
            Op::Effect(list) => {
                watch.values
                    || watch.sharing
                        && body.list(list).iter().any(|&operand| {
                            kernel.origin(operand).is_some_and(|object| body.objects[object].space == Space::Workgroup)
                        })
            }
            Op::Write(access, ..) => watch.values || watch.stores.contains(&body.access_at(access)),
            _ => false,
        };
        marker.pending.extend(
            body.insts.iter().filter(|(_, inst)| inst.width == 0 && is_watched(inst.op)).map(|(value, _)| value),
        );
        marker.close();

        let (mut floating, mut scheduled, mut starts) =
            (Vec::new(), Vec::new(), Vec::with_capacity(body.blocks.len() + 1));
        let mut escapes = FxHashMap::default();
        let mut note_use = |value: Value, user: BlockId| {
            let home = marker.block_of.get(value.index()).filter(|&&home| home != user);
            let loops = home.into_iter().flat_map(|&home| kernel.cfg.loops_around(home));
            if let Some(left) = loops.take_while(|&header| !kernel.cfg.loop_contains(header, user)).last() {
                escapes
                    .entry(value)
                    .and_modify(|outermost: &mut BlockId| *outermost = left.min(*outermost))
                    .or_insert(left);
            }
        };
        for value in marker.values.ones().map(Value::new) {
            if body.insts[value].scope != Scope::Block {
                floating.push(value);
                continue;
            }
            let block = marker.block_of[value.index()];
            starts.resize(block.index() + 1, scheduled.len() as u32);
            scheduled.push(value);
            body.for_each_operand(value, |operand| note_use(operand, block));
        }
        for block in marker.branches.ones().map(BlockId::new) {
            body.blocks[block].exit.condition().into_iter().for_each(|condition| note_use(condition, block));
        }
        starts.resize(body.blocks.len() + 1, scheduled.len() as u32);
        let Marker { branches, tracked, values: mut escaping, .. } = marker;
        escaping.clear();
        escapes.keys().for_each(|value| escaping.insert(value.index()));
        Self { kernel, watch, floating, scheduled, starts, branches, tracked, escapes, escaping }
    }

    /// The outermost loop that a value is used outside of, if any.
    #[inline]
    pub(super) fn left_loop(&self, value: Value) -> Option<BlockId> {
        self.escaping.contains(value.index()).then(|| self.escapes[&value])
    }

    pub(super) fn values(&self, block: BlockId) -> &[Value] {
        &self.scheduled[self.starts[block.index()] as usize..self.starts[block.index() + 1] as usize]
    }

    /// The arguments and specialization constants that the run reads.
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.floating.iter().copied().filter(|&value| matches!(self.kernel.body.op(value), Op::Input(..) | Op::Spec(_)))
    }
}

/// The object of an access, unless only the address that it computes can tell.
pub(super) fn static_object(kernel: &Kernel, access: AccessId) -> Option<ObjectId> {
    kernel.body.accesses[access].object.filter(|&object| !kernel.is_behind_loaded_pointer(object))
}

pub(super) fn may_be_shared(kernel: &Kernel, access: AccessId) -> bool {
    match static_object(kernel, access) {
        Some(object) => kernel.body.objects[object].space == Space::Workgroup,
        None => kernel.body.accesses[access].space.is_none_or(|space| space == Space::Workgroup),
    }
}

impl Marker<'_> {
    /// Marks all that the pending values depend on, through operands, branches and memory.
    fn close(&mut self) {
        let (kernel, body) = (self.kernel, &self.kernel.body);
        let mut tracked_count = 0;
        loop {
            if let Some(value) = self.pending.pop() {
                if !self.values.put(value.index()) {
                    self.mark(value);
                }
            } else if let Some(block) = self.pending_blocks.pop() {
                if !self.blocks.put(block.index()) {
                    kernel.control().deciders(block).iter().for_each(|&decider| self.mark_branch(decider));
                }
            } else if std::mem::replace(&mut tracked_count, self.tracked.count_ones(..)) == tracked_count {
                return;
            } else {
                let is_tracked = |object: ObjectId| self.tracked.contains(object.index());
                let changes =
                    |access| body.accesses[access].writes() && static_object(kernel, access).is_none_or(is_tracked);
                self.pending.extend(body.insts.iter().filter_map(|(value, inst)| {
                    match inst.op {
                        Op::Access(access) => changes(access).then_some(value),
                        Op::Write(access, ..) => changes(body.access_at(access)).then_some(value),
                        Op::Effect(list) => body
                            .list(list)
                            .iter()
                            .any(|&operand| kernel.origin(operand).is_some_and(is_tracked))
                            .then_some(value),
                        _ => None,
                    }
                }));
            }
        }
    }

    fn mark(&mut self, value: Value) {
        let (kernel, body) = (self.kernel, &self.kernel.body);
        if body.insts[value].scope == Scope::Block && !self.blocks.contains(self.block_of[value.index()].index()) {
            self.pending_blocks.push(self.block_of[value.index()]);
        }
        match body.op(value) {
            // The result is unknown whatever the operands are.
            Op::Opaque(_) | Op::Foreign(_) | Op::Reduce(_) if !self.follows_unknown => return,
            Op::Phi(_) => {
                kernel.cfg.predecessors(self.block_of[value.index()]).iter().for_each(|&from| self.mark_branch(from))
            }
            Op::Read(access, _) => match static_object(kernel, body.access_at(access)) {
                Some(object) => self.tracked.insert(object.index()),
                None => self.tracked.extend(
                    body.objects.iter().filter(|(_, object)| object.space == Space::Private).map(|(id, _)| id.index()),
                ),
            },
            _ => {}
        }
        body.for_each_operand(value, |operand| {
            if !self.values.contains(operand.index()) {
                self.pending.push(operand);
            }
        });
    }

    fn mark_branch(&mut self, block: BlockId) {
        if !self.branches.put(block.index()) {
            self.pending.extend(self.kernel.body.blocks[block].exit.condition());
            self.pending_blocks.push(block);
        }
    }
}
