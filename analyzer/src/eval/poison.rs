//! Follows values that were read from unwritten memory or in a race, to see whether anything comes of them.
//!
//! Tiles are often loaded whole and their unwritten part dropped later, and compilers load ahead of a test. Neither is
//! a fault. Good and bad parts may share a word on the way, so each bit is followed. Where it is not known whether an
//! operation keeps a bit, the bit is let go: a use that is seen here is reported as certain.

use rustc_hash::FxHashMap;

use super::access::Footprint;
use super::lanes::Mask;
use super::memory::Byte;
use super::{Followed, Machine};
use crate::ir::arithmetic::mask;
use crate::ir::{AccessId, BinaryOp, Op, Space, UnaryOp, Value};

#[derive(Default)]
pub(super) struct Poison {
    values: FxHashMap<Value, Poisoned>,
    /// The one read that is followed, with the lanes in which it last found nothing.
    source: Option<Footprint>,
    /// Whether that read has run since its value was last looked at.
    is_fresh: bool,
}

#[derive(Default)]
struct Poisoned {
    lanes: Mask,
    /// By lane. Only those of `lanes` count.
    bits: Vec<u64>,
}

/// One operand in one lane.
#[derive(Clone, Copy)]
struct Operand {
    poison: u64,
    known: Option<u64>,
}

impl Poison {
    /// Until then, no value has any.
    pub fn has_started(&self) -> bool {
        self.source.is_some()
    }

    pub fn of(&self, value: Value) -> Mask {
        self.values.get(&value).map(|poisoned| poisoned.lanes).unwrap_or_default()
    }

    fn bits(&self, value: Value, lane: usize) -> u64 {
        self.values
            .get(&value)
            .filter(|poisoned| poisoned.lanes.contains(lane))
            .map_or(0, |poisoned| poisoned.bits[lane])
    }

    pub fn clear(&mut self, value: Value) {
        self.values.remove(&value);
    }

    pub fn start(&mut self, footprint: &Footprint, lanes: Mask) {
        (self.source, self.is_fresh) = (Some(Footprint { lanes, ..footprint.clone() }), true);
    }

    /// Gives the poisoned bits of some lanes. The rest of `active` have none.
    fn set(&mut self, value: Value, by_lane: Vec<(usize, u64)>, active: &Mask) {
        let mut poisoned = self.values.remove(&value).unwrap_or_default();
        poisoned.lanes = poisoned.lanes - *active;
        for (lane, bits) in by_lane.into_iter().filter(|&(lane, bits)| bits != 0 && active.contains(lane)) {
            poisoned.lanes.insert(lane);
            poisoned.bits.resize(poisoned.bits.len().max(lane + 1), 0);
            poisoned.bits[lane] = bits;
        }
        if !poisoned.lanes.is_empty() {
            self.values.insert(value, poisoned);
        }
    }

    /// Gives each phi the poison of the operands that its lanes arrived with.
    pub fn merge(&mut self, phis: Vec<(Value, Vec<(Value, Mask)>)>, active: &Mask) {
        let arriving = |&(value, lanes): &(Value, Mask)| by_lane(self.of(value) & lanes, |lane| self.bits(value, lane));
        let merged: Vec<_> =
            phis.iter().map(|(phi, operands)| (*phi, operands.iter().flat_map(arriving).collect())).collect();
        merged.into_iter().for_each(|(phi, bits)| self.set(phi, bits, active));
    }
}

fn by_lane(lanes: Mask, bits: impl Fn(usize) -> u64) -> Vec<(usize, u64)> {
    lanes.lanes().map(|lane| (lane, bits(lane))).collect()
}

fn all_if_any(poison: u64) -> u64 {
    if poison == 0 { 0 } else { u64::MAX }
}

fn through_unary(op: UnaryOp, poison: u64, from: u8, to: u8) -> u64 {
    use UnaryOp::*;
    match op {
        ZeroExtend | SignExtend | Truncate | AsPointer | ReverseBits => op.apply(poison, from, to).unwrap_or(0),
        AnyPart => 0,
        _ => all_if_any(poison),
    }
}

/// `width` is that of `a`.
fn through_binary(op: BinaryOp, a: Operand, b: Operand, width: u8) -> u64 {
    use BinaryOp::*;
    let either = a.poison | b.poison;
    let each_way = |kept: &dyn Fn(u64, Option<u64>) -> u64| kept(a.poison, b.known) | kept(b.poison, a.known);
    // A comparison with a round number is a test of the high bits, and one with zero of the sign.
    let above = |poison: u64, low_bits: u32| all_if_any(poison >> low_bits.min(u32::from(width).saturating_sub(1)));
    match (op, a.known, b.known) {
        // Carries are not followed, since sums also pack fields that do not overlap.
        (Add | Sub | Xor, ..) => either,
        (Mul, ..) => each_way(&|poison, factor| poison.unbounded_shl(factor.map_or(0, u64::trailing_zeros))),
        (Or, ..) => each_way(&|poison, set| poison & !set.unwrap_or(0)),
        (And, ..) if width == 1 => each_way(&|poison, kept| poison & kept.unwrap_or(1)),
        (And, ..) => each_way(&|poison, kept| poison & kept.unwrap_or(0)) | a.poison & b.poison,
        (Concat, ..) => a.poison | b.poison.unbounded_shl(width.into()),
        (Provided | Portable, ..) => a.poison | all_if_any(b.poison),
        (Shl | LShr | AShr, _, Some(count)) => op.apply(a.poison, count, width).unwrap_or(0),
        (Shl | LShr | AShr, ..) if a.poison != mask(width) => all_if_any(b.poison),
        (UDiv | URem, _, Some(divisor)) if divisor.is_power_of_two() => op.apply(a.poison, divisor, width).unwrap_or(0),
        (ULt | SLt, _, Some(limit)) | (ULe | SLe, Some(limit), _) => above(either, limit.trailing_zeros()),
        (ULe | SLe, _, Some(limit)) | (ULt | SLt, Some(limit), _) => above(either, limit.trailing_ones()),
        _ => all_if_any(either),
    }
}

/// Through a function that is not modelled, and that may work on the fields of a word one by one.
fn through_unknown(poison: u64, from: u8, to: u8) -> u64 {
    match poison {
        _ if poison == mask(from) => u64::MAX,
        _ if from == to => poison,
        _ => 0,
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
        self.note_use(self.poison.of(value) & *active);
    }

    fn note_use(&mut self, used: Mask) {
        if let Some(source) = self.poison.source.as_ref().filter(|_| !used.is_empty() && self.run.used.is_none()) {
            let lane = (source.lanes & used).first().or(source.lanes.first()).unwrap_or(0);
            let iterations =
                self.run.unwritten.get(&source.access).map(|first| first.iterations.clone()).unwrap_or_default();
            self.run.used = Some(super::Sample { iterations, ..self.sample(source, lane) });
        }
    }

    /// The poisoned bits that a store of `value` passes on. A copy of a scalar that starts with written bytes passes on
    /// none, since the rest may be the padding of a struct.
    pub(super) fn stored_poison(&self, value: Value, lane: usize) -> u64 {
        let bits = self.poison.bits(value, lane);
        match self.body.op(value) {
            Op::Read(access, _) if bits & 1 == 0 && self.poison.bits(access, lane) != 0 => 0,
            _ => bits,
        }
    }

    pub(super) fn spread_poison(&mut self, value: Value, active: &Mask) {
        let body = self.body;
        let Some(source) = self.poison.source.as_ref().map(|source| source.lanes) else { return };
        // Unwritten values are often passed on in workgroup memory and dropped later.
        let is_use = |space| space == Space::Global || self.follows_once() && space == Space::Workgroup;
        let mut poisoned = match body.op(value) {
            Op::Access(access) => {
                self.use_poison(body.accesses[access].address, active);
                if std::mem::take(&mut self.poison.is_fresh) { by_lane(source, |_| u64::MAX) } else { Vec::new() }
            }
            Op::Write(access, _, stored) if is_use(self.kernel.space(body.access_at(access))) => {
                let lanes = self.poison.of(stored) & *active;
                let is_used = |lane| lanes.contains(lane) && self.stored_poison(stored, lane) != 0;
                return self.note_use(Mask::from_fn(self.count, is_used));
            }
            Op::Effect(list) => return body.list(list).iter().for_each(|&operand| self.use_poison(operand, active)),
            Op::Write(..) | Op::Barrier(..) => return,
            Op::Read(access, offset) => self.poison_of_read(access, offset, body.width(value), active),
            Op::Select(condition, yes, no) => self.poison_of_select(condition, yes, no, active),
            Op::Shuffle(a, _) | Op::Reduce(a) if self.poison.of(a).is_empty() => Vec::new(),
            Op::Shuffle(a, from) => by_lane(*active, |lane| {
                self.source_lane(from, lane, active).map_or(0, |source| self.poison.bits(a, source))
            }),
            Op::Reduce(a) => self.poison_of_reduction(a, body.width(value), active),
            // A value that came out known did not depend on what was unknown.
            _ if self.cell(value).is_known() => Vec::new(),
            _ => {
                let mut lanes = Mask::default();
                body.for_each_operand(value, |operand| lanes |= self.poison.of(operand));
                by_lane(lanes & *active, |lane| self.poison_of_result(value, lane))
            }
        };
        poisoned.iter_mut().for_each(|(_, bits)| *bits &= mask(body.width(value)));
        self.poison.set(value, poisoned, active);
    }

    fn follows_once(&self) -> bool {
        matches!(self.trial.followed, Some(Followed::Once(..)))
    }

    fn poison_of_read(&self, access: Value, offset: u32, width: u8, active: &Mask) -> Vec<(usize, u64)> {
        let own = self.poison.of(access);
        let place = self.place(access, offset);
        by_lane(*active, |lane| {
            if own.contains(lane) && self.follows_once() {
                return u64::MAX;
            }
            let Some((region, at)) = &place else { return 0 };
            let bytes = (0..u32::from(width.div_ceil(8))).zip(self.memory.bytes(*region, lane, at(lane)));
            bytes.fold(0, |all, (index, byte)| {
                let bits = match byte {
                    _ if own.contains(lane) && self.is_unwritten(access, offset.saturating_add(index), lane) => u8::MAX,
                    Byte::Poisoned(bits) => bits,
                    _ => 0,
                };
                all | u64::from(bits) << (8 * index)
            })
        })
    }

    fn poison_of_select(&self, condition: Value, yes: Value, no: Value, active: &Mask) -> Vec<(usize, u64)> {
        let poison = &self.poison;
        let taken = self.cell(condition).true_in(active);
        by_lane(poison.of(condition) | poison.of(yes) | poison.of(no), |lane| {
            let chosen = match taken {
                Some(taken) => poison.bits(if taken.contains(lane) { yes } else { no }, lane),
                None => poison.bits(yes, lane) & poison.bits(no, lane),
            };
            chosen | all_if_any(poison.bits(condition, lane))
        })
    }

    fn poison_of_reduction(&self, operand: Value, width: u8, active: &Mask) -> Vec<(usize, u64)> {
        let size = self.subgroup_size().unwrap_or(1);
        let mut subgroups = vec![0; self.count.div_ceil(size)];
        for lane in (self.poison.of(operand) & *active).lanes() {
            subgroups[lane / size] |= through_unknown(self.poison.bits(operand, lane), self.body.width(operand), width);
        }
        by_lane(*active, |lane| subgroups[lane / size])
    }

    /// For an operation whose result comes from its operands in the same lane.
    fn poison_of_result(&self, value: Value, lane: usize) -> u64 {
        let body = self.body;
        let bits = |operand| self.poison.bits(operand, lane);
        let operand = |value| Operand { poison: bits(value), known: self.cell(value).at(lane, body.width(value)) };
        let passed_on = |operand| match (body.op(value), body.op(operand)) {
            (Op::Opaque(_), _) => through_unknown(bits(operand), body.width(operand), body.width(value)),
            // An atomic's result is as unwritten as its memory. Other foreign operations may well drop an operand.
            (Op::Foreign(_), Op::Access(access)) if body.accesses[access].is_atomic => all_if_any(bits(operand)),
            (Op::Foreign(_), _) => 0,
            _ => all_if_any(bits(operand)),
        };
        match body.op(value) {
            Op::Unary(op, a) => through_unary(op, bits(a), body.width(a), body.width(value)),
            Op::Binary(op, a, b) => through_binary(op, operand(a), operand(b), body.width(a)),
            _ => body.operands(value).into_iter().fold(0, |all, operand| all | passed_on(operand)),
        }
    }
}
