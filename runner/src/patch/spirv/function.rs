//! Copies one function with its checks. They split its blocks, so phis and loop headers must be mended.

use kscan_analyzer::spirv::Type;
use kscan_analyzer::spirv::words::Instruction;
use rustc_hash::FxHashMap;
use spirv::{Capability, LoopControl, MemoryAccess, Op, StorageClass};

use super::declarations::push_opcode;
use super::emitter::Code;
use super::places::{self, Scope};
use crate::patch::Coverage;
use crate::patch::checks::{Arithmetic, Checks, Emitter, Flag, Number};

pub struct Copier<'c, 'm> {
    pub code: &'c mut Code<'m>,
    pub checks: &'c Checks<'c>,
    pub scope: Scope,
    pub coverage: &'c mut [Coverage],
}

/// A branch out of a loop, and the variable that counts how often it was met.
#[derive(Clone, Copy)]
struct Exit {
    leaves_on: bool,
    counter: u32,
}

impl Copier<'_, '_> {
    /// `function` runs from its `OpFunction` to its `OpFunctionEnd`.
    pub fn copy(&mut self, function: &[Instruction]) {
        let mut exits: Vec<_> = super::loops::exits(function).into_iter().collect();
        exits.sort_unstable();
        let exits: Vec<_> = (exits.into_iter())
            .map(|(position, leaves_on)| (position, Exit { leaves_on, counter: self.code.declared.id() }))
            .collect();
        let start = self.code.words.len();
        let mut last_pieces = FxHashMap::default();
        let mut is_first = true;
        let (end, body) = function.split_last().expect("a function has an end");
        for block in body.chunk_by(|_, next| !next.is(Op::Label)) {
            let Some((label, block)) = block.split_first().filter(|(first, _)| first.is(Op::Label)) else {
                block.iter().for_each(|&inst| self.keep(inst));
                continue;
            };
            self.code.start_block(label.word(0));
            if std::mem::take(&mut is_first) {
                let counter_type = self.code.declared.pointer(StorageClass::Function, self.code.number_type);
                let zero = self.code.number(0).0;
                for (_, exit) in &exits {
                    self.code
                        .statement(Op::Variable, &[counter_type, exit.counter, StorageClass::Function as u32, zero]);
                }
            }
            last_pieces.insert(label.word(0), self.block(label.word(0), block, &exits));
        }
        self.keep(*end);
        self.mend_phis(start, function, &last_pieces);
    }

    /// Returns the label of the piece that ends with the block's own branch.
    fn block(&mut self, label: u32, block: &[Instruction], exits: &[(u32, Exit)]) -> u32 {
        let is_branch = |inst: &Instruction| matches!(inst.op(), Some(Op::Branch | Op::BranchConditional | Op::Switch));
        let branch = block.iter().copied().find(is_branch);
        let loop_merge = block.iter().copied().find(|inst| inst.is(Op::LoopMerge));
        let (phis, rest) = block.split_at(block.iter().rposition(|inst| inst.is(Op::Phi)).map_or(0, |last| last + 1));
        phis.iter().for_each(|&inst| self.keep(inst));

        // The back edge must still find the loop's merge instruction, so that moves ahead of the checks.
        let mut new_continue = None;
        if let Some((merge, branch)) = loop_merge.zip(branch) {
            let is_whole_loop = merge.word(1) == label && branch.operands.iter().take(3).any(|&target| target == label);
            new_continue = is_whole_loop.then(|| self.code.declared.id());
            let head = [merge.word(0), new_continue.unwrap_or(merge.word(1))];
            let body = self.code.declared.id();
            // Unrolling copies the checks too, and a driver can take minutes over the result.
            self.code.statement(Op::LoopMerge, &[head[0], head[1], LoopControl::DONT_UNROLL.bits()]);
            self.code.statement(Op::Branch, &[body]);
            self.code.start_block(body);
        }
        let mut before_branch = Vec::new();
        for &inst in rest {
            match inst.op() {
                Some(Op::LoopMerge) => {}
                Some(Op::SelectionMerge | Op::LoopControlINTEL) => before_branch.push(inst),
                _ if is_branch(&inst) => {
                    let mut operands = inst.operands.to_vec();
                    if let Ok(index) = exits.binary_search_by_key(&inst.position, |&(position, _)| position) {
                        operands[0] = self.with_fuel(Flag(operands[0]), exits[index].1).0;
                    }
                    if let Some(target) = new_continue {
                        self.code.statement(Op::Branch, &[target]);
                        self.code.start_block(target);
                    }
                    before_branch.iter().for_each(|&inst| self.keep(inst));
                    return self.branch(inst, &operands, loop_merge);
                }
                _ => self.instruction(inst),
            }
        }
        self.code.block
    }

    fn branch(&mut self, inst: Instruction, operands: &[u32], loop_merge: Option<Instruction>) -> u32 {
        // A header may branch two ways into its body; any other block needs a selection for that.
        let forks = |merge: Instruction| {
            inst.is(Op::BranchConditional)
                && inst.word(1) != inst.word(2)
                && [inst.word(1), inst.word(2)].iter().all(|&target| target != merge.word(0) && target != merge.word(1))
        };
        let unreached = (!self.code.is_kernel && loop_merge.is_some_and(forks)).then(|| self.code.declared.id());
        unreached.iter().for_each(|&label| self.code.statement(Op::SelectionMerge, &[label, 0]));
        push_opcode(&mut self.code.words, inst.opcode, operands);
        let last_piece = self.code.block;
        if let Some(label) = unreached {
            self.code.start_block(label);
            self.code.statement(Op::Unreachable, &[]);
        }
        last_piece
    }

    /// Leaving by the loop's own exit adds no edge, and invocations that loop together run out together.
    fn with_fuel(&mut self, condition: Flag, exit: Exit) -> Flag {
        let code = &mut *self.code;
        let rounds = Number(code.value(Op::Load, code.number_type, &[exit.counter]));
        let rounds = code.apply_with(Arithmetic::Add, rounds, 1);
        code.statement(Op::Store, &[exit.counter, rounds.0]);
        let is_out = self.checks.is_out_of_fuel(code, rounds);
        if exit.leaves_on {
            return code.either(condition, is_out);
        }
        let has_fuel = code.not(is_out);
        code.both(condition, has_fuel)
    }

    fn instruction(&mut self, inst: Instruction) {
        let watch = self.checks.watch;
        if watch.barriers.contains_key(&inst.position) && inst.is(Op::ControlBarrier) {
            self.checks.barrier(self.code, inst.position);
            if watch.drops_barriers() {
                return;
            }
        }
        let mut is_good = None;
        for (index, site) in watch.sites_at(inst.position) {
            let Some(place) = places::place(self.code, self.checks, &self.scope, inst, site) else { continue };
            self.coverage[index] = place.coverage(site);
            let flag = self.checks.access(self.code, index, &place);
            is_good = Some(is_good.map_or(flag, |other| self.code.both(other, flag)));
        }
        match is_good {
            Some(is_good) => self.guarded(inst, is_good),
            None => self.keep(inst),
        }
    }

    /// A load that is skipped gives zero.
    fn guarded(&mut self, inst: Instruction, is_good: Flag) {
        let code = &mut *self.code;
        let mut operands = inst.operands.to_vec();
        // Runtimes apply a copy's one alignment to its source too, where it is not promised and so not checked.
        if inst.is(Op::CopyMemorySized) && code.is_kernel && operands.len() > 3 {
            operands.splice(3.., [MemoryAccess::ALIGNED.bits(), 1]);
        }
        let result = inst.result().filter(|_| code.module.type_(inst.word(0)) != Type::Void);
        let Some(result) = result else {
            return code.when(is_good, |code| push_opcode(&mut code.words, inst.opcode, &operands));
        };
        let zero = zero(code, inst.word(0));
        let before = code.block;
        let mut inside = 0;
        operands[1] = code.declared.id();
        code.when(is_good, |code| {
            inside = code.block;
            push_opcode(&mut code.words, inst.opcode, &operands);
        });
        code.statement(Op::Phi, &[inst.word(0), result, operands[1], inside, zero, before]);
    }

    fn keep(&mut self, inst: Instruction) {
        // A compiler that is promised an address in bounds may fold the check of it away.
        let opcode = match inst.op() {
            Some(Op::InBoundsAccessChain) => Op::AccessChain as u16,
            Some(Op::InBoundsPtrAccessChain) => Op::PtrAccessChain as u16,
            _ => inst.opcode,
        };
        push_opcode(&mut self.code.words, opcode, inst.operands);
    }

    /// Each of the function's own phis must name the last piece of a predecessor.
    fn mend_phis(&mut self, mut at: usize, function: &[Instruction], last_pieces: &FxHashMap<u32, u32>) {
        let mut own = function.iter().filter(|inst| inst.is(Op::Phi)).map(|phi| phi.word(1)).peekable();
        while let Some(inst) = Instruction::at(&self.code.words, at as u32) {
            let is_own = inst.is(Op::Phi) && own.next_if_eq(&inst.word(1)).is_some();
            let end = inst.end() as usize;
            for parent in self.code.words[at..end].iter_mut().skip(4).step_by(2).filter(|_| is_own) {
                *parent = last_pieces.get(parent).copied().unwrap_or(*parent);
            }
            at = end;
        }
    }
}

fn zero(code: &mut Code, type_id: u32) -> u32 {
    let module = code.module;
    let mut pending = vec![type_id];
    let mut seen = rustc_hash::FxHashSet::default();
    let mut has_null = true;
    while let Some(part) = pending.pop() {
        match module.type_(part) {
            _ if !seen.insert(part) => {}
            // A module may load a small type without being allowed to compute with it, and a phi computes.
            Type::Integer(8) => code.declared.capabilities.push(Capability::Int8),
            Type::Integer(16) => code.declared.capabilities.push(Capability::Int16),
            Type::Float(16) if module.definition(part).operands.len() == 2 => {
                code.declared.capabilities.push(Capability::Float16)
            }
            Type::Pointer { .. } if !code.is_kernel && part == type_id => {
                let null = code.number(0);
                return code.value(Op::ConvertUToPtr, type_id, &[null.0]);
            }
            Type::Pointer { .. } => has_null &= code.is_kernel,
            Type::Struct(members) => pending.extend(members),
            _ => pending.extend(module.elements(part).map(|(element, _)| element)),
        }
    }
    code.declared.value(if has_null { Op::ConstantNull } else { Op::Undef }, &[type_id])
}
