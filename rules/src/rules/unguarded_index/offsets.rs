//! Tables of offsets. One has an entry more than the things that it delimits, so `i <= n` is its right guard.

use kscan_analyzer::Kernel;
use kscan_analyzer::algebra::Expr;
use kscan_analyzer::ir::{AccessId, BinaryOp, Op, UnaryOp, Value};
use kscan_analyzer::kernel::Scalar;
use kscan_analyzer::model::{Leaf, Model};
use rustc_hash::FxHashSet;

/// In bytes.
const OFFSET_WIDTHS: [u64; 2] = [4, 8];

/// An access behind the guard.
#[derive(Clone, Copy)]
pub struct Entry {
    pub access: AccessId,
    /// In bytes, from the start of its buffer.
    pub position: Expr,
}

/// Whether all that a kernel does with `entries` is what one does with offsets: it writes sums and differences of
/// them, or reads two neighbours as the ends of a range.
pub fn may_be_offsets(model: &Model, entries: &[Entry]) -> bool {
    let body = &model.kernel.body;
    let is_whole_word = |entry: &Entry| {
        let width = body.constant(body.accesses[entry.access].width);
        width.is_some_and(|width| {
            OFFSET_WIDTHS.contains(&width) && model.algebra.content(entry.position) == width as i64
        })
    };
    if !entries.iter().all(is_whole_word) {
        return false;
    }
    let entry_at = |inst| entries.iter().find(|entry| body.accesses[entry.access].inst == inst);
    let mut stored = Vec::new();
    for (value, inst) in body.insts.iter() {
        match inst.op {
            Op::Write(access, _, written) if entry_at(access).is_some() => stored.push(written),
            op if may_take_floats(op) => {
                let is_entry = |operand| matches!(body.op(operand), Op::Read(access, _) if entry_at(access).is_some());
                if body.operands(value).into_iter().any(is_entry) {
                    return false;
                }
            }
            _ => {}
        }
    }
    let Some(summed) = summed_reads(model.kernel, stored) else { return false };
    let has_neighbour = |entry: &Entry| {
        entries.iter().any(|other| {
            body.accesses[other.access].object == body.accesses[entry.access].object
                && other.position.without_constant() == entry.position.without_constant()
                && other.position != entry.position
        })
    };
    let is_explained = |entry: &Entry| {
        let access = &body.accesses[entry.access];
        access.writes() || summed.contains(&access.inst) || has_neighbour(entry)
    };
    summed.iter().all(|&access| entry_at(access).is_some()) && entries.iter().all(is_explained)
}

/// Whether a length can be the number of things that a table delimits. A buffer's own length or an area is not.
pub fn is_count(model: &Model, length: Expr) -> bool {
    matches!(model.leaf(length), Some(Leaf::Given(_)))
}

fn may_take_floats(op: Op) -> bool {
    match op {
        Op::Binary(op, ..) => op.is_float(),
        Op::Unary(op, _) => !is_resize(op),
        Op::FusedMultiplyAdd(..) | Op::Opaque(_) => true,
        _ => false,
    }
}

fn is_resize(op: UnaryOp) -> bool {
    matches!(op, UnaryOp::ZeroExtend | UnaryOp::SignExtend | UnaryOp::Truncate)
}

/// The accesses whose words go into some integer sums. `None` if one of the values is no such sum.
fn summed_reads(kernel: &Kernel, mut pending: Vec<Value>) -> Option<FxHashSet<Value>> {
    let mut visited = FxHashSet::default();
    let mut reads = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if !visited.insert(value) {
            continue;
        }
        match kernel.body.op(value) {
            Op::Const(_) => {}
            Op::Input(object, offset) => {
                if kernel.interface.field(object, offset).is_some_and(|field| matches!(field.scalar, Scalar::Float(_)))
                {
                    return None;
                }
            }
            Op::Read(access, _) => {
                reads.insert(access);
            }
            Op::Unary(op, operand) if is_resize(op) => pending.push(operand),
            Op::Select(_, yes, no) => pending.extend([yes, no]),
            Op::Binary(BinaryOp::Add | BinaryOp::Sub, ..) | Op::Phi(_) => pending.extend(kernel.body.operands(value)),
            _ => return None,
        }
    }
    Some(reads)
}
