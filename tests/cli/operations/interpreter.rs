//! The values that the IR of a kernel without branches stands for. It needs nothing but the IR's own arithmetic.

use kscan_analyzer::Kernel;
use kscan_analyzer::ir::arithmetic::{fused_multiply_add, mask};
use kscan_analyzer::ir::{Builtin, Op, Value};

use super::Results;

/// What each store writes in each invocation; `None` where kscan does not say. The one buffer lies at address 0.
pub fn stored_values(kernel: &Kernel, buffer: &[u8], lanes: usize, subgroup: usize) -> Results<Option<u64>> {
    let body = &kernel.body;
    let mut values = Results::new();
    let mut stored = Results::new();
    for (value, inst) in body.insts.iter() {
        let of = |operand: Value, lane: usize| -> Option<u64> { values[operand.as_u32() as usize][lane] };
        let in_lane = |lane: usize| match inst.op {
            Op::Const(bits) => Some(bits),
            Op::Base(_) | Op::Input(..) | Op::Builtin(Builtin::LocalId(1 | 2)) => Some(0),
            Op::Builtin(Builtin::LocalId(0)) => Some(lane as u64),
            Op::Builtin(Builtin::LaneId) => Some((lane % subgroup) as u64),
            Op::Builtin(Builtin::SubgroupSize) => Some(subgroup as u64),
            Op::Unary(op, a) => op.apply(of(a, lane)?, body.width(a), inst.width),
            Op::Binary(op, a, b) => op.apply(of(a, lane)?, of(b, lane)?, body.width(a)),
            Op::Select(condition, yes, no) => of(if of(condition, lane)? != 0 { yes } else { no }, lane),
            Op::FusedMultiplyAdd(a, b, c) => {
                Some(fused_multiply_add(of(a, lane)?, of(b, lane)?, of(c, lane)?, inst.width))
            }
            Op::Shuffle(a, source) => {
                let source = of(source, lane).filter(|&source| source < subgroup as u64)?;
                of(a, lane - lane % subgroup + source as usize)
            }
            Op::Access(access) => of(body.accesses[access].address, lane),
            Op::Read(access, offset) => {
                let bytes = buffer[of(access, lane)? as usize + offset as usize..].first_chunk()?;
                Some(u64::from_le_bytes(*bytes) & mask(inst.width))
            }
            Op::Write(_, _, stored) => of(stored, lane),
            _ => None,
        };
        let results: Vec<_> = (0..lanes).map(in_lane).collect();
        if let Op::Write(..) = body.op(value) {
            stored.push(results.clone());
        }
        values.push(results);
    }
    stored
}
