//! The lesser and the greater of polynomials.

use smallvec::SmallVec;

use super::atom::{AtomKind, Indeterminate};
use super::interval::Interval;
use super::polynomial::{Algebra, Expr, gcd};

/// How many minima and maxima inside one another are looked through.
const MAX_NESTING: u32 = 3;

impl<L: Indeterminate> Algebra<L> {
    pub fn extreme(&mut self, a: Expr, b: Expr, is_min: bool) -> Option<Expr> {
        // LLVM spells `min(a, b)` as `~max(~a, ~b)` too.
        let is_negated = |expr| self.terms(expr).iter().all(|term| term.coefficient < 0);
        if !is_min && is_negated(a) && is_negated(b) && a.constant < 0 && b.constant < 0 {
            let [a, b] = [a, b].map(|side| self.sub(Expr::of(-1), side));
            return self.extreme(a?, b?, true).and_then(|least| self.sub(Expr::of(-1), least));
        }
        let are_formulas = self.is_formula(a) && self.is_formula(b);
        let depth = if are_formulas { MAX_NESTING } else { 0 };
        if let Some(lesser) = [(a, b), (b, a)].into_iter().find(|&(x, y)| self.is_at_most(x, y, depth)) {
            return Some(if is_min { lesser.0 } else { lesser.1 });
        }
        let (a, b) = if are_formulas && self.comes_first(b, a) { (b, a) } else { (a, b) };
        let x = self.range(a);
        let y = self.range(b);
        let trailing_zeros = self.trailing_zeros(a).min(self.trailing_zeros(b));
        let (kind, range) = match is_min {
            true => (AtomKind::Min(a, b), Interval::new(x.low.min(y.low), x.high.min(y.high))),
            false => (AtomKind::Max(a, b), Interval::new(x.low.max(y.low), x.high.max(y.high))),
        };
        self.derived(kind, range, trailing_zeros, [a, b])
    }

    /// Orders the sides of a minimum or maximum. Queries make derived atoms, so their ids must not decide it.
    fn comes_first(&self, a: Expr, b: Expr) -> bool {
        let is_derived = |expr| self.atoms_of(expr).any(|atom| !matches!(self[atom].kind, AtomKind::Leaf(_)));
        let key = |expr| is_derived(expr).then(|| (self.length(expr), self.fingerprint(expr)));
        key(a).cmp(&key(b)).then_with(|| self.compare(a, b)).is_lt()
    }

    /// The same value in one term, for where a sum or a product would grow too long. A formula stays as it is.
    pub fn as_one_atom(&mut self, expr: Expr) -> Option<Expr> {
        if self.is_formula(expr) || self.as_atom(expr).is_some() {
            return Some(expr);
        }
        self.derived(AtomKind::Min(expr, expr), self.range(expr), self.trailing_zeros(expr), [expr; 2])
    }

    /// Whether ranges show that `a <= b`, with `depth` minima and maxima taken apart.
    pub fn is_at_most(&mut self, a: Expr, b: Expr, depth: u32) -> bool {
        self.sub(b, a).is_some_and(|slack| self.is_nonnegative(slack, depth))
    }

    fn is_nonnegative(&mut self, slack: Expr, depth: u32) -> bool {
        let range = self.range(slack);
        if range.low >= 0 || range.high < 0 || depth == 0 {
            return range.low >= 0;
        }
        let is_extreme = |&atom: &_| matches!(self[atom].kind, AtomKind::Min(..) | AtomKind::Max(..));
        let extremes: SmallVec<[_; 2]> = self.atoms_of(slack).filter(is_extreme).take(2).collect();
        extremes.into_iter().any(|atom| match self.sides(slack, atom) {
            Some((sides, true)) => sides.into_iter().all(|side| self.is_nonnegative(side, depth - 1)),
            Some((sides, false)) => sides.into_iter().any(|side| self.is_nonnegative(side, depth - 1)),
            None => false,
        })
    }

    /// `expr` with each side of a minimum or maximum in its place, and whether `expr` is the lesser of those.
    fn sides(&mut self, expr: Expr, atom: super::AtomId) -> Option<([Expr; 2], bool)> {
        let (AtomKind::Min(a, b) | AtomKind::Max(a, b)) = self[atom].kind else { return None };
        let (weight, rest) = self.split(expr, atom);
        let is_lesser = (weight.as_constant()? > 0) == matches!(self[atom].kind, AtomKind::Min(..));
        Some(([self.add_product(rest, weight, a)?, self.add_product(rest, weight, b)?], is_lesser))
    }

    /// Two expressions whose lesser is `expr`, where its last atom is a minimum that it adds or a maximum that it takes away.
    pub fn both_sides(&mut self, expr: Expr) -> Option<[Expr; 2]> {
        self.sides(expr, self.lead(expr)?).filter(|&(_, is_lesser)| is_lesser).map(|(sides, _)| sides)
    }

    /// The lesser or greater of two formulas, with what they share kept outside so that it can cancel.
    pub fn factored_extreme(&mut self, a: Expr, b: Expr, is_min: bool) -> Option<Expr> {
        let shared = self.filter(a, |algebra, term| algebra.terms(b).contains(&term));
        let shared = shared.plus(if a.without_constant() == shared { b.constant } else { a.constant })?;
        let a = self.sub(a, shared)?;
        let b = self.sub(b, shared)?;
        let common = [self.content(b), a.constant, b.constant].into_iter().fold(self.content(a), gcd).max(1);
        let [a, b] = [a, b].map(|expr| self.map(expr, |coefficient| Some(coefficient / common)));
        let extreme = self.extreme(a?, b?, is_min)?;
        self.add_scaled(shared, extreme, common)
    }
}
