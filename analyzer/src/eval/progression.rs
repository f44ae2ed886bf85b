//! Values that are affine in a loop's counter, and for how many rounds they stay so.

use rustc_hash::FxHashMap;

use super::Machine;
use super::lanes::{Cell, Mask};
use crate::ir::arithmetic::{mask, signed};
use crate::ir::{BinaryOp, BlockId, Op, Scope, UnaryOp, Value};

/// More rounds than any device gets through.
pub(super) const FOREVER: u64 = 1 << 48;
/// How long a chain of operands is followed.
const MAX_DEPTH: u32 = 64;

/// `first + n * step` in the round that is `n` after this one, for each `n` up to `rounds`. The sum wraps at the
/// value's width. A test is one with no step, which lasts until it flips.
#[derive(Clone)]
pub(super) struct Progression {
    pub first: Cell,
    pub step: i64,
    pub rounds: u64,
}

/// Of one loop, at the start of a round whose phis have run.
pub(super) struct Progressions<'a> {
    machine: &'a Machine<'a>,
    header: BlockId,
    active: &'a Mask,
    known: FxHashMap<Value, Option<Progression>>,
    depth: u32,
}

/// How many steps from `first` stay inside a range that holds it.
pub(super) fn rounds_within(first: i128, step: i128, (low, high): (i128, i128)) -> u64 {
    let room = if step > 0 { high - first } else { first - low };
    room.checked_div(step.abs()).map_or(FOREVER, |rounds| rounds.clamp(0, FOREVER.into()) as u64)
}

fn number(bits: u64, width: u8, is_signed: bool) -> i128 {
    if is_signed { signed(bits, width).into() } else { bits.into() }
}

impl<'a> Progressions<'a> {
    pub fn new(machine: &'a Machine<'a>, header: BlockId, active: &'a Mask) -> Self {
        Self { machine, header, active, known: FxHashMap::default(), depth: 0 }
    }

    /// How many values have been looked at.
    pub fn count(&self) -> usize {
        self.known.len()
    }

    pub fn of(&mut self, value: Value) -> Option<Progression> {
        if let Some(known) = self.known.get(&value) {
            return known.clone();
        }
        // A value that its own step depends on is not affine.
        self.known.insert(value, None);
        self.depth += 1;
        let found = if self.depth < MAX_DEPTH { self.derive(value) } else { None };
        self.depth -= 1;
        let found = found.filter(|found| found.first.is_known());
        self.known.insert(value, found.clone());
        found
    }

    /// The least of some count over the active lanes.
    pub fn least(&self, rounds: impl Fn(usize) -> Option<u64>) -> u64 {
        self.active.lanes().map(|lane| rounds(lane).unwrap_or(0)).min().unwrap_or(0)
    }

    fn derive(&mut self, value: Value) -> Option<Progression> {
        let machine = self.machine;
        let body = self.machine.body;
        let block = body.block_of(value);
        let width = body.width(value);
        if body.insts[value].scope != Scope::Block || !machine.kernel.cfg.loop_contains(self.header, block) {
            return Some(Progression { first: machine.cell(value).clone(), step: 0, rounds: FOREVER });
        }
        match body.op(value) {
            Op::Phi(list) if block == self.header => {
                let ways = body.list(list).iter().zip(machine.kernel.cfg.predecessors(block));
                let mut carried = ways.filter(|&(_, &from)| from >= block).map(|(&next, _)| next);
                let next = carried.next().filter(|&next| carried.all(|other| other == next))?;
                self.induction(value, next)
            }
            Op::Unary(op, a) => {
                let from = body.width(a);
                let operand = self.of(a)?;
                let rounds = match op {
                    UnaryOp::ZeroExtend | UnaryOp::SignExtend => {
                        self.unwrapped(&operand, from, op == UnaryOp::SignExtend)
                    }
                    UnaryOp::Truncate | UnaryOp::AsPointer => operand.rounds,
                    _ if operand.step == 0 => operand.rounds,
                    _ => return None,
                };
                let (first, _) = operand.first.unary(op, from, width, machine.count, self.active);
                Some(Progression { first, step: signed(operand.step as u64 & mask(width), width), rounds })
            }
            Op::Binary(op, a, b) => self.binary(op, a, b),
            _ => None,
        }
    }

    /// A phi that comes round as itself plus amounts that are the same in every round and lane.
    fn induction(&mut self, phi: Value, mut next: Value) -> Option<Progression> {
        let body = self.machine.body;
        let width = self.machine.body.width(phi);
        let mut step = 0_u64;
        let mut rounds = FOREVER;
        while next != phi {
            let (op, rest, amount) = match body.op(next) {
                Op::Unary(UnaryOp::AsPointer, rest) => {
                    next = rest;
                    continue;
                }
                Op::Binary(BinaryOp::Add, a, b) if self.constant(b).is_none() => (BinaryOp::Add, b, a),
                Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => (op, a, b),
                _ => return None,
            };
            step = op.apply(step, self.constant(amount)?, width)?;
            rounds = rounds.min(self.of(amount)?.rounds);
            next = rest;
        }
        Some(Progression { first: self.machine.cell(phi).clone(), step: signed(step, width), rounds })
    }

    /// The bits of a value that is the same in every round and lane.
    fn constant(&mut self, value: Value) -> Option<u64> {
        match self.of(value)? {
            Progression { first: Cell::Uniform(bits), step: 0, .. } => Some(bits),
            _ => None,
        }
    }

    fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Progression> {
        use BinaryOp::*;
        let widths = [a, b].map(|operand| self.machine.body.width(operand));
        let left = self.of(a)?;
        let right = self.of(b)?;
        let mut rounds = left.rounds.min(right.rounds);
        let step = match op {
            _ if left.step == 0 && right.step == 0 => 0,
            Add => left.step.wrapping_add(right.step),
            Sub => left.step.wrapping_sub(right.step),
            Mul if left.step == 0 => right.step.wrapping_mul(self.constant(a)? as i64),
            Mul => left.step.wrapping_mul(self.constant(b)? as i64),
            Shl => op.apply(left.step as u64 & mask(widths[0]), self.constant(b)?, widths[0])? as i64,
            Eq | Ne | ULt | ULe | SLt | SLe => {
                rounds = rounds.min(self.unflipped(op, &left, &right, widths[0]));
                0
            }
            _ => return None,
        };
        let (first, _) = left.first.binary(op, &right.first, widths, self.machine.count, self.active);
        Some(Progression { first, step: signed(step as u64 & mask(widths[0]), widths[0]), rounds })
    }

    /// The rounds in which no lane wraps.
    fn unwrapped(&self, of: &Progression, width: u8, is_signed: bool) -> u64 {
        let low = if is_signed { -(1 << (width - 1)) } else { 0 };
        let range = (low, low + i128::from(mask(width)));
        let in_lane =
            |lane| Some(rounds_within(number(of.first.at(lane, width)?, width, is_signed), of.step.into(), range));
        of.rounds.min(self.least(in_lane))
    }

    /// The rounds in which a comparison gives each lane what it gives now.
    fn unflipped(&self, op: BinaryOp, left: &Progression, right: &Progression, width: u8) -> u64 {
        let step = i128::from(left.step) - i128::from(right.step);
        let most = i128::from(mask(width));
        let sides = |lane| left.first.at(lane, width).zip(right.first.at(lane, width));
        if matches!(op, BinaryOp::Eq | BinaryOp::Ne) {
            return self.least(|lane| {
                let gap = sides(lane).map(|(a, b)| a.wrapping_sub(b) & mask(width))?;
                Some(rounds_within(gap.into(), step, if gap == 0 { (0, 0) } else { (1, most) }))
            });
        }
        let is_signed = op.is_signed();
        let last_true = if matches!(op, BinaryOp::ULt | BinaryOp::SLt) { -1 } else { 0 };
        let same_side = self.least(|lane| {
            let gap = sides(lane).map(|(a, b)| number(a, width, is_signed) - number(b, width, is_signed))?;
            Some(rounds_within(gap, step, if gap <= last_true { (-most, last_true) } else { (last_true + 1, most) }))
        });
        same_side.min(self.unwrapped(left, width, is_signed)).min(self.unwrapped(right, width, is_signed))
    }
}
