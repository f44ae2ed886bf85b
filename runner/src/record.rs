//! The report: 32-bit words of device memory that the checks write and the host reads.
//!
//! | part | words |
//! | --- | --- |
//! | the flag that a loop ran out of fuel | 1 |
//! | records: two for each site, one for each probe | [`RECORD_WORDS`] each |
//! | arrival counts | one for each invocation of the workgroup, for each barrier probe |
//! | which invocations have written each record | one bit for each |
//! | barriers passed, and shadow memory | by probe |

use serde::{Deserialize, Serialize};

use crate::watch::{Cells, Probe};
use crate::{Plan, Watch};

pub(crate) const OUT_OF_FUEL: u64 = 0;
pub(crate) const FIRST_RECORD: u64 = 1;

/// In a record: how many invocations wrote it.
pub(crate) const INVOCATIONS: u64 = 0;
/// The complement of the lowest invocation so far. Each one that lowers it adds an entry, so the host finds the
/// same invocation in whatever order they ran.
pub(crate) const LOWEST: u64 = 1;
pub(crate) const ENTRY_COUNT: u64 = 2;
pub(crate) const ENTRIES: u64 = 3;
/// The invocation, then the two halves of the detail.
pub(crate) const ENTRY_WORDS: u64 = 3;
pub(crate) const MAX_ENTRIES: u64 = 64;
pub(crate) const RECORD_WORDS: u64 = ENTRIES + MAX_ENTRIES * ENTRY_WORDS;

/// For a race: the highest and the lowest invocation to touch the cell, for each of the two sites.
pub(crate) const RACE_WORDS: u64 = 4;
/// All bitmaps together have at most this many bits; past that, invocations share them.
const MAX_BITS: u64 = 1 << 28;

pub(crate) struct Layout {
    sites: u64,
    /// For each probe, where its counts or its shadow memory start.
    pub probes: Vec<u64>,
    /// The host reads this many words.
    pub read_words: u64,
    pub bitmaps: u64,
    /// A power of two.
    pub bitmap_bits: u64,
    pub barriers_passed: u64,
    pub words: u64,
}

/// What the device wrote.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Records {
    pub(crate) ran_out_of_fuel: bool,
    /// For each site.
    pub(crate) outside: Vec<Option<Fault>>,
    pub(crate) misaligned: Vec<Option<Fault>>,
    /// For each probe.
    pub(crate) probes: Vec<Option<Fault>>,
    pub(crate) arrivals: Vec<Vec<u32>>,
}

/// The first fault of the lowest invocation that had one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Fault {
    /// Counted through the launch, workgroup by workgroup.
    pub invocation: u32,
    /// An offset or an address. For a race, the upper half is the other invocation.
    pub detail: u64,
    pub invocations: u32,
    /// False where invocations shared bits, so that there may have been more.
    pub is_count_exact: bool,
}

impl Layout {
    pub fn new(plan: &Plan, watch: &Watch) -> Self {
        let sites = watch.sites.len() as u64;
        let group = plan.invocations_in_group().min(1 << 32);
        let records = 2 * sites + watch.probes.len() as u64;
        let mut words = FIRST_RECORD + records * RECORD_WORDS;
        let mut take = |count: u64| {
            words += count;
            words - count
        };
        let is_counting = |probe: &Probe| matches!(probe, Probe::Arrivals(_));
        let mut probes: Vec<_> =
            watch.probes.iter().map(|probe| take(if is_counting(probe) { group } else { 0 })).collect();
        let bitmap_bits = plan.invocations().min(MAX_BITS / records.max(1)).max(32).next_power_of_two();
        let bitmaps = take(records * bitmap_bits / 32);
        let barriers_passed = take(group);
        let count = |cells: Cells| watch.regions[cells.region].size.min(1 << 40).div_ceil(cells.bytes);
        for (probe, start) in watch.probes.iter().zip(&mut probes) {
            match *probe {
                Probe::Race { cells, .. } => *start = take(RACE_WORDS * count(cells)),
                Probe::Unwritten { cells, .. } => *start = take(count(cells)),
                Probe::Arrivals(_) => {}
            }
        }
        Self { sites, probes, read_words: bitmaps, bitmaps, bitmap_bits, barriers_passed, words }
    }

    pub fn outside_record(&self, site: usize) -> u64 {
        site as u64
    }

    pub fn misaligned_record(&self, site: usize) -> u64 {
        self.sites + site as u64
    }

    pub fn probe_record(&self, probe: usize) -> u64 {
        2 * self.sites + probe as u64
    }

    /// Reads the first [`Self::read_words`] of a report.
    pub fn decode(&self, plan: &Plan, watch: &Watch, words: &[u32]) -> Records {
        let fault = |record: u64| {
            let record = &words[(FIRST_RECORD + record * RECORD_WORDS) as usize..][..RECORD_WORDS as usize];
            let (entries, _) = record[ENTRIES as usize..].as_chunks::<{ ENTRY_WORDS as usize }>();
            let &[invocation, low, high] = entries.iter().take(record[ENTRY_COUNT as usize] as usize).min()?;
            Some(Fault {
                invocation,
                detail: u64::from(high) << 32 | u64::from(low),
                invocations: record[INVOCATIONS as usize].max(1),
                is_count_exact: plan.invocations() <= self.bitmap_bits,
            })
        };
        let arrivals = watch.probes.iter().zip(&self.probes).map(|(probe, &start)| match probe {
            Probe::Arrivals(_) => words[start as usize..][..plan.invocations_in_group() as usize].to_vec(),
            _ => Vec::new(),
        });
        Records {
            ran_out_of_fuel: words[OUT_OF_FUEL as usize] != 0,
            outside: (0..watch.sites.len()).map(|site| fault(self.outside_record(site))).collect(),
            misaligned: (0..watch.sites.len()).map(|site| fault(self.misaligned_record(site))).collect(),
            probes: (0..watch.probes.len()).map(|probe| fault(self.probe_record(probe))).collect(),
            arrivals: arrivals.collect(),
        }
    }
}
