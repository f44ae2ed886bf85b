//! The values of formulas in a few made-up launches. One in which a formula is negative spares the search for a proof.

use super::Facts;
use super::atom::{Atom, AtomKind, Traits};
use super::choices::Arms;
use super::guards::Guards;
use super::monomial::AtomId;
use super::polynomial::{Algebra, Expr};

/// For each launch: about how large what the host supplies is in it.
const SCALES: [i32; 3] = [1, 16, 4096];

/// `None` for what varies, is undefined or is too large.
pub(super) type Samples = [Option<i32>; SCALES.len()];

impl Algebra {
    pub(super) fn samples_of_atom(&self, id: AtomId, atom: &Atom) -> Samples {
        if atom.traits.contains(Traits::VARYING) {
            return Samples::default();
        }
        std::array::from_fn(|launch| {
            let of = |expr| self.sample(expr, launch);
            let value = match atom.kind {
                AtomKind::Given(_) | AtomKind::Builtin(_) | AtomKind::Size(_) => {
                    let scatter = i32::from((id.index() as u16 + 1).wrapping_mul(40_503) >> 4);
                    i128::from(1 + scatter % SCALES[launch]).clamp(atom.range.low, atom.range.high).try_into().ok()
                }
                AtomKind::Quotient { of: x, by, .. } => of(x)?.checked_div_euclid(of(by)?),
                AtomKind::Remainder { of: x, by, .. } => of(x)?.checked_rem_euclid(of(by)?),
                AtomKind::Min(a, b) => Some(of(a)?.min(of(b)?)),
                AtomKind::Max(a, b) => Some(of(a)?.max(of(b)?)),
                AtomKind::Wrapped { of: x, .. } => of(x),
                _ => None,
            };
            value.filter(|&value: &i64| (atom.range.low..=atom.range.high).contains(&value.into()))?.try_into().ok()
        })
    }

    /// Has a launch-wide choice take one arm in some launches and the other in the rest.
    pub(super) fn sample_arms(&mut self, choice: Expr, arms: &Arms) {
        if let Some(atom) = self.as_atom(choice).filter(|atom| !atom.is_varying()) {
            let value = |launch: usize| self.sample(arms[launch % arms.len()].0, launch)?.try_into().ok();
            self.marks[atom.index()].samples = std::array::from_fn(value);
        }
    }

    fn sample(&self, expr: Expr, launch: usize) -> Option<i64> {
        self.terms(expr).iter().try_fold(expr.constant, |sum, term| {
            let times = |product: i64, atom| product.checked_mul(self.marks(atom).samples[launch]?.into());
            sum.checked_add(term.monomial.atoms().try_fold(term.coefficient, times)?)
        })
    }
}

impl Facts<'_> {
    pub(super) fn has_counterexample(&self, formula: Expr, guards: Guards) -> bool {
        let algebra = &self.algebra;
        let is_negative = |expr, launch| algebra.sample(expr, launch).is_some_and(|value| value < 0);
        algebra.is_formula(formula)
            && (0..SCALES.len()).any(|launch| {
                is_negative(formula, launch) && !self.guards(guards).any(|guard| is_negative(guard.expr, launch))
            })
    }
}
