//! Runs accesses, and notes those that go wrong.

use cranelift_entity::EntityRef;

use super::lanes::{Cell, Mask};
use super::memory::{Byte, RegionId};
use super::{Machine, Sample};
use crate::ir::arithmetic::{mask, signed};
use crate::ir::{AccessId, Space, UNBOUNDED, UnaryOp, Value};

/// A write of more bytes than this makes its whole object unknown.
const MAX_TRACKED_WRITE: u64 = 512;
/// An address this far from the object nearest to it is taken to be of another one.
const MAX_DISTANCE: i128 = 1 << 21;

/// Where one access went.
#[derive(Clone)]
pub(super) struct Footprint {
    pub access: AccessId,
    pub region: RegionId,
    /// From the region's base, as 64-bit values.
    pub offsets: Cell,
    /// The bytes that count, from each offset.
    pub first: i64,
    pub end: i64,
    pub lanes: Mask,
}

impl Footprint {
    #[inline(always)]
    pub fn offset(&self, lane: usize) -> i64 {
        self.offsets.at(lane, 64).unwrap_or(0) as i64
    }

    /// The first byte that any lane touches and the one after the last, idle lanes included.
    pub fn span(&self) -> Option<(i128, i128)> {
        self.offsets.span(64, true).map(|(low, high)| (low + i128::from(self.first), high + i128::from(self.end)))
    }
}

impl Machine<'_> {
    pub(super) fn access(&mut self, id: AccessId, active: &Mask) {
        let access = &self.body.accesses[id];
        if self.kernel.has_several_origins(access.address) {
            self.check_null(id, active);
        }
        let located = self.locate(id, active);
        self.regions[id.index()] = located.as_ref().map(|(region, _)| *region);
        self.cells[access.inst.index()] = located.as_ref().map(|(_, offsets)| offsets.clone()).unwrap_or_default();
        let Some((region, offsets)) = located else { return self.skip_access(id) };
        let counted = self.kernel.used_bytes(id).map(|used| (used.start.into(), used.end.into())).or_else(|| {
            let mut widths = active.lanes().map(|lane| self.cell(access.width).at(lane, self.body.width(access.width)));
            let width = if self.cell(access.width).is_varying() { widths.min() } else { widths.next() };
            Some((0, i64::from(i32::try_from(width??).ok()?)))
        });
        let (first, end) = counted.unwrap_or((0, 0));
        let mut footprint = Footprint { access: id, region, offsets, first, end, lanes: *active };
        self.check_alignment(&footprint);
        if self.memory.region(region).is_host && !self.run.host.contains_key(&id) {
            self.run.host.insert(id, self.sample(&footprint, active.first().unwrap_or(0)));
        }
        if counted.is_none() || self.cell(access.width).is_varying() {
            self.skip_access(id);
        }
        if first == end {
            return;
        }
        if !self.check_bounds(&mut footprint) {
            // What a stray read gives is unknown, and a stray write is taken to be lost.
            self.cells[access.inst.index()] = Cell::Unknown;
            self.regions[id.index()] = None;
            self.skip_access(id);
        }
        if self.slice.watch.atomics && access.operation.is_some() {
            self.start_atomic(id, active);
        }
        if access.writes() && self.is_tracked(region) {
            self.clobber(&footprint);
        }
        if self.slice.watch.sharing && self.window.is_whole() && self.memory.region(region).space == Space::Workgroup {
            self.share(&mut footprint);
        }
    }

    /// No object lies near address zero. In the other spaces, and in narrow pointers, one may.
    fn check_null(&mut self, id: AccessId, active: &Mask) {
        let access = &self.body.accesses[id];
        let address = self.cell(access.address);
        if self.body.width(access.address) != 64
            || self.kernel.space(id) != Space::Global
            || address.span(64, false).is_some_and(|(low, _)| low >= MAX_DISTANCE)
            || self.run.null.contains_key(&id)
            || self.kernel.used_bytes(id).is_some_and(|used| used.is_empty())
        {
            return;
        }
        let Some(width @ 1..) = self.body.constant(access.width) else { return };
        let mut addresses = active.lanes().map_while(|lane| Some((lane, address.at(lane, 64)?)));
        if let Some((lane, offset)) = addresses.find(|&(_, address)| i128::from(address) < MAX_DISTANCE) {
            let sample = Sample {
                local_id: self.local_id(lane),
                iterations: self.flow.iterations(),
                object: None,
                offset: offset as i64,
                width,
                end: None,
                subscript: None,
            };
            self.run.null.insert(id, sample);
        }
    }

    /// The region of an access, and each lane's offset in it.
    fn locate(&mut self, id: AccessId, active: &Mask) -> Option<(RegionId, Cell)> {
        let address = self.body.accesses[id].address;
        let cell = self.cell(address);
        let width = self.body.width(address);
        let known = self.kernel.static_object(id);
        let first = cell.at(active.first()?, width)?;
        let region = known.map(|object| RegionId(object.as_u32())).or_else(|| self.memory.region_at(first))?;
        let narrow = cell.affine(1, self.memory.region(region).base?.wrapping_neg(), width);
        let (offsets, is_by_lane) = if width == 64 {
            (narrow, false)
        } else {
            narrow.unary(UnaryOp::SignExtend, width, 64, self.count, active)
        };
        let is_near = |lane| {
            offsets.at(lane, 64).is_some_and(|offset| i128::from(offset as i64).abs() < MAX_DISTANCE)
                || cell.at(lane, width).and_then(|address| self.memory.region_at(address)) == Some(region)
        };
        let is_one_region = known.is_some() || active.lanes().all(is_near);
        self.charge_lanes(usize::from(is_by_lane) + usize::from(known.is_none()));
        is_one_region.then_some((region, offsets))
    }

    pub(super) fn sample(&self, footprint: &Footprint, lane: usize) -> Sample {
        let region = self.memory.region(footprint.region);
        Sample {
            local_id: self.local_id(lane),
            iterations: self.flow.iterations(),
            object: region.object,
            offset: footprint.offset(lane),
            width: footprint.end as u64,
            end: region.extent.map(|(_, end)| end),
            subscript: None,
        }
    }

    /// Only the accesses that were asked for are checked, and noted as reached.
    fn check_alignment(&mut self, footprint: &Footprint) {
        let id = footprint.access;
        let alignment = u64::from(self.body.accesses[footprint.access].alignment);
        if self.slice.watch.accesses.binary_search(&id).is_err() {
            return;
        }
        let base = self.memory.region(footprint.region).base.unwrap_or(0);
        let is_aligned = |lane: &usize| base.wrapping_add(footprint.offset(*lane) as u64) & (alignment - 1) == 0;
        let is_steady = footprint.offsets.steady_bits() >= alignment.trailing_zeros();
        let lanes = || footprint.lanes.lanes().take(if is_steady { 1 } else { usize::MAX });
        if !self.run.reached.contains_key(&id)
            && let Some(lane) = lanes().find(is_aligned)
        {
            self.run.reached.insert(id, self.sample(footprint, lane));
        }
        if alignment > 1 && !self.run.misaligned.contains_key(&id) {
            if let Some(lane) = lanes().find(|lane| !is_aligned(lane)) {
                self.run.misaligned.insert(id, self.sample(footprint, lane));
            }
            self.charge_lanes((!is_steady).into());
        }
    }

    /// Takes the stray lanes out of the footprint, and says whether there were none.
    fn check_bounds(&mut self, footprint: &mut Footprint) -> bool {
        let id = footprint.access;
        let body = self.body;
        let mut stray = Mask::default();
        if let Some((start, end)) = self.memory.region(footprint.region).extent
            && footprint.span().is_none_or(|(low, high)| low < start.into() || high > end.into())
        {
            let is_stray = |lane| {
                footprint.offset(lane).saturating_add(footprint.first) < start
                    || footprint.offset(lane).saturating_add(footprint.end) > end
            };
            stray = footprint.lanes & Mask::from_fn(self.count, is_stray);
            self.charge_lanes(1);
        }
        let mut fault = stray.first().map(|lane| (lane, None));
        for pair in body.list(body.accesses[id].subscripts).chunks(2) {
            let (index, width, Some(length)) = (self.cell(pair[0]), body.width(pair[0]), self.cell(pair[1]).at(0, 64))
            else {
                continue;
            };
            if index.is_known() && index.span(width, true).is_none_or(|(low, high)| low < 0 || high >= length.into()) {
                let outside = |lane| {
                    let index = Some(signed(index.at(lane, width)?, width)).filter(|&index| index as u64 >= length)?;
                    let length = if length == UNBOUNDED { self.runtime_length(footprint.region)? } else { length };
                    Some((lane, Some((index, length))))
                };
                fault = fault.or_else(|| footprint.lanes.lanes().find_map(outside));
            }
        }
        if let Some((lane, subscript)) = fault.filter(|_| !self.run.out_of_bounds.contains_key(&id)) {
            self.run.out_of_bounds.insert(id, Sample { subscript, ..self.sample(footprint, lane) });
        }
        footprint.lanes = footprint.lanes - stray;
        stray.is_empty()
    }

    /// The length of the runtime array that ends a buffer, if the buffer has a size.
    fn runtime_length(&self, region: RegionId) -> Option<u64> {
        let region = self.memory.region(region);
        let array = self.body.objects[region.object?].runtime_array?;
        u64::try_from(region.extent?.1).ok()?.saturating_sub(array.start).checked_div(array.stride.into())
    }

    fn is_tracked(&self, region: RegionId) -> bool {
        self.memory.region(region).object.is_none_or(|object| self.slice.tracked.contains(object.index()))
    }

    /// Makes the bytes of a write unknown. Those that have a value get it from the instructions that follow.
    fn clobber(&mut self, footprint: &Footprint) {
        let access = &self.body.accesses[footprint.access];
        if !access.is_plain || footprint.end as u64 > MAX_TRACKED_WRITE {
            return self.memory.forget(footprint.region);
        }
        if footprint.span().is_some_and(|span| self.memory.is_blank(footprint.region, span)) {
            return;
        }
        for lane in footprint.lanes.lanes() {
            self.memory.write(footprint.region, lane, footprint.offset(lane), footprint.end as u16, |_| Byte::Unknown);
        }
        self.charge_lanes(8 * footprint.end as usize);
    }

    /// An access that may have run, at an address that is not known.
    pub(super) fn skip_access(&mut self, id: AccessId) {
        let access = &self.body.accesses[id];
        self.run.is_complete &=
            self.slice.watch.accesses.binary_search(&id).is_err() || self.run.out_of_bounds.contains_key(&id);
        if !access.writes() {
            return;
        }
        let known = self.kernel.static_object(id).map(EntityRef::index);
        for index in known.map_or(0..self.memory.regions.len(), |index| index..index + 1) {
            let region = RegionId(index as u32);
            let space = self.memory.regions[index].space;
            if known.is_some() || access.space.is_none_or(|own| own == space) {
                self.memory.forget(region);
                if space == Space::Workgroup
                    && self.kernel.may_be_shared(id)
                    && (access.kind == crate::ir::AccessKind::Write || !access.is_plain)
                {
                    self.sharing.may_be_written(region);
                }
            }
        }
    }

    /// Code that is not understood has been given `operand`.
    pub(super) fn let_escape(&mut self, operand: Value) {
        if let Some(object) = self.kernel.origin(operand) {
            self.memory.regions[object.index()].has_escaped = true;
            self.sharing.may_be_written(RegionId(object.as_u32()));
        }
    }

    /// The region of an access that has just run, and a function that gives each lane's offset in it.
    pub(super) fn place(&self, access: Value, offset: u32) -> Option<(RegionId, impl Fn(usize) -> i64 + use<>)> {
        let offsets = Some(self.cell(access).clone()).filter(Cell::is_known)?;
        Some((self.regions[self.body.access_at(access).index()]?, move |lane| {
            (offsets.at(lane, 64).unwrap_or(0) as i64).wrapping_add(offset.into())
        }))
    }

    pub(super) fn read(&mut self, access: Value, offset: u32, width: u8, active: &Mask) -> Cell {
        let Some((region, at)) =
            self.place(access, offset).filter(|(region, _)| self.is_tracked(*region) || !self.may_change(*region))
        else {
            return Cell::Unknown;
        };
        if self.memory.fill_of(region) == Some(0) {
            return Cell::Uniform(0);
        }
        let value = |lane| Some(self.memory.read(region, lane, at(lane), width.div_ceil(8))? & mask(width));
        if !self.cell(access).is_varying() && self.memory.region(region).space != Space::Private {
            return value(0).map_or(Cell::Unknown, Cell::Uniform);
        }
        let cell = Cell::from_active(self.count, active, value);
        self.charge_lanes(if cell.is_known() { 32 } else { 0 });
        cell
    }

    fn may_change(&self, region: RegionId) -> bool {
        self.memory.region(region).object.is_some_and(|object| self.kernel.is_written(object))
    }

    pub(super) fn write(&mut self, access: Value, offset: u32, stored: Value, active: &Mask) {
        let width = self.body.width(stored);
        let cell = self.cell(stored).clone();
        self.sharing.note_stored(self.body.access_at(access), offset, &cell, width);
        let Some((region, at)) = self.place(access, offset).filter(|(region, _)| self.is_tracked(*region)) else {
            return;
        };
        let poisoned = self.poison.of(stored);
        // The access has made its bytes unknown already.
        if !cell.is_known() && poisoned.is_empty() {
            return;
        }
        for lane in active.lanes() {
            let poison = self.stored_poison(stored, lane);
            let poison_at = |index: u16| (poison >> (8 * index)) as u8;
            let byte = |index: u16| match cell.at(lane, width) {
                _ if poison_at(index) != 0 => Byte::Poisoned(poison_at(index)),
                Some(bits) => Byte::Known((bits >> (8 * index)) as u8),
                None => Byte::Unknown,
            };
            self.memory.write(region, lane, at(lane), width.div_ceil(8).into(), byte);
        }
        self.charge_lanes(32);
    }
}
