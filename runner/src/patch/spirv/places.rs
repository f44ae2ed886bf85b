//! Where an access goes: the address of a physical pointer, or the offset that a logical one stands for.

use std::ops::Range;

use kscan_analyzer::spirv::words::Instruction;
use kscan_analyzer::spirv::{Layout, Type};
use spirv::{Op, StorageClass};

use super::emitter::Code;
use crate::patch::checks::{Arithmetic, Checks, Comparison, Emitter, Number, Place};
use crate::watch::{Base, Site};

/// A longer way from a variable to an access is not followed.
const MAX_CHAIN: usize = 256;
/// The numbers of `vloadn` to `vstorea_halfn_r` in the `OpenCL.std` instruction set.
const VECTOR_ACCESSES: Range<u32> = 171..182;

/// What an instruction can name.
pub struct Scope {
    /// The positions of the module's declarations, and of its own function.
    pub globals: Range<u32>,
    pub function: Range<u32>,
    /// The variable that holds the local arguments.
    pub local_block: Option<u32>,
}

pub fn place(code: &mut Code, checks: &Checks, scope: &Scope, inst: Instruction, site: &Site) -> Option<Place> {
    let module = code.module;
    let (pointer, element) = pointer_operand(inst, site)?;
    let Type::Pointer { class: Some(class), .. } = module.type_(module.type_of(pointer)) else { return None };
    if !code.is_kernel && class != StorageClass::PhysicalStorageBuffer {
        return logical_place(code, site, pointer, class);
    }
    let mut address = Number(code.value(Op::ConvertPtrToU, code.number_type, &[pointer]));
    if let Some(element) = element {
        let element = code.widen(element, Op::UConvert);
        let offset = code.apply_with(Arithmetic::Multiply, element, vector_stride(code, inst, pointer)?);
        address = code.apply(Arithmetic::Add, address, offset);
    }
    let bases = checks.bases(code, site, |code, base| {
        let (variable, start) = match base {
            Base::Block(_, start) => (scope.local_block?, start),
            Base::Declared(position) => {
                let variable = module.instruction(position);
                let is_visible = scope.globals.contains(&position) || scope.function.contains(&position);
                (is_visible && code.is_kernel && variable.is(Op::Variable)).then_some((variable.word(1), 0))?
            }
        };
        let base = address_as(code, variable, class);
        Some(code.apply_with(Arithmetic::Add, base, start))
    });
    let length = (inst.is(Op::CopyMemorySized) && !site.has_length).then(|| code.widen(inst.word(2), Op::UConvert));
    Some(Place { address, length, bases, has_other_places: false, indices_fit: None })
}

/// A variable's address, as a pointer of `class` would have it.
fn address_as(code: &mut Code, mut variable: u32, class: StorageClass) -> Number {
    if class == StorageClass::Generic {
        let own = code.module.type_(code.module.type_of(variable));
        let pointee = match own {
            Type::Pointer { class: Some(StorageClass::UniformConstant), .. } => None,
            Type::Pointer { pointee, .. } => Some(pointee),
            _ => code.local_block_type,
        };
        if let Some(pointee) = pointee {
            let generic = code.declared.pointer(class, pointee);
            variable = code.value(Op::PtrCastToGeneric, generic, &[variable]);
        }
    }
    Number(code.value(Op::ConvertPtrToU, code.number_type, &[variable]))
}

/// The pointer that a site goes through, and for a vector load or store the number of vectors after it.
/// An instruction that is not listed, such as a call or an asynchronous copy, is not checked.
fn pointer_operand(inst: Instruction, site: &Site) -> Option<(u32, Option<u32>)> {
    use Op::*;
    let index = match inst.op()? {
        CopyMemory | CopyMemorySized => usize::from(!site.writes),
        ExtInst if VECTOR_ACCESSES.contains(&inst.word(3)) => {
            let offset = 4 + usize::from(site.writes);
            return Some((inst.word(offset + 1), Some(inst.word(offset))));
        }
        Store | AtomicStore | AtomicFlagClear | SubgroupBlockWriteINTEL => 0,
        CooperativeMatrixStoreKHR | CooperativeMatrixStoreNV | CooperativeMatrixStoreTensorNV => 0,
        Load | SubgroupBlockReadINTEL | CooperativeVectorLoadNV => 2,
        CooperativeMatrixLoadKHR | CooperativeMatrixLoadNV | CooperativeMatrixLoadTensorNV => 2,
        AtomicFlagTestAndSet | AtomicFMinEXT | AtomicFMaxEXT | AtomicFAddEXT => 2,
        _ if (AtomicLoad as u16..=AtomicXor as u16).contains(&inst.opcode) => 2,
        _ => return None,
    };
    Some((inst.word(index), None))
}

/// The bytes between the vectors of a `vload` or a `vstore`.
fn vector_stride(code: &Code, inst: Instruction, pointer: u32) -> Option<u64> {
    let module = code.module;
    let Type::Pointer { pointee, .. } = module.type_(module.type_of(pointer)) else { return None };
    let moved = if module.type_(inst.word(0)) == Type::Void { module.type_of(inst.word(4)) } else { inst.word(0) };
    let count = module.elements(moved).and_then(|(_, count)| count).unwrap_or(1);
    // The last three are the aligned forms, in which three elements take the room of four.
    let is_aligned = inst.word(3) >= VECTOR_ACCESSES.end - 3;
    Some(module.size(pointee)? * if is_aligned { count.next_power_of_two() } else { count })
}

fn logical_place(code: &mut Code, site: &Site, pointer: u32, class: StorageClass) -> Option<Place> {
    let module = code.module;
    let mut root = module.definition(pointer);
    let mut chains = Vec::new();
    while matches!(root.op()?, Op::AccessChain | Op::InBoundsAccessChain | Op::CopyObject) && chains.len() < MAX_CHAIN {
        chains.push(root.words_from(3));
        root = module.definition(root.word(2));
    }
    let Type::Pointer { pointee: mut type_id, .. } = module.type_(root.word(0)) else { return None };
    let is_variable = root.is(Op::Variable);
    let is_binding = is_variable && matches!(class, StorageClass::Uniform | StorageClass::StorageBuffer);
    let mut layout = module.layout(Some(class));
    let mut picks_descriptor = is_binding;
    let zero = code.number(0);
    let mut offset = zero;
    let mut indices_fit = code.compare(Comparison::Equal, zero, zero);
    for &index in chains.into_iter().rev().flatten() {
        let step = if let Type::Struct(members) = module.type_(type_id) {
            let member = module.constant(index)? as usize;
            let (start, inner) = module.member_offset(type_id, member, layout);
            (type_id, layout) = (*members.get(member)?, inner);
            start.map(|start| code.number(start)).or_else(|| total_size(code, &members[..member]))?
        } else {
            let (element, _) = module.elements(type_id)?;
            let index = code.widen(index, Op::SConvert);
            if let Some(length) = length(code, type_id) {
                let fits = code.compare(Comparison::Below, index, length);
                indices_fit = code.both(indices_fit, fits);
            }
            let stride = if picks_descriptor { zero } else { stride(code, type_id, layout)? };
            type_id = element;
            code.apply(Arithmetic::Multiply, index, stride)
        };
        (offset, picks_descriptor) = (code.apply(Arithmetic::Add, offset, step), false);
    }
    let base = (is_variable && site.has_object && site.regions.len() == 1).then_some(zero);
    (is_variable || root.is(Op::FunctionParameter)).then(|| Place {
        address: offset,
        length: None,
        bases: vec![base; site.regions.len()],
        has_other_places: base.is_none(),
        indices_fit: Some(indices_fit),
    })
}

/// The number of elements of a vector, a matrix or an array that has one.
fn length(code: &mut Code, type_id: u32) -> Option<Number> {
    match (code.module.elements(type_id)?.1, code.module.type_(type_id)) {
        (Some(count), _) => Some(code.number(count)),
        (_, Type::Array { length: Some(constant), .. }) => Some(code.widen(constant, Op::UConvert)),
        _ => None,
    }
}

fn stride(code: &mut Code, type_id: u32, layout: Layout) -> Option<Number> {
    match code.module.element_stride(type_id, layout) {
        Some(stride) => Some(code.number(stride)),
        None => total_size(code, &[code.module.elements(type_id)?.0]),
    }
}

/// The size of some types back to back, where specialization constants may decide it.
fn total_size(code: &mut Code, types: &[u32]) -> Option<Number> {
    let module = code.module;
    types.iter().try_fold(code.number(0), |total, &type_id| {
        let size = match (module.size(type_id), module.type_(type_id)) {
            (Some(size), _) => code.number(size),
            (_, Type::Struct(members)) => total_size(code, members)?,
            _ => {
                let length = length(code, type_id)?;
                let element = total_size(code, &[module.elements(type_id)?.0])?;
                code.apply(Arithmetic::Multiply, length, element)
            }
        };
        Some(code.apply(Arithmetic::Add, total, size))
    })
}
