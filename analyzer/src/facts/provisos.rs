//! Values that are defined only where a condition holds.

use super::Facts;
use super::atom::AtomKind;
use super::interval::Interval;
use super::needs::Node;
use super::polynomial::Expr;
use super::values::Symbol;
use crate::ir::{BinaryOp, Op, Value};

impl Facts<'_> {
    /// The symbol of `value`, with the condition among its needs.
    pub(super) fn provided(&mut self, value: Value, condition: Value) -> Option<Symbol> {
        let margin = self.slack_of(condition)?;
        let symbol = self.symbol(value)?;
        // Nothing is known of it anyway, and a need would only spoil the guards on it.
        if self.algebra.kind(symbol.expr) == Some(AtomKind::Opaque(value))
            && self.algebra.range(symbol.expr) == Interval::of_type(self.body.width(value), false)
        {
            return None;
        }
        Some(self.given_that(symbol, margin))
    }

    /// The result of a division, with a divisor other than zero among its needs.
    pub(super) fn unless_by_zero(&mut self, result: Symbol, divisor: Value, is_signed: bool) -> Option<Symbol> {
        let divisor = self.integer(divisor, is_signed)?;
        if self.algebra.range(divisor.expr).high < 0 {
            return Some(result);
        }
        let margin = match self.algebra.kind(divisor.expr) {
            _ if self.algebra.range(divisor.expr).low > 0 => Expr::of(0),
            // This is easier to show, and to read.
            Some(AtomKind::Quotient { of, by, .. }) => self.algebra.sub(of, by)?,
            _ => divisor.expr.plus(-1)?,
        };
        Some(self.given_that(result, Symbol { expr: margin, ..divisor }))
    }

    fn given_that(&mut self, symbol: Symbol, margin: Symbol) -> Symbol {
        let is_open = self.algebra.range(margin.expr).low < 0;
        self.provisos.extend(is_open.then_some(margin.expr));
        let holds = self.ledger.need(if is_open { Node::Nonnegative(margin.expr) } else { Node::Nothing });
        let needs = self.ledger.both(margin.needs, holds);
        Symbol { needs: self.ledger.both(symbol.needs, needs), ..symbol }
    }

    /// What is not negative just where a condition holds.
    fn slack_of(&mut self, condition: Value) -> Option<Symbol> {
        use BinaryOp::*;
        match self.body.op(condition) {
            Op::Const(0) => Some(Expr::of(-1).into()),
            Op::Binary(relation @ (ULt | ULe | SLt | SLe), a, b) => {
                let low = self.integer(a, relation.is_signed())?;
                let high = self.integer(b, relation.is_signed())?;
                let gap = i64::from(matches!(relation, ULt | SLt));
                self.combined(high, low, |algebra, high, low| algebra.sub(high, low)?.plus(-gap))
            }
            _ => None,
        }
    }
}
