//! How often loops go round, where constants alone decide that.

use cranelift_entity::EntityRef;
use smallvec::SmallVec;

use super::arithmetic::mask;
use super::cfg::Cfg;
use super::*;

/// A loop with constant ends is counted out up to here.
const MAX_COUNTED: i64 = 1024;
/// The loops that are written out are those over the axes of a grid: so many rounds of so many instructions.
const MAX_UNROLLED_ROUNDS: i64 = 3;
const MAX_UNROLLED_INSTRUCTIONS: u32 = 48;

/// A condition, and the value of it that stays in the loop.
pub(crate) type Test = (Value, bool);

#[derive(Clone, Copy)]
pub(crate) struct Loop<'a> {
    pub body: &'a Body,
    pub cfg: &'a Cfg,
    pub header: BlockId,
}

impl Loop<'_> {
    /// The tests that every iteration passes to reach the next.
    pub fn tests(self) -> SmallVec<[Test; 2]> {
        let Self { body, cfg, header } = self;
        let always_passed =
            cfg.loop_exits(body, header).filter(|&block| cfg.latches(header).all(|latch| cfg.dominates(block, latch)));
        always_passed.filter_map(|block| self.test_in(block)).collect()
    }

    /// The test of a block that ends in a branch out of the loop.
    pub fn test_in(self, block: BlockId) -> Option<Test> {
        let Exit::Branch(condition, taken, other) = self.body.blocks[block].exit else { return None };
        let stays = self.cfg.loop_contains(self.header, taken);
        (stays != self.cfg.loop_contains(self.header, other)).then(|| self.body.without_negation(condition, stays))
    }

    /// The only test that ends the loop, if every iteration passes it.
    pub fn only_test(self) -> Option<Test> {
        self.tests().first().copied().filter(|_| self.cfg.loop_exits(self.body, self.header).count() == 1)
    }

    pub fn has_phi(self, value: Value) -> bool {
        matches!(self.body.op(value), Op::Phi(_)) && self.body.blocks[self.header].insts.contains(&value.as_u32())
    }

    /// The value of a flag in the first iteration, if it has the other in all later ones.
    pub fn first_iteration_flag(self, phi: Value) -> Option<bool> {
        let body = self.body;
        let [first, later] = body.operands(phi)[..] else { return None };
        let first = body.constant(first)?;
        (body.constant(later)? != first && body.width(phi) == 1).then_some(first != 0)
    }

    /// How many times the loop has gone round when a test of constants ends it.
    pub fn counted_out(self, (test, stays): Test) -> Option<i64> {
        let body = self.body;
        if self.has_phi(test) {
            return self.first_iteration_flag(test).map(|first| i64::from(first == stays));
        }
        let plus_constant = |value| match body.op(value) {
            Op::Binary(BinaryOp::Add, inner, constant) if let Some(bits) = body.constant(constant) => (inner, bits),
            _ => (value, 0),
        };
        // The first value and the step of one side of the test.
        let progression = |side| {
            let (phi, ahead) = plus_constant(side);
            body.constant(side).map(|bits| (bits, 0)).or_else(|| {
                let [start, next] = body.operands(self.has_phi(phi).then_some(phi)?)[..] else { return None };
                let (stepped, step) = plus_constant(next);
                (stepped == phi).then_some((body.constant(start)?.wrapping_add(ahead), step))
            })
        };
        let Op::Binary(op, a, b) = body.op(test) else { return None };
        let sides = [progression(a)?, progression(b)?];
        let width = body.width(a);
        (0..=MAX_COUNTED).find(|&count| {
            let [a, b] = sides.map(|(first, step)| first.wrapping_add(step.wrapping_mul(count as u64)) & mask(width));
            op.apply(a, b, width) != Some(stays.into())
        })
    }

    /// The rounds of a short straight loop that only computes, or moves private memory. SYCL's ids and ranges are
    /// arrays that such loops walk, and they stay in memory unless those are written out.
    fn rounds_to_unroll(self) -> Option<u8> {
        let Self { body, cfg, header } = self;
        let last = cfg.loop_end(header)?;
        let insts = body.blocks[header].insts.start..body.blocks[last].insts.end;
        let is_private = |mut address| loop {
            match body.op(address) {
                Op::Base(object) => return matches!(body.objects[object].space, Space::Private | Space::Argument),
                Op::Binary(BinaryOp::Add, base, _) | Op::Unary(UnaryOp::AsPointer, base) => address = base,
                _ => return false,
            }
        };
        let is_local = |value| match body.op(value) {
            Op::Access(access) => is_private(body.accesses[access].address),
            Op::Barrier(..) | Op::Effect(_) | Op::Shuffle(..) | Op::Reduce(_) => false,
            _ => true,
        };
        let is_straight = (header.index() + 1..=last.index())
            .all(|block| cfg.predecessors(BlockId::new(block)) == [BlockId::new(block - 1)]);
        if insts.len() as u32 > MAX_UNROLLED_INSTRUCTIONS
            || !is_straight
            || !matches!(*cfg.predecessors(header), [before, latch] if before < header && latch == last)
            || !insts.map(Value::from_u32).all(is_local)
        {
            return None;
        }
        self.counted_out(self.only_test()?).filter(|&rounds| rounds <= MAX_UNROLLED_ROUNDS).map(|rounds| rounds as u8)
    }
}

/// The headers of the loops that are better written out, in order, each with how often it goes round.
pub(crate) fn to_unroll(body: &Body, cfg: &Cfg) -> Vec<(BlockId, u8)> {
    body.blocks.keys().filter_map(|header| Some((header, Loop { body, cfg, header }.rounds_to_unroll()?))).collect()
}
