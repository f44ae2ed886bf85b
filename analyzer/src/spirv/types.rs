//! SPIR-V's types, and where their bytes lie.

use spirv::{Decoration, Op, StorageClass};

use super::SpirvModule;

/// A composite with more scalars than this is one opaque value.
const MAX_LEAVES: u32 = 64;
/// Deeper types are opaque, so that walking one needs little stack.
const MAX_NESTING: u8 = 64;
/// Larger types are treated as having no fixed size.
const MAX_BYTES: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Type<'a> {
    Void,
    Bool,
    Integer(u8),
    Float(u8),
    /// `pointee` is 0 for an untyped pointer.
    Pointer {
        class: Option<StorageClass>,
        pointee: u32,
    },
    Vector {
        element: u32,
        count: u32,
    },
    Matrix {
        column: u32,
        count: u32,
    },
    /// `length` is the id of a constant, or `None` for a runtime array.
    Array {
        element: u32,
        length: Option<u32>,
    },
    Struct(&'a [u32]),
    /// Images, cooperative matrices and whatever else has no bytes to speak of.
    #[default]
    Opaque,
}

/// How the types behind a pointer are laid out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Whether `Offset` and `ArrayStride` decorations count. Without them, each scalar has its natural alignment.
    pub is_explicit: bool,
    /// From the member that holds the matrix, or the column of one, that the pointer is at.
    matrix_stride: u32,
    is_row_major: bool,
}

#[derive(Clone, Default)]
pub(super) struct TypeInfo {
    id: u32,
    depth: u8,
    /// For a scalar or a pointer: its width in bits.
    width: Option<u8>,
    /// How many IR values stand for one value of the type.
    leaves: u32,
    /// A composite that is kept as one opaque value, or that holds one.
    has_blob: bool,
    is_blob: bool,
    /// A pointer, or a composite that holds one.
    has_pointer: bool,
    /// Under natural layout; `None` where it depends on a specialization constant or has no end.
    size: Option<u64>,
    alignment: u32,
    largest_scalar: u32,
    stride: Option<u32>,
    members: Vec<MemberInfo>,
    /// What it is, but for the members of a struct, which stay in the module's words.
    shape: Type<'static>,
    /// The number of its elements, if that is a plain constant.
    count: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct MemberInfo {
    natural_offset: Option<u64>,
    explicit_offset: Option<u32>,
    matrix_stride: u32,
    is_row_major: bool,
}

static UNKNOWN_TYPE: TypeInfo = TypeInfo {
    id: 0,
    depth: 0,
    width: None,
    leaves: 1,
    has_blob: false,
    is_blob: false,
    has_pointer: false,
    size: Some(4),
    alignment: 4,
    largest_scalar: 1,
    stride: None,
    members: Vec::new(),
    shape: Type::Opaque,
    count: None,
};

impl SpirvModule<'_> {
    #[inline]
    pub fn type_(&self, id: u32) -> Type<'_> {
        // A type is measured only if it is sound: made of earlier types, and not too deep.
        match self.type_info(id).shape {
            Type::Struct(_) => Type::Struct(self.definition(id).words_from(1)),
            shape => shape,
        }
    }

    /// The shape of a type, measured or not.
    fn declared_type(&self, id: u32) -> Type<'static> {
        let inst = self.definition(id);
        let first = inst.word(1);
        let second = inst.word(2);
        match inst.op() {
            Some(Op::TypeVoid) => Type::Void,
            Some(Op::TypeBool) => Type::Bool,
            Some(Op::TypeInt) if (1..=64).contains(&first) => Type::Integer(first as u8),
            Some(Op::TypeFloat) if (1..=64).contains(&first) => Type::Float(first as u8),
            Some(Op::TypePointer | Op::TypeUntypedPointerKHR) => {
                Type::Pointer { class: StorageClass::from_u32(first), pointee: second }
            }
            Some(Op::TypeVector) if (1..=MAX_LEAVES).contains(&second) => {
                Type::Vector { element: first, count: second }
            }
            Some(Op::TypeMatrix) if (1..=4).contains(&second) => Type::Matrix { column: first, count: second },
            Some(Op::TypeArray) => Type::Array { element: first, length: Some(second) },
            Some(Op::TypeRuntimeArray) => Type::Array { element: first, length: None },
            Some(Op::TypeStruct) => Type::Struct(&[]),
            _ => Type::Opaque,
        }
    }

    #[inline]
    fn measured(&self, id: u32) -> Option<&TypeInfo> {
        self.types.get(self.info(id).index.wrapping_sub(1) as usize).filter(|info| info.id == id)
    }

    #[inline]
    fn type_info(&self, id: u32) -> &TypeInfo {
        self.measured(id).unwrap_or(&UNKNOWN_TYPE)
    }

    pub(super) fn measure_type(&mut self, id: u32) {
        if self.measured(id).is_some() {
            return;
        }
        let scalar = |bytes: u32| TypeInfo {
            size: Some(bytes.into()),
            alignment: bytes,
            largest_scalar: bytes,
            ..UNKNOWN_TYPE.clone()
        };
        let shape = self.declared_type(id);
        let info = match shape {
            Type::Void => Some(TypeInfo { leaves: 0, ..scalar(1) }),
            Type::Bool => Some(scalar(if self.is_kernel { 1 } else { 4 })),
            Type::Integer(width) | Type::Float(width) => Some(scalar(u32::from(width.div_ceil(8)).next_power_of_two())),
            Type::Pointer { .. } => Some(TypeInfo { has_pointer: true, ..scalar(u32::from(self.pointer_width / 8)) }),
            Type::Opaque if self.is_kernel => Some(scalar(u32::from(self.pointer_width / 8))),
            Type::Opaque => Some(UNKNOWN_TYPE.clone()),
            // OpenCL aligns a vector to its size, and counts three components as four.
            Type::Vector { element, count } if self.is_kernel => {
                self.repeated(id, element, Some(count.into())).map(|info| {
                    let bytes = (info.largest_scalar * count).next_power_of_two();
                    TypeInfo { size: Some(bytes.into()), alignment: bytes, ..info }
                })
            }
            Type::Vector { element, count } | Type::Matrix { column: element, count } => {
                self.repeated(id, element, Some(count.into()))
            }
            Type::Array { element, length } => {
                self.repeated(id, element, length.and_then(|length| self.constant(length)))
            }
            Type::Struct(_) => self.measure_struct(id, self.definition(id).words_from(1)),
        };
        if let Some(mut info) = info.filter(|info| info.depth < MAX_NESTING) {
            if info.leaves > MAX_LEAVES {
                (info.leaves, info.is_blob, info.has_blob) = (1, true, true);
            }
            info.size = info.size.filter(|&size| size < MAX_BYTES);
            (info.id, info.stride) = (id, self.decoration(id, Decoration::ArrayStride));
            (info.shape, info.width) = (shape, self.width_of(shape));
            self.types.push(info);
            self.ids[id as usize].index = self.types.len() as u32;
        }
    }

    /// A part of the type `whole`. A pointer may be declared after it, and a type newer than the grammar is opaque.
    fn part(&self, whole: u32, part: u32) -> Option<TypeInfo> {
        let copy = |info: &TypeInfo| TypeInfo { members: Vec::new(), ..*info };
        match self.declared_type(part) {
            _ if part == whole => None,
            Type::Pointer { .. } => {
                let bytes = u32::from(self.pointer_width / 8);
                Some(TypeInfo {
                    size: Some(bytes.into()),
                    alignment: bytes,
                    largest_scalar: bytes,
                    has_pointer: true,
                    ..copy(&UNKNOWN_TYPE)
                })
            }
            Type::Opaque => Some(copy(self.type_info(part))),
            _ => self.measured(part).map(copy),
        }
    }

    fn repeated(&self, id: u32, element: u32, count: Option<u64>) -> Option<TypeInfo> {
        let element = self.part(id, element)?;
        let leaves = count.map_or(u64::MAX, |count| count.saturating_mul(element.leaves.max(1).into()));
        let leaves = if leaves > MAX_LEAVES.into() { u32::MAX } else { count? as u32 * element.leaves };
        let size = count.zip(element.size).and_then(|(count, size)| count.checked_mul(size));
        Some(TypeInfo { depth: element.depth + 1, leaves, size, count, is_blob: false, ..element })
    }

    fn measure_struct(&self, id: u32, members: &[u32]) -> Option<TypeInfo> {
        let is_packed = self.decoration(id, Decoration::CPacked).is_some();
        let mut info = TypeInfo { size: Some(0), alignment: 1, largest_scalar: 1, ..TypeInfo::default() };
        let mut weight = 0_u32;
        for &member in members {
            let member = self.part(id, member)?;
            let alignment = if is_packed { 1 } else { member.alignment };
            let natural_offset = info.size.map(|end| end.next_multiple_of(alignment.into()));
            info.members.push(MemberInfo { natural_offset, ..MemberInfo::default() });
            info.size = natural_offset.zip(member.size).map(|(offset, size)| offset + size);
            info.depth = info.depth.max(member.depth + 1);
            info.leaves += member.leaves;
            weight += member.leaves.max(1);
            info.has_blob |= member.has_blob;
            info.has_pointer |= member.has_pointer;
            info.alignment = info.alignment.max(alignment);
            info.largest_scalar = info.largest_scalar.max(member.largest_scalar);
        }
        // Empty members count too, so that walking a value's parts takes few steps.
        info.leaves = if weight > MAX_LEAVES { u32::MAX } else { info.leaves };
        info.size = info.size.map(|end| end.next_multiple_of(info.alignment.into()));
        for inst in self.decorations(id).filter(|inst| inst.is(Op::MemberDecorate)) {
            let Some(member) = info.members.get_mut(inst.word(1) as usize) else { continue };
            match Decoration::from_u32(inst.word(2)) {
                Some(Decoration::Offset) => member.explicit_offset = Some(inst.word(3)),
                Some(Decoration::MatrixStride) => member.matrix_stride = inst.word(3),
                Some(Decoration::RowMajor) => member.is_row_major = true,
                _ => {}
            }
        }
        Some(info)
    }

    #[inline]
    pub(super) fn leaves(&self, id: u32) -> usize {
        self.type_info(id).leaves as usize
    }

    /// The width in bits of a scalar or a pointer.
    #[inline]
    pub(super) fn scalar_width(&self, id: u32) -> Option<u8> {
        self.type_info(id).width
    }

    pub(super) fn is_blob(&self, id: u32) -> bool {
        self.type_info(id).is_blob
    }

    pub(super) fn has_blob(&self, id: u32) -> bool {
        self.type_info(id).has_blob
    }

    pub(super) fn has_pointer(&self, id: u32) -> bool {
        self.type_info(id).has_pointer
    }

    /// The alignment of the type under natural layout.
    pub fn alignment(&self, id: u32) -> u32 {
        self.type_info(id).alignment
    }

    /// The size in bytes of the largest scalar inside the type.
    pub fn largest_scalar(&self, id: u32) -> u32 {
        self.type_info(id).largest_scalar
    }

    /// The `ArrayStride` of an array or a pointer type.
    pub fn array_stride(&self, id: u32) -> Option<u32> {
        self.type_info(id).stride
    }

    /// The layout behind pointers of a storage class.
    pub fn layout(&self, class: Option<StorageClass>) -> Layout {
        use StorageClass::*;
        let is_explicit = match class {
            Some(Uniform | StorageBuffer | PushConstant | PhysicalStorageBuffer) => true,
            Some(Workgroup) => self.has_capability(spirv::Capability::WorkgroupMemoryExplicitLayoutKHR),
            _ => false,
        };
        Layout { is_explicit, ..Layout::default() }
    }

    /// The offset of a struct's member, unless it depends on a specialization constant, and the layout inside it.
    pub fn member_offset(&self, id: u32, index: usize, layout: Layout) -> (Option<u64>, Layout) {
        let member = self.type_info(id).members.get(index).copied().unwrap_or_default();
        match member.explicit_offset.filter(|_| layout.is_explicit) {
            Some(offset) => (
                Some(offset.into()),
                Layout { matrix_stride: member.matrix_stride, is_row_major: member.is_row_major, ..layout },
            ),
            None => (member.natural_offset, layout),
        }
    }

    /// The distance between the elements of a vector, matrix or array, unless it depends on a specialization constant.
    pub fn element_stride(&self, id: u32, layout: Layout) -> Option<u64> {
        let has_stride = layout.matrix_stride != 0;
        match self.type_(id) {
            Type::Vector { .. } if has_stride && layout.is_row_major => Some(layout.matrix_stride.into()),
            Type::Matrix { column, .. } if has_stride && layout.is_row_major => {
                Some(self.largest_scalar(column).into())
            }
            Type::Matrix { .. } if has_stride => Some(layout.matrix_stride.into()),
            Type::Array { .. } if layout.is_explicit && self.array_stride(id).is_some() => {
                self.array_stride(id).map(u64::from)
            }
            Type::Vector { element, .. } | Type::Matrix { column: element, .. } | Type::Array { element, .. } => {
                self.size(element)
            }
            _ => None,
        }
    }

    /// The size of the type under natural layout, padding included.
    pub fn size(&self, id: u32) -> Option<u64> {
        match self.measured(id) {
            None if matches!(self.declared_type(id), Type::Pointer { .. }) => Some((self.pointer_width / 8).into()),
            _ => self.type_info(id).size,
        }
    }

    /// The width in bits of the one IR value that stands for a scalar, an opaque value or a blob.
    #[inline]
    pub(super) fn leaf_width(&self, id: u32) -> u8 {
        self.scalar_width(id).unwrap_or_else(|| match self.declared_type(id) {
            Type::Opaque if self.is_kernel => self.pointer_width,
            shape => self.width_of(shape).unwrap_or(32),
        })
    }

    fn width_of(&self, shape: Type) -> Option<u8> {
        match shape {
            Type::Bool => Some(1),
            Type::Integer(width) | Type::Float(width) => Some(width),
            Type::Pointer { .. } => Some(self.pointer_width),
            _ => None,
        }
    }

    /// The type of the elements of a vector, matrix or array, and how many there are if that is a plain constant.
    pub fn elements(&self, id: u32) -> Option<(u32, Option<u64>)> {
        let info = self.type_info(id);
        match info.shape {
            Type::Vector { element, .. } | Type::Matrix { column: element, .. } | Type::Array { element, .. } => {
                Some((element, info.count))
            }
            _ => None,
        }
    }

    /// Visits the type and the offset of each IR value that stands for a part of the type, in order.
    #[inline]
    pub(super) fn for_each_leaf(&self, id: u32, layout: Layout, offset: u64, visit: &mut impl FnMut(u32, u64)) {
        if self.scalar_width(id).is_some() { visit(id, offset) } else { self.for_each_part(id, layout, offset, visit) }
    }

    fn for_each_part(&self, id: u32, layout: Layout, offset: u64, mut visit: &mut dyn FnMut(u32, u64)) {
        match (self.type_(id), self.elements(id)) {
            _ if self.leaves(id) == 0 => {}
            _ if self.is_blob(id) => visit(id, offset),
            (Type::Struct(members), _) => {
                for (index, &member) in members.iter().enumerate() {
                    let (start, layout) = self.member_offset(id, index, layout);
                    self.for_each_leaf(member, layout, offset.wrapping_add(start.unwrap_or(0)), &mut visit);
                }
            }
            (_, Some((element, Some(count)))) => {
                let stride = self.element_stride(id, layout).unwrap_or(0);
                (0..count).for_each(|index| {
                    self.for_each_leaf(element, layout, offset.wrapping_add(index * stride), &mut visit)
                });
            }
            _ => visit(id, offset),
        }
    }
}
