//! What each value of a kernel comes from, which are uniform, and what lies between two barriers.

mod dependence;
mod graph;
mod phases;
mod uniformity;
mod waits;

pub use dependence::{Causes, DataGate, Dependence};
pub use phases::{Phases, Skew};
pub use uniformity::{Uniformities, Uniformity};
pub use waits::follows_wait;
