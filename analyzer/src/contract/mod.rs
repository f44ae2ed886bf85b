//! Clauses as a person reads them: which of them imply others, and their text.

mod formulas;
mod implication;
mod wording;

pub use implication::strongest;
pub use wording::{ClauseKind, size_clause, wording};
