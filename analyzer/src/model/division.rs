//! Quotients and remainders, and the ways in which kernels spell a remainder out.

use smallvec::SmallVec;

use super::{Condition, Leaf, Model, Obligation, Symbol};
use crate::algebra::{AtomId, AtomKind, Expr, Interval};
use crate::ir::Value;

impl Model<'_> {
    /// Finds `x - d * q` in a sum, where `q` is `x / d` however it was computed, and makes it a remainder.
    pub(crate) fn with_remainders(&mut self, sum: Symbol, width: u8) -> Option<Symbol> {
        let algebra = &self.algebra;
        let subtracted =
            algebra.terms(sum.expr).iter().filter(|term| term.coefficient < 0).flat_map(|term| term.monomial.atoms());
        let is_quotient = |atom: &AtomId| {
            matches!(algebra[*atom].kind, AtomKind::Quotient { .. } | AtomKind::Truncated { is_remainder: false, .. })
        };
        let quotients: SmallVec<[_; 4]> = subtracted.filter(is_quotient).collect();
        quotients.into_iter().find_map(|quotient| {
            let (cofactor, rest) = self.algebra.split(sum.expr, quotient);
            let weight = self.algebra.scale(cofactor, -1)?;
            let (of, by, obligation) = self.as_division(quotient, weight, width)?;
            // The dividend may have been read through a wrap, which the sum does not notice.
            let algebra = &mut self.algebra;
            let congruent = match algebra.kind(of) {
                Some(AtomKind::Wrapped { of, width: own, .. }) if own >= width => of,
                _ => of,
            };
            let factor = algebra.divide_exactly(weight, by)?;
            let minus_x = algebra.scale(congruent, -1)?;
            let without = algebra.add_product(rest, factor, minus_x)?;
            if algebra.terms(without).len() + algebra.terms(congruent).len() > algebra.terms(rest).len() {
                return None;
            }
            let remainder = match algebra[quotient].kind {
                AtomKind::Truncated { .. } => self.truncated(of, by, true, width),
                _ => algebra.remainder(of, by, Obligation::NONE),
            }?;
            Some(Symbol {
                expr: self.algebra.add_product(without, factor, remainder)?,
                obligation: self.obligations.both(sum.obligation, obligation),
            })
        })
    }

    /// The dividend and the divisor of a quotient that is multiplied by `weight`, and what it takes for them to be so.
    ///
    /// To spare the device a division by `d`, hosts pass its logarithm to shift by, or that and a reciprocal. The
    /// kernel cannot know that these agree with `d`, but the host can check it.
    fn as_division(&mut self, quotient: AtomId, weight: Expr, width: u8) -> Option<(Expr, Expr, Obligation)> {
        let algebra = &mut self.algebra;
        let (AtomKind::Quotient { of, by, .. } | AtomKind::Truncated { of, by, .. }) = algebra[quotient].kind else {
            return None;
        };
        if !matches!(algebra.kind(by), Some(AtomKind::Leaf(Leaf::PowerOfTwo { .. })))
            || algebra.divide_exactly(weight, by).is_some()
        {
            return Some((of, by, Obligation::NONE));
        }
        let divisor = algebra
            .divide_exactly(weight, Expr::of(algebra.content(weight).max(1)))
            .filter(|&divisor| algebra.is_formula(divisor) && algebra.is_formula(by))?;
        let scale = 1_i64.checked_shl(width.into()).filter(|_| width <= 32);
        let sum = if let Some(AtomKind::Wrapped { of, .. }) = algebra.kind(of) { of } else { of };
        let high = algebra.atoms_of(sum).find_map(|atom| match algebra[atom].kind {
            // What the product and the power of two had in common has been cancelled.
            AtomKind::Quotient { of: product, by, .. } if !algebra.is_formula(product) => {
                let scale = scale?;
                let by = by.as_constant()?;
                (by > 1 << 16 && scale % by == 0).then_some((atom, product, scale / by))
            }
            _ => None,
        });
        // `(x * m / 2^w + x) / 2^s` is `x / d` if `(m + 2^w) * d` is at least `2^(w + s)`, and more by at most `2^s`.
        let (dividend, excess, slack) = match high.zip(scale) {
            Some(((high, product, cancelled), scale)) if sum == of => {
                let (cofactor, dividend) = algebra.split(sum, high);
                let product = algebra.scale(product, cancelled).filter(|_| cofactor == Expr::of(1))?;
                let multiplier = algebra
                    .divide_exactly(product, dividend)
                    .filter(|&multiplier| algebra.is_formula(multiplier))?
                    .plus(scale)?;
                let whole = algebra.mul(multiplier, divisor)?;
                (dividend, algebra.add_scaled(whole, by, -scale)?, by)
            }
            Some(_) => return None,
            None => (of, algebra.sub(divisor, by)?, Expr::of(0)),
        };
        let slacks = [excess, algebra.sub(slack, excess)?];
        let [least, most] = slacks.map(|slack| self.obligations.clause(Condition::Nonnegative(slack)));
        Some((dividend, divisor, self.obligations.both(least, most)))
    }

    fn truncated(&mut self, of: Expr, by: Expr, is_remainder: bool, width: u8) -> Option<Expr> {
        let dividends = self.algebra.range(of);
        let divisors = self.algebra.range(by);
        let most = if is_remainder { divisors.magnitude() - 1 } else { dividends.magnitude() / divisors.low.max(1) };
        let range = Interval::new(-most.max(0), most.max(0)).within(Interval::of_type(width, true));
        self.algebra.derived(AtomKind::Truncated { of, by, is_remainder }, range, 0, [of, by])
    }

    pub(crate) fn divide(&mut self, a: Value, b: Value, is_signed: bool, is_remainder: bool) -> Option<Symbol> {
        let mut x = self.dividend(a, is_signed)?;
        let mut y = self.integer(b, is_signed)?;
        let width = self.body.width(a);
        if is_signed && !(self.is_usually_nonnegative(x.expr) && self.is_usually_nonnegative(y.expr)) {
            return Some(Symbol {
                expr: self.truncated(x.expr, y.expr, is_remainder, width)?,
                obligation: self.obligations.both(x.obligation, y.obligation),
            });
        }
        if is_signed {
            (x, y) = (self.assumed_within(x, Interval::NONNEGATIVE)?, self.assumed_within(y, Interval::NONNEGATIVE)?);
        }
        if is_remainder {
            let remainder = self.remainder(x, y.expr)?;
            // A signed remainder is below zero if its dividend is.
            let obligation = if is_signed { x.obligation } else { remainder.obligation };
            return Some(Symbol { obligation: self.obligations.both(obligation, y.obligation), ..remainder });
        }
        self.combined(x, y, |algebra, x, y| algebra.quotient_within(x, y, width - u8::from(is_signed)))
    }

    /// A remainder is in range whatever its dividend, so only its definition takes on the dividend's obligation.
    pub(crate) fn remainder(&mut self, of: Symbol, by: Expr) -> Option<Symbol> {
        if self.algebra.is_formula(of.expr) {
            return Some(Symbol { expr: self.algebra.remainder(of.expr, by, Obligation::NONE)?, ..of });
        }
        let expr = self.algebra.remainder(of.expr, by, of.obligation)?;
        let says_more = by.as_constant().is_some_and(|by| self.algebra.range(expr) != Interval::new(0, by - 1));
        Some(if says_more { Symbol { expr, ..of } } else { expr.into() })
    }
}
