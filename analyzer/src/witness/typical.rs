//! Launches that are typical of their kernel, for judging whether a formula is a sensible one.

use std::cell::OnceCell;

use crate::kernel::Kernel;
use crate::launch::Setting;

const WORKGROUP: u32 = 64;
/// A length that any tile divides, and one that none does.
const ROUND_LENGTH: u64 = 256;
const ODD_LENGTH: u64 = 1001;

#[derive(Clone, Copy)]
pub enum Typical {
    /// The default constants, with a usual workgroup size where the binary has none, and no arguments.
    Sized,
    /// That, with one round length for every argument.
    Round,
    Odd,
}

impl Typical {
    pub const COUNT: usize = 3;
}

/// Each is made when it is first asked for.
pub struct TypicalLaunches<'a> {
    kernel: &'a Kernel,
    stated: &'a Setting,
    settings: [OnceCell<Setting>; Typical::COUNT],
}

impl<'a> TypicalLaunches<'a> {
    pub fn new(kernel: &'a Kernel, stated: &'a Setting) -> Self {
        Self { kernel, stated, settings: Default::default() }
    }

    pub fn get(&self, launch: Typical) -> &Setting {
        let kernel = self.kernel;
        self.settings[launch as usize].get_or_init(|| match launch {
            Typical::Sized => {
                self.stated.with_workgroup(kernel, [kernel.interface.max_invocations.unwrap_or(WORKGROUP), 1, 1])
            }
            Typical::Round => with_round_arguments(kernel, self.get(Typical::Sized)),
            Typical::Odd => self.get(Typical::Sized).with_arguments(kernel, ODD_LENGTH),
        })
    }
}

/// With a length that any tile divides for each argument that is not stated.
pub fn with_round_arguments(kernel: &Kernel, setting: &Setting) -> Setting {
    setting.with_arguments(kernel, ROUND_LENGTH)
}
