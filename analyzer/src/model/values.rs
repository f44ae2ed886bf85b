//! From IR values to polynomials.

use cranelift_entity::EntityRef;

use super::{Leaf, Model, Obligation};
use crate::algebra::{Algebra, Atom, AtomKind, Expr, Interval, Traits};
use crate::ir::arithmetic::signed;
use crate::ir::{BinaryOp, ObjectId, Op, Scope, UnaryOp, Value};

/// Past this depth a value is opaque, so that the stack stays small.
pub(super) const MAX_DEPTH: u32 = 160;
const MAX_OBJECT_BYTES: i64 = 1 << 56;

/// Where `obligation` holds, the machine value is `expr` modulo two to the power of its width.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Symbol {
    pub expr: Expr,
    pub obligation: Obligation,
}

impl From<Expr> for Symbol {
    fn from(expr: Expr) -> Self {
        Self { expr, obligation: Obligation::NONE }
    }
}

/// The rank of an atom that an instruction defines. Lower ones are the launch's, the ids', and a loop's own.
pub(crate) fn rank_of(value: Value) -> u32 {
    3 * value.index() as u32 + 5
}

impl Model<'_> {
    /// The polynomial of an IR value, modulo its width.
    pub fn expr(&mut self, value: Value) -> Option<Expr> {
        self.symbol(value).map(|symbol| symbol.expr)
    }

    /// `None` only where the kernel has more atoms than can be numbered.
    #[inline]
    pub(crate) fn symbol(&mut self, value: Value) -> Option<Symbol> {
        self.symbols
            .get(self.symbol_ids[value.index()].wrapping_sub(1) as usize)
            .copied()
            .or_else(|| self.new_symbol(value))
    }

    #[inline(never)]
    fn new_symbol(&mut self, value: Value) -> Option<Symbol> {
        self.depth += 1;
        let computed = if self.depth < MAX_DEPTH { self.compute(value) } else { None };
        self.depth -= 1;
        let symbol = computed
            .or_else(|| self.opaque(value, Interval::of_type(self.body.width(value), false), 0).map(Symbol::from))?;
        self.symbols.push(symbol);
        self.symbol_ids[value.index()] = self.symbols.len() as u32;
        Some(symbol)
    }

    /// An atom for a value that is only known to lie in a range.
    pub(crate) fn opaque(&mut self, value: Value, range: Interval, trailing_zeros: u32) -> Option<Expr> {
        let (kind, traits, rank) = match (self.body.insts[value].scope, self.body.op(value)) {
            (_, Op::Base(_)) => (AtomKind::Leaf(Leaf::Given(value)), Traits::ADDRESS, 0),
            (Scope::Launch, _) if !self.kernel.is_tested(value) => {
                (AtomKind::Leaf(Leaf::Given(value)), Traits::INPUT | Traits::STRIDE, 0)
            }
            (Scope::Launch, _) => (AtomKind::Leaf(Leaf::Given(value)), Traits::INPUT, 0),
            (Scope::Invocation, _) => {
                (AtomKind::Leaf(Leaf::Opaque(value)), Traits::VARYING | Traits::DATA | Traits::FULL_RANGE, 2)
            }
            (Scope::Block, _) => (
                AtomKind::Leaf(Leaf::Opaque(value)),
                Traits::VARYING | Traits::DATA | Traits::FULL_RANGE,
                rank_of(value),
            ),
        };
        self.algebra.atom(Atom { kind, range, trailing_zeros: trailing_zeros.min(64) as u8, traits, rank })
    }

    fn compute(&mut self, value: Value) -> Option<Symbol> {
        let op = self.body.op(value);
        let width = self.body.width(value);
        let is_given = self.body.insts[value].scope == Scope::Launch;
        if let Some(bits) = is_given.then(|| self.known(value)).flatten() {
            return Some(Expr::of(signed(bits, width.max(2))).into());
        }
        if let Some(symbol) = self.idiomatic_value(value) {
            return Some(symbol);
        }
        match op {
            Op::Builtin(builtin) => self.builtin(builtin).map(Symbol::from),
            Op::Base(object) => {
                self.opaque(value, Interval::of_type(width, false), self.base_zeros(object)).map(Symbol::from)
            }
            Op::SizeOf(object) => self.size_atom(object).map(Symbol::from),
            Op::Unary(UnaryOp::AsPointer, a) => self.symbol(a),
            Op::Unary(UnaryOp::Truncate, a) => self.symbol(a).and_then(|symbol| self.reduced(symbol, width)),
            Op::Unary(op @ (UnaryOp::ZeroExtend | UnaryOp::SignExtend), a) => {
                self.extended(a, op == UnaryOp::SignExtend)
            }
            Op::Unary(UnaryOp::CountOnes | UnaryOp::LeadingZeros | UnaryOp::TrailingZeros, a) => {
                self.opaque(value, Interval::new(0, self.body.width(a)), 0).map(Symbol::from)
            }
            Op::Binary(op, a, b) if !op.is_float() && !op.is_comparison() && width > 1 => {
                self.binary(value, op, a, b).and_then(|symbol| self.reduced(symbol, width))
            }
            Op::Select(condition, yes, no) => self.select(value, condition, yes, no),
            Op::Phi(_) => self.phi(value),
            Op::Shuffle(a, _) => {
                let symbol = self.symbol(a)?;
                let range = Some(self.algebra.range(symbol.expr)).filter(|&range| {
                    symbol.obligation == Obligation::NONE && Interval::of_type(width, false).contains(range)
                });
                if self.algebra.is_formula(symbol.expr) {
                    Some(symbol)
                } else {
                    self.opaque(value, range?, self.algebra.trailing_zeros(symbol.expr)).map(Symbol::from)
                }
            }
            Op::Read(access, offset) => self.loaded(self.body.access_at(access), offset, width).map(Symbol::from),
            _ => None,
        }
    }

    /// The bits of a value that the setting decides. Arithmetic is left to fold as polynomials, which is cheaper.
    fn known(&self, value: Value) -> Option<u64> {
        match self.body.op(value) {
            Op::Unary(UnaryOp::AsPointer | UnaryOp::Truncate | UnaryOp::ZeroExtend | UnaryOp::SignExtend, _) => None,
            Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, ..) => None,
            _ => self.decided(value),
        }
    }

    pub fn size_atom(&mut self, object: ObjectId) -> Option<Expr> {
        let range = Interval::new(0, MAX_OBJECT_BYTES);
        self.algebra.atom(Atom {
            kind: AtomKind::Leaf(Leaf::Size(object)),
            range,
            trailing_zeros: 0,
            traits: Traits::empty(),
            rank: 0,
        })
    }

    #[inline]
    pub(crate) fn combined(
        &mut self,
        a: Symbol,
        b: Symbol,
        combine: impl FnOnce(&mut Algebra<Leaf>, Expr, Expr) -> Option<Expr>,
    ) -> Option<Symbol> {
        Some(Symbol {
            expr: combine(&mut self.algebra, a.expr, b.expr)?,
            obligation: self.obligations.both(a.obligation, b.obligation),
        })
    }

    fn binary(&mut self, value: Value, op: BinaryOp, a: Value, b: Value) -> Option<Symbol> {
        use BinaryOp::*;
        let width = self.body.width(a);
        match op {
            Add | Sub | Mul => {
                let x = self.symbol(a)?;
                let y = self.symbol(b)?;
                let apply = |algebra: &mut Algebra<Leaf>, x, y| match op {
                    Mul => algebra.mul(x, y),
                    _ => algebra.add_scaled(x, y, if op == Add { 1 } else { -1 }),
                };
                let may_wrap_up = self.body.insts[value].scope != Scope::Launch && self.kernel.origin(value).is_none();
                let result = self.combined(x, y, |algebra, x, y| {
                    apply(algebra, x, y).or_else(|| {
                        let x = algebra.as_one_atom(x).filter(|_| may_wrap_up)?;
                        let y = algebra.as_one_atom(y)?;
                        apply(algebra, x, y)
                    })
                })?;
                Some(if op == Mul || result.expr.without_constant() == x.expr.without_constant() {
                    result
                } else {
                    self.with_remainders(result, width).unwrap_or(result)
                })
            }
            UDiv | SDiv | URem | SRem => {
                let result = self.divide(a, b, op.is_signed(), matches!(op, URem | SRem))?;
                self.unless_by_zero(result, b, op.is_signed())
            }
            Provided | Portable => self.provided(a, b),
            UMin | UMax | SMin | SMax => self.extreme(a, b, op.is_signed(), matches!(op, UMin | SMin)),
            UMulHigh | SMulHigh => self.high_product(op, a, b),
            Concat => {
                let low = self.integer(a, false)?;
                let high = self.symbol(b)?;
                self.combined(low, high, |algebra, low, high| {
                    algebra.add_scaled(low, high, 1_i64.checked_shl(width.into())?)
                })
            }
            Shl | LShr | AShr => self.shift(op, a, b),
            And | Or if let Some(object) = self.kernel.origin(value) => self.rounded_address(value, op, a, object),
            And => self.and(value, a, b),
            Or | Xor => self.or(value, op, a, b),
            _ => None,
        }
    }

    pub(crate) fn extreme(&mut self, a: Value, b: Value, is_signed: bool, is_min: bool) -> Option<Symbol> {
        let x = self.integer(a, is_signed)?;
        let y = self.integer(b, is_signed)?;
        self.combined(x, y, |algebra, x, y| algebra.extreme(x, y, is_min))
    }
}
