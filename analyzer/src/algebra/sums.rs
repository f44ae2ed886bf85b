//! Keeps each sum of terms once, with what is known of it, so that equal sums have equal handles.

use std::cell::Cell;
use std::hash::Hasher;
use std::num::NonZeroU32;

use hashbrown::HashTable;
use rustc_hash::FxHasher;

use super::atom::Traits;
use super::interval::Interval;
use super::monomial::{AtomId, Term};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SumId(NonZeroU32);

pub(super) struct Sum {
    start: u32,
    end: u32,
    /// The sum with every sign changed, once that is asked for.
    pub negated: Option<SumId>,
    /// Empty until it is asked for.
    pub range: Cell<Interval>,
    /// The atom that is defined last.
    pub lead: Option<AtomId>,
    pub traits: Traits,
    /// One bit for each atom, modulo 64.
    pub signature: u64,
    /// The same for the varying atoms, and for all that they are defined by.
    pub reach: u64,
}

pub(super) struct Sums {
    terms: Vec<Term>,
    sums: Vec<Sum>,
    /// Each sum that has been looked up, with its hash.
    table: HashTable<(SumId, u32)>,
}

impl SumId {
    pub const EMPTY: Self = Self(NonZeroU32::MIN);

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl std::ops::Index<SumId> for Sums {
    type Output = Sum;

    fn index(&self, sum: SumId) -> &Sum {
        &self.sums[sum.index()]
    }
}

impl std::ops::IndexMut<SumId> for Sums {
    fn index_mut(&mut self, sum: SumId) -> &mut Sum {
        &mut self.sums[sum.index()]
    }
}

/// A table wants both ends of a hash to vary.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Sums {
    /// With room for about so many.
    pub fn new(room: usize) -> Self {
        let terms = Vec::with_capacity(6 * room);
        let sums = Vec::with_capacity(2 * room);
        let mut new = Self { terms, sums, table: HashTable::with_capacity(room) };
        new.add(&[]);
        new
    }

    #[inline]
    pub fn terms(&self, sum: SumId) -> &[Term] {
        &self.terms[self[sum].start as usize..self[sum].end as usize]
    }

    /// Adds a sum that is not there yet, and of whose atoms nothing is noted.
    pub fn add(&mut self, terms: &[Term]) -> SumId {
        let start = self.terms.len() as u32;
        let id = SumId(NonZeroU32::MIN.saturating_add(self.sums.len() as u32));
        self.terms.extend_from_slice(terms);
        self.sums.push(Sum {
            start,
            end: self.terms.len() as u32,
            negated: None,
            range: Cell::new(Interval::EMPTY),
            lead: None,
            traits: Traits::empty(),
            signature: 0,
            reach: 0,
        });
        id
    }

    /// The sum of `terms`, and whether it is new.
    #[inline]
    pub fn find_or_add(&mut self, terms: &[Term]) -> (SumId, bool) {
        let mut hasher = FxHasher::default();
        terms.iter().for_each(|term| hasher.write_u64(term.digest()));
        let hash = hasher.finish() as u32;
        if let Some(&(sum, _)) = self.table.find(spread(hash), |&(sum, own)| own == hash && self.terms(sum) == terms) {
            return (sum, false);
        }
        let sum = self.add(terms);
        self.table.insert_unique(spread(hash), (sum, hash), |&(_, hash)| spread(hash));
        (sum, true)
    }
}
