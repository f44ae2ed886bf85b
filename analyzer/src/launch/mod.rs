//! What the host does when it runs a kernel: the launch file, and what it means for one kernel.

mod arch;
mod bind;
mod bytes;
mod file;
mod given;
mod long_lists;
mod matching;
mod setting;
mod surplus;
mod target;

use std::ops::Range;

pub use arch::Arch;
pub use bind::describe_parameters;
pub use bytes::Bytes;
pub use file::{Launch, LaunchFile};
pub use matching::{ModuleGlobs, ModuleName};
pub use setting::{Allocation, Setting};
pub use surplus::Surplus;
pub use target::{SpirvVersion, StageLimits, Target};

/// A fault in a launch file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct LaunchError {
    pub message: String,
    /// In the file's text.
    pub span: Range<usize>,
    pub notes: Vec<String>,
}

impl LaunchError {
    fn new(message: impl Into<String>, span: Range<usize>) -> Self {
        Self { message: message.into(), span, notes: Vec::new() }
    }
}
