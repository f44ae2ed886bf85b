//! Appends instructions and blocks to a [`Body`].

use cranelift_entity::{EntityRef, PrimaryMap};
use rustc_hash::FxHashMap;

use super::arithmetic::mask;
use super::*;

/// The most instructions that a kernel may have once its calls are inlined.
pub(crate) const MAX_INSTRUCTIONS: usize = 2_000_000;
/// The deepest chain of calls that is inlined.
pub(crate) const MAX_CALL_DEPTH: usize = 256;

pub(crate) struct Builder {
    pub body: Body,
    /// For each inlined call, where it was made.
    pub frames: PrimaryMap<FrameId, Site>,
    /// What the next instructions come from.
    pub site: Site,
    /// The widths of float whose arithmetic the module changes from IEEE's default, in rounding or in subnormals.
    pub altered_floats: SmallVec<[u8; 2]>,
    current: Option<BlockId>,
    leaves: FxHashMap<(Op, u8), Value>,
    constants: FxHashMap<(u64, u8), Value>,
}

/// What a front end says of an access; the builder fills in where it is.
#[derive(Clone, Copy)]
pub(crate) struct NewAccess {
    pub kind: AccessKind,
    pub is_atomic: bool,
    pub operation: Option<BinaryOp>,
    pub is_volatile: bool,
    pub is_plain: bool,
    pub unfollowed: Option<Route>,
    pub space: Option<Space>,
    pub address: Value,
    pub width: Value,
    pub alignment: u32,
    pub subscripts: List,
}

impl NewAccess {
    pub fn plain(kind: AccessKind, space: Option<Space>, address: Value, width: Value, alignment: u32) -> Self {
        let subscripts = List::default();
        Self {
            kind,
            is_atomic: false,
            operation: None,
            is_volatile: false,
            is_plain: true,
            unfollowed: None,
            space,
            address,
            width,
            alignment,
            subscripts,
        }
    }
}

impl From<&Access> for NewAccess {
    fn from(access: &Access) -> Self {
        Self {
            is_atomic: access.is_atomic,
            operation: access.operation,
            is_volatile: access.is_volatile,
            is_plain: access.is_plain,
            unfollowed: access.unfollowed,
            subscripts: access.subscripts,
            ..Self::plain(access.kind, access.space, access.address, access.width, access.alignment)
        }
    }
}

impl Builder {
    /// A builder with its entry block open, and room for about `capacity` instructions.
    pub fn new(capacity: usize) -> Self {
        let mut builder = Self {
            body: Body {
                insts: PrimaryMap::with_capacity(capacity),
                accesses: PrimaryMap::with_capacity(capacity / 6),
                blocks: PrimaryMap::with_capacity(capacity / 6),
                lists: Vec::with_capacity(capacity / 2),
                ..Body::default()
            },
            frames: PrimaryMap::new(),
            site: Site::default(),
            altered_floats: SmallVec::new(),
            current: None,
            leaves: FxHashMap::with_capacity_and_hasher(50, Default::default()),
            constants: FxHashMap::with_capacity_and_hasher((capacity / 12).clamp(50, 800), Default::default()),
        };
        let entry = builder.new_block();
        builder.start(entry);
        builder
    }

    pub fn is_too_large(&self) -> bool {
        self.body.insts.len() + self.body.blocks.len() > MAX_INSTRUCTIONS
    }

    pub fn new_block(&mut self) -> BlockId {
        self.body.blocks.push(Block::default())
    }

    /// Starts to fill `block`. A block that is still open falls through to it.
    pub fn start(&mut self, block: BlockId) {
        self.finish(Exit::Jump(block));
        self.body.blocks[block].insts.start = self.body.insts.len() as u32;
        self.current = Some(block);
    }

    pub fn is_open(&self) -> bool {
        self.current.is_some()
    }

    pub fn finish(&mut self, exit: Exit) {
        let Some(current) = self.current.take() else { return };
        let exit = match exit {
            Exit::Branch(condition, taken, other) => match self.body.constant(condition) {
                Some(0) => Exit::Jump(other),
                Some(_) => Exit::Jump(taken),
                None if taken == other => Exit::Jump(taken),
                None => exit,
            },
            _ => exit,
        };
        let end = self.body.insts.len() as u32;
        let block = &mut self.body.blocks[current];
        (block.insts.end, block.exit, block.site) = (end, exit, self.site);
    }

    /// Leaves for `target` where the condition holds, and goes on in a new block where it does not.
    pub fn branch_if(&mut self, condition: Value, target: BlockId) {
        let next = self.new_block();
        self.finish(Exit::Branch(condition, target, next));
        self.start(next);
    }

    pub fn assume(&mut self, condition: Value) {
        let next = self.new_block();
        self.finish(Exit::Assume(condition, next));
        self.start(next);
    }

    /// Notes that what follows is inlined at the current site.
    pub fn enter_call(&mut self) -> Site {
        let caller = self.site;
        self.site.frame = Some(self.frames.push(caller));
        caller
    }

    #[inline]
    pub fn push(&mut self, op: Op, width: u8, scope: Scope) -> Value {
        self.body.insts.push(Inst { op, width, scope, position: self.site.position })
    }

    /// An instruction without operands, which exists once however often it is asked for.
    pub fn leaf(&mut self, op: Op, width: u8) -> Value {
        use Builtin::*;
        let scope = match op {
            Op::Builtin(LocalId(_) | GroupId(_) | SubgroupId | LaneId | ActualSubgroupSize) | Op::Undefined => {
                Scope::Invocation
            }
            _ => Scope::Launch,
        };
        let insts = &mut self.body.insts;
        let position = self.site.position;
        *self.leaves.entry((op, width)).or_insert_with(|| insts.push(Inst { op, width, scope, position }))
    }

    pub fn constant(&mut self, bits: u64, width: u8) -> Value {
        let bits = bits & mask(width);
        let insts = &mut self.body.insts;
        let position = self.site.position;
        *self
            .constants
            .entry((bits, width))
            .or_insert_with(|| insts.push(Inst { op: Op::Const(bits), width, scope: Scope::Launch, position }))
    }

    /// A constant as wide as `other`.
    pub fn constant_like(&mut self, bits: u64, other: Value) -> Value {
        self.constant(bits, self.body.width(other))
    }

    pub fn builtin(&mut self, builtin: Builtin, width: u8) -> Value {
        let value = match (builtin, self.body.required_size) {
            (Builtin::LocalSize(axis), Some(size)) => size[usize::from(axis)],
            (Builtin::GlobalSize(_) | Builtin::GlobalOffset(_), _) => self.leaf(Op::Builtin(builtin), 64),
            _ => self.leaf(Op::Builtin(builtin), 32),
        };
        self.resize(value, width, false)
    }

    /// `group * size + local` along an axis.
    pub fn global_id(&mut self, axis: u8, width: u8) -> Value {
        let [group, size, local] =
            [Builtin::GroupId, Builtin::LocalSize, Builtin::LocalId].map(|builtin| self.builtin(builtin(axis), width));
        self.multiply_add(group, size, local)
    }

    pub fn multiply_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        let product = self.binary(BinaryOp::Mul, a, b);
        self.binary(BinaryOp::Add, product, c)
    }

    pub fn binary_with(&mut self, op: BinaryOp, value: Value, bits: u64) -> Value {
        let constant = self.constant_like(bits, value);
        self.binary(op, value, constant)
    }

    pub fn not(&mut self, value: Value) -> Value {
        self.binary_with(BinaryOp::Xor, value, u64::MAX)
    }

    pub fn negate(&mut self, value: Value) -> Value {
        let zero = self.constant_like(0, value);
        self.binary(BinaryOp::Sub, zero, value)
    }

    pub fn absolute(&mut self, value: Value) -> Value {
        let negated = self.negate(value);
        self.binary(BinaryOp::SMax, value, negated)
    }

    pub fn opaque(&mut self, operands: &[Value], width: u8) -> Value {
        let list = self.body.new_list(operands);
        self.push(Op::Opaque(list), width, Scope::Block)
    }

    /// What a function that picks among the bits of `operands` is a function of.
    pub fn any_part(&mut self, operands: &[Value]) -> Value {
        let whole = self.opaque(operands, 32);
        self.unary(UnaryOp::AnyPart, whole, 32)
    }

    /// A value that is not known, and that may be used in any block.
    pub fn unknown_constant(&mut self, width: u8) -> Value {
        self.push(Op::Opaque(List::default()), width, Scope::Invocation)
    }

    pub fn foreign(&mut self, operands: &[Value], width: u8) -> Value {
        let list = self.body.new_list(operands);
        self.push(Op::Foreign(list), width, Scope::Block)
    }

    pub fn shuffle(&mut self, value: Value, lane: Value) -> Value {
        self.push(Op::Shuffle(value, lane), self.body.width(value), Scope::Block)
    }

    pub fn reduce(&mut self, value: Value, width: u8) -> Value {
        self.push(Op::Reduce(value), width, Scope::Block)
    }

    pub fn effect(&mut self, operands: &[Value]) {
        let list = self.body.new_list(operands);
        self.push(Op::Effect(list), 0, Scope::Block);
    }

    pub fn barrier(&mut self, kind: BarrierKind) {
        self.push(Op::Barrier(kind, self.site.frame), 0, Scope::Block);
    }

    pub fn variable(&mut self, width: u8) -> Variable {
        self.body.variables.push(width)
    }

    pub fn get(&mut self, variable: Variable) -> Value {
        self.push(Op::Get(variable), self.body.variables[variable], Scope::Block)
    }

    pub fn set(&mut self, variable: Variable, value: Value) {
        let value = self.resize(value, self.body.variables[variable], false);
        self.push(Op::Set(variable, value), 0, Scope::Block);
    }

    /// Declares an object whose addresses have `pointer_width` bits.
    pub fn object(&mut self, mut object: Object, pointer_width: u8) -> ObjectId {
        object.base = self.leaf(Op::Base(self.body.objects.next_key()), pointer_width);
        self.body.objects.push(object)
    }

    pub fn access(&mut self, new: NewAccess) -> Value {
        let inst = self.push(Op::Access(self.body.accesses.next_key()), 0, Scope::Block);
        self.body.accesses.push(Access {
            kind: new.kind,
            is_atomic: new.is_atomic,
            operation: new.operation,
            is_volatile: new.is_volatile,
            is_plain: new.is_plain,
            unfollowed: new.unfollowed,
            space: new.space,
            address: new.address,
            width: new.width,
            // Only a power of two is an alignment; of anything else, keep the part that is one.
            alignment: 1 << new.alignment.max(1).trailing_zeros(),
            subscripts: new.subscripts,
            site: self.site,
            inst,
            block: self.current.unwrap_or(BlockId::new(0)),
            object: None,
        });
        inst
    }

    /// An access of which it is not known how many bytes it touches.
    pub fn unsized_access(&mut self, kind: AccessKind, space: Option<Space>, address: Value) -> NewAccess {
        let width = self.opaque(&[], 64);
        NewAccess { is_plain: false, ..NewAccess::plain(kind, space, address, width, 1) }
    }

    /// The input that `address + offset` holds, if it lies in memory that is fixed for the launch.
    pub fn input_at(&mut self, address: Value, offset: u32, width: u8) -> Option<Value> {
        let (object, start) = self.body.constant_address(address)?;
        let offset = u32::try_from(start).ok()?.checked_add(offset)?;
        self.body.objects[object].is_uniform.then(|| self.leaf(Op::Input(object, offset), width))
    }

    pub fn read(&mut self, access: Value, offset: u32, width: u8) -> Value {
        let address = self.body.accesses[self.body.access_at(access)].address;
        self.input_at(address, offset, width)
            .unwrap_or_else(|| self.push(Op::Read(access, offset), width, Scope::Block))
    }

    pub fn write(&mut self, access: Value, offset: u32, value: Value) {
        self.push(Op::Write(access, offset, value), 0, Scope::Block);
    }
}
