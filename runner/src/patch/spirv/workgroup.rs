//! Gives each workgroup of an OpenCL kernel its own copy of every workgroup variable.
//!
//! Clang names a `local` variable `KERNEL.NAME`. In a module from SYCL that name is all that PoCL goes by, and it makes
//! any other variable one global for all the workgroups that run at a time. The patch adds a variable and may rename
//! the kernel, so it names them all anew.

use kscan_analyzer::spirv::words::{HEADER_WORDS, Instruction};
use rustc_hash::FxHashSet;
use spirv::{Decoration, Op, StorageClass};

use super::declarations::{push, push_opcode, string_words};

/// The module with its workgroup variables named for `kernel`, which uses the ids in `used`.
pub fn name_variables(module: &[u32], kernel: &str, used: &FxHashSet<u32>) -> Vec<u32> {
    let instructions = || Instruction::all_from(module, HEADER_WORDS as u32);
    let is_local = |inst: &Instruction| inst.is(Op::Variable) && inst.word(2) == StorageClass::Workgroup as u32;
    let mut variables: Vec<u32> = instructions().filter(is_local).map(|inst| inst.word(1)).collect();
    variables.retain(|variable| used.contains(variable));

    let mut words = module[..HEADER_WORDS].to_vec();
    let mut are_named = false;
    for inst in instructions() {
        if !are_named && !precedes_names(inst) {
            for &variable in &variables {
                let name = string_words(&format!("{kernel}.{variable}"));
                push(&mut words, Op::Name, &[&[variable], &name[..]].concat());
            }
            are_named = true;
        }
        let is_linkage = inst.is(Op::Decorate) && inst.word(1) == Decoration::LinkageAttributes as u32;
        let is_old_name = (inst.is(Op::Name) || is_linkage) && variables.contains(&inst.word(0));
        if !is_old_name {
            push_opcode(&mut words, inst.opcode, inst.operands);
        }
    }
    words
}

fn precedes_names(inst: Instruction) -> bool {
    use Op::*;
    let header = [Capability, Extension, ExtInstImport, MemoryModel, EntryPoint, ExecutionMode, ExecutionModeId];
    let sources = [String, Source, SourceContinued, SourceExtension];
    header.into_iter().chain(sources).any(|op| inst.is(op))
}
