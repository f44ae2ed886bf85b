//! Rebuilds a body in SSA form: orders its blocks, turns variables into phis, and folds what that uncovers.

use cranelift_entity::EntityRef;
use smallvec::SmallVec;

use super::builder::{Builder, NewAccess};
use super::cfg::{Cfg, Irreducible};
use super::promote::Promotion;
use super::*;

pub(crate) struct Rebuilt {
    pub body: Body,
    pub cfg: Cfg,
    /// Whether a branch was folded away, which leaves `cfg` with edges that `body` no longer has.
    pub lost_edges: bool,
}

/// `old_cfg` is the graph that the phis of `old` follow, if it has any. `unrolled` is from [`trips::to_unroll`], and
/// does not go with a promotion.
pub(crate) fn rebuild(
    mut old: Body,
    old_cfg: Option<&Cfg>,
    promotion: &Promotion,
    unrolled: &[(BlockId, u8)],
) -> Result<Rebuilt, Irreducible> {
    let (cfg, order) = Cfg::new(&old)?;
    let mut builder = Builder::new(old.insts.len());
    builder.body.objects = std::mem::take(&mut old.objects);
    for _ in 1..order.len() {
        builder.new_block();
    }
    let mut numbers = vec![BlockId::new(0); old.blocks.len()];
    for (new, block) in order.iter().enumerate() {
        numbers[block.index()] = BlockId::new(new);
    }
    let undefined = builder.leaf(Op::Undefined, 64);
    let mut rebuilder = Rebuilder {
        values: vec![undefined; old.insts.len()],
        definitions: Vec::with_capacity(2 * old.variables.len()),
        latest: vec![None; old.variables.len()],
        open_phis: Vec::new(),
        old: &old,
        old_cfg,
        promotion,
        cfg: &cfg,
        order: &order,
        builder,
    };
    rebuilder.copy_floating();

    let mut phis = phis::place(&old, &cfg, &order, promotion).into_iter().peekable();
    let mut lost_edges = false;
    for (index, &old_block) in order.iter().enumerate() {
        let block = BlockId::new(index);
        if index > 0 {
            rebuilder.builder.start(block);
        }
        while let Some((_, variable)) = phis.next_if(|phi| phi.0 == block) {
            let phi = rebuilder.phi(block, Merged::Variable(variable), old.variables[variable]);
            rebuilder.define(variable, block, phi);
        }
        let Block { exit, site, .. } = old.blocks[old_block];
        let header = cfg.loops_around(block).next().map(|header| order[header.index()]);
        // The header of an unrolled loop gets all its code. The test is then a constant, which cuts the back edge.
        match unrolled.binary_search_by_key(&header, |&(header, _)| Some(header)).map(|index| unrolled[index]) {
            Ok((header, rounds)) if header == old_block => rebuilder.unroll(header, rounds, block),
            Ok(_) => {}
            Err(_) => rebuilder.copy_block(old_block, block),
        }
        let number = |block: BlockId| numbers[block.index()];
        let values = &rebuilder.values;
        let exit = match exit {
            Exit::Jump(next) => Exit::Jump(number(next)),
            Exit::Branch(condition, taken, other) => {
                Exit::Branch(values[condition.index()], number(taken), number(other))
            }
            Exit::Assume(condition, next) => Exit::Assume(values[condition.index()], number(next)),
            Exit::Return | Exit::Abort => exit,
        };
        rebuilder.builder.site = site;
        rebuilder.builder.finish(exit);
        lost_edges |= rebuilder.builder.body.blocks[block].exit != exit;
    }
    rebuilder.close_phis();
    let body = rebuilder.builder.body;
    Ok(Rebuilt { body, cfg, lost_edges })
}

struct Rebuilder<'a> {
    old: &'a Body,
    old_cfg: Option<&'a Cfg>,
    promotion: &'a Promotion,
    cfg: &'a Cfg,
    order: &'a [BlockId],
    builder: Builder,
    /// The new value of each old one.
    values: Vec<Value>,
    definitions: Vec<Definition>,
    /// For each variable, its newest entry in `definitions`.
    latest: Vec<Option<u32>>,
    /// The phis of loop headers, whose operands exist only once the loop is copied.
    open_phis: Vec<(Value, BlockId, Merged)>,
}

struct Definition {
    block: BlockId,
    value: Value,
    previous: Option<u32>,
}

/// What a phi merges.
#[derive(Clone, Copy)]
enum Merged {
    Variable(Variable),
    OldPhi(List),
}

impl Rebuilder<'_> {
    fn copy_floating(&mut self) {
        let entry = BlockId::new(0);
        for (value, _) in self.old.insts.iter().filter(|(_, inst)| inst.scope != Scope::Block) {
            self.copy(value, entry);
        }
        for (variable, value) in self.promotion.initial_values(&mut self.builder, &self.old.variables) {
            self.define(variable, entry, value);
        }
        let new = |value: Value| self.values[value.index()];
        self.builder.body.required_size = self.old.required_size.map(|size| size.map(new));
        for object in self.builder.body.objects.values_mut() {
            (object.base, object.size) = (new(object.base), object.size.map(new));
        }
    }

    fn copy_block(&mut self, old_block: BlockId, block: BlockId) {
        let old = self.old;
        for value in old.blocks[old_block].values().filter(|&value| old.insts[value].scope == Scope::Block) {
            self.copy(value, block);
        }
    }

    /// Copies a straight loop into one block: `rounds` times whole, and then as far as its test.
    fn unroll(&mut self, header: BlockId, rounds: u8, block: BlockId) {
        let (old, Some(cfg)) = (self.old, self.old_cfg) else { return };
        let end_of = |block: Option<BlockId>| old.blocks[block.unwrap_or(header)].insts.end;
        let whole = end_of(cfg.loop_end(header));
        let tested = end_of(cfg.loop_exits(old, header).next());
        let is_phi = |&value: &Value| matches!(old.op(value), Op::Phi(_));
        for round in 0..=rounds {
            let values = (old.blocks[header].insts.start..if round < rounds { whole } else { tested }).map(Value);
            let incoming = |phi: Value| (phi, self.values[old.operands(phi)[usize::from(round > 0)].index()]);
            let phis: SmallVec<[_; 8]> = values.clone().filter(is_phi).map(incoming).collect();
            phis.into_iter().for_each(|(phi, value)| self.values[phi.index()] = value);
            values
                .filter(|value| !is_phi(value) && old.insts[*value].scope == Scope::Block)
                .for_each(|value| self.copy(value, block));
        }
    }

    fn copy(&mut self, value: Value, block: BlockId) {
        let Inst { op, width, position, scope } = self.old.insts[value];
        self.builder.site.position = position;
        if !self.promotion.is_empty && self.copy_promoted(value, block).is_some() {
            return;
        }
        let builder = &mut self.builder;
        let values = &self.values;
        let new = |value: Value| values[value.index()];
        let all = |list| self.old.list(list).iter().map(|&value| new(value)).collect::<SmallVec<[Value; 8]>>();
        self.values[value.index()] = match op {
            Op::Const(bits) => builder.constant(bits, width),
            Op::Undefined | Op::Input(..) | Op::Spec(_) | Op::Builtin(_) | Op::Base(_) | Op::SizeOf(_) => {
                builder.leaf(op, width)
            }
            Op::Unary(op, a) => builder.unary(op, new(a), width),
            Op::Binary(op, a, b) => builder.binary(op, new(a), new(b)),
            Op::Select(condition, yes, no) => builder.select(new(condition), new(yes), new(no)),
            Op::FusedMultiplyAdd(a, b, c) => builder.fused_multiply_add(new(a), new(b), new(c)),
            Op::Opaque(_) if scope != Scope::Block => builder.unknown_constant(width),
            Op::Opaque(list) => builder.opaque(&all(list), width),
            Op::Foreign(list) => builder.foreign(&all(list), width),
            Op::Shuffle(a, lane) => builder.shuffle(new(a), new(lane)),
            Op::Reduce(a) => builder.reduce(new(a), width),
            Op::Access(access) => {
                let old = &self.old.accesses[access];
                let subscripts = builder.body.new_list(&all(old.subscripts));
                builder.site = old.site;
                builder.access(NewAccess { address: new(old.address), width: new(old.width), subscripts, ..old.into() })
            }
            Op::Read(access, offset) => builder.read(new(access), offset, width),
            Op::Write(access, offset, a) => return builder.write(new(access), offset, new(a)),
            Op::Barrier(..) => builder.push(op, 0, Scope::Block),
            Op::Effect(list) => return builder.effect(&all(list)),
            Op::Phi(list) => self.phi(block, Merged::OldPhi(list), width),
            Op::Element(array, index) => builder.push(Op::Element(array, new(index)), width, scope),
            Op::SizeAt(pointer) => builder.push(Op::SizeAt(new(pointer)), width, scope),
            Op::Get(variable) => self.value_in(variable, block),
            Op::Set(variable, a) => return self.define(variable, block, new(a)),
            Op::Nothing => return,
        };
    }

    /// Replaces an instruction that touches promoted memory. Returns `None` where the instruction is still needed.
    fn copy_promoted(&mut self, value: Value, block: BlockId) -> Option<()> {
        let old = self.old;
        let promotion = self.promotion;
        match old.op(value) {
            Op::Access(_) => {
                promotion.cells_at(old, value, 0, 0).filter(|_| !promotion.keeps(old, value))?;
            }
            Op::Read(access, offset) => {
                let cells = promotion.cells_at(old, access, offset, old.width(value))?;
                let parts: SmallVec<[Value; 4]> = cells.iter().map(|cell| self.value_in(cell.1, block)).collect();
                self.values[value.index()] = match parts[..] {
                    [whole] => self.builder.resize(whole, old.width(value), false),
                    _ => self.builder.regroup(&parts, std::iter::once(old.width(value)))[0],
                };
            }
            Op::Write(access, offset, stored) => {
                let cells = promotion.cells_at(old, access, offset, old.width(stored))?;
                let stored =
                    self.builder.resize(self.values[stored.index()], old.width(stored).next_multiple_of(8), false);
                if let [(_, whole)] = *cells {
                    self.define(whole, block, stored);
                } else {
                    let parts = self.builder.regroup(&[stored], cells.iter().map(|cell| old.variables[cell.1]));
                    cells.iter().zip(parts).for_each(|(cell, part)| self.define(cell.1, block, part));
                }
                if promotion.keeps(old, access) {
                    return None;
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn define(&mut self, variable: Variable, block: BlockId, value: Value) {
        let previous = self.latest[variable.index()];
        match previous.map(|index| &mut self.definitions[index as usize]) {
            Some(definition) if definition.block == block => definition.value = value,
            _ => {
                self.latest[variable.index()] = Some(self.definitions.len() as u32);
                self.definitions.push(Definition { block, value, previous });
            }
        }
    }

    /// Blocks are copied in order, so the newest definition that dominates `block` is the nearest.
    fn value_in(&mut self, variable: Variable, block: BlockId) -> Value {
        let entry = |index: Option<u32>| index.map(|index| &self.definitions[index as usize]);
        std::iter::successors(entry(self.latest[variable.index()]), |definition| entry(definition.previous))
            .find(|definition| self.cfg.dominates(definition.block, block))
            .map_or_else(|| self.builder.leaf(Op::Undefined, self.old.variables[variable]), |found| found.value)
    }

    fn phi_operands(&mut self, block: BlockId, merged: Merged) -> SmallVec<[Value; 4]> {
        let old_predecessors = self.old_cfg.map(|cfg| cfg.predecessors(self.order[block.index()])).unwrap_or_default();
        let predecessors = self.cfg.predecessors(block);
        let operand = |&from: &BlockId| match merged {
            Merged::Variable(variable) => self.value_in(variable, from),
            Merged::OldPhi(list) => {
                let index = old_predecessors.binary_search(&self.order[from.index()]).unwrap_or_default();
                self.values[self.old.list(list)[index].index()]
            }
        };
        predecessors.iter().map(operand).collect()
    }

    fn phi(&mut self, block: BlockId, merged: Merged, width: u8) -> Value {
        if self.cfg.loop_end(block).is_some() {
            let phi = self.builder.push(Op::Phi(List::default()), width, Scope::Block);
            self.open_phis.push((phi, block, merged));
            return phi;
        }
        let operands = self.phi_operands(block, merged);
        if operands.iter().all(|&operand| operand == operands[0]) {
            return operands[0];
        }
        let list = self.builder.body.new_list(&operands);
        self.builder.push(Op::Phi(list), width, Scope::Block)
    }

    /// The loop that ends last comes first, so that the definitions after each loop can be dropped for good.
    fn close_phis(&mut self) {
        let mut phis = std::mem::take(&mut self.open_phis);
        phis.sort_by_key(|&(_, header, _)| self.cfg.loop_end(header));
        for (phi, block, merged) in phis.into_iter().rev() {
            if let Merged::Variable(variable) = merged {
                let latest = &mut self.latest[variable.index()];
                while let Some(definition) = latest.map(|index| &self.definitions[index as usize])
                    && Some(definition.block) > self.cfg.loop_end(block)
                {
                    *latest = definition.previous;
                }
            }
            let operands = self.phi_operands(block, merged);
            self.builder.body.insts[phi].op = Op::Phi(self.builder.body.new_list(&operands));
        }
    }
}
