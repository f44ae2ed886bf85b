//! What each value of a kernel comes from.

mod dependence;

pub use dependence::{Causes, DataGate, Dependence};
