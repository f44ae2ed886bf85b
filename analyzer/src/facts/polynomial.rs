//! Polynomials over atoms, with mathematical integers. Each exists once, so equal ones have equal handles.
//!
//! An operation gives `None` where its result would overflow or grow too large.

use std::cell::OnceCell;
use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::atom::{Atom, AtomId, AtomKind, Marks, Traits};
use super::interval::Interval;

const MAX_TERMS: usize = 24;

/// A sum of terms and a constant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expr {
    sum: u32,
    pub constant: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub monomial: Monomial,
    pub coefficient: i64,
}

/// A product of up to four atoms, sorted and packed from the low end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Monomial(u64);

pub type Terms = SmallVec<[Term; 8]>;

/// What is known of a sum of terms.
struct Sum {
    start: u32,
    len: u32,
    range: OnceCell<Interval>,
    /// The atom that is defined last.
    lead: Option<AtomId>,
    traits: Traits,
    /// One bit for each atom, modulo 64.
    signature: u64,
    /// The same for the varying atoms, and for all that they are defined by.
    reach: u64,
    hash: u32,
    /// The sum with every sign changed, or 0 until that is asked for.
    negated: u32,
}

pub struct Algebra {
    pub(super) atoms: Vec<Atom>,
    pub(super) atom_ids: FxHashMap<AtomKind, AtomId>,
    pub(super) marks: Vec<Marks>,
    pub(super) varying_atoms: u32,
    /// The marks of counters and carried values.
    pub(super) loop_atoms: u64,
    /// Whether people will read the formulas, which makes it worth time to keep them short.
    pub(super) is_read: bool,
    terms: Vec<Term>,
    sums: Vec<Sum>,
    table: HashTable<u32>,
}

impl Expr {
    pub const fn of(constant: i64) -> Self {
        Self { sum: 0, constant }
    }

    pub fn as_constant(self) -> Option<i64> {
        (self.sum == 0).then_some(self.constant)
    }

    pub fn plus(self, constant: i64) -> Option<Self> {
        Some(Self { constant: self.constant.checked_add(constant)?, ..self })
    }

    pub fn without_constant(self) -> Self {
        Self { constant: 0, ..self }
    }
}

impl Monomial {
    pub const ONE: Self = Self(0);

    pub fn atoms(self) -> impl Iterator<Item = AtomId> + Clone {
        std::iter::successors(Some(self.0), |bits| Some(bits >> 16))
            .take_while(|&bits| bits != 0)
            .map(|bits| AtomId(bits as u16))
    }

    pub fn from_atoms(atoms: impl IntoIterator<Item = AtomId>) -> Option<Self> {
        atoms.into_iter().try_fold(Self::ONE, Self::with)
    }

    fn with(self, atom: AtomId) -> Option<Self> {
        let shift = 16 * self.atoms().take_while(|&own| own > atom).count();
        (self.0 >> 48 == 0)
            .then(|| Self(self.0 & ((1 << shift) - 1) | (self.0 >> shift << 16 | u64::from(atom.0)) << shift))
    }

    fn times(self, other: Self) -> Option<Self> {
        other.atoms().try_fold(self, Self::with)
    }

    /// This product with one factor `atom` taken out, if it has one.
    #[inline]
    pub fn without(self, atom: AtomId) -> Option<Self> {
        let shift = [0, 16, 32, 48].into_iter().find(|shift| (self.0 >> shift) as u16 == atom.0)?;
        Some(Self(self.0 & ((1 << shift) - 1) | (self.0 >> shift >> 16) << shift))
    }

    fn divided_by(self, other: Self) -> Option<Self> {
        other.atoms().try_fold(self, Self::without)
    }
}

/// A table wants both ends of a hash to vary.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Algebra {
    /// With room for about so many sums.
    pub(super) fn new(room: usize, is_read: bool) -> Self {
        let mut sums = Vec::with_capacity(2 * room);
        sums.push(Sum {
            start: 0,
            len: 0,
            range: OnceCell::new(),
            lead: None,
            traits: Traits::empty(),
            signature: 0,
            reach: 0,
            hash: 0,
            negated: 0,
        });
        Self {
            is_read,
            atoms: Vec::with_capacity(room / 2),
            marks: Vec::with_capacity(room / 2),
            varying_atoms: 0,
            loop_atoms: 0,
            atom_ids: FxHashMap::with_capacity_and_hasher(room / 8, FxBuildHasher),
            terms: Vec::with_capacity(6 * room),
            sums,
            table: HashTable::with_capacity(room),
        }
    }

    #[inline]
    pub fn terms(&self, expr: Expr) -> &[Term] {
        let sum = &self.sums[expr.sum as usize];
        &self.terms[sum.start as usize..][..sum.len as usize]
    }

    #[inline]
    pub fn range(&self, expr: Expr) -> Interval {
        let of_terms =
            || self.terms(expr).iter().fold(Interval::point(0), |range, &term| range + self.term_range(term));
        *self.sums[expr.sum as usize].range.get_or_init(of_terms) + Interval::point(expr.constant)
    }

    pub fn lead(&self, expr: Expr) -> Option<AtomId> {
        self.sums[expr.sum as usize].lead
    }

    pub fn traits(&self, expr: Expr) -> Traits {
        self.sums[expr.sum as usize].traits
    }

    /// Whether the host can compute it: it is the same for the whole launch.
    pub fn is_formula(&self, expr: Expr) -> bool {
        !self.traits(expr).contains(Traits::VARYING)
    }

    /// Whether it has only given values and built-ins, and no quotient, minimum or other derived atom.
    pub(super) fn is_plain(&self, expr: Expr) -> bool {
        self.atoms_of(expr).all(|atom| matches!(self[atom].kind, AtomKind::Given(_) | AtomKind::Builtin(_)))
    }

    pub(super) fn signature(&self, expr: Expr) -> u64 {
        self.sums[expr.sum as usize].signature
    }

    pub(super) fn reach(&self, expr: Expr) -> u64 {
        self.sums[expr.sum as usize].reach
    }

    pub(super) fn rank(&self, expr: Expr) -> u32 {
        self.lead(expr).map_or(0, |lead| self[lead].rank)
    }

    /// The atoms of each term, with repeats.
    pub fn atoms_of(&self, expr: Expr) -> impl Iterator<Item = AtomId> + Clone {
        self.terms(expr).iter().flat_map(|term| term.monomial.atoms())
    }

    pub fn as_atom(&self, expr: Expr) -> Option<AtomId> {
        match *self.terms(expr) {
            [Term { monomial: Monomial(atom @ ..=0xffff), coefficient: 1 }] if expr.constant == 0 => {
                Some(AtomId(atom as u16))
            }
            _ => None,
        }
    }

    pub(super) fn term_range(&self, term: Term) -> Interval {
        let product = term.monomial.atoms().map(|atom| self[atom].range).reduce(|product, range| product * range);
        product.unwrap_or(Interval::point(1)) * Interval::point(term.coefficient)
    }

    pub fn term_traits(&self, term: Term) -> Traits {
        term.monomial.atoms().fold(Traits::empty(), |traits, atom| traits | self[atom].traits)
    }

    pub(super) fn term_trailing_zeros(&self, term: Term) -> u32 {
        term.coefficient.trailing_zeros()
            + term.monomial.atoms().map(|atom| u32::from(self[atom].trailing_zeros)).sum::<u32>()
    }

    /// How many low bits are certainly zero.
    pub(super) fn trailing_zeros(&self, expr: Expr) -> u32 {
        self.terms(expr)
            .iter()
            .map(|&term| self.term_trailing_zeros(term))
            .fold(expr.constant.trailing_zeros(), u32::min)
    }

    /// The greatest common divisor of the coefficients; 0 for a constant.
    pub fn content(&self, expr: Expr) -> i64 {
        self.terms(expr)
            .iter()
            .fold(0, |divisor, term| if divisor == 1 { 1 } else { num_integer::gcd(divisor, term.coefficient) })
    }

    /// `terms` are sorted by monomial, with no zeros and no constant.
    fn intern(&mut self, terms: &[Term], constant: i64) -> Option<Expr> {
        if terms.is_empty() {
            return Some(Expr::of(constant));
        }
        if terms.len() > MAX_TERMS || terms.iter().any(|term| term.coefficient == i64::MIN) {
            return None;
        }
        let hash = spread(FxBuildHasher.hash_one(terms) as u32);
        if let Some(&sum) = self.table.find(hash, |&sum| self.terms(Expr { sum, constant }) == terms) {
            return Some(Expr { sum, constant });
        }
        let mut new = Sum {
            start: self.terms.len() as u32,
            len: terms.len() as u32,
            range: OnceCell::new(),
            hash: hash as u32,
            ..self.sums[0]
        };
        for &term in terms {
            for atom in term.monomial.atoms() {
                new.traits |= self[atom].traits;
                new.signature |= atom.signature();
                new.reach |= self.marks(atom).reach;
                new.lead = Some(new.lead.filter(|&lead| self.order(lead) > self.order(atom)).unwrap_or(atom));
            }
        }
        let sum = self.sums.len() as u32;
        self.terms.extend_from_slice(terms);
        self.sums.push(new);
        self.table.insert_unique(hash, sum, |&sum| spread(self.sums[sum as usize].hash));
        Some(Expr { sum, constant })
    }

    /// The sum of any terms and a constant.
    pub fn collect(&mut self, mut terms: Terms, mut constant: i64) -> Option<Expr> {
        if let [Term { monomial: Monomial::ONE, coefficient }] = terms[..] {
            return constant.checked_add(coefficient).map(Expr::of);
        }
        terms.sort_unstable_by_key(|term| term.monomial);
        let mut merged = Terms::new();
        for term in terms {
            match merged.last_mut() {
                _ if term.monomial == Monomial::ONE => constant = constant.checked_add(term.coefficient)?,
                Some(last) if last.monomial == term.monomial => {
                    last.coefficient = last.coefficient.checked_add(term.coefficient)?
                }
                _ => merged.push(term),
            }
        }
        merged.retain(|term| term.coefficient != 0);
        self.intern(&merged, constant)
    }

    pub fn of_atom(&mut self, atom: AtomId) -> Expr {
        self.intern(&[Term { monomial: Monomial(atom.0.into()), coefficient: 1 }], 0).unwrap_or_default()
    }

    /// The terms that `keep` accepts, without the constant.
    pub fn filter(&mut self, expr: Expr, keep: impl Fn(&Self, Term) -> bool) -> Expr {
        let mut kept = Terms::new();
        self.terms(expr).iter().filter(|&&term| keep(self, term)).for_each(|&term| kept.push(term));
        if kept.len() == self.terms(expr).len() {
            expr.without_constant()
        } else {
            self.intern(&kept, 0).unwrap_or_default()
        }
    }

    /// Changes each coefficient and the constant.
    pub(super) fn map(&mut self, expr: Expr, change: impl Fn(i64) -> Option<i64>) -> Option<Expr> {
        let mut terms = Terms::from_slice(self.terms(expr));
        for term in &mut terms {
            term.coefficient = change(term.coefficient)?;
        }
        terms.retain(|term| term.coefficient != 0);
        let constant = change(expr.constant)?;
        if terms[..] == *self.terms(expr) { Some(Expr { constant, ..expr }) } else { self.intern(&terms, constant) }
    }

    pub fn scale(&mut self, expr: Expr, factor: i64) -> Option<Expr> {
        let constant = expr.constant.checked_mul(factor)?;
        match (factor, self.sums[expr.sum as usize].negated) {
            _ if factor == 1 || expr.sum == 0 => Some(Expr { constant, ..expr }),
            (-1, sum @ 1..) => Some(Expr { sum, constant }),
            _ => {
                let scaled = self.map(expr, |coefficient| coefficient.checked_mul(factor))?;
                if factor == -1 {
                    (self.sums[expr.sum as usize].negated, self.sums[scaled.sum as usize].negated) =
                        (scaled.sum, expr.sum);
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
        if a.sum == 0 || b.sum == 0 {
            return Some(Expr { constant, ..if b.sum == 0 { a } else { self.scale(b.without_constant(), factor)? } });
        }
        if a.sum == b.sum && factor == -1 {
            return Some(Expr::of(constant));
        }
        let (mut terms, mut rest) = (Terms::new(), self.terms(a));
        for term in self.terms(b) {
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
        terms.extend_from_slice(rest);
        self.intern(&terms, constant)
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
        let mut terms = Terms::from_slice(self.terms(sum));
        for x in self.all_terms(a) {
            for y in self.all_terms(b) {
                terms.push(Term {
                    monomial: x.monomial.times(y.monomial)?,
                    coefficient: x.coefficient.checked_mul(y.coefficient)?,
                });
            }
        }
        self.collect(terms, sum.constant)
    }

    /// The terms, with the constant as one of them unless it is zero.
    pub fn all_terms(&self, expr: Expr) -> impl DoubleEndedIterator<Item = Term> {
        let constant = (expr.constant != 0).then_some(Term { monomial: Monomial::ONE, coefficient: expr.constant });
        constant.into_iter().chain(self.terms(expr).iter().copied())
    }

    /// The `cofactor` and `rest` of `expr = atom * cofactor + rest`.
    pub fn split(&mut self, expr: Expr, atom: AtomId) -> (Expr, Expr) {
        let (mut cofactor, mut rest) = (Terms::new(), Terms::new());
        for &term in self.terms(expr) {
            match term.monomial.without(atom) {
                Some(monomial) => cofactor.push(Term { monomial, ..term }),
                None => rest.push(term),
            }
        }
        (self.collect(cofactor, 0).unwrap_or_default(), self.intern(&rest, expr.constant).unwrap_or_default())
    }

    pub fn mentions(&self, expr: Expr, atom: AtomId) -> bool {
        self.signature(expr) & atom.signature() != 0 && self.atoms_of(expr).any(|own| own == atom)
    }

    pub(super) fn substitute(&mut self, expr: Expr, atom: AtomId, value: Expr) -> Option<Expr> {
        let (cofactor, rest) = self.split(expr, atom);
        let cofactor = if self.mentions(cofactor, atom) { self.substitute(cofactor, atom, value)? } else { cofactor };
        self.add_product(rest, cofactor, value)
    }

    /// `dividend / divisor`, where the divisor or the quotient is a single term and nothing remains.
    pub fn divide_exactly(&mut self, dividend: Expr, divisor: Expr) -> Option<Expr> {
        if divisor == Expr::of(1) {
            return Some(dividend);
        }
        let last = self.all_terms(divisor).next_back()?;
        let over_last = |term: Term| {
            let coefficient =
                (term.coefficient.checked_rem(last.coefficient)? == 0).then(|| term.coefficient / last.coefficient)?;
            Some(Term { monomial: term.monomial.divided_by(last.monomial)?, coefficient })
        };
        if self.all_terms(divisor).count() == 1 {
            let terms = self.all_terms(dividend).map(over_last).collect::<Option<_>>()?;
            return self.collect(terms, 0);
        }
        let candidates: Terms = self.all_terms(dividend).filter_map(over_last).collect();
        candidates.into_iter().find_map(|term| {
            let quotient = self.collect(Terms::from_slice(&[term]), 0)?;
            (self.mul(quotient, divisor)? == dividend).then_some(quotient)
        })
    }
}
