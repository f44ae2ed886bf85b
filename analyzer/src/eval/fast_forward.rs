//! Takes a long loop to the last round before one of its tests flips or one of its accesses leaves its object.

use cranelift_entity::EntityRef;

use super::Machine;
use super::lanes::{Cell, Mask};
use super::memory::RegionId;
use super::progression::{FOREVER, Progressions, rounds_within};
use crate::ir::arithmetic::signed;
use crate::ir::{AccessId, BlockId, Exit, Op, Value};

/// How many rounds a loop may still run once it has used its steps. Every other one starts with a leap.
pub(super) const MAX_OVERTIME: u32 = 64;
/// In the later of those only the loop's exits end a leap, so that a test which flips often does not hide its end.
const CAREFUL_OVERTIME: u32 = 48;

impl Machine<'_> {
    /// Gives the number of rounds that were left out, or `None` where it cannot be said how long the loop goes on.
    pub(super) fn fast_forward(&mut self, header: BlockId, overtime: u32, active: &Mask) -> Option<u64> {
        if self.poison.has_started() {
            return None;
        }
        // The round after a leap's last is the one in which something new happens.
        if overtime.is_multiple_of(2) {
            return Some(0);
        }
        let slice = self.slice;
        let blocks = (header.index()..=self.kernel.cfg.loop_end(header)?.index()).map(BlockId::new);
        let mut progressions = Progressions::new(self, header, active);
        let mut rounds = self.rounds_before_exit(&mut progressions, header, active)?;
        if overtime <= CAREFUL_OVERTIME {
            rounds =
                blocks.clone().fold(rounds, |rounds, block| rounds.min(self.steady_rounds(&mut progressions, block)));
        }
        if rounds == FOREVER {
            return None;
        }
        let advanced = |&phi: &Value| {
            let progression = progressions.of(phi).filter(|progression| progression.rounds >= rounds);
            progression.map_or(Cell::Unknown, |progression| {
                progression.first.affine(1, rounds.wrapping_mul(progression.step as u64), self.body.width(phi))
            })
        };
        let cells: Vec<Cell> = slice.phis(header).iter().map(advanced).collect();
        self.charge_lanes(progressions.count());
        if rounds > 0 {
            slice.phis(header).iter().zip(cells).for_each(|(&phi, cell)| self.assign(phi, cell, active));
            blocks.flat_map(|block| slice.values(block)).for_each(|&value| self.skip_effect(value, active, true));
        }
        Some(rounds)
    }

    /// The rounds after this one in which every active lane is certain to stay in the loop.
    fn rounds_before_exit(&self, progressions: &mut Progressions, header: BlockId, active: &Mask) -> Option<u64> {
        let cfg = &self.kernel.cfg;
        let mut rounds = FOREVER;
        for exit in cfg.loop_exits(self.body, header) {
            let Exit::Branch(condition, taken, other) = self.body.blocks[exit].exit else { return None };
            let stays_if_true = cfg.loop_contains(header, taken);
            let Some(test) = progressions.of(condition).filter(|test| test.step == 0) else {
                // An assertion that cannot be computed is taken to hold.
                if self.kernel.control().is_doomed(if stays_if_true { other } else { taken }) {
                    continue;
                }
                return None;
            };
            let is_true = test.first.true_in(active)?;
            let all_stay = if stays_if_true { is_true == *active } else { is_true.is_empty() };
            rounds = rounds.min(if all_stay { test.rounds } else { 0 });
        }
        Some(rounds)
    }

    /// The rounds after this one in which nothing new is known to happen in a block.
    fn steady_rounds(&self, progressions: &mut Progressions, block: BlockId) -> u64 {
        let condition =
            self.body.blocks[block].exit.condition().filter(|_| self.slice.branches.contains(block.index()));
        let mut rounds = condition.and_then(|condition| progressions.of(condition)).map_or(FOREVER, |test| test.rounds);
        for &value in self.slice.values(block) {
            if let Op::Access(id) = self.body.op(value)
                && self.slice.watch.accesses.binary_search(&id).is_ok()
                && !self.run.out_of_bounds.contains_key(&id)
            {
                rounds = rounds.min(self.rounds_inside(progressions, id).unwrap_or(FOREVER));
            }
        }
        rounds
    }

    /// The rounds after this one for which the lanes that are inside an access's object stay there.
    fn rounds_inside(&self, progressions: &mut Progressions, id: AccessId) -> Option<u64> {
        let access = &self.body.accesses[id];
        let region = self.memory.region(RegionId(self.kernel.static_object(id)?.as_u32()));
        let (start, end) = region.extent?;
        let inside = (i128::from(start), i128::from(end) - i128::from(self.body.constant(access.width)?));
        let address = progressions.of(access.address)?;
        let width = self.body.width(access.address);
        let offsets = address.first.affine(1, region.base?.wrapping_neg(), width);
        let in_lane = |lane| {
            let offset = i128::from(signed(offsets.at(lane, width)?, width));
            let is_inside = (inside.0..=inside.1).contains(&offset);
            Some(if is_inside { rounds_within(offset, address.step.into(), inside) } else { FOREVER })
        };
        Some(address.rounds.min(progressions.least(in_lane)))
    }
}
