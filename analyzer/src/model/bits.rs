//! Shifts and masks, as the arithmetic that compilers make them from.

use super::values::rank_of;
use super::{Leaf, Model, Obligation, Symbol};
use crate::algebra::{Atom, AtomKind, Expr, Interval, Traits};
use crate::ir::arithmetic::{mask, signed};
use crate::ir::{BinaryOp, Body, ObjectId, Op, Scope, UnaryOp, Value};

/// A mask that reaches this bit is there to clear the low ones, and not to pick a field.
const ROUNDED_BITS: u8 = 20;

/// A mask that reaches this bit only drops top bits that the optimiser knows to be zero.
const SMALL_VALUE_BITS: u8 = 28;

/// The value whose low bits `masked` clears, if it does.
pub(super) fn rounded_down(body: &Body, masked: Value) -> Option<Value> {
    let Op::Binary(BinaryOp::And, value, bits) = body.op(masked) else { return None };
    let bits = body.constant(bits).filter(|bits| bits & 1 == 0 && bits >> (ROUNDED_BITS - 1) != 0)?;
    let is_one_run = (bits >> bits.trailing_zeros()).wrapping_add(1).is_power_of_two();
    is_one_run.then_some(value)
}

impl Model<'_> {
    pub(crate) fn shift(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Symbol> {
        let symbol = self.symbol(a)?;
        let width = self.body.width(a);
        let is_signed = op == BinaryOp::AShr;
        let by = self.integer(b, false)?;
        let Some(count) = by.expr.as_constant().filter(|_| by.obligation == Obligation::NONE) else {
            return self.variable_shift(op, a, b, by);
        };
        let count = u8::try_from(count).ok().filter(|&count| count < width.min(63) || is_signed && count == 63)?;
        if op == BinaryOp::Shl {
            return Some(Symbol { expr: self.algebra.scale(symbol.expr, 1 << count)?, ..symbol });
        }
        // A shift left and back extends a narrower value.
        let zeros = self
            .algebra
            .all_terms(symbol.expr)
            .map(|term| term.coefficient.trailing_zeros() as u8)
            .min()
            .unwrap_or(0)
            .min(width / 2);
        if zeros >= count && zeros == width / 2 {
            let narrow = Symbol { expr: self.algebra.map(symbol.expr, |number| Some(number >> zeros))?, ..symbol };
            let narrow = self
                .reduced(narrow, width - zeros)
                .and_then(|narrow| self.interpreted(narrow, width - zeros, is_signed))?;
            return Some(Symbol { expr: self.algebra.scale(narrow.expr, 1 << (zeros - count))?, ..narrow });
        }
        if let Some(quotient) = self.reciprocal_division(a, count, is_signed) {
            return Some(quotient);
        }
        // The sign bit of a value that is taken to be small, as the lowering of a signed division asks for it.
        let is_signed = is_signed
            || count == width - 1
                && self.is_unlikely_to_wrap(symbol.expr, width)
                && self.algebra.range(symbol.expr).low >= 0;
        let number = self.dividend(a, is_signed)?;
        let bits = self.unsigned_bits(number.expr, width, is_signed);
        Some(Symbol { expr: self.algebra.quotient_within(number.expr, Expr::of(1 << count.min(62)), bits)?, ..number })
            .filter(|quotient| {
                count < 63
                    || quotient.expr.as_constant().is_some()
                    || self.algebra.range(number.expr).magnitude() <= 1 << 62
            })
    }

    /// How many bits a number has, or 0 if it may be negative.
    fn unsigned_bits(&self, number: Expr, width: u8, is_signed: bool) -> u8 {
        if is_signed && self.algebra.range(number).low < 0 { 0 } else { width - u8::from(is_signed) }
    }

    /// `(x * magic) >> (width + count)`, where that equals a division for every `x` that is not negative.
    fn reciprocal_division(&mut self, shifted: Value, count: u8, is_signed: bool) -> Option<Symbol> {
        let body = self.body;
        // A signed multiplier with its top bit set is made up for by adding `x`.
        let (product, added) = match body.op(shifted) {
            Op::Binary(BinaryOp::Add, x, y) => [(x, Some(y)), (y, Some(x))]
                .into_iter()
                .find(|pair| matches!(body.op(pair.0), Op::Binary(BinaryOp::SMulHigh, ..)))?,
            _ => (shifted, None),
        };
        let Op::Binary(op @ (BinaryOp::UMulHigh | BinaryOp::SMulHigh), x, magic) = body.op(product) else {
            return None;
        };
        let magic = body.constant(magic)?;
        let width = body.width(x);
        let is_negative = op.is_signed() && signed(magic, width) < 0;
        if added != is_negative.then_some(x) || !op.is_signed() && is_signed {
            return None;
        }
        self.divided_by_reciprocal(x, magic, count, op.is_signed())
    }

    pub(crate) fn divided_by_reciprocal(&mut self, x: Value, magic: u64, count: u8, is_signed: bool) -> Option<Symbol> {
        let width = self.body.width(x);
        let power = 1_u128.checked_shl((width + count).into())?;
        let bits = width - u8::from(is_signed);
        let divisor = power.checked_div(magic.into())? + 1;
        let number = self.integer(x, is_signed)?;
        let range = self.algebra.range(number.expr);
        let error = divisor.checked_mul(magic.into())? - power;
        let most = range.high.min((1 << bits) - 1) as u128;
        if range.low < 0 || error.checked_mul(most)? >= power {
            return None;
        }
        Some(Symbol {
            expr: self.algebra.quotient_within(number.expr, Expr::of(divisor.try_into().ok()?), bits)?,
            ..number
        })
    }

    /// The upper half of a product.
    pub(crate) fn high_product(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Symbol> {
        let width = self.body.width(a);
        let is_signed = op.is_signed();
        let magic = self.body.constant(b).filter(|&magic| !is_signed || signed(magic, width) > 0);
        magic.and_then(|magic| self.divided_by_reciprocal(a, magic, 0, is_signed)).or_else(|| {
            let x = self.integer(a, is_signed)?;
            let y = self.integer(b, is_signed)?;
            let power = 1_i64.checked_shl(width.into())?;
            self.combined(x, y, |algebra, x, y| {
                algebra.mul(x, y).and_then(|product| algebra.quotient(product, Expr::of(power)))
            })
        })
    }

    /// Compilers divide by a value that starts at 1 and is doubled by shifting out as many bits as it ends in zeros.
    fn divided_by_power(&mut self, dividend: Value, count: Value) -> Option<Symbol> {
        let body = self.body;
        let Op::Unary(UnaryOp::TrailingZeros, power) = body.op(count) else { return None };
        let Op::Phi(list) = body.op(power) else { return None };
        let is_power = |&arm: &Value| match body.op(arm) {
            Op::Const(bits) => bits.is_power_of_two(),
            Op::Binary(BinaryOp::Shl, same, _) => same == power,
            _ => false,
        };
        if !body.list(list).iter().all(is_power) || body.width(power) != body.width(dividend) {
            return None;
        }
        let quotient = self.divide(dividend, power, false, false)?;
        let power = self.integer(power, false)?;
        let is_positive = self.obligations.provable(power.expr.plus(-1)?);
        Some(Symbol { obligation: self.obligations.both(quotient.obligation, is_positive), ..quotient })
    }

    fn variable_shift(&mut self, op: BinaryOp, a: Value, b: Value, by: Symbol) -> Option<Symbol> {
        if op == BinaryOp::LShr
            && let Some(quotient) = self.divided_by_power(a, b)
        {
            return Some(quotient);
        }
        let width = self.body.width(a);
        let counts = self.algebra.range(by.expr);
        let most = if by.obligation == Obligation::NONE { counts.high.min(width.into()) } else { width.into() };
        let power = self.algebra.atom(Atom {
            kind: AtomKind::Leaf(Leaf::PowerOfTwo { exponent: b, most: width }),
            range: Interval::new(1, 1_i128 << most),
            trailing_zeros: 0,
            traits: self.algebra.traits(by.expr)
                | if self.body.insts[b].scope == Scope::Launch {
                    Traits::empty()
                } else {
                    Traits::VARYING | Traits::FULL_RANGE
                },
            rank: if self.body.insts[b].scope == Scope::Launch { 0 } else { rank_of(b) },
        })?;
        let number = if op == BinaryOp::Shl { self.symbol(a)? } else { self.integer(a, op == BinaryOp::AShr)? };
        let expr = if op == BinaryOp::Shl {
            self.algebra.mul(number.expr, power)
        } else {
            self.algebra.quotient_within(
                number.expr,
                power,
                self.unsigned_bits(number.expr, width, op == BinaryOp::AShr),
            )
        };
        Some(Symbol { expr: expr?, ..number })
    }

    pub(crate) fn and(&mut self, value: Value, a: Value, b: Value) -> Option<Symbol> {
        let x = self.symbol(a)?;
        let y = self.symbol(b)?;
        let width = self.body.width(a);
        let (x, y) = if x.expr.as_constant().is_some() { (y, x) } else { (x, y) };
        // A mask of zero leaves nothing, under whatever obligation makes it zero.
        if y.expr == Expr::of(0) {
            return Some(y);
        }
        let Some(bits) =
            y.expr.as_constant().filter(|_| y.obligation == Obligation::NONE).map(|bits| bits as u64 & mask(width))
        else {
            let trailing_zeros = self.algebra.trailing_zeros(x.expr).max(self.algebra.trailing_zeros(y.expr));
            let x = self.interpreted(x, width, false)?;
            let y = self.interpreted(y, width, false)?;
            return self.at_most(value, x, y, trailing_zeros);
        };
        // Bits that are zero anyway may as well be kept, which can make the mask one run.
        let known_zeros = self.algebra.trailing_zeros(x.expr).min(width.into()) as u8;
        let bits =
            if known_zeros > 0 && bits >> known_zeros.min(63) & 1 == 1 { bits | mask(known_zeros) } else { bits };
        let low = bits.trailing_zeros().min(62) as u8;
        let high = (64 - bits.leading_zeros()) as u8;
        if bits == 0 || (bits >> low).count_ones() != u32::from(high.saturating_sub(low)) {
            return self.some_of_bits(value, bits & self.possible_bits_of(x, width), [x.expr; 2]).map(Symbol::from);
        }
        // The run of bits from `low` to `high` is `(x mod 2^high) / 2^low * 2^low`.
        let is_rounding = low > 0 && high >= ROUNDED_BITS;
        let kept = match high {
            _ if high == width => x,
            _ if is_rounding && Interval::of_type(high, false).contains(self.algebra.range(x.expr)) => x,
            _ if high >= SMALL_VALUE_BITS && self.is_unlikely_to_wrap(x.expr, width) => {
                self.reduced(x, high).and_then(|narrow| self.interpreted_as_small(narrow, high))?
            }
            _ => self.remainder(x, Expr::of(1_i64.checked_shl(high.into()).filter(|&power| power > 0)?))?,
        };
        let quotient = self.algebra.quotient(kept.expr, Expr::of(1 << low))?;
        Some(Symbol { expr: self.algebra.scale(quotient, 1 << low)?, ..kept })
    }

    /// An address in `object` whose low bits a mask clears or sets. How far that moves it depends on the base.
    pub(crate) fn rounded_address(&mut self, value: Value, op: BinaryOp, a: Value, object: ObjectId) -> Option<Symbol> {
        let address = self.symbol(a)?;
        let bits = self.body.masked_bits(value)?;
        let step = bits + 1;
        if op == BinaryOp::And && step.is_power_of_two() && self.base_zeros(object) >= step.ilog2() {
            let base = self.symbol(self.body.objects[object].base)?;
            return self.combined(address, base, |algebra, address, base| {
                let offset = algebra.sub(address, base)?;
                let steps = algebra.quotient(offset, Expr::of(step as i64))?;
                algebra.add_scaled(base, steps, step as i64)
            });
        }
        // No host can compute it, so it counts as varying.
        let distance = self.algebra.atom(Atom {
            kind: AtomKind::AtMost(Expr::of(bits as i64), Expr::of(bits as i64), Leaf::Opaque(value)),
            range: Interval::new(0, bits),
            trailing_zeros: 0,
            traits: self.algebra.traits(address.expr) | Traits::VARYING,
            rank: self.algebra.rank(address.expr).max(1),
        })?;
        let sign = if op == BinaryOp::And { -1 } else { 1 };
        Some(Symbol { expr: self.algebra.add_scaled(address.expr, distance, sign)?, ..address })
    }

    /// The low `bits` bits of a value, as an unsigned number.
    fn interpreted_as_small(&mut self, symbol: Symbol, bits: u8) -> Option<Symbol> {
        if self.is_usually_nonnegative(symbol.expr) {
            self.assumed_within(symbol, Interval::of_type(bits, false))
        } else {
            self.interpreted(symbol, bits, false)
        }
    }

    fn at_most(&mut self, value: Value, x: Symbol, y: Symbol, trailing_zeros: u32) -> Option<Symbol> {
        let range = Interval::new(0, self.algebra.range(x.expr).high.min(self.algebra.range(y.expr).high).max(0));
        if self.body.insts[value].scope == Scope::Launch {
            return None;
        }
        self.combined(x, y, |algebra, x, y| {
            algebra.derived(AtomKind::AtMost(x, y, Leaf::Opaque(value)), range, trailing_zeros, [x, y])
        })
    }

    /// `or` and `xor`, which add where no bit is set on both sides.
    pub(crate) fn or(&mut self, value: Value, op: BinaryOp, a: Value, b: Value) -> Option<Symbol> {
        let x = self.symbol(a)?;
        let y = self.symbol(b)?;
        let width = self.body.width(a);
        if op == BinaryOp::Xor && y.expr == Expr::of(-1) {
            return self.combined(y, x, |algebra, minus_one, x| algebra.sub(minus_one, x));
        }
        let [(x, x_bits), (y, y_bits)] = [x, y].map(|symbol| (symbol, self.possible_bits(symbol.expr, width)));
        if x_bits & y_bits == 0 {
            return self.combined(x, y, |algebra, x, y| algebra.add(x, y));
        }
        // Only the bits that the smaller operand can have change, and they may come out as anything.
        let (large, small) = if x_bits < y_bits { (y, x) } else { (x, y) };
        let changed = x_bits.min(y_bits);
        let span = Some(mask(64 - changed.leading_zeros() as u8)).filter(|&span| span < mask(width.min(62)))?;
        let low_bits = (x_bits | y_bits) & span;
        let low = self.some_of_bits(value, low_bits, [large.expr, small.expr])?;
        self.combined(large, small, |algebra, large, _| {
            let high = algebra.quotient(large, Expr::of(span as i64 + 1))?;
            algebra.add_scaled(low, high, span as i64 + 1)
        })
    }

    /// An atom for the part of `value` that lies in `bits`, and that comes from `operands` in a way that is not followed.
    fn some_of_bits(&mut self, value: Value, bits: u64, operands: [Expr; 2]) -> Option<Expr> {
        // The host must be able to compute what is launch-wide, so that is left to the value as a whole.
        let most =
            i64::try_from(bits).ok().filter(|_| operands.iter().any(|&operand| !self.algebra.is_formula(operand)))?;
        let kind = AtomKind::AtMost(Expr::of(most), Expr::of(most), Leaf::Opaque(value));
        self.algebra.derived(kind, Interval::new(0, bits), bits.trailing_zeros(), operands)
    }

    /// The bits that may be set in a value, whether or not its obligation holds.
    fn possible_bits_of(&self, symbol: Symbol, width: u8) -> u64 {
        if symbol.obligation == Obligation::NONE { self.possible_bits(symbol.expr, width) } else { mask(width) }
    }

    /// The bits that may be set in a value.
    fn possible_bits(&self, expr: Expr, width: u8) -> u64 {
        let mut bits = 0;
        let mut may_carry = false;
        for term in self.algebra.all_terms(expr) {
            let range = self.algebra.term_range(term);
            let top = u64::try_from(range.high)
                .ok()
                .filter(|_| range.low >= 0)
                .map_or(u64::MAX, |high| mask(64 - high.leading_zeros() as u8));
            let own = if range.low == range.high {
                range.low as u64
            } else {
                top & u64::MAX.unbounded_shl(self.algebra.term_trailing_zeros(term))
            };
            // From the first bit that two terms share, a carry may set any.
            may_carry |= bits & own != 0;
            bits |= own | (bits & own).wrapping_neg();
        }
        let range = self.algebra.range(expr);
        let top = u64::try_from(range.high)
            .ok()
            .filter(|_| may_carry && range.low >= 0)
            .map_or(u64::MAX, |high| mask(64 - high.leading_zeros() as u8));
        bits & top & mask(width)
    }
}
