//! Formulas over what the host supplies: their values in a launch.

use rustc_hash::FxHashMap;

use super::{Condition, Edge, Leaf, Model};
use crate::algebra::{AtomId, AtomKind, Expr, Interval};
use crate::launch::Setting;

const MAX_EVALUATION_STEPS: u32 = 4096;

/// The values of atoms in one setting, as far as they have been asked for.
pub type AtomValues = FxHashMap<AtomId, Option<i128>>;

struct Evaluation<'a> {
    setting: &'a Setting,
    known: Option<&'a mut AtomValues>,
    steps: u32,
}

impl Model<'_> {
    /// The value of a formula, if the setting decides it.
    pub fn evaluate(&self, formula: Expr, setting: &Setting) -> Option<i128> {
        self.evaluate_with(formula, setting, None)
    }

    /// The same, for a setting that is asked about often.
    pub(crate) fn evaluate_with(
        &self,
        formula: Expr,
        setting: &Setting,
        known: Option<&mut AtomValues>,
    ) -> Option<i128> {
        self.evaluate_within(formula, &mut Evaluation { setting, known, steps: MAX_EVALUATION_STEPS })
    }

    /// Whether a setting meets a condition; `None` where it leaves a term unknown.
    pub(crate) fn is_met(&self, condition: Condition, setting: &Setting, known: &mut AtomValues) -> Option<bool> {
        Some(match condition {
            Condition::Nonnegative(slack) => self.evaluate_with(slack, setting, Some(known))? >= 0,
            Condition::MultipleOf(formula, alignment) => {
                self.evaluate_with(formula, setting, Some(known))? % i128::from(alignment) == 0
            }
            Condition::Convention(convention) => convention.holds(setting)?,
        })
    }

    fn evaluate_within(&self, formula: Expr, evaluation: &mut Evaluation) -> Option<i128> {
        let mut sum = i128::from(formula.constant);
        for term in self.algebra.terms(formula) {
            let mut product = i128::from(term.coefficient);
            for atom in term.monomial.atoms() {
                let known = evaluation.known.as_ref().and_then(|known| known.get(&atom).copied());
                let value = known.unwrap_or_else(|| self.evaluate_atom(atom, evaluation));
                if let (None, Some(values)) = (known, &mut evaluation.known) {
                    values.insert(atom, value);
                }
                product = product.checked_mul(value?)?;
            }
            sum = sum.checked_add(product)?;
        }
        Some(sum)
    }

    fn evaluate_atom(&self, atom: AtomId, evaluation: &mut Evaluation) -> Option<i128> {
        evaluation.steps = evaluation.steps.checked_sub(1)?;
        let setting = evaluation.setting;
        let mut of = |formula| self.evaluate_within(formula, evaluation);
        match self.algebra[atom].kind {
            AtomKind::Leaf(Leaf::Given(value)) => setting.value(self.kernel, value).map(i128::from),
            AtomKind::Leaf(Leaf::Size(object)) => setting.extent(self.kernel, object).map(|(_, end)| end.into()),
            AtomKind::Leaf(Leaf::Builtin(builtin)) => setting.builtin(builtin).map(i128::from),
            AtomKind::Quotient { of: x, by, bits: 0 } => of(x)?.checked_div_euclid(of(by)?),
            // Proofs count on its range even where a length of zero makes `n - 1` negative.
            AtomKind::Quotient { of: x, by, .. } => of(x)?.max(0).checked_div_euclid(of(by)?),
            AtomKind::Remainder { of: x, by, .. } => of(x)?.checked_rem_euclid(of(by)?),
            AtomKind::Truncated { of: x, by, is_remainder: true } => of(x)?.checked_rem(of(by)?),
            AtomKind::Truncated { of: x, by, is_remainder: false } => of(x)?.checked_div(of(by)?),
            AtomKind::Leaf(Leaf::PowerOfTwo { exponent, most }) => {
                Some(1 << setting.value(self.kernel, exponent)?.min(most.into()))
            }
            AtomKind::Min(a, b) => Some(of(a)?.min(of(b)?)),
            AtomKind::Max(a, b) => Some(of(a)?.max(of(b)?)),
            AtomKind::Wrapped { of: x, width, is_signed } => {
                let low = Interval::of_type(width, is_signed).low;
                Some(of(x)?.checked_sub(low)?.rem_euclid(1 << width) + low)
            }
            AtomKind::Leaf(Leaf::Choice(value)) => {
                let is_taken = |edge| matches!(edge, Edge::When(test, truth) if setting.value(self.kernel, test) == Some(truth.into()));
                of(self.arms.get(&value)?.iter().find(|arm| is_taken(arm.1))?.0)
            }
            _ => None,
        }
    }
}
