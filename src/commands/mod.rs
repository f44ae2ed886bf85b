//! One file for each command.

pub mod completions;
pub mod contract;
pub mod explain;
pub mod extract;
pub mod scan;
