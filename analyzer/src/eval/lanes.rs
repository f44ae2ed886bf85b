//! The value of one instruction in every invocation of a workgroup, and sets of invocations.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};
use std::rc::Rc;

use crate::ir::arithmetic::{mask, signed};
use crate::ir::{BinaryOp, UnaryOp};

/// The most invocations in a workgroup that is evaluated.
pub const MAX_LANES: usize = 1024;

/// A set of invocations, by their linear local id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Mask([u64; MAX_LANES / 64]);

#[derive(Clone, Debug, Default)]
pub(super) enum Cell {
    #[default]
    Unknown,
    Uniform(u64),
    /// `scale * lanes[i] + plus`, cut to the value's width. Most addresses share their lanes with others.
    Varying {
        lanes: Rc<Lanes>,
        scale: i64,
        plus: u64,
    },
}

#[derive(Debug)]
pub(super) struct Lanes {
    values: Vec<u64>,
    least: u64,
    most: u64,
    /// The bits in which some lanes differ.
    changing: u64,
}

impl Mask {
    pub fn from_fn(count: usize, mut is_in: impl FnMut(usize) -> bool) -> Self {
        let mut set = Self::default();
        for (index, word) in set.0.iter_mut().enumerate().take(count.div_ceil(64)) {
            *word =
                (0..(count - 64 * index).min(64)).fold(0, |word, bit| word | u64::from(is_in(64 * index + bit)) << bit);
        }
        set
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |all, word| all | word) == 0
    }

    pub fn contains(&self, lane: usize) -> bool {
        self.0[lane / 64] >> (lane % 64) & 1 == 1
    }

    pub fn insert(&mut self, lane: usize) {
        self.0[lane / 64] |= 1 << (lane % 64);
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    /// One word that is likely to differ from that of any other mask.
    pub fn digest(&self) -> u64 {
        self.0.iter().fold(0, |all, word| all.wrapping_add(*word))
    }

    pub fn first(&self) -> Option<usize> {
        self.lanes().next()
    }

    pub fn lanes(&self) -> Members<'_> {
        Members { words: &self.0, index: 0, word: self.0[0] }
    }
}

/// The lanes of a mask, in order.
pub(super) struct Members<'a> {
    words: &'a [u64; MAX_LANES / 64],
    index: usize,
    /// What is left of the word at `index`.
    word: u64,
}

impl Iterator for Members<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.word == 0 {
            self.index += 1;
            self.word = *self.words.get(self.index)?;
        }
        let lane = 64 * self.index + self.word.trailing_zeros() as usize;
        self.word &= self.word - 1;
        Some(lane)
    }
}

impl BitOr for Mask {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] | other.0[index]))
    }
}

impl BitOrAssign for Mask {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl BitAnd for Mask {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] & other.0[index]))
    }
}

impl Sub for Mask {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] & !other.0[index]))
    }
}

impl Cell {
    pub fn from_values(values: Vec<u64>) -> Self {
        let first = values.first().copied().unwrap_or(0);
        let changing = values.iter().fold(0, |bits, value| bits | value ^ first);
        if changing == 0 {
            return Self::Uniform(first);
        }
        // Most values differ only in their low bits, and narrow numbers are compared many at a time.
        let (least, most) = if changing >> 15 == 0 {
            let low = |value: &u64| (value & 0x7fff) as i16;
            let ends = values.iter().map(low).fold((i16::MAX, 0), |(least, most), low| (least.min(low), most.max(low)));
            (first & !0x7fff | ends.0 as u64, first & !0x7fff | ends.1 as u64)
        } else {
            values.iter().fold((u64::MAX, 0), |(least, most), &value| (least.min(value), most.max(value)))
        };
        Self::Varying { lanes: Rc::new(Lanes { values, least, most, changing }), scale: 1, plus: 0 }
    }

    /// Whether two cells are equal, and made in the same way.
    pub fn is_plainly(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Uniform(a), Self::Uniform(b)) => a == b,
            (Self::Varying { lanes, scale, plus }, Self::Varying { lanes: same, scale: times, plus: more }) => {
                (scale, plus) == (times, more) && (Rc::ptr_eq(lanes, same) || lanes.values == same.values)
            }
            _ => false,
        }
    }

    /// The distance from the least lane to the greatest, where nothing wraps.
    pub fn spread(&self) -> u64 {
        match self {
            Self::Varying { lanes, scale, .. } => (lanes.most - lanes.least).wrapping_mul(*scale as u64),
            _ => 0,
        }
    }

    /// How many low bits are the same in every lane.
    pub fn steady_bits(&self) -> u32 {
        match self {
            Self::Varying { lanes, scale, .. } => lanes.changing.trailing_zeros() + scale.trailing_zeros(),
            _ => u64::BITS,
        }
    }

    /// Computes the lanes of `active`, and is unknown if any of them is.
    pub fn from_active(count: usize, active: &Mask, mut value: impl FnMut(usize) -> Option<u64>) -> Self {
        let mut lanes = active.lanes();
        let Some(first) = lanes.next().map_or(Some(0), &mut value) else { return Self::Unknown };
        // Idle lanes repeat a busy one, so that they do not widen the range.
        let mut values = vec![first; count];
        for lane in lanes {
            let Some(value) = value(lane) else { return Self::Unknown };
            values[lane] = value;
        }
        Self::from_values(values)
    }

    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Unknown)
    }

    pub fn is_varying(&self) -> bool {
        matches!(self, Self::Varying { .. })
    }

    #[inline(always)]
    pub fn at(&self, lane: usize, width: u8) -> Option<u64> {
        match self {
            Self::Unknown => None,
            Self::Uniform(bits) => Some(*bits),
            Self::Varying { lanes, scale, plus } => {
                Some(lanes.values[lane].wrapping_mul(*scale as u64).wrapping_add(*plus) & mask(width))
            }
        }
    }

    /// Visits the lanes of `active` with their values, if those are known and 64 bits wide.
    #[inline(always)]
    pub fn for_each_in(&self, active: &Mask, mut visit: impl FnMut(usize, u64)) {
        let (values, scale, plus) = match self {
            Self::Unknown => return,
            Self::Uniform(bits) => (&[0; MAX_LANES][..], 0, *bits),
            Self::Varying { lanes, scale, plus } => (&lanes.values[..], *scale as u64, *plus),
        };
        for lane in active.lanes() {
            visit(lane, values[lane].wrapping_mul(scale).wrapping_add(plus));
        }
    }

    /// The least and the greatest lane as numbers, unless they are unknown or some lanes wrap and others do not.
    pub fn span(&self, width: u8, is_signed: bool) -> Option<(i128, i128)> {
        let number =
            |bits: u64| if is_signed { i128::from(signed(bits, width)) } else { i128::from(bits & mask(width)) };
        match self {
            Self::Unknown => None,
            Self::Uniform(bits) => Some((number(*bits), number(*bits))),
            Self::Varying { lanes, scale, plus } => {
                let [first, last] =
                    [lanes.least, lanes.most].map(|end| number(end.wrapping_mul(*scale as u64).wrapping_add(*plus)));
                (last - first == i128::from(*scale) * i128::from(lanes.most - lanes.least))
                    .then(|| (first.min(last), first.max(last)))
            }
        }
    }

    /// The lanes of `active` in which a truth value is set.
    pub fn true_in(&self, active: &Mask) -> Option<Mask> {
        match self {
            Self::Unknown => None,
            Self::Uniform(bits) => Some(if *bits != 0 { *active } else { Mask::default() }),
            Self::Varying { lanes, scale, plus } => {
                let mut set = Mask::default();
                for (word, values) in set.0.iter_mut().zip(lanes.values.chunks(64)) {
                    let odd = values.iter().rev().fold(0, |word, value| word << 1 | value & 1);
                    *word = odd & (*scale as u64 & 1).wrapping_neg() ^ (plus & 1).wrapping_neg();
                }
                Some(*active & set)
            }
        }
    }

    /// `other` in the lanes of `taken`, and this in the rest.
    pub fn merged(&self, other: &Self, taken: &Mask, count: usize, width: u8) -> Self {
        match (self, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::Uniform(a), Self::Uniform(b)) if a == b => Self::Uniform(*a),
            _ => {
                let mut values = self.spelt_out(count, width);
                taken.lanes().for_each(|lane| values[lane] = other.at(lane, width).unwrap_or(0));
                Self::from_values(values)
            }
        }
    }

    /// `factor * self + addend`.
    pub fn affine(&self, factor: i64, addend: u64, width: u8) -> Self {
        match self {
            Self::Unknown => Self::Unknown,
            Self::Uniform(bits) => Self::Uniform(bits.wrapping_mul(factor as u64).wrapping_add(addend) & mask(width)),
            Self::Varying { lanes, scale, plus } => Self::Varying {
                lanes: Rc::clone(lanes),
                scale: signed(scale.wrapping_mul(factor) as u64, width),
                plus: plus.wrapping_mul(factor as u64).wrapping_add(addend),
            },
        }
    }

    /// The result, and whether every lane had to be computed.
    pub fn unary(&self, op: UnaryOp, from: u8, to: u8, count: usize, active: &Mask) -> (Self, bool) {
        match (self, op) {
            (Self::Unknown, _) => (Self::Unknown, false),
            (Self::Uniform(bits), _) => (op.apply(*bits, from, to).map_or(Self::Unknown, Self::Uniform), false),
            (_, UnaryOp::AsPointer | UnaryOp::Truncate) => (self.affine(1, 0, to), false),
            (Self::Varying { lanes, scale, .. }, UnaryOp::ZeroExtend | UnaryOp::SignExtend)
                if let Some((low, high)) = self.span(from, op == UnaryOp::SignExtend) =>
            {
                let at_least = if *scale < 0 { high } else { low } as u64;
                (
                    Self::Varying {
                        lanes: Rc::clone(lanes),
                        scale: *scale,
                        plus: at_least.wrapping_sub(lanes.least.wrapping_mul(*scale as u64)),
                    },
                    false,
                )
            }
            _ => (Self::from_active(count, active, |lane| op.apply(self.at(lane, from)?, from, to)), true),
        }
    }

    /// The result, and whether every lane had to be computed.
    pub fn binary(
        &self,
        op: BinaryOp,
        other: &Self,
        [width, other_width]: [u8; 2],
        count: usize,
        active: &Mask,
    ) -> (Self, bool) {
        use BinaryOp::*;
        let quick = match (op, self, other) {
            (Provided, value, Self::Uniform(1)) | (Portable, value, _) => value.clone(),
            (_, Self::Uniform(a), Self::Uniform(b)) => op.apply(*a, *b, width).map_or(Self::Unknown, Self::Uniform),
            (And | Mul, Self::Uniform(0), _) | (And | Mul, _, Self::Uniform(0)) => Self::Uniform(0),
            (Or, Self::Uniform(1), _) | (Or, _, Self::Uniform(1)) if width == 1 => Self::Uniform(1),
            (_, Self::Unknown, _) | (_, _, Self::Unknown) => Self::Unknown,
            (Add, Self::Uniform(bits), varying) | (Add, varying, Self::Uniform(bits)) => {
                varying.affine(1, *bits, width)
            }
            (Mul, Self::Uniform(bits), varying) | (Mul, varying, Self::Uniform(bits)) => {
                varying.affine(*bits as i64, 0, width)
            }
            (Sub, varying, Self::Uniform(bits)) => varying.affine(1, bits.wrapping_neg(), width),
            (Sub, Self::Uniform(bits), varying) => varying.affine(-1, *bits, width),
            (Shl, varying, Self::Uniform(by @ ..63)) => varying.affine(1 << by, 0, width),
            (Xor, varying, Self::Uniform(bits)) if *bits == mask(width) => varying.affine(-1, *bits, width),
            (
                Add | Sub,
                Self::Varying { lanes, scale, plus },
                Self::Varying { lanes: same, scale: other_scale, plus: other_plus },
            ) if Rc::ptr_eq(lanes, same) => {
                let sign = if op == Add { 1 } else { -1 };
                Self::Varying {
                    lanes: Rc::clone(lanes),
                    scale: scale.wrapping_add(other_scale.wrapping_mul(sign)),
                    plus: plus.wrapping_add(other_plus.wrapping_mul(sign as u64)),
                }
            }
            (ULt | ULe | SLt | SLe | Eq | Ne, ..) if let Some(decided) = self.compare_spans(op, other, width) => {
                Self::Uniform(decided.into())
            }
            _ => return (self.lane_by_lane(op, other, [width, other_width], count, active), true),
        };
        (quick, false)
    }

    fn compare_spans(&self, op: BinaryOp, other: &Self, width: u8) -> Option<bool> {
        let a = self.span(width, op.is_signed())?;
        let b = other.span(width, op.is_signed())?;
        match op {
            BinaryOp::Eq | BinaryOp::Ne => (a.1 < b.0 || b.1 < a.0).then_some(op == BinaryOp::Ne),
            BinaryOp::ULt | BinaryOp::SLt => (a.1 < b.0 || a.0 >= b.1).then_some(a.1 < b.0),
            _ => (a.1 <= b.0 || a.0 > b.1).then_some(a.1 <= b.0),
        }
    }

    fn lane_by_lane(
        &self,
        op: BinaryOp,
        other: &Self,
        [width, other_width]: [u8; 2],
        count: usize,
        active: &Mask,
    ) -> Self {
        use BinaryOp::*;
        // One loop for each common operation, so that the choice is not made again in every lane.
        macro_rules! total {
            ($op:expr, $other:expr) => {{
                let mut values = self.spelt_out(count, width);
                let other = $other;
                match other {
                    Self::Uniform(b) => values.iter_mut().for_each(|a| *a = $op.apply(*a, *b, width).unwrap_or(0)),
                    _ => values
                        .iter_mut()
                        .zip(other.spelt_out(count, other_width))
                        .for_each(|(a, b)| *a = $op.apply(*a, b, width).unwrap_or(0)),
                }
                Self::from_values(values)
            }};
        }
        match (op, other) {
            (Add, _) => total!(Add, other),
            (Sub, _) => total!(Sub, other),
            (And, _) => total!(And, other),
            (Or, _) => total!(Or, other),
            (Xor, _) => total!(Xor, other),
            (LShr, _) => total!(LShr, other),
            (AShr, _) => total!(AShr, other),
            (ULt, _) => total!(ULt, other),
            (SLt, _) => total!(SLt, other),
            (ULe, _) => total!(ULe, other),
            (SLe, _) => total!(SLe, other),
            (Eq, _) => total!(Eq, other),
            (Ne, _) => total!(Ne, other),
            (UDiv, Self::Uniform(by)) if by.is_power_of_two() => {
                total!(LShr, &Self::Uniform(by.trailing_zeros().into()))
            }
            (URem, Self::Uniform(by)) if by.is_power_of_two() => total!(And, &Self::Uniform(by - 1)),
            (SDiv | SRem, Self::Uniform(by))
                if signed(*by, width) > 0 && self.span(width, true).is_some_and(|(low, _)| low >= 0) =>
            {
                self.lane_by_lane(if op == SDiv { UDiv } else { URem }, other, [width, other_width], count, active)
            }
            (UDiv, Self::Uniform(1..)) => total!(UDiv, other),
            (URem, Self::Uniform(1..)) => total!(URem, other),
            _ => Self::from_active(count, active, |lane| {
                op.apply(self.at(lane, width)?, other.at(lane, other_width)?, width)
            }),
        }
    }

    /// The lanes of a known value.
    pub fn spelt_out(&self, count: usize, width: u8) -> Vec<u64> {
        match self {
            Self::Varying { lanes, scale: 1, plus } => {
                lanes.values.iter().map(|value| value.wrapping_add(*plus) & mask(width)).collect()
            }
            Self::Varying { lanes, scale, plus } => lanes
                .values
                .iter()
                .map(|value| value.wrapping_mul(*scale as u64).wrapping_add(*plus) & mask(width))
                .collect(),
            _ => vec![self.at(0, width).unwrap_or(0); count],
        }
    }
}
