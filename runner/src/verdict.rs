//! What a run says of a finding. "Confirmed" needs a record that the device wrote, or a refusal by its driver.

use kscan_analyzer::Kernel;
use kscan_analyzer::ir::AccessId;
use kscan_rules::wording::{self, counted, triple};
use kscan_rules::{Rule, Witness};
use serde::Serialize;

use crate::guess::{self, Condition};
use crate::patch::{Coverage, FUEL};
use crate::plan::Memory;
use crate::record::Fault;
use crate::watch::{Base, Probe, Region};
use crate::{Device, Outcome, Plan, Watch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Confirmed,
    NotReproduced,
    NotRun,
}

#[derive(Clone, Debug, Serialize)]
pub struct Confirmation {
    pub status: Status,
    pub device: Option<String>,
    /// What the device saw, or why it saw nothing. It starts with the guesses that the fault needs.
    pub reason: String,
    /// The guesses that the fault needs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub happens_if: Vec<String>,
    /// The site that made the fault, of those that the finding stands for.
    #[serde(skip)]
    pub(crate) site: Option<usize>,
    /// The lowest invocation that made the fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invocation: Option<Witness>,
    /// Where the device's address is in no one object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    /// How many invocations made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invocations: Option<u32>,
    /// The parts of the launch that nobody stated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guessed_launch: Option<String>,
}

/// A finished run.
pub(crate) struct Evidence<'a> {
    pub kernel: &'a Kernel,
    pub device: &'a Device,
    pub plan: &'a Plan,
    pub watch: &'a Watch,
    pub outcome: &'a Outcome,
}

/// A bad access that the device recorded.
pub(crate) struct Sighting {
    pub rule: Rule,
    /// The region that it was checked against or that it hit, if there is one.
    pub region: Option<usize>,
    pub confirmation: Confirmation,
}

impl Confirmation {
    pub fn new(status: Status, device: Option<&Device>, reason: impl ToString) -> Self {
        let device = device.map(Device::to_string);
        let reason = reason.to_string();
        Self {
            status,
            device,
            reason,
            happens_if: Vec::new(),
            site: None,
            invocation: None,
            address: None,
            invocations: None,
            guessed_launch: None,
        }
    }

    pub(crate) fn only_if(mut self, conditions: &[Condition]) -> Self {
        if !conditions.is_empty() {
            self.happens_if = conditions.iter().map(|condition| condition.text.clone()).collect();
            self.reason = format!("{}: {}", self.headline(), self.reason);
        }
        self
    }

    /// The status in words. A fault that needs a guess is not called confirmed, as the device only replayed that.
    pub fn headline(&self) -> String {
        if self.happens_if.is_empty() { self.status.words().to_owned() } else { guess::happens_if(&self.happens_if) }
    }

    /// The lines that a diagnostic gains.
    pub fn notes(&self) -> Vec<String> {
        let device = self.device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default();
        let guess = self.guessed_launch.iter().map(|guess| format!("that launch was guessed: {guess}"));
        let first = match self.happens_if[..] {
            [] => format!("{}{device}: {}", self.status.words(), self.reason),
            _ => format!("{}; seen{device}", self.reason),
        };
        [first].into_iter().chain(guess).collect()
    }
}

impl Status {
    pub fn words(self) -> &'static str {
        match self {
            Self::Confirmed => "confirmed",
            Self::NotReproduced => "not reproduced",
            Self::NotRun => "not run",
        }
    }
}

impl Evidence<'_> {
    /// The verdict on a finding about bounds, alignment or host memory.
    pub fn of_accesses(&self, rule: Rule, accesses: &[AccessId], is_stated: impl Fn(&Region) -> bool) -> Confirmation {
        let sites: Vec<_> = accesses.iter().filter_map(|&access| self.watch.site_of(access)).collect();
        let shows_it = |seen: &Sighting| match rule {
            // Running off a buffer whose size the runner made up shows nothing.
            Rule::OutOfBounds | Rule::UnguardedIndex => {
                seen.rule == Rule::OutOfBounds
                    && seen.region.is_none_or(|region| is_stated(&self.watch.regions[region]))
            }
            Rule::HostPointer => seen.rule == rule,
            _ => matches!(seen.rule, Rule::MisalignedAccess | Rule::MisalignedWorkgroup),
        };
        let is_checked = |coverage: Coverage| match rule {
            Rule::MisalignedAccess | Rule::MisalignedWorkgroup => coverage != Coverage::None,
            _ => coverage.checks_bounds(),
        };
        match sites.iter().flat_map(|&site| self.sightings(site)).find(shows_it) {
            Some(seen) => seen.confirmation,
            None if !sites.iter().any(|&site| is_checked(self.outcome.coverage[site])) => {
                self.verdict(Status::NotRun, "the runner cannot check this kind of access")
            }
            None if sites.iter().any(|&site| self.outcome.coverage[site] != Coverage::Offset) => {
                self.quiet("the device saw no such fault, but could not tell this access's object from others")
            }
            None => self.quiet("the device checked this access, and saw no such fault"),
        }
    }

    pub fn sightings(&self, index: usize) -> impl Iterator<Item = Sighting> {
        let records = &self.outcome.records;
        let faults = [(records.outside[index], false), (records.misaligned[index], true)];
        faults.into_iter().filter_map(move |(fault, is_misaligned)| Some(self.sighting(index, fault?, is_misaligned)))
    }

    fn sighting(&self, index: usize, fault: Fault, is_misaligned: bool) -> Sighting {
        let site = &self.watch.sites[index];
        let coverage = self.outcome.coverage[index];
        let access = site.accesses[0];
        let place = match coverage {
            Coverage::Offset => Some((site.regions[0], fault.detail as i64)),
            Coverage::Address | Coverage::Alignment => self.buffer_near(fault.detail),
            _ => None,
        };
        let region = place.map(|(region, _)| &self.watch.regions[region]);
        let is_host = region.is_some_and(|region| matches!(region.base, Base::Block(Memory::Host, _)));
        let name = wording::name(
            self.kernel,
            region.and_then(|region| region.object).or(self.kernel.body.accesses[access].object),
        );
        let mut what = match place {
            Some((_, offset)) if is_host => format!("byte {offset} of the host memory behind {name}"),
            Some((_, offset)) => format!("byte {offset} of {name}"),
            None if coverage == Coverage::Indices => {
                format!("byte {} of an array that was passed in", fault.detail as i64)
            }
            None => format!("address {:#x}", fault.detail),
        };
        let fits = |&(region, offset): &(usize, i64)| {
            u64::try_from(offset)
                .is_ok_and(|offset| offset.saturating_add(site.bytes.end) <= self.watch.regions[region].size)
        };
        let (rule, why) = match region {
            _ if is_misaligned => {
                let is_workgroup = self.kernel.space(access) == kscan_analyzer::ir::Space::Workgroup;
                let rule = if is_workgroup { Rule::MisalignedWorkgroup } else { Rule::MisalignedAccess };
                (rule, format!(", at an address that is not a multiple of {}", site.alignment))
            }
            _ if is_host && self.device.target.host_memory => {
                (Rule::HostPointer, ", which this device could reach and most cannot".to_owned())
            }
            _ if is_host => (Rule::HostPointer, String::new()),
            _ if site.has_length && place.as_ref().is_some_and(fits) => {
                (Rule::OutOfBounds, ", by an index outside an array in it".to_owned())
            }
            Some(region) if place.is_some_and(|(_, offset)| (0..region.size as i64).contains(&offset)) => {
                (Rule::OutOfBounds, format!(" and on, past its {}", counted(region.size, "byte")))
            }
            Some(region) => (Rule::OutOfBounds, format!(", which has {}", counted(region.size, "byte"))),
            None => (Rule::OutOfBounds, ", which is out of bounds".to_owned()),
        };
        what = format!("was about to {} {what}{why}", wording::verb(&self.kernel.body.accesses[access]));
        let mut confirmation = self.confirmed(fault, &what, place.map(|(_, offset)| offset));
        confirmation.address = (place.is_none() && coverage != Coverage::Indices).then_some(fault.detail);
        confirmation.site = Some(index);
        Sighting { rule, region: place.map(|(region, _)| region), confirmation }
    }

    /// The buffer that an address is in or just past, and the offset in it.
    fn buffer_near(&self, address: u64) -> Option<(usize, i64)> {
        let buffers = self.plan.buffers.iter().enumerate().filter(|(_, buffer)| buffer.memory != Memory::Local);
        let distances = buffers.map(|(index, buffer)| {
            let offset = address.wrapping_sub(self.outcome.addresses.of(buffer.memory) + buffer.start) as i64;
            (offset.abs_diff(offset.clamp(0, buffer.size as i64)), index, offset)
        });
        distances.min().filter(|&(distance, ..)| distance < 1 << 20).map(|(_, index, offset)| (index, offset))
    }

    /// The verdict on a race, an unwritten read or a barrier.
    pub fn of_probe(&self, index: usize) -> Confirmation {
        let fault = self.outcome.records.probes[index];
        let coverage = &self.outcome.coverage;
        let name = |region: usize| wording::name(self.kernel, self.watch.regions[region].object);
        match self.watch.probes[index] {
            Probe::Race { sites, .. } if sites.iter().any(|&site| coverage[site] != Coverage::Offset) => {
                self.verdict(Status::NotRun, "the runner cannot follow the pointer of one of the accesses")
            }
            Probe::Race { cells, .. } => {
                let Some(fault) = fault else { return self.quiet("no two invocations met there between two barriers") };
                let byte = fault.detail as u32;
                let rival = self.local_id(fault.detail >> 32);
                let what = format!(
                    "and local id {} both used byte {byte} of {} with no barrier between",
                    triple(rival),
                    name(cells.region)
                );
                let mut confirmation = self.confirmed(fault, &what, Some(byte.into()));
                confirmation.invocation.iter_mut().for_each(|invocation| invocation.other_local_id = Some(rival));
                confirmation
            }
            Probe::Unwritten { site: reader, cells } => {
                let mut sites = self.watch.sites.iter().zip(coverage).enumerate();
                let hides_writes = sites.any(|(index, (site, &coverage))| {
                    (index == reader || site.writes && site.regions.contains(&cells.region))
                        && coverage != Coverage::Offset
                });
                match fault {
                    _ if hides_writes => {
                        self.verdict(Status::NotRun, "the runner cannot follow every access to this memory")
                    }
                    None => self.quiet("every byte that it read had been written"),
                    Some(fault) => {
                        let what =
                            format!("read byte {} of {}, which nothing had written", fault.detail, name(cells.region));
                        self.confirmed(fault, &what, Some(fault.detail as i64))
                    }
                }
            }
            Probe::Arrivals(_) => self.of_arrivals(&self.outcome.records.arrivals[index]),
        }
    }

    fn of_arrivals(&self, arrivals: &[u32]) -> Confirmation {
        let [least, most] = [arrivals.iter().min(), arrivals.iter().max()].map(|count| count.copied().unwrap_or(0));
        if least == most || self.outcome.records.ran_out_of_fuel {
            return self.quiet(&format!("every invocation arrived {}", counted(most, "time")));
        }
        let first_with = |count| self.local_id(arrivals.iter().position(|&own| own == count).unwrap_or(0) as u64);
        let arrives = first_with(most);
        let absent = first_with(least);
        let behind = arrivals.iter().filter(|&&count| count < most).count() as u32;
        let reason = format!(
            "in workgroup {}, local id {} arrived {} and local id {} only {least}; {behind} of {} invocations fell behind",
            triple(self.watch.group),
            triple(arrives),
            counted(most, "time"),
            triple(absent),
            arrivals.len()
        );
        let invocation = Witness { other_local_id: Some(absent), ..self.witness(arrives, self.watch.group) };
        Confirmation {
            invocation: Some(invocation),
            invocations: Some(behind),
            ..self.verdict(Status::Confirmed, reason)
        }
    }

    fn confirmed(&self, fault: Fault, what: &str, offset: Option<i64>) -> Confirmation {
        let invocation = u64::from(fault.invocation);
        let size = self.plan.invocations_in_group();
        let local_id = self.local_id(invocation % size);
        let group_id = coordinates(invocation / size, self.plan.groups());
        let others = match (fault.invocations - 1, fault.is_count_exact) {
            (0, true) => "no other invocation did".to_owned(),
            (others, true) => format!("{} did the same", counted(others, "other invocation")),
            (others, false) => format!("at least {} did the same", counted(others, "other invocation")),
        };
        let reason = format!("local id {} of workgroup {} {what}; {others}", triple(local_id), triple(group_id));
        Confirmation {
            invocation: Some(Witness { offset, ..self.witness(local_id, group_id) }),
            invocations: Some(fault.invocations),
            ..self.verdict(Status::Confirmed, reason)
        }
    }

    /// A run that recorded nothing refutes nothing unless it ran to its end.
    fn quiet(&self, reason: &str) -> Confirmation {
        match self.outcome.records.ran_out_of_fuel {
            true => self.verdict(Status::NotRun, cut_short()),
            false => self.verdict(Status::NotReproduced, reason),
        }
    }

    pub fn verdict(&self, status: Status, reason: impl ToString) -> Confirmation {
        Confirmation::new(status, Some(self.device), reason)
    }

    fn local_id(&self, index: u64) -> [u32; 3] {
        coordinates(index, self.plan.workgroup.map(u64::from)).map(|coordinate| coordinate as u32)
    }

    fn witness(&self, local_id: [u32; 3], group_id: [u64; 3]) -> Witness {
        let workgroup = self.plan.workgroup;
        let iterations = Vec::new();
        let values = Default::default();
        Witness { local_id, group_id, workgroup, iterations, offset: None, other_local_id: None, values }
    }
}

pub(crate) fn cut_short() -> String {
    format!("a loop did not end in {FUEL} rounds, and the runner cut it short")
}

fn coordinates(index: u64, sides: [u64; 3]) -> [u64; 3] {
    let [width, height, _] = sides.map(|side| side.max(1));
    [index % width, index / width % height, index / width / height]
}
