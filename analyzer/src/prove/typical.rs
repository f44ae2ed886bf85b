//! What formulas come to in typical launches. This only ever picks among sound answers, or gives one up.

use std::cell::RefCell;

use super::Prover;
use crate::algebra::{Expr, Term, Traits};
use crate::kernel::Kernel;
use crate::launch::Setting;
use crate::model::AtomValues;
use crate::witness::{Typical, TypicalLaunches};

/// A formula of more names and numbers is hard to read.
const LONG: u16 = 8;

pub(super) struct TypicalValues<'a> {
    launches: TypicalLaunches<'a>,
    known: [RefCell<AtomValues>; Typical::COUNT],
}

impl<'a> TypicalValues<'a> {
    pub fn new(kernel: &'a Kernel, stated: &'a Setting) -> Self {
        Self { launches: TypicalLaunches::new(kernel, stated), known: Default::default() }
    }
}

impl Prover<'_> {
    pub(super) fn typical_value(&self, formula: Expr, launch: Typical) -> Option<i128> {
        let mut known = self.typical.known[launch as usize].borrow_mut();
        self.model.evaluate_with(formula, self.typical.launches.get(launch), Some(&mut known))
    }

    /// Whether a side condition on the arguments rules out typical launches, so that it would be no use as a clause.
    pub(super) fn is_typically_negative(&self, slack: Expr) -> bool {
        !self.is_type_limit(Expr::of(slack.constant))
            && !self.holds_length_against_product(slack)
            && self.model.algebra.range(slack).low < 0
            && self.typical_value(slack, Typical::Round).is_some_and(|value| value < 0)
            && self.typical_value(slack, Typical::Sized).is_none()
    }

    /// Whether a slack is like `n - rows * stride`, of which one value for every argument says nothing.
    fn holds_length_against_product(&self, slack: Expr) -> bool {
        let algebra = &self.model.algebra;
        let arguments =
            |term: &Term| term.monomial.atoms().filter(|&atom| algebra[atom].traits.contains(Traits::INPUT)).count();
        let is_alone = |atom| algebra.atoms_of(slack).filter(|&other| other == atom).count() == 1;
        let is_length =
            |term: &Term| term.coefficient > 0 && arguments(term) == 1 && term.monomial.atoms().all(is_alone);
        algebra.terms(slack).iter().any(is_length)
            && algebra.terms(slack).iter().any(|term| term.coefficient < 0 && arguments(term) > 1)
    }

    /// Whether a bound such as `n` makes one such as `n` rounded up to whole tiles not worth stating.
    pub(super) fn makes_redundant(&self, plain: Expr, other: Expr) -> bool {
        let algebra = &self.model.algebra;
        let is_much_shorter = algebra.length(other) > LONG && algebra.length(plain) < algebra.length(other);
        let is_simpler = (self.model.is_plain(plain) && !self.model.is_plain(other) || is_much_shorter)
            && plain.as_constant().is_none();
        is_simpler
            && [Typical::Round, Typical::Odd].into_iter().all(|launch| {
                self.typical_value(plain, launch)
                    .zip(self.typical_value(other, launch))
                    .is_some_and(|(plain, other)| plain <= other)
            })
    }
}
