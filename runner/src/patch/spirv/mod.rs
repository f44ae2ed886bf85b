//! Patches SPIR-V, for Vulkan and for OpenCL.

mod declarations;
mod emitter;
mod function;
mod loops;
mod places;
mod workgroup;

use kscan_analyzer::spirv::SpirvModule;
use kscan_analyzer::spirv::words::{HEADER_WORDS, Instruction};
use rustc_hash::FxHashSet;
use spirv::{AddressingModel, Capability, Decoration, ExecutionMode, ExecutionModel, Op, StorageClass};

use super::checks::{Checks, Emitter, Number};
use super::{Coverage, Patched};
use crate::plan::{ArgumentKind, LOCAL_ALIGNMENT};
use declarations::{preamble, push, push_opcode, string_words};
use emitter::{Code, Report};
use function::Copier;
use places::Scope;

/// From this version on, a kernel can ask for a subgroup size.
const VERSION_1_1: u32 = 0x0001_0100;
/// From this version on, an entry point lists every variable that it uses.
const VERSION_1_4: u32 = 0x0001_0400;
/// LLVM's translator drops an entry point's function in favour of another with its name, so a wrapper needs its own.
const WRAPPER_NAME: &str = "kscan_entry";
const STORAGE_BUFFER_EXTENSION: &str = "SPV_KHR_storage_buffer_storage_class";

pub fn patch(module: &SpirvModule, entry: usize, checks: &Checks) -> Result<Patched, String> {
    if preamble(module).any(|inst| inst.is(Op::MemoryModel) && inst.word(0) == AddressingModel::Physical32 as u32) {
        return Err("the module has 32-bit addresses, and the runner only 64-bit ones".to_owned());
    }
    let entry_point = module.entry_point(entry);
    if !matches!(
        ExecutionModel::from_u32(entry_point.word(0)),
        Some(ExecutionModel::GLCompute | ExecutionModel::Kernel)
    ) {
        return Err("the runner runs only compute shaders".to_owned());
    }
    let mut code = Code::new(module, entry_point.words_from(entry_point.string(2).1), checks.report_address());
    let local_block = local_block(&mut code, checks);
    let first_function = preamble(module).last().map_or(HEADER_WORDS as u32, Instruction::end);
    let instructions: Vec<_> =
        Instruction::all_from(module.words(), first_function).filter(|&inst| !is_dropped(module, inst)).collect();
    let reachable = module.reachable_functions(entry);

    let mut coverage = vec![Coverage::None; checks.watch.sites.len()];
    for function in instructions.split_inclusive(|inst| inst.is(Op::FunctionEnd)) {
        let header = function.iter().find(|inst| inst.is(Op::Function));
        if header.is_some_and(|header| reachable.contains(&header.word(1))) {
            let span = function[0].position..function[function.len() - 1].end();
            let scope = Scope { globals: 0..first_function, function: span, local_block };
            Copier { code: &mut code, checks, scope, coverage: &mut coverage }.copy(function);
        } else {
            function.iter().for_each(|inst| push_opcode(&mut code.words, inst.opcode, inst.operands));
        }
    }
    add_record_function(&mut code, checks);
    let function = local_block.map_or(entry_point.word(1), |block| add_wrapper(&mut code, checks, entry_point, block));
    let report_binding = if let Report::Descriptor { binding, .. } = code.report { Some(binding) } else { None };
    let kernel = local_block.map(|_| WRAPPER_NAME);
    let is_kernel = code.is_kernel;
    let mut words = assemble(code, entry_point, function, checks.plan.subgroup.filter(|_| is_kernel));
    if is_kernel {
        let bodies = reachable.iter().flat_map(|&function| module.function_body(function));
        let mut used: FxHashSet<u32> = bodies.flat_map(|inst| inst.operands).copied().chain(local_block).collect();
        // A variable can also be reached through a constant that holds its address.
        used.extend(preamble(module).filter(|inst| inst.is(Op::SpecConstantOp)).flat_map(|inst| inst.words_from(3)));
        words = workgroup::name_variables(&words, kernel.unwrap_or(&entry_point.string(2).0), &used);
    }
    Ok(Patched { code: bytemuck::cast_slice(&words).to_vec(), kernel, coverage, report_binding })
}

/// LLVM's translator can crash on the debug information of a patched OpenCL kernel, and a run needs none.
fn is_dropped(module: &SpirvModule, inst: Instruction) -> bool {
    let subject = if inst.is(Op::Name) { module.definition(inst.word(0)) } else { inst };
    module.is_debug_info(subject) && module.has_capability(Capability::Kernel)
}

/// Local arguments become parts of one variable: that lays them out as the launch says, and lets any function name
/// their bounds.
fn local_block(code: &mut Code, checks: &Checks) -> Option<u32> {
    let bytes = Some(checks.plan.local_bytes).filter(|&bytes| code.is_kernel && bytes > 0)?;
    let byte = code.declared.integer(8);
    let length = code.number(bytes);
    let array = code.declared.type_(Op::TypeArray, &[byte, length.0]);
    let block = code.declared.variable(StorageClass::Workgroup, array);
    code.declared.decorate(block, Decoration::Alignment, &[LOCAL_ALIGNMENT as u32]);
    code.declared.capabilities.push(Capability::Int8);
    code.local_block_type = Some(array);
    Some(block)
}

fn add_record_function(code: &mut Code, checks: &Checks) {
    let void = code.declared.type_(Op::TypeVoid, &[]);
    let number = code.number_type;
    let signature = code.declared.type_(Op::TypeFunction, &[void, number, number]);
    code.statement(Op::Function, &[void, code.record_function, 0, signature]);
    let [record, detail] = [(); 2].map(|()| Number(code.value(Op::FunctionParameter, number, &[])));
    let label = code.declared.id();
    code.start_block(label);
    checks.record(code, record, detail);
    code.statement(Op::Return, &[]);
    code.statement(Op::FunctionEnd, &[]);
}

/// A new function for the entry point, which calls the old one with its local arguments in `block`.
fn add_wrapper(code: &mut Code, checks: &Checks, entry_point: Instruction, block: u32) -> u32 {
    let module = code.module;
    let kernel = code.module.definition(entry_point.word(1));
    let wrapper = code.value(Op::Function, kernel.word(0), &[0, kernel.word(3)]);
    let header = Instruction::all_from(module.words(), kernel.end()).take_while(|inst| !inst.is(Op::Label));
    let parameters: Vec<_> = header.filter(|inst| inst.is(Op::FunctionParameter)).collect();
    let mut call = vec![kernel.word(1)];
    for parameter in &parameters {
        let own = code.value(Op::FunctionParameter, parameter.word(0), &[]);
        let is_attribute = |inst: &Instruction| {
            inst.is(Op::Decorate) && inst.operands.starts_with(&[parameter.word(1), Decoration::FuncParamAttr as u32])
        };
        for attribute in preamble(module).filter(is_attribute) {
            code.declared.decorate(own, Decoration::FuncParamAttr, attribute.words_from(2));
        }
        call.push(own);
    }
    let label = code.declared.id();
    code.start_block(label);
    for ((argument, parameter), passed) in checks.plan.arguments.iter().zip(parameters).zip(&mut call[1..]) {
        if let Some(buffer) = checks.plan.pointee(argument).filter(|_| argument.kind == ArgumentKind::LocalPointer) {
            let byte = code.declared.integer(8);
            let start = code.number(buffer.start);
            let byte_pointer = code.declared.pointer(StorageClass::Workgroup, byte);
            let zero = code.number(0);
            let pointer = code.value(Op::PtrAccessChain, byte_pointer, &[block, zero.0, start.0]);
            *passed = code.value(Op::Bitcast, parameter.word(0), &[pointer]);
        }
    }
    code.value(Op::FunctionCall, kernel.word(0), &call);
    code.statement(Op::Return, &[]);
    code.statement(Op::FunctionEnd, &[]);
    wrapper
}

/// The whole module, with `function` as its only entry point. OpenCL takes the size of a `subgroup` from the module.
fn assemble(code: Code, entry_point: Instruction, function: u32, subgroup: Option<u32>) -> Vec<u32> {
    let Code { module, mut declared, words: functions, is_kernel, .. } = code;
    let mut words = module.words()[..HEADER_WORDS].to_vec();
    words[3] = declared.bound;
    let sizes_subgroup = |inst: &Instruction| {
        inst.is(Op::ExecutionMode)
            && inst.operands.starts_with(&[entry_point.word(1), ExecutionMode::SubgroupSize as u32])
    };
    let subgroup = subgroup.filter(|_| !preamble(module).any(|inst| sizes_subgroup(&inst)));
    if subgroup.is_some() {
        words[1] = words[1].max(VERSION_1_1);
        declared.capabilities.push(Capability::SubgroupDispatch);
    }
    declared.capabilities.sort_unstable();
    declared.capabilities.dedup();
    for &capability in declared.capabilities.iter().filter(|&&capability| !module.has_capability(capability)) {
        push(&mut words, Op::Capability, &[capability as u32]);
    }
    let mut extension = (!is_kernel && words[1] < VERSION_1_4).then(|| string_words(STORAGE_BUFFER_EXTENSION));
    let mut annotations = Some(&declared.annotations);
    for inst in preamble(module).filter(|&inst| !is_dropped(module, inst)) {
        if let Some(name) = extension.take_if(|_| !inst.is(Op::Capability)) {
            push(&mut words, Op::Extension, &name);
        }
        let starts_types = |op: Op| op.is_type() || matches!(op, Op::TypeForwardPointer | Op::Line | Op::NoLine);
        words.extend(annotations.take_if(|_| inst.op().is_some_and(starts_types)).into_iter().flatten());
        let mut operands = inst.operands.to_vec();
        match inst.op() {
            Some(Op::EntryPoint) if inst.position == entry_point.position => {
                let listed = inst.words_from(inst.string(2).1);
                if function != inst.word(1) {
                    operands = [&[inst.word(0), function], &string_words(WRAPPER_NAME)[..], listed].concat();
                }
                let must_list = |class| words[1] >= VERSION_1_4 || class == StorageClass::Input;
                let added = declared.variables.iter().filter(|&&(id, class)| must_list(class) && !listed.contains(&id));
                operands.extend(added.map(|&(id, _)| id));
            }
            Some(Op::ExecutionMode | Op::ExecutionModeId) if inst.word(0) == entry_point.word(1) => {
                operands[0] = function
            }
            Some(Op::EntryPoint | Op::ExecutionMode | Op::ExecutionModeId) => continue,
            // A compiler that is promised an aligned pointer may fold the check of it away.
            Some(Op::Decorate)
                if inst.word(1) == Decoration::Alignment as u32
                    && !module.definition(inst.word(0)).is(Op::Variable) =>
            {
                continue;
            }
            _ => {}
        }
        push_opcode(&mut words, inst.opcode, &operands);
        if let Some(size) = subgroup.filter(|_| inst.is(Op::EntryPoint)) {
            push(&mut words, Op::ExecutionMode, &[function, ExecutionMode::SubgroupSize as u32, size]);
        }
    }
    [words, declared.globals, functions].concat()
}
