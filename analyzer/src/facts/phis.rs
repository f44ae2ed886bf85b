//! Values that depend on the path taken: selects, merges, and what a loop carries round.

use cranelift_entity::EntityRef;
use smallvec::SmallVec;

use super::Facts;
use super::atom::{Atom, AtomKind, Traits};
use super::guards::Edge;
use super::interval::Interval;
use super::needs::{Need, Node};
use super::polynomial::Expr;
use super::values::{Symbol, rank_of};
use crate::ir::arithmetic::{mask, signed};
use crate::ir::{BinaryOp, BlockId, Exit, Op, Scope, UnaryOp, Value};

const MAX_ARMS: usize = 16;
/// How many instructions are looked at to find a loop's step.
const MAX_STEP_SEARCH: u32 = 256;
/// No loop goes round more often.
const MAX_ITERATIONS: i64 = 1 << 62;

/// What a choice may be, each with the edge on which it is.
pub(super) type Arms = SmallVec<[(Expr, Edge); 2]>;

impl Facts<'_> {
    pub(super) fn select(&mut self, value: Value, condition: Value, yes: Value, no: Value) -> Option<Symbol> {
        if let Some(known) = self.setting.value(self.kernel, condition) {
            return self.symbol(if known != 0 { yes } else { no });
        }
        if let Op::Binary(op @ (BinaryOp::ULt | BinaryOp::ULe | BinaryOp::SLt | BinaryOp::SLe), a, b) =
            self.body.op(condition)
            && ([a, b] == [yes, no] || [a, b] == [no, yes])
        {
            return self.extreme(a, b, op.is_signed(), a == yes);
        }
        self.choice(value, rank_of(value), &[(yes, Edge::When(condition, true)), (no, Edge::When(condition, false))])
    }

    /// The base of the object that a value points into, or zero.
    pub(super) fn base_of(&mut self, value: Value) -> Option<Expr> {
        self.kernel
            .origin(value)
            .map_or(Some(Expr::of(0)), |object| Some(self.symbol(self.body.objects[object].base)?.expr))
    }

    fn choice(&mut self, value: Value, rank: u32, incoming: &[(Value, Edge)]) -> Option<Symbol> {
        (incoming.len() <= MAX_ARMS).then_some(())?;
        let (base, mut arms, mut needs) = (self.base_of(value)?, Arms::new(), Need::NOTHING);
        // A compiler leaves an arm undefined where the value is not used.
        for &(arm, edge) in incoming.iter().filter(|(arm, _)| self.body.op(*arm) != Op::Undefined) {
            let symbol = self.symbol(arm)?;
            let need = self.ledger.need(Node::OnEdge(symbol.needs, edge));
            needs = self.ledger.both(needs, need);
            arms.push((self.algebra.sub(symbol.expr, base)?, edge));
        }
        let (algebra, first) = (&mut self.algebra, arms.first()?.0);
        if arms.iter().all(|arm| arm.0 == first) {
            return Some(Symbol { expr: algebra.add(base, first)?, needs });
        }
        let is_given = self.body.insts[value].scope == Scope::Launch;
        let own = if is_given { Traits::INPUT } else { Traits::VARYING | Traits::INPUT };
        let atom = Atom {
            kind: AtomKind::Choice(value),
            range: arms.iter().map(|arm| algebra.range(arm.0)).reduce(Interval::hull)?,
            trailing_zeros: arms.iter().map(|arm| algebra.trailing_zeros(arm.0)).min()? as u8,
            traits: arms.iter().fold(own, |traits, arm| traits | algebra.traits(arm.0)),
            rank: match self.body.insts[value].scope {
                Scope::Block => rank,
                _ => arms.iter().map(|arm| algebra.rank(arm.0)).fold(if is_given { 0 } else { 2 }, u32::max),
            },
        };
        let expr = algebra.atom(atom).and_then(|atom| algebra.add(base, atom))?;
        self.arms.insert(value, arms);
        Some(Symbol { expr, needs })
    }

    /// The operands of a phi, each with its edge.
    pub(super) fn incoming(&self, phi: Value) -> (BlockId, SmallVec<[(Value, Edge); 4]>) {
        let block = self.body.block_of(phi);
        let edges = self.kernel.cfg.predecessors(block).iter().map(|&from| Edge::Flow(from, block));
        (block, self.body.operands(phi).into_iter().zip(edges).collect())
    }

    /// The rank of a loop's counter: above all that is defined before the loop, and below all inside it.
    pub(super) fn counter_rank(&self, header: BlockId) -> u32 {
        rank_of(Value::new(self.body.blocks[header].insts.start as usize)) - 1
    }

    pub(super) fn phi(&mut self, phi: Value) -> Option<Symbol> {
        let (header, incoming) = self.incoming(phi);
        let (entering, returning) = incoming.split_at(incoming.len() - self.kernel.cfg.latches(header).count());
        let Some(&(next, _)) = returning.first() else { return self.choice(phi, rank_of(phi), entering) };
        let start = match *entering {
            [(only, _)] => self.symbol(only),
            _ => self.choice(phi, self.counter_rank(header) - 1, entering),
        };
        let mut budget = MAX_STEP_SEARCH;
        let steps: Option<SmallVec<[Symbol; 2]>> =
            returning.iter().map(|&(next, _)| self.step(phi, header, next, &mut budget)).collect();
        if let (Some(start), Some(steps)) = (start, steps)
            && steps.iter().all(|step| *step == steps[0])
        {
            let traits = Traits::VARYING | Traits::COUNTER;
            let counter = Atom {
                kind: AtomKind::Counter(header),
                range: Interval::new(0, MAX_ITERATIONS),
                trailing_zeros: 0,
                traits,
                rank: self.counter_rank(header),
            };
            let (counter, step) = (self.algebra.atom(counter)?, self.reduced(steps[0], self.body.width(phi))?);
            return self.combined(start, step, |algebra, start, step| algebra.add_product(start, step, counter));
        }
        let scaled = start
            .filter(|_| returning.iter().all(|other| other.0 == next))
            .and_then(|start| self.scaled(phi, header, start, next));
        scaled.or_else(|| self.carried(phi, header))
    }

    /// The amount by which `value` is more than `phi`, if that is the same in every iteration.
    fn step(&mut self, phi: Value, header: BlockId, value: Value, budget: &mut u32) -> Option<Symbol> {
        *budget = budget.checked_sub(1)?;
        match self.body.op(value) {
            _ if value == phi => Some(Symbol::default()),
            _ if value < phi => None,
            Op::Unary(UnaryOp::AsPointer, a) => self.step(phi, header, a, budget),
            Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => {
                let (moving, fixed) = if self.is_invariant(b, header, budget) { (a, b) } else { (b, a) };
                (fixed == b || op == BinaryOp::Add && self.is_invariant(a, header, budget)).then_some(())?;
                let (step, fixed) = (self.step(phi, header, moving, budget)?, self.symbol(fixed)?);
                self.combined(step, fixed, |algebra, step, fixed| {
                    algebra.add_scaled(step, fixed, if op == BinaryOp::Add { 1 } else { -1 })
                })
            }
            Op::Phi(list) if self.kernel.cfg.loop_end(self.body.block_of(value)).is_none() => {
                let mut arms = self.body.list(list).iter().filter(|&&arm| self.body.op(arm) != Op::Undefined);
                let first = self.step(phi, header, *arms.next()?, budget)?;
                arms.all(|&arm| self.step(phi, header, arm, budget) == Some(first)).then_some(first)
            }
            // A counter that is held still on the way out of the loop.
            Op::Select(condition, yes, no) => {
                let stays = self.stays_in_loop_when(header, condition)?;
                self.step(phi, header, if stays { yes } else { no }, budget)
            }
            _ => None,
        }
    }

    fn is_invariant(&self, value: Value, header: BlockId, budget: &mut u32) -> bool {
        if self.body.insts[value].scope != Scope::Block || (value.index() as u32) < self.body.blocks[header].insts.start
        {
            return true;
        }
        *budget = budget.saturating_sub(1);
        let is_pure = matches!(self.body.op(value), Op::Unary(..) | Op::Binary(..));
        *budget > 0
            && is_pure
            && self.body.operands(value).into_iter().all(|operand| self.is_invariant(operand, header, budget))
    }

    /// The tests that every iteration passes to reach the next: a condition, and the value that stays in the loop.
    fn loop_tests(&self, header: BlockId) -> SmallVec<[(Value, bool); 2]> {
        let (body, cfg) = (self.body, &self.kernel.cfg);
        let always_passed =
            cfg.loop_exits(body, header).filter(|&block| cfg.latches(header).all(|latch| cfg.dominates(block, latch)));
        let test = |block| match body.blocks[block].exit {
            Exit::Branch(condition, taken, _) => {
                Some(self.without_negation(condition, cfg.loop_contains(header, taken)))
            }
            _ => None,
        };
        always_passed.filter_map(test).collect()
    }

    fn stays_in_loop_when(&self, header: BlockId, condition: Value) -> Option<bool> {
        let (condition, polarity) = self.without_negation(condition, true);
        self.loop_tests(header).into_iter().find(|test| test.0 == condition).map(|(_, stays)| stays == polarity)
    }

    /// A value that is halved or doubled, or the like, in each iteration.
    fn scaled(&mut self, phi: Value, header: BlockId, start: Symbol, next: Value) -> Option<Symbol> {
        use BinaryOp::*;
        let (body, width) = (self.body, self.body.width(phi));
        let Op::Binary(op, operand, by) = body.op(next) else { return None };
        // A signed halving adds the sign bit first, and one that rounds up adds 1.
        let is_rounding = |addend: Value| {
            body.constant(addend) == Some(1)
                || matches!(body.op(addend), Op::Binary(LShr, of, by) if of == phi && body.constant(by) == Some(u64::from(width) - 1))
        };
        let is_rounded = matches!(body.op(operand), Op::Binary(Add, a, b) if a == phi && is_rounding(b) || b == phi && is_rounding(a));
        let least_divisor = if matches!(op, LShr | AShr) { 1 } else { 2 };
        if matches!(op, LShr | AShr | UDiv | SDiv)
            && (operand == phi || is_rounded)
            && body.constant(by).is_some_and(|by| signed(by, width) >= least_divisor)
        {
            let start = self.interpreted(start, width, op.is_signed())?;
            let limits = Interval::new(0, Interval::of_type(width, op.is_signed()).high - i128::from(is_rounded));
            let start = self.is_usually_nonnegative(start.expr).then(|| self.assumed_within(start, limits))??;
            let range = Interval::new(0, self.algebra.range(start.expr).within(limits).high.max(1));
            self.shrinking.insert(phi, start);
            let traits = self.algebra.traits(start.expr) | Traits::VARYING | Traits::COUNTER;
            let atom = Atom {
                kind: AtomKind::Carried { phi, is_signed: false },
                range,
                trailing_zeros: 0,
                traits,
                rank: rank_of(phi),
            };
            return Some(Symbol { expr: self.algebra.atom(atom)?, ..start });
        }
        (matches!(op, Shl | Mul | Add) && operand == phi && start.needs == Need::NOTHING).then_some(())?;
        let first = start.expr.as_constant().filter(|&first| first > 0)? as u64;
        let grow = |current: u64| op.apply(current, if by == phi { current } else { body.constant(by)? }, width);
        let last = self
            .loop_tests(header)
            .into_iter()
            .find_map(|test| self.last_of_growing([phi, next], header, first, &grow, test))?;
        let (range, trailing_zeros) = (Interval::new(first, last.max(first + 1)), first.trailing_zeros() as u8);
        let atom = Atom {
            kind: AtomKind::Carried { phi, is_signed: false },
            range,
            trailing_zeros,
            traits: Traits::VARYING | Traits::COUNTER,
            rank: rank_of(phi),
        };
        self.algebra.atom(atom).map(Symbol::from)
    }

    /// Runs a growing value against the largest that its limit can be, and gives the last that the phi holds.
    fn last_of_growing(
        &mut self,
        [phi, next]: [Value; 2],
        header: BlockId,
        first: u64,
        grow: &dyn Fn(u64) -> Option<u64>,
        (test, stays): (Value, bool),
    ) -> Option<u64> {
        let (Op::Binary(op, a, b), width) = (self.body.op(test), self.body.width(phi)) else { return None };
        let is_first = a == phi || a == next;
        let (tested, limit) = if is_first { (a, b) } else { (b, a) };
        ((tested == phi || tested == next)
            && op.is_comparison()
            && !op.is_float()
            && self.is_invariant(limit, header, &mut { MAX_STEP_SEARCH }))
        .then_some(())?;
        let limit = self.integer(limit, op.is_signed()).filter(|limit| limit.needs == Need::NOTHING)?;
        // A larger limit must keep the loop going for longer.
        (limit.expr.as_constant().is_some() || !matches!(op, BinaryOp::Eq | BinaryOp::Ne) && is_first == stays)
            .then_some(())?;
        let (limit, mut current) = (self.algebra.range(limit.expr).high as u64 & mask(width), first);
        loop {
            let following =
                grow(current).filter(|&following| following > current && current < 1 << (width / 2 + width / 4))?;
            let operand = if tested == phi { current } else { following };
            if (if is_first { op.apply(operand, limit, width) } else { op.apply(limit, operand, width) }? != 0) != stays
            {
                return Some(current);
            }
            current = following;
        }
    }

    /// A value that a loop changes in some other way. It is read as signed if the loop's own test reads numbers so.
    fn carried(&mut self, phi: Value, header: BlockId) -> Option<Symbol> {
        let is_signed_test =
            |(test, _): &(Value, bool)| matches!(self.body.op(*test), Op::Binary(op, ..) if op.is_signed());
        let is_signed = self.loop_tests(header).iter().any(is_signed_test) && self.body.width(phi) > 1;
        let (base, range) = (self.base_of(phi)?, Interval::of_type(self.body.width(phi), is_signed));
        let traits = Traits::VARYING | Traits::COUNTER | Traits::WILD;
        let atom = self.algebra.atom(Atom {
            kind: AtomKind::Carried { phi, is_signed },
            range,
            trailing_zeros: 0,
            traits,
            rank: rank_of(phi),
        })?;
        self.algebra.add(base, atom).map(Symbol::from)
    }
}
