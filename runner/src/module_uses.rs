//! What a module uses that its IR may not show, as the front ends leave some instructions opaque.

use kscan_analyzer::ir::{BarrierKind, Builtin, Op};
use kscan_analyzer::spirv::words::{HEADER_WORDS, Instruction};
use kscan_analyzer::{Kernel, Module};
use spirv::Capability;

/// Whether the size of a subgroup can change what a kernel does.
pub fn subgroups(module: &Module, kernel: &Kernel) -> bool {
    group_operations(module) || kernel.body.insts.values().any(|inst| is_about_subgroups(inst.op))
}

pub fn is_about_subgroups(op: Op) -> bool {
    use Builtin::*;
    match op {
        Op::Builtin(builtin) => {
            matches!(builtin, SubgroupSize | ActualSubgroupSize | SubgroupCount | SubgroupId | LaneId)
        }
        _ => matches!(op, Op::Shuffle(..) | Op::Reduce(_) | Op::Barrier(BarrierKind::Subgroup, _)),
    }
}

pub fn group_operations(module: &Module) -> bool {
    use Capability::*;
    const OF_GROUPS: [Capability; 16] = [
        Groups,
        GroupNonUniform,
        GroupNonUniformVote,
        GroupNonUniformArithmetic,
        GroupNonUniformBallot,
        GroupNonUniformShuffle,
        GroupNonUniformShuffleRelative,
        GroupNonUniformClustered,
        GroupNonUniformQuad,
        GroupNonUniformRotateKHR,
        SubgroupBallotKHR,
        SubgroupVoteKHR,
        SubgroupShuffleINTEL,
        SubgroupBufferBlockIOINTEL,
        CooperativeMatrixKHR,
        CooperativeMatrixNV,
    ];
    match module {
        Module::Spirv(module) => OF_GROUPS.into_iter().any(|capability| module.has_capability(capability)),
        Module::Ptx(_) => true,
    }
}

pub fn images(module: &Module) -> bool {
    let Module::Spirv(module) = module else { return false };
    Instruction::all_from(module.words(), HEADER_WORDS as u32).any(|inst| inst.is(spirv::Op::TypeImage))
}
