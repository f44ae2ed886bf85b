//! What formulas come to in ordinary launches. This only ever picks among sound answers, or gives one up.

use std::cell::{OnceCell, RefCell};

use super::Facts;
use super::atom::Traits;
use super::formula::AtomValues;
use super::monomial::Term;
use super::polynomial::Expr;
use crate::launch::Setting;

const WORKGROUP: u32 = 64;
/// A formula of more names and numbers is hard to read.
const LONG: u16 = 8;
/// Values for every argument: one that any tile divides, and one that none does.
const ARGUMENTS: [u64; 2] = [256, 1001];

#[derive(Clone, Copy)]
enum Launch {
    /// The default constants, with no workgroup size other than the binary's.
    Defaults,
    /// The same, with a usual size where the binary has none.
    Sized,
    /// That, with one of [`ARGUMENTS`] for every argument.
    Round,
    Odd,
}

/// By [`Launch`], once it is asked for.
pub(super) type Ordinary = [OnceCell<(Setting, RefCell<AtomValues>)>; 4];

impl Facts<'_> {
    fn ordinary(&self, launch: Launch) -> &(Setting, RefCell<AtomValues>) {
        let (kernel, size) = (self.kernel, [self.kernel.interface.max_invocations.unwrap_or(WORKGROUP), 1, 1]);
        let setting = || match launch {
            Launch::Defaults => self.setting.with_defaults(kernel),
            Launch::Sized => self.setting.with_workgroup(kernel, size),
            Launch::Round => self.ordinary(Launch::Sized).0.with_arguments(kernel, ARGUMENTS[0]),
            Launch::Odd => self.ordinary(Launch::Sized).0.with_arguments(kernel, ARGUMENTS[1]),
        };
        self.ordinary[launch as usize].get_or_init(|| (setting(), RefCell::default()))
    }

    fn ordinary_value(&self, formula: Expr, launch: Launch) -> Option<i128> {
        let (setting, known) = self.ordinary(launch);
        self.evaluate_with(formula, setting, Some(&mut known.borrow_mut()))
    }

    /// The value of a formula at the default specialization constants.
    pub(super) fn default_value(&self, formula: Expr) -> Option<i128> {
        self.ordinary_value(formula, Launch::Defaults)
    }

    /// Whether a side condition on the arguments rules out ordinary launches, so that it would be no use as a clause.
    pub(super) fn is_ordinarily_negative(&self, margin: Expr) -> bool {
        !self.is_astronomic(Expr::of(margin.constant))
            && !self.holds_length_against_product(margin)
            && self.algebra.range(margin).low < 0
            && self.ordinary_value(margin, Launch::Round).is_some_and(|value| value < 0)
            && self.ordinary_value(margin, Launch::Sized).is_none()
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
    pub(super) fn makes_redundant(&self, plain: Expr, other: Expr) -> bool {
        let algebra = &self.algebra;
        let is_much_shorter = algebra.length(other) > LONG && algebra.length(plain) < algebra.length(other);
        let is_simpler =
            (algebra.is_plain(plain) && !algebra.is_plain(other) || is_much_shorter) && plain.as_constant().is_none();
        is_simpler
            && [Launch::Round, Launch::Odd].into_iter().all(|launch| {
                self.ordinary_value(plain, launch)
                    .zip(self.ordinary_value(other, launch))
                    .is_some_and(|(plain, other)| plain <= other)
            })
    }
}
