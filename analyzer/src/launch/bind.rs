//! Fits the values of a launch to the parameters of a kernel.

use std::ops::Range;

use toml::Spanned;

use super::file::Launch;
use super::given::{Buffer, Content, Given};
use super::{Allocation, Bytes, LaunchError, Setting, Target};
use crate::ir::{ObjectKind, Op};
use crate::kernel::{Kernel, Parameter, Platform, Scalar};
use crate::plural::counted;

/// The alignment of the widest type, `double16`.
const LOCAL_ALIGNMENT: u64 = 128;

struct Binder<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch,
    setting: Setting,
    /// The end of the local arguments so far.
    local_end: Option<u64>,
}

impl Setting {
    /// What the binary, the target and a launch state together.
    pub fn of_launch(kernel: &Kernel, target: &Target, launch: &Launch) -> Result<Self, LaunchError> {
        let mut binder = Binder { kernel, launch, setting: Self::of_binary(kernel, target), local_end: None };
        binder.bind_all().map_err(|error| LaunchError {
            notes: vec![format!("the kernel takes:\n{}", describe_parameters(kernel).join("\n"))],
            ..error
        })?;
        let mut setting = binder.setting;

        // Where specialization constants give the workgroup size, stating the size sets them.
        for (side, length) in
            kernel.body.required_size.into_iter().flatten().zip(launch.workgroup.into_iter().flatten())
        {
            if let Op::Spec(spec) = kernel.body.op(side) {
                setting.specs[spec].get_or_insert(length.into());
            }
        }
        setting.workgroup = setting.required_size(kernel).or(launch.workgroup).or(setting.workgroup);
        setting.state_grid(launch, target);
        setting.has_separate_buffers = true;
        if let Some(offset) = &launch.global_offset {
            if kernel.interface.platform != Platform::OpenCl {
                return Err(LaunchError::new("only OpenCL and SYCL kernels have a `global_offset`", offset.span()));
            }
            setting.global_offset = Some(*offset.get_ref());
        }
        Ok(setting)
    }

    fn state_grid(&mut self, launch: &Launch, target: &Target) {
        self.groups = launch.groups;
        self.global = launch.global;
        self.global_offset = Some([0; 3]);
        self.shortfall = Some([0; 3]);
        match (launch.global, self.workgroup) {
            (Some(global), Some(workgroup)) => {
                let sides = workgroup.map(|side| u64::from(side.max(1)));
                self.groups = Some([0, 1, 2].map(|axis| global[axis].div_ceil(sides[axis])));
                self.shortfall =
                    Some([0, 1, 2].map(|axis| ((sides[axis] - global[axis] % sides[axis]) % sides[axis]) as u32));
            }
            _ if target.non_uniform && launch.groups.is_none() => self.shortfall = None,
            _ => {}
        }
    }
}

/// One line for each thing that a launch gives the kernel.
pub fn describe_parameters(kernel: &Kernel) -> Vec<String> {
    let objects = &kernel.body.objects;
    let interface = &kernel.interface;
    let mut lines = Vec::new();
    for parameter in &interface.parameters {
        let name = &objects[parameter.object].name;
        let is_pointer = |offset| {
            objects.values().any(|object| {
                object.kind == ObjectKind::Pointee && kernel.body.op(object.base) == Op::Input(parameter.object, offset)
            })
        };
        let type_of = |field: &crate::kernel::Field| match field.scalar {
            Scalar::Integer(_) if is_pointer(field.offset) => "pointer".to_owned(),
            scalar => scalar.to_string(),
        };
        match &parameter.fields[..] {
            fields if interface.platform == Platform::Vulkan => {
                lines.extend(fields.iter().map(|field| {
                    format!("push constant {}: {}", kernel.input_name(parameter.object, field.offset), type_of(field))
                }));
            }
            [field] if !parameter.is_aggregate => lines.push(format!("{name}: {}", type_of(field))),
            [] => lines.push(format!("{name}: struct of {} bytes", parameter.size)),
            fields => lines.push(format!(
                "{name}: struct of {} bytes ({})",
                parameter.size,
                fields.iter().map(type_of).collect::<Vec<_>>().join(", ")
            )),
        }
    }
    let mut bindings: Vec<_> = objects
        .values()
        .filter_map(|object| {
            if let ObjectKind::Binding { set, binding } = object.kind {
                Some((set, binding, &object.name))
            } else {
                None
            }
        })
        .collect();
    bindings.sort_unstable();
    bindings.dedup_by_key(|&mut (set, binding, _)| (set, binding));
    for (set, binding, name) in bindings {
        lines.push(format!(
            "set {set}, binding {binding}: buffer{}",
            if name.contains(' ') { String::new() } else { format!(" {name}") }
        ));
    }
    lines.extend(interface.specs.values().map(|spec| {
        format!("specialization constant {}: {} {}, by default {}", spec.id, spec.scalar, spec.name, spec.default)
    }));
    if objects.values().any(|object| object.kind == ObjectKind::DynamicShared) {
        lines.push("dynamic shared memory".to_owned());
    }
    lines
}

fn at(span: Range<usize>) -> impl FnOnce(String) -> LaunchError {
    |message| LaunchError::new(message, span)
}

impl Binder<'_> {
    fn bind_all(&mut self) -> Result<(), LaunchError> {
        let kernel = self.kernel;
        let launch = self.launch;
        let is_vulkan = kernel.interface.platform == Platform::Vulkan;
        match (&launch.args, &launch.push) {
            (Some(args), _) if is_vulkan => {
                return Err(LaunchError::new("a Vulkan shader takes `bindings` and `push`, not `args`", args.span()));
            }
            (_, Some(push)) if !is_vulkan => {
                return Err(LaunchError::new("this kernel takes `args`; `push` is for Vulkan", push.span()));
            }
            (Some(args), _) => self.arguments(args)?,
            (_, Some(push)) => self.push_constants(push)?,
            _ => {}
        }
        // An optimiser may have removed a binding or a constant that the host still supplies.
        for (set, binding, given) in &launch.bindings {
            let kind = ObjectKind::Binding { set: *set, binding: *binding };
            let mut objects = kernel.body.objects.iter().filter(|(_, object)| object.kind == kind).peekable();
            match (objects.peek(), given.get_ref()) {
                // What is said of an array of descriptors holds for each of its buffers.
                (Some(_), Given::Buffer(_)) => {
                    let place = self.allocate(given.get_ref()).map_err(at(given.span()))?;
                    objects.for_each(|(object, _)| self.setting.bound[object] = Some(place));
                }
                (_, Given::Buffer(_) | Given::Unknown) => {}
                _ => return Err(LaunchError::new("a binding takes a `buffer`", given.span())),
            }
        }
        for (id, given) in &launch.specs {
            if let Some((key, spec)) = kernel.interface.specs.iter().find(|(_, spec)| spec.id == *id) {
                self.setting.specs[key] = self.scalar(given.get_ref(), Some(spec.scalar)).map_err(at(given.span()))?.0;
            }
        }
        let locals = self.local_end.filter(|_| kernel.interface.platform == Platform::Cuda);
        if let Some(size) = [launch.dynamic_shared, locals].into_iter().flatten().reduce(u64::saturating_add) {
            let allocation =
                self.setting.allocate(Allocation { size: Some(size), local_start: Some(0), ..Allocation::default() });
            for (object, _) in kernel.body.objects.iter().filter(|(_, object)| object.kind == ObjectKind::DynamicShared)
            {
                self.setting.bound[object] = Some((allocation, 0));
            }
        }
        Ok(())
    }

    fn arguments(&mut self, args: &Spanned<Vec<Spanned<Given>>>) -> Result<(), LaunchError> {
        let parameters = &self.kernel.interface.parameters;
        if args.get_ref().len() != parameters.len() {
            let message = format!(
                "the launch gives {}, and the kernel takes {}",
                counted(args.get_ref().len(), "argument"),
                parameters.len()
            );
            return Err(LaunchError::new(message, args.span()));
        }
        for (parameter, given) in parameters.iter().zip(args.get_ref()) {
            let earlier = self.setting.allocations.len();
            self.setting.arguments[parameter.object] =
                self.argument(parameter, given.get_ref()).map_err(at(given.span()))?;
            self.setting.allocations[earlier..]
                .iter_mut()
                .for_each(|allocation| allocation.parameter = Some(parameter.object));
        }
        Ok(())
    }

    fn argument(&mut self, parameter: &Parameter, given: &Given) -> Result<Bytes, String> {
        let mut bytes = Bytes::default();
        let end = match given {
            Given::Unknown => 0,
            _ => self.lay_out(std::slice::from_ref(given), Some(parameter), &mut bytes, 0)?,
        };
        let is_whole = end <= parameter.size && end.next_multiple_of(parameter.alignment.max(1)) >= parameter.size;
        // Typed fields say where a struct ends, and an empty struct has a size of one byte.
        let is_enough = is_whole
            || end == 0
            || end <= parameter.size && parameter.fields.last().is_some_and(|last| end > last.offset);
        if is_enough {
            Ok(bytes)
        } else {
            Err(format!("this value has {end} bytes, and the parameter has {}", parameter.size))
        }
    }

    /// Writes scalars one after the other from `end` on, each at its natural alignment, and returns the new end.
    fn lay_out(
        &mut self,
        values: &[Given],
        parameter: Option<&Parameter>,
        bytes: &mut Bytes,
        mut end: u32,
    ) -> Result<u32, String> {
        for given in values {
            if let Given::Struct(members) = given {
                end = self.lay_out(members, parameter, bytes, end)?;
                continue;
            }
            // The next typed field applies unless bytes of unknown type, and room for this value, come before it.
            let next = parameter.and_then(|parameter| parameter.fields.iter().find(|field| field.offset >= end));
            let field = next.filter(|field| field.offset == end.next_multiple_of(field.scalar.bytes()));
            let (bits, width) = self.scalar(given, field.map(|field| field.scalar))?;
            let size = u32::from(width.div_ceil(8));
            let start = end.next_multiple_of(size);
            match bits {
                Some(bits) => bytes.write_scalar(start, bits, width),
                None => bytes.write(start, (0..size).map(|_| None)),
            }
            end = start + size;
        }
        Ok(end)
    }

    fn push_constants(&mut self, push: &Spanned<Vec<Spanned<Given>>>) -> Result<(), LaunchError> {
        let Some(parameter) = self.kernel.interface.parameters.first() else { return Ok(()) };
        let mut values = Vec::new();
        push.get_ref().iter().for_each(|given| flatten(given.get_ref(), given.span(), &mut values));
        let mut bytes = Bytes::default();
        let mut fields = parameter.fields.iter();
        let wrong_count = || {
            LaunchError::new(
                format!(
                    "the launch gives {}, and the kernel takes {}",
                    counted(values.len(), "push constant"),
                    parameter.fields.len()
                ),
                push.span(),
            )
        };
        for (given, span) in &values {
            let field = fields.next().ok_or_else(wrong_count)?;
            let (bits, width) = self.scalar(given, Some(field.scalar)).map_err(at(span.clone()))?;
            // An address may be declared as two 32-bit halves.
            for _ in 1..width / field.scalar.width().max(8) {
                fields.next().ok_or_else(wrong_count)?;
            }
            bits.into_iter().for_each(|bits| bytes.write_scalar(field.offset % (1 << 16), bits, width));
        }
        self.setting.arguments[parameter.object] = bytes;
        fields.next().map_or(Ok(()), |_| Err(wrong_count()))
    }

    /// The bits of one scalar, if they are known, and their width. `declared` is the type that the binary has there.
    fn scalar(&mut self, given: &Given, declared: Option<Scalar>) -> Result<(Option<u64>, u8), String> {
        let pointer_width = self.kernel.interface.pointer_width;
        let is_local = matches!(declared, Some(Scalar::Pointer { is_workgroup: true, .. }));
        Ok(match *given {
            Given::Unknown => (None, declared.map_or(64, Scalar::width)),
            Given::Typed(scalar, bits) => (Some(bits), scalar.width()),
            Given::Number(number) => {
                let scalar = declared.unwrap_or(number.own_type());
                let bits = number.bits(scalar)?;
                if bits != 0 && matches!(scalar, Scalar::Pointer { .. }) {
                    return Err(
                        "this parameter is a pointer: give `{ buffer = N }`, `{ local = N }`, `{ host = N }` or 0"
                            .to_owned(),
                    );
                }
                (Some(bits), scalar.width())
            }
            Given::Local(size) => {
                let end = self.local_end.unwrap_or(0);
                let start = if self.launch.is_packed { end } else { end.next_multiple_of(LOCAL_ALIGNMENT) };
                self.local_end = Some(
                    start
                        .checked_add(size)
                        .filter(|&end| end < 1 << 40)
                        .ok_or("this is more local memory than any device has")?,
                );
                let index = self.setting.allocate(Allocation {
                    size: Some(size),
                    local_start: Some(start),
                    ..Allocation::default()
                });
                match self.kernel.interface.platform {
                    Platform::Cuda => (Some(start), declared.map_or(32, Scalar::width)),
                    _ if is_local || declared.is_none() => {
                        (Some(self.setting.allocations[index].address), pointer_width)
                    }
                    _ => return Err("this parameter is not a pointer to local memory".to_owned()),
                }
            }
            Given::Buffer(_) | Given::Host(_) if is_local => {
                return Err("this parameter points to local memory: give `{ local = N }`".to_owned());
            }
            Given::Buffer(_) | Given::Host(_) => {
                let (index, offset) = self.allocate(given)?;
                (Some(self.setting.allocations[index].address.wrapping_add(offset)), pointer_width)
            }
            Given::Struct(_) => return Err("a scalar is needed here, not a list".to_owned()),
        })
    }

    /// The index of a new allocation, and the offset in it that the value points to.
    fn allocate(&mut self, given: &Given) -> Result<(usize, u64), String> {
        let mut allocation = Allocation::default();
        let mut start = 0;
        match given {
            Given::Host(size) => {
                allocation.size = Some(*size);
                allocation.is_host = true;
            }
            Given::Buffer(buffer) => {
                allocation.size = Some(buffer.size);
                allocation.content = self.content(buffer)?;
                start = buffer.offset;
            }
            _ => {}
        }
        Ok((self.setting.allocate(allocation), start))
    }

    fn content(&mut self, buffer: &Buffer) -> Result<Bytes, String> {
        let content = match &buffer.content {
            Content::Unknown => Bytes::default(),
            Content::Bytes(bytes) => bytes.clone(),
            Content::Values(values) => {
                let mut bytes = Bytes::padded(Vec::new());
                self.lay_out(values, None, &mut bytes, 0)?;
                bytes.into_shared()
            }
        };
        let length = content.stated_length();
        if length as u64 > buffer.size {
            return Err(format!("the content has {length} bytes, and the buffer only {}", buffer.size));
        }
        Ok(content)
    }
}

fn flatten<'a>(given: &'a Given, span: Range<usize>, values: &mut Vec<(&'a Given, Range<usize>)>) {
    match given {
        Given::Struct(members) => members.iter().for_each(|member| flatten(member, span.clone(), values)),
        _ => values.push((given, span)),
    }
}
