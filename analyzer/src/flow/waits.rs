//! Loops in which an invocation waits for another, as a lock, a flag or a barrier made of atomics has.

use rustc_hash::FxHashSet;

use crate::ir::{AccessId, BarrierKind, BlockId, Op, Value};
use crate::kernel::Kernel;

/// Whether an access follows a wait, with no barrier of the whole workgroup between. The wait may then order it after
/// another invocation's access, in a way that has no model.
pub fn follows_wait(kernel: &Kernel, access: AccessId) -> bool {
    let body = &kernel.body;
    let cfg = &kernel.cfg;
    let access = &body.accesses[access];
    let is_before = |&(barrier, block): &(Value, BlockId)| {
        matches!(body.op(barrier), Op::Barrier(BarrierKind::Workgroup { .. }, _))
            && barrier < access.inst
            && cfg.dominates(block, access.block)
    };
    let phase_start = kernel.barriers().filter(is_before).last().map(|(_, block)| block);
    let may_precede = |header: BlockId| {
        let is_in_phase = |outer| phase_start.is_none_or(|start| outer > start) && cfg.loop_contains(outer, header);
        phase_start.is_none_or(|start| start <= header) && header <= access.block
            || cfg.loops_around(access.block).any(is_in_phase)
    };
    body.blocks.keys().any(|header| cfg.loop_end(header).is_some() && may_precede(header) && is_wait(kernel, header))
}

/// Whether a loop ends on something that it reads anew from memory which others may change.
fn is_wait(kernel: &Kernel, header: BlockId) -> bool {
    let body = &kernel.body;
    let first = body.blocks[header].insts.start;
    let mut pending: Vec<Value> =
        kernel.cfg.loop_exits(body, header).filter_map(|exit| body.blocks[exit].exit.condition()).collect();
    let mut seen = FxHashSet::default();
    while let Some(value) = pending.pop() {
        match body.op(value) {
            _ if value.as_u32() < first || !seen.insert(value) => {}
            Op::Access(access) if body.accesses[access].is_atomic || body.accesses[access].is_volatile => return true,
            Op::Access(_) => {}
            _ => pending.extend(body.operands(value)),
        }
    }
    false
}
