//! Building, taking apart and recasting values.

use spirv::Op as SpvOp;

use super::{Leaves, Lowerer};
use crate::ir::{BinaryOp, UnaryOp};
use crate::spirv::Type;
use crate::spirv::words::Instruction;

impl Lowerer<'_> {
    pub(super) fn composite(&mut self, op: SpvOp, inst: Instruction) -> Option<()> {
        let module = self.module;
        match op {
            SpvOp::CopyObject
            | SpvOp::CopyLogical
            | SpvOp::ExpectKHR
            | SpvOp::PtrCastToGeneric
            | SpvOp::GenericCastToPtr => {
                let slot = self.slot(inst.word(2));
                self.alias(inst.word(1), slot);
            }
            SpvOp::Bitcast | SpvOp::ConvertUToPtr | SpvOp::GenericCastToPtrExplicit => {
                let operand = self.values(inst.word(2));
                let widths = self.widths(inst.word(0));
                let is_pointer = |type_id| matches!(module.type_(type_id), Type::Pointer { .. });
                let mut values = if operand.len() == widths.len() {
                    operand
                } else {
                    self.builder.regroup(&operand, widths.iter().copied())
                };
                for (value, &width) in values.iter_mut().zip(&widths) {
                    *value = self.builder.resize(*value, width, false);
                    if is_pointer(inst.word(0)) && !is_pointer(module.type_of(inst.word(2))) {
                        *value = self.builder.unary(UnaryOp::AsPointer, *value, width);
                    }
                }
                self.define(inst.word(1), &values);
            }
            SpvOp::Undef => self.define_each(inst, |this, _, width| this.undefined(width)),
            SpvOp::CompositeConstruct => self.construct(inst),
            SpvOp::CompositeExtract => {
                let whole = self.values(inst.word(2));
                match self
                    .leaf_range(module.type_of(inst.word(2)), inst.words_from(3))
                    .and_then(|range| whole.get(range))
                {
                    Some(part) => self.define(inst.word(1), part),
                    None => self.define_opaque(inst, &whole),
                }
            }
            SpvOp::CompositeInsert => {
                let part = self.values(inst.word(2));
                let mut whole = self.values(inst.word(3));
                match self.leaf_range(inst.word(0), inst.words_from(4)).and_then(|range| whole.get_mut(range)) {
                    Some(place) if place.len() == part.len() => {
                        place.copy_from_slice(&part);
                        self.define(inst.word(1), &whole);
                    }
                    _ => self.define_opaque(inst, &[&part[..], &whole[..]].concat()),
                }
            }
            SpvOp::VectorShuffle => {
                let both = self.all_values([inst.word(2), inst.word(3)]);
                self.define_each(inst, |this, index, width| {
                    both.get(inst.word(4 + index) as usize).copied().unwrap_or_else(|| this.undefined(width))
                });
            }
            SpvOp::VectorExtractDynamic => {
                let components = self.values(inst.word(2));
                let index = self.scalar(inst.word(3));
                let mut chosen = *components.first()?;
                for (position, &component) in components.iter().enumerate().skip(1) {
                    let is_it = self.builder.binary_with(BinaryOp::Eq, index, position as u64);
                    chosen = self.builder.select(is_it, component, chosen);
                }
                let chosen = self.builder.provided_below(chosen, index, components.len() as u64);
                self.define(inst.word(1), &[chosen]);
            }
            SpvOp::VectorInsertDynamic => self.define_each(inst, |this, position, _| {
                let old = this.component(inst.word(2), position);
                let new = this.scalar(inst.word(3));
                let index = this.scalar(inst.word(4));
                let is_it = this.builder.binary_with(BinaryOp::Eq, index, position as u64);
                let component = this.builder.select(is_it, new, old);
                this.builder.provided_below(component, index, module.leaves(inst.word(0)) as u64)
            }),
            _ => return None,
        }
        Some(())
    }

    /// A composite from the constituents that `inst` lists.
    pub(super) fn construct(&mut self, inst: Instruction) {
        let module = self.module;
        let type_id = inst.word(0);
        let is_whole = module.is_blob(type_id) || module.type_(type_id) == Type::Opaque;
        // A constant table can have thousands of entries, and nothing needs them one by one.
        if is_whole && !inst.is(SpvOp::CompositeConstruct) {
            let unknown = self.builder.unknown_constant(32);
            return self.define(inst.word(1), &[unknown]);
        }
        let parts: Leaves = inst.words_from(2).iter().flat_map(|&id| self.values(id)).collect();
        if !is_whole && parts.len() == module.leaves(type_id) {
            self.define(inst.word(1), &parts)
        } else {
            self.define_opaque(inst, &parts)
        }
    }

    /// Which scalars of a composite the literal `indices` select, unless the way leads into a blob.
    fn leaf_range(&self, mut type_id: u32, indices: &[u32]) -> Option<std::ops::Range<usize>> {
        let module = self.module;
        let mut first = 0;
        for &index in indices {
            if module.is_blob(type_id) {
                return None;
            }
            if let Type::Struct(members) = module.type_(type_id) {
                type_id = *members.get(index as usize)?;
                first += members[..index as usize].iter().map(|&member| module.leaves(member)).sum::<usize>();
            } else {
                type_id = module.elements(type_id)?.0;
                first += index as usize * module.leaves(type_id);
            }
        }
        Some(first..first + module.leaves(type_id))
    }
}
