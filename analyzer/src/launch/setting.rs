//! What is known of one run of one kernel.

use std::ops::Range;

use cranelift_entity::{EntityRef, SecondaryMap};

use super::{Bytes, Target};
use crate::ir::arithmetic::{fused_multiply_add, mask};
use crate::ir::{Builtin, ObjectId, ObjectKind, Op, Scope, Space, SpecId, Value};
use crate::kernel::Kernel;

/// Addresses are made up. Workgroup ones must survive being held in 32 bits, and all are far from each other.
const WORKGROUP_SPACING: u64 = 1 << 22;
const GLOBAL_SPACING: u64 = 1 << 44;
/// Allocations take their addresses from here on, above those of the objects that a kernel declares.
const FIRST_ALLOCATION: u64 = 1 << 62;
const MAX_EVALUATION_DEPTH: u32 = 64;

/// The values that the host supplies, as far as they are known.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    /// As the launch asks for it.
    pub workgroup: Option<[u32; 3]>,
    pub groups: Option<[u64; 3]>,
    /// The size of the launch in invocations, where it is stated so. It need not be a multiple of the workgroup.
    pub global: Option<[u64; 3]>,
    pub global_offset: Option<[u64; 3]>,
    /// How many invocations the last workgroup lacks along each axis.
    pub shortfall: Option<[u32; 3]>,
    /// In one of [`Self::parts`]: the axes along which it has only the short last workgroup.
    pub is_last: [bool; 3],
    pub subgroup: Option<u32>,
    /// Whether no two of the buffers that the host passes overlap.
    pub has_separate_buffers: bool,
    pub specs: SecondaryMap<SpecId, Option<u64>>,
    /// The bytes of each parameter. A pointer holds an address inside one of the allocations.
    pub arguments: SecondaryMap<ObjectId, Bytes>,
    pub allocations: Vec<Allocation>,
    /// For bindings and dynamic shared memory: the allocation, and the offset in it where the object starts.
    pub bound: SecondaryMap<ObjectId, Option<(usize, u64)>>,
}

/// Memory that the host provides.
#[derive(Clone, Debug, Default)]
pub struct Allocation {
    pub address: u64,
    /// In bytes; `None` where nobody has said.
    pub size: Option<u64>,
    pub is_host: bool,
    /// For a local argument: where it starts in the workgroup's block of them.
    pub local_start: Option<u64>,
    /// The parameter that points to it.
    pub parameter: Option<ObjectId>,
    pub content: Bytes,
}

impl Setting {
    /// What the binary and the target state on their own.
    pub fn of_binary(kernel: &Kernel, target: &Target) -> Self {
        let mut setting = Self {
            subgroup: kernel.interface.subgroup_size.or(target.subgroup.filter(|&size| size > 0)),
            ..Self::default()
        };
        setting.workgroup = if kernel.interface.has_workgroup { setting.required_size(kernel) } else { Some([1; 3]) };
        setting
    }

    /// The workgroup size that the binary requires, if this setting decides it.
    pub fn required_size(&self, kernel: &Kernel) -> Option<[u32; 3]> {
        let [x, y, z] = kernel.body.required_size?.map(|side| self.value(kernel, side).map(|side| side as u32));
        Some([x?, y?, z?])
    }

    /// This launch in up to eight parts, each with workgroups of one size. The first has the full ones.
    pub fn parts(&self) -> Vec<Self> {
        let mut parts = vec![self.clone()];
        let Some((shortfall, groups)) = self.shortfall.zip(self.groups) else { return parts };
        for axis in (0..3).filter(|&axis| shortfall[axis] > 0) {
            let mut last = parts.clone();
            last.iter_mut().for_each(|part| part.is_last[axis] = true);
            if groups[axis] == 1 {
                parts.clear();
            }
            parts.extend(last);
        }
        parts
    }

    /// The ids of this part's workgroups along an axis.
    pub fn group_ids(&self, axis: usize) -> Option<Range<u64>> {
        let count = self.groups?[axis];
        Some(match self.shortfall {
            _ if self.is_last[axis] => count - 1..count,
            Some(shortfall) if shortfall[axis] > 0 => 0..count - 1,
            _ => 0..count,
        })
    }

    /// The size of this part's workgroups.
    pub fn local_size(&self) -> Option<[u32; 3]> {
        let mut size = self.workgroup?;
        for axis in (0..3).filter(|&axis| self.is_last[axis]) {
            size[axis] -= self.shortfall?[axis];
        }
        Some(size)
    }

    /// In one of this part's workgroups.
    pub fn invocations(&self) -> Option<u64> {
        self.local_size()?.into_iter().try_fold(1_u64, |product, side| product.checked_mul(side.into()))
    }

    /// Adds an allocation at an address of its own, and returns its index.
    pub fn allocate(&mut self, allocation: Allocation) -> usize {
        let address = FIRST_ALLOCATION
            + (self.allocations.len() as u64 + 1) * GLOBAL_SPACING
            + allocation.local_start.unwrap_or(0);
        self.allocations.push(Allocation { address, ..allocation });
        self.allocations.len() - 1
    }

    /// The index of the allocation that an address is in or near, and the distance from its start.
    pub fn allocation_at(&self, address: u64) -> Option<(usize, i64)> {
        let index = (address.checked_sub(FIRST_ALLOCATION + GLOBAL_SPACING / 2)? / GLOBAL_SPACING) as usize;
        Some((index, address.wrapping_sub(self.allocations.get(index)?.address) as i64))
    }

    /// The allocation behind an object that the host provides, and the offset in it where the object starts.
    pub fn allocation_of(&self, kernel: &Kernel, object: ObjectId) -> Option<(&Allocation, u64)> {
        let (index, offset) = match kernel.body.objects[object].kind {
            _ if self.allocations.is_empty() => return None,
            ObjectKind::Pointee => {
                let (index, offset) = self.allocation_at(self.value(kernel, kernel.body.objects[object].base)?)?;
                (index, offset.try_into().ok()?)
            }
            _ => self.bound[object]?,
        };
        Some((&self.allocations[index], offset))
    }

    /// The offsets from an object's base that are inside it: the first, and the one after the last.
    pub fn extent(&self, kernel: &Kernel, object: ObjectId) -> Option<(i64, i64)> {
        let declared = &kernel.body.objects[object];
        if let Some(size) = declared.size {
            return Some((0, self.value(kernel, size)?.try_into().ok()?));
        }
        if declared.kind == ObjectKind::Pointee && self.value(kernel, declared.base) == Some(0) {
            return Some((0, 0));
        }
        let (allocation, offset) = self.allocation_of(kernel, object)?;
        // A pointer may step back to the start of its allocation; a descriptor's range starts where it is bound.
        let first = if declared.kind == ObjectKind::Pointee { -(offset as i64) } else { 0 };
        Some((first, allocation.size?.checked_sub(offset)?.try_into().ok()?))
    }

    /// The address of a declared object.
    pub fn base_address(kernel: &Kernel, object: ObjectId) -> u64 {
        let spacing = if kernel.body.objects[object].space == Space::Workgroup {
            WORKGROUP_SPACING
        } else {
            GLOBAL_SPACING + WORKGROUP_SPACING
        };
        (object.index() as u64 + 1).wrapping_mul(spacing)
    }

    /// The declared object that an address is in or near.
    pub fn object_at(kernel: &Kernel, address: u64) -> Option<ObjectId> {
        let spacing = if address < GLOBAL_SPACING / 2 { WORKGROUP_SPACING } else { GLOBAL_SPACING + WORKGROUP_SPACING };
        let index = (address.checked_sub(spacing / 2)? / spacing) as usize;
        let object = (index < kernel.body.objects.len()).then(|| ObjectId::new(index))?;
        (kernel.body.objects[object].kind != ObjectKind::Pointee
            && Self::base_address(kernel, object).abs_diff(address) <= spacing / 2)
            .then_some(object)
    }

    /// A value that is the same for the whole launch, if this setting decides it.
    pub fn value(&self, kernel: &Kernel, value: Value) -> Option<u64> {
        kernel.body.constant(value).or_else(|| self.value_within(kernel, value, MAX_EVALUATION_DEPTH, &mut 4096))
    }

    fn value_within(&self, kernel: &Kernel, value: Value, depth: u32, steps: &mut u32) -> Option<u64> {
        let body = &kernel.body;
        let depth = depth.checked_sub(1)?;
        *steps = steps.checked_sub(1).filter(|_| body.insts[value].scope == Scope::Launch)?;
        let mut of = |operand| self.value_within(kernel, operand, depth, steps);
        match body.op(value) {
            Op::Unary(op, a) => op.apply(of(a)?, body.width(a), body.width(value)),
            Op::Binary(op, a, b) => op.apply(of(a)?, of(b)?, body.width(a)),
            Op::Select(condition, yes, no) => {
                of(condition).and_then(|condition| of(if condition != 0 { yes } else { no }))
            }
            Op::FusedMultiplyAdd(a, b, c) => Some(fused_multiply_add(of(a)?, of(b)?, of(c)?, body.width(value))),
            // Only a run may make up where an object lies.
            Op::Base(_) => None,
            _ => self.leaf(kernel, value),
        }
    }

    /// A scalar in an argument or a uniform buffer, if this setting has it.
    pub fn scalar(&self, object: ObjectId, offset: u32, width: u8) -> Option<u64> {
        match self.bound[object] {
            Some((index, start)) => self.allocations[index].content.read(start + u64::from(offset), width),
            None => self.arguments[object].read(offset.into(), width),
        }
    }

    /// A value without operands that is the same for the whole launch, if this setting decides it.
    pub fn leaf(&self, kernel: &Kernel, value: Value) -> Option<u64> {
        let width = kernel.body.width(value);
        let bits = match kernel.body.op(value) {
            Op::Const(bits) => bits,
            Op::Input(object, offset) => self.scalar(object, offset, width)?,
            Op::Spec(spec) => self.specs[spec]?,
            Op::Base(object) => Self::base_address(kernel, object),
            Op::SizeOf(object) => self.extent(kernel, object)?.1 as u64,
            Op::Builtin(builtin) => self.builtin(builtin)?,
            _ => return None,
        };
        Some(bits & mask(width))
    }

    pub fn builtin(&self, builtin: Builtin) -> Option<u64> {
        match builtin {
            Builtin::LocalSize(axis) => Some(self.workgroup?[usize::from(axis)].into()),
            Builtin::GroupCount(axis) => Some(self.groups?[usize::from(axis)]),
            Builtin::ActualLocalSize(axis) => Some(self.shortfall.and(self.local_size())?[usize::from(axis)].into()),
            Builtin::GlobalSize(axis) => {
                let axis = usize::from(axis);
                let whole = || self.shortfall.and(self.groups)?[axis].checked_mul(self.workgroup?[axis].into());
                self.global.map(|global| global[axis]).or_else(whole)
            }
            Builtin::GlobalOffset(axis) => Some(self.global_offset?[usize::from(axis)]),
            Builtin::SubgroupSize => self.subgroup.map(u64::from),
            Builtin::ActualSubgroupSize => {
                let size = u64::from(self.subgroup?);
                let invocations = self.invocations()?;
                (invocations < size || invocations.is_multiple_of(size)).then_some(size.min(invocations))
            }
            Builtin::SubgroupCount => Some(self.invocations()?.div_ceil(self.subgroup?.into())),
            Builtin::LocalId(_) | Builtin::GroupId(_) | Builtin::SubgroupId | Builtin::LaneId => None,
        }
    }
}
