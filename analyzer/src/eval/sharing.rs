//! Barriers, and which bytes of workgroup memory have been written.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::access::Footprint;
use super::lanes::{Cell, Mask};
use super::memory::RegionId;
use super::places::{PlaceId, Places, for_each_range};
use super::races::{Logged, Races};
use super::written::Written;
use super::{Divergence, Followed, Machine};
use crate::ir::{AccessId, AccessKind, BarrierKind, Fence, Value};

#[derive(Default)]
pub(super) struct Sharing {
    pub places: Places,
    pub races: Races,
    shadows: FxHashMap<RegionId, Shadow>,
    subgroup_barriers: u32,
    /// Invocations that missed a barrier, so that what they do next has no known place in time.
    absent: Mask,
    /// Who missed which barrier, while it is not known where they went.
    missed: Vec<(Value, Mask)>,
    is_stopped: bool,
    /// Where each access in a loop last went.
    latest: FxHashMap<AccessId, PlaceId>,
}

#[derive(Default)]
struct Shadow {
    written: Written,
    /// A write went somewhere unknown in it.
    may_be_written: bool,
}

impl Sharing {
    pub fn may_be_written(&mut self, region: RegionId) {
        self.shadows.entry(region).or_default().may_be_written = true;
    }

    /// From here on, some invocation is missing from the run, so unwritten memory means nothing.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    pub fn note_stored(&mut self, access: AccessId, offset: u32, cell: &Cell, width: u8) {
        if let Some(last) = self.races.log.last_mut().filter(|last| last.access == access && offset == 0) {
            last.stored = (cell.clone(), width);
        }
    }
}

fn as_range((low, high): (i128, i128)) -> Option<Range<usize>> {
    Some(usize::try_from(low).ok()?..usize::try_from(high).ok()?)
}

impl Machine<'_> {
    pub(super) fn barrier(&mut self, barrier: Value, kind: BarrierKind, active: &Mask) {
        match kind {
            BarrierKind::Subgroup => return self.sharing.subgroup_barriers += 1,
            BarrierKind::Workgroup { .. } if !self.flow.is_uncertain => self.check_arrival(barrier, active),
            BarrierKind::Workgroup { .. } | BarrierKind::Unaligned => {}
            BarrierKind::Unknown => self.sharing.stop(),
        }
        if kind != (BarrierKind::Workgroup { fence: Fence::None }) {
            self.find_races();
        }
        self.sharing.absent |= self.everyone - *active;
    }

    fn check_arrival(&mut self, barrier: Value, active: &Mask) {
        for (missed, lanes) in
            self.sharing.missed.extract_if(.., |(_, lanes)| !(*lanes & *active).is_empty()).collect::<Vec<_>>()
        {
            let absent = self.local_id((lanes & *active).first().unwrap_or(0));
            self.run
                .divergences
                .entry(missed)
                .and_modify(|divergence| (divergence.absent, divergence.goes_to) = (absent, Some(barrier)));
        }
        let missing = self.everyone - *active;
        if let (Some(absent), Some(arrives), false) =
            (missing.first(), active.first(), self.run.divergences.contains_key(&barrier))
        {
            let divergence = Divergence {
                arrives: self.local_id(arrives),
                absent: self.local_id(absent),
                iterations: self.flow.iterations(),
                goes_to: None,
            };
            self.run.divergences.insert(barrier, divergence);
            self.sharing.missed.push((barrier, missing));
        }
    }

    /// A barrier that may have run, for all invocations together or only for some.
    pub(super) fn skip_barrier(&mut self, is_together: bool) {
        self.find_races();
        if !is_together {
            self.flow.is_uncertain = true;
            self.sharing.absent = self.everyone;
        }
    }

    pub(super) fn share(&mut self, footprint: &mut Footprint) {
        let id = footprint.access;
        let access = &self.body.accesses[footprint.access];
        let mut place = self.sharing.places.of(footprint);
        let iterations = self.flow.iterations();
        let is_repeat =
            self.flow.is_in_loop() && !self.slice.watch.values && self.sharing.latest.insert(id, place) == Some(place);
        if access.reads() && access.is_plain && !is_repeat {
            self.check_written(footprint, place);
        }
        self.follow_once(footprint);
        if access.kind == AccessKind::Write && !is_repeat {
            self.mark_written(footprint, place);
        }
        if !(footprint.lanes & self.sharing.absent).is_empty() {
            if access.kind == AccessKind::Write && self.sharing.absent != self.everyone {
                self.run.unwritten.retain(|_, sample| sample.object != self.memory.region(footprint.region).object);
            }
            footprint.lanes = footprint.lanes - self.sharing.absent;
            place = self.sharing.places.of(footprint);
        }
        if access.is_plain && !footprint.lanes.is_empty() {
            let subgroup_barriers = self.sharing.subgroup_barriers;
            let stored = Default::default();
            self.sharing.races.log.push(Logged { access: id, place, subgroup_barriers, iterations, stored });
        }
    }

    fn check_written(&mut self, footprint: &Footprint, place: PlaceId) {
        let is_initialized =
            self.memory.region(footprint.region).object.is_none_or(|object| self.body.objects[object].is_initialized);
        let shadow = self.sharing.shadows.entry(footprint.region).or_default();
        let is_written = |bytes| shadow.written.has_all(bytes);
        let is_known = self.run.unwritten.contains_key(&footprint.access) && !self.slice.watch.values;
        if is_initialized
            || is_known
            || shadow.may_be_written
            || self.sharing.is_stopped
            || footprint.span().and_then(as_range).is_some_and(is_written)
        {
            return;
        }
        let mut unwritten = Mask::default();
        if !self.sharing.places.all[place].is_written {
            let is_all = for_each_range(footprint, |lane, bytes| {
                if !is_written(bytes) {
                    unwritten.insert(lane)
                }
            });
            self.sharing.places.all[place].is_written = is_all && unwritten.is_empty();
        }
        self.charge_lanes(2);
        if let Some(lane) = unwritten.first() {
            let sample = self.sample(footprint, lane);
            self.run.unwritten.entry(footprint.access).or_insert(sample);
            if self.slice.watch.values
                && matches!(self.trial.followed, Some(Followed::Unwritten(read)) if *read == footprint.access)
            {
                self.poison.start(footprint, unwritten);
            }
        }
    }

    /// Whether nothing has written the byte at `offset` in an access that has just run.
    pub(super) fn is_unwritten(&self, access: Value, offset: u32, lane: usize) -> bool {
        self.place(access, offset).is_some_and(|(region, at)| {
            self.sharing
                .shadows
                .get(&region)
                .is_some_and(|shadow| !shadow.written.has_all(at(lane) as usize..(at(lane) as usize).saturating_add(1)))
        })
    }

    fn mark_written(&mut self, footprint: &Footprint, place: PlaceId) {
        let shadow = self.sharing.shadows.entry(footprint.region).or_default();
        if shadow.may_be_written {
            return;
        }
        // A loop writes the same tile again and again.
        if footprint.span().and_then(as_range).is_some_and(|span| shadow.written.has_all(span)) {
            return;
        }
        if !std::mem::replace(&mut self.sharing.places.all[place].is_written, true) {
            let written = &mut shadow.written;
            shadow.may_be_written = !for_each_range(footprint, |_, bytes| written.insert(bytes));
        }
        self.charge_lanes(2);
    }

    pub(super) fn finish_sharing(&mut self) {
        self.find_races();
        if matches!(self.trial.followed, Some(Followed::Unwritten(read)) if !self.run.unwritten.contains_key(read)) {
            self.run.used = None;
        }
    }
}
