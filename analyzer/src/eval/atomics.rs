//! Atomic updates. The invocations take their turns in order, which is one of the orders that a device may choose.

use rustc_hash::FxHashMap;

use super::Machine;
use super::lanes::{Cell, Mask};
use super::memory::Byte;
use crate::ir::{AccessId, Atomic, Space};

/// The steps that a write to memory costs, for each 32 lanes.
const WRITE_WEIGHT: usize = 32;

impl Machine<'_> {
    /// Keeps what an update finds in memory, before its access makes those bytes unknown.
    pub(super) fn start_atomic(&mut self, id: AccessId, active: &Mask) {
        let access = &self.body.accesses[id];
        self.before_atomic = match self.body.constant(access.width) {
            Some(bytes @ 1..=8) => self.read(access.inst, 0, 8 * bytes as u8, active),
            _ => Cell::Unknown,
        };
    }

    /// Stores the new values, and gives each invocation the old one.
    pub(super) fn finish_atomic(&mut self, atomic: Atomic, active: &Mask) -> Cell {
        let before = std::mem::take(&mut self.before_atomic);
        let Some((region, at)) = self.place(atomic.access, 0) else { return Cell::Unknown };
        // The slice may lack other writes to memory that only an address reveals.
        let is_followed = self.kernel.static_object(self.body.access_at(atomic.access)).is_some();
        if !is_followed || self.memory.region(region).space == Space::Private {
            return Cell::Unknown;
        }
        let operand = self.cell(atomic.operand);
        let width = self.body.width(atomic.operand);
        let mut latest = FxHashMap::default();
        let old = Cell::from_active(self.count, active, |lane| {
            let held = latest.entry(at(lane)).or_insert(before.at(lane, width)?);
            let new = atomic.operation.apply(*held, operand.at(lane, width)?, width)?;
            Some(std::mem::replace(held, new))
        });
        if old.is_known() {
            for (offset, bits) in latest {
                let byte = |index: u16| Byte::Known((bits >> (8 * index)) as u8);
                self.memory.write(region, 0, offset, width.div_ceil(8).into(), byte);
            }
        }
        self.charge_lanes(WRITE_WEIGHT);
        old
    }
}
