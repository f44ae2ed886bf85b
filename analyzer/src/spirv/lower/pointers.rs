//! Access chains, as arithmetic on byte offsets.

use spirv::{Op as SpvOp, StorageClass};

use super::Lowerer;
use super::control::Variables;
use crate::ir::{BinaryOp, List, Op, Scope, Space, Value};
use crate::spirv::words::Instruction;
use crate::spirv::{Layout, Type};

/// What a pointer remembers of the way to it.
#[derive(Clone, Copy, Default)]
pub(super) struct Path {
    pub layout: Layout,
    /// Pairs of an index and a length, for the arrays on the way that are only part of their object.
    pub subscripts: List,
    pub is_whole_object: bool,
    pub is_volatile: bool,
    /// The next index picks a descriptor, and moves no bytes.
    pub is_descriptor_array: bool,
    /// Memory that no rule looks at: stage inputs and outputs, images, the inside of a cooperative matrix.
    pub is_untracked: bool,
    /// For a variable that is kept in registers.
    pub registers: Option<Variables>,
}

pub(super) struct Pointer {
    pub address: Value,
    pub pointee: u32,
    pub class: Option<StorageClass>,
    /// `None` for a generic pointer.
    pub space: Option<Space>,
    pub path: Path,
}

impl Lowerer<'_> {
    pub(super) fn pointer(&mut self, id: u32) -> Pointer {
        let (class, pointee) = match self.module.type_(self.module.type_of(id)) {
            Type::Pointer { class, pointee } => (class, pointee),
            _ => (None, 0),
        };
        let (address, space) = (self.scalar(id), self.module.space(class));
        let remembered = self.slot(id).path.checked_sub(1).map(|index| self.paths[index as usize]);
        let mut path = remembered.unwrap_or_else(|| Path { layout: self.module.layout(class), ..Path::default() });
        path.is_untracked |= space.is_none();
        Pointer { address, pointee, class, space: space.flatten(), path }
    }

    pub(super) fn define_pointer(&mut self, id: u32, address: Value, path: Path) {
        self.define(id, &[address]);
        if let Some(slot) = self.slots.get_mut(id as usize).filter(|_| !self.module.is_kernel || path.is_untracked) {
            self.paths.push(path);
            slot.path = self.paths.len() as u32;
        }
    }

    fn bytes(&mut self, bytes: u64) -> Value {
        self.builder.constant(bytes, self.module.pointer_width)
    }

    /// `address + index * stride`. Indices are signed, whatever their type says.
    pub(super) fn advance(&mut self, address: Value, index: Value, stride: Value) -> Value {
        let index = self.builder.resize(index, self.builder.body.width(address), true);
        let offset = self.builder.binary(BinaryOp::Mul, index, stride);
        self.builder.binary(BinaryOp::Add, address, offset)
    }

    pub(super) fn access_chain(&mut self, op: SpvOp, inst: Instruction) {
        use SpvOp::*;
        let module = self.module;
        let is_untyped = !matches!(op, AccessChain | InBoundsAccessChain | PtrAccessChain | InBoundsPtrAccessChain);
        let base = inst.word(2 + usize::from(is_untyped));
        let Pointer { mut address, pointee, mut path, .. } = self.pointer(base);
        let mut type_id = if is_untyped { inst.word(2) } else { pointee };
        let mut indices = inst.words_from(3 + usize::from(is_untyped));

        if matches!(
            op,
            PtrAccessChain | InBoundsPtrAccessChain | UntypedPtrAccessChainKHR | UntypedInBoundsPtrAccessChainKHR
        ) && let [element, rest @ ..] = indices
        {
            let decorated = module.array_stride(module.type_of(base)).filter(|_| path.layout.is_explicit);
            let stride = decorated.map(|stride| self.bytes(stride.into())).or_else(|| self.natural_size(type_id));
            let (index, stride) = (self.scalar(*element), self.or_unknown(stride));
            (address, indices, path.subscripts) = (self.advance(address, index, stride), rest, List::default());
        }
        for &index in indices {
            if let Type::Struct(members) = module.type_(type_id) {
                let member = module.constant(index).unwrap_or(u64::MAX) as usize;
                let (offset, layout) = self.member_start(type_id, member, path.layout);
                let offset = self.or_unknown(offset);
                address = self.builder.binary(BinaryOp::Add, address, offset);
                (type_id, path.layout) = (members.get(member).copied().unwrap_or(0), layout);
            } else if let Some((element, _)) = module.elements(type_id) {
                if path.is_descriptor_array {
                    address = self.descriptor(address, index);
                } else {
                    let (index, stride) = (self.scalar(index), self.stride(type_id, path.layout));
                    let stride = self.or_unknown(stride);
                    address = self.advance(address, index, stride);
                    if !module.is_kernel && !path.is_whole_object {
                        path.subscripts = self.with_subscript(path.subscripts, index, type_id);
                    }
                }
                type_id = element;
            } else {
                path.is_untracked = true;
            }
            path.is_whole_object = false;
            path.is_descriptor_array = false;
        }
        self.define_pointer(inst.word(1), address, path);
    }

    /// The address of one buffer of an array.
    fn descriptor(&mut self, array: Value, index: u32) -> Value {
        let (index, width) = (self.scalar(index), self.module.pointer_width);
        match self.builder.body.op(array) {
            Op::Base(array) => self.builder.push(Op::Element(array, index), width, Scope::Block),
            _ => self.builder.opaque(&[array, index], width),
        }
    }

    /// The size of the buffer that starts at an address.
    fn buffer_size(&mut self, address: Value) -> Option<Value> {
        match self.builder.body.op(address) {
            Op::Base(object) => Some(self.builder.leaf(Op::SizeOf(object), 64)),
            Op::Element(..) => Some(self.builder.push(Op::SizeAt(address), 64, Scope::Block)),
            _ => None,
        }
    }

    fn or_unknown(&mut self, bytes: Option<Value>) -> Value {
        bytes.unwrap_or_else(|| self.builder.opaque(&[], self.module.pointer_width))
    }

    fn with_subscript(&mut self, subscripts: List, index: Value, array: u32) -> List {
        let Some(length) = self.length(array) else { return subscripts };
        let body = &mut self.builder.body;
        if body.constant(index).zip(body.constant(length)).is_some_and(|(index, length)| index < length) {
            return subscripts;
        }
        let mut all = super::Leaves::from_slice(body.list(subscripts));
        all.extend([index, length]);
        body.new_list(&all)
    }

    /// The number of elements of a vector, matrix or array, as wide as a pointer.
    fn length(&mut self, type_id: u32) -> Option<Value> {
        match (self.module.elements(type_id)?.1, self.module.type_(type_id)) {
            (Some(count), _) => Some(self.bytes(count)),
            (_, Type::Array { length: Some(length), .. }) => {
                let length = self.scalar(length);
                Some(self.builder.resize(length, self.module.pointer_width, false))
            }
            _ => None,
        }
    }

    fn stride(&mut self, type_id: u32, layout: Layout) -> Option<Value> {
        match self.module.element_stride(type_id, layout) {
            Some(stride) => Some(self.bytes(stride)),
            None => self.natural_size(self.module.elements(type_id)?.0),
        }
    }

    fn member_start(&mut self, type_id: u32, member: usize, layout: Layout) -> (Option<Value>, Layout) {
        match self.module.member_offset(type_id, member, layout) {
            (Some(offset), layout) => (Some(self.bytes(offset)), layout),
            (None, layout) => (self.size_of_members(type_id, member), layout),
        }
    }

    /// The size of a struct's first `count` members, where specialization constants decide it. Nothing can observe
    /// such a layout, so it has no padding.
    fn size_of_members(&mut self, type_id: u32, count: usize) -> Option<Value> {
        let Type::Struct(members) = self.module.type_(type_id) else { return None };
        let zero = self.bytes(0);
        members.iter().take(count).try_fold(zero, |total, &member| {
            let size = self.natural_size(member).filter(|_| !self.builder.is_too_large())?;
            Some(self.builder.binary(BinaryOp::Add, total, size))
        })
    }

    /// The size of a type under natural layout, padding included. A runtime array has none.
    pub(super) fn natural_size(&mut self, type_id: u32) -> Option<Value> {
        if let Some(size) = self.module.size(type_id) {
            return Some(self.bytes(size));
        }
        let Some((element, _)) = self.module.elements(type_id) else {
            return self.size_of_members(type_id, usize::MAX);
        };
        let (length, size) = (self.length(type_id)?, self.natural_size(element)?);
        Some(self.builder.binary(BinaryOp::Mul, length, size))
    }

    /// The distance from the first byte of a type to the end of its last scalar.
    pub(super) fn extent(&mut self, type_id: u32, layout: Layout) -> Option<Value> {
        let module = self.module;
        if module.scalar_width(type_id).is_some() {
            return self.natural_size(type_id);
        }
        if let Type::Struct(members) = module.type_(type_id) {
            let start = |index: &usize| module.member_offset(type_id, *index, layout).0.unwrap_or(u64::MAX);
            let Some(last) = (0..members.len()).max_by_key(start) else { return Some(self.bytes(0)) };
            let (start, layout) = self.member_start(type_id, last, layout);
            let extent = self.extent(members[last], layout)?;
            return Some(self.builder.binary(BinaryOp::Add, start?, extent));
        }
        let Some((element, count)) = module.elements(type_id) else { return self.natural_size(type_id) };
        if let (Some(count @ 1..), Some(stride), Some(_)) =
            (count, module.element_stride(type_id, layout), module.scalar_width(element))
        {
            return Some(self.bytes((count - 1).wrapping_mul(stride).wrapping_add(module.size(element)?)));
        }
        let (length, stride, extent) =
            (self.length(type_id)?, self.stride(type_id, layout)?, self.extent(element, layout)?);
        let before_last = self.builder.binary_with(BinaryOp::Sub, length, 1);
        Some(self.builder.multiply_add(before_last, stride, extent))
    }

    /// `OpArrayLength`: how many elements fit between the start of a struct's last member and the end of its buffer.
    pub(super) fn array_length(&mut self, inst: Instruction) -> Option<()> {
        let is_untyped = usize::from(inst.is(SpvOp::UntypedArrayLengthKHR));
        let (pointer, member) = (self.pointer(inst.word(2 + is_untyped)), inst.word(3 + is_untyped) as usize);
        let type_id = if is_untyped == 1 { inst.word(2) } else { pointer.pointee };
        let mut length = || {
            let Type::Struct(members) = self.module.type_(type_id) else { return None };
            let size = self.buffer_size(pointer.address)?;
            let (start, layout) = self.member_start(type_id, member, pointer.path.layout);
            let stride = self.stride(*members.get(member)?, layout)?;
            let available = self.builder.binary(BinaryOp::Sub, size, start?);
            Some(self.builder.binary(BinaryOp::UDiv, available, stride))
        };
        match length() {
            Some(length) => self.define_each(inst, |_, _, _| length),
            None => self.define_foreign(inst, &[]),
        }
        Some(())
    }
}
