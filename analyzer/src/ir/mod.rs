//! The one IR that both front ends produce.
//!
//! A kernel is a single function in SSA form, with its calls inlined where they can be. Every value is a bit string of 1 to 64 bits:
//! composites are split into scalars, and a pointer is an integer that counts bytes. Arithmetic wraps, and
//! [`arithmetic`] defines it exactly.

pub mod arithmetic;
pub(crate) mod builder;
pub(crate) mod calls;
pub mod cfg;
pub(crate) mod compound;
pub mod control;
pub(crate) mod descriptors;
mod fold;
mod idioms;
pub(crate) mod origin;
mod phis;
mod print;
pub(crate) mod promote;
pub(crate) mod ssa;
pub(crate) mod trips;

use std::ops::Range;

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

pub use arithmetic::{BinaryOp, UnaryOp};

macro_rules! index_types {
    ($($(#[$doc:meta])* $name:ident $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);
        entity_impl!($name, $prefix);
    )*};
}

index_types! {
    /// An instruction, and the value that it defines.
    Value "v";
    /// In a finished kernel, blocks are in topological order and each loop is one run of them.
    BlockId "b";
    ObjectId "object";
    AccessId "access";
    /// A mutable register, which exists only until SSA form is built.
    Variable "var";
    /// A specialization constant.
    SpecId "spec";
    /// A call that was inlined.
    FrameId "frame";
}

/// The code of a kernel.
#[derive(Default)]
pub struct Body {
    pub insts: PrimaryMap<Value, Inst>,
    pub blocks: PrimaryMap<BlockId, Block>,
    pub accesses: PrimaryMap<AccessId, Access>,
    pub objects: PrimaryMap<ObjectId, Object>,
    /// The workgroup size, where the binary requires one.
    pub required_size: Option<[Value; 3]>,
    pub(crate) lists: Vec<Value>,
    pub(crate) variables: PrimaryMap<Variable, u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Inst {
    pub op: Op,
    /// In bits. Zero where the instruction defines no value.
    pub width: u8,
    pub scope: Scope,
    /// Where in the binary: a word index in SPIR-V, a byte offset in PTX.
    pub position: u32,
}

/// The widest extent over which a value cannot change. Only `Block` values belong to the block that holds them; the
/// others can be computed before the kernel starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Launch,
    Invocation,
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Const(u64),
    /// A value that the program never gave.
    Undefined,
    /// The bytes at an offset in an argument or a uniform buffer.
    Input(ObjectId, u32),
    Spec(SpecId),
    Builtin(Builtin),
    /// The address of a declared object.
    Base(ObjectId),
    /// The size that the launch gives an object, in bytes.
    SizeOf(ObjectId),
    Unary(UnaryOp, Value),
    Binary(BinaryOp, Value, Value),
    Select(Value, Value, Value),
    FusedMultiplyAdd(Value, Value, Value),
    /// One operand for each predecessor of the block, in order.
    Phi(List),
    /// Some function of the operands that is not modelled.
    Opaque(List),
    /// A value that depends on other invocations, or on the world outside. Some are a [`Body::atomic`].
    Foreign(List),
    /// The first operand as it is in the lane of this subgroup that the second names.
    Shuffle(Value, Value),
    /// Some function of the operand in every lane of the subgroup.
    Reduce(Value),
    Access(AccessId),
    /// The bytes at an offset in an earlier access.
    Read(Value, u32),
    /// Gives the bytes at an offset in an earlier access.
    Write(Value, u32, Value),
    Barrier(BarrierKind, Option<FrameId>),
    /// The operands leave the kernel, and whatever they point to may change.
    Effect(List),
    /// The address of one buffer in an array of descriptors. Like the three below, it is in no finished kernel.
    Element(ObjectId, Value),
    /// The size of the buffer at such an address.
    SizeAt(Value),
    Get(Variable),
    Set(Variable, Value),
    Nothing,
}

/// A run of operands; [`Body::list`] gives them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct List {
    start: u32,
    len: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    LocalId(u8),
    GroupId(u8),
    /// As the launch asks for it.
    LocalSize(u8),
    /// Of this workgroup. In OpenCL the last along an axis may be smaller than the launch asks for.
    ActualLocalSize(u8),
    GroupCount(u8),
    /// OpenCL's count of invocations along an axis, in 64 bits.
    GlobalSize(u8),
    /// What OpenCL adds to each global id, in 64 bits.
    GlobalOffset(u8),
    /// Of a full subgroup.
    SubgroupSize,
    /// Of this subgroup. The last of a workgroup may not be full.
    ActualSubgroupSize,
    SubgroupCount,
    SubgroupId,
    LaneId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BarrierKind {
    /// Every invocation of the workgroup must arrive at this very instruction.
    Workgroup {
        fence: Fence,
    },
    /// Orders the workgroup's memory, but invocations may meet at different instructions.
    Unaligned,
    Subgroup,
    /// May order any accesses: counted, split and transaction barriers, and code that is not understood.
    Unknown,
}

/// What a barrier does to the order of accesses to workgroup memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fence {
    None,
    /// It may order them, as one beside a memory barrier does. It proves nothing, and no race is reported across it.
    Uncertain,
    Workgroup,
}

/// An instruction in the binary, and the calls that led to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    pub position: u32,
    pub frame: Option<FrameId>,
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub insts: Range<u32>,
    pub exit: Exit,
    pub site: Site,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exit {
    Jump(BlockId),
    Branch(Value, BlockId, BlockId),
    /// Goes on to the block, and the producer promises that the condition holds.
    Assume(Value, BlockId),
    Return,
    /// A trap, or code that the producer says is unreachable.
    #[default]
    Abort,
}

/// More elements than any buffer holds. A runtime array ends where its buffer does, so only its start needs a subscript.
pub const UNBOUNDED: u64 = 1 << 48;

/// A load, store, atomic or one side of a copy.
#[derive(Clone, Debug)]
pub struct Access {
    pub kind: AccessKind,
    pub is_atomic: bool,
    /// For an atomic update of an integer: how the new value comes from the old one and the operand.
    pub operation: Option<BinaryOp>,
    /// Whether the author says that others may use the memory at the same time.
    pub is_volatile: bool,
    /// Whether one invocation touches every byte of the width, at once. Matrix and asynchronous accesses do not.
    pub is_plain: bool,
    /// Set where this stands for all that a call which is not followed may do in one space.
    pub unfollowed: Option<Route>,
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub address: Value,
    /// In bytes.
    pub width: Value,
    pub alignment: u32,
    /// Pairs of an index and a length, for the arrays inside the object that the pointer went through. The length
    /// of a runtime array is [`UNBOUNDED`].
    pub subscripts: List,
    pub site: Site,
    pub inst: Value,
    pub block: BlockId,
    /// What the address points into, where that is always the same.
    pub object: Option<ObjectId>,
}

/// An atomic update whose operation is known. Its value is what the memory held before.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    /// The instruction of the access.
    pub access: Value,
    pub operation: BinaryOp,
    pub operand: Value,
}

/// How a call that is not followed gets at the memory of a space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// By its own code.
    Own,
    /// Through an address that the kernel has passed on or stored.
    Shown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessKind {
    Read,
    Write,
    /// Reads, then writes what it computed from the old value.
    Update,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Workgroup,
    Global,
    Private,
    /// Parameters and push constants.
    Argument,
}

/// A stretch of memory that accesses must stay inside.
#[derive(Clone, Debug)]
pub struct Object {
    pub name: String,
    pub space: Space,
    pub kind: ObjectKind,
    pub base: Value,
    /// In bytes; `None` where the launch decides.
    pub size: Option<Value>,
    /// What the base is known to be a multiple of; `None` where the launch decides.
    pub alignment: Option<u32>,
    /// The size of one element in bytes, where the binary says.
    pub element: Option<u32>,
    pub runtime_array: Option<RuntimeArray>,
    /// Whether the content is fixed for the whole launch, so that a read at a constant offset is an [`Op::Input`].
    pub is_uniform: bool,
    pub is_initialized: bool,
    /// Where the binary declares it.
    pub position: Option<u32>,
}

/// The array that fills the rest of a buffer. Both numbers count bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuntimeArray {
    pub start: u64,
    pub stride: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Variable,
    /// CUDA's `extern __shared__`.
    DynamicShared,
    Binding {
        set: u32,
        binding: u32,
    },
    Parameter,
    /// What the pointer in `base` points to.
    Pointee,
}

impl Object {
    pub(crate) fn new(name: String, space: Space, kind: ObjectKind) -> Self {
        Self {
            name,
            space,
            kind,
            base: Value(0),
            size: None,
            alignment: None,
            element: None,
            runtime_array: None,
            is_uniform: false,
            is_initialized: false,
            position: None,
        }
    }
}

impl Access {
    pub fn reads(&self) -> bool {
        self.kind != AccessKind::Write
    }

    pub fn writes(&self) -> bool {
        self.kind != AccessKind::Read
    }
}

impl Exit {
    pub fn successors(self) -> impl DoubleEndedIterator<Item = BlockId> {
        let pair = match self {
            Self::Jump(next) | Self::Assume(_, next) => [Some(next), None],
            Self::Branch(_, taken, other) => [Some(taken), Some(other)],
            Self::Return | Self::Abort => [None, None],
        };
        pair.into_iter().flatten()
    }

    pub fn condition(self) -> Option<Value> {
        match self {
            Self::Branch(condition, ..) => Some(condition),
            _ => None,
        }
    }
}

impl Block {
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + use<> {
        self.insts.clone().map(Value)
    }
}

impl Body {
    pub fn op(&self, value: Value) -> Op {
        self.insts[value].op
    }

    pub fn width(&self, value: Value) -> u8 {
        self.insts[value].width
    }

    pub fn list(&self, list: List) -> &[Value] {
        &self.lists[list.start as usize..][..list.len as usize]
    }

    pub(crate) fn new_list(&mut self, values: &[Value]) -> List {
        let start = self.lists.len() as u32;
        self.lists.extend_from_slice(values);
        List { start, len: values.len() as u32 }
    }

    pub fn constant(&self, value: Value) -> Option<u64> {
        match self.op(value) {
            Op::Const(bits) => Some(bits),
            _ => None,
        }
    }

    pub(crate) fn has_unfollowed_call(&self) -> bool {
        self.accesses.values().any(|access| access.unfollowed.is_some())
    }

    /// The bits that an `and` with a constant may clear, or that an `or` with one may set.
    pub fn masked_bits(&self, value: Value) -> Option<u64> {
        match self.op(value) {
            Op::Binary(BinaryOp::And, _, kept) => Some(!self.constant(kept)? & arithmetic::mask(self.width(value))),
            Op::Binary(BinaryOp::Or, _, set) => self.constant(set),
            _ => None,
        }
    }

    /// A condition and its value, with the negations around the condition taken off.
    pub fn without_negation(&self, mut condition: Value, mut truth: bool) -> (Value, bool) {
        while let Op::Binary(BinaryOp::Xor, inner, one) = self.op(condition)
            && self.constant(one) == Some(1)
        {
            (condition, truth) = (inner, !truth);
        }
        (condition, truth)
    }

    /// The declared object and the constant offset in it that `address` stands for.
    pub fn constant_address(&self, address: Value) -> Option<(ObjectId, i64)> {
        match self.op(address) {
            Op::Base(object) => Some((object, 0)),
            Op::Binary(BinaryOp::Add, base, offset) => match (self.op(base), self.op(offset)) {
                (Op::Base(object), Op::Const(bits)) => Some((object, arithmetic::signed(bits, self.width(offset)))),
                _ => None,
            },
            _ => None,
        }
    }

    /// The access that a [`Op::Read`] or [`Op::Write`] is part of, given its first operand.
    pub fn access_at(&self, inst: Value) -> AccessId {
        match self.op(inst) {
            Op::Access(access) => access,
            other => unreachable!("a read or write belongs to an access, not to {other:?}"),
        }
    }

    /// The update that gives `value`. It is foreign all the same, as the order of the invocations decides it.
    pub fn atomic(&self, value: Value) -> Option<Atomic> {
        let Op::Foreign(list) = self.op(value) else { return None };
        let [access, operand] = *self.list(list) else { return None };
        let Op::Access(id) = self.op(access) else { return None };
        Some(Atomic { access, operation: self.accesses[id].operation?, operand })
    }

    /// The block of a finished kernel that holds `value`.
    pub fn block_of(&self, value: Value) -> BlockId {
        BlockId(self.blocks.values().as_slice().partition_point(|block| block.insts.end <= value.0) as u32)
    }

    pub fn operands(&self, value: Value) -> SmallVec<[Value; 4]> {
        let mut operands = SmallVec::new();
        self.for_each_operand(value, |operand| operands.push(operand));
        operands
    }

    #[inline]
    pub fn for_each_operand(&self, value: Value, mut visit: impl FnMut(Value)) {
        match self.op(value) {
            Op::Unary(_, a) | Op::Reduce(a) | Op::Read(a, _) => visit(a),
            Op::Element(_, a) | Op::SizeAt(a) | Op::Set(_, a) => visit(a),
            Op::Binary(_, a, b) | Op::Shuffle(a, b) | Op::Write(a, _, b) => [a, b].into_iter().for_each(visit),
            Op::Select(a, b, c) | Op::FusedMultiplyAdd(a, b, c) => [a, b, c].into_iter().for_each(visit),
            Op::Phi(list) | Op::Opaque(list) | Op::Foreign(list) | Op::Effect(list) => {
                self.list(list).iter().copied().for_each(visit);
            }
            Op::Access(access) => {
                let access = &self.accesses[access];
                visit(access.address);
                visit(access.width);
                self.list(access.subscripts).iter().copied().for_each(visit);
            }
            Op::Const(_)
            | Op::Undefined
            | Op::Input(..)
            | Op::Spec(_)
            | Op::Builtin(_)
            | Op::Base(_)
            | Op::SizeOf(_)
            | Op::Barrier(..)
            | Op::Get(_)
            | Op::Nothing => {}
        }
    }
}
