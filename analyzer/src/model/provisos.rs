//! Values that are defined only where a condition holds.

use super::{Leaf, Model, Symbol};
use crate::algebra::{AtomKind, Expr, Interval};
use crate::ir::{Op, Value};

impl Model<'_> {
    /// The symbol of `value`, with the condition among its obligations.
    pub(super) fn provided(&mut self, value: Value, condition: Value) -> Option<Symbol> {
        let slack = match self.body.op(condition) {
            Op::Const(0) => Expr::of(-1).into(),
            _ => self.ordering_symbol(condition, true)?,
        };
        let symbol = self.symbol(value)?;
        // Nothing is known of it anyway, and an obligation would only spoil the guards on it.
        if self.leaf(symbol.expr) == Some(Leaf::Opaque(value))
            && self.algebra.range(symbol.expr) == Interval::of_type(self.body.width(value), false)
        {
            return None;
        }
        Some(self.given_that(symbol, slack))
    }

    /// The result of a division, with a divisor other than zero among its obligations.
    pub(super) fn unless_by_zero(&mut self, result: Symbol, divisor: Value, is_signed: bool) -> Option<Symbol> {
        let divisor = self.integer(divisor, is_signed)?;
        if self.algebra.range(divisor.expr).high < 0 {
            return Some(result);
        }
        let slack = match self.algebra.kind(divisor.expr) {
            _ if self.algebra.range(divisor.expr).low > 0 => Expr::of(0),
            // This is easier to show, and to read.
            Some(AtomKind::Quotient { of, by, .. }) => self.algebra.sub(of, by)?,
            _ => divisor.expr.plus(-1)?,
        };
        Some(self.given_that(result, Symbol { expr: slack, ..divisor }))
    }

    fn given_that(&mut self, symbol: Symbol, slack: Symbol) -> Symbol {
        let mut obligation = self.obligations.both(symbol.obligation, slack.obligation);
        if self.algebra.range(slack.expr).low < 0 {
            self.provisos.insert(slack.expr);
            let holds = self.obligations.nonnegative(slack.expr);
            obligation = self.obligations.both(obligation, holds);
        }
        Symbol { obligation, ..symbol }
    }
}
