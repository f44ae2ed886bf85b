//! Polynomials over atoms, with mathematical integers.
//!
//! An operation gives `None` where its result would overflow or grow too large.

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::atom::{Atom, Indeterminate, Marks, Traits};
use super::interval::Interval;
use super::monomial::{AtomId, Monomial, Term};
use super::sums::{SumId, Sums};

const MAX_TERMS: usize = 24;

/// A sum of terms and a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expr {
    pub(super) sum: SumId,
    pub constant: i64,
}

pub type Terms = SmallVec<[Term; 8]>;

pub struct Algebra<L: Indeterminate> {
    pub(super) atoms: Vec<Atom<L>>,
    /// By the hash of their kinds.
    pub(super) atom_ids: HashTable<AtomId>,
    pub(super) marks: Vec<Marks>,
    pub(super) varying_atoms: u32,
    /// The marks of counters and carried values.
    pub(super) loop_atoms: u64,
    /// Whether atoms now come from queries, whose order must not show in any answer.
    pub(super) is_settled: bool,
    sums: Sums,
    /// The terms of the sum that is being made.
    draft: Vec<Term>,
}

/// The greatest common divisor, or half of it where that is 2^63 and so no `i64`.
pub fn gcd(a: i64, b: i64) -> i64 {
    num_integer::gcd(a.unsigned_abs(), b.unsigned_abs()).try_into().unwrap_or(1 << 62)
}

impl Default for Expr {
    fn default() -> Self {
        Self::of(0)
    }
}

impl Expr {
    pub const fn of(constant: i64) -> Self {
        Self { sum: SumId::EMPTY, constant }
    }

    pub fn as_constant(self) -> Option<i64> {
        (self.sum == SumId::EMPTY).then_some(self.constant)
    }

    pub fn plus(self, constant: i64) -> Option<Self> {
        Some(Self { constant: self.constant.checked_add(constant)?, ..self })
    }

    pub fn without_constant(self) -> Self {
        Self { constant: 0, ..self }
    }
}

impl<L: Indeterminate> Algebra<L> {
    /// With room for about so many sums.
    pub fn new(room: usize) -> Self {
        Self {
            atoms: Vec::with_capacity(room / 2),
            marks: Vec::with_capacity(room / 2),
            varying_atoms: 0,
            loop_atoms: 0,
            is_settled: false,
            atom_ids: HashTable::with_capacity(room / 2),
            sums: Sums::new(room),
            draft: Vec::with_capacity(2 * MAX_TERMS),
        }
    }

    #[inline]
    pub fn terms(&self, expr: Expr) -> &[Term] {
        self.sums.terms(expr.sum)
    }

    #[inline]
    pub fn range(&self, expr: Expr) -> Interval {
        let known = self.sums[expr.sum].range.get();
        if known.is_empty() { self.find_range(expr.sum) } else { known }.plus(expr.constant)
    }

    #[inline(never)]
    fn find_range(&self, sum: SumId) -> Interval {
        let range = self.sums.terms(sum).iter().fold(Interval::point(0), |range, &term| range + self.term_range(term));
        self.sums[sum].range.set(range);
        range
    }

    pub fn lead(&self, expr: Expr) -> Option<AtomId> {
        self.sums[expr.sum].lead
    }

    pub fn traits(&self, expr: Expr) -> Traits {
        self.sums[expr.sum].traits
    }

    /// Whether the host can compute it: it is the same for the whole launch.
    pub fn is_formula(&self, expr: Expr) -> bool {
        !self.traits(expr).contains(Traits::VARYING)
    }

    pub fn signature(&self, expr: Expr) -> u64 {
        self.sums[expr.sum].signature
    }

    pub fn reach(&self, expr: Expr) -> u64 {
        self.sums[expr.sum].reach
    }

    pub fn rank(&self, expr: Expr) -> u32 {
        self.lead(expr).map_or(0, |lead| self[lead].rank)
    }

    /// An order by content. That of the handles would depend on which polynomial was made first.
    pub fn compare(&self, a: Expr, b: Expr) -> std::cmp::Ordering {
        self.terms(a).cmp(self.terms(b)).then(a.constant.cmp(&b.constant))
    }

    /// The atoms of each term, with repeats.
    pub fn atoms_of(&self, expr: Expr) -> impl Iterator<Item = AtomId> + Clone {
        self.terms(expr).iter().flat_map(|term| term.monomial.atoms())
    }

    pub fn as_atom(&self, expr: Expr) -> Option<AtomId> {
        match *self.terms(expr) {
            [Term { monomial, coefficient: 1 }] if expr.constant == 0 => monomial.as_atom(),
            _ => None,
        }
    }

    pub fn term_range(&self, term: Term) -> Interval {
        term.monomial.atoms().fold(Interval::point(term.coefficient), |product, atom| product * self[atom].range)
    }

    pub fn term_traits(&self, term: Term) -> Traits {
        term.monomial.atoms().fold(Traits::empty(), |traits, atom| traits | self[atom].traits)
    }

    pub fn term_trailing_zeros(&self, term: Term) -> u32 {
        term.coefficient.trailing_zeros()
            + term.monomial.atoms().map(|atom| u32::from(self[atom].trailing_zeros)).sum::<u32>()
    }

    /// How many low bits are certainly zero.
    pub fn trailing_zeros(&self, expr: Expr) -> u32 {
        self.terms(expr)
            .iter()
            .map(|&term| self.term_trailing_zeros(term))
            .fold(expr.constant.trailing_zeros(), u32::min)
    }

    /// The greatest common divisor of the coefficients; 0 for a constant.
    pub fn content(&self, expr: Expr) -> i64 {
        let mut divisor = 0;
        for term in self.terms(expr) {
            divisor = match divisor {
                0 if term.coefficient > 0 => term.coefficient,
                _ if divisor.count_ones() == 1 => 1 << (divisor | term.coefficient).trailing_zeros(),
                _ => gcd(divisor, term.coefficient),
            };
        }
        divisor
    }

    /// The sum of a constant and the draft, which is sorted by monomial and has no zeros and no constant.
    fn finish(&mut self, constant: i64) -> Option<Expr> {
        let sum = match self.draft[..] {
            [] => SumId::EMPTY,
            [Term { monomial, coefficient: 1 }] if let Some(atom) = monomial.as_atom() => self.marks(atom).alone,
            _ if self.draft.len() > MAX_TERMS || self.draft.iter().any(|term| term.coefficient == i64::MIN) => {
                return None;
            }
            _ => {
                let (sum, is_new) = self.sums.find_or_add(&self.draft);
                if is_new {
                    self.describe(sum);
                }
                sum
            }
        };
        Some(Expr { sum, constant })
    }

    /// Makes the sum of the newest atom alone, which needs no search to be found.
    pub fn add_alone(&mut self, atom: AtomId) {
        let sum = self.sums.add(&[Term { monomial: atom.into(), coefficient: 1 }]);
        self.marks[atom.index()].alone = sum;
        self.sums[sum].range.set(self[atom].range);
        self.describe(sum);
    }

    fn describe(&mut self, sum: SumId) {
        let mut traits = Traits::empty();
        let mut signature = 0;
        let mut reach = 0;
        let mut lead = None;
        for term in self.sums.terms(sum) {
            for atom in term.monomial.atoms() {
                traits |= self[atom].traits;
                signature |= atom.signature();
                reach |= self.marks(atom).reach;
                lead = lead.max(Some(self.order(atom)));
            }
        }
        let sum = &mut self.sums[sum];
        (sum.traits, sum.signature, sum.reach, sum.lead) = (traits, signature, reach, lead.map(|(.., atom)| atom));
    }

    /// The sum of any terms and a constant.
    pub fn collect(&mut self, terms: &[Term], constant: i64) -> Option<Expr> {
        self.draft.clear();
        self.draft.extend_from_slice(terms);
        self.finish_unsorted(constant)
    }

    fn finish_unsorted(&mut self, mut constant: i64) -> Option<Expr> {
        let draft = &mut self.draft;
        let mut kept = 0_usize;
        draft.sort_unstable_by_key(|term| term.monomial);
        for index in 0..draft.len() {
            let term = draft[index];
            match kept.checked_sub(1).map(|last| &mut draft[last]) {
                _ if term.monomial == Monomial::ONE => constant = constant.checked_add(term.coefficient)?,
                Some(last) if last.monomial == term.monomial => {
                    last.coefficient = last.coefficient.checked_add(term.coefficient)?;
                    kept -= usize::from(last.coefficient == 0);
                }
                _ => (draft[kept], kept) = (term, kept + usize::from(term.coefficient != 0)),
            }
        }
        draft.truncate(kept);
        self.finish(constant)
    }

    pub fn of_atom(&self, atom: AtomId) -> Expr {
        Expr { sum: self.marks(atom).alone, constant: 0 }
    }

    /// The terms that `keep` accepts, without the constant.
    pub fn filter(&mut self, expr: Expr, keep: impl Fn(&Self, Term) -> bool) -> Expr {
        let mut kept = std::mem::take(&mut self.draft);
        kept.clear();
        kept.extend(self.terms(expr).iter().filter(|&&term| keep(self, term)));
        self.draft = kept;
        if self.draft.len() == self.terms(expr).len() {
            expr.without_constant()
        } else {
            self.finish(0).unwrap_or_default()
        }
    }

    /// The terms that differ within a launch.
    pub fn varying(&mut self, expr: Expr) -> Expr {
        self.filter(expr, |_, term| term.is_varying())
    }

    /// Changes each coefficient and the constant.
    pub fn map(&mut self, expr: Expr, change: impl Fn(i64) -> Option<i64>) -> Option<Expr> {
        self.draft.clear();
        let constant = change(expr.constant)?;
        let mut is_same = true;
        for &term in self.sums.terms(expr.sum) {
            let coefficient = change(term.coefficient)?;
            is_same &= coefficient == term.coefficient;
            if coefficient != 0 {
                self.draft.push(Term { coefficient, ..term });
            }
        }
        if is_same { Some(Expr { constant, ..expr }) } else { self.finish(constant) }
    }

    pub fn scale(&mut self, expr: Expr, factor: i64) -> Option<Expr> {
        let constant = expr.constant.checked_mul(factor)?;
        match (factor, self.sums[expr.sum].negated) {
            _ if factor == 1 || expr.sum == SumId::EMPTY => Some(Expr { constant, ..expr }),
            (-1, Some(sum)) => Some(Expr { sum, constant }),
            _ => {
                let scaled = self.map(expr, |coefficient| coefficient.checked_mul(factor))?;
                if factor == -1 {
                    (self.sums[expr.sum].negated, self.sums[scaled.sum].negated) = (Some(scaled.sum), Some(expr.sum));
                }
                Some(scaled)
            }
        }
    }

    pub fn add(&mut self, a: Expr, b: Expr) -> Option<Expr> {
        self.add_scaled(a, b, 1)
    }

    pub fn sub(&mut self, a: Expr, b: Expr) -> Option<Expr> {
        self.add_scaled(a, b, -1)
    }

    /// `a + factor * b`.
    pub fn add_scaled(&mut self, a: Expr, b: Expr, factor: i64) -> Option<Expr> {
        let constant = a.constant.checked_add(b.constant.checked_mul(factor)?)?;
        if b.sum == SumId::EMPTY || factor == 0 {
            return Some(Expr { constant, ..a });
        }
        if a.sum == SumId::EMPTY {
            return Some(Expr { constant, ..self.scale(b.without_constant(), factor)? });
        }
        if a.sum == b.sum && factor == -1 {
            return Some(Expr::of(constant));
        }
        let terms = &mut self.draft;
        let mut rest = self.sums.terms(a.sum);
        terms.clear();
        for term in self.sums.terms(b.sum) {
            let mut coefficient = term.coefficient.checked_mul(factor)?;
            while let [first, later @ ..] = rest
                && first.monomial <= term.monomial
            {
                if first.monomial == term.monomial {
                    coefficient = coefficient.checked_add(first.coefficient)?
                } else {
                    terms.push(*first)
                }
                rest = later;
            }
            if coefficient != 0 {
                terms.push(Term { coefficient, ..*term });
            }
        }
        rest.iter().for_each(|&term| terms.push(term));
        self.finish(constant)
    }

    pub fn mul(&mut self, a: Expr, b: Expr) -> Option<Expr> {
        self.add_product(Expr::of(0), a, b)
    }

    /// `sum + a * b`.
    pub fn add_product(&mut self, sum: Expr, a: Expr, b: Expr) -> Option<Expr> {
        match (a.as_constant(), b.as_constant()) {
            (Some(factor), _) => return self.add_scaled(sum, b, factor),
            (_, Some(factor)) => return self.add_scaled(sum, a, factor),
            _ => {}
        }
        let draft = &mut self.draft;
        draft.clear();
        draft.extend_from_slice(self.sums.terms(sum.sum));
        let mut add_multiple = |of: Expr, by: Term| {
            for term in self.sums.terms(of.sum).iter().filter(|_| by.coefficient != 0) {
                let coefficient = term.coefficient.checked_mul(by.coefficient)?;
                draft.push(Term { monomial: term.monomial.times(by.monomial)?, coefficient });
            }
            Some(())
        };
        add_multiple(a, Term { monomial: Monomial::ONE, coefficient: b.constant })?;
        add_multiple(b, Term { monomial: Monomial::ONE, coefficient: a.constant })?;
        self.sums.terms(b.sum).iter().try_for_each(|&term| add_multiple(a, term))?;
        self.finish_unsorted(sum.constant.checked_add(a.constant.checked_mul(b.constant)?)?)
    }

    /// The terms, with the constant as one of them unless it is zero.
    pub fn all_terms(&self, expr: Expr) -> impl Iterator<Item = Term> {
        let constant = (expr.constant != 0).then_some(Term { monomial: Monomial::ONE, coefficient: expr.constant });
        constant.into_iter().chain(self.terms(expr).iter().copied())
    }

    /// The `cofactor` and `rest` of `expr = atom * cofactor + rest`.
    pub fn split(&mut self, expr: Expr, atom: AtomId) -> (Expr, Expr) {
        self.draft.clear();
        let terms = self.sums.terms(expr.sum).iter();
        self.draft.extend(terms.filter_map(|&term| Some(Term { monomial: term.monomial.without(atom)?, ..term })));
        let cofactor = match self.draft[..] {
            [Term { monomial: Monomial::ONE, coefficient }] => Expr::of(coefficient),
            _ => self.finish_unsorted(0).unwrap_or_default(),
        };
        let rest = self.filter(expr, |_, term| !term.monomial.atoms().any(|own| own == atom));
        (cofactor, Expr { constant: expr.constant, ..rest })
    }

    pub fn mentions(&self, expr: Expr, atom: AtomId) -> bool {
        self.signature(expr) & atom.signature() != 0 && self.atoms_of(expr).any(|own| own == atom)
    }

    pub fn substitute(&mut self, expr: Expr, atom: AtomId, value: Expr) -> Option<Expr> {
        let (cofactor, rest) = self.split(expr, atom);
        let cofactor = if self.mentions(cofactor, atom) { self.substitute(cofactor, atom, value)? } else { cofactor };
        self.add_product(rest, cofactor, value)
    }

    /// A quotient and a rest, by one step of long division: the quotient takes each term that the divisor's last divides.
    pub fn long_division(&mut self, dividend: Expr, divisor: Expr) -> Option<[Expr; 2]> {
        let last = self.all_terms(divisor).last()?;
        let terms: Terms = self.terms(dividend).iter().filter_map(|term| term.divided_by(last)).collect();
        let quotient = self.collect(&terms, 0)?;
        let whole = self.mul(quotient, divisor)?;
        Some([quotient, self.sub(dividend, whole)?])
    }

    /// `dividend / divisor`, where the divisor or the quotient is a single term and nothing remains.
    pub fn divide_exactly(&mut self, dividend: Expr, divisor: Expr) -> Option<Expr> {
        if divisor == Expr::of(1) {
            return Some(dividend);
        }
        if let Some(divisor) = divisor.as_constant() {
            return self.map(dividend, |number| (number.checked_rem(divisor)? == 0).then(|| number / divisor));
        }
        let last = *self.terms(divisor).last()?;
        let over_last = |term: Term| term.divided_by(last);
        if self.all_terms(divisor).count() == 1 {
            let terms: Terms = self.all_terms(dividend).map(over_last).collect::<Option<_>>()?;
            return self.collect(&terms, 0);
        }
        let candidates: Terms = self.all_terms(dividend).filter_map(over_last).collect();
        candidates.into_iter().find_map(|term| {
            let quotient = self.collect(&[term], 0)?;
            (self.mul(quotient, divisor)? == dividend).then_some(quotient)
        })
    }
}
