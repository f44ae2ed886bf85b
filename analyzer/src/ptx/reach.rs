//! What each function of a module may touch, for the calls that are not followed.

use super::opcode::StateSpace;
use super::statements::{Code, Operand, Statement};
use super::{Function, PtxModule};
use crate::ir::calls::{CallGraph, Reach};

/// The driver's own functions. None of them writes memory that the kernel has an address of.
const SYSTEM_CALLS: [&[u8]; 5] = [b"vprintf", b"vfprintf", b"malloc", b"free", b"__assertfail"];

impl PtxModule<'_> {
    /// Of a function, or of one that only a pointer names.
    pub(super) fn reach(&self, function: Option<u32>) -> Reach {
        if function.is_some_and(|function| self.functions[function as usize].is_system_call()) {
            return Reach::empty();
        }
        let graph = self.call_graph.get_or_init(|| self.find_reaches());
        graph.reach(function.map_or(graph.any_function(), |function| function as usize))
    }

    fn find_reaches(&self) -> CallGraph {
        let mut graph = CallGraph::new(self.functions.len());
        let any = graph.any_function();
        if self.variables.iter().any(|variable| variable.space == Some(StateSpace::Shared) && variable.is_linked()) {
            graph.add(any, Reach::WORKGROUP);
        }
        let is_callable = |function: &Function| !function.is_kernel && !function.is_system_call();
        for (index, function) in self.functions.iter().enumerate().filter(|(_, function)| is_callable(function)) {
            graph.add_call(any, index);
            if function.body.is_none() {
                graph.add_call(index, any);
                continue;
            }
            let Ok(code) = self.code(function) else {
                graph.add(index, Reach::all());
                continue;
            };
            for statement in &code.statements {
                match (statement.opcode.name(), code.split(statement).1.first()) {
                    (b"call", Some(&Operand::Function(callee))) => graph.add_call(index, callee as usize),
                    (b"call", _) => graph.add_call(index, any),
                    _ => graph.add(index, self.reach_of_statement(&code, statement)),
                }
            }
        }
        graph
    }

    fn reach_of_statement(&self, code: &Code, statement: &Statement) -> Reach {
        let opcode = &statement.opcode;
        let own = match opcode.name() {
            b"bar" | b"barrier" | b"mbarrier" => Reach::BARRIER,
            b"alloca" => Reach::PRIVATE,
            _ if opcode.reads_through_descriptor() => Reach::WORKGROUP,
            _ => Reach::empty(),
        };
        let operands = code.operands(statement.operands);
        let addresses = operands.iter().filter(|operand| operand.is_address()).count();
        let accessed = (0..addresses).map(|index| opcode.space_of_address(index)).map(reach_of_space);
        let named = operands.iter().map(|&operand| self.reach_of_name(code, operand));
        accessed.chain(named).fold(own, Reach::union)
    }

    /// A variable's address may be made generic, and used anywhere.
    fn reach_of_name(&self, code: &Code, operand: Operand) -> Reach {
        match operand {
            Operand::Variable(variable) => reach_of_space(self.variables[variable as usize].space),
            Operand::Local(local) => reach_of_space(code.locals[local as usize].space),
            Operand::Address(run) | Operand::Element(run) | Operand::Sum(run) => {
                code.operands(run).iter().map(|&term| self.reach_of_name(code, term)).collect()
            }
            _ => Reach::empty(),
        }
    }
}

fn reach_of_space(space: Option<StateSpace>) -> Reach {
    match space {
        Some(StateSpace::Param) => Reach::empty(),
        _ => Reach::of(space.and_then(StateSpace::in_ir)),
    }
}

impl Function<'_> {
    fn is_system_call(&self) -> bool {
        self.body.is_none() && SYSTEM_CALLS.contains(&self.name)
    }
}
