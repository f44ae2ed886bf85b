//! From IR values to polynomials.

use cranelift_entity::EntityRef;

use super::Facts;
use super::atom::{Atom, AtomKind, SMALL, Traits};
use super::interval::Interval;
use super::monomial::{Monomial, Term};
use super::needs::{Need, Node};
use super::polynomial::{Algebra, Expr};
use crate::ir::arithmetic::signed;
use crate::ir::{BinaryOp, Builtin, ObjectId, ObjectKind, Op, Scope, Space, UnaryOp, Value};
use crate::kernel::Platform;

/// Past this depth a value is opaque, so that the stack stays small.
pub(super) const MAX_DEPTH: u32 = 160;
/// No device has a longer side of a workgroup, or a larger subgroup.
const MAX_SIDE: u32 = 1 << 16;
const MAX_SUBGROUP: u32 = 128;
const MAX_OBJECT_BYTES: i64 = 1 << 56;

/// Where `needs` hold, the machine value is `expr` modulo two to the power of its width.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Symbol {
    pub expr: Expr,
    pub needs: Need,
}

impl From<Expr> for Symbol {
    fn from(expr: Expr) -> Self {
        Self { expr, needs: Need::NOTHING }
    }
}

/// The rank of an atom that an instruction defines. Lower ones are the launch's, the ids', and a loop's own.
pub(super) fn rank_of(value: Value) -> u32 {
    3 * value.index() as u32 + 5
}

impl Facts<'_> {
    /// `None` only where the kernel has more atoms than can be numbered.
    #[inline]
    pub(super) fn symbol(&mut self, value: Value) -> Option<Symbol> {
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
    pub(super) fn opaque(&mut self, value: Value, range: Interval, trailing_zeros: u32) -> Option<Expr> {
        let (kind, traits, rank) = match (self.body.insts[value].scope, self.body.op(value)) {
            (_, Op::Base(_)) => (AtomKind::Given(value), Traits::ADDRESS, 0),
            (Scope::Launch, _) if !self.kernel.is_tested(value) => {
                (AtomKind::Given(value), Traits::INPUT | Traits::FREE, 0)
            }
            (Scope::Launch, _) => (AtomKind::Given(value), Traits::INPUT, 0),
            (Scope::Invocation, _) => (AtomKind::Opaque(value), Traits::VARYING | Traits::DATA | Traits::WILD, 2),
            (Scope::Block, _) => {
                (AtomKind::Opaque(value), Traits::VARYING | Traits::DATA | Traits::WILD, rank_of(value))
            }
        };
        self.algebra.atom(Atom { kind, range, trailing_zeros: trailing_zeros.min(64) as u8, traits, rank })
    }

    fn compute(&mut self, value: Value) -> Option<Symbol> {
        let (op, width) = (self.body.op(value), self.body.width(value));
        let is_given = self.body.insts[value].scope == Scope::Launch;
        if let Some(bits) = is_given.then(|| self.known(value)).flatten() {
            return Some(Expr::of(signed(bits, width.max(2))).into());
        }
        match op {
            Op::Builtin(builtin) => self.builtin(builtin).map(Symbol::from),
            Op::Base(object) => {
                self.opaque(value, Interval::of_type(width, false), self.base_zeros(object)).map(Symbol::from)
            }
            Op::SizeOf(object) => {
                self.read_sizes.push(object);
                self.size_atom(object).map(Symbol::from)
            }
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
                let range = Some(self.algebra.range(symbol.expr))
                    .filter(|&range| symbol.needs == Need::NOTHING && Interval::of_type(width, false).contains(range));
                if self.algebra.is_formula(symbol.expr) {
                    Some(symbol)
                } else {
                    self.opaque(value, range?, self.algebra.trailing_zeros(symbol.expr)).map(Symbol::from)
                }
            }
            Op::Read(access, offset) => self.loaded(access, offset, width).map(Symbol::from),
            _ => None,
        }
    }

    /// The bits of a value that the setting decides. Arithmetic is left to fold as polynomials, which is cheaper.
    fn known(&self, value: Value) -> Option<u64> {
        match self.body.op(value) {
            Op::Unary(UnaryOp::AsPointer | UnaryOp::Truncate | UnaryOp::ZeroExtend | UnaryOp::SignExtend, _) => None,
            Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, ..) => None,
            _ => self.setting.value(self.kernel, value),
        }
    }

    /// Two loads of one address give one atom, if nothing in the kernel can write there.
    fn loaded(&mut self, access: Value, offset: u32, width: u8) -> Option<Expr> {
        let access = &self.body.accesses[self.body.access_at(access)];
        let object = access.object.filter(|&object| !self.kernel.is_written(object))?;
        matches!(self.body.objects[object].space, Space::Global | Space::Argument).then_some(())?;
        let Symbol { expr, needs } = self.symbol(access.address)?;
        let (kind, rank) =
            (AtomKind::Loaded { address: expr.plus(offset.into())?, width, needs }, self.algebra.rank(expr).max(1));
        let traits = self.algebra.traits(expr) | Traits::VARYING | Traits::DATA | Traits::WILD;
        self.algebra.atom(Atom { kind, range: Interval::of_type(width, false), trailing_zeros: 0, traits, rank })
    }

    pub fn size_atom(&mut self, object: ObjectId) -> Option<Expr> {
        let range = Interval::new(0, MAX_OBJECT_BYTES);
        self.algebra.atom(Atom {
            kind: AtomKind::Size(object),
            range,
            trailing_zeros: 0,
            traits: Traits::empty(),
            rank: 0,
        })
    }

    pub fn builtin(&mut self, builtin: Builtin) -> Option<Expr> {
        if let Some(known) = self.setting.builtin(builtin) {
            return known.try_into().ok().map(Expr::of);
        }
        let is_cuda = self.kernel.interface.platform == Platform::Cuda;
        let max_side =
            self.kernel.interface.max_invocations.unwrap_or(MAX_SIDE).clamp(1, if is_cuda { 1024 } else { MAX_SIDE });
        let (range, traits, rank) = match builtin {
            Builtin::LocalSize(_) | Builtin::SubgroupCount => (Interval::new(1, max_side), Traits::empty(), 0),
            Builtin::GroupCount(0) if is_cuda => (Interval::new(1, i32::MAX), Traits::empty(), 0),
            Builtin::GroupCount(_) => (Interval::new(1, if is_cuda { 65_535 } else { u32::MAX }), Traits::empty(), 0),
            Builtin::GlobalOffset(_) => return Some(Expr::of(0)),
            Builtin::ActualLocalSize(axis) => return self.count_of(Builtin::LocalId(axis)).map(|count| count.expr),
            Builtin::ActualSubgroupSize => return self.builtin(Builtin::SubgroupSize),
            Builtin::GlobalSize(axis) => {
                let count = self.builtin(Builtin::GroupCount(axis))?;
                let size = self.count_of(Builtin::LocalId(axis))?;
                return self.algebra.mul(count, size.expr);
            }
            Builtin::SubgroupSize => (Interval::new(1, MAX_SUBGROUP), Traits::empty(), 0),
            Builtin::GroupId(axis) if let Some(ids) = self.setting.group_ids(axis.into()) => {
                (Interval::new(ids.start, ids.end - 1), Traits::VARYING | Traits::GROUP, 2)
            }
            id => {
                let count = self.count_of(id)?;
                let count = self.algebra.range(count.expr).high;
                match id {
                    Builtin::GroupId(_) => (Interval::new(0, count - 1), Traits::VARYING | Traits::GROUP, 2),
                    _ => (Interval::new(0, count.clamp(1, MAX_SIDE.into()) - 1), Traits::VARYING, 1),
                }
            }
        };
        self.algebra.atom(Atom { kind: AtomKind::Builtin(builtin), range, trailing_zeros: 0, traits, rank })
    }

    /// How many values an id takes.
    pub(super) fn count_of(&mut self, id: Builtin) -> Option<Symbol> {
        let count = match (id, self.body.required_size) {
            (Builtin::LocalId(axis), Some(size)) if self.setting.workgroup.is_none() => {
                return self.integer(size[usize::from(axis)], false);
            }
            (Builtin::LocalId(axis), _) if let Some(size) = self.setting.local_size() => {
                return Some(Expr::of(size[usize::from(axis)].into()).into());
            }
            (Builtin::GroupId(axis), _) if let Some(ids) = self.setting.group_ids(axis.into()) => {
                return Some(Expr::of(ids.end.try_into().ok()?).into());
            }
            (Builtin::LocalId(axis), _) => Builtin::LocalSize(axis),
            (Builtin::GroupId(axis), _) => Builtin::GroupCount(axis),
            (Builtin::SubgroupId, _) => Builtin::SubgroupCount,
            (Builtin::LaneId, _) => Builtin::SubgroupSize,
            _ => return None,
        };
        self.builtin(count).map(Symbol::from)
    }

    /// The same value modulo `2^width`, with the smallest coefficients.
    pub(super) fn reduced(&mut self, symbol: Symbol, width: u8) -> Option<Symbol> {
        let fits = |number: i64| signed(number as u64, width) == number;
        if width == 64
            || fits(symbol.expr.constant) && self.algebra.terms(symbol.expr).iter().all(|term| fits(term.coefficient))
        {
            return Some(symbol);
        }
        Some(Symbol { expr: self.algebra.map(symbol.expr, |number| Some(signed(number as u64, width)))?, ..symbol })
    }

    /// An address that was held in fewer bits keeps its base.
    fn extended(&mut self, value: Value, is_signed: bool) -> Option<Symbol> {
        let (symbol, width) = (self.symbol(value)?, self.body.width(value));
        let declared = self
            .kernel
            .origin(value)
            .map(|object| &self.body.objects[object])
            .filter(|object| object.kind != ObjectKind::Pointee);
        let Some(base) = declared.and_then(|object| self.symbol(object.base)) else {
            return self.interpreted(symbol, width, is_signed);
        };
        let offset = Symbol { expr: self.algebra.sub(symbol.expr, base.expr)?, ..symbol };
        let offset = self.interpreted(offset, width, true)?;
        self.combined(base, offset, |algebra, base, offset| algebra.add(base, offset))
    }

    /// The number that a value is, read as signed or unsigned.
    pub(super) fn integer(&mut self, value: Value, is_signed: bool) -> Option<Symbol> {
        let symbol = self.symbol(value)?;
        self.interpreted(symbol, self.body.width(value), is_signed)
    }

    /// The same for a dividend. One that gives a loop's trip count is taken not to be negative.
    pub(super) fn dividend(&mut self, value: Value, is_signed: bool) -> Option<Symbol> {
        let (symbol, width) = (self.symbol(value)?, self.body.width(value));
        let is_complement = |part| matches!(self.body.op(part), Op::Binary(BinaryOp::Xor, ..));
        let is_distance = !is_signed && self.algebra.is_distance(symbol.expr) && self.is_tame(symbol.expr, width);
        let is_difference = matches!(self.body.op(value), Op::Binary(BinaryOp::Sub, ..));
        if is_distance && (is_difference || self.body.operands(value).into_iter().any(is_complement)) {
            return self.assumed_within(symbol, Interval::of_type(width, false));
        }
        self.interpreted(symbol, width, is_signed)
    }

    /// Where only an enormous launch would make the value wrap, that it does not is a need.
    pub(super) fn interpreted(&mut self, symbol: Symbol, width: u8, is_signed: bool) -> Option<Symbol> {
        let (limits, range, expr) = (Interval::of_type(width, is_signed), self.algebra.range(symbol.expr), symbol.expr);
        if limits.contains(range) {
            return Some(symbol);
        }
        let turns = |end: i128| (end - limits.low) >> width;
        if turns(range.low) == turns(range.high)
            && let Ok(shift) = i64::try_from(-turns(range.low) << width)
        {
            return Some(Symbol { expr: expr.plus(shift)?, ..symbol });
        }
        if self.is_tame(expr, width) && (is_signed || self.is_usually_nonnegative(expr)) {
            return self.assumed_within(symbol, limits);
        }
        let kind = AtomKind::Wrapped { of: expr, width, is_signed };
        let traits = self.algebra.traits(expr) | Traits::WILD;
        let (trailing_zeros, rank) =
            (self.algebra.trailing_zeros(expr).min(width.into()) as u8, self.algebra.rank(expr));
        Some(Symbol { expr: self.algebra.atom(Atom { kind, range: limits, trailing_zeros, traits, rank })?, ..symbol })
    }

    /// Whether the value stays far from the limits of its type in an ordinary launch.
    pub(super) fn is_tame(&self, expr: Expr, width: u8) -> bool {
        let limit = if width < 64 { SMALL } else { SMALL * SMALL };
        // A round factor is a stride, where another of that size would be a hash's.
        let is_stride = |term: Term| {
            term.monomial != Monomial::ONE
                && term.coefficient > 0
                && term.coefficient >> term.coefficient.trailing_zeros() < 256
        };
        let is_plausible = |term: Term| i128::from(term.coefficient).abs() <= limit || is_stride(term);
        width >= 32
            && !self.algebra.traits(expr).intersects(Traits::WILD | Traits::ADDRESS)
            && self.algebra.all_terms(expr).all(is_plausible)
    }

    /// A value that cannot be negative, or one such as `n - 1`, which only a degenerate launch makes so.
    pub(super) fn is_usually_nonnegative(&self, expr: Expr) -> bool {
        self.algebra.range(expr).low >= 0
            || self.algebra.is_formula(expr)
                && expr.constant == -1
                && self.algebra.range(expr).low == -1
                && expr.as_constant().is_none()
    }

    pub(super) fn assumed_within(&mut self, mut symbol: Symbol, limits: Interval) -> Option<Symbol> {
        let range = self.algebra.range(symbol.expr);
        // Constants must leave room to be added to, so a 64-bit value is kept further from its limits than it need be.
        let [low, high] = [limits.low, limits.high].map(|limit| limit.clamp(-(1 << 62), 1 << 62) as i64);
        let below = (range.high > limits.high).then(|| self.algebra.sub(Expr::of(high), symbol.expr));
        let above = (range.low < limits.low).then(|| symbol.expr.plus(-low));
        for margin in [below, above].into_iter().flatten() {
            let need = self.ledger.need(Node::Nonnegative(margin?));
            symbol.needs = self.ledger.both(symbol.needs, need);
        }
        Some(symbol)
    }

    #[inline]
    pub(super) fn combined(
        &mut self,
        a: Symbol,
        b: Symbol,
        combine: impl FnOnce(&mut Algebra, Expr, Expr) -> Option<Expr>,
    ) -> Option<Symbol> {
        Some(Symbol { expr: combine(&mut self.algebra, a.expr, b.expr)?, needs: self.ledger.both(a.needs, b.needs) })
    }

    fn binary(&mut self, value: Value, op: BinaryOp, a: Value, b: Value) -> Option<Symbol> {
        use BinaryOp::*;
        let width = self.body.width(a);
        match op {
            Add if let Some(last) = self.rounded_up_quotient(a, b) => Some(last),
            Add | Sub | Mul => {
                let (x, y) = (self.symbol(a)?, self.symbol(b)?);
                let apply = |algebra: &mut Algebra, x, y| match op {
                    Mul => algebra.mul(x, y),
                    _ => algebra.add_scaled(x, y, if op == Add { 1 } else { -1 }),
                };
                let may_wrap_up = self.body.insts[value].scope != Scope::Launch && self.kernel.origin(value).is_none();
                let result = self.combined(x, y, |algebra, x, y| {
                    apply(algebra, x, y).or_else(|| {
                        let (x, y) = (algebra.as_one_atom(x).filter(|_| may_wrap_up)?, algebra.as_one_atom(y)?);
                        apply(algebra, x, y)
                    })
                })?;
                Some(if op == Mul || result.expr.sum == x.expr.sum {
                    result
                } else {
                    self.with_remainders(result, width).unwrap_or(result)
                })
            }
            UDiv | SDiv | URem | SRem => {
                let result = self.divide(a, b, op.is_signed(), matches!(op, URem | SRem))?;
                self.unless_by_zero(result, b, op.is_signed())
            }
            UMin | UMax | SMin | SMax => self.extreme(a, b, op.is_signed(), matches!(op, UMin | SMin)),
            Provided | Portable => self.provided(a, b),
            UMulHigh | SMulHigh => self.high_product(op, a, b),
            Concat => {
                let (low, high) = (self.integer(a, false)?, self.symbol(b)?);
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

    pub(super) fn extreme(&mut self, a: Value, b: Value, is_signed: bool, is_min: bool) -> Option<Symbol> {
        let (x, y) = (self.integer(a, is_signed)?, self.integer(b, is_signed)?);
        self.combined(x, y, |algebra, x, y| algebra.extreme(x, y, is_min))
    }
}
