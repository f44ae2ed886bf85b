//! The guards that a branch gives.

use cranelift_entity::EntityRef;
use smallvec::SmallVec;

use super::values::MAX_DEPTH;
use super::{Edge, Fact, Guard, Guards, Model, Obligation, Symbol};
use crate::algebra::{AtomKind, Expr, Interval, SMALL, Term, Terms};
use crate::ir::{BinaryOp, BlockId, Exit, Op, Scope, UnaryOp, Value};

/// How many parts of one condition become guards.
const MAX_PARTS: u32 = 64;
/// How many guards one inequality gives.
const MAX_CONSEQUENCES: u32 = 8;
/// One condition inside another takes as much stack as this many values.
const CONDITION_DEPTH: u32 = 4;

/// Where a condition is tested.
#[derive(Clone, Copy, Default)]
struct TestRole {
    /// The loop that the test keeps going.
    continues: Option<BlockId>,
    is_loop_exit: bool,
    is_assumed: bool,
}

impl Model<'_> {
    /// What holds whenever a block runs.
    pub fn guards_of(&mut self, block: BlockId) -> Guards {
        let cfg = &self.kernel.cfg;
        let dominators = std::iter::successors(Some(block), |&block| cfg.dominator(block));
        let missing: SmallVec<[BlockId; 8]> =
            dominators.take_while(|block| self.guards.of_block[block.index()].is_none()).collect();
        for &block in missing.iter().rev() {
            let inherited = match cfg.dominator(block) {
                Some(dominator) => self.guards.of_block[dominator.index()].unwrap_or_default(),
                None => self.entry_guards(),
            };
            let mut forward = cfg.predecessors(block).iter().filter(|&&from| from < block);
            let guards = match (forward.next(), forward.next()) {
                (Some(&only), None) => self.after_branch(inherited, only, block),
                _ => inherited,
            };
            self.guards.of_block[block.index()] = Some(guards);
            if let Some(room) = cfg.loop_end(block).and_then(|_| self.implied_in_loop(block)) {
                let test = TestRole { continues: Some(block), ..TestRole::default() };
                self.guards.of_block[block.index()] = Some(self.with_guard(guards, room, None, test));
            }
        }
        self.guards.of_block[block.index()].unwrap_or_default()
    }

    fn after_branch(&mut self, guards: Guards, from: BlockId, to: BlockId) -> Guards {
        if let Some(&known) = self.guards.extended.get(&(guards, Edge::Flow(from, to))) {
            return known;
        }
        let cfg = &self.kernel.cfg;
        let result = match self.body.blocks[from].exit {
            Exit::Branch(condition, taken, other) => {
                let leaves = |&header: &BlockId| {
                    !cfg.loop_contains(header, if to == taken { other } else { taken }) && cfg.loop_contains(header, to)
                };
                let continues = cfg
                    .loops_around(from)
                    .next()
                    .filter(leaves)
                    .filter(|&header| cfg.latches(header).all(|latch| cfg.dominates(from, latch)));
                let is_loop_exit = cfg.loops_around(from).next().is_some_and(|header| !cfg.loop_contains(header, to));
                self.with_condition(
                    guards,
                    condition,
                    to == taken,
                    TestRole { continues, is_loop_exit, is_assumed: false },
                    &mut { MAX_PARTS },
                )
            }
            Exit::Assume(condition, _) => self.with_condition(
                guards,
                condition,
                true,
                TestRole { is_assumed: true, ..TestRole::default() },
                &mut { MAX_PARTS },
            ),
            _ => return guards,
        };
        self.guards.extended.insert((guards, Edge::Flow(from, to)), result);
        result
    }

    /// What holds when control goes from one block to another.
    pub(crate) fn guards_of_edge(&mut self, from: BlockId, to: BlockId) -> Guards {
        let before = self.guards_of(from);
        self.after_branch(before, from, to)
    }

    /// `guards`, and what held when an edge was last taken.
    pub(crate) fn with_edge(&mut self, guards: Guards, edge: Edge) -> Guards {
        match edge {
            Edge::When(condition, truth) => {
                let known = self.guards.extended.get(&(guards, edge)).copied();
                let result = known.unwrap_or_else(|| {
                    self.with_condition(guards, condition, truth, TestRole::default(), &mut { MAX_PARTS })
                });
                self.guards.extended.insert((guards, edge), result);
                result
            }
            Edge::Flow(from, to) => {
                let on_edge = self.guards_of_edge(from, to);
                self.merged(guards, on_edge, |_, _| true)
            }
        }
    }

    /// `guards`, and `expr >= 0` as well.
    pub fn supposing(&mut self, guards: Guards, expr: Expr) -> Guards {
        self.with_guard(guards, expr.into(), None, TestRole::default())
    }

    fn with_condition(
        &mut self,
        guards: Guards,
        condition: Value,
        truth: bool,
        test: TestRole,
        budget: &mut u32,
    ) -> Guards {
        use BinaryOp::*;
        let (condition, truth) = self.body.without_negation(condition, truth);
        if *budget == 0 || self.depth >= MAX_DEPTH {
            return guards;
        }
        *budget -= 1;
        self.depth += CONDITION_DEPTH;
        let result = match (self.body.op(condition), truth) {
            (Op::Binary(And, a, b), true) | (Op::Binary(Or, a, b), false) => {
                let first = self.with_condition(guards, a, truth, test, budget);
                self.with_condition(first, b, truth, test, budget)
            }
            (op, _) => {
                let is_given = self.body.insts[condition].scope == Scope::Launch && !test.is_assumed;
                let guards = if is_given { self.push(guards, Fact::Given(condition, truth)) } else { guards };
                let is_carried =
                    matches!(op, Op::Phi(_)) && self.kernel.cfg.loop_end(self.body.block_of(condition)).is_some();
                let guards = if is_carried { self.with_carried(guards, condition, truth, test) } else { guards };
                let merged = match op {
                    Op::Phi(_) => Some((condition, 0, !truth)),
                    Op::Unary(UnaryOp::Truncate, phi) => Some((phi, 0, !truth)),
                    Op::Binary(op @ (Eq | Ne), phi, constant) => {
                        self.body.constant(constant).map(|bits| (phi, bits, (op == Eq) == truth))
                    }
                    _ => None,
                };
                let guards = merged
                    .and_then(|(phi, bits, is_equal)| self.with_only_arm(guards, phi, bits, is_equal, test, budget))
                    .unwrap_or(guards);
                let guards = self.with_comparison(guards, condition, truth, test).unwrap_or(guards);
                let implied = self.implied_by_test(condition, truth);
                implied.map_or(guards, |slack| self.with_guard(guards, slack, Some(condition), test))
            }
        };
        self.depth -= CONDITION_DEPTH;
        result
    }

    /// A loop may test at its top what it worked out at its bottom, and a flag may count it through one iteration.
    fn with_carried(&mut self, guards: Guards, phi: Value, truth: bool, test: TestRole) -> Guards {
        let guards = self.push(guards, Fact::Carried(phi, truth));
        let header = self.body.block_of(phi);
        let slack = self.loop_at(header).first_iteration_flag(phi).and_then(|first| {
            let counter = self.counter(header)?;
            if truth == first { self.algebra.scale(counter, -1) } else { counter.plus(-1) }
        });
        slack.map_or(guards, |slack| {
            self.with_guard(guards, slack.into(), Some(phi), TestRole { continues: None, ..test })
        })
    }

    /// `a && b` arrives as a phi. If only one of its arms can give what was found, that is the way control came.
    fn with_only_arm(
        &mut self,
        guards: Guards,
        phi: Value,
        bits: u64,
        is_equal: bool,
        test: TestRole,
        budget: &mut u32,
    ) -> Option<Guards> {
        let body = self.body;
        let incoming = match body.op(phi) {
            Op::Phi(_) if self.kernel.cfg.loop_end(body.block_of(phi)).is_none() => self.ways(phi),
            Op::Select(..) => self.ways(phi),
            _ => return None,
        };
        let as_truth = |arm: Value| {
            Some(if let Op::Unary(UnaryOp::ZeroExtend, inner) = body.op(arm) { inner } else { arm })
                .filter(|&arm| body.width(arm) == 1)
        };
        let known = |arm: Value, edge: Edge| {
            body.constant(arm).or_else(|| {
                let ((arm, polarity), Edge::Flow(from, to)) = (self.body.without_negation(as_truth(arm)?, true), edge)
                else {
                    return None;
                };
                // The branch on the arm's own value may be one empty block earlier.
                let (from, to) = match (body.blocks[from].exit, self.kernel.cfg.predecessors(from)) {
                    (Exit::Jump(_), &[earlier]) => (earlier, from),
                    _ => (from, to),
                };
                let Exit::Branch(condition, taken, _) = body.blocks[from].exit else { return None };
                let (condition, truth) = self.body.without_negation(condition, to == taken);
                (condition == arm).then_some(u64::from(truth == polarity))
            })
        };
        let mut possible =
            incoming.iter().filter(|&&(arm, edge)| known(arm, edge).is_none_or(|value| (value == bits) == is_equal));
        let (Some(&(arm, edge)), None) = (possible.next(), possible.next()) else { return None };
        let guards = self.with_edge(guards, edge);
        Some(
            as_truth(arm)
                .filter(|_| bits <= 1)
                .map_or(guards, |arm| self.with_condition(guards, arm, (bits == 1) == is_equal, test, budget)),
        )
    }

    /// The inequality `expr >= 0` that a comparison amounts to, if it orders two integers.
    pub fn inequality(&mut self, comparison: Value, truth: bool) -> Option<Expr> {
        self.ordering_symbol(comparison, truth).map(|slack| slack.expr)
    }

    pub(crate) fn ordering_symbol(&mut self, comparison: Value, truth: bool) -> Option<Symbol> {
        self.ordered(comparison, truth).and_then(|order| self.slack_of(order))
    }

    /// What is not negative where `low + gap <= high`.
    fn slack_of(&mut self, (low, high, gap): (Symbol, Symbol, i64)) -> Option<Symbol> {
        self.combined(high, low, |algebra, high, low| algebra.sub(high, low)?.plus(-gap))
    }

    /// The lesser and the greater side of a comparison, and the least that they differ by.
    fn ordered(&mut self, comparison: Value, truth: bool) -> Option<(Symbol, Symbol, i64)> {
        use BinaryOp::*;
        let Op::Binary(op @ (ULt | ULe | SLt | SLe), a, b) = self.body.op(comparison) else { return None };
        let (low, high) = if truth { (a, b) } else { (b, a) };
        Some((
            self.integer(low, op.is_signed())?,
            self.integer(high, op.is_signed())?,
            i64::from(matches!(op, ULt | SLt) == truth),
        ))
    }

    fn with_comparison(&mut self, guards: Guards, comparison: Value, truth: bool, test: TestRole) -> Option<Guards> {
        use BinaryOp::*;
        match self.body.op(comparison) {
            Op::Binary(op @ (Eq | Ne), a, b) if (op == Eq) == truth => {
                let x = self.symbol(a)?;
                let y = self.symbol(b)?;
                let is_signed = !self.is_usually_nonnegative(x.expr) || !self.is_usually_nonnegative(y.expr);
                let x = self.integer(a, is_signed)?;
                let y = self.integer(b, is_signed)?;
                let guards = self.with_order(guards, (x, y, 0), comparison, test)?;
                self.with_order(guards, (y, x, 0), comparison, test)
            }
            Op::Binary(Eq | Ne, a, b) => {
                let x = self.symbol(a)?;
                let y = self.symbol(b)?;
                let difference = self.combined(x, y, |algebra, x, y| algebra.sub(x, y))?;
                let nonzero = self.away_from_zero(guards, difference, test)?;
                Some(self.with_guard(guards, nonzero, Some(comparison), test))
            }
            _ => {
                let order = self.ordered(comparison, truth)?;
                self.with_order(guards, order, comparison, test)
            }
        }
    }

    /// Adds `low + gap <= high`, and what follows for the parts of each side.
    fn with_order(
        &mut self,
        guards: Guards,
        (low, high, gap): (Symbol, Symbol, i64),
        comparison: Value,
        test: TestRole,
    ) -> Option<Guards> {
        let slack = self.slack_of((low, high, gap))?;
        let mut guards = self.with_guard(guards, slack, Some(comparison), test);
        // A difference that is shown not to be negative has not wrapped.
        if let Some(AtomKind::Wrapped { of, width, is_signed: false }) = self.algebra.kind(high.expr)
            && self.is_unlikely_to_wrap(of, width)
        {
            let shown = self.obligations.provable(of);
            let inner = Symbol { expr: of, obligation: self.obligations.both(high.obligation, shown) };
            let slack = self.slack_of((low, inner, gap))?;
            guards = self.with_guard(guards, slack, Some(comparison), test);
        }
        // One unsigned test `x - a < b` bounds `x` on both sides.
        if let Some(AtomKind::Wrapped { of, width, is_signed: false }) = self.algebra.kind(low.expr) {
            let limits = Interval::of_type(width, true);
            let range = self.algebra.range(of);
            let is_near = Interval::new(limits.low, Interval::of_type(width, false).high).contains(range);
            let is_small = limits.contains(self.algebra.range(high.expr)) || self.is_unlikely_to_wrap(high.expr, width);
            if is_small && (is_near || self.is_unlikely_to_wrap(of, width)) {
                let inner = Symbol { expr: of, ..low };
                let inner = if is_near { inner } else { self.assumed_within(inner, limits)? };
                let high = self.assumed_within(high, limits)?;
                let nonnegative = self.combined(inner, high, |_, inner, _| Some(inner))?;
                guards = self.with_guard(guards, nonnegative, Some(comparison), test);
                guards = self.with_order(guards, (inner, high, gap), comparison, test)?;
            }
        }
        Some(guards)
    }

    /// An inequality from `difference != 0`, where the sign of the difference is known.
    fn away_from_zero(&mut self, guards: Guards, difference: Symbol, test: TestRole) -> Option<Symbol> {
        // A loop that runs until its counter lands on a limit never passes it.
        if let Some((header, (count, _))) =
            test.continues.and_then(|header| Some((header, self.landing(header, difference.expr)?)))
        {
            let counter = self.counter(header)?;
            return self.combined(count, difference, |algebra, count, _| algebra.sub(count, counter)?.plus(-1));
        }
        [1, -1].into_iter().find_map(|sign| {
            let expr = self.algebra.scale(difference.expr, sign)?;
            let is_guarded = self.guards(guards).any(|guard| guard.expr == expr);
            let proof = if self.algebra.range(expr).low >= 0 {
                Obligation::NONE
            } else {
                is_guarded.then(|| self.obligations.nonnegative(expr))?
            };
            Some(Symbol { expr: expr.plus(-1)?, obligation: self.obligations.both(difference.obligation, proof) })
        })
    }

    fn with_guard(
        &mut self,
        mut guards: Guards,
        mut slack: Symbol,
        comparison: Option<Value>,
        test: TestRole,
    ) -> Guards {
        let mut pending: SmallVec<[Expr; 4]> = SmallVec::from_slice(&[slack.expr]);
        let before = guards;
        for _ in 0..MAX_CONSEQUENCES {
            let Some(expr) = pending.pop().and_then(|expr| self.tightened(expr)) else { break };
            let range = self.algebra.range(expr);
            if range.high < 0 && slack.obligation == Obligation::NONE {
                guards = self.push(guards, Fact::Never);
            }
            if range.low >= 0 || expr.as_constant().is_some() {
                continue;
            }
            let is_loop_test = test.continues.is_some();
            let is_assumed = test.is_assumed;
            let guard = self.add_guard(Guard {
                expr,
                as_tested: slack.expr,
                comparison,
                is_loop_test,
                is_assumed,
                is_loop_exit: test.is_loop_exit,
                obligation: slack.obligation,
                before,
            });
            guards = self.push(guards, Fact::Guard(guard));
            pending.extend(self.consequences(expr).into_iter().flatten());
            // No more iterations are left over than there are.
            if let Some(trips) = self.algebra.as_atom(expr.without_constant()).and_then(|atom| self.all_trips(atom)) {
                slack.obligation = self.obligations.both(slack.obligation, trips.obligation);
                pending.extend(trips.expr.plus(expr.constant));
            }
        }
        guards
    }

    /// `4 * i <= n` says that `i <= n / 4`, rounded down.
    pub(super) fn tightened(&mut self, expr: Expr) -> Option<Expr> {
        let expr = self.algebra.simplified(expr);
        let varying = self.algebra.varying(expr);
        let varying = if varying == Expr::of(0) { expr.without_constant() } else { varying };
        let common = self.algebra.content(varying);
        if common <= 1 {
            return Some(expr);
        }
        let varying = self.algebra.filter(expr, |_, term| term.coefficient % common == 0);
        let rest = self.algebra.sub(expr, varying)?;
        let rest = self.algebra.quotient(rest, Expr::of(common))?;
        let varying = self.algebra.map(varying, |coefficient| Some(coefficient / common))?;
        self.algebra.add(rest, varying)
    }

    /// What `expr >= 0` says of the values inside its atoms: `x < min(a, b)` bounds `x` by both.
    fn consequences(&mut self, expr: Expr) -> [Option<Expr>; 2] {
        let terms = Terms::from_slice(self.algebra.terms(expr));
        let lead = self.algebra.lead(expr);
        let consequence = |term: Term| {
            let atom = term.monomial.as_atom()?;
            let algebra = &mut self.algebra;
            match (algebra[atom].kind, term.coefficient) {
                (AtomKind::Min(a, b), 1..) | (AtomKind::Max(a, b), ..0) => {
                    Some([a, b].map(|side| algebra.substitute(expr, atom, side)))
                }
                (AtomKind::Quotient { of, by, .. }, sign @ (1 | -1))
                    if Some(atom) == lead
                        && algebra.is_formula(by)
                        && by.as_constant().is_none_or(|by| i128::from(by) < SMALL) =>
                {
                    let (cofactor, rest) = algebra.split(expr, atom);
                    let rest = rest.plus(i64::from(sign < 0)).filter(|_| cofactor == Expr::of(sign))?;
                    let scaled = algebra.mul(rest, by)?;
                    Some([algebra.add_scaled(scaled, of, sign)?.plus(-i64::from(sign < 0)), None])
                }
                _ => None,
            }
        };
        terms.into_iter().find_map(consequence).unwrap_or_default()
    }
}
