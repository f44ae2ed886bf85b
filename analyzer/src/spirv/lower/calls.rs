//! Calls: those that are inlined, those to the runtime, and those that cannot be followed.

use smallvec::SmallVec;
use spirv::{BuiltIn, Scope};

use super::{Lowerer, Slot};
use crate::ir::builder::MAX_CALL_DEPTH;
use crate::ir::calls::Reach;
use crate::ir::{BarrierKind, BinaryOp, Fence};
use crate::kernel::Incomplete;
use crate::spirv::Type;
use crate::spirv::runtime::{self, Import};
use crate::spirv::words::Instruction;

const CLK_LOCAL_MEM_FENCE: u64 = 1;

impl Lowerer<'_> {
    pub(super) fn call(&mut self, inst: Instruction) -> Result<(), Incomplete> {
        let function = inst.word(2);
        let arguments = inst.words_from(3);
        if self.module.function_blocks(function).is_empty() {
            self.imported_call(inst);
        } else if self.calls.contains(&function) || self.calls.len() > MAX_CALL_DEPTH {
            self.unfollowed_call(inst, Some(function));
        } else {
            let arguments: SmallVec<[Slot; 8]> = arguments.iter().map(|&id| self.slot(id)).collect();
            let caller = self.builder.enter_call();
            let result = self.inline(function, &arguments)?;
            self.builder.site = caller;
            self.define(inst.word(1), &result);
        }
        Ok(())
    }

    /// `callee` is `None` where it could be any function.
    pub(super) fn unfollowed_call(&mut self, inst: Instruction, callee: Option<u32>) {
        let (reach, private_variables) = self.module.reach(callee);
        let named = if reach.contains(Reach::PRIVATE) { private_variables } else { &[] };
        let passed = self.all_values(inst.words_from(2).iter().chain(named).copied());
        self.builder.unfollowed_call(reach, &passed);
        self.define_foreign(inst, &[]);
    }

    /// A call to a function that the module only declares.
    fn imported_call(&mut self, inst: Instruction) {
        let name = self.module.import_name(inst.word(2));
        let arguments = inst.words_from(3);
        match runtime::classify(&name) {
            Import::Builtin(builtin) => self.builtin_call(inst, builtin),
            Import::Barrier => {
                let flags = arguments.first().and_then(|&flags| self.module.constant(flags));
                let is_local = flags.is_some_and(|flags| flags & CLK_LOCAL_MEM_FENCE != 0);
                self.barrier(Some(Scope::Workgroup), if is_local { Fence::Workgroup } else { Fence::Uncertain });
            }
            Import::Atomic(kind, operation) => {
                let pointer = self.pointer(inst.word(3));
                let sources = self.atomic_access(&pointer, kind, operation, inst.word(0), inst.words_from(4));
                self.define_foreign(inst, &sources);
            }
            Import::Integer(op) => self.binary(inst, arguments, op),
            Import::SaturatingSubtract => self.saturating_subtract(inst, arguments),
            Import::Supplied if arguments.iter().any(|&id| self.points_to_pointer(id)) => {
                self.unfollowed_call(inst, None);
            }
            Import::Supplied => {
                if self.module.leaves(inst.word(0)) == 0 {
                    self.builder.barrier(BarrierKind::Unknown);
                }
                self.unknown_use(inst, arguments, true);
            }
            Import::Undefined => {
                self.interface.undefined_calls.push((name, self.builder.site));
                self.unfollowed_call(inst, None);
            }
        }
    }

    fn points_to_pointer(&self, id: u32) -> bool {
        let module = self.module;
        matches!(module.type_(module.type_of(id)), Type::Pointer { pointee, .. } if module.has_pointer(pointee))
    }

    /// `get_local_id(axis)` and its kin. Past the third axis a size is 1 and an id is 0.
    fn builtin_call(&mut self, inst: Instruction, builtin: BuiltIn) {
        use BuiltIn::*;
        let axis = inst.words_from(3).first().map(|&axis| self.scalar(axis));
        let is_size = matches!(builtin, GlobalSize | WorkgroupSize | EnqueuedWorkgroupSize | NumWorkgroups);
        self.define_each(inst, |this, _, width| {
            let Some(axis) = axis else { return this.builtin(builtin, 0, width) };
            let beyond = this.builder.constant(is_size.into(), width);
            (0..3).fold(beyond, |other, number| {
                let is_it = this.builder.binary_with(BinaryOp::Eq, axis, number as u64);
                let value = this.builtin(builtin, number, width);
                this.builder.select(is_it, value, other)
            })
        });
    }
}
