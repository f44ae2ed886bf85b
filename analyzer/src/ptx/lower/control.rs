//! Labels, branches, predication and calls.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::arithmetic::U32;
use super::{Activation, Held, Lowerer};
use crate::ir::builder::{MAX_CALL_DEPTH, NewAccess};
use crate::ir::{AccessKind, BarrierKind, BinaryOp, BlockId, Exit, ObjectId, Value};
use crate::kernel::Incomplete;
use crate::names::base_name;
use crate::ptx::statements::{Code, Operand, Statement};

/// The functions that the driver and the device runtime supply, by how their names start.
const SUPPLIED: [&str; 9] = ["vprintf", "vfprintf", "malloc", "free", "__", "cuda", "cnp", "nv", "llvm"];

/// What a caller passes for one result or parameter.
#[derive(Clone, Copy)]
pub(super) enum Argument {
    /// A `.param` variable, which caller and callee share.
    Object(ObjectId),
    Value(Value),
}

/// The blocks of one inlined function.
struct Targets {
    /// By the index of the statement that starts each.
    blocks: FxHashMap<u32, BlockId>,
    after: BlockId,
}

impl Targets {
    fn of(&self, code: &Code, operand: Option<&Operand>) -> Result<BlockId, Incomplete> {
        let statement = if let Some(&Operand::Label(label)) = operand { code.labels[label as usize] } else { None };
        statement
            .and_then(|statement| self.blocks.get(&statement).copied())
            .ok_or(Incomplete::Malformed("a branch has no target"))
    }
}

impl<'a> Lowerer<'a> {
    /// Lowers a function where the builder stands. `arguments` has one entry for each result, then for each
    /// parameter. Returns the final value of each result that is a register.
    pub(super) fn inline(&mut self, function: u32, arguments: &[Argument]) -> Result<Vec<Option<Value>>, Incomplete> {
        if self.calls.contains(&function) || self.calls.len() > MAX_CALL_DEPTH {
            return Err(Incomplete::Recursive);
        }
        self.calls.push(function);
        let declared = &self.module.functions[function as usize];
        let code = match self.parsed.get(&function) {
            Some(code) => Rc::clone(code),
            None => Rc::new(self.module.code(declared)?),
        };
        self.parsed.insert(function, Rc::clone(&code));
        let mut activation = Activation {
            code: &code,
            registers: vec![Held::Nothing; code.registers.len()],
            locals: vec![None; code.locals.len()],
        };
        for (&inside, &argument) in code.signature.iter().zip(arguments) {
            match (inside, argument) {
                (Operand::Local(local), Argument::Object(object)) => activation.locals[local as usize] = Some(object),
                (_, Argument::Value(value)) => self.write(&mut activation, inside, value, false),
                _ => {}
            }
        }

        let mut starts: Vec<u32> =
            code.branch_targets.iter().filter_map(|&label| code.labels[label as usize]).collect();
        starts.sort_unstable();
        starts.dedup();
        let targets = Targets {
            blocks: starts.iter().map(|&start| (start, self.builder.new_block())).collect(),
            after: self.builder.new_block(),
        };
        let mut starts = starts.into_iter().peekable();
        for index in 0..=code.statements.len() as u32 {
            if starts.next_if_eq(&index).is_some() {
                self.builder.start(targets.blocks[&index]);
            }
            // Nothing reaches the statements between a jump and the next label.
            if let Some(statement) = code.statements.get(index as usize).filter(|_| self.builder.is_open()) {
                self.guarded(&mut activation, statement, &targets)?;
            }
        }
        if self.builder.is_too_large() {
            return Err(Incomplete::TooLarge);
        }
        self.calls.pop();
        self.builder.start(targets.after);
        let results = code.signature.iter().take(declared.results.len());
        Ok(results
            .map(|&result| {
                if let Operand::Register(register) = result {
                    Some(self.register(&mut activation, register))
                } else {
                    None
                }
            })
            .collect())
    }

    #[inline]
    fn guarded(
        &mut self,
        activation: &mut Activation<'a, '_>,
        statement: &Statement<'a>,
        targets: &Targets,
    ) -> Result<(), Incomplete> {
        self.builder.site.position = statement.position;
        let Some((predicate, wanted)) = statement.guard else { return self.unguarded(activation, statement, targets) };
        let (condition, code) = (self.register(activation, predicate), activation.code);
        let is_branch = statement.opcode.name() == b"bra";
        let taken = if is_branch {
            targets.of(code, code.operands(statement.operands).first())?
        } else {
            self.builder.new_block()
        };
        let next = self.builder.new_block();
        self.builder.finish(if wanted {
            Exit::Branch(condition, taken, next)
        } else {
            Exit::Branch(condition, next, taken)
        });
        if !is_branch {
            self.builder.start(taken);
            self.unguarded(activation, statement, targets)?;
        }
        self.builder.start(next);
        Ok(())
    }

    #[inline]
    fn unguarded(
        &mut self,
        activation: &mut Activation<'a, '_>,
        statement: &Statement<'a>,
        targets: &Targets,
    ) -> Result<(), Incomplete> {
        let code = activation.code;
        let operands = code.operands(statement.operands);
        match (statement.opcode.name(), operands) {
            (b"bra", _) => self.builder.finish(Exit::Jump(targets.of(code, operands.first())?)),
            (b"ret", _) => self.builder.finish(Exit::Jump(targets.after)),
            (b"exit", _) => self.builder.finish(Exit::Return),
            (b"trap", _) => self.builder.finish(Exit::Abort),
            (b"brx", &[index, Operand::Label(table)]) => {
                let index = self.read(activation, index, U32);
                let tables = code
                    .jump_tables
                    .iter()
                    .filter(|(label, _)| code.labels[*label as usize] == code.labels[table as usize]);
                for (number, target) in tables.flat_map(|&(_, run)| code.operands(run)).enumerate() {
                    let is_it = self.builder.binary_with(BinaryOp::Eq, index, number as u64);
                    self.builder.branch_if(is_it, targets.of(code, Some(target))?);
                }
                self.builder.finish(Exit::Abort);
            }
            (b"call", _) => self.call(activation, statement)?,
            _ => self.statement(activation, statement),
        }
        Ok(())
    }

    /// `call (results), function, (parameters)`, where either list may be missing.
    fn call(&mut self, activation: &mut Activation<'a, '_>, statement: &Statement<'a>) -> Result<(), Incomplete> {
        let code = activation.code;
        let (results, rest) = code.split(statement);
        let list =
            |operand: Option<Operand>| if let Some(Operand::List(run)) = operand { code.operands(run) } else { &[] };
        let (results, parameters) = (list(results), list(rest.get(1).copied()));
        let mut argument = |&operand: &Operand<'a>| match self.named_object(activation, operand) {
            Some(object) => Argument::Object(object),
            None => Argument::Value(self.address(activation, operand)),
        };
        let arguments: Vec<Argument> = results.iter().chain(parameters).map(&mut argument).collect();
        let callee = if let Some(&Operand::Function(function)) = rest.first() { Some(function) } else { None };
        match callee.map(|function| (function, &self.module.functions[function as usize])) {
            Some((function, declared)) if declared.body.is_some() => {
                let caller = self.builder.enter_call();
                let values = self.inline(function, &arguments)?;
                self.builder.site = caller;
                for (&result, value) in results.iter().zip(values) {
                    value.into_iter().for_each(|value| self.write(activation, result, value, false));
                }
            }
            other => {
                let symbol = other.map(|(_, declared)| String::from_utf8_lossy(declared.name));
                let result = self.external_call(symbol.as_deref(), arguments.split_at(results.len()));
                results.iter().for_each(|&register| self.write_unknown(activation, Some(register), result));
            }
        }
        Ok(())
    }

    /// A call through a pointer, or to a function that the module only declares.
    fn external_call(&mut self, symbol: Option<&str>, (results, parameters): (&[Argument], &[Argument])) -> Value {
        let is_supplied =
            symbol.is_some_and(|symbol| SUPPLIED.iter().any(|start| base_name(symbol).starts_with(start)));
        let mut passed = Vec::new();
        for &parameter in parameters {
            match parameter {
                Argument::Value(value) => passed.push(value),
                Argument::Object(object) => passed.extend(
                    self.words_of(object, AccessKind::Read)
                        .map(|(access, offset, width)| self.builder.read(access, offset, width)),
                ),
            }
        }
        self.builder.effect(&passed);
        if !is_supplied {
            self.builder.barrier(BarrierKind::Unknown);
            self.interface.undefined_calls.extend(symbol.map(|symbol| (symbol.to_owned(), self.builder.site)));
        }
        for &result in results {
            let Argument::Object(object) = result else { continue };
            for (access, offset, width) in self.words_of(object, AccessKind::Write) {
                let unknown = self.builder.foreign(&[], width);
                self.builder.write(access, offset, unknown);
            }
        }
        if symbol == Some("__assertfail") {
            let unreachable = self.builder.new_block();
            self.builder.finish(Exit::Abort);
            self.builder.start(unreachable);
        }
        self.builder.foreign(&[], 64)
    }

    /// Accesses the whole of a `.param` variable, and lists the offset and the width of each word of it.
    fn words_of(&mut self, object: ObjectId, kind: AccessKind) -> impl Iterator<Item = (Value, u32, u8)> + use<> {
        let (base, size) = (self.builder.body.objects[object].base, self.builder.body.objects[object].size);
        let bytes = size.and_then(|size| self.builder.body.constant(size)).unwrap_or(0).min(4096) as u32;
        let width = self.builder.constant(bytes.into(), 64);
        let access = self.builder.access(NewAccess::plain(kind, None, base, width, 1));
        (0..bytes).step_by(8).map(move |offset| (access, offset, (bytes - offset).min(8) as u8 * 8))
    }
}
