//! One run on a device: what the worker is asked, and what it answers.

use std::fmt;
use std::time::Duration;

use kscan_analyzer::Module;
use serde::{Deserialize, Serialize};

use crate::patch::Coverage;
use crate::record::Records;
use crate::{Addresses, Plan, Watch};

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub module: Vec<u8>,
    pub entry: usize,
    pub plan: Plan,
    /// With none, the module runs as it is.
    pub watch: Option<Watch>,
    /// The index of the device buffer whose bytes go in [`Outcome::returned`].
    pub returned_buffer: Option<usize>,
    /// Whether to fill in [`Outcome::digests`].
    pub digests_buffers: bool,
    /// Whether to compile before the launch even where that doubles the work, as some OpenCL runtimes put it off.
    /// Without this, their compiler's crash or delay passes for the kernel's.
    pub compiles_ahead: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// One for each site of the watch.
    pub coverage: Vec<Coverage>,
    pub records: Records,
    pub addresses: Addresses,
    /// From the launch to the kernel's end, without compiling.
    pub duration: Duration,
    /// A hash of each device buffer after the run.
    pub digests: Vec<u64>,
    pub returned: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// The driver's compiler refused the module, and logged this.
    Build(String),
    /// The driver refused the sizes of the launch.
    Launch(String),
    /// Nothing ran, for a reason that says nothing of the kernel's correctness.
    Unable(String),
    /// The driver failed in a way that may have left it unusable.
    Driver(String),
    /// The kernel was launched, and took the device or its driver down.
    Crash(String),
    /// The kernel was launched, and had not ended after this long.
    Hang(Duration),
}

impl Job {
    pub fn new(module: &Module, entry: usize, plan: Plan, watch: Option<Watch>) -> Self {
        let module = match module {
            Module::Spirv(module) => bytemuck::cast_slice(module.words()).to_vec(),
            Module::Ptx(module) => module.text().to_vec(),
        };
        Self { module, entry, plan, watch, returned_buffer: None, digests_buffers: false, compiles_ahead: false }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Build(log) => {
                let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).take(2).collect();
                write!(out, "the driver refused the module: {:.300}", lines.join(" "))
            }
            Self::Launch(cause) => write!(out, "the driver refused the launch: {cause}"),
            Self::Crash(cause) => write!(out, "the run crashed the device ({cause})"),
            Self::Hang(limit) => write!(out, "the run did not end in {limit:?}"),
            Self::Unable(cause) | Self::Driver(cause) => out.write_str(cause),
        }
    }
}
