//! Values that are defined only where a condition holds.

use super::Facts;
use super::atom::AtomKind;
use super::interval::Interval;
use super::needs::Node;
use super::values::Symbol;
use crate::ir::{BinaryOp, Op, Value};

impl Facts<'_> {
    /// The symbol of `value`, with the condition among its needs.
    pub(super) fn provided(&mut self, value: Value, condition: Value) -> Option<Symbol> {
        use BinaryOp::*;
        let Op::Binary(relation @ (ULt | ULe | SLt | SLe), a, b) = self.body.op(condition) else { return None };
        let symbol = self.symbol(value)?;
        // Nothing is known of it anyway, and a need would only spoil the guards on it.
        if self.algebra.kind(symbol.expr) == Some(AtomKind::Opaque(value))
            && self.algebra.range(symbol.expr) == Interval::of_type(self.body.width(value), false)
        {
            return None;
        }
        let low = self.integer(a, relation.is_signed())?;
        let high = self.integer(b, relation.is_signed())?;
        let gap = i64::from(matches!(relation, ULt | SLt));
        let margin = self.combined(high, low, |algebra, high, low| algebra.sub(high, low)?.plus(-gap))?;
        let is_open = self.algebra.range(margin.expr).low < 0;
        let holds = self.ledger.need(if is_open { Node::Nonnegative(margin.expr) } else { Node::Nothing });
        let needs = self.ledger.both(margin.needs, holds);
        Some(Symbol { needs: self.ledger.both(symbol.needs, needs), ..symbol })
    }
}
