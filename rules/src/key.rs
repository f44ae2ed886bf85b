//! What makes two findings of one kernel the same bug, in this build and in the next.
//!
//! Baselines store these types. A serialized name is never changed or removed, even when no rule gives it any more.

use std::collections::BTreeSet;

use kscan_analyzer::ir::{AccessKind, Object, ObjectId, ObjectKind, Op, Space, Value};
use kscan_analyzer::kernel::Platform;
use kscan_analyzer::{Kernel, Module, SourceLine};
use serde::{Deserialize, Serialize};

use crate::{Rule, Subject};

/// It holds no wording, line, id or level. Whoever knows where the kernel came from adds the module and the kernel.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FindingKey {
    pub rule: Rule,
    pub kind: Kind,
    pub object: Option<ObjectKey>,
}

/// The way in which a rule is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    PastEnd,
    BeforeStart,
    NullPointer,
    /// A device stopped the access, on either side of its object.
    Outside,
    MisalignedOffset,
    UnderalignedVariable,
    BrokenClause,

    GuardAdmitsLength,
    AxisUnguarded,
    EitherAxis,
    SwappedExtents,
    AccessUnguarded,
    LengthUnused,

    CapturedThis,
    HostMemory,

    MissingFeature,
    UndefinedFunction,

    RequiredSize,
    LaunchBounds,
    RaggedGrid,
    WorkgroupSide,
    WorkgroupInvocations,
    GroupCount,
    WorkgroupMemory,
    ParameterBytes,
    ConstantMemory,
    PayloadBytes,
    OutputVertices,
    OutputPrimitives,
    /// A device showed these two.
    Crash,
    Hang,

    PartialBarrier,
    Race,
    SubgroupRace,
    Unwritten,
}

/// What a finding is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    #[serde(flatten)]
    pub slot: Slot,
    /// The name in the source, where the build kept it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// Tells an object from the others of its kernel, in a build with no names too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
pub enum Slot {
    Binding {
        set: u32,
        binding: u32,
    },
    /// The scalar at `offset` in a uniform buffer, or what it points to.
    Uniform {
        set: u32,
        binding: u32,
        offset: u32,
    },
    /// The scalar at `offset` in a parameter, or what it points to. Vulkan's push constants are parameter 0.
    Argument {
        index: usize,
        offset: u32,
    },
    /// The bytes of a parameter itself.
    Parameter {
        index: usize,
    },
    Constant {
        id: u32,
    },
    Workgroup(Variable),
    Private(Variable),
    Global(Variable),
    DynamicShared,
    /// All private arrays of a function, which a CUDA compiler puts in one block.
    StackFrame,
    /// What a pointer in memory points to.
    Loaded,
    Axis {
        axis: u8,
    },
    Feature {
        feature: String,
    },
    Function {
        function: String,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Variable {
    /// `None` where the size is not a constant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// How many variables of this space and size, among those that the kernel accesses, are declared before it.
    pub nth: usize,
}

/// One of the faulty accesses that a finding stands for. They show when a known bug is written a second time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occurrence {
    pub access: AccessKind,
    pub line: Option<SourceLine>,
}

impl FindingKey {
    pub fn new(rule: Rule, kind: Kind, object: Option<ObjectKey>) -> Self {
        Self { rule, kind, object }
    }

    pub fn in_memory(rule: Rule, kind: Kind, kernel: &Kernel, object: Option<ObjectId>) -> Self {
        Self::new(rule, kind, object.map(|object| ObjectKey::of(kernel, object)))
    }
}

impl From<Slot> for ObjectKey {
    fn from(slot: Slot) -> Self {
        Self { slot, name: None }
    }
}

impl ObjectKey {
    pub(crate) fn of(kernel: &Kernel, id: ObjectId) -> Self {
        let object = &kernel.body.objects[id];
        let name = source_name(&object.name);
        let slot = match (object.kind, object.space) {
            (ObjectKind::Pointee, _) => return Self::of_input(kernel, object.base).unwrap_or(Slot::Loaded.into()),
            // Every `extern __shared__` array is the same memory, whatever it is called.
            (ObjectKind::DynamicShared, _) => return Slot::DynamicShared.into(),
            (ObjectKind::Binding { set, binding }, _) => Slot::Binding { set, binding },
            (ObjectKind::Parameter, _) => Slot::Parameter { index: parameter_index(kernel, id) },
            (_, Space::Private) if kernel.interface.platform == Platform::Cuda && name.is_none() => Slot::StackFrame,
            (_, Space::Private) => Slot::Private(Variable::of(kernel, object)),
            (_, Space::Workgroup) => Slot::Workgroup(Variable::of(kernel, object)),
            (_, Space::Global | Space::Argument) => Slot::Global(Variable::of(kernel, object)),
        };
        Self { slot, name }
    }

    /// `None` for a value that the host does not supply.
    pub(crate) fn of_input(kernel: &Kernel, value: Value) -> Option<Self> {
        match kernel.body.op(value) {
            Op::Input(owner, offset) => Some(Self::of_field(kernel, owner, offset)),
            Op::SizeOf(object) => Some(Self::of(kernel, object)),
            Op::Spec(spec) => {
                let spec = &kernel.interface.specs[spec];
                Some(Self { slot: Slot::Constant { id: spec.id }, name: source_name(&spec.name) })
            }
            _ => None,
        }
    }

    pub(crate) fn of_field(kernel: &Kernel, owner: ObjectId, offset: u32) -> Self {
        let slot = match kernel.body.objects[owner].kind {
            ObjectKind::Binding { set, binding } => Slot::Uniform { set, binding, offset },
            _ => Slot::Argument { index: parameter_index(kernel, owner), offset },
        };
        Self { slot, name: source_name(&kernel.input_name(owner, offset)) }
    }
}

impl Variable {
    fn of(kernel: &Kernel, variable: &Object) -> Self {
        let body = &kernel.body;
        let bytes = |object: &Object| body.constant(object.size?);
        let is_alike = |other: &&Object| {
            other.kind == variable.kind && other.space == variable.space && bytes(other) == bytes(variable)
        };
        let accessed = body.accesses.values().filter_map(|access| Some(&body.objects[access.object?]));
        // A function that is inlined twice has two objects for one declaration.
        let declarations: BTreeSet<_> = accessed.filter(is_alike).map(|other| other.position).collect();
        Self { bytes: bytes(variable), nth: declarations.range(..variable.position).count() }
    }
}

impl Occurrence {
    pub fn all(module: &Module, kernel: &Kernel, subject: &Subject) -> Vec<Self> {
        let Subject::Accesses(accesses) = subject else { return Vec::new() };
        let accesses = accesses.iter().map(|&access| &kernel.body.accesses[access]);
        accesses.map(|access| Self { access: access.kind, line: module.source_line(kernel, access.site) }).collect()
    }
}

fn parameter_index(kernel: &Kernel, object: ObjectId) -> usize {
    kernel.interface.parameters.iter().take_while(|parameter| parameter.object != object).count()
}

/// What a front end makes up for a nameless object is never an identifier: `%51`, `push@0`, `binding 1`.
fn source_name(name: &str) -> Option<String> {
    let is_made_up = name.is_empty() || name.contains(['%', '@', ' ']);
    (!is_made_up).then(|| name.to_owned())
}
