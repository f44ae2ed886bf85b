//! Ranges of integers. Their arithmetic saturates far above any machine value.

use std::ops::{Add, Mul};

const LIMIT: i128 = 1 << 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub const ANY: Self = Self { low: -LIMIT, high: LIMIT };
    pub const NONNEGATIVE: Self = Self { low: 0, high: LIMIT };

    pub fn new(low: impl Into<i128>, high: impl Into<i128>) -> Self {
        Self { low: low.into().clamp(-LIMIT, LIMIT), high: high.into().clamp(-LIMIT, LIMIT) }
    }

    pub fn point(value: impl Into<i128> + Copy) -> Self {
        Self { low: value.into(), high: value.into() }
    }

    /// The values of a machine integer.
    pub fn of_type(width: u8, is_signed: bool) -> Self {
        let low = if is_signed { -(1 << (width.max(1) - 1)) } else { 0 };
        Self { low, high: low + (1 << width) - 1 }
    }

    pub fn contains(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// The part inside `other`. Where there is none, the code is dead and any answer is right.
    pub fn within(self, other: Self) -> Self {
        Self { low: self.low.clamp(other.low, other.high), high: self.high.clamp(other.low, other.high) }
    }

    pub fn magnitude(self) -> i128 {
        self.low.abs().max(self.high.abs())
    }

    /// The floor of each value over each divisor, which is at least 1.
    pub fn divided_by(self, divisor: Self) -> Self {
        let (least, most) = (divisor.low.max(1), divisor.high.max(1));
        let quotient =
            |value: i128, by: i128| if value.abs() == LIMIT && by == least { value } else { value.div_euclid(by) };
        Self {
            low: quotient(self.low, if self.low < 0 { least } else { most }),
            high: quotient(self.high, if self.high < 0 { most } else { least }),
        }
    }
}

impl Add for Interval {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        // An end that has saturated stands for anything beyond it.
        let low = if self.low.min(other.low) == -LIMIT { -LIMIT } else { self.low + other.low };
        let high = if self.high.max(other.high) == LIMIT { LIMIT } else { self.high + other.high };
        Self::new(low, high)
    }
}

#[inline]
fn product(a: i128, b: i128) -> i128 {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => i128::from(a) * i128::from(b),
        _ => a.saturating_mul(b),
    }
}

impl Mul for Interval {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        if self.low >= 0 && other.low >= 0 {
            return Self::new(product(self.low, other.low), product(self.high, other.high));
        }
        let [a, b, c, d] =
            [(self.low, other.low), (self.low, other.high), (self.high, other.low), (self.high, other.high)]
                .map(|(a, b)| product(a, b));
        Self::new(a.min(b).min(c).min(d), a.max(b).max(c).max(d))
    }
}
