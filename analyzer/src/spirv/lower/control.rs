//! Functions and their blocks.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use spirv::Op as SpvOp;

use super::{Leaves, Lowerer, Slot};
use crate::ir::cfg::{Edges, reverse_postorder};
use crate::ir::{BinaryOp, BlockId, Exit, Variable};
use crate::kernel::Incomplete;
use crate::spirv::Layout;
use crate::spirv::words::Instruction;

/// A run of variables, one for each scalar of a value.
#[derive(Clone, Copy)]
pub(super) struct Variables {
    first: u32,
    end: u32,
}

impl Variables {
    fn iter(self) -> impl Iterator<Item = Variable> {
        (self.first..self.end).map(Variable::from_u32)
    }
}

/// One inlined copy of a function.
struct Activation {
    /// Its blocks, as indices into the module's.
    spans: std::ops::Range<u32>,
    /// The IR block of its first block; the others follow.
    first_block: BlockId,
    after: BlockId,
    results: Variables,
    /// For each phi, the variables that its predecessors assign.
    phis: FxHashMap<u32, Variables>,
}

impl Lowerer<'_> {
    /// Lowers the body of `function` where the builder stands, and returns its result.
    pub(super) fn inline(&mut self, function: u32, arguments: &[Slot]) -> Result<Leaves, Incomplete> {
        let module = self.module;
        let spans = module.function_blocks(function);
        if spans.is_empty() {
            return Err(Incomplete::Malformed("an entry point has no body"));
        }
        self.calls.push(function);
        let parameters = module.function_body(function).take_while(|inst| !inst.is(SpvOp::Label));
        for (parameter, &argument) in parameters.filter(|inst| inst.is(SpvOp::FunctionParameter)).zip(arguments) {
            self.alias(parameter.word(1), argument);
        }

        let first_block = self.builder.body.blocks.next_key();
        spans.clone().for_each(|_| _ = self.builder.new_block());
        let results = self.variables(module.type_of(function));
        let mut activation =
            Activation { spans, first_block, after: self.builder.new_block(), results, phis: FxHashMap::default() };
        // Some producers use an id before the block that defines it, so the module's own order will not do.
        let successors = activation.spans.clone().map(|span| {
            let targets = self.targets(module.instruction(module.blocks[span as usize].terminator));
            targets
                .into_iter()
                .filter_map(|label| self.block_index(&activation, label).ok())
                .map(BlockId::new)
                .collect::<Edges>()
        });
        for index in reverse_postorder(successors.collect(), 0) {
            self.builder.start(BlockId::new(first_block.index() + index.index()));
            self.block(&mut activation, index.index())?;
            if self.builder.is_too_large() {
                return Err(Incomplete::TooLarge);
            }
        }
        self.calls.pop();
        self.builder.start(activation.after);
        Ok(activation.results.iter().map(|result| self.builder.get(result)).collect())
    }

    /// New variables for the scalars of a type.
    pub(super) fn variables(&mut self, type_id: u32) -> Variables {
        let module = self.module;
        let first = self.builder.body.variables.len() as u32;
        module.for_each_leaf(type_id, Layout::default(), 0, &mut |leaf, _| {
            _ = self.builder.variable(module.leaf_width(leaf))
        });
        Variables { first, end: self.builder.body.variables.len() as u32 }
    }

    /// Defines `id` as what `variables` hold.
    pub(super) fn define_from(&mut self, id: u32, variables: Variables) {
        let first = self.leaves.len() as u32;
        variables.iter().for_each(|variable| self.leaves.push(self.builder.get(variable)));
        self.alias(id, Slot { first: first + 1, count: self.leaves.len() as u32 - first, path: 0 });
    }

    pub(super) fn assign(&mut self, variables: Variables, id: u32) {
        for (index, variable) in variables.iter().enumerate() {
            let value = self.component(id, index);
            self.builder.set(variable, value);
        }
    }

    fn block_index(&self, activation: &Activation, label: u32) -> Result<usize, Incomplete> {
        let span = self.module.info(label).index.wrapping_sub(1);
        let is_here = activation.spans.contains(&span) && self.module.definition(label).is(SpvOp::Label);
        is_here
            .then(|| (span - activation.spans.start) as usize)
            .ok_or(Incomplete::Malformed("a branch leaves its function"))
    }

    /// The labels that a terminator names. A switch's default comes first.
    fn targets(&self, terminator: Instruction) -> SmallVec<[u32; 2]> {
        match terminator.op() {
            Some(SpvOp::Branch) => [terminator.word(0)].into_iter().collect(),
            Some(SpvOp::BranchConditional) => [terminator.word(1), terminator.word(2)].into(),
            Some(SpvOp::Switch) => {
                std::iter::once(terminator.word(1)).chain(self.cases(terminator).map(|case| case.1)).collect()
            }
            _ => SmallVec::new(),
        }
    }

    fn cases<'i>(&self, switch: Instruction<'i>) -> impl Iterator<Item = (u64, u32)> + use<'i> {
        let is_wide = self.module.leaf_width(self.module.type_of(switch.word(0))) > 32;
        switch.words_from(2).chunks_exact(2 + usize::from(is_wide)).map(|case| match *case {
            [low, high, label] => (u64::from(low) | u64::from(high) << 32, label),
            _ => (case[0].into(), case[1]),
        })
    }

    fn block(&mut self, activation: &mut Activation, index: usize) -> Result<(), Incomplete> {
        let module = self.module;
        let label = module.instruction(module.blocks[activation.spans.start as usize + index].label);
        for inst in Instruction::all_from(module.words(), label.end()) {
            self.builder.site.position = inst.position;
            let exit = match inst.op() {
                Some(SpvOp::Line | SpvOp::NoLine | SpvOp::Nop | SpvOp::LoopMerge | SpvOp::SelectionMerge) => continue,
                Some(SpvOp::Phi) => {
                    let variables = self.phi_variables(activation, inst);
                    self.define_from(inst.word(1), variables);
                    continue;
                }
                Some(SpvOp::FunctionCall) => {
                    self.call(inst)?;
                    continue;
                }
                Some(SpvOp::AssumeTrueKHR) => {
                    let condition = self.scalar(inst.word(0));
                    self.builder.assume(condition);
                    continue;
                }
                Some(SpvOp::Branch | SpvOp::BranchConditional | SpvOp::Switch) => {
                    self.branch(activation, label.word(0), inst)?
                }
                Some(SpvOp::Return | SpvOp::ReturnValue) => {
                    self.assign(activation.results, inst.word(0));
                    Exit::Jump(activation.after)
                }
                Some(SpvOp::Unreachable) => Exit::Abort,
                // The block ended in an instruction that ends the invocation, such as `OpKill`.
                Some(SpvOp::Label | SpvOp::FunctionEnd) => Exit::Return,
                _ => {
                    self.instruction(inst);
                    continue;
                }
            };
            self.builder.finish(exit);
            break;
        }
        Ok(())
    }

    fn phi_variables(&mut self, activation: &mut Activation, phi: Instruction) -> Variables {
        *activation.phis.entry(phi.word(1)).or_insert_with(|| self.variables(phi.word(0)))
    }

    fn branch(&mut self, activation: &mut Activation, from: u32, inst: Instruction) -> Result<Exit, Incomplete> {
        let module = self.module;
        let mut blocks = Edges::new();
        for label in self.targets(inst) {
            blocks.push(BlockId::new(activation.first_block.index() + self.block_index(activation, label)?));
            let leading = Instruction::all_from(module.words(), module.definition(label).end()).take_while(|inst| {
                matches!(inst.op(), Some(SpvOp::Phi | SpvOp::Line | SpvOp::NoLine | SpvOp::ExtInst))
            });
            for phi in leading.filter(|inst| inst.is(SpvOp::Phi)) {
                if let Some(incoming) = phi.words_from(2).chunks_exact(2).find(|incoming| incoming[1] == from) {
                    let variables = self.phi_variables(activation, phi);
                    self.assign(variables, incoming[0]);
                }
            }
        }
        if inst.is(SpvOp::BranchConditional) {
            return Ok(Exit::Branch(self.scalar(inst.word(0)), blocks[0], blocks[1]));
        }
        if inst.is(SpvOp::Switch) {
            let selector = self.scalar(inst.word(0));
            for ((bits, _), &target) in self.cases(inst).zip(&blocks[1..]) {
                let matches = self.builder.binary_with(BinaryOp::Eq, selector, bits);
                self.builder.branch_if(matches, target);
            }
        }
        Ok(Exit::Jump(blocks[0]))
    }
}
