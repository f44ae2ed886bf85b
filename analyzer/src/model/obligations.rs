//! Proof obligations.
//!
//! A machine value equals its polynomial only if nothing wrapped on the way. Translation goes ahead as if nothing did,
//! and carries an obligation with the symbol. A verdict stands once the prover has discharged all that it used.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::{Convention, Edge, GuardId, Guards};
use crate::algebra::Expr;
use crate::ir::BlockId;

/// A conjunction of things that must hold. Equal ones have equal handles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Obligation(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ObligationKind {
    None,
    /// Loaded data was taken to be as large as its type allows. That is true, but makes a poor clause.
    DataWidth,
    Both(Obligation, Obligation),
    /// The expression is not negative where the symbol is used. A clause may make it so.
    Nonnegative(Expr),
    /// The same, where no clause may be added for it.
    Provable(Expr),
    /// It is discharged under these guards instead.
    Under(Obligation, Guards),
    /// It is discharged with an edge's guards added.
    OnEdge(Obligation, Edge),
    /// It is discharged where control goes from one block to another.
    AtEdge(Obligation, BlockId, BlockId),
    /// It is discharged at the end of a block, before its branch.
    AtEnd(Obligation, BlockId),
    /// Neither side of the guard's comparison wrapped.
    Guard(GuardId),
    Clause(Condition),
    /// What keeps a value from wrapping, which may well rest on the width of data.
    NoWrap(Obligation),
}

/// Something that the host can check. Of two that are alike, the lesser is the stricter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Condition {
    Nonnegative(Expr),
    MultipleOf(Expr, u32),
    Convention(Convention),
}

pub(crate) struct Obligations {
    /// Each with whether it says itself where it is discharged, so that the guards at its use do not matter.
    kinds: Vec<(ObligationKind, bool)>,
    /// By the hash of their kinds.
    ids: HashTable<Obligation>,
    /// The first that a query made, once the kernel is translated.
    first_asked: Obligation,
}

impl Obligation {
    pub const NONE: Self = Self(0);
    pub(crate) const DATA_WIDTH: Self = Self(1);

    fn index(self) -> usize {
        self.0 as usize
    }
}

impl Condition {
    /// Whether two conditions differ in a constant term at most.
    pub fn is_like(self, other: Self) -> bool {
        match (self, other) {
            (Self::Nonnegative(a), Self::Nonnegative(b)) => a.without_constant() == b.without_constant(),
            _ => self == other,
        }
    }
}

impl Obligations {
    pub fn new(room: usize) -> Self {
        let mut kinds = Vec::with_capacity(4 * room);
        kinds.extend([(ObligationKind::None, true), (ObligationKind::DataWidth, true)]);
        Self { kinds, ids: HashTable::with_capacity(room), first_asked: Obligation(u32::MAX) }
    }

    /// From now on, the number of a new obligation depends on the order of the queries, so nothing may follow from it.
    pub fn settle(&mut self) {
        self.first_asked = Obligation(self.kinds.len() as u32);
    }

    #[inline]
    pub fn kind(&self, obligation: Obligation) -> ObligationKind {
        self.kinds[obligation.index()].0
    }

    #[inline]
    pub fn has_own_place(&self, obligation: Obligation) -> bool {
        self.kinds[obligation.index()].1
    }

    #[inline]
    pub fn both(&mut self, a: Obligation, b: Obligation) -> Obligation {
        // The parts are discharged in this order, and the first that fails decides what is tried next.
        let [first, last] = if b < a && b < self.first_asked { [b, a] } else { [a, b] };
        if first == Obligation::NONE || first == last {
            return last;
        }
        match (self.kind(first), self.kind(last)) {
            (_, ObligationKind::Both(x, y)) if x == first || y == first => last,
            (ObligationKind::Both(x, y), _) if x == last || y == last => first,
            _ => self.intern(ObligationKind::Both(first, last), self.has_own_place(a) && self.has_own_place(b)),
        }
    }

    pub fn all(&mut self, parts: impl IntoIterator<Item = Obligation>) -> Obligation {
        parts.into_iter().fold(Obligation::NONE, |all, part| self.both(all, part))
    }

    pub fn nonnegative(&mut self, expr: Expr) -> Obligation {
        self.intern(ObligationKind::Nonnegative(expr), false)
    }

    pub fn provable(&mut self, expr: Expr) -> Obligation {
        self.intern(ObligationKind::Provable(expr), false)
    }

    pub fn guard(&mut self, guard: GuardId) -> Obligation {
        self.intern(ObligationKind::Guard(guard), true)
    }

    pub fn clause(&mut self, condition: Condition) -> Obligation {
        self.intern(ObligationKind::Clause(condition), true)
    }

    pub fn under(&mut self, inner: Obligation, guards: Guards) -> Obligation {
        if self.has_own_place(inner) { inner } else { self.intern(ObligationKind::Under(inner, guards), true) }
    }

    pub fn on_edge(&mut self, inner: Obligation, edge: Edge) -> Obligation {
        if self.has_own_place(inner) { inner } else { self.intern(ObligationKind::OnEdge(inner, edge), false) }
    }

    pub fn at_edge(&mut self, inner: Obligation, from: BlockId, to: BlockId) -> Obligation {
        if self.has_own_place(inner) { inner } else { self.intern(ObligationKind::AtEdge(inner, from, to), true) }
    }

    pub fn at_end(&mut self, inner: Obligation, block: BlockId) -> Obligation {
        if self.has_own_place(inner) { inner } else { self.intern(ObligationKind::AtEnd(inner, block), true) }
    }

    pub fn no_wrap(&mut self, inner: Obligation) -> Obligation {
        if inner == Obligation::NONE {
            inner
        } else {
            self.intern(ObligationKind::NoWrap(inner), self.has_own_place(inner))
        }
    }

    #[inline(never)]
    fn intern(&mut self, kind: ObligationKind, has_own_place: bool) -> Obligation {
        let Self { kinds, ids, .. } = self;
        let next = Obligation(kinds.len() as u32);
        let entry = ids.entry(
            FxBuildHasher.hash_one(kind),
            |known| kinds[known.index()].0 == kind,
            |known| FxBuildHasher.hash_one(kinds[known.index()].0),
        );
        let obligation = *entry.or_insert(next).get();
        if obligation == next {
            kinds.push((kind, has_own_place));
        }
        obligation
    }
}
