//! From a value modulo its width to the number that it stands for.

use super::{Model, Symbol};
use crate::algebra::{Atom, AtomKind, Expr, Interval, Monomial, SMALL, Term, Traits};
use crate::ir::arithmetic::signed;
use crate::ir::{BinaryOp, ObjectKind, Op, Value};

/// A factor whose odd part is below this is a stride, where another of its size would be a hash's.
const MAX_ODD_STRIDE: i64 = 256;

impl Model<'_> {
    /// The same value modulo `2^width`, with the smallest coefficients.
    pub(crate) fn reduced(&mut self, symbol: Symbol, width: u8) -> Option<Symbol> {
        let fits = |number: i64| signed(number as u64, width) == number;
        if width == 64
            || fits(symbol.expr.constant) && self.algebra.terms(symbol.expr).iter().all(|term| fits(term.coefficient))
        {
            return Some(symbol);
        }
        Some(Symbol { expr: self.algebra.map(symbol.expr, |number| Some(signed(number as u64, width)))?, ..symbol })
    }

    /// An address that was held in fewer bits keeps its base.
    pub(super) fn extended(&mut self, value: Value, is_signed: bool) -> Option<Symbol> {
        let symbol = self.symbol(value)?;
        let width = self.body.width(value);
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
    pub(crate) fn integer(&mut self, value: Value, is_signed: bool) -> Option<Symbol> {
        let symbol = self.symbol(value)?;
        self.interpreted(symbol, self.body.width(value), is_signed)
    }

    /// The same for a dividend. One that gives a loop's trip count is taken not to be negative.
    pub(crate) fn dividend(&mut self, value: Value, is_signed: bool) -> Option<Symbol> {
        let symbol = self.symbol(value)?;
        let width = self.body.width(value);
        let is_complement = |part| matches!(self.body.op(part), Op::Binary(BinaryOp::Xor, ..));
        let is_distance =
            !is_signed && self.algebra.is_distance(symbol.expr) && self.is_unlikely_to_wrap(symbol.expr, width);
        let is_difference = matches!(self.body.op(value), Op::Binary(BinaryOp::Sub, ..));
        if is_distance && (is_difference || self.body.operands(value).into_iter().any(is_complement)) {
            return self.assumed_within(symbol, Interval::of_type(width, false));
        }
        self.interpreted(symbol, width, is_signed)
    }

    /// Where only an enormous launch would make the value wrap, that it does not is an obligation.
    pub(crate) fn interpreted(&mut self, symbol: Symbol, width: u8, is_signed: bool) -> Option<Symbol> {
        let limits = Interval::of_type(width, is_signed);
        let range = self.algebra.range(symbol.expr);
        let expr = symbol.expr;
        if limits.contains(range) {
            return Some(symbol);
        }
        let turns = |end: i128| (end - limits.low) >> width;
        if turns(range.low) == turns(range.high)
            && let Ok(shift) = i64::try_from(-turns(range.low) << width)
        {
            return Some(Symbol { expr: expr.plus(shift)?, ..symbol });
        }
        if self.is_unlikely_to_wrap(expr, width) && (is_signed || self.is_usually_nonnegative(expr)) {
            return self.assumed_within(symbol, limits);
        }
        let kind = AtomKind::Wrapped { of: expr, width, is_signed };
        let traits = self.algebra.traits(expr) | Traits::FULL_RANGE;
        let trailing_zeros = self.algebra.trailing_zeros(expr).min(width.into()) as u8;
        let rank = self.algebra.rank(expr);
        Some(Symbol { expr: self.algebra.atom(Atom { kind, range: limits, trailing_zeros, traits, rank })?, ..symbol })
    }

    /// Whether the value stays far from the limits of its type in a typical launch.
    pub(crate) fn is_unlikely_to_wrap(&self, expr: Expr, width: u8) -> bool {
        let limit = if width < 64 { SMALL } else { SMALL * SMALL };
        let is_stride = |term: Term| {
            term.monomial != Monomial::ONE
                && term.coefficient > 0
                && term.coefficient >> term.coefficient.trailing_zeros() < MAX_ODD_STRIDE
        };
        let is_plausible = |term: Term| i128::from(term.coefficient).abs() <= limit || is_stride(term);
        width >= 32
            && !self.algebra.traits(expr).intersects(Traits::FULL_RANGE | Traits::ADDRESS)
            && self.algebra.all_terms(expr).all(is_plausible)
    }

    /// A value that cannot be negative, or one such as `n - 1`, which only a degenerate launch makes so.
    pub(crate) fn is_usually_nonnegative(&self, expr: Expr) -> bool {
        self.algebra.range(expr).low >= 0
            || self.algebra.is_formula(expr)
                && expr.constant == -1
                && self.algebra.range(expr).low == -1
                && expr.as_constant().is_none()
    }

    pub(crate) fn assumed_within(&mut self, mut symbol: Symbol, limits: Interval) -> Option<Symbol> {
        let range = self.algebra.range(symbol.expr);
        // Constants must leave room to be added to, so a 64-bit value is kept further from its limits than it need be.
        let [low, high] = [limits.low, limits.high].map(|limit| limit.clamp(-(1 << 62), 1 << 62) as i64);
        let below = (range.high > limits.high).then(|| self.algebra.sub(Expr::of(high), symbol.expr));
        let above = (range.low < limits.low).then(|| symbol.expr.plus(-low));
        for slack in [below, above].into_iter().flatten() {
            let obligation = self.obligations.nonnegative(slack?);
            symbol.obligation = self.obligations.both(symbol.obligation, obligation);
        }
        Some(symbol)
    }
}
