//! Replays the findings of one kernel after another, on one device for each API.

use std::collections::BTreeMap;

use kscan_analyzer::eval::Fill;
use kscan_analyzer::launch::{Launch, Setting};
use kscan_analyzer::{Kernel, Module, names};
use kscan_rules::{Finding, Options, Replay, Subject};
use serde::Serialize;

use crate::patch::Coverage;
use crate::verdict::Evidence;
use crate::watch::{Probe, Region};
use crate::{
    Api, Confirmation, Device, Failure, Job, Outcome, Plan, Status, Watch, Worker, WorkerCommand, discovery, question,
};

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
    /// What watching every access found besides.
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

/// One launch on the device, which all findings with the same plan share.
struct Run {
    job: Job,
    outcome: Option<Result<Outcome, Failure>>,
}

/// The runs of one kernel.
struct Runs<'a> {
    candidate: Candidate<'a>,
    kernel: &'a Kernel,
    device: &'a Device,
    runs: Vec<Run>,
}

/// Where the answer about a finding will be.
struct Asked {
    run: usize,
    probe: Option<usize>,
    setting: Setting,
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
        let mut runs = Runs { candidate, kernel: &kernel, device, runs: Vec::new() };
        let asked: Vec<_> = findings.iter().map(|finding| runs.ask(finding)).collect();
        let launches = 0..candidate.options.launches.len().max(1);
        let watched: Vec<_> = launches.filter(|_| watches_all).map(|launch| runs.watch_all(launch)).collect();
        for run in &mut runs.runs {
            run.outcome = Some(worker.run(device, &run.job));
        }

        let answer = |(finding, asked): (&&Finding, Result<Asked, Box<Confirmation>>)| match asked {
            Ok(asked) => runs.answer(finding, &asked),
            Err(confirmation) => *confirmation,
        };
        let mut replayed =
            Replayed { confirmations: findings.iter().zip(asked).map(answer).collect(), ..Replayed::default() };
        for (run, replay) in watched {
            match runs.evidence(run) {
                Err(failure) => replayed.failures.push(failure.to_string()),
                Ok(evidence) => {
                    let was_cut_short = evidence.outcome.records.ran_out_of_fuel;
                    replayed
                        .failures
                        .extend(was_cut_short.then(|| "a loop did not end, and the runner cut it short".to_owned()));
                    for (finding, confirmation) in discovery::findings(candidate.module, &evidence, &replay, findings) {
                        let guessed_launch = runs.guesses(replay.launch, &replay.setting, evidence.plan);
                        replayed.discovered.push((finding, Confirmation { guessed_launch, ..confirmation }));
                    }
                }
            }
        }
        self.totals.add(&runs.runs);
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

impl Totals {
    fn add(&mut self, runs: &[Run]) {
        match runs.iter().find_map(|run| run.outcome.as_ref()?.as_ref().ok()) {
            None => self.not_run += 1,
            Some(outcome) => {
                let unwatched = outcome.coverage.iter().filter(|&&coverage| coverage == Coverage::None).count();
                self.kernels_run += 1;
                self.sites_watched += outcome.coverage.len() - unwatched;
                self.sites_not_watched += unwatched;
            }
        }
    }
}

impl Runs<'_> {
    fn launch(&self, index: Option<usize>) -> Option<&Launch> {
        self.candidate.options.launches.get(index?).copied()
    }

    fn stated(&self, launch: Option<usize>) -> Setting {
        let target = self.candidate.options.target;
        let stated = self.launch(launch).and_then(|launch| Setting::of_launch(self.kernel, target, launch).ok());
        stated.unwrap_or_else(|| Setting::of_binary(self.kernel, target))
    }

    fn guesses(&self, launch: Option<usize>, chosen: &Setting, plan: &Plan) -> Option<String> {
        question::guesses(self.kernel, &self.stated(launch), self.launch(launch), chosen, plan)
    }

    fn verdict(&self, status: Status, reason: impl ToString) -> Box<Confirmation> {
        Box::new(Confirmation::new(status, Some(self.device), reason))
    }

    fn prepare(&self, setting: &Setting, replay: &Replay) -> (Plan, Watch) {
        let setting = Plan::complete(self.kernel, setting);
        let plan = Plan::new(self.kernel, &setting, self.launch(replay.launch), replay.fill);
        let watch = Watch::new(self.kernel, &setting, &plan);
        (plan, watch)
    }

    /// Joins a run that can also carry `probe`, or adds one. Returns the index of the run and of the probe in it.
    fn join(&mut self, plan: Plan, watch: Watch, probe: Option<(Probe, [u64; 3])>) -> (usize, Option<usize>) {
        let drops_barriers = matches!(probe, Some((Probe::Arrivals(_), _)));
        let fits = |own: &Watch| {
            own.drops_barriers() == drops_barriers
                && probe.is_none_or(|(_, group)| own.probes.is_empty() || own.group == group)
        };
        let run = self.runs.iter().position(|run| run.job.plan == plan && run.job.watch.as_ref().is_some_and(fits));
        let run = run.unwrap_or_else(|| {
            let job = Job::new(self.candidate.module, self.candidate.entry, plan, Some(watch));
            self.runs.push(Run { job, outcome: None });
            self.runs.len() - 1
        });
        let probe = probe.zip(self.runs[run].job.watch.as_mut()).map(|((probe, group), watch)| {
            watch.group = group;
            watch.add_probe(probe)
        });
        (run, probe)
    }

    fn watch_all(&mut self, launch: usize) -> (usize, Replay) {
        let launch = self.launch(Some(launch)).map(|_| launch);
        let replay = Replay { subject: Subject::Launch, setting: self.stated(launch), fill: Fill::Word(0), launch };
        let (plan, watch) = self.prepare(&replay.setting, &replay);
        (self.join(plan, watch, None).0, replay)
    }

    /// An error is a verdict that needs no run.
    fn ask(&mut self, finding: &Finding) -> Result<Asked, Box<Confirmation>> {
        match &finding.replay.subject {
            Subject::Feature(name) => {
                let missing = self.candidate.module.missing_features(self.candidate.entry, &self.device.target);
                if missing.iter().any(|feature| feature.name == *name) {
                    return Err(self.verdict(Status::Confirmed, format!("its driver says that it lacks `{name}`")));
                }
            }
            Subject::Launch if !self.holds_on_device(finding) => {
                return Err(self.verdict(Status::NotReproduced, "this device's limits allow the launch"));
            }
            _ => {}
        }
        let setting = question::setting_of(self.kernel, finding);
        let (plan, watch) = self.prepare(&setting, &finding.replay);
        let probe = question::probe_for(self.kernel, &watch, self.device, finding);
        let probe = probe.map_err(|reason| self.verdict(Status::NotRun, reason))?;
        if probe.is_some() && plan.is_ragged() {
            return Err(self.verdict(Status::NotRun, "the workgroup size does not divide the launch"));
        }
        let group = finding.witness.as_ref().map_or([0; 3], |witness| witness.group_id);
        let (run, probe) = self.join(plan, watch, probe.map(|probe| (probe, group)));
        Ok(Asked { run, probe, setting })
    }

    /// Whether the scan finds the same fault in a launch with this device as its target. A refusal by the driver
    /// could otherwise be about something else.
    fn holds_on_device(&self, finding: &Finding) -> bool {
        let launches = Vec::from_iter(self.launch(finding.replay.launch));
        let options = Options { target: &self.device.target, launches: &launches, list_unknown: false };
        let report = kscan_rules::scan_kernel(self.candidate.module, self.candidate.entry, &options);
        report.is_ok_and(|report| report.findings.iter().any(|other| other.key() == finding.key()))
    }

    fn evidence(&self, run: usize) -> Result<Evidence<'_>, &Failure> {
        let Run { job, outcome } = &self.runs[run];
        let (watch, outcome) = job.watch.as_ref().zip(outcome.as_ref()).expect("every run is watched, and has ended");
        Ok(Evidence { kernel: self.kernel, device: self.device, plan: &job.plan, watch, outcome: outcome.as_ref()? })
    }

    fn answer(&self, finding: &Finding, asked: &Asked) -> Confirmation {
        let mut confirmation = match (self.evidence(asked.run), &finding.replay.subject) {
            (Err(failure @ Failure::Launch(_)), Subject::Launch) => *self.verdict(Status::Confirmed, failure),
            (Err(Failure::Build(log)), Subject::Function(symbol))
                if let Some(line) =
                    log.lines().find(|line| line.contains(symbol) || line.contains(&names::short_name(symbol))) =>
            {
                *self.verdict(Status::Confirmed, Failure::Build(line.to_owned()))
            }
            (Err(failure), _) => return *self.verdict(Status::NotRun, failure),
            (Ok(evidence), _) if let Some(probe) = asked.probe => evidence.of_probe(probe),
            (Ok(evidence), Subject::Accesses(accesses)) => {
                let has_size = |region: &Region| {
                    region.object.is_none_or(|object| {
                        self.kernel.body.objects[object].size.is_some()
                            || asked.setting.extent(self.kernel, object).is_some()
                    })
                };
                evidence.of_accesses(finding.rule, accesses, has_size)
            }
            (Ok(_), _) => *self.verdict(Status::NotReproduced, "the driver built the kernel and ran it"),
        };
        if finding.witness.is_some() && confirmation.status != Status::NotRun {
            confirmation.guessed_launch =
                self.guesses(finding.replay.launch, &asked.setting, &self.runs[asked.run].job.plan);
        }
        confirmation
    }
}
