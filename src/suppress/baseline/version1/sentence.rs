//! Reads the sentences of version 1 back into what a key holds.
//!
//! They are the messages of the releases that wrote that version, without free-standing numbers and without ids such as
//! `%51`. So the tables here are frozen: they never follow a change to today's messages.

use kscan_rules::{Finding, Kind, ObjectKey, Slot};

use super::super::entry::Access;

/// `VERB` stands for a kind of access, and `{}` for the subject.
const FORMS: [(&str, Kind, ReadSubject); 34] = [
    ("VERB past the end of {}", Kind::PastEnd, memory),
    ("VERB before the start of {}", Kind::BeforeStart, memory),
    ("VERB outside {}", Kind::Outside, memory),
    ("misaligned VERB of {}", Kind::MisalignedOffset, memory),
    ("{} is declared with less alignment than an access needs", Kind::UnderalignedVariable, memory),
    ("the launch breaks `{}", Kind::BrokenClause, formula),
    ("the guard lets the index equal `{}`", Kind::GuardAdmitsLength, formula),
    ("the guard bounds x twice and {} never", Kind::AxisUnguarded, axis),
    ("the guard bounds y twice and {} never", Kind::AxisUnguarded, axis),
    ("the guard bounds z twice and {} never", Kind::AxisUnguarded, axis),
    ("an invocation that fails one of the two bounds tests gets through", Kind::EitherAxis, anything),
    ("rows are `{}` bounds the row instead of the column", Kind::SwappedExtents, pitch),
    ("the guard on `{}` does not cover this access", Kind::AccessUnguarded, formula),
    ("nothing guards the global id, and `{}` is never read", Kind::LengthUnused, formula),
    ("VERB of a member through a captured `this`", Kind::CapturedThis, anything),
    ("VERB of host memory through {}", Kind::HostMemory, memory),
    ("the kernel needs `{}`, which the target lacks", Kind::MissingFeature, feature),
    ("call of `{}`, which nothing defines", Kind::UndefinedFunction, function),
    ("the launch asks for workgroups of and the kernel requires", Kind::RequiredSize, anything),
    ("a workgroup of has invocations, and the kernel is built for at most", Kind::LaunchBounds, anything),
    ("the workgroup size does not divide the global size along {}", Kind::RaggedGrid, axis),
    ("the workgroup is long along {}, and the target allows", Kind::WorkgroupSide, axis),
    ("a workgroup of has more invocations than the that the target allows", Kind::WorkgroupInvocations, anything),
    ("the launch has workgroups along {}, and the target allows", Kind::GroupCount, axis),
    ("the kernel needs bytes of workgroup memory, and the target has", Kind::WorkgroupMemory, anything),
    ("the kernel needs bytes of static shared memory, and the target has", Kind::WorkgroupMemory, anything),
    ("the parameters take bytes, and the target allows", Kind::ParameterBytes, anything),
    ("the push constants take bytes, and the target allows", Kind::ParameterBytes, anything),
    ("only part of the workgroup reaches this barrier", Kind::PartialBarrier, anything),
    ("data race on {}", Kind::Race, memory),
    ("race within a subgroup on {}", Kind::SubgroupRace, memory),
    ("read of {} where nothing wrote it", Kind::Unwritten, memory),
    // A length that is a constant went with the other numbers.
    ("the guard lets the index equal", Kind::GuardAdmitsLength, anything),
    ("the guard on does not cover this access", Kind::AccessUnguarded, anything),
];

const VERBS: [(&str, Access); 3] = [("read", Access::Read), ("write", Access::Write), ("update", Access::Update)];

/// The words in front of an object's name, and the objects that had them.
const NOUNS: [(&str, Class); 8] = [
    ("workgroup array", Class::Workgroup),
    ("private array", Class::Private),
    ("table", Class::Table),
    ("parameter", Class::Parameter),
    ("buffer", Class::Input),
    ("local argument", Class::Input),
    ("the buffer of", Class::Input),
    ("the local memory of", Class::Input),
];

type ReadSubject = fn(&str) -> Subject;

#[derive(Debug, PartialEq)]
pub struct Sentence {
    kind: Kind,
    access: Option<Access>,
    subject: Subject,
}

#[derive(Debug, PartialEq)]
enum Subject {
    Anything,
    Slot(Slot),
    /// With no name, it was a nameless object of the class.
    Named(Class, Option<String>),
    Formula(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    Workgroup,
    Private,
    Table,
    Parameter,
    /// Something that the host supplies.
    Input,
}

impl Sentence {
    pub fn parse(text: &str) -> Option<Sentence> {
        FORMS.iter().find_map(|&(form, kind, read_subject)| {
            VERBS.iter().find_map(|&(verb, access)| {
                let subject = read_subject(fill_of(&form.replace("VERB", verb), text)?);
                Some(Sentence { kind, access: form.contains("VERB").then_some(access), subject })
            })
        })
    }

    pub fn fits(&self, finding: &Finding) -> bool {
        let has_access = |access| finding.occurrences.iter().any(|each| Access::from(each.access) == access);
        self.kind == finding.kind && self.access.is_none_or(has_access) && self.subject.fits(finding.object.as_ref())
    }
}

impl Subject {
    /// A name is the same as no name, as optimised builds strip them.
    fn fits(&self, object: Option<&ObjectKey>) -> bool {
        let Some(ObjectKey { slot, name }) = object else {
            return matches!(self, Subject::Anything | Subject::Formula(_) | Subject::Slot(Slot::Loaded));
        };
        match self {
            Subject::Anything => true,
            Subject::Slot(Slot::Argument { index, offset: 0 }) if *slot == Slot::Parameter { index: *index } => true,
            Subject::Slot(own) => own == slot,
            Subject::Named(class, Some(own)) if name.is_some() => {
                name.as_ref() == Some(own) && *class == Class::of(slot)
            }
            // A nameless binding was called by its number, which never passed for a name.
            Subject::Named(class, _) => *class == Class::of(slot) && !matches!(slot, Slot::Binding { .. }),
            Subject::Formula(text) => name.as_ref().is_none_or(|name| text.contains(name)),
        }
    }
}

impl Class {
    fn of(slot: &Slot) -> Class {
        match slot {
            Slot::Workgroup(_) | Slot::DynamicShared => Class::Workgroup,
            Slot::Private(_) | Slot::StackFrame => Class::Private,
            Slot::Global(_) => Class::Table,
            Slot::Parameter { .. } => Class::Parameter,
            _ => Class::Input,
        }
    }
}

/// What `text` has in the place of the form's `{}`, if it has the form.
fn fill_of<'a>(form: &str, text: &'a str) -> Option<&'a str> {
    match form.split_once("{}") {
        Some((before, after)) => text.strip_prefix(before)?.strip_suffix(after),
        None => (form == text).then_some(""),
    }
}

fn anything(_: &str) -> Subject {
    Subject::Anything
}

fn axis(text: &str) -> Subject {
    let axis = (0..).zip(["x", "y", "z"]).find(|&(_, name)| name == text);
    axis.map_or(Subject::Anything, |(axis, _)| Subject::Slot(Slot::Axis { axis }))
}

fn feature(text: &str) -> Subject {
    Subject::Slot(Slot::Feature { feature: text.to_owned() })
}

fn function(text: &str) -> Subject {
    Subject::Slot(Slot::Function { function: text.to_owned() })
}

/// The sentence names it twice.
fn pitch(text: &str) -> Subject {
    formula(text.split('`').next().unwrap_or_default())
}

fn formula(text: &str) -> Subject {
    match numbered(text) {
        Some(slot) => Subject::Slot(slot),
        None if text.contains('@') || text.contains("argument ") || text.contains("binding ") => Subject::Anything,
        None if text.contains([' ', '(']) => Subject::Formula(text.to_owned()),
        None => Subject::Named(Class::Input, Some(text.to_owned())),
    }
}

fn memory(text: &str) -> Subject {
    let text = text.strip_prefix("an array in ").unwrap_or(text);
    let noun = NOUNS.iter().find_map(|&(noun, class)| Some((class, text.strip_prefix(noun)?.trim_start())));
    let (class, name) = noun.unwrap_or((Class::Input, text));
    match name.trim_matches('`') {
        "dynamic shared memory" => Subject::Slot(Slot::DynamicShared),
        "the stack frame" => Subject::Slot(Slot::StackFrame),
        "a loaded pointer" | "a buffer" => Subject::Slot(Slot::Loaded),
        name if let Some(slot) = numbered(name) => Subject::Slot(slot),
        name if name.is_empty() || name.contains(['%', '@', ' ']) => Subject::Named(class, None),
        name => Subject::Named(class, Some(name.to_owned())),
    }
}

/// `argument 2`, `argument 0@16`, `push@4`, `spec 3`, `binding 1`, or `set 1 binding 0@8`.
fn numbered(text: &str) -> Option<Slot> {
    let (owner, offset) = match text.split_once('@') {
        Some((owner, offset)) => (owner, Some(offset.parse().ok()?)),
        None => (text, None),
    };
    let binding = |set, binding| match offset {
        Some(offset) => Slot::Uniform { set, binding, offset },
        None => Slot::Binding { set, binding },
    };
    Some(match owner.split(' ').collect::<Vec<_>>()[..] {
        ["argument", index] => Slot::Argument { index: index.parse().ok()?, offset: offset.unwrap_or(0) },
        ["push"] => Slot::Argument { index: 0, offset: offset? },
        ["spec", id] => Slot::Constant { id: id.parse().ok()? },
        ["binding", number] => binding(0, number.parse().ok()?),
        ["set", set, "binding", number] => binding(set.parse().ok()?, number.parse().ok()?),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Version 1 files, as a release wrote them.
    const FIXTURES: [&str; 3] = [
        include_str!("../../../../tests/cli/version1/cases.toml"),
        include_str!("../../../../tests/cli/version1/other-forms.toml"),
        include_str!("../../../../tests/cli/version1/device.toml"),
    ];

    #[test]
    fn every_sentence_that_was_written_is_understood() {
        let files = FIXTURES.map(|text| toml::from_str::<super::super::Stored>(text).unwrap());
        let mut sentences: Vec<_> = files.iter().flat_map(|file| &file.finding).map(|entry| &entry.bug).collect();
        sentences.sort();
        sentences.dedup();
        let line = |text: &&String| {
            let Sentence { kind, access, subject } = Sentence::parse(text).unwrap_or_else(|| panic!("{text}"));
            format!("{text}\n    {kind:?}, {access:?}, {subject:?}\n")
        };
        insta::assert_snapshot!(sentences.iter().map(line).collect::<String>());
    }
}
