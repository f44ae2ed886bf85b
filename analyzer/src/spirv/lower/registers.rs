//! A function's variables that are only loaded and stored whole. Unoptimised code is mostly those, and they go
//! straight to variables of the IR, which is several times quicker than by way of memory.

use spirv::{Op as SpvOp, StorageClass};

use super::Lowerer;
use super::control::Variables;
use super::pointers::Path;
use crate::spirv::Type;
use crate::spirv::words::Instruction;

impl Lowerer<'_> {
    /// Declares a variable as registers, if it can be.
    pub(super) fn declare_registers(&mut self, inst: Instruction) -> Option<()> {
        let module = self.module;
        let id = inst.word(1);
        let (type_id, initializer) = self.variable_contents(inst);
        let is_plain = |type_id| matches!(module.type_(type_id), Type::Bool | Type::Integer(_) | Type::Float(_));
        let is_fit = match module.type_(type_id) {
            Type::Vector { element, .. } => is_plain(element),
            _ => is_plain(type_id),
        };
        let is_local = inst.is(SpvOp::Variable) && inst.word(2) == StorageClass::Function as u32;
        if !is_fit || !is_local || module.is_address_used(id) {
            return None;
        }
        let registers = Some(self.variables(type_id));
        let nowhere = self.undefined(module.pointer_width);
        self.define_pointer(id, nowhere, Path { registers, is_untracked: true, ..Path::default() });
        if initializer != 0 {
            self.store(id, initializer, &[]);
        }
        Some(())
    }

    /// The registers that a pointer stands for, if any.
    pub(super) fn registers(&mut self, pointer: u32) -> Option<Variables> {
        let path = self.slot(pointer).path.checked_sub(1)?;
        self.paths[path as usize].registers
    }
}
