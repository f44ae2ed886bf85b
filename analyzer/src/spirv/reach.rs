//! What each function of a module may touch, for the calls that are not followed.

use rustc_hash::FxHashSet;
use spirv::{Op, StorageClass};

use super::runtime::{self, Import};
use super::words::Instruction;
use super::{SpirvModule, Type};
use crate::ir::Space;
use crate::ir::calls::{CallGraph, Reach};

pub(super) struct Reaches {
    graph: CallGraph,
    /// The module's own private variables that some callable function names.
    private_variables: Vec<u32>,
}

impl SpirvModule<'_> {
    /// The space of a storage class: `None` if it is untracked, and `Some(None)` if it is generic.
    pub(super) fn space(&self, class: Option<StorageClass>) -> Option<Option<Space>> {
        use StorageClass::*;
        Some(Some(match class? {
            Workgroup => Space::Workgroup,
            Uniform | StorageBuffer | PhysicalStorageBuffer | CrossWorkgroup | DeviceOnlyALTERA | HostOnlyALTERA => {
                Space::Global
            }
            UniformConstant if self.is_kernel => Space::Global,
            Function | Private => Space::Private,
            PushConstant => Space::Argument,
            Generic => return Some(None),
            _ => return None,
        }))
    }

    /// Of a function with a body, or of any function. Also gives the private variables that it may change by name.
    pub(super) fn reach(&self, function: Option<u32>) -> (Reach, &[u32]) {
        let Reaches { graph, private_variables } = self.reaches.get_or_init(|| self.find_reaches());
        let node = function.and_then(|function| self.function_index(function));
        (graph.reach(node.unwrap_or(graph.any_function())), private_variables)
    }

    fn find_reaches(&self) -> Reaches {
        let mut reaches = Reaches { graph: CallGraph::new(self.functions.len()), private_variables: Vec::new() };
        let any = reaches.graph.any_function();
        let entries: FxHashSet<u32> = (0..self.entries.len()).map(|entry| self.entry_point(entry).word(1)).collect();
        for id in 0..self.ids.len() as u32 {
            let definition = self.definition(id);
            if definition.is(Op::Variable) && self.linkage_name(id).is_some() {
                self.add_pointer(&mut reaches, any, id);
            }
            let Some(index) = self.function_index(id) else { continue };
            if !entries.contains(&id) {
                reaches.graph.add_call(any, index);
            }
            for inst in self.function_body(id).filter(|&inst| !self.is_debug_info(inst)) {
                self.add_instruction(&mut reaches, index, inst);
            }
        }
        reaches.private_variables.sort_unstable();
        reaches.private_variables.dedup();
        reaches
    }

    fn add_instruction(&self, reaches: &mut Reaches, function: usize, inst: Instruction) {
        let graph = &mut reaches.graph;
        match inst.op() {
            Some(Op::FunctionCall) if self.function_blocks(inst.word(2)).is_empty() => {
                match runtime::classify(&self.import_name(inst.word(2))) {
                    Import::Undefined => graph.add_call(function, graph.any_function()),
                    Import::Barrier | Import::Supplied => graph.add(function, Reach::BARRIER),
                    _ => {}
                }
            }
            Some(Op::FunctionCall) => {
                graph.add_call(function, self.function_index(inst.word(2)).unwrap_or(graph.any_function()));
            }
            Some(op) if calls_unknown_code(op) => graph.add_call(function, graph.any_function()),
            Some(Op::ControlBarrier | Op::GroupWaitEvents | Op::ControlBarrierWaitINTEL | Op::MemoryNamedBarrier) => {
                graph.add(function, Reach::BARRIER);
            }
            Some(Op::Variable | Op::FunctionParameter) => return,
            _ => {}
        }
        for index in (0..inst.operands.len()).filter(|&index| inst.is_id(index) || inst.grammar().is_none()) {
            self.add_pointer(reaches, function, inst.word(index));
        }
    }

    /// Notes that a function uses an id, which need not be a pointer.
    fn add_pointer(&self, reaches: &mut Reaches, function: usize, id: u32) {
        let definition = self.definition(id);
        let is_value = definition.grammar().is_some_and(|grammar| grammar.has_type) && !definition.is(Op::Function);
        let (true, Type::Pointer { class, .. }) = (is_value, self.type_(definition.word(0))) else { return };
        if definition.is(Op::Variable) {
            match class {
                Some(StorageClass::Function) if !self.is_address_used(id) => return,
                Some(StorageClass::Private) => reaches.private_variables.push(id),
                _ => {}
            }
        }
        reaches.graph.add(function, self.space(class).map_or(Reach::empty(), Reach::of));
    }
}

/// Whether the instruction runs code that it does not name as a function of the module.
pub(super) fn calls_unknown_code(op: Op) -> bool {
    matches!(op, Op::FunctionPointerCallINTEL | Op::AsmCallINTEL | Op::EnqueueKernel)
}
