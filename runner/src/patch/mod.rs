//! Adds checks to the original binary. [`checks`] says what they compute, and each form only spells it.

mod checks;
mod ptx;
mod spirv;

use kscan_analyzer::Module;
use serde::{Deserialize, Serialize};

use crate::{Addresses, Plan, Watch};
use checks::Checks;
pub(crate) use checks::FUEL;

pub struct Patched {
    pub code: Vec<u8>,
    /// The entry point's name, where the patch has changed it.
    pub kernel: Option<&'static str>,
    /// One for each site of the watch.
    pub coverage: Vec<Coverage>,
    /// For Vulkan: the binding in set 0 that takes the report.
    pub report_binding: Option<u32>,
}

/// How well a site is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Coverage {
    None,
    /// For its alignment alone, as its function cannot name the memory that it may reach.
    Alignment,
    /// Against the arrays that it indexes, in an object that differs from call to call. A record holds the offset.
    Indices,
    /// Against whatever regions are in reach. A record holds the address.
    Address,
    /// Against its one region. A record holds the offset in that.
    Offset,
}

impl Coverage {
    pub fn checks_bounds(self) -> bool {
        !matches!(self, Self::None | Self::Alignment)
    }
}

/// The module with one entry point checked. Addresses are constants in it, so it serves one run.
pub fn patch(
    module: &Module,
    entry: usize,
    plan: &Plan,
    watch: &Watch,
    addresses: Addresses,
) -> Result<Patched, String> {
    let checks = Checks::new(plan, watch, addresses);
    match module {
        Module::Spirv(module) => spirv::patch(module, entry, &checks),
        Module::Ptx(module) => ptx::patch(module, entry, &checks),
    }
}
