//! Quotients and remainders of polynomials, in a normal form.

use super::{Algebra, AtomId, AtomKind, Expr, Indeterminate, Interval, Traits, gcd};

/// A smaller factor is a stride, and not the reciprocal of a divisor.
const LEAST_RECIPROCAL: i64 = 1 << 8;

impl<L: Indeterminate> Algebra<L> {
    /// `of / by`, rounded down, for a positive divisor.
    pub fn quotient(&mut self, of: Expr, by: Expr) -> Option<Expr> {
        self.quotient_within(of, by, 0)
    }

    /// The same, where `bits` is 0 or the dividend is known to be an unsigned number of so many bits.
    pub fn quotient_within(&mut self, of: Expr, by: Expr, bits: u8) -> Option<Expr> {
        if let Some(exact) = self.divide_exactly(of, by) {
            return Some(exact);
        }
        let mut range = self.range(of);
        if by.as_constant().is_none() && of.plus(1) == Some(by) {
            return Some(Expr::of(0));
        }
        // A clause may be evaluated for a launch that never divides, and whose dividend is far below zero.
        let is_open = range.low < -1 && self.is_formula(of) && self.is_formula(by);
        let bits = if is_open || Interval::of_type(bits, false).contains(range) { 0 } else { bits };
        if bits > 0 {
            range = range.within(Interval::of_type(bits, false));
        }
        let range = range.divided_by(self.range(by));
        match by.as_constant() {
            Some(..=0) => None,
            Some(divisor)
                if range.low != range.high
                    && let Some(simpler) = self.simpler_quotient(of, divisor, bits) =>
            {
                Some(simpler)
            }
            _ => self.derived(AtomKind::Quotient { of, by, bits }, range, 0, [of, by]),
        }
    }

    fn simpler_quotient(&mut self, of: Expr, divisor: i64, bits: u8) -> Option<Expr> {
        // Whole multiples come out, if what is left has only one quotient.
        let of = self.simplified(of);
        let whole = self.filter(of, |_, term| term.coefficient % divisor == 0);
        let rest = self.sub(of, whole)?;
        let rest_range = self.range(rest).divided_by(Interval::point(divisor));
        if rest_range.low == rest_range.high {
            return self.map(whole, |coefficient| Some(coefficient / divisor))?.plus(rest_range.low.try_into().ok()?);
        }
        let common = gcd(self.content(of), divisor);
        if common > 1 {
            let reduced = self.map(of, |coefficient| Some(coefficient.div_euclid(common)))?;
            return self.quotient_within(reduced, Expr::of(divisor / common), bits);
        }
        // So that the copies of an unrolled loop share one atom.
        if of.constant >= divisor && self.range(of.without_constant()).low >= 0 {
            return self
                .quotient_within(of.plus(of.constant % divisor - of.constant)?, Expr::of(divisor), bits)?
                .plus(of.constant / divisor);
        }
        if let Some(AtomKind::Quotient { of: inner, by, bits }) = self.kind(of) {
            let by = self.scale(by, divisor)?;
            return self.quotient_within(inner, by, bits);
        }
        // Compilers divide by multiplying with a rounded-up reciprocal, which is exact below some bound.
        let multiplier = Some(self.content(of))
            .filter(|&multiplier| multiplier >= LEAST_RECIPROCAL && of.constant % multiplier == 0)?;
        let dividend = self.map(of, |coefficient| Some(coefficient / multiplier))?;
        let real = num_integer::div_ceil(divisor, multiplier);
        let error = i128::from(multiplier) * i128::from(real) - i128::from(divisor);
        let range = self.range(dividend);
        (range.low >= 0 && error.checked_mul(range.high)? < divisor.into())
            .then(|| self.quotient(dividend, Expr::of(real)))?
    }

    /// `of` modulo a positive divisor, where `premise` holds. The result is below the divisor even where they do not.
    pub fn remainder(&mut self, of: Expr, by: Expr, premise: L::Premise) -> Option<Expr> {
        let Some(divisor) = by.as_constant() else {
            let range = Interval::new(0, self.range(by).high.max(2) - 1);
            return self.derived(AtomKind::Remainder { of, by, premise }, range, 0, [of, by]);
        };
        if divisor <= 0 {
            return None;
        }
        let of = self.filter(of, |_, term| term.coefficient % divisor != 0).plus(of.constant.rem_euclid(divisor))?;
        if of.as_constant().is_some()
            || premise == L::UNCONDITIONAL && Interval::new(0, divisor - 1).contains(self.range(of))
        {
            return Some(of);
        }
        let common = gcd(self.content(of), divisor);
        if common > 1 {
            let reduced = self.map(of, |coefficient| Some(coefficient.div_euclid(common)))?;
            let inner = self.remainder(reduced, Expr::of(divisor / common), premise)?;
            return self.scale(inner, common)?.plus(of.constant % common);
        }
        let trailing_zeros = self.trailing_zeros(of).min(divisor.trailing_zeros());
        let range = Interval::new(0, divisor - (1 << trailing_zeros));
        self.derived(AtomKind::Remainder { of, by, premise }, range, trailing_zeros, [of, by])
    }

    /// `x - x % 4` as `4 * (x / 4)`, and `4 * (x / 4) + x % 4` as `x`.
    pub fn simplified(&mut self, expr: Expr) -> Expr {
        if !self.traits(expr).contains(Traits::REMAINDER) || self.terms(expr).len() < 2 {
            return expr;
        }
        let is_plain = |atom: &AtomId| matches!(self[*atom].kind, AtomKind::Remainder { by, premise, .. } if premise == L::UNCONDITIONAL && by.as_constant().is_some());
        let remainders: smallvec::SmallVec<[AtomId; 4]> = self.atoms_of(expr).filter(is_plain).collect();
        remainders.into_iter().fold(expr, |expr, atom| {
            self.without_remainder(expr, atom)
                .filter(|&other| self.terms(other).len() < self.terms(expr).len())
                .unwrap_or(expr)
        })
    }

    fn without_remainder(&mut self, expr: Expr, atom: AtomId) -> Option<Expr> {
        let AtomKind::Remainder { of, by, premise } = self[atom].kind else { return Some(expr) };
        if premise != L::UNCONDITIONAL {
            return Some(expr);
        }
        // The quotient may be there already, made with more knowledge of its range.
        let is_partner =
            |other: &AtomId| matches!(self[*other].kind, AtomKind::Quotient { of: x, by: d, .. } if (x, d) == (of, by));
        let partner = self.atoms_of(expr).find(is_partner);
        let quotient = partner.map(|partner| self.of_atom(partner)).or_else(|| self.quotient(of, by))?;
        let minus_by = self.scale(by, -1)?;
        let value = self.add_product(of, quotient, minus_by)?;
        self.substitute(expr, atom, value)
    }

    /// The same value with each plain remainder written as `of - by * (of / by)`, which may make terms cancel.
    pub fn without_remainders(&mut self, expr: Expr) -> Option<Expr> {
        let atoms: smallvec::SmallVec<[AtomId; 8]> = self.atoms_of(expr).collect();
        atoms.into_iter().try_fold(expr, |expr, atom| self.without_remainder(expr, atom))
    }
}
