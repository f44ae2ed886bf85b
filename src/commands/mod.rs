//! One file for each command.

pub mod completions;
pub mod confirm;
pub mod contract;
pub mod devices;
pub mod explain;
pub mod extract;
pub mod scan;
