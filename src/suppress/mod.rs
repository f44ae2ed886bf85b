//! Decides which findings are reported, and at what level. Each kind of suppression also knows which of its entries
//! did nothing.

pub mod baseline;
pub mod comments;
pub mod ignores;
pub mod levels;
