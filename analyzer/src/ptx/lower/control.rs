//! Labels, branches and predication.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::arithmetic::U32;
use super::calls::Argument;
use super::{Activation, Held, Lowerer};
use crate::ir::{BinaryOp, BlockId, Exit, Value};
use crate::kernel::Incomplete;
use crate::ptx::statements::{Code, Operand, Statement};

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
        let condition = self.register(activation, predicate);
        let code = activation.code;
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
}
