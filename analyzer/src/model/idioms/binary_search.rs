//! Binary searches as the C++ library writes them: a first element that only moves on by what a count gives up.

use crate::algebra::{Atom, AtomKind, Interval, Traits};
use crate::ir::arithmetic::signed;
use crate::ir::trips::Loop;
use crate::ir::{BinaryOp, BlockId, Op, UnaryOp, Value};
use crate::model::values::rank_of;
use crate::model::{Leaf, Model, Symbol};

const MAX_DEPTH: u32 = 8;

/// Multiples of the first element, the count, half the count rounded down, and 1.
type Combination = [i64; 4];
const FIRST: Combination = [1, 0, 0, 0];
const COUNT: Combination = [0, 1, 0, 0];
const HALF: Combination = [0, 0, 1, 0];

/// One of the ways through an iteration.
struct SearchPath<'a> {
    search: Loop<'a>,
    first: Option<Value>,
    count: Value,
    /// The test or the merge that parts the ways, once one has been met.
    fork: Option<Result<Value, BlockId>>,
    /// Which of the fork's ways this is, and how many it has.
    arm: usize,
    arms: usize,
    is_signed: bool,
}

impl SearchPath<'_> {
    fn next(&mut self, phi: Value) -> Option<Combination> {
        let [_, next] = self.search.body.operands(phi)[..] else { return None };
        self.sum(next, MAX_DEPTH)
    }

    fn sum(&mut self, value: Value, depth: u32) -> Option<Combination> {
        use BinaryOp::*;
        let body = self.search.body;
        let depth = depth.checked_sub(1)?;
        let number = |value| {
            Some(signed(body.constant(value)?, body.width(value))).filter(|number| number.unsigned_abs() < 1 << 16)
        };
        let scaled = |sum: Combination, factor: i64| {
            Some(sum.map(|part| part * factor)).filter(|sum| sum.iter().all(|part| part.abs() < 1 << 24))
        };
        let added = |a: Combination, b: Combination| std::array::from_fn(|index| a[index] + b[index]);
        let mut takes = |fork, arms: &[Value]| {
            self.arms = arms.len();
            (*self.fork.get_or_insert(fork) == fork).then(|| arms[self.arm])
        };
        match body.op(value) {
            _ if Some(value) == self.first => Some(FIRST),
            _ if value == self.count => Some(COUNT),
            Op::Const(_) => Some([0, 0, 0, number(value)?]),
            Op::Unary(UnaryOp::AsPointer, a) => self.sum(a, depth),
            Op::Binary(op @ (LShr | AShr | UDiv | SDiv), count, by) if count == self.count => {
                self.is_signed |= op.is_signed();
                (number(by)? == if matches!(op, LShr | AShr) { 1 } else { 2 }).then_some(HALF)
            }
            Op::Binary(Add, a, b) => Some(added(self.sum(a, depth)?, self.sum(b, depth)?)),
            Op::Binary(Sub, a, b) => Some(added(self.sum(a, depth)?, scaled(self.sum(b, depth)?, -1)?)),
            Op::Binary(Mul, a, b) => scaled(self.sum(a, depth)?, number(b)?),
            Op::Binary(Shl, a, b) => scaled(self.sum(a, depth)?, 1 << number(b).filter(|by| (0..16).contains(by))?),
            Op::Binary(Xor, a, b) if number(b) == Some(-1) => {
                Some(added([0, 0, 0, -1], scaled(self.sum(a, depth)?, -1)?))
            }
            Op::Select(test, yes, no) => takes(Ok(test), &[yes, no]).and_then(|arm| self.sum(arm, depth)),
            Op::Phi(list) if self.search.cfg.loop_end(body.block_of(value)).is_none() => {
                takes(Err(body.block_of(value)), body.list(list)).and_then(|arm| self.sum(arm, depth))
            }
            _ => None,
        }
    }
}

/// What a search does to its count and, if given, to its first element.
struct Search {
    /// How far the first element moves for each unit of the count.
    stride: i64,
    is_signed: bool,
}

/// A way keeps the lower half, or it drops that, with or without the middle element, and moves on by as much.
fn search(search: Loop, first: Option<Value>, count: Value) -> Option<Search> {
    let mut way = SearchPath { search, first, count, fork: None, arm: 0, arms: 1, is_signed: false };
    let mut stride = 0;
    while way.arm < way.arms {
        match (way.next(count)?, first.map_or(Some(FIRST), |first| way.next(first))?) {
            (HALF | [0, 1, -1, 0 | -1], FIRST) => {}
            ([0, 1, -1, middle @ (0 | -1)], [1, 0, step, skip])
                if step > 0 && skip == -middle * step && [0, step].contains(&stride) =>
            {
                stride = step
            }
            _ => return None,
        }
        way.arm += 1;
    }
    Some(Search { stride, is_signed: way.is_signed })
}

impl Model<'_> {
    /// The count of a search, which stays between 0 and its start as long as the loop stops at 0.
    pub(crate) fn searched_count(&mut self, count: Value, header: BlockId, start: Symbol) -> Option<Symbol> {
        let is_signed = search(self.loop_at(header), None, count)?.is_signed;
        let own = self.shrinking(count, start, is_signed)?;
        let latch = self.kernel.cfg.latches(header).next()?;
        let is_left = self.obligations.provable(own.expr.plus(-1)?);
        let goes_on = self.obligations.at_edge(is_left, latch, header);
        Some(Symbol { obligation: self.obligations.both(own.obligation, goes_on), ..own })
    }

    /// The first element of a search, which has moved on by no more than the count has given up.
    pub(crate) fn searched_first(&mut self, first: Value, header: BlockId, start: Symbol) -> Option<Symbol> {
        let body = self.body;
        let own_loop = self.loop_at(header);
        let phis = body.blocks[header].values().filter(|&phi| own_loop.has_phi(phi));
        let mut counts = phis.filter(|&count| count != first && body.width(count) == body.width(first)).take(16);
        let (count, stride) = counts.find_map(|count| {
            Some((count, search(own_loop, Some(first), count).filter(|search| search.stride > 0)?.stride))
        })?;
        let left = self.symbol(count)?;
        let all = *self.shrinking.get(&count)?;
        let given_up = self.combined(all, left, |algebra, all, left| algebra.sub(all, left))?;
        let moved = self.algebra.atom(Atom {
            kind: AtomKind::AtMost(given_up.expr, given_up.expr, Leaf::Opaque(first)),
            range: Interval::new(0, self.algebra.range(left.expr).high),
            trailing_zeros: 0,
            traits: self.algebra.traits(left.expr) | Traits::COUNTER,
            // It goes before whatever is derived from the count.
            rank: rank_of(count) + 1,
        })?;
        self.combined(start, Symbol { expr: moved, ..given_up }, |algebra, start, moved| {
            algebra.add_scaled(start, moved, stride)
        })
    }
}
