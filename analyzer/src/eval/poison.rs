//! Follows values that were read from unwritten memory, to see whether anything comes of them.
//!
//! Tiles are often loaded whole and their unwritten part dropped later, which is no fault.

use rustc_hash::FxHashMap;

use super::Machine;
use super::access::Footprint;
use super::lanes::Mask;
use super::memory::Byte;
use crate::ir::{Op, Space, Value};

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
    /// Something that matters is done with `value`.
    pub(super) fn use_poison(&mut self, value: Value, active: &Mask) {
        let used = self.poison.of(value) & *active;
        if let Some(source) = self
            .poison
            .source
            .as_ref()
            .filter(|source| !used.is_empty() && !self.run.unwritten_and_used.contains_key(&source.access))
        {
            let lane = (source.lanes & used).first().or(source.lanes.first()).unwrap_or(0);
            let iterations =
                self.run.unwritten.get(&source.access).map(|first| first.iterations.clone()).unwrap_or_default();
            self.run
                .unwritten_and_used
                .insert(source.access, super::Sample { iterations, ..self.sample(source, lane) });
        }
    }

    pub(super) fn spread_poison(&mut self, value: Value, active: &Mask) {
        let (body, count, none) = (self.body, self.count, Mask::default());
        let Some(source) = self.poison.source.as_ref().map(|source| source.lanes) else { return };
        let poisoned = match body.op(value) {
            Op::Access(access) => {
                self.use_poison(body.accesses[access].address, active);
                if std::mem::take(&mut self.poison.is_fresh) { source } else { none }
            }
            Op::Write(access, _, stored) if self.kernel.space(body.access_at(access)) == Space::Global => {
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
                stored | Mask::from_fn(count, |lane| own.contains(lane) && self.is_unwritten(access, offset, lane))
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
