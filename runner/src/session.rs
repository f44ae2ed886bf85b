//! Replays the findings of one kernel after another, on one device for each API.

use std::collections::BTreeMap;

use kscan_analyzer::Module;
use kscan_rules::{Finding, Options};
use serde::Serialize;

use crate::runs::Runs;
use crate::{Api, Confirmation, Device, Status, Worker, WorkerCommand};

pub struct Session {
    command: WorkerCommand,
    /// What the name of a device must contain.
    wanted: Option<String>,
    /// For each API that a kernel has needed: its device, or why it has none.
    devices: BTreeMap<Api, Result<(Device, Worker), String>>,
    totals: Totals,
}

/// A kernel, with what it was scanned under.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub module: &'a Module<'a>,
    pub entry: usize,
    pub options: &'a Options<'a>,
}

#[derive(Default)]
pub struct Replayed {
    /// One for each finding.
    pub confirmations: Vec<Confirmation>,
    /// What the runs found besides.
    pub discovered: Vec<(Finding, Confirmation)>,
    /// Why watching every access did not work, for each launch where it did not.
    pub failures: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    pub kernels_run: usize,
    pub sites_watched: usize,
    /// Of the kernels that ran.
    pub sites_not_watched: usize,
    pub not_run: usize,
}

impl Session {
    pub fn new(command: WorkerCommand, wanted: Option<String>) -> Self {
        Self { command, wanted, devices: BTreeMap::new(), totals: Totals::default() }
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// For each API that a kernel has needed: its device, or why it has none.
    pub fn devices(&self) -> impl Iterator<Item = (Api, Result<&Device, &str>)> {
        self.devices
            .iter()
            .map(|(&api, opened)| (api, opened.as_ref().map(|(device, _)| device).map_err(String::as_str)))
    }

    /// With `watches_all`, each launch of the kernel also runs as it is stated.
    pub fn replay(&mut self, candidate: Candidate, findings: &[&Finding], watches_all: bool) -> Replayed {
        let opened =
            candidate.module.kernel(candidate.entry).map_err(|cause| format!("the kernel was not analysed: {cause}"));
        let opened = opened.and_then(|kernel| {
            let api = Api::of(kernel.interface.platform);
            let opened = self.devices.entry(api).or_insert_with(|| open(&self.command, api, self.wanted.as_deref()));
            Ok((kernel, opened.as_mut().map_err(|_| format!("there is no {api} device"))?))
        });
        let (kernel, (device, worker)) = match opened {
            Ok(opened) => opened,
            Err(reason) => {
                self.totals.not_run += 1;
                let confirmations = vec![Confirmation::new(Status::NotRun, None, &reason); findings.len()];
                return Replayed {
                    confirmations,
                    failures: Vec::from_iter(watches_all.then_some(reason)),
                    ..Replayed::default()
                };
            }
        };
        let mut runs = Runs::new(candidate, &kernel, device);
        let replayed = runs.replay(worker, findings, watches_all);
        runs.count(&mut self.totals);
        replayed
    }
}

fn open(command: &WorkerCommand, api: Api, wanted: Option<&str>) -> Result<(Device, Worker), String> {
    let mut worker = Worker::new(command.clone());
    let devices = worker.devices(api)?;
    match devices.iter().find(|device| wanted.is_none_or(|text| device.matches(text))) {
        Some(device) => Ok((device.clone(), worker)),
        None => {
            let names: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
            Err(format!("`{}` is not in the name of any: {}", wanted.unwrap_or_default(), names.join(", ")))
        }
    }
}
