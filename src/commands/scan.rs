//! `kscan PATH...`

use kscan_analyzer::launch::LaunchError;
use kscan_rules::{AccessCounts, Finding, Level, Options, SyncCounts};
use kscan_runner::Confirmation;

use crate::Outcome;
use crate::cli::ScanArgs;
use crate::config::Config;
use crate::input::kernels::{Kernel, KernelId, KernelResult, Selection};
use crate::notice::Notice;
use crate::output::text::{counted, first_few};
use crate::output::{self, Terminal};
use crate::report::{LocatedFinding, LocatedUnknown, Location, Report};
use crate::source::Sources;
use crate::suppress::baseline::{Baseline, Destination, Judgement, Root, Scanned, Sighting, Verdict};
use crate::suppress::comments::{self, Allowance, Comments};
use crate::suppress::ignores::Ignores;
use crate::suppress::levels::Levels;

/// What the rules say of one kernel, with the source looked up while its module was in memory.
#[derive(Default)]
struct ScannedKernel {
    findings: Vec<LocatedFinding>,
    unknown: Vec<LocatedUnknown>,
    accesses: AccessCounts,
    sync: SyncCounts,
    incomplete: Option<String>,
    needs_workgroup_size: bool,
    allowances: Vec<Allowance>,
}

/// A finding that waits for the baseline, which has to see all of them before it can accept any.
struct Pending {
    /// An index into the scanned kernels.
    kernel: usize,
    located: LocatedFinding,
    /// `None` if its rule is allowed.
    level: Option<Level>,
    /// By a comment or an ignore.
    is_suppressed: bool,
}

/// Gives the findings of a kernel what a device says of them, and may add some.
pub type Confirm<'a> = &'a (dyn Fn(&Kernel, Vec<Finding>) -> Vec<(Finding, Option<Confirmation>)> + Sync);

pub fn run(args: &ScanArgs, terminal: &Terminal) -> Result<Outcome, Notice> {
    let report = Config::load(&args.kernels)
        .and_then(|config| scan(args, &config, &Selection::new(&args.kernels, &config)?, &unconfirmed))
        .unwrap_or_else(Report::failed);
    output::print_report(terminal, args.format, &report)?;
    Ok(report.outcome())
}

pub fn unconfirmed(_: &Kernel, findings: Vec<Finding>) -> Vec<(Finding, Option<Confirmation>)> {
    findings.into_iter().map(|finding| (finding, None)).collect()
}

/// An error means that the scan could not start. Whatever goes wrong later is in the report.
pub fn scan(args: &ScanArgs, config: &Config, selection: &Selection, confirm: Confirm) -> Result<Report, Notice> {
    let levels = Levels::new(args, config)?;
    let configured_roots = config.source_roots.iter().map(|root| config.resolve(root));
    let sources = Sources::new(args.source_root.iter().cloned().chain(configured_roots))?;
    let baseline_path = args.baseline.clone().or_else(|| config.baseline.as_ref().map(|path| config.resolve(path)));
    let baseline_path = baseline_path.filter(|_| args.write_baseline.is_none());
    let baseline = baseline_path.map(|path| Baseline::read(&path)).transpose()?;
    let destination = args.write_baseline.as_deref().map(Destination::new).transpose()?;
    let mut ignores = Ignores::new(config);
    let mut comments = Comments::default();

    let walk = selection.walk(|kernel| scan_kernel(args, &sources, confirm, kernel));

    let mut report = Report::default();
    report.notices = walk.notices;
    report.summary.modules = walk.modules;
    report.summary.unreadable_modules = walk.foreign;
    ignores.note_used(walk.used_ignores);
    let mut kernels = Vec::new();
    let mut pending = Vec::new();
    let mut unchecked = Vec::new();
    for KernelResult { id, result, is_repeat } in walk.kernels {
        let scanned = result.unwrap_or_else(|panic| ScannedKernel { incomplete: Some(panic), ..Default::default() });
        ignores.note_scanned(&id);
        if scanned.incomplete.is_some() && !ignores.leave_out_all_of(&id) {
            unchecked.push(id.clone());
        }
        if !is_repeat {
            report.summary.kernels += 1;
            report.summary.accesses += scanned.accesses;
            report.summary.sync += scanned.sync;
            report.summary.kernels_without_workgroup_size += usize::from(scanned.needs_workgroup_size);
            report.incomplete.extend(scanned.incomplete.map(|cause| (id.clone(), cause)));
            report.unknown.extend(scanned.unknown.into_iter().map(|unknown| (id.clone(), unknown)));
        }
        comments.note_seen(scanned.allowances);
        for located in scanned.findings {
            // Every kind is asked, so that none of them is called unused because another came first.
            let is_suppressed = comments.suppress(&located) | ignores.suppress(&id, &located);
            pending.push(Pending { kernel: kernels.len(), level: levels.of(&located.finding), located, is_suppressed });
        }
        kernels.push(id);
    }
    if levels.deny_unchecked {
        deny_unchecked(&mut report.notices, &unchecked);
    }
    if !pending.is_empty() || destination.is_some() {
        report.root = Root::of(&args.kernels.paths);
    }

    // What a partial scan did not find may be in the part that it left out.
    let is_complete = args.kernels.kernel.is_none() && report.outcome() != Outcome::Failed;
    let is_whole_project = selection.is_whole_project();
    if is_complete {
        report.notices.extend(comments.unused().chain(ignores.unused(is_whole_project)));
    }
    let sightings: Vec<_> = pending.iter().map(|each| each.sighting(&kernels)).collect();
    let scanned = Scanned { kernels: &kernels, sightings: &sightings, inputs: &args.kernels.paths, is_whole_project };
    let judgement = match (baseline, destination) {
        (_, Some(destination)) => accept_all(&destination, &report, &sightings),
        (Some(baseline), _) => baseline.judge(&scanned, is_complete),
        (None, None) => Judgement::for_all(&sightings, Verdict::New),
    };
    report.notices.extend(judgement.notices);
    for (each, verdict) in pending.into_iter().zip(judgement.verdicts) {
        each.add_to(&mut report, &kernels, verdict);
    }
    Ok(report)
}

impl Pending {
    fn sighting<'a>(&'a self, kernels: &'a [KernelId]) -> Sighting<'a> {
        let is_open = self.level.is_some() && !self.is_suppressed;
        Sighting { kernel: &kernels[self.kernel], finding: &self.located.finding, is_open }
    }

    fn add_to(mut self, report: &mut Report, kernels: &[KernelId], verdict: Verdict) {
        let Some(level) = self.level else { return };
        if self.is_suppressed || matches!(verdict, Verdict::Accepted) {
            report.summary.suppressed += 1;
            return;
        }
        if let Verdict::Refused(why) = verdict {
            self.located.finding.notes.push(why);
        }
        self.located.finding.level = level;
        report.add(&kernels[self.kernel], self.located);
    }
}

fn deny_unchecked(notices: &mut Vec<Notice>, incomplete: &[KernelId]) {
    if !incomplete.is_empty() {
        let kernels = counted(incomplete.len(), "kernel");
        notices.push(Notice::unchecked(format!(
            "{kernels} could not be fully analysed: {}",
            first_few(incomplete.iter())
        )));
    }
    for notice in notices.iter_mut().filter(|notice| notice.is_unchecked) {
        notice.level = Level::Error;
        notice.notes.push("this is an error because `unchecked` is denied".to_owned());
    }
}

fn scan_kernel(
    args: &ScanArgs,
    sources: &Sources,
    confirm: Confirm,
    kernel: &Kernel,
) -> Result<ScannedKernel, LaunchError> {
    let options = Options { list_unknown: args.unknown, ..kernel.options() };
    let report = kscan_rules::scan_kernel(kernel.module, kernel.entry, &options)?;
    let locate = |access: kscan_rules::UnknownAccess| LocatedUnknown {
        location: Location::of(sources, kernel, &access.place),
        access,
    };
    // The kernels of a module share its sources, so the first one looks for comments on behalf of all.
    let source_names = if kernel.entry == 0 { kernel.module.source_files() } else { Vec::new() };
    let source_files: Vec<_> = source_names.iter().filter_map(|name| sources.find(kernel, name)).collect();
    Ok(ScannedKernel {
        findings: confirm(kernel, report.findings)
            .into_iter()
            .map(|(finding, confirmation)| LocatedFinding::new(sources, kernel, finding, confirmation))
            .collect(),
        unknown: report.unknown.into_iter().map(locate).collect(),
        accesses: report.accesses,
        sync: report.sync,
        incomplete: report.incomplete,
        needs_workgroup_size: report.needs_workgroup_size,
        allowances: source_files.iter().flat_map(|source| comments::allowances_in(source)).collect(),
    })
}

/// Writes a new baseline, and says how that went.
fn accept_all(destination: &Destination, report: &Report, sightings: &[Sighting]) -> Judgement {
    let written = if report.outcome() == Outcome::Failed {
        Err("not written, as the scan could not read all of its input".to_owned())
    } else {
        destination.write(&report.root, sightings).map_err(|cause| format!("cannot write the baseline: {cause}"))
    };
    let (verdict, notice) = match written {
        Ok(entries) => {
            (Verdict::Accepted, Notice::new(Level::Note, format!("accepted {}", counted(entries, "finding"))))
        }
        Err(cause) => (Verdict::New, Notice::error(cause)),
    };
    let mut judgement = Judgement::for_all(sightings, verdict);
    judgement.notices.push(notice.about(destination.name.display()));
    judgement
}
