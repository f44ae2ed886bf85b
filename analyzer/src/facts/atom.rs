//! The unknowns that polynomials are made of, and the operations that give new ones.

use std::hash::BuildHasher;

use bitflags::bitflags;
use rustc_hash::FxBuildHasher;

use super::interval::Interval;
use super::monomial::AtomId;
use super::needs::Need;
use super::polynomial::{Algebra, Expr, gcd};
use super::samples::Samples;
use super::sums::SumId;
use crate::ir::{BlockId, Builtin, ObjectId, Value};

/// An atom that can be larger than this may well overflow whatever it is added to.
pub(super) const SMALL: i128 = 1 << 24;

#[derive(Clone, Copy, Debug)]
pub struct Atom {
    pub kind: AtomKind,
    pub range: Interval,
    pub trailing_zeros: u8,
    pub traits: Traits,
    /// Grows with the point in the kernel from which on the atom has its value.
    pub(super) rank: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomKind {
    /// The unsigned value of an IR value that is the same for the whole launch.
    Given(Value),
    /// The bytes from an object's base to the end of the memory that the host provides.
    Size(ObjectId),
    Builtin(Builtin),
    /// How many times the loop with this header has gone round.
    Counter(BlockId),
    /// The unsigned value of an IR value about which nothing more is known.
    Opaque(Value),
    /// What lies at an address in memory that the kernel does not write.
    Loaded {
        address: Expr,
        width: u8,
        needs: Need,
    },
    /// Rounded down. The divisor is positive, and the dividend fits `bits` bits.
    Quotient {
        of: Expr,
        by: Expr,
        bits: u8,
    },
    /// From 0 to below the divisor. It is the remainder of `of` only where `needs` hold.
    Remainder {
        of: Expr,
        by: Expr,
        needs: Need,
    },
    /// A quotient or remainder that rounds toward zero, of operands that may be negative.
    Truncated {
        of: Expr,
        by: Expr,
        is_remainder: bool,
    },
    /// Two to the power of an IR value, or of `most` if that is less.
    PowerOfTwo {
        exponent: Value,
        most: u8,
    },
    Min(Expr, Expr),
    Max(Expr, Expr),
    /// From 0 to the lesser of two values.
    AtMost(Expr, Expr, Value),
    /// What a machine integer holds of a value.
    Wrapped {
        of: Expr,
        width: u8,
        is_signed: bool,
    },
    /// One of the arms of a select, or of a phi's forward edges.
    Choice(Value),
    /// A loop's phi that does not move by a fixed step.
    Carried {
        phi: Value,
        is_signed: bool,
    },
}

bitflags! {
    /// What an atom depends on.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Traits: u16 {
        /// It differs within a launch.
        const VARYING = 1;
        const GROUP = 1 << 1;
        const COUNTER = 1 << 2;
        const DATA = 1 << 3;
        /// It may be near the limits of its type in an ordinary run.
        const WILD = 1 << 4;
        /// The base of a declared object.
        const ADDRESS = 1 << 5;
        /// An argument or a specialization constant.
        const INPUT = 1 << 6;
        const REMAINDER = 1 << 7;
        /// An argument that no guard and no division involves, as is the way with strides.
        const FREE = 1 << 8;
    }
}

/// What an atom is made of. Each varying atom has one of 64 bits as its mark.
#[derive(Clone, Copy)]
pub(super) struct Marks {
    pub own: u64,
    /// The atom, and all that it is defined by.
    pub reach: u64,
    /// How many names and numbers it takes to write out.
    pub length: u16,
    pub samples: Samples,
    /// The sum of just this atom.
    pub alone: SumId,
}

impl std::ops::Index<AtomId> for Algebra {
    type Output = Atom;

    fn index(&self, atom: AtomId) -> &Atom {
        &self.atoms[atom.index()]
    }
}

impl Algebra {
    /// An atom comes after all that it is defined by.
    pub(super) fn order(&self, atom: AtomId) -> (u32, AtomId) {
        (self[atom].rank, atom)
    }

    pub(super) fn marks(&self, atom: AtomId) -> &Marks {
        &self.marks[atom.index()]
    }

    pub(super) fn length(&self, expr: Expr) -> u16 {
        self.atoms_of(expr)
            .fold((expr.constant != 0).into(), |sum: u16, atom| sum.saturating_add(self.marks(atom).length))
    }

    /// The atom as an expression, or its value if its range has only one.
    pub(super) fn atom(&mut self, atom: Atom) -> Option<Expr> {
        self.atom_reaching(atom, 0)
    }

    /// The same, for one that is defined by atoms with this signature besides those that its kind names.
    pub(super) fn atom_reaching(&mut self, mut atom: Atom, reach: u64) -> Option<Expr> {
        if atom.range.low == atom.range.high {
            return atom.range.low.try_into().ok().map(Expr::of);
        }
        if atom.range.magnitude() <= SMALL {
            atom.traits.remove(Traits::WILD);
        }
        // No host knows where an object lies, so that a function of its address is no formula.
        if atom.traits.contains(Traits::ADDRESS) && !matches!(atom.kind, AtomKind::Given(_)) {
            (atom.traits, atom.rank) = ((atom.traits - Traits::ADDRESS) | Traits::VARYING, atom.rank.max(1));
        }
        self.known_atom(atom.kind).or_else(|| self.new_atom(atom, reach))
    }

    pub(super) fn known_atom(&self, kind: AtomKind) -> Option<Expr> {
        self.atom_ids.find(FxBuildHasher.hash_one(kind), |&id| self[id].kind == kind).map(|&id| self.of_atom(id))
    }

    fn new_atom(&mut self, atom: Atom, reach: u64) -> Option<Expr> {
        let id = AtomId::new(self.atoms.len(), atom.traits.contains(Traits::VARYING))?;
        let parts: &[Expr] = match atom.kind {
            AtomKind::Quotient { of: a, by: b, .. }
            | AtomKind::Remainder { of: a, by: b, .. }
            | AtomKind::Truncated { of: a, by: b, .. } => &[a, b],
            AtomKind::Min(a, b) | AtomKind::Max(a, b) | AtomKind::AtMost(a, b, _) => &[a, b],
            AtomKind::Wrapped { of, .. } => &[of],
            _ => &[],
        };
        let own = u64::from(id.is_varying()) << (self.varying_atoms % 64);
        self.varying_atoms += u32::from(id.is_varying());
        self.loop_atoms |= if matches!(atom.kind, AtomKind::Counter(_) | AtomKind::Carried { .. }) { own } else { 0 };
        self.marks.push(Marks {
            own,
            reach: parts.iter().fold(reach | own, |reach, &part| reach | self.reach(part)),
            length: parts.iter().fold(0_u16, |length, &part| length.saturating_add(self.length(part))).max(1),
            samples: self.samples_of_atom(id, &atom),
            alone: SumId::EMPTY,
        });
        self.atoms.push(atom);
        let hash = |id: &AtomId| FxBuildHasher.hash_one(self.atoms[id.index()].kind);
        self.atom_ids.insert_unique(hash(&id), id, hash);
        self.add_alone(id);
        Some(self.of_atom(id))
    }

    /// An atom that is a function of two expressions.
    pub(super) fn derived(
        &mut self,
        kind: AtomKind,
        range: Interval,
        trailing_zeros: u32,
        [a, b]: [Expr; 2],
    ) -> Option<Expr> {
        let (mut traits, rank) = (self.traits(a) | self.traits(b), self.rank(a).max(self.rank(b)));
        match kind {
            AtomKind::Quotient { .. } | AtomKind::Truncated { is_remainder: false, .. } => {
                traits.set(Traits::WILD, self.traits(a).contains(Traits::WILD))
            }
            AtomKind::Remainder { .. } | AtomKind::Min(..) if range.low >= 0 => {
                traits.set(Traits::WILD, (self.traits(a) & self.traits(b)).contains(Traits::WILD))
            }
            _ => {}
        }
        traits.set(Traits::REMAINDER, matches!(kind, AtomKind::Remainder { .. }));
        self.atom(Atom { kind, range, trailing_zeros: trailing_zeros.min(64) as u8, traits, rank })
    }

    pub fn kind(&self, expr: Expr) -> Option<AtomKind> {
        self.as_atom(expr).map(|atom| self[atom].kind)
    }

    /// `of / by`, rounded down, for a positive divisor.
    pub fn quotient(&mut self, of: Expr, by: Expr) -> Option<Expr> {
        self.quotient_within(of, by, 0)
    }

    /// The same, where `bits` is 0 or the dividend is known to be an unsigned number of so many bits.
    pub(super) fn quotient_within(&mut self, of: Expr, by: Expr, bits: u8) -> Option<Expr> {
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
        let multiplier =
            Some(self.content(of)).filter(|&multiplier| multiplier >= 1 << 8 && of.constant % multiplier == 0)?;
        let (dividend, real) =
            (self.map(of, |coefficient| Some(coefficient / multiplier))?, num_integer::div_ceil(divisor, multiplier));
        let (error, range) = (i128::from(multiplier) * i128::from(real) - i128::from(divisor), self.range(dividend));
        (range.low >= 0 && error.checked_mul(range.high)? < divisor.into())
            .then(|| self.quotient(dividend, Expr::of(real)))?
    }

    /// `of` modulo a positive divisor, where `needs` hold. The result is below the divisor even where they do not.
    pub(super) fn remainder(&mut self, of: Expr, by: Expr, needs: Need) -> Option<Expr> {
        let Some(divisor) = by.as_constant() else {
            let range = Interval::new(0, self.range(by).high.max(2) - 1);
            return self.derived(AtomKind::Remainder { of, by, needs }, range, 0, [of, by]);
        };
        (divisor > 0).then_some(())?;
        let of = self.filter(of, |_, term| term.coefficient % divisor != 0).plus(of.constant.rem_euclid(divisor))?;
        if of.as_constant().is_some()
            || needs == Need::NOTHING && Interval::new(0, divisor - 1).contains(self.range(of))
        {
            return Some(of);
        }
        let common = gcd(self.content(of), divisor);
        if common > 1 {
            let reduced = self.map(of, |coefficient| Some(coefficient.div_euclid(common)))?;
            let inner = self.remainder(reduced, Expr::of(divisor / common), needs)?;
            return self.scale(inner, common)?.plus(of.constant % common);
        }
        let trailing_zeros = self.trailing_zeros(of).min(divisor.trailing_zeros());
        let range = Interval::new(0, divisor - (1 << trailing_zeros));
        self.derived(AtomKind::Remainder { of, by, needs }, range, trailing_zeros, [of, by])
    }

    /// `x - x % 4` as `4 * (x / 4)`, and `4 * (x / 4) + x % 4` as `x`.
    pub(super) fn simplified(&mut self, expr: Expr) -> Expr {
        if !self.traits(expr).contains(Traits::REMAINDER) || self.terms(expr).len() < 2 {
            return expr;
        }
        let is_plain = |atom: &AtomId| matches!(self[*atom].kind, AtomKind::Remainder { by, needs: Need::NOTHING, .. } if by.as_constant().is_some());
        let remainders: smallvec::SmallVec<[AtomId; 4]> = self.atoms_of(expr).filter(is_plain).collect();
        remainders.into_iter().fold(expr, |expr, atom| {
            self.without_remainder(expr, atom)
                .filter(|&other| self.terms(other).len() < self.terms(expr).len())
                .unwrap_or(expr)
        })
    }

    fn without_remainder(&mut self, expr: Expr, atom: AtomId) -> Option<Expr> {
        let AtomKind::Remainder { of, by, needs: Need::NOTHING } = self[atom].kind else { return Some(expr) };
        // The quotient may be there already, made with more knowledge of its range.
        let is_partner =
            |other: &AtomId| matches!(self[*other].kind, AtomKind::Quotient { of: x, by: d, .. } if (x, d) == (of, by));
        let partner = self.atoms_of(expr).find(is_partner);
        let (quotient, minus_by) =
            (partner.map(|partner| self.of_atom(partner)).or_else(|| self.quotient(of, by))?, self.scale(by, -1)?);
        let value = self.add_product(of, quotient, minus_by)?;
        self.substitute(expr, atom, value)
    }

    /// The same value with each plain remainder written as `of - by * (of / by)`, which may make terms cancel.
    pub(super) fn without_remainders(&mut self, expr: Expr) -> Option<Expr> {
        let atoms: smallvec::SmallVec<[AtomId; 8]> = self.atoms_of(expr).collect();
        atoms.into_iter().try_fold(expr, |expr, atom| self.without_remainder(expr, atom))
    }
}
