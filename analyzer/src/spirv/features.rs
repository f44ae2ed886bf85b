//! The capabilities and extensions that a module needs, and the instructions that need them.

use rustc_hash::FxHashSet;
use spirv::{Capability, Op};

use super::words::Instruction;
use super::{SpirvModule, Type};
use crate::ir::builder::MAX_CALL_DEPTH;
use crate::launch::{SpirvVersion, Target};
use crate::module::{MissingFeature, Remedy};

impl SpirvModule<'_> {
    /// The names of the declared capabilities and extensions.
    pub(crate) fn features(&self) -> Vec<String> {
        let name = |&number: &u32| {
            Capability::from_u32(number).map_or_else(|| format!("capability {number}"), |known| format!("{known:?}"))
        };
        self.capabilities.iter().map(name).chain(self.extensions.iter().cloned()).collect()
    }

    pub(crate) fn missing_features(&self, entry: usize, target: &Target) -> Vec<MissingFeature> {
        let mut missing = Vec::from_iter(self.missing_version(target));
        if target.lacks.is_empty() {
            return missing;
        }
        for (index, name) in self.features().into_iter().enumerate().filter(|(_, name)| target.lacks_feature(name)) {
            let capability = self.capabilities.get(index).copied().and_then(Capability::from_u32);
            let user = |function| self.first_use(function, capability?, &mut FxHashSet::default(), 0);
            let calls = user(self.entry_point(entry).word(1));
            // SYCL and OpenCL judge each kernel on its own; Vulkan refuses the module for a declaration alone.
            let is_anothers = || (0..self.entries.len()).any(|other| user(self.entry_point(other).word(1)).is_some());
            if calls.is_some() || !self.is_kernel || !is_anothers() {
                let is_float_atomic = name.starts_with("AtomicFloat") || name.contains("atomic_float");
                missing.push(MissingFeature {
                    remedy: if is_float_atomic { Remedy::CompareAndSwap } else { Remedy::DoWithout },
                    name,
                    calls: calls.unwrap_or_default(),
                    needs: None,
                });
            }
        }
        missing
    }

    fn missing_version(&self, target: &Target) -> Option<MissingFeature> {
        let [_, major, minor, _] = self.words[1].to_be_bytes();
        let own = SpirvVersion { major, minor };
        let newest = target.spirv.filter(|&newest| newest < own)?;
        let remedy = Remedy::BuildAs(format!("SPIR-V {newest}"));
        Some(MissingFeature { name: format!("SPIR-V {own}"), needs: None, remedy, calls: Vec::new() })
    }

    /// The position of the first instruction that needs `capability`, then those of the calls that lead to it.
    fn first_use(
        &self,
        function: u32,
        capability: Capability,
        seen: &mut FxHashSet<u32>,
        depth: usize,
    ) -> Option<Vec<u32>> {
        if !seen.insert(function) || depth > MAX_CALL_DEPTH {
            return None;
        }
        self.function_body(function).find_map(|inst| {
            let mut calls = match inst.is(Op::FunctionCall) {
                true => self.first_use(inst.word(2), capability, seen, depth + 1)?,
                false => self.needs(inst, capability).then(Vec::new)?,
            };
            calls.push(inst.position);
            Some(calls)
        })
    }

    fn needs(&self, inst: Instruction, capability: Capability) -> bool {
        use Capability::*;
        let Some(grammar) = inst.grammar().filter(|_| !inst.is(Op::FunctionParameter)) else { return false };
        let result = if grammar.has_type { inst.word(0) } else { 0 };
        let scalar = self.type_(self.elements(result).map_or(result, |(element, _)| element));
        let is_listed = grammar.capabilities.contains(&(capability as u32)) && capability != Matrix;
        match capability {
            Float16 => scalar == Type::Float(16),
            Float64 => scalar == Type::Float(64),
            Int8 => scalar == Type::Integer(8),
            Int16 => scalar == Type::Integer(16),
            Int64 => scalar == Type::Integer(64),
            Int64Atomics => {
                scalar == Type::Integer(64) && (Op::AtomicLoad as u16..=Op::AtomicXor as u16).contains(&inst.opcode)
            }
            AtomicFloat16AddEXT | AtomicFloat16MinMaxEXT => is_listed && scalar == Type::Float(16),
            AtomicFloat32AddEXT | AtomicFloat32MinMaxEXT => is_listed && scalar == Type::Float(32),
            AtomicFloat64AddEXT | AtomicFloat64MinMaxEXT => is_listed && scalar == Type::Float(64),
            _ => is_listed,
        }
    }
}
