//! What a rule reports.

use std::collections::BTreeMap;

use kscan_analyzer::Place;
use kscan_analyzer::eval::Fill;
use kscan_analyzer::ir::{AccessId, Value};
use kscan_analyzer::launch::Setting;
use serde::Serialize;

use crate::{FindingKey, Kind, Level, ObjectKey, Occurrence, Rule};

#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: Rule,
    pub kind: Kind,
    pub object: Option<ObjectKey>,
    pub level: Level,
    pub message: String,
    /// The first is the place of the fault. A finding about a launch may have none.
    pub labels: Vec<Label>,
    pub notes: Vec<String>,
    pub help: Option<String>,
    pub witness: Option<Witness>,
    /// One for each access of a [`Subject::Accesses`].
    pub occurrences: Vec<Occurrence>,
    pub replay: Replay,
}

#[derive(Clone, Debug)]
pub struct Label {
    pub place: Place,
    pub text: String,
}

/// An invocation that shows the fault. The evaluator has run the kernel's own instructions on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Witness {
    pub local_id: [u32; 3],
    pub group_id: [u64; 3],
    pub workgroup: [u32; 3],
    /// How often each loop around the place had gone round, the outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub iterations: Vec<u64>,
    /// From the start of the object, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<i64>,
    /// The other side of a race, or the invocation that misses a barrier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_local_id: Option<[u32; 3]>,
    /// The integer arguments and specialization constants that lead there.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, i64>,
}

/// How to see a finding on a device. Its ids are those of the kernel as `Module::kernel` gives it.
#[derive(Clone, Debug)]
pub struct Replay {
    pub subject: Subject,
    /// What was stated, with the witness's choices. Sizes that neither gives are left open.
    pub setting: Setting,
    /// What buffers hold where the setting does not say.
    pub fill: Fill,
    /// The launch that it was found under, as an index into those that the scan was given.
    pub launch: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The access that the finding points at, then the others that it stands for.
    Accesses(Vec<AccessId>),
    Race([AccessId; 2]),
    Barrier(Value),
    Launch,
    /// A capability, an extension or an instruction that the target lacks.
    Feature(String),
    /// The symbol of a function that nothing defines.
    Function(String),
}

impl Finding {
    pub fn new(key: FindingKey, level: Level, message: String, replay: Replay) -> Self {
        Self {
            rule: key.rule,
            kind: key.kind,
            object: key.object,
            level,
            message,
            labels: Vec::new(),
            notes: Vec::new(),
            help: None,
            witness: None,
            occurrences: Vec::new(),
            replay,
        }
    }

    pub fn key(&self) -> FindingKey {
        FindingKey::new(self.rule, self.kind, self.object.clone())
    }

    pub(crate) fn accesses(&self) -> &[AccessId] {
        match &self.replay.subject {
            Subject::Accesses(accesses) => accesses,
            Subject::Race(accesses) => accesses,
            _ => &[],
        }
    }
}

impl Replay {
    pub(crate) fn new(subject: Subject, setting: &Setting) -> Self {
        Self { subject, setting: setting.clone(), fill: Fill::Word(0), launch: None }
    }
}
