//! Operations that both formats have, and that the IR spells in several of its own.

use super::arithmetic::{mask, signed};
use super::builder::Builder;
use super::*;

/// An integer type.
#[derive(Clone, Copy)]
pub(crate) struct Integer {
    pub width: u8,
    pub is_signed: bool,
}

impl Integer {
    fn least(self) -> i128 {
        if self.is_signed { -(1 << (self.width - 1)) } else { 0 }
    }

    fn most(self) -> i128 {
        (1 << (self.width - u8::from(self.is_signed))) - 1
    }
}

impl Builder {
    /// `value` where `a relation b` holds, and undefined elsewhere.
    pub fn provided(&mut self, value: Value, a: Value, relation: BinaryOp, b: Value) -> Value {
        let condition = self.binary(relation, a, b);
        self.binary(BinaryOp::Provided, value, condition)
    }

    /// `value` where `operand`, as an unsigned number, is below `limit`.
    pub fn provided_below(&mut self, value: Value, operand: Value, limit: u64) -> Value {
        if limit > mask(self.body.width(operand)) {
            return value;
        }
        let limit = self.constant_like(limit, operand);
        self.provided(value, operand, BinaryOp::ULt, limit)
    }

    /// The same, where some devices give `value` for any operand.
    pub fn portable_below(&mut self, value: Value, operand: Value, limit: u64) -> Value {
        let condition = self.binary_with(BinaryOp::ULt, operand, limit);
        self.binary(BinaryOp::Portable, value, condition)
    }

    /// `value` where `operand`, as a signed number, is `least` or more.
    pub fn provided_from(&mut self, value: Value, operand: Value, least: i64) -> Value {
        let least = self.constant_like(least as u64, operand);
        self.provided(value, least, BinaryOp::SLe, operand)
    }

    /// `count` bits of `value` from bit `first` on, extended to the same width. Past its top, `value` goes on as an
    /// extension would have it.
    pub fn bit_field(&mut self, value: Value, first: Value, count: Value, is_signed: bool) -> Value {
        use BinaryOp::*;
        let width = self.body.width(value);
        if !is_signed {
            let shifted = self.binary(LShr, value, first);
            let field = self.low_bits(count, width);
            return self.binary(And, shifted, field);
        }
        if let (Some(first @ ..64), Some(count @ 1..=64)) = (self.body.constant(first), self.body.constant(count))
            && first + count <= width.into()
        {
            let shifted = self.binary_with(LShr, value, first);
            let field = self.resize(shifted, count as u8, false);
            return self.resize(field, width, true);
        }
        let shifted = self.binary(AShr, value, first);
        let whole = self.constant_like(width.into(), count);
        let kept = self.binary(UMin, count, whole);
        let spare = self.binary(Sub, whole, kept);
        let at_top = self.binary(Shl, shifted, spare);
        self.binary(AShr, at_top, spare)
    }

    /// `base`, with `count` bits from bit `first` on taken from the low bits of `inserted`.
    pub fn insert_bit_field(&mut self, base: Value, inserted: Value, first: Value, count: Value) -> Value {
        let field = self.low_bits(count, self.body.width(base));
        let new = self.binary(BinaryOp::And, inserted, field);
        let [new, field] = [new, field].map(|bits| self.binary(BinaryOp::Shl, bits, first));
        let outside = self.not(field);
        let kept = self.binary(BinaryOp::And, base, outside);
        self.binary(BinaryOp::Or, kept, new)
    }

    /// A value whose low `count` bits are set.
    pub fn low_bits(&mut self, count: Value, width: u8) -> Value {
        let one = self.constant(1, width);
        let power = self.binary(BinaryOp::Shl, one, count);
        self.binary(BinaryOp::Sub, power, one)
    }

    /// The remainder that is not negative, for a divisor that is not.
    pub fn modulo(&mut self, a: Value, b: Value) -> Value {
        if let Some(power) = self.body.constant(b).filter(|divisor| divisor.is_power_of_two()) {
            return self.binary_with(BinaryOp::And, a, power - 1);
        }
        let remainder = self.binary(BinaryOp::SRem, a, b);
        // This may pass the largest signed number.
        let raised = self.binary(BinaryOp::Add, remainder, b);
        self.binary(BinaryOp::URem, raised, b)
    }

    /// The remainder with the sign of the divisor.
    pub fn floored_remainder(&mut self, a: Value, b: Value) -> Value {
        use BinaryOp::*;
        if self.body.constant(b).is_some_and(|bits| signed(bits, self.body.width(b)) > 0) {
            return self.modulo(a, b);
        }
        let remainder = self.binary(SRem, a, b);
        let negated = self.negate(remainder);
        let is_divisor_negative = self.binary_with(SLt, b, 0);
        let directed = self.select(is_divisor_negative, negated, remainder);
        let has_wrong_sign = self.binary_with(SLt, directed, 0);
        let moved = self.binary(Add, remainder, b);
        self.select(has_wrong_sign, moved, remainder)
    }

    /// The number of type `to` that is nearest to an integer.
    pub fn saturate(&mut self, mut value: Value, is_signed: bool, to: Integer) -> Value {
        let from = Integer { width: self.body.width(value), is_signed };
        if from.least() < to.least() {
            value = self.binary_with(BinaryOp::SMax, value, to.least() as u64);
        }
        if from.most() > to.most() {
            value = self.binary_with(if is_signed { BinaryOp::SMin } else { BinaryOp::UMin }, value, to.most() as u64);
        }
        self.resize(value, to.width, is_signed)
    }

    /// A float without its fraction. It is undefined where that does not fit.
    pub fn float_to_integer(&mut self, value: Value, to: Integer) -> Value {
        self.unary(if to.is_signed { UnaryOp::FloatToSigned } else { UnaryOp::FloatToUnsigned }, value, to.width)
    }

    /// The same, but what does not fit becomes the nearest number that does.
    pub fn saturate_float(&mut self, value: Value, to: Integer) -> Value {
        // The largest integer need not be a float. The power of two after it is one.
        let least = self.float_like(to.least() as f64, value);
        let end = self.float_like((to.most() + 1) as f64, value);
        let last = self.binary_with(BinaryOp::Sub, end, 1);
        let raised = self.binary(BinaryOp::FMax, value, least);
        let clamped = self.binary(BinaryOp::FMin, raised, last);
        let converted = self.float_to_integer(clamped, to);
        let is_too_large = self.binary(BinaryOp::FLe, end, value);
        let most = self.constant(to.most() as u64, to.width);
        self.select(is_too_large, most, converted)
    }

    /// A constant float as wide as `other`.
    pub fn float_like(&mut self, number: f64, other: Value) -> Value {
        let bits = if self.body.width(other) == 32 { (number as f32).to_bits().into() } else { number.to_bits() };
        self.constant_like(bits, other)
    }

    /// Whether two floats are numbers, and differ.
    pub fn floats_differ(&mut self, a: Value, b: Value) -> Value {
        let [below, above] = [(a, b), (b, a)].map(|(a, b)| self.binary(BinaryOp::FLt, a, b));
        self.binary(BinaryOp::Or, below, above)
    }
}
