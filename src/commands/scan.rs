//! `kscan PATH...`

use std::collections::BTreeSet;
use std::path::Path;

use kscan_analyzer::launch::LaunchError;
use kscan_rules::{AccessCounts, Finding, Level, Options};
use kscan_runner::Confirmation;

use crate::Outcome;
use crate::cli::ScanArgs;
use crate::config::Config;
use crate::input::kernels::{Kernel, KernelResult, Selection};
use crate::notice::Notice;
use crate::output::text::counted;
use crate::output::{self, Terminal};
use crate::report::{LocatedFinding, LocatedUnknown, Location, Report};
use crate::source::Sources;
use crate::suppress::baseline::{self, Baseline};
use crate::suppress::comments::{self, Allowance, Comments};
use crate::suppress::ignores::Ignores;
use crate::suppress::levels::Levels;

/// What the rules say of one kernel, with the source looked up while its module was in memory.
#[derive(Default)]
struct ScannedKernel {
    findings: Vec<LocatedFinding>,
    unknown: Vec<LocatedUnknown>,
    accesses: AccessCounts,
    incomplete: Option<String>,
    needs_workgroup_size: bool,
    allowances: Vec<Allowance>,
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
    let mut baseline = baseline_path.map(|path| Baseline::read(&path)).transpose()?.unwrap_or_default();
    let (mut ignores, mut comments) = (Ignores::new(config), Comments::default());

    let walk = selection.walk(|kernel| scan_kernel(args, &sources, confirm, kernel));

    let mut report = Report::default();
    report.notices = walk.notices;
    report.summary.modules = walk.modules;
    report.summary.unreadable_modules = walk.foreign;
    for KernelResult { id, result, is_repeat } in walk.kernels {
        let scanned = result.unwrap_or_else(|panic| ScannedKernel { incomplete: Some(panic), ..Default::default() });
        if !is_repeat {
            report.summary.kernels += 1;
            report.summary.accesses += scanned.accesses;
            report.summary.kernels_without_workgroup_size += usize::from(scanned.needs_workgroup_size);
            report.incomplete.extend(scanned.incomplete.map(|cause| (id.clone(), cause)));
            report.unknown.extend(scanned.unknown.into_iter().map(|unknown| (id.clone(), unknown)));
        }
        ignores.note_scanned(&id);
        baseline.note_scanned(&id);
        comments.note_seen(scanned.allowances);
        for mut located in scanned.findings {
            // Every kind is asked, so that none of them is called unused because another came first.
            let is_suppressed = comments.suppress(&located)
                | ignores.suppress(&id, &located)
                | baseline.suppress(&id, &located.finding);
            match levels.of(&located.finding) {
                None => {}
                Some(_) if is_suppressed => report.summary.suppressed += 1,
                Some(level) => {
                    located.finding.level = level;
                    report.add(&id, located);
                }
            }
        }
    }

    // What a partial scan did not find may be in the part that it left out.
    if args.kernels.kernel.is_none() && report.outcome() != Outcome::Failed {
        let is_whole_project = selection.is_whole_project();
        report.notices.extend(comments.unused().chain(ignores.unused(is_whole_project)));
        report.notices.extend(baseline.unused(is_whole_project));
    }
    if let Some(path) = &args.write_baseline {
        let notice = accept_findings(path, &mut report);
        report.notices.push(notice.about(path.display()));
    }
    Ok(report)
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
        incomplete: report.incomplete,
        needs_workgroup_size: report.needs_workgroup_size,
        allowances: source_files.iter().flat_map(|source| comments::allowances_in(source)).collect(),
    })
}

/// Moves the report's findings to a new baseline, and says how that went.
fn accept_findings(path: &Path, report: &mut Report) -> Notice {
    if report.outcome() == Outcome::Failed {
        return Notice::error("not written, as the scan could not read all of its input");
    }
    let entries: BTreeSet<_> = (report.findings.iter())
        .flat_map(|merged| merged.instances.iter().map(|kernel| baseline::Entry::new(kernel, &merged.first.finding)))
        .collect();
    let accepted = entries.len();
    match baseline::write(path, entries) {
        Ok(()) => {
            report.summary.suppressed += report.findings.drain(..).map(|merged| merged.instances.len()).sum::<usize>();
            Notice::new(Level::Note, format!("accepted {}", counted(accepted, "finding")))
        }
        Err(cause) => Notice::error(format!("cannot write the baseline: {cause}")),
    }
}
