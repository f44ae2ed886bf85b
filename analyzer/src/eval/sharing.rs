//! Barriers, and what the invocations of a workgroup do to its memory between them.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::access::Footprint;
use super::lanes::{Cell, Mask};
use super::memory::RegionId;
use super::written::Written;
use super::{Divergence, Machine, Race, Sample};
use crate::ir::{AccessId, AccessKind, BarrierKind, Value};

/// Workgroup memory past this many bytes of one object is not watched.
const MAX_SHADOW: i64 = 1 << 18;
const MAX_RACES: usize = 64;

#[derive(Default)]
pub(super) struct Sharing {
    shadows: FxHashMap<RegionId, Shadow>,
    /// The accesses since the last barrier.
    log: Vec<Logged>,
    subgroup_barriers: u32,
    /// Invocations that missed a barrier, so that what they do next has no known place in time.
    absent: Mask,
    /// Who missed which barrier, while it is not known where they went.
    missed: Vec<(Value, Mask)>,
    is_stopped: bool,
    writers: Writers,
    /// Where each access last went, and a number that stays the same for as long as it goes there.
    latest: FxHashMap<AccessId, (Footprint, u32)>,
    places: u32,
    /// The places of each log that has been checked. A loop brings the same log again and again.
    checked: FxHashSet<Vec<(u32, u32)>>,
}

/// For each piece of a region from `first` on, the last write to it: one more than an index into the log, and the lane.
#[derive(Default)]
struct Writers {
    first: usize,
    last: Vec<(u32, u16)>,
    /// For each entry of the log, the last that met it from another subgroup, and from the same.
    met: Vec<[usize; 2]>,
}

#[derive(Default)]
struct Shadow {
    written: Written,
    /// A write went somewhere unknown in it.
    may_be_written: bool,
}

struct Logged {
    footprint: Footprint,
    /// From [`Sharing::place_of`], or 0.
    place: u32,
    subgroup_barriers: u32,
    iterations: SmallVec<[u64; 4]>,
    /// The first scalar that a write stores, and its width.
    stored: (Cell, u8),
}

impl Sharing {
    pub fn may_be_written(&mut self, region: RegionId) {
        self.shadows.entry(region).or_default().may_be_written = true;
    }

    /// From here on, some invocation is missing from the run, so unwritten memory means nothing.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// The number of the place where an access has gone, and whether it went there last time too.
    fn place_of(&mut self, footprint: &Footprint) -> (u32, bool) {
        let is_same = |last: &Footprint| {
            (last.region, last.end, last.lanes) == (footprint.region, footprint.end, footprint.lanes)
                && last.offsets.is_plainly(&footprint.offsets)
        };
        if let Some(&(_, place)) = self.latest.get(&footprint.access).filter(|(last, _)| is_same(last)) {
            return (place, true);
        }
        self.places += 1;
        self.latest.insert(footprint.access, (footprint.clone(), self.places));
        (self.places, false)
    }

    pub fn note_stored(&mut self, access: AccessId, offset: u32, cell: &Cell, width: u8) {
        if let Some(last) = self.log.last_mut().filter(|last| last.footprint.access == access && offset == 0) {
            last.stored = (cell.clone(), width);
        }
    }
}

fn as_range((low, high): (i128, i128)) -> Option<Range<usize>> {
    Some(usize::try_from(low).ok()?..usize::try_from(high).ok()?)
}

/// Visits each lane whose bytes are where the shadow reaches, and says whether all are.
#[inline(always)]
fn for_each_range(footprint: &Footprint, mut visit: impl FnMut(usize, Range<usize>)) -> bool {
    let (first, end, mut is_all) = (footprint.first as usize, footprint.end as usize, true);
    let limit = (MAX_SHADOW - footprint.end).max(0) as u64;
    footprint.offsets.for_each_in(&footprint.lanes, |lane, offset| match offset < limit {
        true => visit(lane, offset as usize + first..offset as usize + end),
        false => is_all = false,
    });
    is_all
}

impl Machine<'_> {
    pub(super) fn barrier(&mut self, barrier: Value, kind: BarrierKind, active: &Mask) {
        match kind {
            BarrierKind::Subgroup => return self.sharing.subgroup_barriers += 1,
            BarrierKind::Workgroup { .. } if !self.flow.is_uncertain => self.check_arrival(barrier, active),
            BarrierKind::Workgroup { .. } | BarrierKind::Unaligned => {}
            BarrierKind::Unknown => self.sharing.stop(),
        }
        if kind != (BarrierKind::Workgroup { orders_memory: false }) {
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

    pub(super) fn share(&mut self, mut footprint: Footprint) {
        let access = &self.body.accesses[footprint.access];
        let is_in_loop = self.kernel.cfg.loops_around(access.block).next().is_some();
        let (place, is_repeat) =
            if is_in_loop && !self.slice.watch.values { self.sharing.place_of(&footprint) } else { (0, false) };
        if access.reads() && access.is_plain && !is_repeat {
            self.check_written(&footprint);
        }
        if access.kind == AccessKind::Write {
            if !is_repeat {
                self.mark_written(&footprint);
            }
            if !(footprint.lanes & self.sharing.absent).is_empty() && self.sharing.absent != self.everyone {
                self.run.unwritten.retain(|_, sample| sample.object != self.memory.region(footprint.region).object);
            }
        }
        footprint.lanes = footprint.lanes - self.sharing.absent;
        if access.is_plain && !footprint.lanes.is_empty() {
            let logged = Logged {
                footprint,
                place,
                subgroup_barriers: self.sharing.subgroup_barriers,
                iterations: self.flow.iterations(),
                stored: Default::default(),
            };
            self.sharing.log.push(logged);
        }
    }

    fn check_written(&mut self, footprint: &Footprint) {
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
        for_each_range(footprint, |lane, bytes| {
            if !is_written(bytes) {
                unwritten.insert(lane)
            }
        });
        self.charge_lanes(2);
        if let Some(lane) = unwritten.first() {
            let sample = self.sample(footprint, lane);
            self.run.unwritten.entry(footprint.access).or_insert(sample);
            if self.slice.watch.values && self.trial.followed == Some(footprint.access) {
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

    fn mark_written(&mut self, footprint: &Footprint) {
        let shadow = self.sharing.shadows.entry(footprint.region).or_default();
        if shadow.may_be_written {
            return;
        }
        // A loop writes the same tile again and again.
        if footprint.span().and_then(as_range).is_some_and(|span| shadow.written.has_all(span)) {
            return;
        }
        let written = &mut shadow.written;
        shadow.may_be_written = !for_each_range(footprint, |_, bytes| written.insert(bytes));
        self.charge_lanes(2);
    }

    pub(super) fn finish_sharing(&mut self) {
        self.find_races();
        let Self { run, .. } = self;
        run.unwritten_and_used.retain(|access, _| run.unwritten.contains_key(access));
    }

    /// Checks the accesses since the last barrier against each other, and forgets them.
    fn find_races(&mut self) {
        let Sharing { log, checked, .. } = &mut self.sharing;
        let barriers_before = log.first().map_or(0, |first| first.subgroup_barriers);
        let places = log
            .iter()
            .map(|logged| (logged.place != 0).then_some((logged.place, logged.subgroup_barriers - barriers_before)));
        if places.collect::<Option<_>>().is_some_and(|places| !checked.insert(places)) {
            return log.clear();
        }
        let (mut log, mut writers) = (std::mem::take(log), std::mem::take(&mut self.sharing.writers));
        writers.met.clear();
        writers.met.resize(log.len(), [usize::MAX; 2]);
        let writes = |logged: &Logged| self.body.accesses[logged.footprint.access].writes();
        let mut regions: Vec<RegionId> =
            log.iter().filter(|logged| writes(logged)).map(|logged| logged.footprint.region).collect();
        regions.sort_unstable_by_key(|region| region.0);
        regions.dedup();
        for region in regions {
            let own = || log.iter().enumerate().filter(|(_, logged)| logged.footprint.region == region);
            // The largest piece that no access splits.
            let shift = own()
                .fold(16, |bits, (_, logged)| {
                    bits | logged.footprint.first
                        | logged.footprint.end
                        | i64::from(self.body.accesses[logged.footprint.access].alignment).max(4)
                })
                .trailing_zeros();
            let whole = (0, i128::from(MAX_SHADOW));
            let spans =
                own().filter(|(_, logged)| writes(logged)).map(|(_, logged)| logged.footprint.span().unwrap_or(whole));
            let (low, high) = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or(whole);
            let [low, high] = [low, high].map(|end| end.clamp(whole.0, whole.1));
            writers.first = low as usize >> shift;
            writers.last.clear();
            writers.last.resize((high as usize).div_ceil(1 << shift) - writers.first, (0, 0));
            for is_writing in [true, false] {
                for (index, logged) in own().filter(|(_, logged)| writes(logged) == is_writing) {
                    if logged.footprint.span().is_none_or(|span| span.0 < high && span.1 > low) {
                        self.check_against_writers(&log, index, shift, &mut writers);
                    }
                }
            }
        }
        log.clear();
        (self.sharing.log, self.sharing.writers) = (log, writers);
    }

    fn check_against_writers(&mut self, log: &[Logged], index: usize, shift: u32, writers: &mut Writers) {
        let footprint = &log[index].footprint;
        let is_writing = self.body.accesses[footprint.access].writes();
        // The lanes of one access meet those of another in the same way over and over.
        let (size, wants_all) = (self.trial.lockstep.max(1), self.slice.watch.values);
        let Writers { first, last: writers, met } = writers;
        let (first, writers) = (*first, &mut writers[..]);
        for_each_range(footprint, |lane, bytes| {
            if bytes.start.trailing_zeros() < shift {
                return;
            }
            for piece in bytes.start >> shift..bytes.end >> shift {
                let Some(writer) = writers.get_mut(piece.wrapping_sub(first)) else { continue };
                let (earlier, other) = *writer;
                if is_writing {
                    *writer = (index as u32 + 1, lane as u16);
                }
                if earlier != 0 && usize::from(other) != lane {
                    let is_near = if size.is_power_of_two() {
                        (u32::from(other) ^ lane as u32) < size
                    } else {
                        u32::from(other) / size == lane as u32 / size
                    };
                    if std::mem::replace(&mut met[earlier as usize - 1][usize::from(is_near)], index) != index
                        || wants_all
                    {
                        self.conflict(log, [(earlier as usize - 1, other.into()), (index, lane)]);
                    }
                }
            }
        });
        self.charge_lanes(2);
    }

    /// Two invocations touched the same bytes, and one wrote. Each is given by its index in the log and its lane.
    #[inline(never)]
    fn conflict(&mut self, log: &[Logged], mut pair: [(usize, usize); 2]) {
        pair.sort_unstable();
        let [(first, first_lane), (second, second_lane)] = pair.map(|(index, lane)| (&log[index], lane));
        let same = |size: usize| first_lane / size == second_lane / size;
        let key = (first.footprint.access, second.footprint.access);
        let is_ordered = first.subgroup_barriers != second.subgroup_barriers && self.subgroup_size().is_some_and(same);
        if is_ordered || self.body.accesses[key.0].is_atomic && self.body.accesses[key.1].is_atomic {
            return;
        }
        let is_lockstep = same(self.trial.lockstep.max(1) as usize);
        let stored = |logged: &Logged, lane| {
            logged.stored.0.at(lane, logged.stored.1).map(|bits| (logged.footprint.offset(lane), logged.stored.1, bits))
        };
        let values_differ = stored(first, first_lane)
            .zip(stored(second, second_lane))
            .is_some_and(|(a, b)| (a.0, a.1) == (b.0, b.1) && a.2 != b.2);
        let is_worse = |known: &Race| (values_differ, !is_lockstep) > (known.values_differ, !known.is_lockstep);
        if self.run.races.get(&key).map_or(self.run.races.len() < MAX_RACES, is_worse) {
            let samples = [(first, first_lane), (second, second_lane)].map(|(logged, lane)| Sample {
                iterations: logged.iterations.to_vec(),
                ..self.sample(&logged.footprint, lane)
            });
            self.run.races.insert(
                key,
                Race { samples, is_lockstep, values_differ, participants: second.footprint.lanes.count() },
            );
        }
    }
}
