//! Lowers one PTX kernel to the IR, inlining its calls.

mod arithmetic;
mod bits;
mod calls;
mod control;
mod floats;
mod memory;
mod operands;
mod warp;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::PtxModule;
use super::declaration::Declaration;
use super::opcode::{Kind, StateSpace};
use super::statements::{Code, Operand, Statement};
use crate::ir::builder::Builder;
use crate::ir::{BarrierKind, Exit, Object, ObjectId, ObjectKind, Space, Value, Variable};
use crate::kernel::{Field, Incomplete, Interface, Kernel, Parameter, Platform, Scalar};
use crate::names::variable_name;

/// Whatever it declares, dynamic shared memory starts on at least this boundary.
const DYNAMIC_SHARED_ALIGNMENT: u32 = 16;
const WARP_SIZE: u32 = 32;

struct Lowerer<'a> {
    module: &'a PtxModule<'a>,
    builder: Builder,
    interface: Interface,
    parsed: FxHashMap<u32, Rc<Code<'a>>>,
    /// The objects of variables that outlive a call, by where they are declared.
    statics: FxHashMap<u32, ObjectId>,
    dynamic_shared: Option<ObjectId>,
    /// The functions that are being inlined, outermost first.
    calls: Vec<u32>,
}

/// One inlined copy of a function.
struct Activation<'a, 'c> {
    code: &'c Code<'a>,
    registers: Vec<Held>,
    locals: Vec<Option<ObjectId>>,
}

#[derive(Clone, Copy)]
enum Held {
    Nothing,
    Value(Value),
    Variable(Variable),
}

/// A statement, with its destination apart from its sources.
#[derive(Clone, Copy)]
struct Step<'a, 'c> {
    opcode: &'c super::opcode::Opcode<'a>,
    destination: Option<Operand<'a>>,
    sources: &'c [Operand<'a>],
}

impl<'a> PtxModule<'a> {
    pub(crate) fn kernel(&'a self, entry: usize) -> Result<Kernel, Incomplete> {
        let index = self.kernel_function(entry);
        let function = &self.functions[index as usize];
        let interface = Interface {
            platform: Platform::Cuda,
            built_for: self.target.map(|(arch, _)| arch),
            max_parameter_bytes: self.max_parameter_bytes(),
            constant_bytes: self.constant_bytes,
            has_workgroup: true,
            pointer_width: self.address_width,
            max_invocations: function.max_size.and_then(|sides| sides.into_iter().try_fold(1, u32::checked_mul)),
            subgroup_size: Some(WARP_SIZE),
            may_be_linked: self.functions.iter().any(|function| function.is_visible && !function.is_kernel),
            ..Interface::default()
        };
        let builder = Builder::new(function.body.as_ref().map_or(0, |body| body.len() / 20).min(1 << 16));
        let mut lowerer = Lowerer {
            module: self,
            builder,
            interface,
            parsed: FxHashMap::default(),
            statics: FxHashMap::default(),
            dynamic_shared: None,
            calls: Vec::new(),
        };
        lowerer.builder.body.required_size =
            function.required_size.map(|sides| sides.map(|side| lowerer.builder.constant(side.into(), 32)));
        lowerer.interface.parameters.reserve_exact(function.parameters.len());
        lowerer.builder.body.objects.reserve(function.parameters.len() + 8);
        let parameters =
            function.parameters.iter().enumerate().map(|(index, parameter)| lowerer.parameter(index, parameter));
        let arguments: Vec<_> = parameters.map(calls::Argument::Object).collect();
        lowerer.inline(index, &arguments)?;
        lowerer.builder.finish(Exit::Return);
        drop(lowerer.parsed);
        Kernel::new(lowerer.builder, lowerer.interface)
    }
}

impl<'a> Lowerer<'a> {
    fn parameter(&mut self, index: usize, declaration: &Declaration) -> ObjectId {
        let name = match declaration.name.windows(7).rfind(|part| part == b"_param_") {
            Some(_) => format!("argument {index}"),
            None => String::from_utf8_lossy(declaration.name).into_owned(),
        };
        let size = declaration.size.map_or(0, |size| size.try_into().unwrap_or(u32::MAX));
        let width = declaration.element.width.clamp(8, 64);
        let scalar =
            if declaration.element.kind == Kind::Float { Scalar::Float(width) } else { Scalar::Integer(width) };
        let is_aggregate = declaration.is_array || size != scalar.bytes();
        let field = Field { name: String::new(), offset: 0, scalar, pointee: None };
        let fields = (!is_aggregate).then_some(field).into_iter().collect();
        let object = Object {
            is_uniform: true,
            element: (!is_aggregate).then_some(size),
            ..self.described(declaration, Object::new(name, Space::Argument, ObjectKind::Parameter))
        };
        let object = self.builder.object(object, self.module.address_width);
        self.interface.parameters.push(Parameter {
            object,
            size,
            alignment: declaration.alignment,
            is_aggregate,
            fields,
        });
        object
    }

    fn described(&mut self, declaration: &Declaration, object: Object) -> Object {
        let size = declaration
            .size
            .filter(|_| !declaration.is_extern)
            .map(|size| self.builder.constant(size, self.module.address_width));
        let element = Some(declaration.element.bytes()).filter(|&bytes| bytes > 1 && declaration.is_array);
        Object { size, element, alignment: Some(declaration.alignment), position: Some(declaration.position), ..object }
    }

    /// The object of a variable. Shared and global ones exist once, however often their function is inlined.
    fn object(&mut self, declaration: &Declaration) -> ObjectId {
        let space = match declaration.space {
            Some(StateSpace::Shared) => Space::Workgroup,
            Some(StateSpace::Local | StateSpace::Param) => Space::Private,
            _ => Space::Global,
        };
        let is_dynamic =
            space == Space::Workgroup && declaration.is_extern && declaration.size.is_none_or(|size| size == 0);
        if let Some(object) =
            self.statics.get(&declaration.position_of_name).copied().or(self.dynamic_shared.filter(|_| is_dynamic))
        {
            return object;
        }
        let name = match declaration.name {
            _ if declaration.space == Some(StateSpace::Param) => String::new(),
            name if name.starts_with(b"__local_depot") => "the stack frame".to_owned(),
            name => variable_name(&String::from_utf8_lossy(name)),
        };
        let mut object = self.described(declaration, Object::new(name, space, ObjectKind::Variable));
        if is_dynamic {
            (object.kind, object.alignment) =
                (ObjectKind::DynamicShared, Some(declaration.alignment.max(DYNAMIC_SHARED_ALIGNMENT)));
        }
        let object = self.builder.object(object, self.module.address_width);
        if is_dynamic {
            self.dynamic_shared = Some(object);
        } else if space != Space::Private {
            self.statics.insert(declaration.position_of_name, object);
        }
        object
    }

    /// Lowers a statement that is not control flow.
    fn statement(&mut self, activation: &mut Activation<'a, '_>, statement: &Statement<'a>) {
        let code = activation.code;
        let (destination, sources) = code.split(statement);
        let step = Step { opcode: &statement.opcode, destination, sources };
        let lowered = self
            .arithmetic(activation, step)
            .or_else(|| self.memory(activation, step))
            .or_else(|| self.warp(activation, step));
        if lowered.is_none() {
            self.unknown(activation, step);
        }
    }

    /// An instruction that is not modelled defines unknown registers, and may do anything at the addresses it is given.
    fn unknown(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) {
        let values = self.all_values(activation, step.sources);
        if self.unknown_accesses(activation, step) || step.destination.is_none() {
            self.builder.effect(&values);
            self.builder.barrier(BarrierKind::Unknown);
        }
        let result = self.builder.foreign(&values, 64);
        self.write_unknown(activation, step.destination, result);
    }
}
