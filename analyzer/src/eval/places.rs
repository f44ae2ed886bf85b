//! The places in workgroup memory that accesses go to. Loops and unrolled code go to the same few over and over.

use std::hash::BuildHasher;
use std::ops::Range;

use cranelift_entity::{PrimaryMap, entity_impl};
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::access::Footprint;

/// Workgroup memory past this many bytes of one object is not watched.
pub(super) const MAX_SHADOW: i64 = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PlaceId(u32);
entity_impl!(PlaceId);

/// The bytes that each of some invocations touches.
pub(super) struct Place {
    /// Of the first access that went there.
    pub footprint: Footprint,
    /// Whether all its bytes are known to have been written.
    pub is_written: bool,
}

#[derive(Default)]
pub(super) struct Places {
    pub all: PrimaryMap<PlaceId, Place>,
    ids: HashTable<PlaceId>,
}

impl Places {
    pub fn of(&mut self, footprint: &Footprint) -> PlaceId {
        let Self { all, ids } = self;
        let hash =
            |of: &Footprint| FxBuildHasher.hash_one((of.region, of.offset(0), of.offsets.spread(), of.lanes.digest()));
        let is_same = |&place: &PlaceId| {
            let own = &all[place].footprint;
            (own.region, own.first, own.end) == (footprint.region, footprint.first, footprint.end)
                && own.lanes == footprint.lanes
                && own.offsets.is_plainly(&footprint.offsets)
        };
        let entry = ids.entry(hash(footprint), is_same, |&place| hash(&all[place].footprint));
        *entry.or_insert_with(|| all.push(Place { footprint: footprint.clone(), is_written: false })).get()
    }
}

/// Visits each lane whose bytes are where the shadow reaches, and says whether all are.
#[inline(always)]
pub(super) fn for_each_range(footprint: &Footprint, mut visit: impl FnMut(usize, Range<usize>)) -> bool {
    let first = footprint.first as usize;
    let end = footprint.end as usize;
    let mut is_all = true;
    let limit = (MAX_SHADOW - footprint.end).max(0) as u64;
    footprint.offsets.for_each_in(&footprint.lanes, |lane, offset| match offset < limit {
        true => visit(lane, offset as usize + first..offset as usize + end),
        false => is_all = false,
    });
    is_all
}
