//! The code that a patch adds, written once for every binary form.

use super::Coverage;
use crate::plan::Memory;
use crate::record::{self, Layout};
use crate::watch::{Base, Cells, MAX_CELLS_OF_ACCESS, Probe, Site};
use crate::{Addresses, Plan, Watch};
use Arithmetic::*;
use Comparison::*;

/// How often one loop may go round in one call of its function.
pub const FUEL: u64 = 1 << 22;
/// No memory lies this close to a null pointer.
const NULL_BYTES: u64 = 1 << 16;
/// In shadow memory, an invocation takes these low bits and the count of barriers passed takes the others.
const INVOCATION_BITS: u64 = 13;
const INVOCATION_MASK: u64 = (1 << INVOCATION_BITS) - 1;
const WORD_MASK: u64 = u32::MAX as u64;

/// An unsigned 64-bit value in the patched code.
#[derive(Clone, Copy)]
pub struct Number(pub u32);

#[derive(Clone, Copy)]
pub struct Flag(pub u32);

#[derive(Clone, Copy)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

#[derive(Clone, Copy)]
pub enum Comparison {
    Equal,
    NotEqual,
    Below,
}

#[derive(Clone, Copy)]
pub enum Atomic {
    Add,
    Or,
    Max,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Id {
    Local,
    Group,
}

/// Appends instructions to the function that is being patched.
pub trait Emitter {
    fn number(&mut self, value: u64) -> Number;
    fn apply(&mut self, operation: Arithmetic, a: Number, b: Number) -> Number;
    fn compare(&mut self, comparison: Comparison, a: Number, b: Number) -> Flag;
    fn both(&mut self, a: Flag, b: Flag) -> Flag;
    fn either(&mut self, a: Flag, b: Flag) -> Flag;
    fn not(&mut self, flag: Flag) -> Flag;
    fn select(&mut self, flag: Flag, yes: Number, no: Number) -> Number;
    fn when(&mut self, flag: Flag, then: impl FnOnce(&mut Self));
    /// Updates a word of the report with the low half of `operand`, and gives its old value.
    fn atomic(&mut self, operation: Atomic, word: Number, operand: Number) -> Number;
    fn ids(&mut self, id: Id) -> [Number; 3];
    /// Calls the function whose body is [`Checks::record`].
    fn call_record(&mut self, record: Number, detail: Number);

    fn apply_with(&mut self, operation: Arithmetic, a: Number, b: u64) -> Number {
        let b = self.number(b);
        self.apply(operation, a, b)
    }

    fn compare_with(&mut self, comparison: Comparison, a: Number, b: u64) -> Flag {
        let b = self.number(b);
        self.compare(comparison, a, b)
    }

    fn atomic_with(&mut self, operation: Atomic, word: Number, operand: u64) -> Number {
        let operand = self.number(operand);
        self.atomic(operation, word, operand)
    }
}

/// Where an access goes, as its binary form computes it.
pub struct Place {
    pub address: Number,
    /// How many bytes a copy moves, which may be known only on the device.
    pub length: Option<Number>,
    /// For each of the site's regions, its address, where the function can name it.
    pub bases: Vec<Option<Number>>,
    /// Whether it may rightly reach memory that no region stands for.
    pub has_other_places: bool,
    /// For a logical pointer: whether every index is inside its array.
    pub indices_fit: Option<Flag>,
}

pub struct Checks<'a> {
    pub plan: &'a Plan,
    pub watch: &'a Watch,
    addresses: Addresses,
    layout: Layout,
}

impl Place {
    pub fn coverage(&self, site: &Site) -> Coverage {
        match self.bases[..] {
            [Some(_)] if site.has_object => Coverage::Offset,
            _ if self.indices_fit.is_some() => Coverage::Indices,
            _ if self.is_open(site) && (site.has_object || !site.may_be_global) => Coverage::Alignment,
            _ => Coverage::Address,
        }
    }

    /// Whether some of the places that it may rightly reach are unknown.
    fn is_open(&self, site: &Site) -> bool {
        !site.is_exhaustive || self.has_other_places || self.bases.iter().any(Option::is_none)
    }
}

impl<'a> Checks<'a> {
    pub fn new(plan: &'a Plan, watch: &'a Watch, addresses: Addresses) -> Self {
        Self { plan, watch, addresses, layout: Layout::new(plan, watch) }
    }

    /// The report follows the buffers.
    pub fn report_address(&self) -> u64 {
        self.addresses.device + self.plan.device_bytes
    }

    /// The address of each region of a site. `declared` names those that are not constants.
    pub fn bases<E: Emitter>(
        &self,
        code: &mut E,
        site: &Site,
        mut declared: impl FnMut(&mut E, Base) -> Option<Number>,
    ) -> Vec<Option<Number>> {
        let base = |&region: &usize| match self.watch.regions[region].base {
            Base::Block(memory @ (Memory::Device | Memory::Host), start) => {
                Some(code.number(self.addresses.of(memory) + start))
            }
            base => declared(code, base),
        };
        site.regions.iter().map(base).collect()
    }

    /// Checks an access, and records its fault if it is watched. The flag says whether the access may go ahead.
    pub fn access<E: Emitter>(&self, code: &mut E, index: usize, place: &Place) -> Flag {
        let site = &self.watch.sites[index];
        let is_inside = self.is_inside(code, site, place);
        let excess = code.apply_with(And, place.address, u64::from(site.alignment) - 1);
        let is_aligned = code.compare_with(Equal, excess, 0);
        let mut is_good = code.both(is_inside, is_aligned);
        if let Some(length) = place.length {
            let is_empty = code.compare_with(Equal, length, 0);
            is_good = code.either(is_good, is_empty);
        }
        let offset = match (place.coverage(site), place.bases.first()) {
            (Coverage::Offset, Some(&Some(base))) => Some(code.apply(Subtract, place.address, base)),
            _ => None,
        };
        if site.is_watched && !site.is_dead {
            let is_bad = code.not(is_good);
            code.when(is_bad, |code| {
                let misaligned = code.number(self.layout.misaligned_record(index));
                let outside = code.number(self.layout.outside_record(index));
                let record = code.select(is_inside, misaligned, outside);
                code.call_record(record, offset.unwrap_or(place.address));
            });
        }
        if let Some(offset) = offset.filter(|_| !site.is_dead) {
            self.probe_access(code, index, offset, is_good);
        }
        is_good
    }

    fn is_inside<E: Emitter>(&self, code: &mut E, site: &Site, place: &Place) -> Flag {
        let first = code.apply_with(Add, place.address, site.bytes.start);
        let mut is_inside = code.compare(Below, first, first);
        for (&region, base) in site.regions.iter().zip(&place.bases) {
            let (region, Some(base)) = (&self.watch.regions[region], base) else { continue };
            if !matches!(region.base, Base::Block(Memory::Host, _)) {
                let offset = code.apply(Subtract, first, *base);
                let past_end = region.size.saturating_add(1);
                let fits = match place.length {
                    None => {
                        code.compare_with(Below, offset, past_end.saturating_sub(site.bytes.end - site.bytes.start))
                    }
                    Some(length) => {
                        let end = code.apply(Add, offset, length);
                        let [starts, spans, ends] =
                            [offset, length, end].map(|bytes| code.compare_with(Below, bytes, past_end));
                        let neither_wraps = code.both(starts, spans);
                        code.both(neither_wraps, ends)
                    }
                };
                is_inside = code.either(is_inside, fits);
            }
        }
        if place.is_open(site) {
            // Only an address in memory that the runner laid out can be wrong.
            let mut is_known = code.compare(Below, first, first);
            if site.may_be_global && place.indices_fit.is_none() {
                let device = (self.addresses.device, self.plan.device_bytes + 4 * self.layout.words);
                for (start, size) in [(0, NULL_BYTES), device, (self.addresses.host, self.plan.host_bytes)] {
                    let offset = code.apply_with(Subtract, first, start);
                    let is_there = code.compare_with(Below, offset, size);
                    is_known = code.either(is_known, is_there);
                }
            }
            let is_unknown = code.not(is_known);
            is_inside = code.either(is_inside, is_unknown);
        }
        place.indices_fit.map_or(is_inside, |fit| code.both(is_inside, fit))
    }

    fn probe_access<E: Emitter>(&self, code: &mut E, index: usize, offset: Number, is_good: Flag) {
        let site = &self.watch.sites[index];
        for (number, &probe) in self.watch.probes.iter().enumerate() {
            let cells = match probe {
                Probe::Race { sites, cells, .. } if sites.contains(&index) => cells,
                Probe::Unwritten { site: reader, cells }
                    if reader == index || site.initializes && site.regions == [cells.region] =>
                {
                    cells
                }
                _ => continue,
            };
            code.when(is_good, |code| {
                self.in_watched_group(code, |code, invocation| {
                    for byte in site.bytes.clone().step_by(cells.bytes as usize).take(MAX_CELLS_OF_ACCESS as usize) {
                        let byte = code.apply_with(Add, offset, byte);
                        match probe {
                            Probe::Race { sites, together, .. } => {
                                let shadow = self.shadow(code, number, cells, byte, record::RACE_WORDS);
                                let sides = if sites[0] == index { [0, u64::from(sites[1] != index)] } else { [1, 0] };
                                self.race(code, shadow, sides, invocation, together, |code, rival| {
                                    let rival = code.apply_with(ShiftLeft, rival, 32);
                                    let record = code.number(self.layout.probe_record(number));
                                    let detail = code.apply(Or, rival, byte);
                                    code.call_record(record, detail);
                                });
                            }
                            _ => self.unwritten(code, number, cells, byte, site.initializes),
                        }
                    }
                });
            });
        }
    }

    /// The first word of the shadow of the cell that holds a byte.
    fn shadow<E: Emitter>(&self, code: &mut E, probe: usize, cells: Cells, byte: Number, words: u64) -> Number {
        let cell = code.apply_with(ShiftRight, byte, cells.bytes.ilog2().into());
        let word = code.apply_with(Multiply, cell, words);
        code.apply_with(Add, word, self.layout.probes[probe])
    }

    /// Each side marks its own words and then reads the other's, so whichever comes second sees the first. Of all
    /// that came since the last barrier, the highest and the lowest are kept: one of them is not this invocation.
    fn race<E: Emitter>(
        &self,
        code: &mut E,
        shadow: Number,
        sides: [u64; 2],
        invocation: Number,
        together: u32,
        report: impl Fn(&mut E, Number),
    ) {
        let counter = code.apply_with(Add, invocation, self.layout.barriers_passed);
        let passed = code.atomic_with(Atomic::Or, counter, 0);
        let interval = code.apply_with(Add, passed, 1);
        let stamp = code.apply_with(ShiftLeft, interval, INVOCATION_BITS);
        let stamp = code.apply(Or, stamp, invocation);
        for (word, flip) in [(0, 0), (1, INVOCATION_MASK)] {
            let [own, other] = sides.map(|side| code.apply_with(Add, shadow, 2 * side + word));
            let mark = code.apply_with(Xor, stamp, flip);
            let before = code.atomic(Atomic::Max, own, mark);
            let seen = if sides[0] == sides[1] { before } else { code.atomic_with(Atomic::Or, other, 0) };
            let seen = code.apply_with(Xor, seen, flip);
            let difference = code.apply(Xor, seen, stamp);
            let is_same_interval = code.compare_with(Below, difference, 1 << INVOCATION_BITS);
            let is_together = code.compare_with(Below, difference, together.into());
            let is_apart = code.not(is_together);
            let is_race = code.both(is_same_interval, is_apart);
            code.when(is_race, |code| {
                let rival = code.apply_with(And, seen, INVOCATION_MASK);
                report(code, rival);
            });
        }
    }

    fn unwritten<E: Emitter>(&self, code: &mut E, probe: usize, cells: Cells, byte: Number, initializes: bool) {
        let shadow = self.shadow(code, probe, cells, byte, 1);
        let written = code.atomic_with(Atomic::Or, shadow, initializes.into());
        if !initializes {
            let is_unwritten = code.compare_with(Equal, written, 0);
            code.when(is_unwritten, |code| {
                let record = code.number(self.layout.probe_record(probe));
                code.call_record(record, byte);
            });
        }
    }

    /// Counts an arrival at the barrier at `position`, for the probes that need it.
    pub fn barrier<E: Emitter>(&self, code: &mut E, position: u32) {
        let probes = &self.watch.probes;
        let has_race = probes.iter().any(|probe| matches!(probe, Probe::Race { .. }));
        let passed = (has_race && self.watch.barriers[&position]).then_some(self.layout.barriers_passed);
        let arrivals = probes.iter().position(|&probe| probe == Probe::Arrivals(position));
        for counters in [passed, arrivals.map(|probe| self.layout.probes[probe])].into_iter().flatten() {
            self.in_watched_group(code, |code, invocation| {
                let counter = code.apply_with(Add, invocation, counters);
                code.atomic_with(Atomic::Add, counter, 1);
            });
        }
    }

    /// Whether a loop that has gone round `rounds` times must stop. If so, the report says that one did.
    pub fn is_out_of_fuel<E: Emitter>(&self, code: &mut E, rounds: Number) -> Flag {
        let fuel = code.number(FUEL);
        let is_out = code.compare(Below, fuel, rounds);
        code.when(is_out, |code| {
            let flag = code.number(record::OUT_OF_FUEL);
            code.atomic_with(Atomic::Or, flag, 1);
        });
        is_out
    }

    /// The body of the function that writes a record.
    pub fn record<E: Emitter>(&self, code: &mut E, record: Number, detail: Number) {
        // Once a loop has been cut short, a fault may be the runner's doing.
        let flag = code.number(record::OUT_OF_FUEL);
        let ran_out = code.atomic_with(Atomic::Or, flag, 0);
        let is_faithful = code.compare_with(Equal, ran_out, 0);
        code.when(is_faithful, |code| {
            let group = self.group_index(code);
            let local = self.local_index(code);
            let before = code.apply_with(Multiply, group, self.plan.invocations_in_group());
            let invocation = code.apply(Add, before, local);
            let start = code.apply_with(Multiply, record, record::RECORD_WORDS);
            let start = code.apply_with(Add, start, record::FIRST_RECORD);
            self.count_once(code, record, start, invocation);

            let lowest = code.apply_with(Add, start, record::LOWEST);
            let key = code.apply_with(Xor, invocation, WORD_MASK);
            let known = code.atomic(Atomic::Max, lowest, key);
            let is_lower = code.compare(Below, known, key);
            code.when(is_lower, |code| Self::add_entry(code, start, invocation, detail));
        });
    }

    fn count_once<E: Emitter>(&self, code: &mut E, record: Number, start: Number, invocation: Number) {
        let bitmap = code.apply_with(Multiply, record, self.layout.bitmap_bits);
        let bit = code.apply_with(And, invocation, self.layout.bitmap_bits - 1);
        let bit = code.apply(Add, bitmap, bit);
        let word = code.apply_with(ShiftRight, bit, 5);
        let word = code.apply_with(Add, word, self.layout.bitmaps);
        let one = code.number(1);
        let shift = code.apply_with(And, bit, 31);
        let mask = code.apply(ShiftLeft, one, shift);
        let marked = code.atomic(Atomic::Or, word, mask);
        let marked = code.apply(And, marked, mask);
        let is_counted = code.compare_with(NotEqual, marked, 0);
        let zero = code.number(0);
        let counter = code.apply_with(Add, start, record::INVOCATIONS);
        let step = code.select(is_counted, zero, one);
        code.atomic(Atomic::Add, counter, step);
    }

    fn add_entry<E: Emitter>(code: &mut E, start: Number, invocation: Number, detail: Number) {
        let counter = code.apply_with(Add, start, record::ENTRY_COUNT);
        let entry = code.atomic_with(Atomic::Add, counter, 1);
        let has_room = code.compare_with(Below, entry, record::MAX_ENTRIES);
        code.when(has_room, |code| {
            let entry = code.apply_with(Multiply, entry, record::ENTRY_WORDS);
            let entry = code.apply(Add, start, entry);
            let high = code.apply_with(ShiftRight, detail, 32);
            for (word, value) in (record::ENTRIES..).zip([invocation, detail, high]) {
                let word = code.apply_with(Add, entry, word);
                code.atomic(Atomic::Or, word, value);
            }
        });
    }

    /// Runs `then` with the invocation's index in its workgroup, in the workgroup that the probes look at.
    fn in_watched_group<E: Emitter>(&self, code: &mut E, then: impl FnOnce(&mut E, Number)) {
        let [x, y, z] = self.watch.group;
        let [width, height, _] = self.plan.groups();
        let group = self.group_index(code);
        let is_watched =
            code.compare_with(Equal, group, z.wrapping_mul(height).wrapping_add(y).wrapping_mul(width).wrapping_add(x));
        code.when(is_watched, |code| {
            let invocation = self.local_index(code);
            then(code, invocation);
        });
    }

    fn local_index<E: Emitter>(&self, code: &mut E) -> Number {
        flat_index(code, Id::Local, self.plan.workgroup.map(u64::from))
    }

    fn group_index<E: Emitter>(&self, code: &mut E) -> Number {
        flat_index(code, Id::Group, self.plan.groups())
    }
}

fn flat_index<E: Emitter>(code: &mut E, id: Id, [width, height, _]: [u64; 3]) -> Number {
    let [x, y, z] = code.ids(id);
    let planes = code.apply_with(Multiply, z, height);
    let rows = code.apply(Add, planes, y);
    let before = code.apply_with(Multiply, rows, width);
    code.apply(Add, before, x)
}
