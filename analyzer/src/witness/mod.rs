//! Values for what nobody has stated, so that a kernel can be run or a formula tried.

mod choose;
mod typical;

pub use typical::{Typical, TypicalLaunches, with_round_arguments};
