//! `kscan confirm PATH...`

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kscan_rules::{Finding, Level};
use kscan_runner::{Api, Candidate, Confirmation, Replayed, Session, Status, WorkerCommand};

use super::scan;
use crate::Outcome;
use crate::cli::{ConfirmArgs, DriverArgs, WORKER_COMMAND};
use crate::config::Config;
use crate::input::kernels::{Kernel, KernelId, Selection};
use crate::notice::Notice;
use crate::output::{self, Terminal};
use crate::report::Report;

/// Kernels are scanned on many threads, and take turns on the device.
struct Runner {
    session: Mutex<Session>,
    /// About kernels that `--all` could not watch to their end.
    notices: Mutex<Vec<Notice>>,
}

/// A crash or a hang that the replay of another finding ran into.
struct Breakdown {
    kernel: KernelId,
    finding: Finding,
    confirmation: Confirmation,
}

pub fn run(args: &ConfirmArgs, terminal: &Terminal) -> Result<Outcome, Notice> {
    let report = confirm(args).unwrap_or_else(Report::failed);
    output::print_report(terminal, args.scan.format, &report)?;
    Ok(report.outcome())
}

pub fn worker_command(args: &DriverArgs) -> Result<WorkerCommand, Notice> {
    Ok(WorkerCommand {
        program: std::env::current_exe()
            .map_err(|cause| Notice::error(format!("cannot find kscan itself: {cause}")))?,
        arguments: vec![WORKER_COMMAND.into()],
        environment: Vec::new(),
        time_limit: Duration::from_secs(args.time_limit.get().into()),
        is_verbose: args.driver_output,
    })
}

pub fn serve() -> Result<Outcome, Notice> {
    kscan_runner::serve().map(|()| Outcome::Clean).map_err(Notice::error)
}

pub fn no_device(level: Level, api: Api, cause: &str) -> Notice {
    Notice::new(level, format!("no {api} device: {cause}")).with_note(format!("help: {}", api.what_to_install()))
}

fn confirm(args: &ConfirmArgs) -> Result<Report, Notice> {
    let config = Config::load(&args.scan.kernels)?;
    let selection = Selection::new(&args.scan.kernels, &config)?;
    let session = Mutex::new(Session::new(worker_command(&args.driver)?, args.driver.device.clone()));
    let runner = Runner { session, notices: Mutex::default() };

    // What `--all` finds is levelled, suppressed and merged like any finding, so it runs as part of the scan.
    let scan = |confirm: scan::Confirm| scan::scan(&args.scan, &config, &selection, confirm);
    let mut report = match args.all {
        true => scan(&|kernel, findings| runner.watch_all(kernel, findings))?,
        false => scan(&scan::unconfirmed)?,
    };
    if !args.all && !report.findings.is_empty() {
        let (confirmations, breakdowns) = runner.confirm_reported(&selection, &report);
        // A crash or a hang must go the same way, which takes a second scan. The other findings keep their order.
        if !breakdowns.is_empty() {
            report = scan(&|kernel, findings| with_breakdowns(kernel, findings, &breakdowns))?;
        }
        let open = report.findings.iter_mut().filter(|merged| merged.first.confirmation.is_none());
        open.zip(confirmations).for_each(|(merged, confirmation)| merged.first.confirmation = Some(confirmation));
    }

    let session = lock(&runner.session);
    let has_device = session.devices().any(|(_, device)| device.is_ok());
    let level = if has_device { Level::Warning } else { Level::Error };
    report.notices.extend(session.devices().filter_map(|(api, device)| Some(no_device(level, api, device.err()?))));
    let mut notices = std::mem::take(&mut *lock(&runner.notices));
    notices.sort_by_key(Notice::headline);
    report.notices.extend(notices.into_iter().filter(|_| has_device));
    if args.all && session.totals().kernels_run == 0 && report.outcome() != Outcome::Failed {
        report.notices.push(Notice::error("`--all` ran no kernel, so no access was watched"));
    }
    report.summary.device = Some(session.totals());
    Ok(report)
}

fn is_same(id: &KernelId, kernel: &Kernel) -> bool {
    id.index == kernel.entry && *id.origin == *kernel.origin
}

fn with_breakdowns(kernel: &Kernel, findings: Vec<Finding>, all: &[Breakdown]) -> Vec<(Finding, Option<Confirmation>)> {
    let own = all.iter().filter(|breakdown| is_same(&breakdown.kernel, kernel));
    let mut findings = scan::unconfirmed(kernel, findings);
    findings.extend(own.map(|breakdown| (breakdown.finding.clone(), Some(breakdown.confirmation.clone()))));
    findings
}

/// A panic costs its kernel, and leaves the others what they share.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Runner {
    fn replay(&self, kernel: &Kernel, findings: &[&Finding], watches_all: bool) -> Replayed {
        let candidate = Candidate { module: kernel.module, entry: kernel.entry, options: &kernel.options() };
        lock(&self.session).replay(candidate, findings, watches_all)
    }

    fn watch_all(&self, kernel: &Kernel, findings: Vec<Finding>) -> Vec<(Finding, Option<Confirmation>)> {
        let replayed = self.replay(kernel, &Vec::from_iter(&findings), true);
        let name = kernel.module.entries()[kernel.entry].short_name();
        let notice = |cause| {
            Notice::warning(format!("kernel `{name}` was not watched to its end: {cause}")).about(kernel.origin)
        };
        lock(&self.notices).extend(replayed.failures.iter().map(notice));
        let all = findings.into_iter().zip(replayed.confirmations).chain(replayed.discovered);
        all.map(|(finding, confirmation)| (finding, Some(confirmation))).collect()
    }

    /// Replays each finding of the report once, in the first kernel that has it.
    fn confirm_reported(&self, selection: &Selection, report: &Report) -> (Vec<Confirmation>, Vec<Breakdown>) {
        let owned_by = |is_it: &dyn Fn(&KernelId) -> bool| -> Vec<usize> {
            (0..report.findings.len()).filter(|&index| is_it(report.findings[index].kernel())).collect()
        };
        let walk = selection.walk(|kernel| {
            let own = owned_by(&|id| is_same(id, kernel));
            let findings: Vec<_> = own.iter().map(|&index| &report.findings[index].first.finding).collect();
            Ok(if own.is_empty() { Replayed::default() } else { self.replay(kernel, &findings, false) })
        });
        let gone = Confirmation::new(Status::NotRun, None, "its module could not be read a second time");
        let mut confirmations = vec![gone; report.findings.len()];
        let mut breakdowns = Vec::new();
        for visited in walk.kernels {
            let own = owned_by(&|id| *id == visited.id);
            let replayed = visited.result.unwrap_or_else(|panic| Replayed {
                confirmations: vec![Confirmation::new(Status::NotRun, None, panic); own.len()],
                ..Replayed::default()
            });
            for (index, confirmation) in own.into_iter().zip(replayed.confirmations) {
                confirmations[index] = confirmation;
            }
            for (finding, confirmation) in replayed.discovered {
                breakdowns.push(Breakdown { kernel: visited.id.clone(), finding, confirmation });
            }
        }
        (confirmations, breakdowns)
    }
}
