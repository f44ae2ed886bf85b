//! Follows values that were read from unwritten memory or in a race, to see whether anything comes of them.
//!
//! Tiles are often loaded whole and their unwritten part dropped later, and compilers load ahead of a test. Neither is
//! a fault.

use rustc_hash::FxHashMap;

use super::access::Footprint;
use super::lanes::Mask;
use super::memory::Byte;
use super::{Followed, Machine};
use crate::ir::{AccessId, Op, Space, Value};

#[derive(Default)]
pub(super) struct Poison {
    lanes: FxHashMap<Value, Mask>,
    /// The one read that is followed, with the lanes in which it last found nothing.
    source: Option<Footprint>,
    /// Whether that read has run since its value was last looked at.
    is_fresh: bool,
}

impl Poison {
    /// Until then, no value has any.
    pub fn has_started(&self) -> bool {
        self.source.is_some()
    }

    pub fn of(&self, value: Value) -> Mask {
        self.lanes.get(&value).copied().unwrap_or_default()
    }

    pub fn clear(&mut self, value: Value) {
        self.lanes.remove(&value);
    }

    pub fn start(&mut self, footprint: &Footprint, lanes: Mask) {
        (self.source, self.is_fresh) = (Some(Footprint { lanes, ..footprint.clone() }), true);
    }

    fn set(&mut self, value: Value, poisoned: Mask, active: &Mask) {
        let lanes = (self.of(value) - *active) | (poisoned & *active);
        if lanes.is_empty() { self.clear(value) } else { _ = self.lanes.insert(value, lanes) }
    }

    /// Gives each phi the poison of the operands that its lanes arrived with.
    pub fn merge(&mut self, phis: Vec<(Value, Vec<(Value, Mask)>)>, active: &Mask) {
        let arriving = |operands: &[(Value, Mask)]| {
            operands.iter().fold(Mask::default(), |all, &(value, lanes)| all | (self.of(value) & lanes))
        };
        let merged: Vec<_> = phis.iter().map(|(phi, operands)| (*phi, arriving(operands))).collect();
        merged.into_iter().for_each(|(phi, lanes)| self.set(phi, lanes, active));
    }
}

impl Machine<'_> {
    /// Whether a read is followed in one invocation, in the iteration that is running.
    pub(super) fn is_followed_once(&self, read: AccessId) -> bool {
        matches!(self.trial.followed, Some(Followed::Once(access, sample))
            if *access == read && sample.iterations == self.flow.iterations::<Vec<_>>())
    }

    pub(super) fn follow_once(&mut self, footprint: &Footprint) {
        if let Some(Followed::Once(_, sample)) = self.trial.followed.filter(|_| self.is_followed_once(footprint.access))
        {
            self.poison.start(footprint, Mask::from_fn(self.count, |lane| self.local_id(lane) == sample.local_id));
        }
    }

    /// Something that matters is done with `value`.
    pub(super) fn use_poison(&mut self, value: Value, active: &Mask) {
        let used = self.poison.of(value) & *active;
        if let Some(source) = self.poison.source.as_ref().filter(|_| !used.is_empty() && self.run.used.is_none()) {
            let lane = (source.lanes & used).first().or(source.lanes.first()).unwrap_or(0);
            let iterations =
                self.run.unwritten.get(&source.access).map(|first| first.iterations.clone()).unwrap_or_default();
            self.run.used = Some(super::Sample { iterations, ..self.sample(source, lane) });
        }
    }

    pub(super) fn spread_poison(&mut self, value: Value, active: &Mask) {
        let (body, count, none) = (self.body, self.count, Mask::default());
        let Some(source) = self.poison.source.as_ref().map(|source| source.lanes) else { return };
        let is_once = matches!(self.trial.followed, Some(Followed::Once(..)));
        // Unwritten values are often passed on in workgroup memory and dropped later.
        let is_use = |space| space == Space::Global || is_once && space == Space::Workgroup;
        let poisoned = match body.op(value) {
            Op::Access(access) => {
                self.use_poison(body.accesses[access].address, active);
                if std::mem::take(&mut self.poison.is_fresh) { source } else { none }
            }
            Op::Write(access, _, stored) if is_use(self.kernel.space(body.access_at(access))) => {
                return self.use_poison(stored, active);
            }
            Op::Effect(list) => return body.list(list).iter().for_each(|&operand| self.use_poison(operand, active)),
            Op::Read(access, offset) => {
                let stored = self.place(access, offset).map_or(none, |(region, at)| {
                    Mask::from_fn(count, |lane| {
                        active.contains(lane)
                            && self.memory.bytes(region, lane, at(lane)).next() == Some(Byte::Poisoned)
                    })
                });
                let own = self.poison.of(access);
                // Of a wide read, only the scalars that nothing wrote.
                let is_poisoned = |lane| own.contains(lane) && (is_once || self.is_unwritten(access, offset, lane));
                stored | Mask::from_fn(count, is_poisoned)
            }
            Op::Select(condition, yes, no) => {
                let (when_true, when_false) = (self.poison.of(yes), self.poison.of(no));
                let chosen = self
                    .cell(condition)
                    .true_in(active)
                    .map_or(when_true & when_false, |taken| (when_true & taken) | (when_false - taken));
                chosen | self.poison.of(condition)
            }
            Op::Shuffle(a, from) => {
                let poisoned = self.poison.of(a);
                Mask::from_fn(count, |lane| {
                    self.source_lane(from, lane, active).is_some_and(|source| poisoned.contains(source))
                })
            }
            Op::Reduce(a) => {
                let (poisoned, size) = (self.poison.of(a) & *active, self.subgroup_size().unwrap_or(1));
                let mut spread = none;
                poisoned
                    .lanes()
                    .flat_map(|lane| lane / size * size..((lane / size + 1) * size).min(count))
                    .for_each(|lane| spread.insert(lane));
                spread
            }
            // An atomic's result is as unwritten as its memory. Other foreign operations may well drop an operand.
            Op::Foreign(list) => body
                .list(list)
                .iter()
                .filter(|&&operand| matches!(body.op(operand), Op::Access(_)))
                .fold(none, |all, &access| all | self.poison.of(access)),
            Op::Write(..) | Op::Barrier(..) => return,
            // A value that came out known did not depend on what was unknown.
            _ if self.cell(value).is_known() => none,
            _ => body.operands(value).into_iter().fold(none, |all, operand| all | self.poison.of(operand)),
        };
        self.poison.set(value, poisoned, active);
    }
}
