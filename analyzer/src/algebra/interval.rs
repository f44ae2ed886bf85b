//! Ranges of integers. Their arithmetic saturates far above any machine value.

use std::ops::{Add, Mul};

const LIMIT: i128 = 1 << 120;
/// An end past this stands for anything beyond it. No machine value brings one that has saturated back over it.
const SATURATED: i128 = LIMIT / 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub const ANY: Self = Self { low: -LIMIT, high: LIMIT };
    pub const NONNEGATIVE: Self = Self { low: 0, high: LIMIT };

    pub(super) const EMPTY: Self = Self { low: i128::MAX, high: 0 };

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

    pub(super) fn is_empty(self) -> bool {
        self.low > LIMIT
    }

    pub fn plus(self, constant: i64) -> Self {
        Self { low: self.low + i128::from(constant), high: self.high + i128::from(constant) }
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
        let least = divisor.low.max(1);
        let most = divisor.high.max(1);
        let quotient =
            |value: i128, by: i128| if value.abs() > SATURATED && by == least { value } else { value.div_euclid(by) };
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
        let low = if self.low.min(other.low) < -SATURATED { -LIMIT } else { self.low + other.low };
        let high = if self.high.max(other.high) > SATURATED { LIMIT } else { self.high + other.high };
        Self::new(low, high)
    }
}

/// Saturates at the limit.
#[inline]
fn product(a: i128, b: i128) -> i128 {
    let size = a.unsigned_abs().saturating_mul(b.unsigned_abs()).min(LIMIT as u128) as i128;
    if (a < 0) == (b < 0) { size } else { -size }
}

impl Mul for Interval {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let Self { low, high } = self;
        // Nearly every product is of ids and sizes.
        if (low | high | other.low | other.high) >> 60 == 0 {
            let times = |a: i128, b: i128| i128::from(a as u64) * i128::from(b as u64);
            return Self { low: times(low, other.low), high: times(high, other.high) };
        }
        if other.low >= 0 {
            let [for_low, for_high] = [low < 0, high >= 0].map(|grows| if grows { other.high } else { other.low });
            return Self { low: product(low, for_low), high: product(high, for_high) };
        }
        let ends = [low, high].map(|own| [other.low, other.high].map(|end| product(own, end)));
        ends.as_flattened().iter().map(|&end| Self::point(end)).fold(Self::point(ends[0][0]), Self::hull)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An interval of machine values of any size and sign, and a value in it.
    fn any_interval(rng: &mut fastrand::Rng) -> (Interval, i128) {
        let [a, b] = [(); 2].map(|()| i128::from(rng.i64(..) >> rng.u32(..64)));
        let low = a.min(b);
        let high = a.max(b);
        (Interval { low, high }, [low, high, rng.i128(low..=high)][rng.usize(..3)])
    }

    #[track_caller]
    fn assert_holds(interval: Interval, value: i128) {
        let is_above_low = interval.low <= value || interval.low < -SATURATED;
        assert!(is_above_low && (value <= interval.high || interval.high > SATURATED), "{value} in {interval:?}");
    }

    #[test]
    fn arithmetic_on_intervals_covers_that_on_their_values() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let [(a, x), (b, y), (c, z)] = [(); 3].map(|()| any_interval(&mut rng));
            assert_holds(a * b, x * y);
            assert_holds(a * b + c, x * y + z);
            assert_holds(a * b + b * c, x * y + y * z);
            if c.low >= 1 {
                assert_holds((a * b).divided_by(c), (x * y).div_euclid(z));
            }
        }
    }
}
