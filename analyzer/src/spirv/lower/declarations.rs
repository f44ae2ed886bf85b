//! Constants and variables. Those of the module are lowered when the kernel first uses them.

use spirv::{Decoration, Op as SpvOp, StorageClass};

use super::Lowerer;
use super::pointers::Path;
use crate::ir::{BinaryOp, Object, ObjectId, ObjectKind, Op, RuntimeArray, Scope, Space, Value};
use crate::spirv::words::Instruction;
use crate::spirv::{Type, literal};

/// Longer chains of constants that are defined by others give an unknown value.
const MAX_DECLARATION_DEPTH: u32 = 200;
/// No device binds a buffer at an offset that misaligns a scalar.
const BINDING_ALIGNMENT: u32 = 16;

/// What makes several variables one object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Sharing {
    Binding(u32, u32),
    PushConstants,
    WorkgroupBlocks,
}

impl Lowerer<'_> {
    /// Gives a value to an id that has none yet.
    #[cold]
    pub(super) fn declare(&mut self, id: u32) {
        let inst = self.module.definition(id);
        let user = std::mem::replace(&mut self.builder.site.position, inst.position);
        self.declaration_depth += 1;
        match inst.op().filter(|_| self.declaration_depth < MAX_DECLARATION_DEPTH) {
            Some(SpvOp::Constant) if self.module.scalar_width(inst.word(0)).is_some() => {
                self.define_each(inst, |this, _, width| this.builder.constant(literal(inst), width))
            }
            Some(SpvOp::ConstantTrue) => self.define_each(inst, |this, _, width| this.builder.constant(1, width)),
            Some(SpvOp::ConstantFalse | SpvOp::ConstantNull) => {
                self.define_each(inst, |this, _, width| this.builder.constant(0, width))
            }
            Some(SpvOp::SpecConstant | SpvOp::SpecConstantTrue | SpvOp::SpecConstantFalse) => self.spec_constant(inst),
            Some(SpvOp::ConstantComposite | SpvOp::SpecConstantComposite) => {
                self.cut_cycle(inst);
                self.construct(inst);
            }
            Some(SpvOp::ConstantCompositeReplicateEXT | SpvOp::SpecConstantCompositeReplicateEXT) => {
                self.cut_cycle(inst);
                let part = self.values(inst.word(2));
                self.define_each(inst, |this, index, width| {
                    part.get(index % part.len().max(1)).copied().unwrap_or_else(|| this.undefined(width))
                });
            }
            Some(SpvOp::SpecConstantOp) => {
                self.cut_cycle(inst);
                let operands = [&[inst.word(0), inst.word(1)], inst.words_from(3)].concat();
                self.instruction(Instruction { opcode: inst.word(2) as u16, operands: &operands, ..inst });
            }
            Some(SpvOp::Variable | SpvOp::UntypedVariableKHR) => {
                self.cut_cycle(inst);
                self.variable(inst);
            }
            Some(SpvOp::Undef) => self.define_each(inst, |this, _, width| this.undefined(width)),
            _ => {}
        }
        self.declaration_depth -= 1;
        self.builder.site.position = user;
        // An unknown value belongs to one block, and a declaration is used in many.
        let slot = self.slots[id as usize];
        let is_floating = |&value: &Value| self.builder.body.insts[value].scope != Scope::Block;
        if slot.first == 0 || !self.slot_leaves(slot).iter().all(is_floating) {
            let widths = self.widths(inst.word(0));
            let values: super::Leaves = widths.into_iter().map(|width| self.builder.unknown_constant(width)).collect();
            self.define(id, &values);
        }
    }

    /// Makes a declaration that refers to itself find something.
    fn cut_cycle(&mut self, inst: Instruction) {
        self.define(inst.word(1), &[]);
    }

    fn spec_constant(&mut self, inst: Instruction) {
        let id = self.module.decoration(inst.word(1), Decoration::SpecId);
        let spec = self
            .interface
            .specs
            .iter()
            .find(|(_, spec)| Some(spec.id) == id)
            .map(|(key, spec)| (key, spec.scalar.width()));
        self.define_each(inst, |this, _, width| match spec {
            Some((spec, width)) => this.builder.leaf(Op::Spec(spec), width),
            None => this.builder.constant(super::interface::default_value(inst), width),
        });
    }

    /// The type of what a variable holds, and its initializer or 0.
    pub(super) fn variable_contents(&self, inst: Instruction) -> (u32, u32) {
        match self.module.type_(inst.word(0)) {
            Type::Pointer { pointee: 0, .. } => (inst.word(3), inst.word(4)),
            Type::Pointer { pointee, .. } => (pointee, inst.word(3)),
            _ => (0, 0),
        }
    }

    pub(super) fn variable(&mut self, inst: Instruction) {
        let module = self.module;
        let id = inst.word(1);
        let class = StorageClass::from_u32(inst.word(2));
        let (type_id, initializer) = self.variable_contents(inst);
        let mut path = Path { layout: module.layout(class), is_whole_object: true, ..Path::default() };
        path.is_volatile = module.is_volatile(id, type_id);
        let is_block = module.decoration(type_id, Decoration::Block).is_some();

        let object = if let Some(builtin) = self.builtin_of(id, class) {
            let object = self
                .builder
                .object(Object::new(String::new(), Space::Global, ObjectKind::Variable), module.pointer_width);
            self.builtin_objects.push((object, builtin, module.largest_scalar(type_id)));
            object
        } else {
            match (class, module.space(class)) {
                (Some(StorageClass::Uniform | StorageClass::StorageBuffer), _) => {
                    path.is_whole_object = false;
                    let block = module.elements(type_id).map_or(type_id, |(element, _)| element);
                    path.is_descriptor_array = block != type_id;
                    self.binding(inst, block, class == Some(StorageClass::Uniform) && is_block)
                }
                (Some(StorageClass::PushConstant), _) => {
                    path.is_whole_object = false;
                    self.push_constants(inst, type_id)
                }
                (Some(StorageClass::Workgroup), _) if path.layout.is_explicit && is_block => {
                    self.workgroup_block(inst, type_id)
                }
                (_, Some(Some(space))) => self.plain_variable(inst, type_id, space),
                _ => {
                    let nowhere = self.undefined(module.pointer_width);
                    return self.define_pointer(id, nowhere, Path { is_untracked: true, ..path });
                }
            }
        };
        self.builder.body.objects[object].is_initialized |= initializer != 0;
        self.define_pointer(id, self.builder.body.objects[object].base, path);
        match class {
            Some(StorageClass::Function) if initializer != 0 => self.store(id, initializer, &[]),
            Some(StorageClass::Private) if initializer != 0 => self.initializers.push((id, initializer)),
            _ => {}
        }
    }

    fn builtin_of(&self, id: u32, class: Option<StorageClass>) -> Option<spirv::BuiltIn> {
        if matches!(class, Some(StorageClass::Function | StorageClass::Output)) {
            return None;
        }
        let by_name = || self.module.linkage_name(id)?.strip_prefix("__spirv_BuiltIn")?.parse().ok();
        self.module.decoration(id, Decoration::BuiltIn).and_then(spirv::BuiltIn::from_u32).or_else(by_name)
    }

    fn new_object(&mut self, inst: Instruction, name: String, space: Space, kind: ObjectKind) -> ObjectId {
        let object = Object { position: Some(inst.position), ..Object::new(name, space, kind) };
        self.builder.object(object, self.module.pointer_width)
    }

    fn variable_name(&self, id: u32) -> String {
        self.module.name(id).unwrap_or_else(|| format!("%{id}"))
    }

    fn plain_variable(&mut self, inst: Instruction, type_id: u32, space: Space) -> ObjectId {
        let module = self.module;
        let id = inst.word(1);
        let layout = module.layout(StorageClass::from_u32(inst.word(2)));
        // An imported array, or one of no length, has its size elsewhere.
        let is_defined =
            module.linkage_name(id).is_none() || self.variable_contents(inst).1 != 0 || space == Space::Workgroup;
        let size = if layout.is_explicit { self.extent(type_id, layout) } else { self.natural_size(type_id) };
        let size = size.filter(|&size| is_defined && self.builder.body.constant(size) != Some(0));
        let key = self.new_object(inst, self.variable_name(id), space, ObjectKind::Variable);
        let object = &mut self.builder.body.objects[key];
        object.size = size;
        object.alignment = Some(
            module
                .decoration(id, Decoration::Alignment)
                .filter(|alignment| alignment.is_power_of_two())
                .unwrap_or(module.alignment(type_id)),
        );
        object.element = std::iter::successors(Some(type_id), |&outer| match module.type_(outer) {
            Type::Array { element, .. } => Some(element),
            _ => None,
        })
        .skip(1)
        .last()
        .and_then(|element| module.size(element)?.try_into().ok());
        key
    }

    /// All blocks in workgroup memory are views of one storage, as large as the largest.
    fn workgroup_block(&mut self, inst: Instruction, type_id: u32) -> ObjectId {
        let extent = self.extent(type_id, self.module.layout(Some(StorageClass::Workgroup)));
        let name = self
            .module
            .name(inst.word(1))
            .or(self.module.name(type_id))
            .unwrap_or_else(|| self.variable_name(inst.word(1)));
        let Some(&key) = self.shared_objects.get(&Sharing::WorkgroupBlocks) else {
            let key = self.new_object(inst, name, Space::Workgroup, ObjectKind::Variable);
            let object = &mut self.builder.body.objects[key];
            (object.size, object.alignment) = (extent, Some(BINDING_ALIGNMENT));
            self.shared_objects.insert(Sharing::WorkgroupBlocks, key);
            return key;
        };
        let both = self.builder.body.objects[key].size.zip(extent);
        let size = both.map(|(a, b)| self.builder.binary(BinaryOp::UMax, a, b));
        let object = &mut self.builder.body.objects[key];
        (object.size, object.name) = (size, format!("{}/{name}", object.name));
        key
    }

    fn runtime_array(&self, block: u32) -> Option<RuntimeArray> {
        let module = self.module;
        let Type::Struct(members @ &[.., last]) = module.type_(block) else { return None };
        let Type::Array { length: None, .. } = module.type_(last) else { return None };
        let (start, _) =
            module.member_offset(block, members.len() - 1, module.layout(Some(StorageClass::StorageBuffer)));
        Some(RuntimeArray { start: start?, stride: module.array_stride(last)? })
    }

    /// A binding is one object, however often it is declared.
    fn binding(&mut self, inst: Instruction, type_id: u32, is_uniform: bool) -> ObjectId {
        let module = self.module;
        let id = inst.word(1);
        let [set, binding] =
            [Decoration::DescriptorSet, Decoration::Binding].map(|kind| module.decoration(id, kind).unwrap_or(0));
        let runtime_array = self.runtime_array(type_id);
        if let Some(&object) = self.shared_objects.get(&Sharing::Binding(set, binding)) {
            // Declarations that disagree give the array no one length.
            self.builder.body.objects[object].runtime_array.take_if(|first| Some(*first) != runtime_array);
            return object;
        }
        let members = if let Type::Struct(members) = module.type_(type_id) { members } else { &[] };
        let only_member = || module.member_name(type_id, 0).filter(|name| members.len() == 1 && !name.is_empty());
        let name = module.name(id).or_else(only_member).or_else(|| module.name(type_id));
        let name = name.unwrap_or_else(|| {
            if set == 0 { format!("binding {binding}") } else { format!("set {set} binding {binding}") }
        });
        let key = self.new_object(inst, name, Space::Global, ObjectKind::Binding { set, binding });
        let object = &mut self.builder.body.objects[key];
        (object.alignment, object.is_uniform) = (Some(BINDING_ALIGNMENT), is_uniform);
        object.runtime_array = runtime_array;
        object.element =
            members.first().filter(|_| members.len() == 1 && !is_uniform).and_then(|&array| module.array_stride(array));
        if is_uniform {
            let fields = self.fields(type_id, module.layout(Some(StorageClass::Uniform)), None);
            self.interface.uniform_fields.extend(fields.into_iter().map(|field| (key, field)));
        }
        self.shared_objects.insert(Sharing::Binding(set, binding), key);
        key
    }

    fn push_constants(&mut self, inst: Instruction, type_id: u32) -> ObjectId {
        if let Some(&object) = self.shared_objects.get(&Sharing::PushConstants) {
            return object;
        }
        let object =
            self.aggregate_parameter("push".to_owned(), type_id, self.module.layout(Some(StorageClass::PushConstant)));
        let declared = &mut self.builder.body.objects[object];
        (declared.is_uniform, declared.position) = (true, Some(inst.position));
        self.shared_objects.insert(Sharing::PushConstants, object);
        object
    }
}
