//! The unknowns that polynomials are made of.

use std::fmt::Debug;
use std::hash::{BuildHasher, Hash};
use std::mem::discriminant;

use bitflags::bitflags;
use rustc_hash::FxBuildHasher;

use super::sums::SumId;
use super::{Algebra, AtomId, Expr, Interval};

/// An atom that can be larger than this may well overflow whatever it is added to.
pub const SMALL: i128 = 1 << 24;

/// The caller's name for an unknown.
pub trait Indeterminate: Copy + Debug + Eq + Hash {
    /// What the caller must show before it uses the definition of a remainder.
    type Premise: Copy + Debug + Eq + Hash;
    const UNCONDITIONAL: Self::Premise;

    /// Whether a loop changes it from one iteration to the next.
    fn is_loop_carried(self) -> bool;
}

#[derive(Clone, Copy, Debug)]
pub struct Atom<L: Indeterminate> {
    pub kind: AtomKind<L>,
    pub range: Interval,
    pub trailing_zeros: u8,
    pub traits: Traits,
    /// Atoms are eliminated from the highest rank down. None has a lower rank than those that define it.
    pub rank: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomKind<L: Indeterminate> {
    Leaf(L),
    /// Rounded down. The divisor is positive, and the dividend fits `bits` bits.
    Quotient {
        of: Expr,
        by: Expr,
        bits: u8,
    },
    /// From 0 to below the divisor. It is the remainder of `of` only where `premise` holds.
    Remainder {
        of: Expr,
        by: Expr,
        premise: L::Premise,
    },
    /// A quotient or remainder that rounds toward zero, of operands that may be negative.
    Truncated {
        of: Expr,
        by: Expr,
        is_remainder: bool,
    },
    Min(Expr, Expr),
    Max(Expr, Expr),
    /// An unknown from 0 to the lesser of two values.
    AtMost(Expr, Expr, L),
    /// What a machine integer holds of a value.
    Wrapped {
        of: Expr,
        width: u8,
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
        /// It may be near the limits of its type in a typical run.
        const FULL_RANGE = 1 << 4;
        /// The base of a declared object.
        const ADDRESS = 1 << 5;
        /// An argument or a specialization constant.
        const INPUT = 1 << 6;
        const REMAINDER = 1 << 7;
        /// An argument that no guard and no division involves, as is the way with strides.
        const STRIDE = 1 << 8;
    }
}

impl<L: Indeterminate> AtomKind<L> {
    /// The polynomials that it is a function of.
    pub fn parts(self) -> smallvec::SmallVec<[Expr; 2]> {
        match self {
            Self::Quotient { of: a, by: b, .. }
            | Self::Remainder { of: a, by: b, .. }
            | Self::Truncated { of: a, by: b, .. }
            | Self::Min(a, b)
            | Self::Max(a, b)
            | Self::AtMost(a, b, _) => [a, b].into(),
            Self::Wrapped { of, .. } => smallvec::smallvec![of],
            Self::Leaf(_) => smallvec::SmallVec::new(),
        }
    }
}

/// What an atom is made of. Each varying atom has one of 64 bits as its mark.
#[derive(Clone, Copy)]
pub struct Marks {
    pub own: u64,
    /// The atom, and all that it is defined by.
    pub reach: u64,
    /// How many names and numbers it takes to write out.
    pub length: u16,
    /// A hash of its definition. Unlike its id, this does not depend on which derived atom was made first.
    pub(super) fingerprint: u32,
    /// 0 for an atom from before [`Algebra::settle`]. A later one has more than all that it is defined by.
    depth: u16,
    /// The sum of just this atom.
    pub(super) alone: SumId,
}

fn mixed(value: impl Hash) -> u32 {
    FxBuildHasher.hash_one(value) as u32
}

impl<L: Indeterminate> std::ops::Index<AtomId> for Algebra<L> {
    type Output = Atom<L>;

    fn index(&self, atom: AtomId) -> &Atom<L> {
        &self.atoms[atom.index()]
    }
}

impl<L: Indeterminate> Algebra<L> {
    /// The atom that was made as number `index`, if there are so many.
    pub fn atom_number(&self, index: usize) -> Option<AtomId> {
        AtomId::new(index, self.atoms.get(index)?.traits.contains(Traits::VARYING))
    }

    /// The marks of all that loops carry.
    pub fn loop_marks(&self) -> u64 {
        self.loop_atoms
    }

    /// An atom comes after all that it is defined by.
    pub fn order(&self, atom: AtomId) -> (u32, u16, u32, AtomId) {
        let &Marks { depth, fingerprint, .. } = self.marks(atom);
        (self[atom].rank, depth, if depth == 0 { 0 } else { fingerprint }, atom)
    }

    /// From now on, an atom's order and its marks follow from its definition, and not from when it is made.
    pub fn settle(&mut self) {
        self.is_settled = true;
    }

    pub fn marks(&self, atom: AtomId) -> &Marks {
        &self.marks[atom.index()]
    }

    pub fn length(&self, expr: Expr) -> u16 {
        self.atoms_of(expr)
            .fold((expr.constant != 0).into(), |sum: u16, atom| sum.saturating_add(self.marks(atom).length))
    }

    /// A hash that does not depend on the order of the terms, or on that of their factors.
    pub(super) fn fingerprint(&self, expr: Expr) -> u32 {
        self.terms(expr).iter().fold(mixed(expr.constant), |sum, term| {
            let factors = term.monomial.atoms().map(|atom| self.marks(atom).fingerprint).fold(0, u32::wrapping_add);
            sum.wrapping_add(mixed((term.coefficient, factors)))
        })
    }

    /// The atom as an expression, or its value if its range has only one.
    pub fn atom(&mut self, atom: Atom<L>) -> Option<Expr> {
        self.atom_reaching(atom, 0)
    }

    /// The same, for one that is defined by atoms with this signature besides those that its kind names.
    pub fn atom_reaching(&mut self, mut atom: Atom<L>, reach: u64) -> Option<Expr> {
        if atom.range.low == atom.range.high {
            return atom.range.low.try_into().ok().map(Expr::of);
        }
        if atom.range.magnitude() <= SMALL {
            atom.traits.remove(Traits::FULL_RANGE);
        }
        // No host knows where an object lies, so that a function of its address is no formula.
        if atom.traits.contains(Traits::ADDRESS) && !matches!(atom.kind, AtomKind::Leaf(_)) {
            (atom.traits, atom.rank) = ((atom.traits - Traits::ADDRESS) | Traits::VARYING, atom.rank.max(1));
        }
        self.known_atom(atom.kind).or_else(|| self.new_atom(atom, reach))
    }

    pub fn known_atom(&self, kind: AtomKind<L>) -> Option<Expr> {
        self.atom_ids.find(FxBuildHasher.hash_one(kind), |&id| self[id].kind == kind).map(|&id| self.of_atom(id))
    }

    fn new_atom(&mut self, atom: Atom<L>, reach: u64) -> Option<Expr> {
        let id = AtomId::new(self.atoms.len(), atom.traits.contains(Traits::VARYING))?;
        let parts = atom.kind.parts();
        let parts = parts.as_slice();
        let own = u64::from(id.is_varying()) << (self.varying_atoms % 64);
        self.varying_atoms += u32::from(id.is_varying() && !self.is_settled);
        self.loop_atoms |= if matches!(atom.kind, AtomKind::Leaf(leaf) if leaf.is_loop_carried()) { own } else { 0 };
        let deepest = parts.iter().flat_map(|&part| self.atoms_of(part)).map(|part| self.marks(part).depth).max();
        self.marks.push(Marks {
            own,
            reach: parts.iter().fold(reach | own, |reach, &part| reach | self.reach(part)),
            length: parts.iter().fold(0_u16, |length, &part| length.saturating_add(self.length(part))).max(1),
            fingerprint: match *parts {
                [] => mixed(atom.kind),
                _ => parts
                    .iter()
                    .fold(mixed(discriminant(&atom.kind)), |all, &part| mixed((all, self.fingerprint(part)))),
            },
            depth: deepest.unwrap_or(0) + u16::from(self.is_settled),
            alone: SumId::EMPTY,
        });
        self.atoms.push(atom);
        let hash = |id: &AtomId| FxBuildHasher.hash_one(self.atoms[id.index()].kind);
        self.atom_ids.insert_unique(hash(&id), id, hash);
        self.add_alone(id);
        Some(self.of_atom(id))
    }

    /// An atom that is a function of two expressions.
    pub fn derived(
        &mut self,
        kind: AtomKind<L>,
        range: Interval,
        trailing_zeros: u32,
        [a, b]: [Expr; 2],
    ) -> Option<Expr> {
        let mut traits = self.traits(a) | self.traits(b);
        let rank = self.rank(a).max(self.rank(b));
        match kind {
            AtomKind::Quotient { .. } | AtomKind::Truncated { is_remainder: false, .. } => {
                traits.set(Traits::FULL_RANGE, self.traits(a).contains(Traits::FULL_RANGE))
            }
            AtomKind::Remainder { .. } | AtomKind::Min(..) if range.low >= 0 => {
                traits.set(Traits::FULL_RANGE, (self.traits(a) & self.traits(b)).contains(Traits::FULL_RANGE))
            }
            _ => {}
        }
        traits.set(Traits::REMAINDER, matches!(kind, AtomKind::Remainder { .. }));
        self.atom(Atom { kind, range, trailing_zeros: trailing_zeros.min(64) as u8, traits, rank })
    }

    pub fn kind(&self, expr: Expr) -> Option<AtomKind<L>> {
        self.as_atom(expr).map(|atom| self[atom].kind)
    }
}
