//! Values that depend on the path taken: selects and merges.

use smallvec::SmallVec;

use super::values::rank_of;
use super::{Edge, GuardId, Guards, Leaf, Model, Obligation, Symbol};
use crate::algebra::{Atom, AtomKind, Expr, Interval, Traits};
use crate::ir::{BinaryOp, BlockId, Exit, Op, Scope, Value};

const MAX_ARMS: usize = 16;

/// What a choice may be, each with the edge on which it is.
pub(crate) type Arms = SmallVec<[(Expr, Edge); 2]>;

impl Model<'_> {
    pub(crate) fn select(&mut self, value: Value, condition: Value, yes: Value, no: Value) -> Option<Symbol> {
        if let Some(known) = self.decided(condition) {
            return self.symbol(if known != 0 { yes } else { no });
        }
        if let Op::Binary(op @ (BinaryOp::ULt | BinaryOp::ULe | BinaryOp::SLt | BinaryOp::SLe), a, b) =
            self.body.op(condition)
            && ([a, b] == [yes, no] || [a, b] == [no, yes])
        {
            return self.extreme(a, b, op.is_signed(), a == yes);
        }
        self.choice(value, rank_of(value), &self.ways(value))
    }

    /// The base of the object that a value points into, or zero.
    pub(crate) fn base_of(&mut self, value: Value) -> Option<Expr> {
        self.kernel
            .origin(value)
            .map_or(Some(Expr::of(0)), |object| Some(self.symbol(self.body.objects[object].base)?.expr))
    }

    /// A phi that no loop comes back to.
    pub(crate) fn merge(&mut self, phi: Value, incoming: &[(Value, Edge)]) -> Option<Symbol> {
        let body = self.body;
        let cfg = &self.kernel.cfg;
        let bypassed = body.bypassed_division(phi).filter(|&(wide, narrow)| {
            let Edge::Flow(narrow, _) = incoming[narrow].1 else { return false };
            let [fork] = *cfg.predecessors(narrow) else { return false };
            let Exit::Branch(test, taken, _) = body.blocks[fork].exit else { return false };
            body.operands(wide).into_iter().all(|operand| body.is_narrow_given(operand, test, taken == narrow))
        });
        match bypassed {
            Some((wide, _)) => self.symbol(wide),
            None => self.choice(phi, rank_of(phi), incoming),
        }
    }

    pub(crate) fn choice(&mut self, value: Value, rank: u32, incoming: &[(Value, Edge)]) -> Option<Symbol> {
        if incoming.len() > MAX_ARMS {
            return None;
        }
        let base = self.base_of(value)?;
        let mut arms = Arms::new();
        let mut obligation = Obligation::NONE;
        // A compiler leaves an arm undefined where the value is not used.
        for &(arm, edge) in incoming.iter().filter(|(arm, _)| self.body.op(*arm) != Op::Undefined) {
            let symbol = self.symbol(arm)?;
            let symbol = self.after_loops(symbol, edge).unwrap_or(symbol);
            let own = self.obligations.on_edge(symbol.obligation, edge);
            obligation = self.obligations.both(obligation, own);
            arms.push((self.algebra.sub(symbol.expr, base)?, edge));
        }
        if let Some(common) = self.idiomatic_choice(&arms).or_else(|| self.common_arm(&arms)) {
            return Some(Symbol {
                expr: self.algebra.add(base, common.expr)?,
                obligation: self.obligations.both(obligation, common.obligation),
            });
        }
        let algebra = &mut self.algebra;
        let first = arms.first()?.0;
        if arms.iter().all(|arm| arm.0 == first) {
            return Some(Symbol { expr: algebra.add(base, first)?, obligation });
        }
        let is_given = self.body.insts[value].scope == Scope::Launch;
        let own = if is_given { Traits::INPUT } else { Traits::VARYING | Traits::INPUT };
        let atom = Atom {
            kind: AtomKind::Leaf(Leaf::Choice(value)),
            range: arms.iter().map(|arm| algebra.range(arm.0)).reduce(Interval::hull)?,
            trailing_zeros: arms.iter().map(|arm| algebra.trailing_zeros(arm.0)).min()? as u8,
            traits: arms.iter().fold(own, |traits, arm| traits | algebra.traits(arm.0)),
            rank: match self.body.insts[value].scope {
                Scope::Block => rank,
                _ => arms.iter().map(|arm| algebra.rank(arm.0)).fold(if is_given { 0 } else { 2 }, u32::max),
            },
        };
        let reach = arms.iter().fold(0, |reach, arm| reach | algebra.reach(arm.0));
        let chosen = algebra.atom_reaching(atom, reach)?;
        let expr = algebra.add(base, chosen)?;
        self.arms.insert(value, arms);
        Some(Symbol { expr, obligation })
    }

    /// The value with the counter of a loop that has ended replaced by the count that its exit test pins down.
    fn after_loops(&mut self, symbol: Symbol, edge: Edge) -> Option<Symbol> {
        let counter = self.algebra.lead(symbol.expr)?;
        let (AtomKind::Leaf(Leaf::Counter(header)), Edge::Flow(from, to)) = (self.algebra[counter].kind, edge) else {
            return None;
        };
        if self.kernel.cfg.loop_contains(header, to) || !self.kernel.cfg.dominates(header, from) {
            return None;
        }
        let count = self.final_count(header)?;
        self.combined(symbol, count, |algebra, expr, count| {
            let is_left_over =
                algebra.as_atom(count.without_constant()).is_some_and(|atom| algebra.left_over(atom).is_some());
            algebra
                .substitute(expr, counter, count)
                .map(|expr| if is_left_over { expr } else { algebra.simplified(expr) })
        })
    }

    /// `expr` with the arm of `edge` in the place of each choice that has one. They are all made together.
    pub(crate) fn on_edge(&mut self, expr: Expr, edge: Edge) -> Option<Expr> {
        let arm = |atom| {
            let AtomKind::Leaf(Leaf::Choice(value)) = self.algebra[atom].kind else { return None };
            Some((atom, self.arms.get(&value)?.iter().find(|arm| arm.1 == edge)?.0))
        };
        let chosen: SmallVec<[_; 2]> = self.algebra.atoms_of(expr).filter_map(arm).collect();
        chosen.into_iter().try_fold(expr, |expr, (atom, arm)| self.algebra.substitute(expr, atom, arm))
    }

    /// The arms of a select or a phi, each with its edge.
    pub(crate) fn ways(&self, value: Value) -> SmallVec<[(Value, Edge); 4]> {
        match self.body.op(value) {
            Op::Select(test, yes, no) => {
                SmallVec::from_slice(&[(yes, Edge::When(test, true)), (no, Edge::When(test, false))])
            }
            _ => self.incoming(value).1,
        }
    }

    /// The operands of a phi, each with its edge.
    pub(crate) fn incoming(&self, phi: Value) -> (BlockId, SmallVec<[(Value, Edge); 4]>) {
        let block = self.body.block_of(phi);
        let edges = self.kernel.cfg.predecessors(block).iter().map(|&from| Edge::Flow(from, block));
        (block, self.body.operands(phi).into_iter().zip(edges).collect())
    }

    /// Where the guards of one arm's edge make it equal to the other arm, the choice is that other arm. This is how a
    /// loop that may have run zero times ends, and `x < d ? 0 : x / d`.
    fn common_arm(&mut self, arms: &Arms) -> Option<Symbol> {
        let [first, second] = arms[..] else { return None };
        [(first, second), (second, first)].into_iter().find_map(|((own, edge), (other, _))| {
            let algebra = &mut self.algebra;
            let gap = algebra.sub(other, own).filter(|&gap| !algebra.traits(gap).contains(Traits::DATA))?;
            let gap = if algebra.range(gap).low < 0 { algebra.scale(gap, -1)? } else { gap };
            let is_rounding =
                |atom| matches!(algebra[atom].kind, AtomKind::Quotient { .. } | AtomKind::Remainder { .. });
            if algebra.range(gap).low < 0 || !algebra.atoms_of(gap).any(is_rounding) || algebra.terms(gap).len() != 1 {
                return None;
            }
            let guards = self.with_edge(Guards::NONE, edge);
            let guard = self.guard_for_zero(gap, guards)?;
            let is_zero = self.obligations.guard(guard);
            let is_defined = self.are_defined(gap)?;
            let is_defined = self.obligations.under(is_defined, guards);
            let obligation = self.obligations.both(is_zero, is_defined);
            Some(Symbol { expr: other, obligation })
        })
    }

    /// What gives the quotients and remainders in `expr` their ranges on an edge that does not compute them.
    fn are_defined(&mut self, expr: Expr) -> Option<Obligation> {
        let atoms: SmallVec<[_; 4]> = self.algebra.atoms_of(expr).collect();
        atoms.into_iter().try_fold(Obligation::NONE, |all, atom| {
            let obligation = match self.algebra[atom].kind {
                AtomKind::Quotient { of, bits: 0, .. } => self.are_defined(of)?,
                AtomKind::Quotient { of, .. } if self.algebra.range(of).low < 0 => self.obligations.nonnegative(of),
                AtomKind::Remainder { by, .. } if self.algebra.range(by).low < 1 => {
                    self.obligations.nonnegative(by.plus(-1)?)
                }
                _ => Obligation::NONE,
            };
            Some(self.obligations.both(all, obligation))
        })
    }

    /// A guard that keeps a factor of a product from being positive, or a quotient's dividend below its divisor.
    fn guard_for_zero(&mut self, product: Expr, guards: Guards) -> Option<GuardId> {
        let mut factors: SmallVec<[_; 4]> = self.algebra.atoms_of(product).collect();
        factors.retain(|factor| product.constant == 0 && self.algebra[*factor].range.low >= 0);
        factors.into_iter().find_map(|factor| {
            let mut slack = self.algebra.scale(self.algebra.of_atom(factor), -1)?;
            loop {
                let is_tested = |guard: &GuardId| self.guards[*guard].as_tested == slack;
                let tested = self.guards.ids(guards).find(is_tested);
                let tightened = self.tightened(slack)?;
                if let Some(guard) = tested.or_else(|| self.guards_that_say(tightened, guards).next()) {
                    return Some(guard);
                }
                // `x / d <= c` is `x < (c + 1) * d`.
                let limited = self.algebra.scale(slack.without_constant(), -1)?;
                let AtomKind::Quotient { of, by, .. } = self.algebra.kind(limited)? else { return None };
                let limit = self.algebra.scale(by, slack.constant.checked_add(1)?)?;
                slack = self.algebra.sub(limit, of)?.plus(-1)?;
            }
        })
    }
}
