//! Loops that the compiler has unrolled by a trip count which is only known when they run.
//!
//! Of `for (i = first; i < n; i += stride)`, LLVM runs `(last + 1) % 4` iterations first, where `last` is
//! `(n - 1 - first) / stride`. The rest go four at a time, with one test for all four.

use super::Facts;
use super::atom::AtomKind;
use super::monomial::AtomId;
use super::needs::Node;
use super::polynomial::{Algebra, Expr};
use super::values::Symbol;
use crate::ir::BlockId;

impl Algebra {
    /// Whether `expr` is like `n - 1 - first`, which is only worked out where a loop runs at all.
    pub(super) fn is_distance(&self, expr: Expr) -> bool {
        (expr.constant > 0 || self.terms(expr).iter().any(|term| term.coefficient > 0))
            && (expr.constant == -1 || self.terms(expr).iter().any(|term| term.is_varying()))
            && self.terms(expr).iter().all(|&term| term.coefficient < 0 || !term.is_varying())
    }

    /// For the iterations that are left over: how many there are in all, and how many go at a time.
    pub(super) fn left_over(&self, atom: AtomId) -> Option<(Expr, i64)> {
        let AtomKind::Remainder { of, by, .. } = self[atom].kind else { return None };
        let AtomKind::Quotient { of: distance, .. } = self.kind(of.plus(-1)?)? else { return None };
        self.is_distance(distance).then_some((of, by.as_constant()?))
    }
}

impl Facts<'_> {
    /// A margin that is never negative in the loop which runs several iterations at a time: its rounds to come.
    pub(super) fn rounds_to_come(&mut self, header: BlockId) -> Option<Symbol> {
        let own = self.loop_at(header);
        let latch = own.cfg.loop_end(header)?;
        let (test, stays) = own.test_in(latch)?;
        let margin = self.ordering_symbol(test, stays)?;
        let algebra = &mut self.algebra;
        let (atom, (trips, unrolled)) =
            algebra.atoms_of(margin.expr).find_map(|atom| Some((atom, algebra.left_over(atom)?)))?;
        let (AtomKind::Quotient { of: distance, by: stride, .. }, AtomKind::Remainder { needs, .. }) =
            (algebra.kind(trips.plus(-1)?)?, algebra[atom].kind)
        else {
            return None;
        };
        // The test must be that of the iteration `left over + unrolled * (counter + 1)`.
        let counter = self.counter(header)?;
        let algebra = &mut self.algebra;
        let left_over = algebra.of_atom(atom);
        let next = algebra.add_scaled(left_over, counter.plus(1)?, unrolled)?;
        (algebra.add_product(margin.expr, next, stride)? == distance && own.cfg.latches(header).count() == 1)
            .then_some(())?;
        let rounds = algebra.quotient(trips, Expr::of(unrolled))?.plus(-1)?;
        let expr = algebra.sub(rounds, counter)?;
        let runs = self.ledger.need(Node::Provable(rounds));
        let at_start = self.ledger.both(needs, runs);
        let tested = self.ledger.need(Node::AtEnd(margin.needs, latch));
        Some(Symbol { expr, needs: self.ledger.both(at_start, tested) })
    }
}
