//! Loops that the compiler has unrolled by a trip count which is only known when they run.
//!
//! Of `for (i = first; i < n; i += stride)`, LLVM runs `(last + 1) % 4` iterations first, where `last` is
//! `(n - 1 - first) / stride`. The rest go four at a time, with one test for all four.

use crate::algebra::{Algebra, AtomId, AtomKind, Expr, Interval, Term};
use crate::ir::arithmetic::mask;
use crate::ir::{BinaryOp, BlockId, Op, UnaryOp, Value};
use crate::model::{Leaf, Model, Obligation, Symbol};

/// A count of left-over iterations: `(dividend / stride + 1) % unrolled`, where `obligation` holds.
#[derive(Clone, Copy)]
pub(crate) struct LeftOver {
    dividend: Expr,
    stride: Expr,
    unrolled: i64,
    obligation: Obligation,
}

impl Algebra<Leaf> {
    /// Whether `expr` is like `n - 1 - first`, which is only worked out where a loop runs at all.
    pub(crate) fn is_distance(&self, expr: Expr) -> bool {
        let is_limit = |term: Term| {
            !term.is_varying()
                || term.monomial.as_atom().is_some_and(|atom| matches!(self[atom].kind, AtomKind::Max(..)))
        };
        let terms = || self.terms(expr).iter().copied();
        (expr.constant > 0 || terms().any(|term| term.coefficient > 0))
            && (expr.constant == -1 || terms().any(Term::is_varying))
            && terms().all(|term| term.coefficient < 0 || is_limit(term))
    }

    pub(crate) fn left_over(&self, atom: AtomId) -> Option<LeftOver> {
        let AtomKind::Remainder { of, by, premise: obligation } = self[atom].kind else { return None };
        let last = of.plus(-1)?;
        let has = |sign| self.terms(last).iter().any(|term| term.coefficient.signum() == sign);
        let (dividend, stride) = match self.kind(last) {
            Some(AtomKind::Quotient { of, by, .. }) => self.is_distance(of).then_some((of, by))?,
            _ => (has(1) && has(-1)).then_some((last, Expr::of(1)))?,
        };
        Some(LeftOver { dividend, stride, unrolled: by.as_constant().filter(|&by| by > 1)?, obligation })
    }

    /// Where LLVM cannot tell that a loop runs, it divides `max(distance, stride - 1)`. This gives the distance.
    fn unclamped(&mut self, LeftOver { dividend, stride, .. }: LeftOver) -> Option<Expr> {
        let (atom, sides) = self.terms(dividend).iter().find_map(|term| {
            let atom = term.monomial.as_atom()?;
            match (self[atom].kind, term.coefficient) {
                (AtomKind::Max(a, b), 1) | (AtomKind::Min(a, b), -1) => Some((atom, [a, b])),
                _ => None,
            }
        })?;
        let [a, b] = sides.map(|side| self.substitute(dividend, atom, side));
        [(a, b), (b, a)].into_iter().find(|&(floor, _)| floor == stride.plus(-1))?.1
    }
}

impl Model<'_> {
    /// `(rest - more) / stride + more`, where `more` is whether `rest` is above zero. It rounds up without wrapping, and
    /// is how newer versions of LLVM find `last` for a stride that is no constant.
    pub(crate) fn rounded_up_quotient(&mut self, quotient: Value, more: Value) -> Option<Symbol> {
        let body = self.body;
        let Op::Unary(UnaryOp::ZeroExtend, test) = body.op(more) else { return None };
        let wide = matches!(body.op(quotient), Op::Phi(_)).then(|| body.bypassed_division(quotient)).flatten();
        let wide = wide.filter(|&(wide, _)| self.symbol(wide) == self.symbol(quotient));
        let Op::Binary(BinaryOp::UDiv, dividend, stride) = body.op(wide.map_or(quotient, |(wide, _)| wide)) else {
            return None;
        };
        let rest = self.before_decrement(dividend, more, test)?;
        let (stride, width) = (self.integer(stride, false)?, body.width(stride));
        let rounded = self.combined(rest, stride, |algebra, rest, stride| algebra.add(rest, stride)?.plus(-1))?;
        let [rest, rounded] = [rest, rounded].map(|part| self.assumed_within(part, Interval::of_type(width, false)));
        let rounded = self.combined(rest?, rounded?, |_, _, rounded| Some(rounded))?;
        self.combined(rounded, stride, |algebra, rounded, stride| algebra.quotient_within(rounded, stride, width))
    }

    /// The `rest` of which `dividend` is one less where `test` holds, if that is where `rest` is not zero.
    fn before_decrement(&mut self, dividend: Value, more: Value, test: Value) -> Option<Symbol> {
        let body = self.body;
        let is_minus_more = |value| match body.op(value) {
            Op::Select(own, yes, no) => {
                (own, body.constant(yes), body.constant(no)) == (test, Some(mask(body.width(value))), Some(0))
            }
            op => op == Op::Unary(UnaryOp::SignExtend, test),
        };
        let rest = match body.op(dividend) {
            Op::Binary(BinaryOp::Add, rest, less) if is_minus_more(less) => self.symbol(rest)?,
            _ => {
                let dividend = self.symbol(dividend)?;
                let more = self.symbol(more)?;
                self.combined(dividend, more, |algebra, dividend, more| algebra.add(dividend, more))?
            }
        };
        match body.op(test) {
            Op::Binary(BinaryOp::Ne, tested, zero) if body.constant(zero) == Some(0) => {
                let tested = self.symbol(tested)?;
                self.combined(rest, tested, |_, rest, tested| (rest == tested).then_some(rest))
            }
            // `rest` is `max(next, end) - next`.
            Op::Binary(op @ (BinaryOp::ULt | BinaryOp::SLt), next, end) => {
                let next = self.integer(next, op.is_signed())?;
                let end = self.integer(end, op.is_signed())?;
                let most = self.combined(rest, next, |algebra, rest, next| algebra.add(rest, next))?;
                let AtomKind::Max(a, b) = self.algebra.kind(most.expr)? else { return None };
                let is_it = [a, b] == [next.expr, end.expr] || [b, a] == [next.expr, end.expr];
                is_it.then(|| Symbol { obligation: self.obligations.both(most.obligation, end.obligation), ..rest })
            }
            _ => None,
        }
    }

    /// What `last % 4 == 3` says of `(last + 1) % 4`, as a slack.
    pub(crate) fn left_over_by_last(&mut self, test: Value, truth: bool) -> Option<Symbol> {
        let Op::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne), low_bits, all_ones) = self.body.op(test) else {
            return None;
        };
        let Op::Binary(BinaryOp::And, last, bits) = self.body.op(low_bits) else { return None };
        let unrolled =
            self.body.constant(bits).filter(|&bits| bits < 64 && self.body.constant(all_ones) == Some(bits))? + 1;
        let last = self.symbol(last).filter(|_| unrolled.is_power_of_two())?;
        if !matches!(self.algebra.kind(last.expr)?, AtomKind::Quotient { of, .. } if self.algebra.is_distance(of)) {
            return None;
        }
        let left_over = self.remainder(Symbol { expr: last.expr.plus(1)?, ..last }, Expr::of(unrolled as i64))?;
        let is_none = (op == BinaryOp::Eq) == truth;
        let expr = if is_none { self.algebra.scale(left_over.expr, -1) } else { left_over.expr.plus(-1) };
        Some(Symbol { expr: expr?, ..left_over })
    }

    /// The trip count of which an atom is what is left over, and so no less than it.
    pub(crate) fn all_trips(&mut self, atom: AtomId) -> Option<Symbol> {
        let left_over = self.algebra.left_over(atom)?;
        let distance = self.algebra.unclamped(left_over).unwrap_or(left_over.dividend);
        let trips = self.algebra.quotient(distance, left_over.stride)?.plus(1)?;
        let runs = self.obligations.provable(distance);
        Some(Symbol { expr: trips, obligation: self.obligations.both(left_over.obligation, runs) })
    }

    /// A slack that is never negative in the loop which runs several iterations at a time: how far the last of them
    /// is from the limit.
    pub(crate) fn room_after_round(&mut self, header: BlockId) -> Option<Symbol> {
        let own = self.loop_at(header);
        let latch = own.cfg.loop_end(header).filter(|_| own.cfg.latches(header).count() == 1)?;
        let (test, stays) = own.test_in(latch)?;
        let slack = self.ordering_symbol(test, stays)?;
        let algebra = &self.algebra;
        let (atom, left_over) = algebra.atoms_of(slack.expr).find_map(|atom| Some((atom, algebra.left_over(atom)?)))?;
        let LeftOver { dividend, stride, unrolled, obligation } = left_over;

        // The test must be that of the iteration `left over + unrolled * (counter + 1)`.
        let counter = self.counter(header)?;
        let algebra = &mut self.algebra;
        let first = algebra.of_atom(atom);
        let next = algebra.add_scaled(first, counter.plus(1)?, unrolled)?;
        let distance = algebra.add_product(slack.expr, next, stride)?;
        // A remainder forgets whole rounds of its dividend.
        let is_congruent = algebra
            .sub(distance, dividend)?
            .as_constant()
            .is_some_and(|gap| gap == 0 || stride == Expr::of(1) && gap % unrolled == 0);
        let tested =
            if is_congruent { distance } else { (algebra.unclamped(left_over)? == distance).then_some(dividend)? };

        let expr = algebra.add(slack.expr, stride)?;
        let runs = algebra.add_scaled(tested, stride, 1 - unrolled)?;
        let runs = self.obligations.provable(runs);
        let at_start = self.obligations.both(obligation, runs);
        let at_end = self.obligations.at_end(slack.obligation, latch);
        Some(Symbol { expr, obligation: self.obligations.both(at_start, at_end) })
    }
}
