//! A launch with nothing left open: its sizes, its arguments, and where each buffer lies.

use kscan_analyzer::Kernel;
use kscan_analyzer::eval::Fill;
use kscan_analyzer::ir::{ObjectId, ObjectKind, Space};
use kscan_analyzer::kernel::{Parameter, Platform, Scalar};
use kscan_analyzer::launch::{Allocation, Bytes, Launch, Setting};
use kscan_analyzer::prove::Prover;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// For a workgroup's length and for integer arguments, where nothing says.
const GUESSED_COUNT: u32 = 64;
/// For memory whose need has no formula. Too small a guess costs only skipped accesses.
const GUESSED_BUFFER: u64 = 1 << 20;
const GUESSED_LOCAL: u64 = 4 << 10;
const MAX_GUESSED_BUFFER: u64 = 64 << 20;
const MAX_GUESSED_LOCAL: u64 = 32 << 10;
/// Buffers start at multiples of this, with at least this much between them, so that a near miss hits no neighbour.
const SPACING: u64 = 4096;
/// The alignment of the widest type, `double16`.
pub(crate) const LOCAL_ALIGNMENT: u64 = 128;
/// Device memory starts with this many zeros, for descriptors that the kernel declares and never uses.
pub(crate) const SPARE_BYTES: u64 = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub workgroup: [u32; 3],
    /// In invocations. The workgroup need not divide it: that is for the driver to refuse.
    pub global: [u64; 3],
    /// What OpenCL adds to each global id.
    pub global_offset: [u64; 3],
    /// The size that subgroups must have. With none, the device chooses.
    pub subgroup: Option<u32>,
    pub(crate) specs: Vec<Constant>,
    pub(crate) arguments: Vec<Argument>,
    pub(crate) bindings: Vec<Binding>,
    /// One for each allocation of the setting.
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) device_bytes: u64,
    pub(crate) host_bytes: u64,
    /// Of local arguments or dynamic shared memory.
    pub(crate) local_bytes: u64,
    pub(crate) static_local_bytes: u64,
}

/// Each kind is one block, which its buffers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Memory {
    Device,
    Host,
    Local,
}

/// Where the blocks of a run start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Addresses {
    pub device: u64,
    pub host: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Buffer {
    pub memory: Memory,
    pub start: u64,
    pub size: u64,
    pub content: Data,
    pub fill: Fill,
}

/// Bytes, some of which are pointers whose values only the worker learns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Data {
    bytes: Vec<u8>,
    pub pointers: Vec<Pointer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pointer {
    at: usize,
    pub buffer: usize,
    offset: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Argument {
    pub kind: ArgumentKind,
    pub data: Data,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ArgumentKind {
    Value,
    Pointer,
    LocalPointer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub set: u32,
    pub binding: u32,
    /// In the device's block.
    pub start: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Constant {
    pub id: u32,
    pub bits: u64,
    pub bytes: usize,
}

impl Plan {
    /// Guesses what `setting` leaves open, and returns the setting with those guesses.
    pub fn complete(kernel: &Kernel, setting: &Setting) -> Setting {
        let length = kernel.interface.max_invocations.unwrap_or(GUESSED_COUNT);
        let mut setting = setting.with_workgroup(kernel, [length, 1, 1]).with_arguments(kernel, GUESSED_COUNT.into());
        let needs = needed_sizes(kernel, &setting);
        let mut local_end = 0;
        for (id, object) in kernel.body.objects.iter() {
            let is_provided = !matches!(object.kind, ObjectKind::Variable | ObjectKind::Parameter);
            if is_provided && setting.extent(kernel, id).is_none() {
                let (guess, most) = match object.space {
                    Space::Workgroup => (GUESSED_LOCAL, MAX_GUESSED_LOCAL),
                    _ => (GUESSED_BUFFER, MAX_GUESSED_BUFFER),
                };
                let size =
                    needs.get(&id).map_or(guess, |&(needed, is_all)| needed.max(if is_all { 16 } else { guess }));
                setting.set_size(kernel, id, size.min(most));
            }
            if let Some((index, _)) = setting.bound[id].filter(|_| object.kind == ObjectKind::DynamicShared) {
                setting.allocations[index].local_start = Some(0);
            }
        }
        // Guessed local arguments all start at zero, and must not overlap.
        if kernel.interface.platform == Platform::OpenCl {
            for allocation in &mut setting.allocations {
                let Some(start) = &mut allocation.local_start else { continue };
                if *start < local_end {
                    *start = u64::next_multiple_of(local_end, LOCAL_ALIGNMENT);
                }
                local_end = start.saturating_add(*allocation.size.get_or_insert(GUESSED_LOCAL)).min(1 << 48);
            }
        }
        setting
    }

    /// The plan of a [completed](Self::complete) setting. The sizes of `launch` win, even where they cannot work.
    pub fn new(kernel: &Kernel, setting: &Setting, launch: Option<&Launch>, fill: Fill) -> Self {
        let platform = kernel.interface.platform;
        let asked = launch.and_then(|launch| launch.workgroup).filter(|_| platform != Platform::Vulkan);
        let workgroup = asked.or(setting.workgroup).unwrap_or([1; 3]).map(|side| side.max(1));
        let groups = setting.groups.unwrap_or([1; 3]);
        let shortfall = setting.shortfall.unwrap_or([0; 3]);
        let length =
            |axis: usize| groups[axis].saturating_mul(workgroup[axis].into()).saturating_sub(shortfall[axis].into());
        let specs = kernel.interface.specs.iter().map(|(key, spec)| Constant {
            id: spec.id,
            bits: setting.specs[key].unwrap_or(spec.default),
            bytes: if spec.scalar == Scalar::Bool && platform == Platform::Vulkan {
                4
            } else {
                spec.scalar.bytes() as usize
            },
        });
        let is_static = |id: &ObjectId| {
            (kernel.body.objects[*id].space, kernel.body.objects[*id].kind) == (Space::Workgroup, ObjectKind::Variable)
        };
        let statics = kernel.body.objects.keys().filter(is_static).filter_map(|id| setting.extent(kernel, id));
        let mut plan = Self {
            workgroup,
            global: setting.global.unwrap_or([0, 1, 2].map(length)),
            global_offset: setting.global_offset.unwrap_or([0; 3]),
            subgroup: kernel.interface.subgroup_size,
            specs: specs.collect(),
            arguments: kernel.interface.parameters.iter().map(|parameter| argument(setting, parameter)).collect(),
            bindings: Vec::new(),
            buffers: Vec::new(),
            device_bytes: SPARE_BYTES,
            host_bytes: 0,
            local_bytes: 0,
            static_local_bytes: statics.fold(0, |sum, (_, size)| sum.saturating_add(size as u64)),
        };
        let loads_pointers = kernel
            .body
            .accesses
            .values()
            .any(|access| access.object.is_none_or(|object| kernel.is_behind_loaded_pointer(object)));
        for allocation in &setting.allocations {
            let may_hold_pointers = loads_pointers || !kernel.interface.uniform_fields.is_empty();
            let length = allocation.content.stated_length();
            plan.add_buffer(
                allocation,
                Data::new(setting, &allocation.content, length, fill, |_| may_hold_pointers),
                fill,
            );
        }
        for (id, object) in kernel.body.objects.iter() {
            if let (ObjectKind::Binding { set, binding }, Some((index, offset))) = (object.kind, setting.bound[id]) {
                let Buffer { start, size, .. } = plan.buffers[index];
                let start = start.saturating_add(offset);
                let size = size.saturating_sub(offset);
                plan.bindings.push(Binding { set, binding, start, size });
            }
        }
        plan
    }

    fn add_buffer(&mut self, allocation: &Allocation, content: Data, fill: Fill) {
        let size = allocation.size.unwrap_or(SPACING);
        let (memory, start) = if let Some(start) = allocation.local_start {
            self.local_bytes = self.local_bytes.max(start.saturating_add(size));
            (Memory::Local, start)
        } else {
            let (memory, end) = match allocation.is_host {
                true => (Memory::Host, &mut self.host_bytes),
                false => (Memory::Device, &mut self.device_bytes),
            };
            let start = *end;
            // The sum stays far from wrapping, and no device has this much.
            let room = size.max(content.len() as u64).min(1 << 56).next_multiple_of(SPACING) + SPACING;
            *end = (start + room).min(1 << 60);
            (memory, start)
        };
        let fill = if allocation.content.rest.is_some() { Fill::Word(0) } else { fill };
        self.buffers.push(Buffer { memory, start, size, content, fill });
    }

    pub(crate) fn groups(&self) -> [u64; 3] {
        [0, 1, 2].map(|axis| self.global[axis].div_ceil(self.workgroup[axis].into()))
    }

    pub(crate) fn is_ragged(&self) -> bool {
        (0..3).any(|axis| !self.global[axis].is_multiple_of(self.workgroup[axis].into()))
    }

    pub(crate) fn invocations_in_group(&self) -> u64 {
        self.workgroup.iter().fold(1, |product, &side| product.saturating_mul(side.into()))
    }

    pub(crate) fn invocations(&self) -> u64 {
        self.groups().into_iter().fold(self.invocations_in_group(), u64::saturating_mul)
    }

    /// The buffer that an argument points to.
    pub(crate) fn pointee(&self, argument: &Argument) -> Option<&Buffer> {
        argument.data.pointers.first().map(|pointer| &self.buffers[pointer.buffer])
    }
}

/// For each object, the furthest end among its accesses, and whether every one of them had a formula.
fn needed_sizes(kernel: &Kernel, setting: &Setting) -> FxHashMap<ObjectId, (u64, bool)> {
    let mut prover = Prover::new(kernel, setting);
    let mut needs = FxHashMap::default();
    for (id, access) in kernel.body.accesses.iter() {
        let Some(object) = access.object.filter(|&object| setting.extent(kernel, object).is_none()) else { continue };
        let end = prover.end_of(id).and_then(|end| prover.model.evaluate(end, setting));
        let (needed, is_all) = needs.entry(object).or_insert((0, true));
        *needed = end.map_or(0, |end| end.clamp(0, u64::MAX.into()) as u64).max(*needed);
        *is_all &= end.is_some();
    }
    needs
}

fn argument(setting: &Setting, parameter: &Parameter) -> Argument {
    let kind = match parameter.fields.first().filter(|_| !parameter.is_aggregate).map(|field| field.scalar) {
        Some(Scalar::Pointer { is_workgroup: true, .. }) => ArgumentKind::LocalPointer,
        Some(Scalar::Pointer { .. }) => ArgumentKind::Pointer,
        _ => ArgumentKind::Value,
    };
    let may_be_pointer = |at: usize| {
        !parameter.fields.iter().any(|field| field.offset as usize == at && matches!(field.scalar, Scalar::Float(_)))
    };
    // No device takes a parameter this large, and the check of the limits says so.
    let length = parameter.size.min(1 << 20) as usize;
    Argument {
        kind,
        data: Data::new(setting, &setting.arguments[parameter.object], length, Fill::Word(0), may_be_pointer),
    }
}

impl Data {
    fn new(
        setting: &Setting,
        stated: &Bytes,
        length: usize,
        fill: Fill,
        may_be_pointer: impl Fn(usize) -> bool,
    ) -> Self {
        let bytes = (0..length)
            .map(|at| stated.byte(at as u64).unwrap_or(fill.word(at as u64 / 4, 0).unwrap_or(0).to_le_bytes()[at % 4]))
            .collect();
        let pointers = (0..length.saturating_sub(7)).step_by(8).filter(|&at| may_be_pointer(at)).filter_map(|at| {
            let (buffer, offset) = setting.allocation_at(stated.read(at as u64, 64)?)?;
            let offset = u64::try_from(offset).ok()?;
            (offset <= setting.allocations[buffer].size.unwrap_or(0)).then_some(Pointer { at, buffer, offset })
        });
        Self { bytes, pointers: pointers.collect() }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The bytes, with real addresses in them.
    pub fn resolve(&self, plan: &Plan, addresses: Addresses) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for pointer in &self.pointers {
            let buffer = &plan.buffers[pointer.buffer];
            let address = addresses.of(buffer.memory) + buffer.start + pointer.offset;
            bytes[pointer.at..][..8].copy_from_slice(&address.to_le_bytes());
        }
        bytes
    }
}

impl Addresses {
    pub(crate) fn of(self, memory: Memory) -> u64 {
        match memory {
            Memory::Device => self.device,
            Memory::Host => self.host,
            Memory::Local => 0,
        }
    }
}
