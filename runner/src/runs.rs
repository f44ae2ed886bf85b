//! The runs of one kernel on one device: which are needed, and what they say.

use kscan_analyzer::eval::Fill;
use kscan_analyzer::launch::{Launch, Setting};
use kscan_analyzer::{Kernel, names};
use kscan_rules::{Finding, Options, Replay, Rule, Subject};
use rustc_hash::FxHashMap;

use crate::guess::{self, Guesses};
use crate::reliance::Reliance;
use crate::verdict::{self, Evidence};
use crate::watch::{Probe, Region};
use crate::{
    Candidate, Confirmation, Device, Failure, Job, Outcome, Plan, Replayed, Status, Totals, Watch, Worker, discovery,
    module_uses, question,
};

pub(crate) struct Runs<'a> {
    candidate: Candidate<'a>,
    kernel: &'a Kernel,
    device: &'a Device,
    runs: Vec<Run>,
}

/// One launch on the device, which all questions with the same plan share.
struct Run {
    job: Job,
    outcome: Option<Result<Outcome, Failure>>,
    /// Whether the module crashed or hung with no checks in it too.
    is_breakdown: bool,
}

/// Where the answer to a question will be.
struct Asked {
    run: usize,
    probe: Option<usize>,
    /// Its setting has what was stated and the witness's choices.
    replay: Replay,
    complete: Setting,
}

impl<'a> Runs<'a> {
    pub fn new(candidate: Candidate<'a>, kernel: &'a Kernel, device: &'a Device) -> Self {
        Self { candidate, kernel, device, runs: Vec::new() }
    }

    /// With `watches_all`, each launch of the kernel also runs as it is stated.
    pub fn replay(&mut self, worker: &mut Worker, findings: &[&Finding], watches_all: bool) -> Replayed {
        let asked: Vec<_> = findings.iter().map(|finding| self.ask(finding)).collect();
        let launches = 0..self.candidate.options.launches.len().max(1);
        let watched: Vec<_> = launches.filter(|_| watches_all).map(|launch| self.watch_all(launch)).collect();
        for run in &mut self.runs {
            run.outcome = Some(worker.run(self.device, &run.job));
        }

        let mut replayed = Replayed::default();
        let mut retried = Vec::new();
        for asked in watched.iter().chain(asked.iter().flatten()) {
            if !retried.contains(&asked.run) && self.guesses_behind_stop(asked).is_some_and(|needed| needed.is_empty())
            {
                retried.push(asked.run);
                replayed.discovered.extend(self.retry_unchecked(worker, asked));
            }
        }
        for (finding, asked) in findings.iter().zip(asked) {
            replayed.confirmations.push(asked.map_or_else(|verdict| *verdict, |asked| self.answer(finding, &asked)));
        }
        for asked in &watched {
            let stop = match self.evidence(asked.run) {
                Err(failure) => Some(failure.to_string()),
                Ok(evidence) => {
                    let guesses = self.guesses(asked);
                    replayed.discovered.extend(discovery::findings(&evidence, &guesses, &asked.replay, findings));
                    evidence.outcome.records.ran_out_of_fuel.then(verdict::cut_short)
                }
            };
            let Some(stop) = stop.filter(|_| !self.runs[asked.run].is_breakdown) else { continue };
            replayed.failures.push(match self.guesses_behind_stop(asked) {
                Some(needed) if !needed.is_empty() => format!("{}: {stop}", guess::happens_if(&needed)),
                _ => stop,
            });
        }
        replayed
    }

    /// Adds this kernel. A site counts as watched if some run recorded its faults to the kernel's end.
    pub fn count(&self, totals: &mut Totals) {
        let mut sites = FxHashMap::default();
        let mut has_run = false;
        for run in &self.runs {
            let outcome = run.outcome.as_ref().and_then(|outcome| outcome.as_ref().ok());
            if outcome.is_none() && !run.is_breakdown {
                continue;
            }
            has_run = true;
            let finished = outcome.filter(|outcome| !outcome.records.ran_out_of_fuel);
            for (index, site) in run.job.watch.iter().flat_map(|watch| &watch.sites).enumerate() {
                let is_watched = site.is_watched && finished.is_some_and(|run| run.coverage[index].checks_bounds());
                *sites.entry((site.position, site.writes)).or_insert(false) |= is_watched;
            }
        }
        let watched = sites.values().filter(|&&is_watched| is_watched).count();
        totals.kernels_run += usize::from(has_run);
        totals.not_run += usize::from(!has_run);
        totals.sites_watched += watched;
        totals.sites_not_watched += sites.len() - watched;
    }

    fn launch(&self, index: Option<usize>) -> Option<&'a Launch> {
        self.candidate.options.launches.get(index?).copied()
    }

    fn stated(&self, launch: Option<usize>) -> Setting {
        let target = self.candidate.options.target;
        let stated = self.launch(launch).and_then(|launch| Setting::of_launch(self.kernel, target, launch).ok());
        stated.unwrap_or_else(|| Setting::of_binary(self.kernel, target))
    }

    fn guesses<'g>(&'g self, asked: &'g Asked) -> Guesses<'g> {
        Guesses {
            module: self.candidate.module,
            kernel: self.kernel,
            device: self.device,
            launch: self.launch(asked.replay.launch),
            stated: self.stated(asked.replay.launch),
            chosen: &asked.replay.setting,
            complete: &asked.complete,
            fill: asked.replay.fill,
            plan: &self.runs[asked.run].job.plan,
        }
    }

    fn verdict(&self, status: Status, reason: impl ToString) -> Box<Confirmation> {
        Box::new(Confirmation::new(status, Some(self.device), reason))
    }

    fn prepare(&self, replay: &Replay) -> (Setting, Plan, Watch) {
        let complete = Plan::complete(self.kernel, &replay.setting);
        let mut plan = Plan::new(self.kernel, &complete, self.launch(replay.launch), replay.fill);
        let can_tell = module_uses::subgroups(self.candidate.module, self.kernel);
        plan.subgroup = self.stated(replay.launch).subgroup.filter(|_| can_tell);
        let watch = Watch::new(self.kernel, &complete, &plan);
        (complete, plan, watch)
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
            let job = Job::new(self.candidate.module, self.candidate.entry, plan, Some(watch.clone()));
            self.runs.push(Run { job, outcome: None, is_breakdown: false });
            self.runs.len() - 1
        });
        let shared = self.runs[run].job.watch.as_mut().expect("every run is watched");
        shared.widen_by(&watch);
        let probe = probe.map(|(probe, group)| {
            shared.group = group;
            shared.add_probe(probe)
        });
        (run, probe)
    }

    fn watch_all(&mut self, launch: usize) -> Asked {
        let launch = self.launch(Some(launch)).map(|_| launch);
        let replay = Replay { subject: Subject::Launch, setting: self.stated(launch), fill: Fill::Word(0), launch };
        let (complete, plan, watch) = self.prepare(&replay);
        let (run, probe) = self.join(plan, watch, None);
        Asked { run, probe, replay, complete }
    }

    /// An error is a verdict that needs no run.
    fn ask(&mut self, finding: &Finding) -> Result<Asked, Box<Confirmation>> {
        let accesses = match &finding.replay.subject {
            Subject::Feature(name) if self.device_lacks(name) => {
                return Err(self.verdict(Status::Confirmed, format!("its driver says that it lacks `{name}`")));
            }
            Subject::Launch if !self.holds_on_device(finding) => {
                return Err(self.verdict(Status::NotReproduced, "this device's limits allow the launch"));
            }
            Subject::Accesses(accesses) => &accesses[..],
            Subject::Race(accesses) => accesses,
            _ => &[],
        };
        let replay = Replay { setting: question::setting_of(self.kernel, finding), ..finding.replay.clone() };
        let (complete, plan, mut watch) = self.prepare(&replay);
        watch.narrow_to(accesses);
        let probe = question::probe_for(self.kernel, &plan, &watch, self.device, finding);
        let probe = probe.map_err(|reason| self.verdict(Status::NotRun, reason))?;
        if probe.is_some() && plan.is_ragged() {
            return Err(self.verdict(Status::NotRun, "the workgroup size does not divide the launch"));
        }
        let group = finding.witness.as_ref().map_or([0; 3], |witness| witness.group_id);
        let (run, probe) = self.join(plan, watch, probe.map(|probe| (probe, group)));
        Ok(Asked { run, probe, replay, complete })
    }

    fn device_lacks(&self, name: &str) -> bool {
        let missing = self.candidate.module.missing_features(self.candidate.entry, &self.device.target);
        missing.iter().any(|feature| feature.name == name)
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
        let Run { job, outcome, .. } = &self.runs[run];
        let (watch, outcome) = job.watch.as_ref().zip(outcome.as_ref()).expect("every run is watched, and has ended");
        Ok(Evidence { kernel: self.kernel, device: self.device, plan: &job.plan, watch, outcome: outcome.as_ref()? })
    }

    /// The guesses that may be why a run crashed, hung or was cut short; `None` if it did none of these.
    fn guesses_behind_stop(&self, asked: &Asked) -> Option<Vec<String>> {
        let reliance = match self.evidence(asked.run) {
            Err(Failure::Crash(_)) => Reliance::of_crash(self.kernel),
            Err(Failure::Hang(_)) => Reliance::of_hang(self.kernel),
            Ok(evidence) if evidence.outcome.records.ran_out_of_fuel => Reliance::of_hang(self.kernel),
            _ => return None,
        };
        let needed = self.guesses(asked).needed(Rule::InvalidLaunch, &reliance, None);
        Some(needed.into_iter().map(|condition| condition.text).collect())
    }

    /// The checks, their fuel or their compiling may be what stopped a run. Only the module as it is can tell.
    fn retry_unchecked(&mut self, worker: &mut Worker, asked: &Asked) -> Option<(Finding, Confirmation)> {
        let job = Job { watch: None, compiles_ahead: true, ..self.runs[asked.run].job.clone() };
        let outcome = worker.run(self.device, &job);
        worker.restart();
        let failure = outcome.err()?;
        // A kernel that was cut short can also crash, and that may rest on other guesses.
        let reliance = match failure {
            Failure::Crash(_) => Reliance::of_crash(self.kernel),
            _ => Reliance::of_hang(self.kernel),
        };
        if !self.guesses(asked).needed(Rule::InvalidLaunch, &reliance, None).is_empty() {
            return None;
        }
        let found = discovery::breakdown(self.device, &asked.replay, &failure)?;
        self.runs[asked.run].is_breakdown = true;
        Some(found)
    }

    fn answer(&self, finding: &Finding, asked: &Asked) -> Confirmation {
        let subject = &finding.replay.subject;
        let evidence = match (self.evidence(asked.run), subject) {
            (Ok(evidence), _) => evidence,
            (Err(failure @ Failure::Launch(_)), Subject::Launch) => {
                return self.with_guesses(finding, asked, *self.verdict(Status::Confirmed, failure));
            }
            (Err(Failure::Build(log)), Subject::Function(symbol))
                if let Some(line) =
                    log.lines().find(|line| line.contains(symbol) || line.contains(&names::short_name(symbol))) =>
            {
                return *self.verdict(Status::Confirmed, Failure::Build(line.to_owned()));
            }
            (Err(failure), _) => return *self.verdict(Status::NotRun, failure),
        };
        let confirmation = match (asked.probe, subject) {
            (Some(probe), _) => evidence.of_probe(probe),
            (None, Subject::Accesses(accesses)) => {
                let has_size = |region: &Region| {
                    region.object.is_none_or(|object| {
                        self.kernel.body.objects[object].size.is_some()
                            || asked.replay.setting.extent(self.kernel, object).is_some()
                    })
                };
                evidence.of_accesses(finding.rule, accesses, has_size)
            }
            _ => *self.verdict(Status::NotReproduced, "the driver built the kernel and ran it"),
        };
        self.with_guesses(finding, asked, confirmation)
    }

    fn with_guesses(&self, finding: &Finding, asked: &Asked, mut confirmation: Confirmation) -> Confirmation {
        let guesses = self.guesses(asked);
        if confirmation.invocation.is_some() || finding.witness.is_some() && confirmation.status != Status::NotRun {
            confirmation.guessed_launch = guesses.all();
        }
        if confirmation.status != Status::Confirmed {
            return confirmation;
        }
        // Of all the accesses that the finding stands for, only those that the device saw count.
        let watch = self.runs[asked.run].job.watch.as_ref();
        let seen =
            confirmation.site.zip(watch).map(|(site, watch)| Subject::Accesses(watch.sites[site].accesses.clone()));
        let reliance = match &finding.replay.subject {
            Subject::Launch => Reliance::of_limit(self.kernel, finding.kind),
            subject => Reliance::of_finding(self.kernel, finding.rule, seen.as_ref().unwrap_or(subject)),
        };
        let needed = guesses.needed(finding.rule, &reliance, confirmation.invocation.as_ref());
        confirmation.only_if(&needed)
    }
}
