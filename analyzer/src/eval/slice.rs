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
    /// Applies atomic updates, in the order of the invocations. Otherwise they give and leave unknown values.
    pub atomics: bool,
    /// Tests of floats that are taken to have these results wherever they cannot be computed.
    pub chosen: Vec<(Value, bool)>,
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
    follows_atomics: bool,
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
            pending: Vec::with_capacity(body.accesses.len() + 32),
            pending_blocks: Vec::new(),
            follows_unknown: watch.values,
            follows_atomics: watch.atomics,
            block_of: Vec::with_capacity(body.insts.len()),
        };
        for (id, block) in body.blocks.iter() {
            marker.block_of.resize(block.insts.end as usize, id);
        }
        marker.watch(&watch);
        marker.close();

        let marked = marker.values.count_ones(..);
        let mut floating = Vec::with_capacity(marked);
        let mut scheduled = Vec::with_capacity(marked);
        let mut starts = Vec::with_capacity(body.blocks.len() + 1);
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

    #[inline]
    pub(super) fn phis(&self, block: BlockId) -> &[Value] {
        let values = self.values(block);
        &values[..values.iter().take_while(|&&value| matches!(self.kernel.body.op(value), Op::Phi(_))).count()]
    }

    /// The arguments and specialization constants that the run reads.
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.floating.iter().copied().filter(|&value| matches!(self.kernel.body.op(value), Op::Input(..) | Op::Spec(_)))
    }
}

/// The instructions that give the bytes of the stores that `is_wanted` accepts.
fn writes_of(kernel: &Kernel, is_wanted: impl Fn(AccessId) -> bool) -> impl Iterator<Item = Value> {
    let body = &kernel.body;
    body.insts
        .keys()
        .filter(move |&value| matches!(body.op(value), Op::Write(access, ..) if is_wanted(body.access_at(access))))
}

/// The effects that are given a pointer into an object that `is_wanted` accepts.
fn effects_on(kernel: &Kernel, is_wanted: impl Fn(ObjectId) -> bool) -> impl Iterator<Item = Value> {
    let reaches =
        move |operands: &[Value]| operands.iter().any(|&operand| kernel.origin(operand).is_some_and(&is_wanted));
    kernel.effects().filter(move |(_, operands)| reaches(operands)).map(|(effect, _)| effect)
}

impl Marker<'_> {
    fn watch(&mut self, watch: &Watch) {
        let kernel = self.kernel;
        let body = &self.kernel.body;
        let is_watched = |&access: &AccessId| watch.values || watch.sharing && kernel.may_be_shared(access);
        let accesses = watch.accesses.iter().copied().chain(body.accesses.keys().filter(is_watched));
        self.pending.extend(accesses.map(|access| body.accesses[access].inst));
        if watch.barriers || watch.sharing {
            self.pending.extend(kernel.barriers().map(|(barrier, _)| barrier));
        }
        if watch.values {
            self.pending.extend(kernel.effects().map(|(effect, _)| effect));
        } else if watch.sharing {
            self.pending.extend(effects_on(kernel, |object| body.objects[object].space == Space::Workgroup));
        }
        if watch.values || !watch.stores.is_empty() {
            self.pending.extend(writes_of(kernel, |access| watch.values || watch.stores.contains(&access)));
        }
    }

    /// Marks all that the pending values depend on, through operands, branches and memory.
    fn close(&mut self) {
        let kernel = self.kernel;
        let body = &self.kernel.body;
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
                    |access| body.accesses[access].writes() && kernel.static_object(access).is_none_or(is_tracked);
                let stores = body.accesses.keys().filter(|&access| changes(access));
                self.pending.extend(stores.map(|access| body.accesses[access].inst));
                if !self.pending.is_empty() {
                    self.pending.extend(writes_of(kernel, changes));
                }
                if self.follows_atomics {
                    let updates = |&value: &Value| {
                        body.atomic(value).is_some_and(|atomic| changes(body.access_at(atomic.access)))
                    };
                    self.pending.extend(body.insts.keys().filter(updates));
                }
                self.pending.extend(effects_on(kernel, is_tracked));
            }
        }
    }

    fn mark(&mut self, value: Value) {
        let kernel = self.kernel;
        let body = &self.kernel.body;
        if body.insts[value].scope == Scope::Block && !self.blocks.contains(self.block_of[value.index()].index()) {
            self.pending_blocks.push(self.block_of[value.index()]);
        }
        match body.op(value) {
            Op::Foreign(_)
                if self.follows_atomics
                    && let Some(atomic) = body.atomic(value) =>
            {
                self.tracked.extend(kernel.static_object(body.access_at(atomic.access)).map(EntityRef::index));
            }
            // The result is unknown whatever the operands are.
            Op::Opaque(_) | Op::Foreign(_) | Op::Reduce(_) if !self.follows_unknown => return,
            Op::Phi(_) => {
                kernel.cfg.predecessors(self.block_of[value.index()]).iter().for_each(|&from| self.mark_branch(from))
            }
            Op::Read(access, _) => match kernel.static_object(body.access_at(access)) {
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
