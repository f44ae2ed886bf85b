//! The parts of a run that nobody stated, and those of them that a fault needs.

use kscan_analyzer::eval::Fill;
use kscan_analyzer::ir::arithmetic::signed;
use kscan_analyzer::ir::{AccessId, Builtin, ObjectId, ObjectKind, Op, Space, Value};
use kscan_analyzer::kernel::{Platform, Scalar};
use kscan_analyzer::launch::{Launch, Setting};
use kscan_analyzer::{Kernel, Module};
use kscan_rules::wording::{self, counted};
use kscan_rules::{Rule, Witness};

use crate::reliance::Reliance;
use crate::{Device, Plan, module_uses};

/// A run, beside what was stated of it.
pub(crate) struct Guesses<'a> {
    pub module: &'a Module<'a>,
    pub kernel: &'a Kernel,
    pub device: &'a Device,
    pub launch: Option<&'a Launch>,
    pub stated: Setting,
    /// With the witness's choices.
    pub chosen: &'a Setting,
    /// With the runner's as well.
    pub complete: &'a Setting,
    pub fill: Fill,
    pub plan: &'a Plan,
}

/// A guess without which a fault might not happen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Condition {
    pub about: About,
    /// Reads on from "happens if".
    pub text: String,
}

/// In the order in which conditions are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum About {
    Workgroup,
    Grid,
    /// The device chose this one, and the runner all others.
    Subgroup,
    Value,
    Placement,
    Content,
}

impl Guesses<'_> {
    /// Every guess in the launch, in words.
    pub fn all(&self) -> Option<String> {
        let kernel = self.kernel;
        let mut parts = Vec::new();
        if !self.has_workgroup() {
            parts.push(format!("workgroups of {}", wording::size(self.plan.workgroup)));
        }
        if !self.has_grid() {
            parts.push(format!("a grid of {} workgroups", wording::size(self.plan.groups())));
        }
        let used = kernel.body.insts.keys().filter(|&value| kernel.is_used(value));
        for (name, scalar, bits) in used.filter_map(|value| self.input(value)) {
            if !matches!(scalar, Some(Scalar::Float(_))) {
                parts.push(format!("`{name}` = {bits}"));
            }
        }
        let mut has_ample_buffers = false;
        for id in kernel.body.objects.keys().filter(|&id| !self.has_size(id)) {
            let name = wording::name(kernel, Some(id));
            match (self.chosen.allocation_of(kernel, id), self.chosen.extent(kernel, id)) {
                (Some((allocation, _)), _) if allocation.is_host => parts.push(format!("{name} in host memory")),
                (_, Some((_, size))) => parts.push(format!("{name} of {}", counted(size, "byte"))),
                _ => has_ample_buffers |= self.complete.extent(kernel, id).is_some(),
            }
        }
        parts.dedup();
        parts.extend(has_ample_buffers.then(|| "buffers of the sizes that the kernel seems to need".to_owned()));
        (!parts.is_empty()).then(|| parts.join(", "))
    }

    /// The guesses that a fault of `rule` relies on. `invocation` is the lowest that made it, where that is known.
    pub fn needed(&self, rule: Rule, reliance: &Reliance, invocation: Option<&Witness>) -> Vec<Condition> {
        let mut conditions = Vec::new();
        // Every launch has a first workgroup, and every workgroup a first invocation.
        if let Some(invocation) = invocation {
            let is_first = invocation.local_id == [0; 3] && invocation.other_local_id.is_none();
            conditions.extend(self.workgroup().filter(|_| !is_first));
            conditions.extend(self.grid().filter(|_| invocation.group_id != [0; 3]));
        }
        for &value in &reliance.values {
            self.add_needs_of(value, invocation.is_some(), &mut conditions);
        }
        conditions.extend(reliance.placed.iter().filter_map(|&access| self.placement(rule, access)));
        conditions.sort();
        conditions.dedup();
        conditions
    }

    fn add_needs_of(&self, value: Value, is_invocation_known: bool, conditions: &mut Vec<Condition>) {
        let body = &self.kernel.body;
        match body.op(value) {
            op if module_uses::is_about_subgroups(op) => {
                conditions.extend(self.subgroup());
                conditions.extend(self.workgroup().filter(|_| op != Op::Builtin(Builtin::SubgroupSize)));
            }
            Op::Builtin(Builtin::LocalId(_)) if is_invocation_known => {}
            Op::Builtin(Builtin::GroupId(_) | Builtin::GlobalOffset(_)) => {}
            Op::Builtin(Builtin::GroupCount(_) | Builtin::GlobalSize(_)) => conditions.extend(self.grid()),
            Op::Builtin(_) => conditions.extend(self.workgroup()),
            Op::Spec(_) if body.required_size.is_some_and(|sides| sides.contains(&value)) => {
                conditions.extend(self.workgroup());
            }
            Op::Input(..) | Op::Spec(_) => conditions.extend(self.value(value)),
            Op::SizeOf(object) => conditions.extend(self.size(object)),
            Op::Access(access) => {
                conditions.extend(self.content(access));
                // What others may have written depends on how many there are.
                let space = self.kernel.space(access);
                let is_written = body.accesses[access].object.is_none_or(|object| self.kernel.is_written(object));
                if is_written && matches!(space, Space::Workgroup | Space::Global) {
                    conditions.extend(self.workgroup());
                    conditions.extend(self.grid().filter(|_| space == Space::Global));
                }
            }
            Op::Foreign(sources)
                if !body.list(sources).iter().any(|&source| matches!(body.op(source), Op::Access(_))) =>
            {
                if module_uses::group_operations(self.module) {
                    conditions.extend(self.subgroup().into_iter().chain(self.workgroup()));
                }
                let images =
                    Condition { about: About::Content, text: "the images are as the runner makes them".to_owned() };
                if !conditions.contains(&images) && module_uses::images(self.module) {
                    conditions.push(images);
                }
            }
            _ => {}
        }
    }

    fn has_workgroup(&self) -> bool {
        self.stated.workgroup.or(self.launch.and_then(|launch| launch.workgroup)).is_some()
    }

    fn has_grid(&self) -> bool {
        self.stated.groups.or(self.stated.global).is_some()
    }

    fn has_size(&self, object: ObjectId) -> bool {
        self.kernel.body.objects[object].size.is_some() || self.stated.extent(self.kernel, object).is_some()
    }

    fn workgroup(&self) -> Option<Condition> {
        let text = format!("the workgroup is {}", wording::size(self.plan.workgroup));
        (!self.has_workgroup()).then_some(Condition { about: About::Workgroup, text })
    }

    fn grid(&self) -> Option<Condition> {
        let text = format!("the grid is {} workgroups", wording::size(self.plan.groups()));
        (!self.has_grid()).then_some(Condition { about: About::Grid, text })
    }

    fn subgroup(&self) -> Option<Condition> {
        if self.stated.subgroup.is_some() || self.kernel.interface.platform == Platform::Cuda {
            return None;
        }
        let text = match self.device.target.subgroup {
            Some(size) => format!("the subgroup size is {size}"),
            None => "the subgroup size is this device's".to_owned(),
        };
        Some(Condition { about: About::Subgroup, text })
    }

    /// The name, the type and the guessed bits of an argument or a constant that is neither stated nor a pointer.
    fn input(&self, value: Value) -> Option<(String, Option<Scalar>, u64)> {
        let kernel = self.kernel;
        let (name, scalar) = match kernel.body.op(value) {
            Op::Input(object, offset) if kernel.origin(value).is_none() => {
                (kernel.input_name(object, offset), kernel.interface.field(object, offset).map(|field| field.scalar))
            }
            Op::Spec(spec) => (kernel.interface.specs[spec].name.clone(), Some(kernel.interface.specs[spec].scalar)),
            _ => return None,
        };
        let bits = self.complete.leaf(kernel, value).filter(|_| self.stated.leaf(kernel, value).is_none())?;
        Some((name, scalar, bits))
    }

    fn value(&self, value: Value) -> Option<Condition> {
        let (name, scalar, bits) = self.input(value)?;
        let shown = match scalar {
            _ if self.complete.allocation_at(bits).is_some() => "not null".to_owned(),
            Some(Scalar::Bool) => (bits != 0).to_string(),
            Some(Scalar::Float(32)) => format!("{:?}", f32::from_bits(bits as u32)),
            Some(Scalar::Float(64)) => format!("{:?}", f64::from_bits(bits)),
            Some(Scalar::Float(_)) => format!("{bits:#x}"),
            _ => signed(bits, self.kernel.body.width(value).max(32)).to_string(),
        };
        Some(Condition { about: About::Value, text: format!("`{name}` is {shown}") })
    }

    fn size(&self, object: ObjectId) -> Option<Condition> {
        let (_, size) = self.complete.extent(self.kernel, object).filter(|_| !self.has_size(object))?;
        let text = format!("{} has {}", wording::name(self.kernel, Some(object)), counted(size, "byte"));
        Some(Condition { about: About::Placement, text })
    }

    /// What a fault of `rule` needs of the memory that its access goes to.
    fn placement(&self, rule: Rule, access: AccessId) -> Option<Condition> {
        let kernel = self.kernel;
        let object = kernel.body.accesses[access].object?;
        if !matches!(rule, Rule::HostPointer | Rule::MisalignedWorkgroup | Rule::MisalignedAccess) {
            return self.size(object);
        }
        let (allocation, _) = self.complete.allocation_of(kernel, object)?;
        let stated = self.stated.allocation_of(kernel, object).map(|(stated, _)| stated);
        let name = wording::name(kernel, Some(object));
        let text = match allocation.local_start {
            _ if allocation.is_host && !stated.is_some_and(|stated| stated.is_host) => {
                format!("{name} is in host memory")
            }
            Some(start @ 1..) if stated.is_none() => format!("{name} starts at byte {start} of workgroup memory"),
            _ => return None,
        };
        Some(Condition { about: About::Placement, text })
    }

    /// What the host put where an access reads, if nobody said.
    fn content(&self, access: AccessId) -> Option<Condition> {
        let kernel = self.kernel;
        let object = kernel.body.accesses[access].object;
        let is_stated = match object.filter(|&object| !kernel.is_behind_loaded_pointer(object)) {
            _ if matches!(kernel.space(access), Space::Workgroup | Space::Private) => true,
            Some(object) => match kernel.body.objects[object].kind {
                ObjectKind::Variable => true,
                ObjectKind::Parameter => !self.stated.arguments[object].is_unknown(),
                _ => self.stated.allocation_of(kernel, object).is_some_and(|(stated, _)| stated.content.rest.is_some()),
            },
            // It may read any buffer.
            None => {
                let mut buffers = self.complete.allocations.iter().filter(|buffer| buffer.local_start.is_none());
                buffers.all(|buffer| buffer.content.rest.is_some())
            }
        };
        let data =
            if matches!(self.fill, Fill::Word(0) | Fill::Unknown) { "zeros" } else { "the data that kscan made up" };
        let text = format!("{} holds {data}", wording::name(kernel, object));
        (!is_stated).then_some(Condition { about: About::Content, text })
    }
}

/// `happens if the workgroup is 256x1x1 and ...`
pub(crate) fn happens_if(conditions: &[String]) -> String {
    /// A kernel can have dozens of arguments, and all are listed on another line.
    const MAX_SHOWN: usize = 6;
    let mut parts = conditions.to_vec();
    if parts.len() > MAX_SHOWN {
        parts.truncate(MAX_SHOWN - 1);
        parts.push(format!("{} more guesses hold", conditions.len() - parts.len()));
    }
    match parts.split_last() {
        Some((last, others @ [_, ..])) => format!("happens if {} and {last}", others.join(", ")),
        _ => format!("happens if {}", parts.concat()),
    }
}
