//! The result of a scan, as every output format reads it.

use std::collections::HashMap;
use std::sync::Arc;

use kscan_analyzer::container::Name;
use kscan_analyzer::{Format, names};
use kscan_rules::{
    AccessCounts, Finding, Kind, Label, Level, ObjectKey, Place, Rule, Slot, SyncCounts, UnknownAccess, Variable,
};
use kscan_runner::{Confirmation, Totals};

use crate::Outcome;
use crate::input::kernels::{Kernel, KernelId};
use crate::notice::Notice;
use crate::source::{SourceFile, Sources};
use crate::suppress::baseline::{self, Root};

#[derive(Default)]
pub struct Report {
    pub findings: Vec<MergedFinding>,
    /// Only with `--unknown`.
    pub unknown: Vec<(KernelId, LocatedUnknown)>,
    /// Kernels whose analysis gave up, each with the cause.
    pub incomplete: Vec<(KernelId, String)>,
    pub summary: Summary,
    pub notices: Vec<Notice>,
    /// The folder that holds all inputs.
    pub root: Root,
    /// Finds the entry of `findings` that stands for a bug.
    bugs: HashMap<Bug, usize>,
}

#[derive(Default)]
pub struct Summary {
    pub modules: usize,
    pub kernels: usize,
    pub accesses: AccessCounts,
    pub sync: SyncCounts,
    pub kernels_without_workgroup_size: usize,
    /// Pieces of device code that are neither SPIR-V nor PTX.
    pub unreadable_modules: usize,
    /// Findings left out by the baseline, an ignore or a comment.
    pub suppressed: usize,
    /// Only for `kscan confirm`.
    pub device: Option<Totals>,
}

/// One bug, and every kernel that has it. What is shown comes from the first of them.
pub struct MergedFinding {
    pub first: LocatedFinding,
    pub instances: Vec<KernelId>,
}

pub struct LocatedFinding {
    pub finding: Finding,
    /// One for each label.
    locations: Vec<Option<Location>>,
    /// How to get line information, if the finding has none.
    pub line_info_hint: Option<&'static str>,
    pub confirmation: Option<Confirmation>,
}

pub struct LocatedUnknown {
    pub access: UnknownAccess,
    pub location: Option<Location>,
}

/// A line of a text file: of the source, or of a loose PTX file that has no line information.
pub struct Location {
    /// As the module names it.
    pub file: String,
    pub line: u32,
    /// 0 where it is not known.
    pub column: u32,
    /// The file, if it was found.
    pub source: Option<Arc<SourceFile>>,
}

/// Findings that agree in all of this are one bug.
#[derive(PartialEq, Eq, Hash)]
struct Bug {
    rule: Rule,
    level: Level,
    kind: Kind,
    object: Option<ObjectKey>,
    site: Site,
}

#[derive(PartialEq, Eq, Hash)]
enum Site {
    Line {
        file: String,
        line: u32,
    },
    /// With no line to go by, the kernels must be built from one template, and fail in the same way.
    Kernel {
        template: String,
        symptom: String,
    },
}

/// One of two kernels that run the same closure.
enum Role {
    /// A template over the other's closure, such as SYCL adds to round a range up.
    Wrapper,
    Wrapped,
}

impl Report {
    /// The report of a scan that could not start.
    pub fn failed(notice: Notice) -> Report {
        Report { notices: vec![notice], ..Report::default() }
    }

    pub fn add(&mut self, kernel: &KernelId, located: LocatedFinding) {
        let earlier = if located.finding.kind == Kind::CapturedThis { &mut self.findings[..] } else { &mut [] };
        let same_closure =
            earlier.iter_mut().find_map(|merged| Some((merged.role_of(kernel, &located.finding)?, merged)));
        match same_closure {
            Some((Role::Wrapper, merged)) => return merged.instances.push(kernel.clone()),
            Some((Role::Wrapped, merged)) => {
                merged.first = located;
                return merged.instances.insert(0, kernel.clone());
            }
            None => {}
        }
        let Finding { rule, kind, object, level, labels, message, .. } = &located.finding;
        let site = match labels.first().and_then(|label| label.place.source.as_ref()) {
            Some(source) => Site::Line { file: source.file.clone(), line: source.line },
            None => {
                let symptom = labels.first().map_or(message, |label| &label.text).clone();
                let template = kernel.entry.short_name().split('<').next().unwrap_or_default().to_owned();
                Site::Kernel { template, symptom }
            }
        };
        let bug = Bug { rule: *rule, level: *level, kind: *kind, object: object.clone().map(in_any_instance), site };
        let index = *self.bugs.entry(bug).or_insert_with(|| {
            self.findings.push(MergedFinding { first: located, instances: Vec::new() });
            self.findings.len() - 1
        });
        let instances = &mut self.findings[index].instances;
        if instances.last() != Some(kernel) {
            instances.push(kernel.clone());
        }
    }

    pub fn fingerprint(&self, merged: &MergedFinding) -> u64 {
        baseline::fingerprint(&self.root, merged.kernel(), &merged.first.finding)
    }

    pub fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|merged| merged.first.finding.level == level).count()
    }

    pub fn outcome(&self) -> Outcome {
        match Outcome::after(&self.notices) {
            Outcome::Clean if self.count(Level::Error) > 0 => Outcome::Findings,
            outcome => outcome,
        }
    }
}

/// Whether `inner` is the last template argument of `outer`.
fn is_template_over(outer: &str, inner: &str) -> bool {
    let before = outer.strip_suffix('>').and_then(|arguments| arguments.trim_end().strip_suffix(inner));
    before.is_some_and(|before| before.trim_end().ends_with(['<', ',']))
}

/// The instances of a template differ in the sizes of their variables. Only nameless ones need their order.
fn in_any_instance(mut object: ObjectKey) -> ObjectKey {
    if let Slot::Workgroup(variable) | Slot::Private(variable) | Slot::Global(variable) = &mut object.slot {
        *variable = Variable { bytes: None, nth: if object.name.is_some() { 0 } else { variable.nth } };
    }
    object
}

impl MergedFinding {
    pub fn kernel(&self) -> &KernelId {
        &self.instances[0]
    }

    /// What `kernel` is to one of the instances, if both have the same kind of finding. A wrapper has a
    /// captured `this` in another argument, so the two objects differ.
    fn role_of(&self, kernel: &KernelId, finding: &Finding) -> Option<Role> {
        let own = &self.first.finding;
        if finding.kind != own.kind || finding.level != own.level {
            return None;
        }
        let mut siblings = self.instances.iter().filter(|other| other.origin == kernel.origin);
        siblings.find_map(|other| {
            let [name, other] = [kernel, other].map(|kernel| names::full_name(&kernel.entry.name));
            if is_template_over(&name, &other) {
                Some(Role::Wrapper)
            } else {
                is_template_over(&other, &name).then_some(Role::Wrapped)
            }
        })
    }
}

impl LocatedFinding {
    pub fn new(
        sources: &Sources,
        kernel: &Kernel,
        finding: Finding,
        confirmation: Option<Confirmation>,
    ) -> LocatedFinding {
        let locations = finding.labels.iter().map(|label| Location::of(sources, kernel, &label.place)).collect();
        let lacks_lines = finding.labels.first().is_some_and(|label| label.place.source.is_none());
        LocatedFinding {
            finding,
            locations,
            confirmation,
            line_info_hint: lacks_lines.then(|| kernel.module.line_info_hint()),
        }
    }

    pub fn labels(&self) -> impl Iterator<Item = (&Label, Option<&Location>)> {
        self.finding.labels.iter().zip(self.locations.iter().map(Option::as_ref))
    }

    /// Of the primary label.
    pub fn location(&self) -> Option<&Location> {
        self.locations.first()?.as_ref()
    }
}

impl Location {
    pub fn of(sources: &Sources, kernel: &Kernel, place: &Place) -> Option<Location> {
        if let Some(line) = &place.source {
            let source = sources.find(kernel, &line.file);
            return Some(Location { file: line.file.clone(), line: line.line, column: line.column, source });
        }
        let is_loose_ptx = kernel.module.format() == Format::Ptx && kernel.origin.name == Name::WholeFile;
        let line = place.listing.last().filter(|_| is_loose_ptx)?.number;
        Some(Location { file: kernel.origin.file(), line, column: 0, source: sources.input(&kernel.origin.path) })
    }

    /// The best path to open the file by.
    pub fn path(&self) -> &str {
        self.source.as_ref().map_or(&self.file, |source| &source.path)
    }
}
