//! The divisions that compilers spell out in other operations.

use super::arithmetic::mask;
use super::builder::Builder;
use super::*;

impl Builder {
    /// `a op b` as a signed quotient or a remainder, if that is what it completes.
    #[inline]
    pub(super) fn spelt_out_division(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        use BinaryOp::*;
        let body = &self.body;
        let width = self.body.width(a);
        match op {
            AShr => {
                let (dividend, count) = body.rounded_toward_zero(a)?;
                (body.constant(b)? == count).then(|| self.binary_with(SDiv, dividend, 1 << count))
            }
            And => {
                let (dividend, count) = body.rounded_toward_zero(a)?;
                if body.constant(b)? != mask(width) - mask(count as u8) {
                    return None;
                }
                let quotient = self.binary_with(SDiv, dividend, 1 << count);
                Some(self.binary_with(Mul, quotient, 1 << count))
            }
            Sub => {
                let Op::Binary(Mul, x, y) = body.op(b) else { return None };
                let remainder = |(quotient, divisor)| match body.op(quotient) {
                    Op::Binary(op @ (UDiv | SDiv), of, by) if (of, by) == (a, divisor) => {
                        Some((if op == UDiv { URem } else { SRem }, by))
                    }
                    _ => None,
                };
                let (op, divisor) = [(x, y), (y, x)].into_iter().find_map(remainder)?;
                Some(self.binary(op, a, divisor))
            }
            _ => None,
        }
    }
}

impl Body {
    /// The `x` and `k` of `x + (x < 0 ? 2^k - 1 : 0)`, which makes a shift by `k` round toward zero.
    fn rounded_toward_zero(&self, sum: Value) -> Option<(Value, u64)> {
        let (Op::Binary(BinaryOp::Add, a, b), width) = (self.op(sum), u64::from(self.width(sum))) else { return None };
        [(a, b), (b, a)].into_iter().find_map(|(x, bias)| {
            let Op::Binary(BinaryOp::LShr, sign, by) = self.op(bias) else { return None };
            let count = width.checked_sub(self.constant(by)?).filter(|count| (1..width - 1).contains(count))?;
            let is_sign = match self.op(sign) {
                _ if sign == x => count == 1,
                Op::Binary(BinaryOp::AShr, of, by) => of == x && (count - 1..width).contains(&self.constant(by)?),
                _ => false,
            };
            is_sign.then_some((x, count))
        })
    }

    /// For a merge of a 64-bit division and a 32-bit one of the same operands: the wide one, and the narrow one's place.
    /// LLVM takes the narrow way where it is right, as that is much quicker on a GPU.
    pub(crate) fn bypassed_division(&self, phi: Value) -> Option<(Value, usize)> {
        use BinaryOp::*;
        let [first, second] = self.operands(phi)[..] else { return None };
        let is_low_half = |narrow, wide| match (self.op(narrow), self.op(wide)) {
            (Op::Unary(UnaryOp::Truncate, whole), _) if whole == wide => true,
            (_, Op::Unary(UnaryOp::ZeroExtend | UnaryOp::SignExtend, half)) => half == narrow,
            (Op::Input(object, offset), whole) => whole == Op::Input(object, offset),
            (own, whole) => matches!(own, Op::Const(_)) && own == whole,
        };
        [(second, first, 0), (first, second, 1)].into_iter().find_map(|(wide, extended, place)| {
            let Op::Unary(UnaryOp::ZeroExtend, narrow) = self.op(extended) else { return None };
            let (Op::Binary(op, a, b), Op::Binary(narrow_op, x, y)) = (self.op(wide), self.op(narrow)) else {
                return None;
            };
            let is_same = matches!((op, narrow_op), (UDiv | SDiv, UDiv) | (URem | SRem, URem));
            (is_same && self.width(narrow) == 32 && is_low_half(x, a) && is_low_half(y, b)).then_some((wide, place))
        })
    }

    /// Whether `value` is below 2^32 wherever `test` is `truth`.
    pub(crate) fn is_narrow_given(&self, value: Value, test: Value, truth: bool) -> bool {
        use BinaryOp::*;
        let (test, truth) = self.without_negation(test, truth);
        let tested = match self.op(test) {
            Op::Binary(op @ (Eq | Ne), high, zero) if (op == Eq) == truth && self.constant(zero) == Some(0) => {
                match self.op(high) {
                    Op::Binary(And, whole, bits) if self.constant(bits) == Some(!mask(32)) => Some(whole),
                    Op::Binary(LShr, whole, by) if self.constant(by) == Some(32) => Some(whole),
                    _ => None,
                }
            }
            _ => None,
        };
        let holds =
            |whole| whole == value || matches!(self.op(whole), Op::Binary(Or, a, b) if a == value || b == value);
        match self.op(value) {
            Op::Const(bits) => bits <= mask(32),
            Op::Unary(UnaryOp::ZeroExtend, half) if self.width(half) <= 32 => true,
            _ => tested.is_some_and(holds),
        }
    }
}
