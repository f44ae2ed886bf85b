//! What a value depends on that nobody stated. This decides whether a fault is the kernel's own.

use bitflags::bitflags;
use cranelift_entity::EntityRef;
use fixedbitset::FixedBitSet;

use crate::ir::arithmetic::mask;
use crate::ir::{AccessId, BinaryOp, BlockId, Builtin, Exit, ObjectKind, Op, Space, UnaryOp, Value};
use crate::kernel::Kernel;
use crate::launch::Setting;

bitflags! {
    /// The kinds of unstated thing.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Causes: u8 {
        const ARGUMENT = 1;
        const SPEC = 1 << 1;
        const WORKGROUP_SIZE = 1 << 2;
        const GRID = 1 << 3;
        const SUBGROUP_SIZE = 1 << 4;
        const DATA = 1 << 5;
        /// Data whose range the kernel itself sets, by a mask, a clamp or the sign of a byte.
        const CLAMPED_DATA = 1 << 6;
        const ANY_DATA = Self::DATA.bits() | Self::CLAMPED_DATA.bits();
    }
}

/// All that some values are computed from.
#[derive(Clone, Debug, Default)]
pub struct Dependence {
    pub causes: Causes,
    /// One bit for each axis of the local id; the lane and the subgroup count as all three.
    pub local_axes: u8,
    pub group_axes: u8,
    /// The headers of the loops whose phis are used.
    pub loops: Vec<BlockId>,
    /// The arguments and specialization constants, stated or not.
    pub inputs: Vec<Value>,
    /// Whether anything loaded is used, stated or not.
    pub is_loaded: bool,
    /// The addresses of the loads whose data nobody has stated.
    addresses: Vec<Value>,
    /// Whether something is used that differs between invocations for no reason that the kernel shows.
    is_foreign: bool,
    /// Whether the size of the workgroup matters for more than which ids there are.
    pub is_shaped: bool,
    /// Whether the result of an atomic update is used.
    pub is_counted: bool,
    /// Whether an id is used other than in a global id, or memory that another invocation may have written.
    pub sees_workgroups: bool,
}

/// How a test of loaded data decides whether an access is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataGate {
    /// Alike for every value of its index.
    Switch,
    /// By a float for each value of its index.
    Threshold,
    /// By an integer for each value of its index, with which a host can keep it from any of them.
    Mask,
}

struct Walk<'a> {
    kernel: &'a Kernel,
    setting: &'a Setting,
    found: Dependence,
    /// Each value twice: as itself, and as something that is clamped later.
    seen: FixedBitSet,
    pending: Vec<(Value, bool)>,
    /// Whether the tests that end a loop count for the values that it carries.
    follows_loop_tests: bool,
    /// The loops that are in their first iteration, where their phis hold what they came in with.
    just_entered: &'a [BlockId],
    has_clamped_argument: bool,
}

impl Dependence {
    /// What `values` depend on, the tests that decide how far their loops run included.
    pub fn of(kernel: &Kernel, setting: &Setting, values: impl IntoIterator<Item = Value>) -> Self {
        Walk::run(kernel, setting, values, true, &[])
    }

    /// What `values` are computed from in one iteration.
    pub fn of_data(kernel: &Kernel, setting: &Setting, values: impl IntoIterator<Item = Value>) -> Self {
        Walk::run(kernel, setting, values, false, &[])
    }

    /// What decides where an access goes: its address, and those guards that limit the ids and counters in it.
    /// Other guards only decide whether it is reached.
    ///
    /// `iterations` says how often each loop around it has gone round, the outermost first, where that is known.
    pub fn of_access(kernel: &Kernel, setting: &Setting, id: AccessId, iterations: &[u64]) -> Self {
        let access = &kernel.body.accesses[id];
        let loops = kernel.cfg.loops_around(access.block).zip(iterations.iter().rev());
        let just_entered: Vec<BlockId> =
            loops.filter(|&(_, &iteration)| iteration == 0).map(|(header, _)| header).collect();
        let mut index = Walk::run(kernel, setting, kernel.body.operands(access.inst), true, &just_entered);
        for test in Self::tests_before(kernel, access.block) {
            let test = Walk::run(kernel, setting, [test], false, &just_entered);
            let shares =
                test.local_axes & index.local_axes != 0 || test.loops.iter().any(|header| index.loops.contains(header));
            // A test on a sum with another id or counter in it is passed by every value of the index, sooner or later.
            let has_own = test.group_axes & !index.group_axes != 0
                || test.loops.iter().any(|header| !index.loops.contains(header));
            index.is_shaped |= test.is_shaped;
            if shares && !has_own {
                index.causes |= test.causes;
                index.inputs.extend(test.inputs);
            } else if test.is_loaded && index.causes.contains(Causes::CLAMPED_DATA) {
                index.causes |= Causes::DATA;
            }
        }
        index
    }

    /// Whether all the data that nobody has stated comes from atomic updates.
    pub fn is_only_counted(&self) -> bool {
        self.is_counted && self.addresses.is_empty() && self.causes == Causes::DATA
    }

    /// The conditions that decide which of its operands a phi or a select takes, taken apart at `and` and `or`.
    pub fn tests_choosing(kernel: &Kernel, choice: Value) -> Vec<Value> {
        match kernel.body.op(choice) {
            Op::Select(condition, ..) => Self::tests_in(kernel, [condition]),
            _ => Self::tests_in(kernel, merge_tests(kernel, kernel.body.block_of(choice))),
        }
    }

    /// The tests of unstated data that stand before an access. An assertion is none, as its author says that it holds.
    pub fn data_gates(kernel: &Kernel, setting: &Setting, id: AccessId) -> Vec<DataGate> {
        let access = &kernel.body.accesses[id];
        let index = Self::of_data(kernel, setting, kernel.body.operands(access.inst));
        let gate = |test: Value| {
            let tested = Some(Self::of_data(kernel, setting, [test]))
                .filter(|tested| tested.causes.intersects(Causes::ANY_DATA))?;
            let source = Self::of_data(kernel, setting, tested.addresses);
            let shares = source.local_axes & index.local_axes != 0
                || source.group_axes & index.group_axes != 0
                || source.loops.iter().any(|header| index.loops.contains(header));
            let is_indexed = index.local_axes | index.group_axes != 0 || !index.loops.is_empty();
            Some(match kernel.body.op(test) {
                _ if !(shares || is_indexed && (tested.is_foreign || source.is_loaded)) => DataGate::Switch,
                Op::Binary(op, ..) if op.is_float() => DataGate::Threshold,
                _ => DataGate::Mask,
            })
        };
        let control = kernel.control();
        let exits = control.all_deciders([access.block]).into_iter().map(|decider| kernel.body.blocks[decider].exit);
        let branches = exits.filter(|exit| !exit.successors().any(|way| control.is_doomed(way)));
        Self::tests_in(kernel, branches.filter_map(Exit::condition)).into_iter().filter_map(gate).collect()
    }

    /// The conditions that decide whether a block runs, taken apart at `and` and `or`.
    pub fn tests_before(kernel: &Kernel, block: BlockId) -> Vec<Value> {
        Self::tests_before_any(kernel, [block])
    }

    pub fn tests_before_any(kernel: &Kernel, blocks: impl IntoIterator<Item = BlockId>) -> Vec<Value> {
        let deciders = kernel.control().all_deciders(blocks).into_iter();
        Self::tests_in(kernel, deciders.filter_map(|decider| kernel.body.blocks[decider].exit.condition()))
    }

    pub fn tests_in(kernel: &Kernel, conditions: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let body = &kernel.body;
        let mut pending = Vec::from_iter(conditions);
        let mut seen = FixedBitSet::with_capacity(body.insts.len());
        let mut tests = Vec::new();
        while let Some(test) = pending.pop() {
            match body.op(test) {
                _ if seen.put(test.index()) => {}
                Op::Const(_) | Op::Undefined => {}
                Op::Binary(BinaryOp::And | BinaryOp::Or | BinaryOp::Xor, ..) | Op::Select(..) => {
                    pending.extend(body.operands(test))
                }
                Op::Phi(_) if kernel.cfg.loop_end(body.block_of(test)).is_none() => {
                    pending.extend(body.operands(test));
                    pending.extend(merge_tests(kernel, body.block_of(test)));
                }
                _ => tests.push(test),
            }
        }
        tests
    }
}

/// The axis of a value that is `group * size + local`.
fn global_id_axis(kernel: &Kernel, value: Value) -> Option<u8> {
    let body = &kernel.body;
    let builtin = |value: Value| match body.op(value) {
        Op::Unary(UnaryOp::ZeroExtend | UnaryOp::SignExtend, narrow) => body.op(narrow),
        op => op,
    };
    let Op::Binary(BinaryOp::Add, a, b) = body.op(value) else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(product, local)| {
        let Op::Builtin(Builtin::LocalId(axis)) = builtin(local) else { return None };
        let Op::Binary(BinaryOp::Mul, a, b) = body.op(product) else { return None };
        let factors = [builtin(a), builtin(b)];
        let has = |factor| factors.contains(&Op::Builtin(factor));
        (has(Builtin::GroupId(axis)) && has(Builtin::LocalSize(axis))).then_some(axis)
    })
}

/// The conditions that decide by which edge a block is entered.
fn merge_tests(kernel: &Kernel, block: BlockId) -> Vec<Value> {
    let cfg = &kernel.cfg;
    let body = &kernel.body;
    let forward: Vec<BlockId> = cfg.predecessors(block).iter().copied().filter(|&from| from < block).collect();
    let Some(dominator) = cfg.dominator(block).filter(|_| forward.len() > 1) else { return Vec::new() };
    let deciders = kernel.control().all_deciders(forward.clone()).into_iter().chain(forward);
    deciders
        .filter(|&decider| (dominator..block).contains(&decider))
        .filter_map(|decider| body.blocks[decider].exit.condition())
        .collect()
}

impl Walk<'_> {
    fn run(
        kernel: &Kernel,
        setting: &Setting,
        values: impl IntoIterator<Item = Value>,
        follows_loop_tests: bool,
        just_entered: &[BlockId],
    ) -> Dependence {
        let seen = FixedBitSet::with_capacity(2 * kernel.body.insts.len());
        let pending = values.into_iter().map(|value| (value, false)).collect();
        let mut walk = Walk {
            kernel,
            setting,
            found: Dependence::default(),
            seen,
            pending,
            follows_loop_tests,
            just_entered,
            has_clamped_argument: false,
        };
        while let Some((value, is_clamped)) = walk.pending.pop() {
            if !walk.seen.put(2 * value.index() + usize::from(is_clamped)) {
                walk.visit(value, is_clamped);
            }
        }
        // An argument that only scales clamped data adds nothing to what the data can do.
        walk.unless_stated(
            !walk.has_clamped_argument || walk.found.causes.contains(Causes::CLAMPED_DATA),
            Causes::ARGUMENT,
        );
        walk.found
    }

    fn unless_stated(&mut self, is_stated: bool, cause: Causes) {
        self.found.causes |= if is_stated { Causes::empty() } else { cause };
    }

    fn visit(&mut self, value: Value, is_clamped: bool) {
        let kernel = self.kernel;
        let setting = self.setting;
        let body = &kernel.body;
        let data = if is_clamped { Causes::CLAMPED_DATA } else { Causes::DATA };
        match body.op(value) {
            // Where an object lies is no cause: offsets count from its base.
            Op::Input(..) if kernel.origin(value).is_some() => {}
            Op::Input(..) | Op::Spec(_) | Op::SizeOf(_) => {
                let cause = if let Op::Spec(_) = body.op(value) { Causes::SPEC } else { Causes::ARGUMENT };
                let is_stated = setting.leaf(kernel, value).is_some();
                self.has_clamped_argument |= is_clamped && !is_stated && cause == Causes::ARGUMENT;
                self.unless_stated(is_stated || is_clamped && cause == Causes::ARGUMENT, cause);
                self.found.inputs.push(value);
            }
            Op::Builtin(builtin) => {
                self.found.sees_workgroups |= !matches!(builtin, Builtin::GlobalOffset(_) | Builtin::GlobalSize(_));
                self.builtin(builtin)
            }
            Op::Binary(BinaryOp::Add, ..) if let Some(axis) = global_id_axis(kernel, value) => {
                return [Builtin::GroupId(axis), Builtin::LocalSize(axis), Builtin::LocalId(axis)]
                    .into_iter()
                    .for_each(|part| self.builtin(part));
            }
            Op::Read(access, _) => return self.read(body.access_at(access), is_clamped),
            Op::Foreign(_) | Op::Undefined => {
                self.found.is_foreign = true;
                self.found.is_counted |= body.atomic(value).is_some();
                (self.found.is_loaded, self.found.causes) = (true, self.found.causes | data);
                return;
            }
            Op::Shuffle(..) | Op::Reduce(_) => {
                self.found.sees_workgroups = true;
                self.builtin(Builtin::LaneId)
            }
            Op::Phi(_) => {
                let block = body.block_of(value);
                self.pending.extend(merge_tests(kernel, block).into_iter().map(|test| (test, is_clamped)));
                if self.just_entered.contains(&block) {
                    let entering = body
                        .operands(value)
                        .into_iter()
                        .zip(kernel.cfg.predecessors(block))
                        .filter(|&(_, &from)| from < block);
                    return self.pending.extend(entering.map(|(start, _)| (start, is_clamped)));
                }
                if kernel.cfg.loop_end(block).is_some() && !self.found.loops.contains(&block) {
                    self.found.loops.push(block);
                    let exits = kernel.cfg.loop_exits(body, block).filter(|_| self.follows_loop_tests);
                    self.pending.extend(
                        exits.filter_map(|exit| body.blocks[exit].exit.condition()).map(|test| (test, is_clamped)),
                    );
                }
            }
            _ => {}
        }
        let is_clamped = is_clamped || self.clamps(value);
        body.for_each_operand(value, |operand| self.pending.push((operand, is_clamped)));
    }

    fn builtin(&mut self, builtin: Builtin) {
        let setting = self.setting;
        let size_cause = if self.kernel.body.required_size.is_some() { Causes::SPEC } else { Causes::WORKGROUP_SIZE };
        self.found.is_shaped |=
            !matches!(builtin, Builtin::LocalId(_) | Builtin::GroupId(_) | Builtin::GlobalOffset(_));
        match builtin {
            Builtin::LocalId(axis) => self.found.local_axes |= 1 << axis,
            Builtin::GroupId(axis) => self.found.group_axes |= 1 << axis,
            Builtin::LaneId | Builtin::SubgroupId => self.found.local_axes = 0b111,
            _ => {}
        }
        match builtin {
            Builtin::LocalId(_) | Builtin::LocalSize(_) | Builtin::ActualLocalSize(_) => {
                self.unless_stated(setting.workgroup.is_some(), size_cause)
            }
            // Every launch has a first group, and a search that leaves the grid open looks only there.
            Builtin::GroupId(_) | Builtin::GlobalOffset(_) => {}
            Builtin::GlobalSize(_) => self.unless_stated(setting.builtin(builtin).is_some(), Causes::GRID),
            Builtin::GroupCount(_) => self.unless_stated(setting.groups.is_some(), Causes::GRID),
            Builtin::SubgroupSize
            | Builtin::ActualSubgroupSize
            | Builtin::LaneId
            | Builtin::SubgroupId
            | Builtin::SubgroupCount => {
                self.unless_stated(setting.subgroup.is_some(), Causes::SUBGROUP_SIZE);
                self.unless_stated(setting.workgroup.is_some() || builtin == Builtin::SubgroupSize, size_cause);
            }
        }
    }

    /// A load depends on its address, and on what was put there: by the host, or by the kernel's own stores.
    fn read(&mut self, id: AccessId, is_clamped: bool) {
        let kernel = self.kernel;
        let body = &self.kernel.body;
        let access = &body.accesses[id];
        let object = access.object.filter(|&object| !kernel.is_behind_loaded_pointer(object));
        let is_own =
            object.is_some_and(|object| matches!(body.objects[object].space, Space::Private | Space::Workgroup));
        let is_stated = object.is_some_and(|object| match self.setting.allocation_of(kernel, object) {
            Some((allocation, _)) => allocation.content.rest.is_some(),
            None => {
                body.objects[object].kind == ObjectKind::Parameter && self.setting.arguments[object].stated_length() > 0
            }
        });
        self.unless_stated(is_own || is_stated, if is_clamped { Causes::CLAMPED_DATA } else { Causes::DATA });
        self.found.is_loaded |= !is_own;
        self.found.sees_workgroups |= is_own || object.is_none_or(|object| kernel.is_written(object));
        self.found.is_shaped |= kernel.space(id) != Space::Private;
        if is_own || is_stated {
            self.pending.push((access.address, is_clamped));
        } else {
            self.found.addresses.push(access.address);
        }
        if is_own
            && !self.seen.put(
                2 * body
                    .accesses
                    .values()
                    .find(|other| other.object == object)
                    .map_or(access.inst, |first| first.inst)
                    .index()
                    + usize::from(is_clamped),
            )
        {
            for (_, inst) in body.insts.iter() {
                if let Op::Write(store, _, stored) = inst.op
                    && let store = &body.accesses[body.access_at(store)]
                    && store.object == object
                {
                    self.pending.extend([(stored, is_clamped), (store.address, is_clamped)]);
                }
            }
        }
    }

    /// Whether the instruction gives its result a range that the author chose.
    fn clamps(&self, value: Value) -> bool {
        use BinaryOp::*;
        let body = &self.kernel.body;
        let with_constant = |value: Value| match body.op(value) {
            Op::Binary(op, a, b) => body
                .constant(b)
                .map(|bits| (op, a, bits))
                .or(body.constant(a).filter(|_| matches!(op, FMin | FMax)).map(|bits| (op, b, bits))),
            _ => None,
        };
        match (body.op(value), with_constant(value)) {
            (Op::Unary(UnaryOp::SignExtend, byte), _) => body.width(byte) == 8,
            // Keeping the low byte or half is how a narrow integer is held in a register.
            (_, Some((And, _, bits))) => bits >> 16 == 0 && bits != mask(8) && bits != mask(16),
            // A mask of the top bits is left as the shift alone. One bit is a sign, as a division takes.
            (_, Some((LShr, _, by))) => matches!(u64::from(body.width(value)).wrapping_sub(by), 2..=7 | 9..=15),
            (_, Some((UMin | URem | SRem, ..))) => true,
            (_, Some((outer @ (SMin | SMax | FMin | FMax), inner, _))) => {
                with_constant(inner).is_some_and(|(inner, ..)| {
                    matches!([inner, outer], [SMin, SMax] | [SMax, SMin] | [FMin, FMax] | [FMax, FMin])
                })
            }
            _ => false,
        }
    }
}
