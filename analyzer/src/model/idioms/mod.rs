//! What compilers and libraries spell in a way that loses a fact. The rest of the model knows only these hooks.

mod binary_search;
mod unroll_epilogue;
mod unroll_prologue;

use super::choices::Arms;
use super::{Model, Symbol};
use crate::ir::{BinaryOp, BlockId, Op, Value};

impl Model<'_> {
    /// The symbol of an instruction that completes an idiom.
    pub(super) fn idiomatic_value(&mut self, value: Value) -> Option<Symbol> {
        let Op::Binary(BinaryOp::Add, quotient, more) = self.body.op(value) else { return None };
        self.rounded_up_quotient(quotient, more)
    }

    /// The symbol of a loop's phi that an idiom moves.
    pub(super) fn idiomatic_phi(&mut self, phi: Value, header: BlockId, start: Symbol) -> Option<Symbol> {
        self.searched_count(phi, header, start).or_else(|| self.searched_first(phi, header, start))
    }

    /// One symbol for all the arms of a choice.
    pub(super) fn idiomatic_choice(&mut self, arms: &Arms) -> Option<Symbol> {
        self.joined_after_piece(arms)
    }

    /// A slack that a test implies, beyond what its comparison says.
    pub(super) fn implied_by_test(&mut self, test: Value, truth: bool) -> Option<Symbol> {
        self.after_piece(test, truth)
            .or_else(|| self.left_over_by_last(test, truth))
            .or_else(|| self.by_negated_count(test, truth))
    }

    /// A slack that is never negative in a loop, though nothing tests it.
    pub(super) fn implied_in_loop(&mut self, header: BlockId) -> Option<Symbol> {
        self.room_after_round(header)
    }
}
