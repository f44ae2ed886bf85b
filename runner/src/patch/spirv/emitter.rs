//! Spells the checks in SPIR-V.

use kscan_analyzer::spirv::{SpirvModule, Type};
use spirv::{BuiltIn, Capability, Decoration, LinkageType, MemoryModel, Op, Scope, StorageClass};

use super::declarations::{Declarations, preamble, push, string_words};
use crate::patch::checks::{Arithmetic, Atomic, Comparison, Emitter, Flag, Id, Number};

pub struct Code<'m> {
    pub module: &'m SpirvModule<'m>,
    pub declared: Declarations,
    /// The functions so far.
    pub words: Vec<u32>,
    /// The label of the open block.
    pub block: u32,
    pub is_kernel: bool,
    pub number_type: u32,
    pub flag_type: u32,
    pub record_function: u32,
    pub report: Report,
    /// The type of the variable that holds the local arguments.
    pub local_block_type: Option<u32>,
    id_variables: [IdVariable; 2],
    scope: Scope,
}

#[derive(Clone, Copy)]
pub enum Report {
    Address(u64),
    Descriptor { variable: u32, binding: u32 },
}

#[derive(Clone, Copy)]
struct IdVariable {
    id: u32,
    vector: u32,
    element: u32,
}

impl<'m> Code<'m> {
    /// `interface` is what the entry point lists.
    pub fn new(module: &'m SpirvModule<'m>, interface: &[u32], report_address: u64) -> Self {
        let mut declared = Declarations::new(module);
        let is_kernel = module.has_capability(Capability::Kernel);
        let report = if is_kernel { Report::Address(report_address) } else { report_descriptor(module, &mut declared) };
        let id_variables = [(BuiltIn::LocalInvocationId, "LocalInvocationId"), (BuiltIn::WorkgroupId, "WorkgroupId")]
            .map(|(builtin, name)| id_variable(module, &mut declared, interface, builtin, name));
        // The Vulkan memory model makes the device scope an optional feature.
        let has_model =
            preamble(module).any(|inst| inst.is(Op::MemoryModel) && inst.word(1) == MemoryModel::Vulkan as u32);
        Self {
            module,
            words: Vec::new(),
            block: 0,
            is_kernel,
            number_type: declared.integer(64),
            flag_type: declared.type_(Op::TypeBool, &[]),
            record_function: declared.id(),
            report,
            local_block_type: None,
            id_variables,
            scope: if has_model { Scope::QueueFamily } else { Scope::Device },
            declared,
        }
    }

    pub fn statement(&mut self, op: Op, operands: &[u32]) {
        push(&mut self.words, op, operands);
    }

    pub fn value(&mut self, op: Op, result_type: u32, operands: &[u32]) -> u32 {
        let id = self.declared.id();
        self.statement(op, &[&[result_type, id], operands].concat());
        id
    }

    pub fn start_block(&mut self, label: u32) {
        self.statement(Op::Label, &[label]);
        self.block = label;
    }

    /// An integer of the module's own, extended with `extension` where it is narrower.
    pub fn widen(&mut self, id: u32, extension: Op) -> Number {
        let own_type = self.module.type_of(id);
        match self.module.type_(own_type) {
            _ if own_type == self.number_type => Number(id),
            Type::Integer(64) => Number(self.value(Op::Bitcast, self.number_type, &[id])),
            _ => Number(self.value(extension, self.number_type, &[id])),
        }
    }

    fn narrow(&mut self, number: Number) -> u32 {
        let word = self.declared.integer(32);
        self.value(Op::UConvert, word, &[number.0])
    }
}

/// A storage buffer of words, at the first binding that is free in every set.
fn report_descriptor(module: &SpirvModule, declared: &mut Declarations) -> Report {
    let bindings = preamble(module).filter(|inst| inst.is(Op::Decorate) && inst.word(1) == Decoration::Binding as u32);
    let taken: Vec<u32> = bindings.map(|inst| inst.word(2)).collect();
    let binding = (0..).find(|binding| !taken.contains(binding)).unwrap_or_default();
    let word = declared.integer(32);
    let array = declared.type_(Op::TypeRuntimeArray, &[word]);
    let block = declared.type_(Op::TypeStruct, &[array]);
    let variable = declared.variable(StorageClass::StorageBuffer, block);
    declared.decorate(array, Decoration::ArrayStride, &[4]);
    declared.decorate(block, Decoration::Block, &[]);
    push(&mut declared.annotations, Op::MemberDecorate, &[block, 0, Decoration::Offset as u32, 0]);
    declared.decorate(variable, Decoration::DescriptorSet, &[0]);
    declared.decorate(variable, Decoration::Binding, &[binding]);
    Report::Descriptor { variable, binding }
}

/// An entry point may have only one variable for a builtin, so the module's own is used where there is one.
fn id_variable(
    module: &SpirvModule,
    declared: &mut Declarations,
    interface: &[u32],
    builtin: BuiltIn,
    name: &str,
) -> IdVariable {
    let variables = preamble(module).filter(|inst| inst.is(Op::Variable)).map(|inst| inst.word(1));
    let own = interface.iter().copied().chain(variables).find_map(|id| {
        module.decoration(id, Decoration::BuiltIn).filter(|&own| own == builtin as u32)?;
        let Type::Pointer { class, pointee: vector } = module.type_(module.type_of(id)) else { return None };
        Some((IdVariable { id, vector, element: module.elements(vector)?.0 }, class?))
    });
    if let Some((variable, class)) = own {
        declared.variables.push((variable.id, class));
        return variable;
    }
    let is_kernel = module.has_capability(Capability::Kernel);
    let element = declared.integer(if is_kernel { 64 } else { 32 });
    let vector = declared.type_(Op::TypeVector, &[element, 3]);
    let id = declared.variable(StorageClass::Input, vector);
    declared.decorate(id, Decoration::BuiltIn, &[builtin as u32]);
    if is_kernel {
        let linkage = [string_words(&format!("__spirv_BuiltIn{name}")), vec![LinkageType::Import as u32]].concat();
        declared.decorate(id, Decoration::LinkageAttributes, &linkage);
        declared.decorate(id, Decoration::Constant, &[]);
        declared.capabilities.push(Capability::Linkage);
    }
    IdVariable { id, vector, element }
}

impl Emitter for Code<'_> {
    fn number(&mut self, value: u64) -> Number {
        Number(self.declared.value(Op::Constant, &[self.number_type, value as u32, (value >> 32) as u32]))
    }

    fn apply(&mut self, operation: Arithmetic, a: Number, b: Number) -> Number {
        let op = match operation {
            Arithmetic::Add => Op::IAdd,
            Arithmetic::Subtract => Op::ISub,
            Arithmetic::Multiply => Op::IMul,
            Arithmetic::And => Op::BitwiseAnd,
            Arithmetic::Or => Op::BitwiseOr,
            Arithmetic::Xor => Op::BitwiseXor,
            Arithmetic::ShiftLeft => Op::ShiftLeftLogical,
            Arithmetic::ShiftRight => Op::ShiftRightLogical,
        };
        Number(self.value(op, self.number_type, &[a.0, b.0]))
    }

    fn compare(&mut self, comparison: Comparison, a: Number, b: Number) -> Flag {
        let op = match comparison {
            Comparison::Equal => Op::IEqual,
            Comparison::NotEqual => Op::INotEqual,
            Comparison::Below => Op::ULessThan,
        };
        Flag(self.value(op, self.flag_type, &[a.0, b.0]))
    }

    fn both(&mut self, a: Flag, b: Flag) -> Flag {
        Flag(self.value(Op::LogicalAnd, self.flag_type, &[a.0, b.0]))
    }

    fn either(&mut self, a: Flag, b: Flag) -> Flag {
        Flag(self.value(Op::LogicalOr, self.flag_type, &[a.0, b.0]))
    }

    fn not(&mut self, flag: Flag) -> Flag {
        Flag(self.value(Op::LogicalNot, self.flag_type, &[flag.0]))
    }

    fn select(&mut self, flag: Flag, yes: Number, no: Number) -> Number {
        Number(self.value(Op::Select, self.number_type, &[flag.0, yes.0, no.0]))
    }

    fn when(&mut self, flag: Flag, then: impl FnOnce(&mut Self)) {
        let inside = self.declared.id();
        let after = self.declared.id();
        if !self.is_kernel {
            self.statement(Op::SelectionMerge, &[after, 0]);
        }
        self.statement(Op::BranchConditional, &[flag.0, inside, after]);
        self.start_block(inside);
        then(self);
        self.statement(Op::Branch, &[after]);
        self.start_block(after);
    }

    fn atomic(&mut self, operation: Atomic, word: Number, operand: Number) -> Number {
        let word_type = self.declared.integer(32);
        let relaxed = self.declared.word(0);
        let pointer = match self.report {
            Report::Address(report) => {
                let offset = self.apply_with(Arithmetic::Multiply, word, 4);
                let address = self.apply_with(Arithmetic::Add, offset, report);
                let pointer_type = self.declared.pointer(StorageClass::CrossWorkgroup, word_type);
                self.value(Op::ConvertUToPtr, pointer_type, &[address.0])
            }
            Report::Descriptor { variable, .. } => {
                let member = self.declared.word(0);
                let index = self.narrow(word);
                let pointer_type = self.declared.pointer(StorageClass::StorageBuffer, word_type);
                self.value(Op::AccessChain, pointer_type, &[variable, member, index])
            }
        };
        let op = match operation {
            Atomic::Add => Op::AtomicIAdd,
            Atomic::Or => Op::AtomicOr,
            Atomic::Max => Op::AtomicUMax,
        };
        let scope = self.declared.word(self.scope as u32);
        let operand = self.narrow(operand);
        let old = self.value(op, word_type, &[pointer, scope, relaxed, operand]);
        Number(self.value(Op::UConvert, self.number_type, &[old]))
    }

    fn ids(&mut self, id: Id) -> [Number; 3] {
        let IdVariable { id, vector, element } = self.id_variables[usize::from(id == Id::Group)];
        let loaded = self.value(Op::Load, vector, &[id]);
        [0, 1, 2].map(|axis| match self.value(Op::CompositeExtract, element, &[loaded, axis]) {
            part if element == self.number_type => Number(part),
            part => Number(self.value(Op::UConvert, self.number_type, &[part])),
        })
    }

    fn call_record(&mut self, record: Number, detail: Number) {
        let void = self.declared.type_(Op::TypeVoid, &[]);
        self.value(Op::FunctionCall, void, &[self.record_function, record.0, detail.0]);
    }
}
