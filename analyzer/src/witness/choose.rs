//! Chooses what a setting leaves open, so that a kernel can be run.

use crate::ir::arithmetic::mask;
use crate::ir::{ObjectId, ObjectKind, Op, Space, Value};
use crate::kernel::{Kernel, Scalar};
use crate::launch::{Allocation, Setting};

/// The subgroup size of most devices.
const USUAL_SUBGROUP: u32 = 32;
/// Inputs past this offset in their argument or buffer are left unknown.
const MAX_CHOSEN_OFFSET: u32 = 1 << 16;

impl Setting {
    /// With the specialization constants at their defaults, where they are not stated.
    pub fn with_defaults(&self, kernel: &Kernel) -> Self {
        self.clone().defaulted(kernel)
    }

    fn defaulted(mut self, kernel: &Kernel) -> Self {
        // From the last, so that the map grows once.
        for (key, spec) in kernel.interface.specs.iter().rev() {
            self.specs[key].get_or_insert(spec.default);
        }
        self.workgroup = self.workgroup.or(self.required_size(kernel));
        self.subgroup.get_or_insert(USUAL_SUBGROUP);
        self.global_offset.get_or_insert([0; 3]);
        self.shortfall.get_or_insert([0; 3]);
        self
    }

    /// With a workgroup size, as far as the binary lets the host choose it, and with the defaults.
    pub fn with_workgroup(&self, kernel: &Kernel, size: [u32; 3]) -> Self {
        let mut setting = self.clone();
        for (side, length) in kernel.body.required_size.into_iter().flatten().zip(size) {
            if let Op::Spec(spec) = kernel.body.op(side) {
                setting.specs[spec].get_or_insert(length.into());
            }
        }
        let mut setting = setting.defaulted(kernel);
        setting.workgroup.get_or_insert(size);
        setting
    }

    /// With one workgroup, a buffer for each pointer, and `integer` for each integer argument, where none is stated.
    pub fn with_arguments(&self, kernel: &Kernel, integer: u64) -> Self {
        let mut setting = self.clone();
        let body = &kernel.body;
        setting.groups.get_or_insert([1; 3]);
        setting.arguments.resize(body.objects.len());
        let mut inputs = kernel.inputs().to_vec();
        // A narrow input may be part of a wide one.
        inputs.sort_by_key(|&input| std::cmp::Reverse(body.width(input)));
        for input in inputs {
            let (Op::Input(object, offset), None) = (body.op(input), setting.leaf(kernel, input)) else { continue };
            let declared = kernel.interface.field(object, offset).map(|field| field.scalar);
            let bits = match (kernel.origin(input), declared, body.width(input)) {
                (Some(pointee), ..) => {
                    let local_start = (body.objects[pointee].space == Space::Workgroup).then_some(0);
                    let index =
                        setting.allocate(Allocation { local_start, parameter: Some(object), ..Allocation::default() });
                    setting.allocations[index].address
                }
                (_, Some(Scalar::Float(32)), _) => 1_f32.to_bits().into(),
                (_, Some(Scalar::Float(64)), _) => 1_f64.to_bits(),
                (_, Some(Scalar::Pointer { .. }), _) => {
                    let index = setting.allocate(Allocation { parameter: Some(object), ..Allocation::default() });
                    setting.allocations[index].address
                }
                (_, _, width) if integer > mask(width) / 2 => 1,
                _ => integer,
            };
            setting.set_input(kernel, input, bits);
        }
        setting
    }

    /// Gives an argument or a specialization constant a value.
    pub fn set_input(&mut self, kernel: &Kernel, input: Value, bits: u64) {
        match kernel.body.op(input) {
            Op::Input(object, offset) => self.set_bytes(object, offset, bits, kernel.body.width(input)),
            Op::Spec(spec) => self.specs[spec] = Some(bits),
            _ => {}
        }
    }

    /// Gives a scalar in an argument or a uniform buffer a value.
    pub fn set_bytes(&mut self, object: ObjectId, offset: u32, bits: u64, width: u8) {
        let (bytes, start) = match self.bound[object] {
            Some((index, start)) => (&mut self.allocations[index].content, start),
            None => (&mut self.arguments[object], 0),
        };
        if let Ok(offset @ ..MAX_CHOSEN_OFFSET) = u32::try_from(start + u64::from(offset)) {
            bytes.write_scalar(offset, bits, width);
        }
    }

    /// Gives the memory behind a binding, a pointer or dynamic shared memory a size.
    pub fn set_size(&mut self, kernel: &Kernel, object: ObjectId, size: u64) {
        let declared = &kernel.body.objects[object];
        let place = match declared.kind {
            ObjectKind::Pointee => self
                .value(kernel, declared.base)
                .and_then(|address| self.allocation_at(address))
                .map(|(index, offset)| (index, offset as u64)),
            _ => Some(self.bound[object].unwrap_or_else(|| {
                let content = std::mem::take(&mut self.arguments[object]);
                let bound = (self.allocate(Allocation { content, ..Allocation::default() }), 0);
                *self.bound[object].insert(bound)
            })),
        };
        if let Some((index, offset)) = place {
            self.allocations[index].size = Some(size.saturating_add(offset));
        }
    }
}
