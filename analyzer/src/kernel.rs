//! One kernel, ready to be analysed.

use std::cell::OnceCell;
use std::ops::Range;

use cranelift_entity::{EntityRef, PrimaryMap};
use smallvec::SmallVec;

use crate::ir::builder::Builder;
use crate::ir::cfg::Cfg;
use crate::ir::control::Control;
use crate::ir::origin::Origins;
use crate::ir::{
    AccessId, BarrierKind, BinaryOp, BlockId, Body, Builtin, FrameId, List, ObjectId, Op, Scope, Site, Space, SpecId,
    Value, calls, descriptors, promote, ssa, trips,
};
use crate::launch::Arch;

/// Each round follows addresses through one more level of stack slots.
const MAX_PROMOTION_ROUNDS: usize = 32;

/// The code of one entry point, and what it takes from its host.
pub struct Kernel {
    pub body: Body,
    pub cfg: Cfg,
    pub interface: Interface,
    /// For each inlined call, where it was made.
    pub frames: PrimaryMap<FrameId, Site>,
    origins: Origins,
    landmarks: Landmarks,
    control: OnceCell<Control>,
    uses: OnceCell<Vec<Use>>,
    used_bytes: OnceCell<Vec<Option<Range<u32>>>>,
    /// For each object, whether the kernel may write it.
    written: Vec<bool>,
}

/// The instructions of some kinds that are few and often asked for, in order.
#[derive(Default)]
struct Landmarks {
    inputs: Vec<Value>,
    builtins: Vec<(Value, Builtin)>,
    measured: Vec<ObjectId>,
    barriers: Vec<(Value, BlockId)>,
    effects: Vec<(Value, List)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    None,
    Plain,
    Tested,
}

/// Why a kernel could not be analysed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Incomplete {
    #[error("it has more than 2,000,000 instructions once its calls are inlined")]
    TooLarge,
    #[error("it has a loop with more than one way in")]
    Irreducible,
    #[error("its code is malformed: {0}")]
    Malformed(&'static str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Platform {
    #[default]
    Vulkan,
    OpenCl,
    Cuda,
}

/// The stages that have limits of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// With the most that one workgroup puts out.
    Mesh {
        vertices: u32,
        primitives: u32,
    },
    Task,
    #[default]
    Other,
}

#[derive(Default)]
pub struct Interface {
    pub platform: Platform,
    pub stage: Stage,
    /// The architecture that the module names.
    pub built_for: Option<Arch>,
    /// False for the graphics and ray-tracing stages, which have no workgroup.
    pub has_workgroup: bool,
    pub pointer_width: u8,
    /// For Vulkan, the push constants are the only one.
    pub parameters: Vec<Parameter>,
    /// The named scalars of uniform buffers.
    pub uniform_fields: Vec<(ObjectId, Field)>,
    pub specs: PrimaryMap<SpecId, Spec>,
    /// The most invocations that the binary allows in a workgroup.
    pub max_invocations: Option<u32>,
    pub subgroup_size: Option<u32>,
    /// The most bytes of parameters that a module of this version can have, where some devices take more.
    pub max_parameter_bytes: Option<u32>,
    /// Of what a task shader hands to its mesh shaders.
    pub payload_bytes: u64,
    /// Of the constant memory that the whole module declares, where that shares one bank.
    pub constant_bytes: u64,
    /// The functions that the kernel calls and that neither its module nor a runtime defines.
    pub undefined_calls: Vec<(String, Site)>,
    /// Whether the module exports functions, as one does that is still to be linked with others.
    pub may_be_linked: bool,
}

pub struct Parameter {
    pub object: ObjectId,
    /// In bytes.
    pub size: u32,
    pub alignment: u32,
    /// Whether it is a struct passed by value.
    pub is_aggregate: bool,
    /// Its scalars in order; empty where the binary has only bytes.
    pub fields: SmallVec<[Field; 1]>,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub offset: u32,
    pub scalar: Scalar,
    /// The name of the struct that a pointer points to, where the binary has one.
    pub pointee: Option<String>,
}

/// The type of a scalar that the host supplies. Widths are in bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Bool,
    Integer(u8),
    Float(u8),
    Pointer { width: u8, is_workgroup: bool },
}

pub struct Spec {
    /// The `SpecId` by which the host sets it.
    pub id: u32,
    pub name: String,
    pub scalar: Scalar,
    pub default: u64,
}

impl Scalar {
    pub fn width(self) -> u8 {
        match self {
            Self::Bool => 1,
            Self::Integer(width) | Self::Float(width) | Self::Pointer { width, .. } => width,
        }
    }

    pub fn bytes(self) -> u32 {
        self.width().div_ceil(8).into()
    }
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bool => write!(out, "bool"),
            Self::Integer(width) => write!(out, "{width}-bit integer"),
            Self::Float(width) => write!(out, "{width}-bit float"),
            Self::Pointer { is_workgroup: true, .. } => write!(out, "pointer to workgroup memory"),
            Self::Pointer { .. } => write!(out, "pointer"),
        }
    }
}

impl Interface {
    /// The declared scalar that starts at `offset` in a parameter.
    pub fn field(&self, object: ObjectId, offset: u32) -> Option<&Field> {
        let parameter = self.parameters.iter().find(|parameter| parameter.object == object)?;
        parameter.fields.iter().find(|field| field.offset == offset)
    }
}

impl Landmarks {
    fn new(body: &Body) -> Self {
        let mut found = Self::default();
        for (value, inst) in body.insts.iter() {
            match inst.op {
                Op::Input(..) => found.inputs.push(value),
                Op::Builtin(builtin) => found.builtins.push((value, builtin)),
                Op::SizeOf(object) => found.measured.push(object),
                Op::Barrier(..) => found.barriers.push((value, body.block_of(value))),
                Op::Effect(list) => found.effects.push((value, list)),
                _ => {}
            }
        }
        found
    }
}

impl Kernel {
    /// Takes what a front end built to SSA form.
    pub(crate) fn new(builder: Builder, interface: Interface) -> Result<Self, Incomplete> {
        let (mut body, mut cfg) = settled(builder.body, None)?;
        if descriptors::split(&mut body, &cfg) {
            (body, cfg) = settled(body, Some(cfg))?;
        }
        calls::drop_unshown(&mut body, |object, offset| {
            let scalar = interface.field(object, offset).map(|field| field.scalar);
            matches!(scalar, Some(Scalar::Pointer { is_workgroup: true, .. }))
        });
        let origins = Origins::new(&mut body, interface.pointer_width, |body, base| match body.op(base) {
            Op::Input(object, offset) => input_name(body, &interface, object, offset),
            _ => "a loaded pointer".to_owned(),
        });
        let frames = builder.frames;
        let mut written = vec![false; body.objects.len()];
        for access in body.accesses.values().filter(|access| access.writes()) {
            match access.object {
                Some(object) => written[object.index()] = true,
                None if access.space.is_none_or(|space| space == Space::Global) => written.fill(true),
                None => {}
            }
        }
        let landmarks = Landmarks::new(&body);
        let (control, uses, used_bytes) = Default::default();
        Ok(Self { body, cfg, interface, frames, origins, landmarks, control, uses, used_bytes, written })
    }

    pub fn control(&self) -> &Control {
        self.control.get_or_init(|| Control::new(&self.body, &self.cfg))
    }

    /// The object that `value` points into, where that is always the same one.
    pub fn origin(&self, value: Value) -> Option<ObjectId> {
        self.origins.object(value)
    }

    pub fn has_several_origins(&self, value: Value) -> bool {
        self.origins.has_several(value)
    }

    /// What to call the bytes at `offset` in an argument or a uniform buffer.
    pub fn input_name(&self, object: ObjectId, offset: u32) -> String {
        input_name(&self.body, &self.interface, object, offset)
    }

    /// Whether the value reaches memory, an address, a branch or the world outside.
    pub fn is_used(&self, value: Value) -> bool {
        self.use_of(value) >= Use::Plain
    }

    /// Whether the value reaches a comparison, a division or a mask of something that varies.
    pub fn is_tested(&self, value: Value) -> bool {
        self.use_of(value) == Use::Tested
    }

    fn use_of(&self, value: Value) -> Use {
        self.uses.get_or_init(|| self.find_uses())[value.index()]
    }

    /// The bytes of a load that something uses, where that is fewer than all of them. Compilers widen loads.
    pub fn used_bytes(&self, access: AccessId) -> Option<Range<u32>> {
        self.used_bytes.get_or_init(|| self.find_used_bytes())[access.index()].clone()
    }

    fn find_used_bytes(&self) -> Vec<Option<Range<u32>>> {
        let body = &self.body;
        let mut ranges: Vec<Option<Range<u32>>> = vec![None; body.accesses.len()];
        for (value, inst) in body.insts.iter() {
            let Op::Read(access, start) = inst.op else { continue };
            let range = ranges[body.access_at(access).index()].get_or_insert(0..0);
            if self.is_used(value) {
                let end = start.saturating_add(inst.width.div_ceil(8).into());
                *range = if Range::is_empty(range) { start..end } else { range.start.min(start)..range.end.max(end) };
            }
        }
        ranges
    }

    /// Whether the kernel may write a global object or an argument.
    pub fn is_written(&self, object: ObjectId) -> bool {
        self.written[object.index()]
    }

    /// Whether the object is known only as what a pointer in memory points to.
    pub fn is_behind_loaded_pointer(&self, object: ObjectId) -> bool {
        matches!(self.body.op(self.body.objects[object].base), Op::Read(..))
    }

    /// The object of an access, unless only the address that it computes can tell.
    pub fn static_object(&self, access: AccessId) -> Option<ObjectId> {
        self.body.accesses[access].object.filter(|&object| !self.is_behind_loaded_pointer(object))
    }

    /// Whether an access may go to workgroup memory.
    pub fn may_be_shared(&self, access: AccessId) -> bool {
        match self.static_object(access) {
            Some(object) => self.body.objects[object].space == Space::Workgroup,
            None => self.body.accesses[access].space.is_none_or(|space| space == Space::Workgroup),
        }
    }

    /// The space of an access, which for a generic address is that of its object.
    pub fn space(&self, access: AccessId) -> Space {
        let access = &self.body.accesses[access];
        access.object.map(|object| self.body.objects[object].space).or(access.space).unwrap_or(Space::Global)
    }

    fn find_uses(&self) -> Vec<Use> {
        let body = &self.body;
        let mut uses = vec![Use::None; body.insts.len()];
        for block in body.blocks.values() {
            block.exit.condition().into_iter().for_each(|condition| uses[condition.index()] = Use::Plain);
        }
        // Going backwards, only a loop's phis find operands that were already passed.
        let mut passed = Vec::new();
        for (value, inst) in body.insts.iter().rev() {
            if inst.width == 0 {
                uses[value.index()] = Use::Plain;
            }
            let mut next = Some(value).filter(|value| uses[value.index()] != Use::None);
            while let Some(user) = next {
                let passed_on = match body.insts[user].op {
                    Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Shl, ..) => uses[user.index()],
                    Op::Binary(BinaryOp::Provided | BinaryOp::Portable, ..) => uses[user.index()],
                    Op::Binary(..) if body.insts[user].scope != Scope::Launch => Use::Tested,
                    Op::Binary(..) | Op::Unary(..) | Op::Select(..) | Op::Phi(_) => uses[user.index()],
                    _ => Use::Plain,
                };
                body.for_each_operand(user, |operand| {
                    if uses[operand.index()] < passed_on {
                        uses[operand.index()] = passed_on;
                        passed.extend((operand > value).then_some(operand));
                    }
                });
                next = passed.pop();
            }
        }
        uses
    }

    pub fn uses_builtin(&self, wanted: impl Fn(Builtin) -> bool) -> bool {
        self.landmarks.builtins.iter().any(|&(value, builtin)| wanted(builtin) && self.is_used(value))
    }

    /// The objects whose size the kernel asks for.
    pub fn measured_objects(&self) -> &[ObjectId] {
        &self.landmarks.measured
    }

    /// What the kernel reads of its arguments and uniform buffers.
    pub fn inputs(&self) -> &[Value] {
        &self.landmarks.inputs
    }

    /// The barriers, each with its block.
    pub fn barriers(&self) -> impl Iterator<Item = (Value, BlockId)> {
        self.landmarks.barriers.iter().copied()
    }

    /// The barriers that may span more than a subgroup.
    pub fn wide_barriers(&self) -> impl Iterator<Item = (Value, BlockId)> {
        self.barriers().filter(|&(barrier, _)| !matches!(self.body.op(barrier), Op::Barrier(BarrierKind::Subgroup, _)))
    }

    /// The instructions whose operands leave the kernel, each with those.
    pub fn effects(&self) -> impl Iterator<Item = (Value, &[Value])> {
        self.landmarks.effects.iter().map(|&(value, list)| (value, self.body.list(list)))
    }

    /// Where an instruction comes from. The calls that led to it are known for accesses and barriers.
    pub fn site(&self, value: Value) -> Site {
        let position = self.body.insts[value].position;
        match self.body.op(value) {
            Op::Access(access) => self.body.accesses[access].site,
            Op::Barrier(_, frame) => Site { position, frame },
            _ => Site { position, frame: None },
        }
    }
}

/// Rebuilds a body until no more of it can be promoted, folded or unrolled. `cfg` is what its phis follow.
fn settled(mut body: Body, mut cfg: Option<Cfg>) -> Result<(Body, Cfg), Incomplete> {
    let mut promotion = promote::plan(&mut body);
    let mut unrolled = Vec::new();
    for round in 1.. {
        let rebuilt = ssa::rebuild(body, cfg.as_ref(), &promotion, &unrolled).map_err(|_| Incomplete::Irreducible)?;
        body = rebuilt.body;
        let may_go_on = round < MAX_PROMOTION_ROUNDS;
        let may_promote = promotion.left_some || !unrolled.is_empty();
        promotion = if may_promote && may_go_on { promote::plan(&mut body) } else { promote::Promotion::none() };
        let is_settled = promotion.is_empty && !rebuilt.lost_edges;
        unrolled = if is_settled && may_go_on { trips::to_unroll(&body, &rebuilt.cfg) } else { Vec::new() };
        cfg = Some(rebuilt.cfg);
        if is_settled && unrolled.is_empty() {
            break;
        }
    }
    Ok((body, cfg.unwrap_or_default()))
}

fn input_name(body: &Body, interface: &Interface, object: ObjectId, offset: u32) -> String {
    let declared = &body.objects[object];
    let member = || interface.uniform_fields.iter().find(|(owner, field)| *owner == object && field.offset == offset);
    match interface.field(object, offset).or_else(|| member().map(|(_, field)| field)) {
        Some(field) if !field.name.is_empty() => field.name.clone(),
        _ if declared.element.is_some() && offset == 0 => declared.name.clone(),
        _ => format!("{}@{offset}", declared.name),
    }
}
