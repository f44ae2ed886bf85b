//! Calls: those that are inlined, and those that cannot be.

use super::{Activation, Lowerer};
use crate::ir::builder::{MAX_CALL_DEPTH, NewAccess};
use crate::ir::calls::Reach;
use crate::ir::{AccessKind, Exit, ObjectId, Value};
use crate::kernel::Incomplete;
use crate::names::base_name;
use crate::ptx::statements::{Operand, Statement};

/// A larger parameter of a call that is not followed stays in memory.
const MAX_PARAMETER_BYTES: u64 = 4096;
/// The functions that the driver and the device runtime supply, by how their names start.
const SUPPLIED: [&str; 9] = ["vprintf", "vfprintf", "malloc", "free", "__", "cuda", "cnp", "nv", "llvm"];

/// What a caller passes for one result or parameter.
#[derive(Clone, Copy)]
pub(super) enum Argument {
    /// A `.param` variable, which caller and callee share.
    Object(ObjectId),
    Value(Value),
}

impl<'a> Lowerer<'a> {
    /// `call (results), function, (parameters)`, where either list may be missing.
    pub(super) fn call(
        &mut self,
        activation: &mut Activation<'a, '_>,
        statement: &Statement<'a>,
    ) -> Result<(), Incomplete> {
        let code = activation.code;
        let (results, rest) = code.split(statement);
        let list =
            |operand: Option<Operand>| if let Some(Operand::List(run)) = operand { code.operands(run) } else { &[] };
        let results = list(results);
        let parameters = list(rest.get(1).copied());
        let mut argument = |&operand: &Operand<'a>| match self.named_object(activation, operand) {
            Some(object) => Argument::Object(object),
            None => Argument::Value(self.address(activation, operand)),
        };
        let arguments: Vec<Argument> = results.iter().chain(parameters).map(&mut argument).collect();
        let callee = if let Some(&Operand::Function(function)) = rest.first() { Some(function) } else { None };
        if let Some(function) = callee.filter(|&function| self.can_inline(function)) {
            let caller = self.builder.enter_call();
            let values = self.inline(function, &arguments)?;
            self.builder.site = caller;
            for (&result, value) in results.iter().zip(values) {
                value.into_iter().for_each(|value| self.write(activation, result, value, false));
            }
        } else {
            self.unfollowed_call(callee, &arguments[results.len()..]);
            arguments[..results.len()].iter().for_each(|&result| self.unknown_result(result));
            let result = self.builder.foreign(&[], 64);
            results.iter().for_each(|&register| self.write_unknown(activation, Some(register), result));
        }
        Ok(())
    }

    fn can_inline(&self, function: u32) -> bool {
        let has_body = self.module.functions[function as usize].body.is_some();
        has_body && !self.calls.contains(&function) && self.calls.len() <= MAX_CALL_DEPTH
    }

    /// `callee` is `None` for a call through a pointer.
    fn unfollowed_call(&mut self, callee: Option<u32>, parameters: &[Argument]) {
        let passed: Vec<Value> = parameters.iter().flat_map(|&parameter| self.passed_values(parameter)).collect();
        let declared = callee.map(|function| &self.module.functions[function as usize]);
        let external = declared.filter(|declared| declared.body.is_none());
        let symbol = external.map(|declared| String::from_utf8_lossy(declared.name));
        let mut reach = self.module.reach(callee);
        match &symbol {
            // A runtime has no name for the kernel's memory, and does not call back into it.
            Some(symbol) if SUPPLIED.iter().any(|start| base_name(symbol).starts_with(start)) => {
                let may_be_address = |&value: &Value| self.builder.body.width(value) >= self.module.address_width;
                reach &= if passed.iter().any(may_be_address) { Reach::of(None) } else { Reach::empty() };
            }
            Some(symbol) => self.interface.undefined_calls.push((symbol.to_string(), self.builder.site)),
            None => {}
        }
        self.builder.unfollowed_call(reach, &passed);
        if symbol.as_deref() == Some("__assertfail") {
            let unreachable = self.builder.new_block();
            self.builder.finish(Exit::Abort);
            self.builder.start(unreachable);
        }
    }

    fn passed_values(&mut self, parameter: Argument) -> Vec<Value> {
        match parameter {
            Argument::Value(value) => vec![value],
            Argument::Object(object) => match self.words_of(object, AccessKind::Read) {
                Some(words) => words.map(|(access, offset, width)| self.builder.read(access, offset, width)).collect(),
                None => vec![self.builder.body.objects[object].base],
            },
        }
    }

    fn unknown_result(&mut self, result: Argument) {
        let Argument::Object(object) = result else { return };
        let Some(words) = self.words_of(object, AccessKind::Write) else {
            return self.builder.effect(&[self.builder.body.objects[object].base]);
        };
        for (access, offset, width) in words {
            let unknown = self.builder.foreign(&[], width);
            self.builder.write(access, offset, unknown);
        }
    }

    /// Accesses the whole of a `.param` variable, and lists the offset and the width of each word of it.
    fn words_of(
        &mut self,
        object: ObjectId,
        kind: AccessKind,
    ) -> Option<impl Iterator<Item = (Value, u32, u8)> + use<>> {
        let base = self.builder.body.objects[object].base;
        let size = self.builder.body.objects[object].size;
        let bytes = self.builder.body.constant(size?).filter(|&bytes| bytes <= MAX_PARAMETER_BYTES)? as u32;
        let width = self.builder.constant(bytes.into(), 64);
        let access = self.builder.access(NewAccess::plain(kind, None, base, width, 1));
        Some((0..bytes).step_by(8).map(move |offset| (access, offset, (bytes - offset).min(8) as u8 * 8)))
    }
}
