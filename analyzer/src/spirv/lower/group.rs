//! Builtins, barriers, and operations across a group.

use spirv::{BuiltIn, MemorySemantics, Op as SpvOp, Scope};

use super::Lowerer;
use crate::ir::{BarrierKind, BinaryOp, Builtin, Fence, Value};
use crate::spirv::words::Instruction;

impl Lowerer<'_> {
    pub(super) fn group(&mut self, op: SpvOp, inst: Instruction) -> Option<()> {
        use SpvOp::*;
        let scope_at = |index| self.module.constant(inst.word(index)).and_then(|scope| Scope::from_u32(scope as u32));
        match op {
            ControlBarrier => {
                let covers = |semantics: u64| semantics & u64::from(MemorySemantics::WORKGROUP_MEMORY.bits()) != 0;
                let fence = match self.module.constant(inst.word(2)).map(covers) {
                    Some(true) => Fence::Workgroup,
                    Some(false) if !self.module.has_memory_barrier => Fence::None,
                    _ => Fence::Uncertain,
                };
                self.barrier(scope_at(0), fence);
            }
            GroupWaitEvents => self.barrier(scope_at(0), Fence::Uncertain),
            ControlBarrierArriveINTEL | ControlBarrierWaitINTEL | MemoryNamedBarrier => {
                self.builder.barrier(BarrierKind::Unknown)
            }
            GroupNonUniformShuffle | GroupNonUniformBroadcast => self.shuffle(inst, 3, None),
            GroupBroadcast if scope_at(2) == Some(Scope::Subgroup) => self.shuffle(inst, 3, None),
            GroupNonUniformShuffleXor => self.shuffle(inst, 3, Some(BinaryOp::Xor)),
            GroupNonUniformShuffleUp => self.shuffle(inst, 3, Some(BinaryOp::Sub)),
            GroupNonUniformShuffleDown => self.shuffle(inst, 3, Some(BinaryOp::Add)),
            SubgroupShuffleINTEL | SubgroupReadInvocationKHR => self.shuffle(inst, 2, None),
            SubgroupShuffleXorINTEL => self.shuffle(inst, 2, Some(BinaryOp::Xor)),
            GroupNonUniformBroadcastFirst => self.componentwise(inst, inst.words_from(3), |this, [value], _| {
                let first = this.builder.foreign(&[], 32);
                this.builder.shuffle(value, first)
            }),
            GroupNonUniformIAdd | GroupNonUniformFAdd | GroupNonUniformIMul | GroupNonUniformFMul
            | GroupNonUniformSMin | GroupNonUniformUMin | GroupNonUniformFMin | GroupNonUniformSMax
            | GroupNonUniformUMax | GroupNonUniformFMax
                if inst.word(3) == spirv::GroupOperation::Reduce as u32 =>
            {
                self.componentwise(inst, inst.words_from(4), |this, [value], width| this.builder.reduce(value, width));
            }
            // Runtimes build these from barriers.
            GroupAll | GroupAny | GroupBroadcast | GroupIAdd | GroupFAdd | GroupFMin | GroupUMin | GroupSMin
            | GroupFMax | GroupUMax | GroupSMax | GroupIMulKHR | GroupFMulKHR | GroupBitwiseAndKHR
            | GroupBitwiseOrKHR | GroupBitwiseXorKHR | GroupLogicalAndKHR | GroupLogicalOrKHR | GroupLogicalXorKHR => {
                self.barrier(scope_at(2), Fence::Uncertain);
                self.unknown(inst);
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn barrier(&mut self, scope: Option<Scope>, fence: Fence) {
        self.builder.barrier(match scope {
            Some(Scope::Workgroup) if self.interface.has_workgroup => BarrierKind::Workgroup { fence },
            Some(Scope::Subgroup) => BarrierKind::Subgroup,
            _ => BarrierKind::Unknown,
        });
    }

    /// The operand after the value names the source lane, or is combined with this lane's id to give it. The
    /// result is undefined where there is no such lane.
    fn shuffle(&mut self, inst: Instruction, value_index: usize, relative: Option<BinaryOp>) {
        let mut lane = self.scalar(inst.word(value_index + 1));
        if let Some(op) = relative {
            let own = self.builder.builtin(Builtin::LaneId, 32);
            lane = self.builder.binary(op, own, lane);
        }
        let lane = self.builder.resize(lane, 32, false);
        let size = self.builder.builtin(Builtin::SubgroupSize, 32);
        self.componentwise(inst, inst.words_from(value_index), |this, [value], _| {
            let shuffled = this.builder.shuffle(value, lane);
            this.builder.provided(shuffled, lane, BinaryOp::ULt, size)
        });
    }

    /// Lowers a load from a builtin variable, or returns `None` if `address` is not in one.
    pub(super) fn load_builtin(&mut self, inst: Instruction, address: Value) -> Option<()> {
        let (object, offset) = self.builder.body.constant_address(address)?;
        let &(_, builtin, component_bytes) = self.builtin_objects.iter().find(|entry| entry.0 == object)?;
        let first = offset as usize / component_bytes as usize;
        self.define_each(inst, |this, index, width| this.builtin(builtin, first.saturating_add(index), width));
        Some(())
    }

    pub(super) fn builtin(&mut self, builtin: BuiltIn, axis: usize, width: u8) -> Value {
        let Ok(axis @ ..3) = u8::try_from(axis) else { return self.builder.foreign(&[], width) };
        // Only OpenCL has an offset, and tells a short workgroup or subgroup its own size.
        let is_opencl = self.module.is_kernel;
        let plain = match builtin {
            BuiltIn::LocalInvocationId => Builtin::LocalId(axis),
            BuiltIn::WorkgroupId => Builtin::GroupId(axis),
            BuiltIn::WorkgroupSize if is_opencl => Builtin::ActualLocalSize(axis),
            BuiltIn::WorkgroupSize | BuiltIn::EnqueuedWorkgroupSize => Builtin::LocalSize(axis),
            BuiltIn::NumWorkgroups => Builtin::GroupCount(axis),
            BuiltIn::GlobalSize => Builtin::GlobalSize(axis),
            BuiltIn::GlobalOffset => Builtin::GlobalOffset(axis),
            BuiltIn::SubgroupSize if is_opencl => Builtin::ActualSubgroupSize,
            BuiltIn::SubgroupSize | BuiltIn::SubgroupMaxSize => Builtin::SubgroupSize,
            BuiltIn::NumSubgroups => Builtin::SubgroupCount,
            BuiltIn::SubgroupId => Builtin::SubgroupId,
            BuiltIn::SubgroupLocalInvocationId => Builtin::LaneId,
            BuiltIn::GlobalInvocationId if is_opencl => {
                let id = self.builder.global_id(axis, width);
                let offset = self.builder.builtin(Builtin::GlobalOffset(axis), width);
                return self.builder.binary(BinaryOp::Add, id, offset);
            }
            BuiltIn::GlobalInvocationId => return self.builder.global_id(axis, width),
            BuiltIn::LocalInvocationIndex => {
                let ids = [0, 1, 2].map(|axis| self.builder.builtin(Builtin::LocalId(axis), width));
                return self.linear(ids, BuiltIn::WorkgroupSize, width);
            }
            BuiltIn::GlobalLinearId => {
                let ids = [0, 1, 2].map(|axis| self.builder.global_id(axis, width));
                return self.linear(ids, BuiltIn::GlobalSize, width);
            }
            BuiltIn::NumEnqueuedSubgroups => return self.enqueued_subgroups(width),
            _ => return self.builder.foreign(&[], width),
        };
        self.builder.builtin(plain, width)
    }

    /// `(z * size.y + y) * size.x + x`.
    fn linear(&mut self, ids: [Value; 3], size: BuiltIn, width: u8) -> Value {
        [1, 0].into_iter().fold(ids[2], |outer, axis| {
            let size = self.builtin(size, axis, width);
            self.builder.multiply_add(outer, size, ids[axis])
        })
    }

    /// How many subgroups a full workgroup has.
    fn enqueued_subgroups(&mut self, width: u8) -> Value {
        let builder = &mut self.builder;
        let [x, y, z] = [0, 1, 2].map(|axis| builder.builtin(Builtin::LocalSize(axis), width));
        let size = builder.builtin(Builtin::SubgroupSize, width);
        let layer = builder.binary(BinaryOp::Mul, x, y);
        let all_but_one = builder.binary_with(BinaryOp::Sub, size, 1);
        let rounded_up = builder.multiply_add(layer, z, all_but_one);
        builder.binary(BinaryOp::UDiv, rounded_up, size)
    }
}
