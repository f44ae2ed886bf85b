//! Runs the rules on one kernel, and counts the verdicts.

use std::ops::AddAssign;

use cranelift_entity::EntityRef;
use kscan_analyzer::eval::{Slice, Watch};
use kscan_analyzer::ir::{Space, Value};
use kscan_analyzer::launch::{Launch, LaunchError, Setting, Target};
use kscan_analyzer::prove::{Cause, KernelOutcome, Outcome};
use kscan_analyzer::{Kernel, Module, Place};
use serde::Serialize;

use crate::rules::*;
use crate::scan::Scan;
use crate::search::{AMPLE, Effort};
use crate::shapes::Basis;
use crate::{Finding, Level, Occurrence, Rule, wording};

pub struct Options<'a> {
    pub target: &'a Target,
    /// The launches of this kernel. With none, the binary is checked on its own.
    pub launches: &'a [&'a Launch],
    /// Whether to fill in [`KernelReport::unknown`].
    pub list_unknown: bool,
}

#[derive(Clone, Debug, Default)]
pub struct KernelReport {
    pub findings: Vec<Finding>,
    pub accesses: AccessCounts,
    pub sync: SyncCounts,
    /// Why the analysis gave up, if it did.
    pub incomplete: Option<String>,
    /// Whether the checks of workgroup memory could not run for want of a workgroup size.
    pub needs_workgroup_size: bool,
    pub unknown: Vec<UnknownAccess>,
}

#[derive(Clone, Debug)]
pub struct UnknownAccess {
    pub place: Place,
    pub what: String,
    pub cause: &'static str,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct AccessCounts {
    pub workgroup: VerdictCounts,
    pub global: VerdictCounts,
    pub private: VerdictCounts,
}

/// Of kernels: those that write workgroup memory, and those that have a barrier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SyncCounts {
    pub workgroup_races: VerdictCounts,
    pub barriers: VerdictCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct VerdictCounts {
    pub proved: usize,
    pub conditional: usize,
    pub flagged: usize,
    pub unknown: usize,
}

/// From the best to the worst. With several launches, an access has the worst of its verdicts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Proved,
    Conditional,
    Unknown(Cause),
    Flagged,
}

impl Options<'_> {
    pub(crate) fn settings(&self, kernel: &Kernel) -> Result<Vec<Setting>, LaunchError> {
        self.launches.iter().map(|launch| Setting::of_launch(kernel, self.target, launch)).collect()
    }
}

impl VerdictCounts {
    fn count(&mut self, verdict: Verdict) {
        *match verdict {
            Verdict::Proved => &mut self.proved,
            Verdict::Conditional => &mut self.conditional,
            Verdict::Flagged => &mut self.flagged,
            Verdict::Unknown(_) => &mut self.unknown,
        } += 1;
    }
}

impl AddAssign for VerdictCounts {
    fn add_assign(&mut self, other: Self) {
        self.proved += other.proved;
        self.conditional += other.conditional;
        self.flagged += other.flagged;
        self.unknown += other.unknown;
    }
}

impl AddAssign for AccessCounts {
    fn add_assign(&mut self, other: Self) {
        self.workgroup += other.workgroup;
        self.global += other.global;
        self.private += other.private;
    }
}

impl AddAssign for SyncCounts {
    fn add_assign(&mut self, other: Self) {
        self.workgroup_races += other.workgroup_races;
        self.barriers += other.barriers;
    }
}

/// The worst verdicts of a kernel's launches so far.
struct Verdicts {
    accesses: Vec<Verdict>,
    /// Each with the instruction at which its proof failed.
    workgroup_races: Option<(Verdict, Option<Value>)>,
    barriers: Option<(Verdict, Option<Value>)>,
}

/// Checks one of a module's entry points. It is an error for a launch not to fit the kernel's parameters.
pub fn scan_kernel(module: &Module, entry: usize, options: &Options) -> Result<KernelReport, LaunchError> {
    let mut report = KernelReport::default();
    let target = options.target;
    let kernel = match module.kernel(entry) {
        Ok(kernel) => kernel,
        Err(cause) => return Ok(KernelReport { incomplete: Some(cause.to_string()), ..report }),
    };
    let settings = options.settings(&kernel)?;
    let of_binary = Setting::of_binary(&kernel, target);
    let mut binary = Scan::new(module, entry, &kernel, target, &of_binary);
    let mut verdicts =
        Verdicts { accesses: vec![Verdict::Proved; kernel.body.accesses.len()], workgroup_races: None, barriers: None };
    unsupported_feature::check(&mut binary);
    report.findings = std::mem::take(&mut binary.findings);
    let unguarded = unguarded_index::suspects(&mut binary);

    if settings.is_empty() {
        binary.findings = unguarded_index::findings(&binary, &unguarded, &binary);
        invalid_launch::check(&mut binary, None);
        check_code(&mut binary);
        report.add(&mut verdicts, &mut binary);
    }
    let launches = options.launches.iter().zip(&settings).enumerate();
    let parts =
        launches.flat_map(|(index, (launch, whole))| whole.parts().into_iter().map(move |part| (index, launch, part)));
    for (index, launch, setting) in parts {
        let setting = &setting;
        let mut scan = Scan::new(module, entry, &kernel, target, setting);
        invalid_launch::check(&mut scan, Some(launch));
        if scan.findings.iter().all(|finding| finding.level != Level::Error) {
            check_code(&mut scan);
            let guessed = unguarded_index::findings(&binary, &unguarded, &scan);
            scan.findings.extend(guessed);
        }
        scan.findings.iter_mut().for_each(|finding| finding.replay.launch = Some(index));
        report.add(&mut verdicts, &mut scan);
    }
    for finding in &mut report.findings {
        finding.occurrences = Occurrence::all(module, &kernel, &finding.replay.subject);
    }
    report.count(module, &kernel, &verdicts, options.list_unknown);
    Ok(report)
}

/// The rules that need a witness. Most share one run.
fn check_code(scan: &mut Scan) {
    let maybe_outside = out_of_bounds::suspects(scan);
    let maybe_host = host_pointer::suspects(scan);
    let mut accesses = [&maybe_outside[..], &misaligned::suspects(scan), &maybe_host].concat();
    accesses.sort_unstable();
    accesses.dedup();
    let is_sized = scan.shapes.basis != Basis::Guessed;
    let sharing = is_sized && scan.has_workgroup_accesses();
    if sharing || !accesses.is_empty() {
        let is_one_enough = accesses.is_empty();
        let slice = Slice::new(scan.kernel, Watch { accesses, sharing, ..Watch::default() });
        let mut runs = 0;
        let mut seen = scan.survey(&slice, &scan.plan(AMPLE, Effort::GLANCE), |_| {
            runs += 1;
            is_one_enough && runs >= 8
        });
        let surveyed = seen.len();
        seen.extend(scan.second_look(&slice, &seen[0], Effort::GLANCE));
        out_of_bounds::check(scan, maybe_outside, &seen);
        misaligned::check(scan, &seen);
        host_pointer::check(scan, maybe_host, &seen);
        if is_sized && scan.may_race() {
            data_race::check(scan, &slice, &seen);
        }
        // Made-up counts may well ask for more than was written.
        uninitialized_read::check(scan, &seen[..surveyed]);
    }
    if !is_sized && scan.may_race() {
        data_race::check_at_any_size(scan);
    }
    if scan.sync.barriers.as_ref().is_some_and(|barriers| barriers.outcome.cause().is_some()) {
        divergent_barrier::check(scan);
    }
}

impl Verdict {
    /// The worst of some outcomes. Of several causes, it keeps the first.
    pub(crate) fn of<'o>(outcomes: impl IntoIterator<Item = &'o Outcome>) -> Self {
        outcomes.into_iter().fold(Self::Proved, |worst, outcome| match (worst, outcome) {
            (Self::Unknown(_), _) | (_, Outcome::Proved) => worst,
            (_, Outcome::Conditional(_)) => Self::Conditional,
            (_, &Outcome::Unknown(cause)) => Self::Unknown(cause),
        })
    }
}

impl KernelReport {
    fn add(&mut self, verdicts: &mut Verdicts, scan: &mut Scan) {
        for (verdict, access) in verdicts.accesses.iter_mut().zip(scan.accesses()) {
            *verdict = Verdict::of(scan.assessment(access).outcomes()).max(*verdict);
        }
        let verdict = |of_kernel: &Option<KernelOutcome>, rule| {
            let is_flagged = scan.findings.iter().any(|finding| finding.rule == rule && finding.level != Level::Note);
            let KernelOutcome { outcome, obstacle } = of_kernel.as_ref()?;
            Some((if is_flagged { Verdict::Flagged } else { Verdict::of([outcome]) }, *obstacle))
        };
        verdicts.workgroup_races = verdicts.workgroup_races.max(verdict(&scan.sync.workgroup_races, Rule::DataRace));
        verdicts.barriers = verdicts.barriers.max(verdict(&scan.sync.barriers, Rule::DivergentBarrier));
        self.needs_workgroup_size |= scan.shapes.basis == Basis::Guessed && scan.has_workgroup_accesses();
        let earlier = self.findings.len();
        for finding in scan.findings.drain(..) {
            for access in finding.accesses().iter().filter(|_| finding.level != Level::Note) {
                verdicts.accesses[access.index()] = Verdict::Flagged;
            }
            let is_known = |other: &Finding| {
                (other.rule, &other.message, other.accesses()) == (finding.rule, &finding.message, finding.accesses())
                    && other.level >= finding.level
            };
            if !self.findings[..earlier].iter().any(is_known) {
                self.findings.push(finding);
            }
        }
    }

    fn count(&mut self, module: &Module, kernel: &Kernel, verdicts: &Verdicts, list_unknown: bool) {
        for ((id, access), &verdict) in kernel.body.accesses.iter().zip(&verdicts.accesses) {
            let counts = match kernel.space(id) {
                Space::Workgroup => &mut self.accesses.workgroup,
                Space::Global => &mut self.accesses.global,
                Space::Private => &mut self.accesses.private,
                Space::Argument => continue,
            };
            counts.count(verdict);
            if let (Verdict::Unknown(cause), true) = (verdict, list_unknown) {
                let what = format!("{} of {}", wording::verb(access), wording::described(kernel, access.object));
                self.unknown.push(UnknownAccess {
                    place: module.place(kernel, access.site, &[access.address]),
                    what,
                    cause: cause.describe(),
                });
            }
        }
        for (verdict, counts, what) in [
            (verdicts.workgroup_races, &mut self.sync.workgroup_races, "races in workgroup memory"),
            (verdicts.barriers, &mut self.sync.barriers, "arrival at a barrier"),
        ] {
            let Some((verdict, obstacle)) = verdict else { continue };
            counts.count(verdict);
            if let (Verdict::Unknown(cause), Some(obstacle), true) = (verdict, obstacle, list_unknown) {
                let place = module.place(kernel, kernel.site(obstacle), &[]);
                self.unknown.push(UnknownAccess { place, what: what.to_owned(), cause: cause.describe() });
            }
        }
    }
}
