//! What an entry point takes from its host: sizes, specialization constants and parameters.

use spirv::{Decoration, ExecutionMode, ExecutionModel, FunctionParameterAttribute, Op as SpvOp, StorageClass};

use super::{Lowerer, Slot};
use crate::ir::arithmetic::mask;
use crate::ir::{Object, ObjectId, ObjectKind, Op, Space, UnaryOp};
use crate::kernel::{Field, Parameter, Scalar, Spec, Stage};
use crate::spirv::words::Instruction;
use crate::spirv::{Layout, Type, literal};

/// The scalars of a parameter after this many have no name and no type.
const MAX_FIELDS: usize = 1024;

pub(super) fn default_value(spec_constant: Instruction) -> u64 {
    if spec_constant.is(SpvOp::SpecConstantTrue) { 1 } else { literal(spec_constant) }
}

impl Lowerer<'_> {
    /// Fills in the interface, and returns the arguments of the entry point's function.
    pub(super) fn declare_interface(&mut self, entry_point: Instruction) -> Vec<Slot> {
        use ExecutionModel::*;
        let module = self.module;
        let function = entry_point.word(1);
        self.builder.site.position = entry_point.position;
        let model = ExecutionModel::from_u32(entry_point.word(0));
        self.interface.has_workgroup = matches!(model, Some(GLCompute | Kernel | TaskNV | MeshNV | TaskEXT | MeshEXT));
        self.interface.stage = match model {
            Some(MeshEXT) => Stage::Mesh { vertices: 0, primitives: 0 },
            Some(TaskEXT) => Stage::Task,
            _ => Stage::Other,
        };
        self.declare_specs();

        let mut size = None;
        for mode in module
            .execution_modes
            .iter()
            .map(|&position| module.instruction(position))
            .filter(|mode| mode.word(0) == function)
        {
            let sides = [2, 3, 4].map(|index| mode.word(index));
            match ExecutionMode::from_u32(mode.word(1)) {
                Some(ExecutionMode::LocalSize) => size = Some(sides.map(|side| self.builder.constant(side.into(), 32))),
                Some(ExecutionMode::LocalSizeId) => size = Some(sides.map(|side| self.scalar(side))),
                Some(ExecutionMode::SubgroupSize) => {
                    self.interface.subgroup_size = Some(sides[0]).filter(|&size| size > 0)
                }
                Some(
                    ExecutionMode::RoundingModeRTZ
                    | ExecutionMode::RoundingModeRTPINTEL
                    | ExecutionMode::RoundingModeRTNINTEL
                    | ExecutionMode::DenormFlushToZero,
                ) => self.builder.altered_floats.push(mode.word(2) as u8),
                Some(ExecutionMode::OutputVertices) if let Stage::Mesh { vertices, .. } = &mut self.interface.stage => {
                    *vertices = mode.word(2)
                }
                Some(ExecutionMode::OutputPrimitivesEXT)
                    if let Stage::Mesh { primitives, .. } = &mut self.interface.stage =>
                {
                    *primitives = mode.word(2)
                }
                Some(ExecutionMode::MaxWorkgroupSizeINTEL) => {
                    self.interface.max_invocations = sides.into_iter().try_fold(1, u32::checked_mul);
                }
                _ => {}
            }
        }
        if let Some(constant) = module.workgroup_size.filter(|&id| !module.definition(id).is(SpvOp::Variable)) {
            size = Some([0, 1, 2].map(|axis| self.component(constant, axis)));
        }
        self.builder.body.required_size = size.map(|size| size.map(|side| self.builder.resize(side, 32, false)));

        // The host supplies these even where the code never reads them.
        for &id in entry_point.words_from(entry_point.string(2).1) {
            let variable = module.definition(id);
            match StorageClass::from_u32(variable.word(2)) {
                Some(StorageClass::PushConstant) => _ = self.slot(id),
                Some(StorageClass::TaskPayloadWorkgroupEXT) => {
                    self.interface.payload_bytes = module.size(self.variable_contents(variable).0).unwrap_or(0)
                }
                _ => {}
            }
        }
        let parameters = module.function_body(function).take_while(|inst| !inst.is(SpvOp::Label));
        let parameters = parameters.filter(|inst| inst.is(SpvOp::FunctionParameter));
        parameters.enumerate().map(|(index, parameter)| self.parameter(index, parameter)).collect()
    }

    fn declare_specs(&mut self) {
        let module = self.module;
        let mut by_id = rustc_hash::FxHashMap::default();
        for &constant in &module.spec_constants {
            let inst = module.definition(constant);
            let (Some(id), Some(scalar)) =
                (module.decoration(constant, Decoration::SpecId), self.scalar_type(inst.word(0)))
            else {
                continue;
            };
            let default = default_value(inst) & mask(scalar.width());
            let new = || self.interface.specs.push(Spec { id, name: format!("spec {id}"), scalar, default });
            let key = *by_id.entry(id).or_insert_with(new);
            let spec = &mut self.interface.specs[key];
            // A workgroup size of 1 is a placeholder, and a twin with the same id has the real default.
            if spec.default == 1 {
                spec.default = default;
            }
            if let Some(name) = module.name(constant) {
                spec.name = name;
            }
        }
    }

    fn scalar_type(&self, type_id: u32) -> Option<Scalar> {
        Some(match self.module.type_(type_id) {
            Type::Bool => Scalar::Bool,
            Type::Integer(width) => Scalar::Integer(width),
            Type::Float(width) => Scalar::Float(width),
            Type::Pointer { class, .. } => Scalar::Pointer {
                width: self.module.pointer_width,
                is_workgroup: class == Some(StorageClass::Workgroup),
            },
            _ => return None,
        })
    }

    fn parameter(&mut self, index: usize, inst: Instruction) -> Slot {
        let module = self.module;
        let type_id = inst.word(0);
        let id = inst.word(1);
        self.builder.site.position = inst.position;
        let name = module.name(id).unwrap_or_else(|| format!("argument {index}"));
        let by_value = FunctionParameterAttribute::ByVal as u32;
        match module.type_(type_id) {
            Type::Pointer { pointee, .. }
                if module.decorated(id, Decoration::FuncParamAttr).any(|inst| inst.word(2) == by_value) =>
            {
                let object = self.aggregate_parameter(name, pointee, Layout::default());
                self.define(id, &[self.builder.body.objects[object].base]);
            }
            _ => {
                let object = self.aggregate_parameter(name, type_id, Layout::default());
                let declared = &mut self.builder.body.objects[object];
                declared.is_uniform = true;
                if module.leaves(type_id) == 1
                    && module.elements(type_id).is_none()
                    && !matches!(module.type_(type_id), Type::Struct(_))
                {
                    declared.element = module.size(type_id).map(|size| size as u32);
                    self.interface.parameters[index].is_aggregate = false;
                }
                let mut values = super::Leaves::new();
                module.for_each_leaf(type_id, Layout::default(), 0, &mut |leaf, offset| {
                    let width = module.leaf_width(leaf);
                    let input = self.builder.leaf(Op::Input(object, offset as u32), width);
                    let is_pointer = matches!(module.type_(leaf), Type::Pointer { .. });
                    values.push(if is_pointer { self.builder.unary(UnaryOp::AsPointer, input, width) } else { input });
                });
                self.define(id, &values);
            }
        }
        self.slot(id)
    }

    /// Adds a parameter that holds a value of a type.
    pub(super) fn aggregate_parameter(&mut self, name: String, type_id: u32, layout: Layout) -> ObjectId {
        let module = self.module;
        let size = if layout.is_explicit { self.extent(type_id, layout) } else { self.natural_size(type_id) };
        let alignment = module.alignment(type_id);
        let fields = self.fields(type_id, layout, Some(name.as_str()).filter(|_| !layout.is_explicit));
        let position = Some(self.builder.site.position);
        let object = Object {
            size,
            alignment: Some(alignment),
            position,
            ..Object::new(name, Space::Argument, ObjectKind::Parameter)
        };
        let object = self.builder.object(object, module.pointer_width);
        let size = size.and_then(|size| self.builder.body.constant(size)).map_or(0, |size| size as u32);
        self.interface.parameters.push(Parameter {
            object,
            size,
            alignment,
            is_aggregate: true,
            fields: fields.into(),
        });
        object
    }

    /// The scalars of a type, named by the way to them from `root`. One whose way has no names gets none.
    pub(super) fn fields(&self, type_id: u32, layout: Layout, root: Option<&str>) -> Vec<Field> {
        let mut fields = Vec::new();
        self.add_fields(
            type_id,
            layout,
            0,
            Some(root.unwrap_or_default().to_owned()),
            &mut fields,
            &mut (4 * MAX_FIELDS),
        );
        fields
    }

    fn add_fields(
        &self,
        type_id: u32,
        layout: Layout,
        offset: u64,
        name: Option<String>,
        fields: &mut Vec<Field>,
        budget: &mut usize,
    ) {
        let module = self.module;
        if fields.len() >= MAX_FIELDS || *budget == 0 {
            return;
        }
        *budget -= 1;
        if let Some(scalar) = self.scalar_type(type_id) {
            let pointee = match module.type_(type_id) {
                Type::Pointer { pointee, .. } if matches!(module.type_(pointee), Type::Struct(_)) => {
                    module.name(pointee)
                }
                _ => None,
            };
            fields.push(Field { name: name.unwrap_or_default(), offset: offset as u32, scalar, pointee });
        } else if let Type::Struct(members) = module.type_(type_id) {
            for (index, &member) in members.iter().enumerate() {
                let (Some(start), layout) = module.member_offset(type_id, index, layout) else { return };
                let name = name.as_ref().and_then(|outer| match module.member_name(type_id, index as u32) {
                    Some(member) if outer.is_empty() => Some(member),
                    Some(member) => Some(format!("{outer}.{member}")),
                    None => (members.len() == 1).then(|| outer.clone()),
                });
                self.add_fields(member, layout, offset.wrapping_add(start), name, fields, budget);
            }
        } else if let Some((element, Some(count))) = module.elements(type_id) {
            // In a C++ struct, an array of bytes is padding or storage of unknown type.
            if module.is_kernel
                && module.type_(element) == Type::Integer(8)
                && matches!(module.type_(type_id), Type::Array { .. })
            {
                return;
            }
            let stride = module.element_stride(type_id, layout).unwrap_or(0);
            for index in 0..count.min(MAX_FIELDS as u64) {
                let name = name
                    .as_ref()
                    .filter(|outer| !outer.is_empty())
                    .map(|outer| if count == 1 { outer.clone() } else { format!("{outer}[{index}]") });
                self.add_fields(element, layout, offset.wrapping_add(index * stride), name, fields, budget);
            }
        }
    }
}
