//! Checks the accesses between two barriers against each other.

use std::cmp::Ordering;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::lanes::{Cell, MAX_LANES};
use super::places::{MAX_SHADOW, PlaceId, for_each_range};
use super::{Machine, Race, Sample};
use crate::ir::AccessId;

const MAX_RACES: usize = 64;

#[derive(Default)]
pub(super) struct Races {
    /// The accesses since the last barrier.
    pub log: Vec<Logged>,
    /// Each log that has been checked. A loop brings the same one again and again.
    checked: FxHashSet<Vec<(AccessId, PlaceId, u32)>>,
    /// For each piece of a region, the last write to it.
    writers: Vec<Touch>,
}

pub(super) struct Logged {
    pub access: AccessId,
    pub place: PlaceId,
    pub subgroup_barriers: u32,
    pub iterations: SmallVec<[u64; 2]>,
    /// The first scalar that a write stores, and its width.
    pub stored: (Cell, u8),
}

/// The entries of the log that do the same at the same place. Its lanes are gone through once for all of them.
struct Group {
    place: PlaceId,
    writes: bool,
    is_atomic: bool,
    /// Whether the run computes what one of them stores.
    is_watched: bool,
    entries: SmallVec<[u32; 4]>,
}

/// One lane of one group, in a word.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Touch(u32);

/// A write, and a touch of the same bytes by another lane.
type Meeting = [Touch; 2];

/// Keeps one meeting of each kind. The lanes of one group meet those of another in the same way over and over.
struct Sweep {
    meetings: Vec<Meeting>,
    /// For each group, the last that met it from afar, and from within lockstep.
    met: Vec<[usize; 2]>,
    lockstep: u32,
}

impl Touch {
    const NONE: Self = Self(u32::MAX);

    fn new(group: usize, lane: usize) -> Self {
        Self((group * MAX_LANES + lane) as u32)
    }

    fn group(self) -> usize {
        self.0 as usize / MAX_LANES
    }

    fn lane(self) -> usize {
        self.0 as usize % MAX_LANES
    }
}

#[inline(always)]
fn are_in_lockstep(a: usize, b: usize, lockstep: u32) -> bool {
    let size = lockstep.max(1) as usize;
    if size.is_power_of_two() { (a ^ b) < size } else { a / size == b / size }
}

impl Sweep {
    fn new(groups: usize, lockstep: u32) -> Self {
        Self { meetings: Vec::new(), met: vec![[usize::MAX; 2]; groups], lockstep }
    }

    /// Where values are compared, any two lanes may be the ones that differ, so that `keeps_all`.
    #[inline(always)]
    fn note(&mut self, write: Touch, other: Touch, keeps_all: bool) {
        if write.lane() != other.lane() {
            let is_near = are_in_lockstep(write.lane(), other.lane(), self.lockstep);
            let met = &mut self.met[write.group()][usize::from(is_near)];
            if std::mem::replace(met, other.group()) != other.group() || keeps_all {
                self.meetings.push([write, other]);
            }
        }
    }
}

impl Machine<'_> {
    /// Checks the log, and forgets it.
    pub(super) fn find_races(&mut self) {
        let Races { log, checked, .. } = &mut self.sharing.races;
        let barriers_before = log.first().map_or(0, |first| first.subgroup_barriers);
        let summary =
            log.iter().map(|logged| (logged.access, logged.place, logged.subgroup_barriers - barriers_before));
        let may_repeat = self.slice.watch.stores.is_empty() && log.iter().all(|logged| !logged.iterations.is_empty());
        let writes = |logged: &Logged| self.body.accesses[logged.access].writes();
        if !log.iter().any(writes) || may_repeat && !checked.insert(summary.collect()) {
            return log.clear();
        }
        let mut log = std::mem::take(log);
        let mut groups = self.grouped(&log);
        let places = &self.sharing.places.all;
        let region = |group: &Group| places[group.place].footprint.region.0;
        groups.sort_unstable_by_key(|group| {
            (region(group), !group.writes, group.is_atomic, group.entries.last().copied())
        });
        let runs: SmallVec<[&[Group]; 4]> = groups.chunk_by(|a, b| region(a) == region(b)).collect();
        for groups in runs.into_iter().filter(|groups| groups[0].writes) {
            // Atomics do not race with each other, so a read is held against the lowest lane of them and the highest.
            let has =
                |writes, is_atomic| groups.iter().any(|group| (group.writes, group.is_atomic) == (writes, is_atomic));
            let sweeps = [Ordering::Less, Ordering::Greater]
                .into_iter()
                .take(1 + usize::from(has(true, true) && has(false, false)));
            for kept in sweeps {
                for meeting in self.meetings(groups, kept) {
                    self.meet(&log, meeting.map(|touch| &groups[touch.group()]), meeting.map(Touch::lane));
                }
            }
        }
        log.clear();
        self.sharing.races.log = log;
    }

    fn grouped(&self, log: &[Logged]) -> Vec<Group> {
        let mut groups = Vec::<Group>::new();
        let mut known = FxHashMap::default();
        for (index, logged) in log.iter().enumerate() {
            let access = &self.body.accesses[logged.access];
            let place = logged.place;
            let next = groups.len();
            let writes = access.writes();
            let is_atomic = access.is_atomic;
            let group = *known.entry((place, writes, is_atomic)).or_insert(next);
            if group == next {
                groups.push(Group { place, writes, is_atomic, is_watched: false, entries: SmallVec::new() });
            }
            groups[group].is_watched |= self.slice.watch.stores.contains(&logged.access);
            groups[group].entries.push(index as u32);
        }
        groups
    }

    /// Where each of the groups of one region, the writing ones first, meets the last write before it. An atomic takes
    /// the place of no plain write, and of another atomic only if its lane compares with the other's as `kept`.
    fn meetings(&mut self, groups: &[Group], kept: Ordering) -> Vec<Meeting> {
        let places = &self.sharing.places.all;
        let writers = &mut self.sharing.races.writers;
        let footprint = |group: &Group| &places[group.place].footprint;
        // The largest piece that no access splits.
        let bits = groups.iter().map(footprint).fold(16, |bits, own| {
            bits | own.first | own.end | i64::from(self.body.accesses[own.access].alignment).max(4)
        });
        let shift = bits.trailing_zeros();
        let whole = (0, i128::from(MAX_SHADOW));
        let spans = groups.iter().filter(|group| group.writes).map(|group| footprint(group).span().unwrap_or(whole));
        let (low, high) = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or(whole);
        // With room for a read that lies partly outside what is written.
        let widest = i128::from(groups.iter().map(|group| footprint(group).end).max().unwrap_or(0));
        let [first, end] = [low - widest, high + widest].map(|byte| byte.clamp(whole.0, whole.1) as usize >> shift);
        writers.clear();
        writers.resize(end + 1 - first, Touch::NONE);

        let mut sweep = Sweep::new(groups.len(), self.trial.lockstep);
        let mut entries = 0;
        for (index, group) in groups.iter().enumerate() {
            if footprint(group).span().is_some_and(|span| span.0 >= high || span.1 <= low) {
                continue;
            }
            entries += group.entries.len();
            let writers = &mut writers[..];
            for_each_range(footprint(group), |lane, bytes| {
                let pieces = (bytes.start >> shift).wrapping_sub(first)..(bytes.end >> shift).wrapping_sub(first);
                let Some(writers) = writers.get_mut(pieces).filter(|_| bytes.start & ((1 << shift) - 1) == 0) else {
                    return;
                };
                let own = Touch::new(index, lane);
                for writer in writers {
                    if *writer != Touch::NONE {
                        sweep.note(*writer, own, group.is_watched);
                    }
                    let gives_way = || {
                        *writer == Touch::NONE || groups[writer.group()].is_atomic && lane.cmp(&writer.lane()) == kept
                    };
                    if group.writes && (!group.is_atomic || gives_way()) {
                        *writer = own;
                    }
                }
            });
        }
        self.charge_lanes(2 * entries);
        sweep.meetings
    }

    /// Pairs each entry of the second group with the entry of the first that is nearest before it, or else after it.
    /// Within a subgroup, that has to lie between the same subgroup barriers.
    fn meet(&mut self, log: &[Logged], [first, second]: [&Group; 2], [first_lane, second_lane]: [usize; 2]) {
        let is_one_subgroup = self.subgroup_size().is_some_and(|size| first_lane / size == second_lane / size);
        let mut before = 0;
        for &entry in &second.entries {
            before += first.entries[before..].iter().take_while(|&&other| other < entry).count();
            let barriers = |entry: u32| log[entry as usize].subgroup_barriers;
            let around = [before.wrapping_sub(1), before].into_iter().filter_map(|index| first.entries.get(index));
            let unordered = around.filter(|&&other| !is_one_subgroup || barriers(other) == barriers(entry));
            // In one group, the entry after is this one itself.
            for &other in unordered.take(if std::ptr::eq(first, second) { 2 } else { 1 }) {
                self.conflict(log, [(other as usize, first_lane), (entry as usize, second_lane)]);
            }
        }
    }

    /// Two invocations touched the same bytes, and one wrote. Each is given by its index in the log and its lane.
    fn conflict(&mut self, log: &[Logged], [a, b]: [(usize, usize); 2]) {
        let [(first, first_lane), (second, second_lane)] =
            [a.min(b), a.max(b)].map(|(index, lane)| (&log[index], lane));
        let key = (first.access, second.access);
        if self.body.accesses[key.0].is_atomic && self.body.accesses[key.1].is_atomic {
            return;
        }
        let is_lockstep = are_in_lockstep(first_lane, second_lane, self.trial.lockstep);
        let footprint = |logged: &Logged| &self.sharing.places.all[logged.place].footprint;
        let stored = |logged: &Logged, lane| {
            logged
                .stored
                .0
                .at(lane, logged.stored.1)
                .map(|bits| (footprint(logged).offset(lane), logged.stored.1, bits))
        };
        let values_differ = stored(first, first_lane)
            .zip(stored(second, second_lane))
            .is_some_and(|(a, b)| (a.0, a.1) == (b.0, b.1) && a.2 != b.2);
        let is_worse = |known: &Race| (values_differ, !is_lockstep) > (known.values_differ, !known.is_lockstep);
        if self.run.races.get(&key).map_or(self.run.races.len() < MAX_RACES, is_worse) {
            let samples = [(first, first_lane), (second, second_lane)].map(|(logged, lane)| Sample {
                iterations: logged.iterations.to_vec(),
                ..self.sample(footprint(logged), lane)
            });
            let participants = footprint(second).lanes.count();
            self.run.races.insert(key, Race { samples, is_lockstep, values_differ, participants });
        }
    }
}
