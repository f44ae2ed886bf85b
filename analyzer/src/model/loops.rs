//! What a loop carries round: counters, values that are halved or doubled, and the rest.

use cranelift_entity::EntityRef;
use smallvec::SmallVec;

use super::values::rank_of;
use super::{Leaf, Model, Obligation, Symbol};
use crate::algebra::{Atom, AtomKind, Expr, Interval, Traits};
use crate::ir::arithmetic::{mask, signed};
use crate::ir::trips::Loop;
use crate::ir::{BinaryOp, BlockId, Op, Scope, UnaryOp, Value};

/// How many instructions are looked at to find a loop's step.
const MAX_STEP_SEARCH: u32 = 256;
/// No loop goes round more often.
const MAX_ITERATIONS: i64 = 1 << 62;

impl<'a> Model<'a> {
    /// The rank of a loop's counter: above all that is defined before the loop, and below all inside it.
    pub(crate) fn counter_rank(&self, header: BlockId) -> u32 {
        rank_of(Value::new(self.body.blocks[header].insts.start as usize)) - 1
    }

    pub(crate) fn phi(&mut self, phi: Value) -> Option<Symbol> {
        let (header, incoming) = self.incoming(phi);
        let (entering, returning) = incoming.split_at(incoming.len() - self.kernel.cfg.latches(header).count());
        let Some(&(next, _)) = returning.first() else { return self.merge(phi, entering) };
        let start = match *entering {
            [(only, _)] => self.symbol(only),
            _ => self.choice(phi, self.counter_rank(header) - 1, entering),
        };
        let mut budget = MAX_STEP_SEARCH;
        let steps: Option<SmallVec<[Symbol; 2]>> =
            returning.iter().map(|&(next, _)| self.step(phi, header, next, &mut budget)).collect();
        if let (Some(start), Some(steps)) = (start, steps)
            && steps.iter().all(|step| *step == steps[0])
        {
            let counter = self.counter(header)?;
            let step = self.reduced(steps[0], self.body.width(phi))?;
            return self.combined(start, step, |algebra, start, step| algebra.add_product(start, step, counter));
        }
        let scaled = start
            .filter(|_| returning.iter().all(|other| other.0 == next))
            .and_then(|start| self.scaled(phi, header, start, next).or_else(|| self.idiomatic_phi(phi, header, start)));
        scaled.or_else(|| self.carried(phi, header))
    }

    /// How many times a loop has gone round.
    pub(crate) fn counter(&mut self, header: BlockId) -> Option<Expr> {
        let kind = AtomKind::Leaf(Leaf::Counter(header));
        let traits = Traits::VARYING | Traits::COUNTER;
        if let Some(known) = self.algebra.known_atom(kind) {
            return Some(known);
        }
        let most = self
            .loop_at(header)
            .tests()
            .into_iter()
            .find_map(|test| self.loop_at(header).counted_out(test))
            .unwrap_or(MAX_ITERATIONS);
        self.algebra.atom(Atom {
            kind,
            range: Interval::new(0, most),
            trailing_zeros: 0,
            traits,
            rank: self.counter_rank(header),
        })
    }

    pub(crate) fn loop_at(&self, header: BlockId) -> Loop<'a> {
        Loop { body: self.body, cfg: &self.kernel.cfg, header }
    }

    /// The counter's value once a loop has ended, if its ends are constants or it runs until the counter lands on one.
    pub(crate) fn final_count(&mut self, header: BlockId) -> Option<Symbol> {
        let (test, stays) = self.loop_at(header).only_test()?;
        if let Some(count) = self.loop_at(header).counted_out((test, stays)) {
            return Some(Expr::of(count).into());
        }
        let Op::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne), a, b) = self.body.op(test) else { return None };
        let a = self.symbol(a).filter(|_| (op == BinaryOp::Ne) == stays)?;
        let b = self.symbol(b)?;
        let difference = self.combined(a, b, |algebra, a, b| algebra.sub(a, b))?;
        let (count, step) = self.landing(header, difference.expr)?;
        // A distance past the range of its type would come to zero early.
        let distance = Symbol { expr: self.algebra.scale(count.expr, step)?, ..count };
        let distance =
            self.assumed_within(distance, Interval::of_type(self.body.width(self.body.operands(test)[0]), false))?;
        Some(Symbol { expr: count.expr, obligation: self.obligations.both(difference.obligation, distance.obligation) })
    }

    /// The count at which `difference` comes to zero without stepping over it, and the size of its steps.
    pub(crate) fn landing(&mut self, header: BlockId, difference: Expr) -> Option<(Symbol, i64)> {
        let counter = self
            .algebra
            .lead(difference)
            .filter(|&lead| self.algebra[lead].kind == AtomKind::Leaf(Leaf::Counter(header)))?;
        let (step, first) = self.algebra.split(difference, counter);
        let (step, first) = (step.as_constant()?.checked_abs()?, self.algebra.scale(first, -step.constant.signum())?);
        let whole =
            self.algebra.without_remainders(first).and_then(|whole| self.algebra.divide_exactly(whole, Expr::of(step)));
        let is_multiple =
            step.unsigned_abs().is_power_of_two() && self.algebra.trailing_zeros(first) >= step.trailing_zeros();
        let count = self
            .algebra
            .divide_exactly(first, Expr::of(step))
            .or(whole)
            .or_else(|| is_multiple.then(|| self.algebra.quotient(first, Expr::of(step)))?)?;
        let starts_before = self.obligations.nonnegative(count);
        let entry = self.guards_of(header);
        Some((Symbol { expr: count, obligation: self.obligations.under(starts_before, entry) }, step))
    }

    /// The amount by which `value` is more than `phi`, if that is the same in every iteration.
    fn step(&mut self, phi: Value, header: BlockId, value: Value, budget: &mut u32) -> Option<Symbol> {
        *budget = budget.checked_sub(1)?;
        match self.body.op(value) {
            _ if value == phi => Some(Symbol::default()),
            _ if value < phi => None,
            Op::Unary(UnaryOp::AsPointer, a) => self.step(phi, header, a, budget),
            Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => {
                let (moving, fixed) = if self.is_invariant(b, header, budget) { (a, b) } else { (b, a) };
                if fixed != b && (op != BinaryOp::Add || !self.is_invariant(a, header, budget)) {
                    return None;
                }
                let step = self.step(phi, header, moving, budget)?;
                let fixed = self.symbol(fixed)?;
                self.combined(step, fixed, |algebra, step, fixed| {
                    algebra.add_scaled(step, fixed, if op == BinaryOp::Add { 1 } else { -1 })
                })
            }
            Op::Phi(list) if self.kernel.cfg.loop_end(self.body.block_of(value)).is_none() => {
                let mut arms = self.body.list(list).iter().filter(|&&arm| self.body.op(arm) != Op::Undefined);
                let first = self.step(phi, header, *arms.next()?, budget)?;
                arms.all(|&arm| self.step(phi, header, arm, budget) == Some(first)).then_some(first)
            }
            // A counter that an inner loop moves a fixed number of times.
            Op::Phi(list) if let [start, next] = *self.body.list(list) => {
                let inner = self.body.block_of(value);
                let count =
                    self.loop_at(inner).counted_out(self.loop_at(inner).only_test().filter(|_| inner > header)?)?;
                let each =
                    self.step(value, inner, next, budget).filter(|_| self.is_invariant_step(value, next, header))?;
                let before = self.step(phi, header, start, budget)?;
                self.combined(before, each, |algebra, before, each| algebra.add_scaled(before, each, count))
            }
            _ => None,
        }
    }

    fn is_invariant(&self, value: Value, header: BlockId, budget: &mut u32) -> bool {
        if self.body.insts[value].scope != Scope::Block || (value.index() as u32) < self.body.blocks[header].insts.start
        {
            return true;
        }
        *budget = budget.saturating_sub(1);
        let is_pure = matches!(self.body.op(value), Op::Unary(..) | Op::Binary(..));
        *budget > 0
            && is_pure
            && self.body.operands(value).into_iter().all(|operand| self.is_invariant(operand, header, budget))
    }

    /// Whether `next` is `phi` and something that the loop at `header` does not change.
    fn is_invariant_step(&self, phi: Value, next: Value, header: BlockId) -> bool {
        let is_fixed = |value| self.is_invariant(value, header, &mut { MAX_STEP_SEARCH });
        matches!(self.body.op(next), Op::Binary(BinaryOp::Add, a, b) if a == phi && is_fixed(b) || b == phi && is_fixed(a))
    }

    /// Whether `value` lies between 0 and `phi` when that does, and if so whether it is read as signed on the way.
    fn shrinks(&self, phi: Value, value: Value, depth: u32) -> Option<bool> {
        use BinaryOp::*;
        let body = self.body;
        let width = self.body.width(phi);
        let depth = depth.checked_sub(1)?;
        // The value that is halved: a signed halving adds the sign bit first, and one that rounds up adds 1.
        let halved = |half| {
            let Op::Binary(op @ (LShr | AShr | UDiv | SDiv), operand, by) = body.op(half) else { return None };
            let is_sign = |addend, of| matches!(body.op(addend), Op::Binary(LShr, same, by) if same == of && body.constant(by) == Some(u64::from(width) - 1));
            let whole = match body.op(operand) {
                Op::Binary(Add, a, b) if body.constant(b) == Some(1) || is_sign(b, a) => a,
                Op::Binary(Add, a, b) if is_sign(a, b) => b,
                _ => operand,
            };
            (signed(body.constant(by)?, width) >= if matches!(op, LShr | AShr) { 1 } else { 2 })
                .then_some((whole, op.is_signed()))
        };
        match body.op(value) {
            _ if value == phi => Some(false),
            _ if let Some((whole, is_signed)) = halved(value) => Some(self.shrinks(phi, whole, depth)? || is_signed),
            Op::Binary(Sub, whole, part) if let Some((same, is_signed)) = halved(part) => {
                Some(self.shrinks(phi, whole, depth).filter(|_| same == whole)? || is_signed)
            }
            Op::Phi(list) if self.kernel.cfg.loop_end(body.block_of(value)).is_none() => body
                .list(list)
                .iter()
                .try_fold(false, |is_signed, &arm| Some(is_signed | self.shrinks(phi, arm, depth)?)),
            Op::Select(_, yes, no) => Some(self.shrinks(phi, yes, depth)? | self.shrinks(phi, no, depth)?),
            _ => None,
        }
    }

    /// The bits that a value can have, where all that a loop does to it is to toggle or mask them.
    fn toggled_bits(&self, phi: Value) -> Option<u64> {
        let body = self.body;
        let mut bits = 0;
        let mut most = u64::MAX;
        let mut web: SmallVec<[Value; 16]> = SmallVec::from_slice(&[phi]);
        for index in 0..MAX_STEP_SEARCH as usize / 4 {
            let Some(&value) = web.get(index) else { return Some(bits).filter(|&bits| bits <= most) };
            let operands = match body.op(value) {
                Op::Phi(_) => body.operands(value),
                Op::Select(_, yes, no) => SmallVec::from_slice(&[yes, no]),
                Op::Binary(BinaryOp::Xor | BinaryOp::Or, a, b) => SmallVec::from_slice(&[a, b]),
                Op::Binary(BinaryOp::And | BinaryOp::URem, _, limit) => {
                    SmallVec::from_slice(&[body.constant(limit).map(|_| limit)?])
                }
                // `1 - x` toggles too, as long as `x` has no other bits.
                Op::Binary(BinaryOp::Sub, ones, x) => {
                    most = most
                        .min(body.constant(ones).filter(|ones| ones.checked_add(1).is_some_and(u64::is_power_of_two))?);
                    SmallVec::from_slice(&[ones, x])
                }
                Op::Const(own) => {
                    bits |= if own == 0 { 0 } else { mask(64 - own.leading_zeros() as u8) };
                    continue;
                }
                Op::Undefined => continue,
                _ => return None,
            };
            for operand in operands {
                web.extend((!web.contains(&operand)).then_some(operand));
            }
        }
        None
    }

    /// A value that is halved or doubled, or the like, in each iteration.
    fn scaled(&mut self, phi: Value, header: BlockId, start: Symbol, next: Value) -> Option<Symbol> {
        use BinaryOp::*;
        let body = self.body;
        let width = self.body.width(phi);
        if let Some(is_signed) = self.shrinks(phi, next, 4) {
            let number = self.interpreted(start, width, is_signed)?;
            return self.is_usually_nonnegative(number.expr).then(|| self.shrinking(phi, start, is_signed))?;
        }
        let Op::Binary(op, operand, by) = body.op(next) else { return None };
        if !matches!(op, Shl | Mul | Add) || operand != phi || start.obligation != Obligation::NONE {
            return None;
        }
        let first = start.expr.as_constant().filter(|&first| first > 0)? as u64;
        let grow = |current: u64| op.apply(current, if by == phi { current } else { body.constant(by)? }, width);
        let last = self
            .loop_at(header)
            .tests()
            .into_iter()
            .find_map(|test| self.last_of_growing([phi, next], header, first, &grow, test))?;
        let range = Interval::new(first, last.max(first + 1));
        let trailing_zeros = first.trailing_zeros() as u8;
        let atom = Atom {
            kind: AtomKind::Leaf(Leaf::Carried { phi, is_signed: false }),
            range,
            trailing_zeros,
            traits: Traits::VARYING | Traits::COUNTER,
            rank: rank_of(phi),
        };
        self.algebra.atom(atom).map(Symbol::from)
    }

    /// A value that stays between 0 and its start.
    pub(crate) fn shrinking(&mut self, phi: Value, start: Symbol, is_signed: bool) -> Option<Symbol> {
        let width = self.body.width(phi);
        let start = self.interpreted(start, width, is_signed)?;
        // Rounding up adds 1 first.
        let limits = Interval::new(0, Interval::of_type(width, is_signed).high - 1);
        let start = self.assumed_within(start, limits)?;
        let range = Interval::new(0, self.algebra.range(start.expr).within(limits).high.max(1));
        self.shrinking.insert(phi, start);
        let traits = self.algebra.traits(start.expr) | Traits::VARYING | Traits::COUNTER;
        let kind = AtomKind::Leaf(Leaf::Carried { phi, is_signed: false });
        Some(Symbol {
            expr: self.algebra.atom(Atom { kind, range, trailing_zeros: 0, traits, rank: rank_of(phi) })?,
            ..start
        })
    }

    /// Runs a growing value against the largest that its limit can be, and gives the last that the phi holds.
    fn last_of_growing(
        &mut self,
        [phi, next]: [Value; 2],
        header: BlockId,
        first: u64,
        grow: &dyn Fn(u64) -> Option<u64>,
        (test, stays): (Value, bool),
    ) -> Option<u64> {
        let (Op::Binary(op, a, b), width) = (self.body.op(test), self.body.width(phi)) else { return None };
        let is_first = a == phi || a == next;
        let (tested, limit) = if is_first { (a, b) } else { (b, a) };
        if tested != phi && tested != next
            || !op.is_comparison()
            || op.is_float()
            || !self.is_invariant(limit, header, &mut { MAX_STEP_SEARCH })
        {
            return None;
        }
        let limit = self.integer(limit, op.is_signed()).filter(|limit| limit.obligation == Obligation::NONE)?;
        // A larger limit must keep the loop going for longer.
        if limit.expr.as_constant().is_none() && (matches!(op, BinaryOp::Eq | BinaryOp::Ne) || is_first != stays) {
            return None;
        }
        let limit = self.algebra.range(limit.expr).high as u64 & mask(width);
        let mut current = first;
        loop {
            let following =
                grow(current).filter(|&following| following > current && current < 1 << (width / 2 + width / 4))?;
            let operand = if tested == phi { current } else { following };
            if (if is_first { op.apply(operand, limit, width) } else { op.apply(limit, operand, width) }? != 0) != stays
            {
                return Some(current);
            }
            current = following;
        }
    }

    /// Whether a loop only moves a value in steps, as it does an index, and does not mix it like a hash or load it.
    fn is_stepped(&self, phi: Value) -> bool {
        use BinaryOp::*;
        let body = self.body;
        let mut web: SmallVec<[Value; 16]> = SmallVec::from_slice(&[phi]);
        for index in 0..MAX_STEP_SEARCH as usize / 4 {
            let Some(&value) = web.get(index) else { return true };
            let operands = match body.op(value) {
                _ if body.insts[value].scope != Scope::Block => continue,
                Op::Select(_, yes, no) => SmallVec::from_slice(&[yes, no]),
                Op::Binary(Mul | Shl, _, by) if value > phi && body.constant(by).is_none_or(|by| by > 16) => {
                    return false;
                }
                Op::Binary(
                    Add | Sub | Mul | Shl | LShr | AShr | UDiv | SDiv | URem | SRem | UMin | UMax | SMin | SMax,
                    ..,
                )
                | Op::Unary(UnaryOp::AsPointer | UnaryOp::ZeroExtend | UnaryOp::SignExtend | UnaryOp::Truncate, _)
                | Op::Phi(_) => body.operands(value),
                _ => return false,
            };
            for operand in operands {
                web.extend((!web.contains(&operand)).then_some(operand));
            }
        }
        false
    }

    /// A value that a loop changes in some other way. It is read as signed if the loop's own test reads numbers so.
    fn carried(&mut self, phi: Value, header: BlockId) -> Option<Symbol> {
        let is_signed_test = |test: Value| matches!(self.body.op(test), Op::Binary(op, ..) if op.is_signed());
        let has_signed_test = |&(test, _): &(Value, bool)| {
            is_signed_test(test)
                || self.body.operands(test).into_iter().any(|part| self.body.width(part) == 1 && is_signed_test(part))
        };
        let is_signed = self.loop_at(header).tests().iter().any(has_signed_test) && self.body.width(phi) > 1;
        let toggled = self.toggled_bits(phi).filter(|&bits| bits < 1 << 16).map(|bits| Interval::new(0, bits.max(1)));
        let base = self.base_of(phi)?;
        let range = toggled.unwrap_or(Interval::of_type(self.body.width(phi), is_signed));
        let traits =
            Traits::VARYING | Traits::COUNTER | if self.is_stepped(phi) { Traits::empty() } else { Traits::FULL_RANGE };
        let atom = self.algebra.atom(Atom {
            kind: AtomKind::Leaf(Leaf::Carried { phi, is_signed }),
            range,
            trailing_zeros: 0,
            traits,
            rank: rank_of(phi),
        })?;
        self.algebra.add(base, atom).map(Symbol::from)
    }
}
