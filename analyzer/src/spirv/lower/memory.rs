//! Loads, stores, copies and atomics.

use smallvec::SmallVec;
use spirv::{MemoryAccess, Op as SpvOp, StorageClass};

use super::pointers::Pointer;
use super::{Leaves, Lowerer};
use crate::ir::builder::NewAccess;
use crate::ir::{AccessKind, BarrierKind, BinaryOp, Fence, Space, UnaryOp, Value};
use crate::spirv::words::Instruction;
use crate::spirv::{Layout, Type};

/// A longer copy moves unknown bytes.
const MAX_TRACKED_COPY: u64 = 512;

/// The `Aligned` operand among the memory operands of an instruction, and the operands after that set.
fn aligned(operands: &[u32]) -> (Option<u32>, &[u32]) {
    let [mask, rest @ ..] = operands else { return (None, &[]) };
    let mask = MemoryAccess::from_bits_retain(*mask);
    let plain = MemoryAccess::VOLATILE | MemoryAccess::NONTEMPORAL | MemoryAccess::NON_PRIVATE_POINTER;
    let alignment = rest.first().copied().filter(|_| mask.contains(MemoryAccess::ALIGNED));
    (alignment, rest.get(mask.difference(plain).bits().count_ones() as usize..).unwrap_or_default())
}

fn is_volatile(memory_operands: &[u32]) -> bool {
    memory_operands.first().is_some_and(|&mask| MemoryAccess::from_bits_retain(mask).contains(MemoryAccess::VOLATILE))
}

fn atomic_operation(inst: Instruction) -> Option<BinaryOp> {
    Some(match SpvOp::from_u32(inst.opcode.into())? {
        SpvOp::AtomicIAdd | SpvOp::AtomicIIncrement => BinaryOp::Add,
        SpvOp::AtomicISub | SpvOp::AtomicIDecrement => BinaryOp::Sub,
        SpvOp::AtomicSMin => BinaryOp::SMin,
        SpvOp::AtomicUMin => BinaryOp::UMin,
        SpvOp::AtomicSMax => BinaryOp::SMax,
        SpvOp::AtomicUMax => BinaryOp::UMax,
        SpvOp::AtomicAnd => BinaryOp::And,
        SpvOp::AtomicOr => BinaryOp::Or,
        SpvOp::AtomicXor => BinaryOp::Xor,
        _ => return None,
    })
}

impl Lowerer<'_> {
    pub(super) fn memory(&mut self, op: SpvOp, inst: Instruction) -> Option<()> {
        use SpvOp::*;
        match op {
            Load if let Some(registers) = self.registers(inst.word(2)) => self.define_from(inst.word(1), registers),
            Load => self.load(inst),
            Store => self.store(inst.word(0), inst.word(1), inst.words_from(2)),
            AccessChain | InBoundsAccessChain | PtrAccessChain | InBoundsPtrAccessChain => self.access_chain(op, inst),
            UntypedAccessChainKHR | UntypedInBoundsAccessChainKHR => self.access_chain(op, inst),
            UntypedPtrAccessChainKHR | UntypedInBoundsPtrAccessChainKHR => self.access_chain(op, inst),
            Variable | UntypedVariableKHR => self.declare_registers(inst).unwrap_or_else(|| self.variable(inst)),
            ExtInst => self.extended(inst),
            CopyMemory | CopyMemorySized => self.copy(inst),
            ArrayLength | UntypedArrayLengthKHR => self.array_length(inst)?,
            LifetimeStart | LifetimeStop | MemoryBarrier | UntypedPrefetchKHR | ExtInstWithForwardRefsKHR => {}
            AtomicStore | AtomicFlagClear => self.atomic(inst, AccessKind::Write),
            AtomicLoad => self.atomic(inst, AccessKind::Read),
            AtomicExchange
            | AtomicCompareExchange
            | AtomicCompareExchangeWeak
            | AtomicIIncrement
            | AtomicIDecrement
            | AtomicIAdd
            | AtomicISub
            | AtomicSMin
            | AtomicUMin
            | AtomicSMax
            | AtomicUMax
            | AtomicAnd
            | AtomicOr
            | AtomicXor
            | AtomicFlagTestAndSet
            | AtomicFMinEXT
            | AtomicFMaxEXT
            | AtomicFAddEXT => self.atomic(inst, AccessKind::Update),
            CooperativeMatrixLoadKHR | CooperativeMatrixStoreKHR => self.cooperative_matrix(inst),
            CooperativeMatrixLoadTensorNV
            | CooperativeMatrixLoadNV
            | CooperativeVectorLoadNV
            | SubgroupBlockReadINTEL => {
                let access = self.access_of_unknown_width(inst.word(2), AccessKind::Read);
                self.define_foreign(inst, access.as_slice());
            }
            CooperativeMatrixStoreTensorNV | CooperativeMatrixStoreNV | SubgroupBlockWriteINTEL => {
                self.access_of_unknown_width(inst.word(0), AccessKind::Write);
                let stored = self.values(inst.word(1));
                self.builder.effect(&stored);
            }
            GroupAsyncCopy => self.asynchronous_copy(inst),
            _ => return None,
        }
        Some(())
    }

    /// A plain access of `width` bytes through a pointer.
    pub(super) fn new_access(&self, pointer: &Pointer, kind: AccessKind, width: Value, alignment: u32) -> NewAccess {
        NewAccess {
            subscripts: pointer.path.subscripts,
            is_volatile: pointer.path.is_volatile,
            ..NewAccess::plain(kind, pointer.space, pointer.address, width, alignment)
        }
    }

    /// The access that moves one value of a type.
    fn typed_access(
        &mut self,
        pointer: &Pointer,
        kind: AccessKind,
        type_id: u32,
        stated_alignment: Option<u32>,
    ) -> NewAccess {
        let module = self.module;
        // Where the driver lays the memory out, the module cannot misalign it.
        let is_laid_out = module.is_kernel || pointer.path.layout.is_explicit;
        let is_physical = module.is_kernel || pointer.class == Some(StorageClass::PhysicalStorageBuffer);
        let natural = if is_laid_out { module.largest_scalar(type_id) } else { 1 };
        let width =
            self.extent(type_id, pointer.path.layout).unwrap_or_else(|| self.builder.opaque(&[], module.pointer_width));
        let access = self.new_access(pointer, kind, width, stated_alignment.filter(|_| is_physical).unwrap_or(natural));
        NewAccess { is_plain: !module.has_blob(type_id), ..access }
    }

    /// The type and the offset of each scalar of a value behind a pointer.
    fn scalars_at(&self, pointer: &Pointer, type_id: u32) -> SmallVec<[(u32, u32); 4]> {
        let mut scalars = SmallVec::new();
        self.module
            .for_each_leaf(type_id, pointer.path.layout, 0, &mut |leaf, offset| scalars.push((leaf, offset as u32)));
        scalars
    }

    fn load(&mut self, inst: Instruction) {
        let mut pointer = self.pointer(inst.word(2));
        pointer.path.is_volatile |= is_volatile(inst.words_from(3));
        if self.load_builtin(inst, pointer.address).is_some() {
            return;
        }
        if pointer.path.is_untracked {
            return self.define_foreign(inst, &[]);
        }
        let values = self.read(&pointer, inst.word(0), aligned(inst.words_from(3)).0);
        self.define(inst.word(1), &values);
    }

    fn read(&mut self, pointer: &Pointer, type_id: u32, alignment: Option<u32>) -> Leaves {
        let module = self.module;
        let mut access = None;
        let mut values = Leaves::new();
        for (leaf, offset) in self.scalars_at(pointer, type_id) {
            let width = module.leaf_width(leaf);
            let argument = self
                .builder
                .input_at(pointer.address, offset, width)
                .filter(|_| pointer.space == Some(Space::Argument));
            let value = argument.unwrap_or_else(|| {
                let access = *access.get_or_insert_with(|| {
                    let access = self.typed_access(pointer, AccessKind::Read, type_id, alignment);
                    self.builder.access(access)
                });
                if module.has_blob(type_id) {
                    self.builder.foreign(&[access], width)
                } else {
                    self.builder.read(access, offset, width)
                }
            });
            let is_pointer = width == module.pointer_width && matches!(module.type_(leaf), Type::Pointer { .. });
            values.push(if is_pointer { self.builder.unary(UnaryOp::AsPointer, value, width) } else { value });
        }
        values
    }

    pub(super) fn store(&mut self, pointer: u32, stored: u32, memory_operands: &[u32]) {
        if let Some(registers) = self.registers(pointer) {
            return self.assign(registers, stored);
        }
        let mut pointer = self.pointer(pointer);
        pointer.path.is_volatile |= is_volatile(memory_operands);
        let values = self.values(stored);
        // An opcode newer than the grammar leaves its result without a known type.
        let type_id = if pointer.pointee == 0 { self.module.type_of(stored) } else { pointer.pointee };
        self.write(&pointer, type_id, &values, aligned(memory_operands).0);
    }

    pub(super) fn write(&mut self, pointer: &Pointer, type_id: u32, values: &[Value], alignment: Option<u32>) {
        if pointer.path.is_untracked {
            return self.builder.effect(values);
        }
        let new = self.typed_access(pointer, AccessKind::Write, type_id, alignment);
        let access = self.builder.access(new);
        if !new.is_plain {
            return self.builder.effect(values);
        }
        for ((leaf, offset), &value) in self.scalars_at(pointer, type_id).into_iter().zip(values) {
            let value = self.builder.resize(value, self.module.leaf_width(leaf), false);
            self.builder.write(access, offset, value);
        }
    }

    fn copy(&mut self, inst: Instruction) {
        let target = self.pointer(inst.word(0));
        let source = self.pointer(inst.word(1));
        let (first, rest) = aligned(inst.words_from(if inst.is(SpvOp::CopyMemory) { 2 } else { 3 }));
        let second = aligned(rest).0;
        if inst.is(SpvOp::CopyMemory) {
            let type_id = if source.pointee == 0 { target.pointee } else { source.pointee };
            let values = if source.path.is_untracked {
                self.widths(type_id).into_iter().map(|width| self.builder.foreign(&[], width)).collect()
            } else {
                self.read(&source, type_id, second.or(first))
            };
            return self.write(&target, type_id, &values, first);
        }
        let size = self.scalar(inst.word(2));
        let size = self.builder.resize(size, self.module.pointer_width, false);
        let tracked = self.builder.body.constant(size).filter(|&size| size <= MAX_TRACKED_COPY);
        // Producers that can state only one alignment state the target's, so it says nothing of the source.
        let [from, to] = [(&source, AccessKind::Read, second), (&target, AccessKind::Write, first)].map(
            |(pointer, kind, alignment)| NewAccess {
                is_plain: tracked.is_some(),
                ..self.new_access(pointer, kind, size, alignment.unwrap_or(1))
            },
        );
        let size = tracked.unwrap_or(0) as u32;
        let piece = 1 << (size | 8).trailing_zeros();
        let from = self.builder.access(from);
        let pieces: Leaves =
            (0..size).step_by(piece).map(|offset| self.builder.read(from, offset, piece as u8 * 8)).collect();
        let to = self.builder.access(to);
        pieces
            .into_iter()
            .zip((0..size).step_by(piece))
            .for_each(|(value, offset)| self.builder.write(to, offset, value));
    }

    fn atomic(&mut self, inst: Instruction, kind: AccessKind) {
        let has_result = kind != AccessKind::Write;
        let first = if has_result { 2 } else { 0 };
        let pointer = self.pointer(inst.word(first));
        let type_id = match (pointer.pointee, has_result) {
            (0, true) => inst.word(0),
            (0, false) => self.module.type_of(inst.word(3)),
            (pointee, _) => pointee,
        };
        // An exchange whose old value is dropped is how some languages spell an atomic store.
        let kind = if inst.is(SpvOp::AtomicExchange) { AccessKind::Write } else { kind };
        let sources = self.atomic_access(&pointer, kind, atomic_operation(inst), type_id, inst.words_from(first + 3));
        if has_result {
            self.define_foreign(inst, &sources);
        }
    }

    /// Gives what the result of an atomic comes from. An operation with no operand counts by one.
    pub(super) fn atomic_access(
        &mut self,
        pointer: &Pointer,
        kind: AccessKind,
        operation: Option<BinaryOp>,
        type_id: u32,
        operands: &[u32],
    ) -> Leaves {
        let operands = self.all_values(operands.iter().copied());
        self.builder.effect(&operands);
        if pointer.path.is_untracked {
            return operands;
        }
        let operand = match (operation, self.module.type_(type_id), &operands[..]) {
            (Some(_), Type::Integer(width), []) => Some(self.builder.constant(1, width)),
            (Some(_), Type::Integer(width), &[operand]) if self.builder.body.width(operand) == width => Some(operand),
            _ => None,
        };
        let operation = operand.and(operation);
        let access = NewAccess { is_atomic: true, operation, ..self.typed_access(pointer, kind, type_id, None) };
        std::iter::once(self.builder.access(access)).chain(operand).collect()
    }

    pub(super) fn access_of_unknown_width(&mut self, pointer: u32, kind: AccessKind) -> Option<Value> {
        let pointer = Some(self.pointer(pointer)).filter(|pointer| !pointer.path.is_untracked)?;
        let access = self.builder.unsized_access(kind, pointer.space, pointer.address);
        Some(self.builder.access(access))
    }

    /// Anything may be done through each pointer in a value, be it one, a vector of them or a struct. Returns whether
    /// there is any.
    pub(super) fn accesses_through(&mut self, id: u32) -> bool {
        let module = self.module;
        let type_id = self.module.type_of(id);
        if !module.has_pointer(type_id) {
            return false;
        }
        if let Type::Pointer { .. } = module.type_(type_id) {
            self.access_of_unknown_width(id, AccessKind::Update);
            return true;
        }
        let mut spaces = Vec::new();
        module.for_each_leaf(type_id, Layout::default(), 0, &mut |leaf, _| {
            spaces.push(match module.type_(leaf) {
                Type::Pointer { class, .. } => module.space(class),
                _ => module.has_pointer(leaf).then_some(None),
            })
        });
        for (space, address) in spaces.into_iter().zip(self.values(id)) {
            let Some(space) = space else { continue };
            let access = self.builder.unsized_access(AccessKind::Update, space, address);
            self.builder.access(access);
        }
        true
    }

    /// A matrix lies in lines, its rows or its columns, each a stride after the one before.
    fn cooperative_matrix(&mut self, inst: Instruction) {
        let module = self.module;
        let (kind, pointer, matrix, rest) = match inst.is(SpvOp::CooperativeMatrixLoadKHR) {
            true => (AccessKind::Read, inst.word(2), inst.word(0), inst.words_from(3)),
            false => (AccessKind::Write, inst.word(0), module.type_of(inst.word(1)), inst.words_from(2)),
        };
        let matrix = module.definition(matrix);
        let rows = matrix.word(3);
        let columns = matrix.word(4);
        // The stride counts what the pointer points to.
        let is_typed = self.pointer(pointer).pointee != 0;
        let shape = match *rest {
            _ if !is_typed => None,
            [layout, stride, ..] if module.constant(layout) == Some(0) => Some([rows, columns, stride]),
            [layout, stride, ..] if module.constant(layout) == Some(1) => Some([columns, rows, stride]),
            _ => None,
        };
        let access = match shape {
            None => self.access_of_unknown_width(pointer, kind),
            Some(shape) => {
                let pointer = self.pointer(pointer);
                let [lines, line_length, stride] = shape.map(|id| {
                    let value = self.scalar(id);
                    self.builder.resize(value, module.pointer_width, false)
                });
                let component = module.largest_scalar(matrix.word(1));
                let builder = &mut self.builder;
                let line_bytes = builder.binary_with(BinaryOp::Mul, line_length, component.into());
                let stride_bytes =
                    builder.binary_with(BinaryOp::Mul, stride, module.size(pointer.pointee).unwrap_or(1));
                let before_last = builder.binary_with(BinaryOp::Sub, lines, 1);
                let width = builder.multiply_add(before_last, stride_bytes, line_bytes);
                // Vulkan asks for the lesser of 16 bytes and the size of a line.
                let alignment = builder
                    .body
                    .constant(line_bytes)
                    .filter(|_| !module.is_kernel)
                    .map_or(component, |bytes| bytes.min(16) as u32);
                let alignment = if pointer.path.layout.is_explicit || module.is_kernel { alignment } else { 1 };
                Some(builder.access(NewAccess {
                    is_plain: false,
                    ..NewAccess::plain(kind, pointer.space, pointer.address, width, alignment)
                }))
            }
        };
        if kind == AccessKind::Read {
            self.define_foreign(inst, access.as_slice());
        } else {
            let stored = self.values(inst.word(1));
            self.builder.effect(&stored);
        }
    }

    /// The stride applies to the side that is not in workgroup memory.
    fn asynchronous_copy(&mut self, inst: Instruction) {
        let module = self.module;
        self.builder.barrier(BarrierKind::Workgroup { fence: Fence::None });
        let [count, stride] = [5, 6].map(|index| self.scalar(inst.word(index)));
        for (id, kind) in [(inst.word(4), AccessKind::Read), (inst.word(3), AccessKind::Write)] {
            let pointer = self.pointer(id);
            let mut elements = self.builder.resize(count, module.pointer_width, false);
            if pointer.space != Some(Space::Workgroup) {
                let before_last = self.builder.binary_with(BinaryOp::Sub, elements, 1);
                let one = self.builder.constant_like(1, elements);
                elements = self.builder.multiply_add(before_last, stride, one);
            }
            let width = self.builder.binary_with(BinaryOp::Mul, elements, module.size(pointer.pointee).unwrap_or(1));
            let access = self.new_access(&pointer, kind, width, module.alignment(pointer.pointee));
            self.builder.access(NewAccess { is_plain: false, ..access });
        }
        self.define_foreign(inst, &[]);
    }
}
