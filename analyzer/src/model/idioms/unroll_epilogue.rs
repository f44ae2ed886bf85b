//! Unrolled loops whose left-over iterations come last, in pieces.
//!
//! Newer versions of LLVM run a loop of `trips` iterations 16 at a time, then 8 if `trips % 16 >= 8`, then 4, and so on.
//! After the piece of size `c`, the loop has done `c * (trips / c)` of them.

use crate::algebra::{Expr, Interval};
use crate::ir::arithmetic::signed;
use crate::ir::{BinaryOp, Exit, Op, UnaryOp, Value};
use crate::model::choices::Arms;
use crate::model::{Edge, Model, Symbol};

/// No loop is unrolled this many times.
const MAX_PIECE: i64 = 256;

/// A test of whether a piece runs.
#[derive(Clone, Copy)]
struct Piece {
    trips: Value,
    size: i64,
    runs: bool,
}

impl Model<'_> {
    /// A count that was rounded down, and the low bits of it that `value` keeps.
    fn masked_count(&self, value: Value) -> Option<(Value, u64)> {
        let Op::Binary(BinaryOp::And, trips, bits) = self.body.op(value) else { return None };
        let bits = self.body.constant(bits).filter(|&bits| bits < MAX_PIECE as u64)?;
        self.rounded_down.contains(&trips).then_some((trips, bits))
    }

    /// What it means for a test to have the value `truth`, if it asks for one bit of a count that was rounded down.
    fn piece(&self, test: Value, truth: bool) -> Option<Piece> {
        use BinaryOp::*;
        let body = self.body;
        let (test, truth) = self.body.without_negation(test, truth);
        let (trips, size, runs) = match body.op(test) {
            Op::Unary(UnaryOp::Truncate, trips) if self.rounded_down.contains(&trips) => (trips, 1, truth),
            Op::Binary(ULt, left_over, size) => {
                let (trips, bits) = self.masked_count(left_over)?;
                let size = body.constant(size)?;
                (bits.checked_add(1) == size.checked_mul(2)).then_some((trips, size, !truth))?
            }
            Op::Binary(op @ (Eq | Ne), bit, other) => {
                let (trips, size) = self.masked_count(bit)?;
                let other = body.constant(other)?;
                (other == 0 || other == size).then_some((trips, size, ((op == Eq) == truth) == (other != 0)))?
            }
            _ => return None,
        };
        size.is_power_of_two().then_some(Piece { trips, size: size as i64, runs })
    }

    /// How many iterations are done before the pieces that are smaller than `size`.
    fn done_before(&mut self, trips: Symbol, size: i64) -> Option<Expr> {
        self.algebra.quotient(trips.expr, Expr::of(size)).and_then(|count| self.algebra.scale(count, size))
    }

    /// What is not negative inside a piece, or where any iteration is left: how many come after it.
    pub(crate) fn after_piece(&mut self, test: Value, truth: bool) -> Option<Symbol> {
        let (trips, whole, least) = match self.piece(test, truth) {
            Some(Piece { trips, size, runs }) => runs.then_some((trips, 2 * size, size))?,
            None => {
                let Op::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne), left_over, zero) = self.body.op(test) else {
                    return None;
                };
                let (trips, bits) = self.masked_count(left_over).filter(|_| self.body.constant(zero) == Some(0))?;
                ((op == BinaryOp::Ne) == truth && (bits + 1).is_power_of_two()).then_some((
                    trips,
                    bits as i64 + 1,
                    1,
                ))?
            }
        };
        let trips = self.symbol(trips)?;
        let done = self.done_before(trips, whole)?;
        Some(Symbol { expr: self.algebra.sub(trips.expr, done)?.plus(-least)?, ..trips })
    }

    /// Whether there are 16 iterations is asked as `first - end <= -16`, unsigned. This reads it as signed.
    pub(crate) fn by_negated_count(&mut self, test: Value, truth: bool) -> Option<Symbol> {
        let body = self.body;
        let Op::Binary(op @ (BinaryOp::ULt | BinaryOp::ULe), limit, negated) = body.op(test) else { return None };
        let (limit, width) = (signed(body.constant(limit)?, body.width(limit)), body.width(limit));
        if !matches!(body.op(negated), Op::Binary(BinaryOp::Sub, ..)) || !(-MAX_PIECE..0).contains(&limit) {
            return None;
        }
        let negated = self.symbol(negated).filter(|negated| self.is_unlikely_to_wrap(negated.expr, width))?;
        let negated = self.assumed_within(negated, Interval::of_type(width, true))?;
        let count = self.algebra.scale(negated.expr, -1)?;
        let is_negative = self.obligations.provable(count.plus(-1)?);
        let above = negated.expr.plus(-limit - i64::from(op == BinaryOp::ULt))?;
        let expr = if truth { above } else { self.algebra.sub(Expr::of(-1), above)? };
        Some(Symbol { expr, obligation: self.obligations.both(negated.obligation, is_negative) })
    }

    /// A choice between an index that has been through a piece and one that has not, as one expression.
    pub(crate) fn joined_after_piece(&mut self, arms: &Arms) -> Option<Symbol> {
        let [first, second] = arms[..].try_into().ok().filter(|_| !self.rounded_down.is_empty())?;
        [(first, second), (second, first)].into_iter().find_map(|((skipped, edge), (ran, _))| {
            let Piece { trips, size, .. } = self.piece_on(edge).filter(|piece| !piece.runs)?;
            let trips = self.symbol(trips)?;
            let before = self.done_before(trips, 2 * size)?;
            let after = self.done_before(trips, size)?;
            let algebra = &mut self.algebra;
            let moved = algebra.sub(ran, skipped)?;
            let done = algebra.sub(after, before)?;
            let stride = algebra.divide_exactly(moved, Expr::of(size)).filter(|&stride| algebra.is_formula(stride))?;
            Some(Symbol { expr: algebra.add_product(skipped, stride, done)?, ..trips })
        })
    }

    /// The test that alone decides whether a choice takes an edge.
    fn piece_on(&self, edge: Edge) -> Option<Piece> {
        let cfg = &self.kernel.cfg;
        let (from, join) = match edge {
            Edge::When(test, truth) => return self.piece(test, truth),
            Edge::Flow(from, join) => (from, join),
        };
        let Exit::Branch(test, taken, other) = self.body.blocks[from].exit else { return None };
        let [first, second] = *cfg.predecessors(join) else { return None };
        let inside = if taken == join { other } else { taken };
        let end = if first == from { second } else { first };
        if cfg.predecessors(inside) != [from] || !cfg.dominates(inside, end) {
            return None;
        }
        self.piece(test, taken == join)
    }
}
