//! Shifts, bit fields and the other operations on single bits and bytes.

use super::arithmetic::U32;
use super::{Activation, Lowerer, Step};
use crate::ir::builder::Builder;
use crate::ir::{BinaryOp, UnaryOp, Value};

impl Lowerer<'_> {
    pub(super) fn bitwise(&mut self, activation: &mut Activation, step: Step) -> Option<Value> {
        use BinaryOp::*;
        let main = Some(step.opcode.types[0]).filter(|main| main.is_integer())?;
        match step.opcode.name() {
            b"and" => self.binary(activation, step, And),
            b"or" => self.binary(activation, step, Or),
            b"xor" => self.binary(activation, step, Xor),
            b"popc" => self.unary(activation, step, UnaryOp::CountOnes),
            b"clz" => self.unary(activation, step, UnaryOp::LeadingZeros),
            b"brev" => self.unary(activation, step, UnaryOp::ReverseBits),
            b"bfind" if !main.is_signed() => self.sources(activation, step, [main]).map(|[a]| {
                let zeros = self.builder.unary(UnaryOp::LeadingZeros, a, 32);
                let top = self.builder.constant(u64::from(main.width) - 1, 32);
                let is_zero = self.builder.binary_with(Eq, a, 0);
                let none = self.builder.constant(u64::MAX, 32);
                if step.opcode.has("shiftamt") {
                    self.builder.select(is_zero, none, zeros)
                } else {
                    self.builder.binary(Sub, top, zeros)
                }
            }),
            b"not" => self.sources(activation, step, [main]).map(|[a]| self.builder.not(a)),
            b"cnot" => self.sources(activation, step, [main]).map(|[a]| self.builder.binary_with(Eq, a, 0)),
            b"shl" => self.sources(activation, step, [main, U32]).map(|[a, by]| self.builder.binary(Shl, a, by)),
            b"shr" => self
                .sources(activation, step, [main, U32])
                .map(|[a, by]| self.builder.binary(if main.is_signed() { AShr } else { LShr }, a, by)),
            b"bfe" => {
                let [a, first, count] = self.sources(activation, step, [main, U32, U32])?;
                Some(self.with_field([first, count], |builder, [first, count]| {
                    let field = builder.bit_field(a, first, count, main.is_signed());
                    // ptxas does not keep the sign of a field that starts at a constant past the top.
                    if main.is_signed() { builder.portable_below(field, first, main.width.into()) } else { field }
                }))
            }
            b"bfi" => {
                let [inserted, base, first, count] = self.sources(activation, step, [main, main, U32, U32])?;
                Some(self.with_field([first, count], |builder, [first, count]| {
                    builder.insert_bit_field(base, inserted, first, count)
                }))
            }
            b"bmsk" if step.opcode.has("clamp") => {
                let [first, count] = self.sources(activation, step, [U32; 2])?;
                let field = self.builder.low_bits(count, 32);
                Some(self.builder.binary(Shl, field, first))
            }
            b"shf" => {
                let [low, high, by] = self.sources(activation, step, [U32; 3])?;
                let by = if step.opcode.has("clamp") {
                    self.builder.binary_with(UMin, by, 32)
                } else {
                    self.builder.binary_with(And, by, 31)
                };
                let both = self.builder.binary(Concat, low, high);
                let is_left = step.opcode.has("l");
                let shifted = self.builder.binary(if is_left { Shl } else { LShr }, both, by);
                Some(self.builder.extract(shifted, if is_left { 32 } else { 0 }, 32))
            }
            b"prmt" if step.opcode.modifiers().count() == 1 => {
                self.sources(activation, step, [U32; 3]).and_then(|operands| self.permute(operands))
            }
            b"lop3" => self.sources(activation, step, [U32; 4]).and_then(|[a, b, c, table]| {
                let table = self.builder.body.constant(table)?;
                Some(self.truth_table(&[c, b, a], table))
            }),
            _ => None,
        }
    }

    /// Only the low byte of a field's position and of its length counts. In 64 bits, devices heed the rest too.
    fn with_field(&mut self, limits: [Value; 2], operation: impl Fn(&mut Builder, [Value; 2]) -> Value) -> Value {
        let builder = &mut self.builder;
        let bytes = limits.map(|limit| builder.binary_with(BinaryOp::And, limit, u8::MAX.into()));
        let result = operation(builder, bytes);
        if builder.body.width(result) < 64 {
            return result;
        }
        limits.into_iter().fold(result, |result, limit| builder.provided_below(result, limit, 1 << u8::BITS))
    }

    /// Each digit of the selector picks one of the eight bytes, or spreads its sign.
    fn permute(&mut self, [low, high, selector]: [Value; 3]) -> Option<Value> {
        let selector = self.builder.body.constant(selector)?;
        let bytes = [0, 4, 8, 12].map(|shift| {
            let digit = (selector >> shift & 15) as u8;
            let byte = self.builder.extract(if digit & 4 == 0 { low } else { high }, 8 * (digit & 3), 8);
            if digit & 8 == 0 { byte } else { self.builder.binary_with(BinaryOp::AShr, byte, 7) }
        });
        self.builder.regroup(&bytes, std::iter::once(32)).pop()
    }

    /// The bitwise function of `inputs` whose results are the bits of `table`. The first input changes fastest.
    fn truth_table(&mut self, inputs: &[Value], table: u64) -> Value {
        let Some((&last, rest)) = inputs.split_last() else {
            return self.builder.constant((table & 1).wrapping_neg(), 32);
        };
        let half = 1 << rest.len();
        let low = table & ((1 << half) - 1);
        let high = table >> half & ((1 << half) - 1);
        let clear = self.truth_table(rest, low);
        if low == high {
            return clear;
        }
        let set = self.truth_table(rest, high);
        let set = self.builder.binary(BinaryOp::And, last, set);
        // Where the result with `last` clear implies the one with it set, that half needs no mask.
        let clear = if low & !high == 0 {
            clear
        } else {
            let opposite = self.builder.not(last);
            self.builder.binary(BinaryOp::And, opposite, clear)
        };
        self.builder.binary(BinaryOp::Or, set, clear)
    }
}
