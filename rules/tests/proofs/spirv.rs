//! Prints a generated kernel as a Vulkan shader or an OpenCL kernel. Each access follows an `OpLine` with its site.

use std::collections::HashMap;

use rspirv::dr::{Builder, InsertPoint, Instruction, Module, Operand as Raw};
use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, FunctionControl, GlslStd450Op,
    LinkageType, LoopControl, MemoryAccess, MemoryModel, Op, OpenclStd100Op, SelectionControl, StorageClass, Word,
};

use crate::program::{
    Access, Callee, FIRST_FREE, Linkage, Memory, Operand, Platform, Program, Query, RECORD_ITEMS, REGISTERS, Statement,
    TILE_BYTES, Test,
};

const BUILDS: &str = "instructions come in a sound order";

struct Printer<'a> {
    builder: Builder,
    program: &'a Program,
    is_vulkan: bool,
    word: Word,
    extended: Word,
    file: Word,
    constants: HashMap<u32, Word>,
    builtins: HashMap<BuiltIn, Word>,
    /// The variables outside functions.
    globals: Vec<Word>,
    /// By [`Memory`]: variables, or the parameters of the function that is being printed.
    memories: [Word; 4],
    registers: [Word; REGISTERS],
    /// The callee that is being printed, and those that are still to come.
    callee: Option<Word>,
    pending: Vec<(Word, &'a Callee)>,
}

pub fn print(program: &Program) -> Module {
    let is_vulkan = program.platform == Platform::Vulkan;
    let mut builder = Builder::new();
    builder.set_version(1, 4);
    let needed: &[_] = match is_vulkan {
        true => &[Capability::Shader, Capability::GroupNonUniform],
        false => &[Capability::Kernel, Capability::Addresses, Capability::Linkage, Capability::Int64],
    };
    needed.iter().chain(&[Capability::Int8, Capability::Int16]).for_each(|&each| builder.capability(each));
    match is_vulkan {
        true => builder.memory_model(AddressingModel::Logical, MemoryModel::GLSL450),
        false => builder.memory_model(AddressingModel::Physical64, MemoryModel::OpenCL),
    }
    let mut printer = Printer {
        word: builder.type_int(32, 0),
        extended: builder.ext_inst_import(if is_vulkan { "GLSL.std.450" } else { "OpenCL.std" }),
        file: builder.string("sites"),
        builder,
        program,
        is_vulkan,
        constants: HashMap::new(),
        builtins: HashMap::new(),
        globals: Vec::new(),
        memories: [0; 4],
        registers: [0; REGISTERS],
        callee: None,
        pending: Vec::new(),
    };
    printer.kernel();
    let mut module = printer.builder.module();
    // Declarations come before definitions.
    module.functions.sort_by_key(|function| !function.blocks.is_empty());
    module
}

/// The site of the instruction at a word index, if it has one.
pub fn site_at(words: &[u32], position: usize) -> Option<usize> {
    let [.., first, _, line, _] = words[..position] else { return None };
    (first == 4 << 16 | Op::Line as u32).then_some(line as usize)
}

fn ids(words: &[Word]) -> Vec<Raw> {
    words.iter().copied().map(Raw::IdRef).collect()
}

impl<'a> Printer<'a> {
    fn kernel(&mut self) {
        let tile = self.array(TILE_BYTES as u32 / 4);
        self.memories[Memory::Tile as usize] = self.global(StorageClass::Workgroup, tile);
        let void = self.builder.type_void();
        let function = self.builder.id();
        let parameters = if self.is_vulkan { Vec::new() } else { self.parameter_types(2) };
        let given = self.begin(function, void, &parameters);
        self.declare_registers();
        let arguments = if self.is_vulkan { self.bind() } else { given };
        let side = match self.is_vulkan {
            true => self.constant(self.program.workgroup),
            false => self.builtin(BuiltIn::WorkgroupSize),
        };
        let [local, group, global] =
            [BuiltIn::LocalInvocationId, BuiltIn::WorkgroupId, BuiltIn::GlobalInvocationId].map(|id| self.builtin(id));
        let zero = self.constant(0);
        for (register, value) in
            [local, group, side, global, arguments[0], arguments[1], zero, zero, zero, zero].into_iter().enumerate()
        {
            self.set(register, value);
        }
        self.block(&self.program.body);
        self.leave();
        self.builder.end_function().expect(BUILDS);
        while let Some((id, callee)) = self.pending.pop() {
            self.function(id, callee);
        }
        let model = if self.is_vulkan { ExecutionModel::GLCompute } else { ExecutionModel::Kernel };
        self.builder.entry_point(model, function, "k", &self.globals);
        if self.program.requires_workgroup {
            self.builder.execution_mode(function, ExecutionMode::LocalSize, [self.program.workgroup, 1, 1]);
        }
        if self.program.requires_subgroup {
            self.builder.capability(Capability::SubgroupDispatch);
            self.builder.execution_mode(function, ExecutionMode::SubgroupSize, [self.program.subgroup]);
        }
    }

    /// Declares a shader's buffers, and returns its two push constants.
    fn bind(&mut self) -> Vec<Word> {
        let words = self.builder.type_runtime_array(self.word);
        let items = self.array(RECORD_ITEMS);
        for array in [words, items] {
            self.builder.decorate(array, Decoration::ArrayStride, [Raw::LiteralBit32(4)]);
        }
        let plain = self.block_type(&[words], 0);
        let record = self.block_type(&[items; 3], 4 * RECORD_ITEMS);
        for (binding, block) in [plain, plain, record].into_iter().enumerate() {
            let variable = self.global(StorageClass::StorageBuffer, block);
            self.builder.decorate(variable, Decoration::DescriptorSet, [Raw::LiteralBit32(0)]);
            self.builder.decorate(variable, Decoration::Binding, [Raw::LiteralBit32(binding as u32)]);
            self.builder.decorate(variable, Decoration::Aliased, []);
            self.memories[binding] = variable;
        }
        let block = self.block_type(&[self.word; 2], 4);
        let variable = self.global(StorageClass::PushConstant, block);
        let pointer = self.pointer(StorageClass::PushConstant, self.word);
        let read = |member| {
            let member = self.constant(member);
            let at = self.emit(Op::AccessChain, pointer, &[variable, member]);
            self.emit(Op::Load, self.word, &[at])
        };
        (0..2).map(read).collect()
    }

    fn block_type(&mut self, members: &[Word], stride: u32) -> Word {
        let block = self.builder.type_struct(members.to_vec());
        self.builder.decorate(block, Decoration::Block, []);
        for member in 0..members.len() as u32 {
            self.builder.member_decorate(block, member, Decoration::Offset, [Raw::LiteralBit32(member * stride)]);
        }
        block
    }

    /// The buffers of an OpenCL kernel, then some words.
    fn parameter_types(&mut self, words: usize) -> Vec<Word> {
        let mut types = Vec::new();
        if !self.is_vulkan {
            let items = self.array(RECORD_ITEMS);
            let record = self.builder.type_struct([items; 3]);
            types.extend([self.word, self.word, record].map(|to| self.pointer(StorageClass::CrossWorkgroup, to)));
        }
        types.extend(vec![self.word; words]);
        types
    }

    /// Starts a function, and returns its parameters that are no buffers.
    fn begin(&mut self, id: Word, result: Word, parameters: &[Word]) -> Vec<Word> {
        let signature = self.builder.type_function(result, parameters.to_vec());
        self.builder.begin_function(result, Some(id), FunctionControl::NONE, signature).expect(BUILDS);
        let mut given: Vec<_> =
            parameters.iter().map(|&each| self.builder.function_parameter(each).expect(BUILDS)).collect();
        if !self.is_vulkan {
            self.memories[..3].copy_from_slice(given.drain(..3).as_slice());
        }
        given
    }

    fn declare_registers(&mut self) {
        let pointer = self.pointer(StorageClass::Function, self.word);
        self.builder.begin_block(None).expect(BUILDS);
        self.registers = std::array::from_fn(|_| self.builder.variable(pointer, None, StorageClass::Function, None));
    }

    fn function(&mut self, id: Word, callee: &'a Callee) {
        let parameters = self.parameter_types(REGISTERS);
        let given = self.begin(id, self.word, &parameters);
        if callee.linkage == Linkage::External {
            let linkage = [Raw::LiteralString(format!("f{id}")), Raw::LinkageType(LinkageType::Import)];
            self.builder.decorate(id, Decoration::LinkageAttributes, linkage);
        } else {
            self.callee = Some(id);
            self.declare_registers();
            given.into_iter().enumerate().for_each(|(register, value)| self.set(register, value));
            self.block(&callee.body);
            self.leave();
        }
        self.builder.end_function().expect(BUILDS);
    }

    fn leave(&mut self) {
        if self.callee.is_none() {
            return self.builder.ret().expect(BUILDS);
        }
        let result = self.value(Operand::Register(FIRST_FREE));
        self.builder.ret_value(result).expect(BUILDS);
    }

    fn declare(&mut self, op: Op, result_type: Word, operand: Raw) -> Word {
        let id = self.builder.id();
        let declaration = Instruction::new(op, Some(result_type), Some(id), vec![operand]);
        self.builder.insert_types_global_values(InsertPoint::End, declaration);
        id
    }

    fn global(&mut self, class: StorageClass, content: Word) -> Word {
        let pointer = self.pointer(class, content);
        let variable = self.declare(Op::Variable, pointer, Raw::StorageClass(class));
        self.globals.push(variable);
        variable
    }

    fn pointer(&mut self, class: StorageClass, pointee: Word) -> Word {
        self.builder.type_pointer(None, class, pointee)
    }

    fn array(&mut self, length: u32) -> Word {
        let length = self.constant(length);
        self.builder.type_array(self.word, length)
    }

    fn constant(&mut self, bits: u32) -> Word {
        *self.constants.entry(bits).or_insert_with(|| self.builder.constant_bit32(self.word, bits))
    }

    fn emit(&mut self, op: Op, result_type: Word, operands: &[Word]) -> Word {
        let id = self.builder.id();
        let instruction = Instruction::new(op, Some(result_type), Some(id), ids(operands));
        self.builder.insert_into_block(InsertPoint::End, instruction).expect(BUILDS);
        id
    }

    /// Along the first axis, as a word.
    fn builtin(&mut self, builtin: BuiltIn) -> Word {
        use BuiltIn::*;
        let is_scalar =
            matches!(builtin, SubgroupLocalInvocationId | SubgroupId | SubgroupSize | SubgroupMaxSize | NumSubgroups);
        let component = if is_scalar || self.is_vulkan { self.word } else { self.builder.type_int(64, 0) };
        let whole = if is_scalar { component } else { self.builder.type_vector(component, 3) };
        if !self.builtins.contains_key(&builtin) {
            let variable = self.global(StorageClass::Input, whole);
            self.builder.decorate(variable, Decoration::BuiltIn, [Raw::BuiltIn(builtin)]);
            self.builtins.insert(builtin, variable);
        }
        let mut value = self.emit(Op::Load, whole, &[self.builtins[&builtin]]);
        if !is_scalar {
            value = self.builder.composite_extract(component, None, value, [0]).expect(BUILDS);
        }
        if component == self.word { value } else { self.emit(Op::UConvert, self.word, &[value]) }
    }

    fn value(&mut self, operand: Operand) -> Word {
        match operand {
            Operand::Register(register) => self.emit(Op::Load, self.word, &[self.registers[register]]),
            Operand::Constant(constant) => self.constant(constant as u32),
        }
    }

    fn set(&mut self, register: usize, value: Word) {
        self.builder.store(self.registers[register], value, None, []).expect(BUILDS);
    }

    fn test(&mut self, Test(relation, a, b): Test) -> Word {
        let op = match relation {
            "lt.u32" => Op::ULessThan,
            "lt.s32" => Op::SLessThan,
            "le.u32" => Op::ULessThanEqual,
            "le.s32" => Op::SLessThanEqual,
            "gt.u32" => Op::UGreaterThan,
            "gt.s32" => Op::SGreaterThan,
            "ge.u32" => Op::UGreaterThanEqual,
            "ge.s32" => Op::SGreaterThanEqual,
            "eq.s32" => Op::IEqual,
            _ => Op::INotEqual,
        };
        let operands = [a, b].map(|operand| self.value(operand));
        let boolean = self.builder.type_bool();
        self.emit(op, boolean, &operands)
    }

    fn compute(&mut self, operation: &str, operands: [Word; 2]) -> Word {
        let op = match operation {
            "add.s32" => Op::IAdd,
            "sub.s32" => Op::ISub,
            "mul.lo.s32" => Op::IMul,
            "and.b32" => Op::BitwiseAnd,
            "or.b32" => Op::BitwiseOr,
            "xor.b32" => Op::BitwiseXor,
            "shl.b32" => Op::ShiftLeftLogical,
            "shr.u32" => Op::ShiftRightLogical,
            "shr.s32" => Op::ShiftRightArithmetic,
            "div.u32" => Op::UDiv,
            "div.s32" => Op::SDiv,
            "rem.u32" => Op::UMod,
            "rem.s32" => Op::SRem,
            "mod.s32" => Op::SMod,
            "mul.hi.u32" => return self.high_half(Op::UMulExtended, operands),
            "mul.hi.s32" => return self.high_half(Op::SMulExtended, operands),
            _ => return self.extreme(operation, operands),
        };
        self.emit(op, self.word, &operands)
    }

    fn high_half(&mut self, op: Op, operands: [Word; 2]) -> Word {
        // A type of its own, as the push constants have the same members.
        let id = self.builder.id();
        let halves = self.builder.type_struct_id(Some(id), [self.word; 2]);
        let product = self.emit(op, halves, &operands);
        self.builder.composite_extract(self.word, None, product, [1]).expect(BUILDS)
    }

    fn extreme(&mut self, operation: &str, operands: [Word; 2]) -> Word {
        let (glsl, opencl) = match operation {
            "min.u32" => (GlslStd450Op::UMin, OpenclStd100Op::u_min),
            "min.s32" => (GlslStd450Op::SMin, OpenclStd100Op::s_min),
            "max.u32" => (GlslStd450Op::UMax, OpenclStd100Op::u_max),
            "max.s32" => (GlslStd450Op::SMax, OpenclStd100Op::s_max),
            other => unreachable!("{other} is never generated"),
        };
        let number = if self.is_vulkan { glsl as u32 } else { opencl as u32 };
        self.builder.ext_inst(self.word, None, self.extended, number, ids(&operands)).expect(BUILDS)
    }

    fn address(&mut self, Access { memory, index, scale, is_signed, .. }: Access) -> Word {
        let class = match memory {
            Memory::Tile => StorageClass::Workgroup,
            _ if self.is_vulkan => StorageClass::StorageBuffer,
            _ => StorageClass::CrossWorkgroup,
        };
        let base = self.memories[memory as usize];
        let index = self.value(Operand::Register(index));
        let pointer = self.pointer(class, self.word);
        if self.is_vulkan && memory == Memory::Tile {
            return self.emit(Op::AccessChain, pointer, &[base, index]);
        }
        if self.is_vulkan || memory == Memory::Record {
            let member = self.constant((memory == Memory::Record).into());
            return self.emit(Op::AccessChain, pointer, &[base, member, index]);
        }
        let [byte, long] = [8, 64].map(|width| self.builder.type_int(width, 0));
        let bytes = self.pointer(class, byte);
        let index = self.emit(if is_signed { Op::SConvert } else { Op::UConvert }, long, &[index]);
        let scale = self.builder.constant_bit64(long, scale as u64);
        let offset = self.emit(Op::IMul, long, &[index, scale]);
        let base = self.emit(Op::Bitcast, bytes, &[base]);
        let at = self.emit(Op::PtrAccessChain, bytes, &[base, offset]);
        self.emit(Op::Bitcast, pointer, &[at])
    }

    /// Marks the one instruction that `emit` adds.
    fn at_site<T>(&mut self, access: Access, emit: impl FnOnce(&mut Builder, Word) -> T) -> T {
        let address = self.address(access);
        self.builder.line(self.file, access.site as u32, 0);
        emit(&mut self.builder, address)
    }

    fn call(&mut self, op: Op, function: Word) {
        let mut operands = vec![function];
        operands.extend(self.memories[..3].iter().filter(|_| !self.is_vulkan));
        operands.extend((0..REGISTERS).map(|register| self.value(Operand::Register(register))));
        let result = self.emit(op, self.word, &operands);
        self.set(FIRST_FREE, result);
    }

    fn function_pointer(&mut self, function: Word) -> Word {
        self.builder.capability(Capability::FunctionPointersINTEL);
        self.builder.extension("SPV_INTEL_function_pointers");
        let parameters = self.parameter_types(REGISTERS);
        let signature = self.builder.type_function(self.word, parameters);
        let pointer = self.pointer(StorageClass::CodeSectionINTEL, signature);
        self.declare(Op::ConstantFunctionPointerINTEL, pointer, Raw::IdRef(function))
    }

    fn start(&mut self, label: Word) {
        self.builder.begin_block(Some(label)).expect(BUILDS);
    }

    /// Ends the block with a jump, and starts another.
    fn jump(&mut self, target: Word, next: Word) {
        self.builder.branch(target).expect(BUILDS);
        self.start(next);
    }

    /// Starts the block where a test holds. Returns the label of that where it does not, and that of their merge.
    fn select(&mut self, test: Test) -> [Word; 2] {
        let [yes, no, merge] = [(); 3].map(|()| self.builder.id());
        let condition = self.test(test);
        self.merge(Op::SelectionMerge, vec![Raw::IdRef(merge), Raw::SelectionControl(SelectionControl::NONE)]);
        self.builder.branch_conditional(condition, yes, no, []).expect(BUILDS);
        self.start(yes);
        [no, merge]
    }

    fn merge(&mut self, op: Op, operands: Vec<Raw>) {
        self.builder.insert_into_block(InsertPoint::End, Instruction::new(op, None, None, operands)).expect(BUILDS);
    }

    fn repeat(&mut self, test: Test, body: &'a [Statement], tests_first: bool) {
        let [header, first, latch, merge] = [(); 4].map(|()| self.builder.id());
        self.jump(header, header);
        let condition = tests_first.then(|| self.test(test));
        self.merge(Op::LoopMerge, vec![Raw::IdRef(merge), Raw::IdRef(latch), Raw::LoopControl(LoopControl::NONE)]);
        self.go_on(condition, first, merge);
        self.start(first);
        self.block(body);
        self.jump(latch, latch);
        let condition = (!tests_first).then(|| self.test(test));
        self.go_on(condition, header, merge);
        self.start(merge);
    }

    fn go_on(&mut self, condition: Option<Word>, next: Word, exit: Word) {
        match condition {
            Some(condition) => self.builder.branch_conditional(condition, next, exit, []).expect(BUILDS),
            None => self.builder.branch(next).expect(BUILDS),
        }
    }

    fn block(&mut self, statements: &'a [Statement]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &'a Statement) {
        match *statement {
            Statement::Compute(to, operation, a, b) => {
                let operands = [a, b].map(|operand| self.value(operand));
                let result = self.compute(operation, operands);
                self.set(to, result);
            }
            Statement::Narrow { to, from, bits, is_signed } => {
                let narrow = self.builder.type_int(bits, 0);
                let whole = self.value(Operand::Register(from));
                let cut = self.emit(Op::UConvert, narrow, &[whole]);
                let result = self.emit(if is_signed { Op::SConvert } else { Op::UConvert }, self.word, &[cut]);
                self.set(to, result);
            }
            Statement::Select(to, test, yes, no) => {
                let operands = [self.test(test), self.value(yes), self.value(no)];
                let result = self.emit(Op::Select, self.word, &operands);
                self.set(to, result);
            }
            Statement::If(test, ref yes, ref no) => {
                let [otherwise, merge] = self.select(test);
                self.block(yes);
                self.jump(merge, otherwise);
                self.block(no);
                self.jump(merge, merge);
            }
            Statement::Loop { test, ref body, tests_first } => self.repeat(test, body, tests_first),
            Statement::ReturnIf(test) => {
                let [otherwise, merge] = self.select(test);
                self.leave();
                self.start(otherwise);
                self.jump(merge, merge);
            }
            Statement::Ask(to, query) => {
                let answer = self.builtin(builtin_of(query));
                self.set(to, answer);
            }
            Statement::Store(access, value) => {
                let value = self.value(value);
                self.at_site(access, |builder, address| builder.store(address, value, None, [])).expect(BUILDS);
            }
            Statement::Load { to, access, is_volatile } => {
                let word = self.word;
                let flags = is_volatile.then_some(MemoryAccess::VOLATILE);
                let loaded = self.at_site(access, |builder, address| builder.load(word, None, address, flags, []));
                self.set(to, loaded.expect(BUILDS));
            }
            Statement::Call(ref callee) => {
                let function = self.builder.id();
                self.pending.push((function, callee));
                if callee.linkage == Linkage::Pointer {
                    let pointer = self.function_pointer(function);
                    self.call(Op::FunctionPointerCallINTEL, pointer);
                } else {
                    self.call(Op::FunctionCall, function);
                }
            }
            Statement::Recur => self.call(Op::FunctionCall, self.callee.expect("only a callee recurs")),
        }
    }
}

fn builtin_of(query: Query) -> BuiltIn {
    match query {
        Query::Lane => BuiltIn::SubgroupLocalInvocationId,
        Query::SubgroupId => BuiltIn::SubgroupId,
        Query::SubgroupSize => BuiltIn::SubgroupSize,
        Query::SubgroupCount => BuiltIn::NumSubgroups,
        Query::GroupCount => BuiltIn::NumWorkgroups,
        Query::FullSubgroupSize => BuiltIn::SubgroupMaxSize,
        Query::FullWorkgroupSize => BuiltIn::EnqueuedWorkgroupSize,
        Query::GlobalSize => BuiltIn::GlobalSize,
        Query::GlobalOffset => BuiltIn::GlobalOffset,
    }
}
