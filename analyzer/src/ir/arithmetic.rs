//! What each operation computes. Constant folding and the evaluator both rest on this file.
//!
//! A value is held in the low bits of a `u64`, with the rest zero. `None` means that the result is undefined.
//!
//! Floats follow IEEE 754, rounding to the nearest. Where a format lets a device be less exact, that is one of the results
//! that it allows. Which NaN an operation gives is left open by all of them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    ZeroExtend,
    SignExtend,
    Truncate,
    /// The same bits, which the producer says are an address.
    AsPointer,
    /// Some of the bits, and it is not known which. It stands before what is not modelled and may drop an operand.
    AnyPart,
    CountOnes,
    ReverseBits,
    LeadingZeros,
    TrailingZeros,
    FloatToFloat,
    FloatToSigned,
    FloatToUnsigned,
    SignedToFloat,
    UnsignedToFloat,
    FloatAbs,
    FloatNegate,
    Floor,
    Ceil,
    RoundToZero,
    RoundToEven,
    SquareRoot,
    /// A subnormal float becomes a zero of the same sign.
    FlushToZero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    UMulHigh,
    SMulHigh,
    UDiv,
    SDiv,
    URem,
    /// The remainder with the sign of the dividend.
    SRem,
    And,
    Or,
    Xor,
    /// Shifts by the width or more shift every bit out.
    Shl,
    LShr,
    AShr,
    UMin,
    UMax,
    SMin,
    SMax,
    /// The first operand's bits, with the second's above them.
    Concat,
    /// The first operand where the second is true, and undefined where it is not.
    Provided,
    /// The same, but that some devices give the first operand anyway. A witness may take it, and a proof may not.
    Portable,
    Eq,
    Ne,
    ULt,
    ULe,
    SLt,
    SLe,
    FAdd,
    FSub,
    FMul,
    FDiv,
    /// Undefined where an operand is not a number, as formats differ on that. Of two zeros, the negative is the less.
    FMin,
    FMax,
    /// Float comparisons are false where an operand is not a number.
    FEq,
    FLt,
    FLe,
}

#[inline]
pub fn mask(width: u8) -> u64 {
    u64::MAX >> (64 - width.clamp(1, 64))
}

#[inline]
pub fn signed(bits: u64, width: u8) -> i64 {
    let unused = 64 - width.clamp(1, 64);
    (bits << unused) as i64 >> unused
}

fn to_float(bits: u64, width: u8) -> f64 {
    if width == 32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

/// Computing in double precision and rounding once is exact for the basic operations on single precision.
fn from_float(number: f64, width: u8) -> u64 {
    if width == 32 { (number as f32).to_bits().into() } else { number.to_bits() }
}

/// Going by way of double precision would round a 64-bit integer twice.
fn from_integer(number: i128, width: u8) -> u64 {
    if width == 32 { (number as f32).to_bits().into() } else { (number as f64).to_bits() }
}

fn whole_part(number: f64) -> Option<i128> {
    number.is_finite().then_some(number as i128)
}

fn is_subnormal(bits: u64, width: u8) -> bool {
    if width == 32 { f32::from_bits(bits as u32).is_subnormal() } else { f64::from_bits(bits).is_subnormal() }
}

/// Two floats, the lesser first, if both are numbers.
fn in_order(a: u64, b: u64, width: u8) -> Option<[u64; 2]> {
    let [x, y] = [a, b].map(|bits| to_float(bits, width));
    x.partial_cmp(&y).map(|_| if x.total_cmp(&y).is_le() { [a, b] } else { [b, a] })
}

impl UnaryOp {
    /// Applies the operation to a value of `from` bits, for a result of `to` bits.
    #[inline]
    pub fn apply(self, bits: u64, from: u8, to: u8) -> Option<u64> {
        let float = || to_float(bits, from);
        let result = match self {
            Self::ZeroExtend | Self::Truncate | Self::AsPointer => bits,
            Self::AnyPart => return None,
            Self::SignExtend => signed(bits, from) as u64,
            Self::ReverseBits => bits.reverse_bits() >> (64 - from.max(1)),
            Self::CountOnes => bits.count_ones().into(),
            Self::LeadingZeros => u64::from(bits.leading_zeros()) - u64::from(64 - from),
            Self::TrailingZeros => bits.trailing_zeros().min(from.into()).into(),
            Self::FloatToFloat => from_float(float(), to),
            // Platforms differ on a number that does not fit.
            Self::FloatToSigned => {
                whole_part(float()).filter(|&whole| whole == signed(whole as u64, to).into())? as u64
            }
            Self::FloatToUnsigned => {
                whole_part(float()).filter(|&whole| (0..=mask(to).into()).contains(&whole))? as u64
            }
            Self::SignedToFloat => from_integer(signed(bits, from).into(), to),
            Self::UnsignedToFloat => from_integer(bits.into(), to),
            Self::FloatAbs => bits & (mask(from) >> 1),
            Self::FloatNegate => bits ^ (1 << (from - 1)),
            Self::Floor => from_float(libm::floor(float()), to),
            Self::Ceil => from_float(libm::ceil(float()), to),
            Self::RoundToZero => from_float(libm::trunc(float()), to),
            Self::RoundToEven => from_float(libm::roundeven(float()), to),
            Self::SquareRoot => from_float(float().sqrt(), to),
            Self::FlushToZero if is_subnormal(bits, from) => bits & !(mask(from) >> 1),
            Self::FlushToZero => bits,
        };
        Some(result & mask(to))
    }

    pub fn takes_float(self) -> bool {
        self.gives_float() && !matches!(self, Self::SignedToFloat | Self::UnsignedToFloat)
            || matches!(self, Self::FloatToSigned | Self::FloatToUnsigned)
    }

    pub fn gives_float(self) -> bool {
        use UnaryOp::*;
        matches!(self, FloatToFloat | SignedToFloat | UnsignedToFloat | FloatAbs | FloatNegate)
            || matches!(self, Floor | Ceil | RoundToZero | RoundToEven | SquareRoot | FlushToZero)
    }
}

impl BinaryOp {
    /// Applies the operation to values whose first has `width` bits.
    #[inline(always)]
    pub fn apply(self, a: u64, b: u64, width: u8) -> Option<u64> {
        let signed_a = signed(a, width);
        let signed_b = signed(b, width);
        let float =
            |operation: fn(f64, f64) -> f64| from_float(operation(to_float(a, width), to_float(b, width)), width);
        let result = match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::UMulHigh => ((u128::from(a) * u128::from(b)) >> width) as u64,
            Self::SMulHigh => ((i128::from(signed_a) * i128::from(signed_b)) >> width) as u64,
            Self::UDiv => a.checked_div(b)?,
            // The quotient does not fit.
            Self::SDiv | Self::SRem if signed_b == -1 && a == !(mask(width) >> 1) & mask(width) => return None,
            Self::SDiv => signed_a.checked_div(signed_b)? as u64,
            Self::URem => a.checked_rem(b)?,
            Self::SRem => signed_a.checked_rem(signed_b)? as u64,
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Shl => a.unbounded_shl(b.min(64) as u32),
            Self::LShr => a.unbounded_shr(b.min(64) as u32),
            Self::AShr => (signed_a >> b.min(63)) as u64,
            Self::UMin => a.min(b),
            Self::UMax => a.max(b),
            Self::SMin => signed_a.min(signed_b) as u64,
            Self::SMax => signed_a.max(signed_b) as u64,
            Self::Concat => return Some(a | b.unbounded_shl(width.into())),
            Self::Provided | Self::Portable => return (b != 0).then_some(a),
            Self::Eq => (a == b).into(),
            Self::Ne => (a != b).into(),
            Self::ULt => (a < b).into(),
            Self::ULe => (a <= b).into(),
            Self::SLt => (signed_a < signed_b).into(),
            Self::SLe => (signed_a <= signed_b).into(),
            Self::FAdd => float(|a, b| a + b),
            Self::FSub => float(|a, b| a - b),
            Self::FMul => float(|a, b| a * b),
            Self::FDiv => float(|a, b| a / b),
            Self::FMin => in_order(a, b, width)?[0],
            Self::FMax => in_order(a, b, width)?[1],
            Self::FEq => (to_float(a, width) == to_float(b, width)).into(),
            Self::FLt => (to_float(a, width) < to_float(b, width)).into(),
            Self::FLe => (to_float(a, width) <= to_float(b, width)).into(),
        };
        Some(result & mask(width))
    }

    pub fn is_comparison(self) -> bool {
        use BinaryOp::*;
        matches!(self, Eq | Ne | ULt | ULe | SLt | SLe | FEq | FLt | FLe)
    }

    pub fn is_float(self) -> bool {
        use BinaryOp::*;
        matches!(self, FAdd | FSub | FMul | FDiv | FMin | FMax | FEq | FLt | FLe)
    }

    pub fn is_signed(self) -> bool {
        use BinaryOp::*;
        matches!(self, SMulHigh | SDiv | SRem | AShr | SMin | SMax | SLt | SLe)
    }

    pub(crate) fn commutes(self) -> bool {
        use BinaryOp::*;
        matches!(self, Add | Mul | UMulHigh | SMulHigh | And | Or | Xor | UMin | UMax | SMin | SMax | Eq | Ne)
    }
}

pub fn fused_multiply_add(a: u64, b: u64, c: u64, width: u8) -> u64 {
    if width == 32 {
        let [a, b, c] = [a, b, c].map(|bits| f32::from_bits(bits as u32));
        libm::fmaf(a, b, c).to_bits().into()
    } else {
        libm::fma(f64::from_bits(a), f64::from_bits(b), f64::from_bits(c)).to_bits()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_wrap_at_their_own_width() {
        assert_eq!(BinaryOp::Sub.apply(0, 1, 16), Some(0xffff));
        assert_eq!(BinaryOp::SRem.apply(0xffff_ffff, 48, 32), Some(0xffff_ffff));
        assert_eq!(BinaryOp::AShr.apply(0x80, 200, 8), Some(0xff));
        assert_eq!(BinaryOp::Shl.apply(1, 32, 32), Some(0));
        assert_eq!(UnaryOp::LeadingZeros.apply(1, 32, 32), Some(31));
    }

    #[test]
    fn undefined_results_are_not_invented() {
        assert_eq!(BinaryOp::UDiv.apply(1, 0, 32), None);
        assert_eq!(BinaryOp::SDiv.apply(0x8000_0000, 0xffff_ffff, 32), None);
        assert_eq!(BinaryOp::SRem.apply(0x80, 0xff, 8), None);
        assert_eq!(BinaryOp::Provided.apply(7, 0, 32), None);
        assert_eq!(BinaryOp::FMin.apply(f64::NAN.to_bits(), 0, 64), None);
        assert_eq!(UnaryOp::FloatToUnsigned.apply((-2f32).to_bits().into(), 32, 32), None);
        assert_eq!(UnaryOp::FloatToSigned.apply(f32::NAN.to_bits().into(), 32, 32), None);
    }
}
