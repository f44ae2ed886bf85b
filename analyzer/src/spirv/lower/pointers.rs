//! Access chains, as arithmetic on byte offsets.

use spirv::{Op as SpvOp, StorageClass};

use super::Lowerer;
use super::control::Variables;
use crate::ir::arithmetic::signed;
use crate::ir::{BinaryOp, List, Op, Scope, Space, UNBOUNDED, Value};
use crate::spirv::words::Instruction;
use crate::spirv::{Layout, Type};

/// What a pointer remembers of the way to it.
#[derive(Clone, Copy, Default)]
pub(super) struct Path {
    pub layout: Layout,
    /// Pairs of an index and a length, for the arrays on the way that are only part of their object.
    pub subscripts: List,
    /// In a kernel, the array member of a struct that the next index goes on in.
    pub member: Option<MemberArray>,
    /// Whether some bytes of the block come before this place.
    pub is_past_start: bool,
    /// In a kernel, whether the types on the way are only one view of the bytes.
    pub is_in_union: bool,
    pub is_whole_object: bool,
    pub is_volatile: bool,
    /// The next index picks a descriptor, and moves no bytes.
    pub is_descriptor_array: bool,
    /// Memory that no rule looks at: stage inputs and outputs, images, the inside of a cooperative matrix.
    pub is_untracked: bool,
    /// For a variable that is kept in registers.
    pub registers: Option<Variables>,
}

/// All dimensions of an array in a struct, as one. An optimiser may run an inner index on through the rows after it.
#[derive(Clone, Copy)]
pub(super) struct MemberArray {
    /// The subscripts that led to the struct.
    outer: List,
    index: Value,
    length: u64,
}

impl Path {
    /// Pointer arithmetic may leave an array, or come back into it from one past its end.
    pub fn leave_arrays(&mut self) {
        (self.subscripts, self.member) = (List::default(), None);
    }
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
        let address = self.scalar(id);
        let space = self.module.space(class);
        let remembered = self.slot(id).path.checked_sub(1).map(|index| self.paths[index as usize]);
        let mut path = remembered.unwrap_or_else(|| Path { layout: self.module.layout(class), ..Path::default() });
        path.is_untracked |= space.is_none();
        Pointer { address, pointee, class, space: space.flatten(), path }
    }

    pub(super) fn define_pointer(&mut self, id: u32, address: Value, path: Path) {
        self.define(id, &[address]);
        let has_arrays = path.member.is_some() || path.subscripts != List::default();
        let is_needed = !self.module.is_kernel || path.is_untracked || path.is_in_union || has_arrays;
        if let Some(slot) = self.slots.get_mut(id as usize).filter(|_| is_needed) {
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
        if is_untyped && module.is_kernel {
            path.leave_arrays();
        }

        if matches!(
            op,
            PtrAccessChain | InBoundsPtrAccessChain | UntypedPtrAccessChainKHR | UntypedInBoundsPtrAccessChainKHR
        ) && let [element, rest @ ..] = indices
        {
            let decorated = module.array_stride(module.type_of(base)).filter(|_| path.layout.is_explicit);
            let stride = decorated.map(|stride| self.bytes(stride.into())).or_else(|| self.natural_size(type_id));
            let index = self.scalar(*element);
            let stride = self.or_unknown(stride);
            (address, indices) = (self.advance(address, index, stride), rest);
            if self.builder.body.constant(index) != Some(0) {
                path.leave_arrays();
            }
        }
        for &index in indices {
            if let Type::Struct(members) = module.type_(type_id) {
                let member = module.constant(index).unwrap_or(u64::MAX) as usize;
                let (offset, layout) = self.member_start(type_id, member, path.layout);
                let offset = self.or_unknown(offset);
                address = self.builder.binary(BinaryOp::Add, address, offset);
                path.is_past_start |= self.builder.body.constant(offset) != Some(0);
                if module.is_kernel {
                    self.enter_member(&mut path, type_id, member);
                }
                (type_id, path.layout) = (members.get(member).copied().unwrap_or(0), layout);
            } else if let Some((element, _)) = module.elements(type_id) {
                if path.is_descriptor_array {
                    address = self.descriptor(address, index);
                } else {
                    let index = self.scalar(index);
                    let stride = self.stride(type_id, path.layout);
                    let stride = self.or_unknown(stride);
                    address = self.advance(address, index, stride);
                    if module.is_kernel {
                        self.enter_dimension(&mut path, type_id, index);
                    } else if let Some(length) = self.subscript_limit(&path, type_id) {
                        path.subscripts = self.with_subscript(path.subscripts, index, length);
                    }
                }
                type_id = element;
            } else {
                path.is_untracked = true;
            }
            path.is_whole_object = false;
            path.is_descriptor_array = false;
        }
        // Loop optimisers spell any offset as indices, and then do not say that those are in bounds.
        if module.is_kernel && op == PtrAccessChain {
            path.leave_arrays();
        }
        self.define_pointer(inst.word(1), address, path);
    }

    /// The length that a shader's index is held to, unless the bounds of the object say as much.
    fn subscript_limit(&mut self, path: &Path, array: u32) -> Option<Value> {
        match self.module.type_(array) {
            _ if path.is_whole_object => None,
            Type::Array { length: None, .. } => path.is_past_start.then(|| self.builder.constant(UNBOUNDED, 64)),
            _ => self.length(array),
        }
    }

    /// Follows a kernel's pointer to a member of a struct.
    fn enter_member(&mut self, path: &mut Path, struct_type: u32, member: usize) {
        let Type::Struct(members) = self.module.type_(struct_type) else { return };
        path.is_in_union |= self.module.name(struct_type).is_some_and(|name| name.starts_with("union."));
        // A struct of one member, as `std::array` is, only wraps a dimension.
        if members.len() > 1 || path.is_in_union {
            let is_checked = !path.is_in_union && self.is_closed_array(members, member);
            path.member = is_checked.then(|| MemberArray { outer: path.subscripts, index: self.bytes(0), length: 1 });
        }
    }

    /// Whether a member is an array that correct C stays inside.
    fn is_closed_array(&self, members: &[u32], member: usize) -> bool {
        let module = self.module;
        let Some(&(mut array)) = members.get(member) else { return false };
        while let Type::Struct(&[only]) = module.type_(array) {
            array = only;
        }
        let (Type::Array { .. }, Some((_, Some(length)))) = (module.type_(array), module.elements(array)) else {
            return false;
        };
        let is_bytes = |&id: &u32| module.elements(id).is_some_and(|(element, _)| module.size(element) == Some(1));
        // Only padding may follow an array that stands for the rest of its allocation.
        let is_flexible = length <= 1 && members[member + 1..].iter().all(is_bytes);
        // A cast of the struct's address to `char *` compiles to the same as its first member does.
        let is_view_of_struct = member == 0 && is_bytes(&array);
        !is_flexible && !is_view_of_struct
    }

    /// Follows a kernel's pointer to an element of an array or a vector.
    fn enter_dimension(&mut self, path: &mut Path, array: u32, index: Value) {
        let (module, Some(member)) = (self.module, path.member.take()) else { return };
        // By sizes, since a vector of three has room for four.
        let count =
            module.elements(array).and_then(|(element, _)| module.size(array)?.checked_div(module.size(element)?));
        path.subscripts = member.outer;
        let Some(count) = count else { return };
        let stride = self.bytes(count);
        let length = member.length.saturating_mul(count);
        let index = self.builder.resize(index, module.pointer_width, true);
        let index = match self.builder.body.constant(member.index) {
            Some(0) => index,
            _ => self.builder.multiply_add(member.index, stride, index),
        };
        path.member = Some(MemberArray { index, length, ..member });
        let length = self.bytes(length);
        path.subscripts = self.with_subscript(member.outer, index, length);
    }

    /// The address of one buffer of an array.
    fn descriptor(&mut self, array: Value, index: u32) -> Value {
        let index = self.scalar(index);
        let width = self.module.pointer_width;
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

    fn with_subscript(&mut self, subscripts: List, index: Value, length: Value) -> List {
        let body = &mut self.builder.body;
        let fixed = body.constant(index).map(|bits| signed(bits, body.width(index)) as u64);
        if fixed.zip(body.constant(length)).is_some_and(|(index, length)| index < length) {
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
        let length = self.length(type_id)?;
        let size = self.natural_size(element)?;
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
        let length = self.length(type_id)?;
        let stride = self.stride(type_id, layout)?;
        let extent = self.extent(element, layout)?;
        let before_last = self.builder.binary_with(BinaryOp::Sub, length, 1);
        Some(self.builder.multiply_add(before_last, stride, extent))
    }

    /// `OpArrayLength`: how many elements fit between the start of a struct's last member and the end of its buffer.
    pub(super) fn array_length(&mut self, inst: Instruction) -> Option<()> {
        let is_untyped = usize::from(inst.is(SpvOp::UntypedArrayLengthKHR));
        let pointer = self.pointer(inst.word(2 + is_untyped));
        let member = inst.word(3 + is_untyped) as usize;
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
