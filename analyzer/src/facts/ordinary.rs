//! What formulas come to in ordinary launches. This only ever picks among sound answers, or gives one up.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use super::Facts;
use super::atom::Traits;
use super::monomial::Term;
use super::polynomial::Expr;
use crate::launch::Setting;

const WORKGROUP: u32 = 64;
/// A formula of more names and numbers is hard to read.
const LONG: u16 = 8;
/// Values for every argument: one that any tile divides, and one that none does.
const ARGUMENTS: [u64; 2] = [256, 1001];

#[derive(Default)]
pub(super) struct Ordinary {
    /// With the default constants alone, and then with each value for the arguments.
    settings: [OnceCell<Setting>; 3],
    /// The same as the first, but with no workgroup size other than the binary's.
    defaults: OnceCell<Setting>,
    values: FxHashMap<(Expr, usize), Option<i128>>,
}

impl Facts<'_> {
    fn ordinary_value(&mut self, formula: Expr, which: usize) -> Option<i128> {
        let (kernel, terms, Ordinary { settings, values, .. }) =
            (self.kernel, formula.without_constant(), &self.ordinary);
        let value = values.get(&(terms, which)).copied().unwrap_or_else(|| {
            let size = [kernel.interface.max_invocations.unwrap_or(WORKGROUP), 1, 1];
            let defaults = settings[0].get_or_init(|| self.setting.with_workgroup(kernel, size));
            self.evaluate(terms, settings[which].get_or_init(|| defaults.with_arguments(kernel, ARGUMENTS[which - 1])))
        });
        self.ordinary.values.insert((terms, which), value);
        Some(value? + i128::from(formula.constant))
    }

    /// The value of a formula at the default specialization constants.
    pub(super) fn default_value(&self, formula: Expr) -> Option<i128> {
        self.evaluate(formula, self.ordinary.defaults.get_or_init(|| self.setting.with_defaults(self.kernel)))
    }

    /// Whether a side condition on the arguments rules out ordinary launches, so that it would be no use as a clause.
    pub(super) fn is_ordinarily_negative(&mut self, margin: Expr) -> bool {
        !self.is_astronomic(Expr::of(margin.constant))
            && !self.holds_length_against_product(margin)
            && self.algebra.range(margin).low < 0
            && self.ordinary_value(margin, 1).is_some_and(|value| value < 0)
            && self.ordinary_value(margin, 0).is_none()
    }

    /// Whether a margin is like `n - rows * stride`, of which one value for every argument says nothing.
    fn holds_length_against_product(&self, margin: Expr) -> bool {
        let algebra = &self.algebra;
        let arguments =
            |term: &Term| term.monomial.atoms().filter(|&atom| algebra[atom].traits.contains(Traits::INPUT)).count();
        let is_alone = |atom| algebra.atoms_of(margin).filter(|&other| other == atom).count() == 1;
        let is_length =
            |term: &Term| term.coefficient > 0 && arguments(term) == 1 && term.monomial.atoms().all(is_alone);
        algebra.terms(margin).iter().any(is_length)
            && algebra.terms(margin).iter().any(|term| term.coefficient < 0 && arguments(term) > 1)
    }

    /// Whether a bound such as `n` makes one such as `n` rounded up to whole tiles not worth stating.
    pub(super) fn makes_redundant(&mut self, plain: Expr, other: Expr) -> bool {
        let algebra = &self.algebra;
        let is_much_shorter = algebra.length(other) > LONG && algebra.length(plain) < algebra.length(other);
        let is_simpler =
            (algebra.is_plain(plain) && !algebra.is_plain(other) || is_much_shorter) && plain.as_constant().is_none();
        is_simpler
            && [1, 2].into_iter().all(|which| {
                self.ordinary_value(plain, which)
                    .zip(self.ordinary_value(other, which))
                    .is_some_and(|(plain, other)| plain <= other)
            })
    }
}
