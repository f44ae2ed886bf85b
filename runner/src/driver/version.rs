//! The version of SPIR-V that a module has, against the newest that a device reads.

use kscan_analyzer::spirv::SpirvModule;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpirvVersion {
    pub major: u8,
    pub minor: u8,
}

impl SpirvVersion {
    pub fn of(module: &SpirvModule) -> Self {
        let [_, major, minor, _] = module.words()[1].to_be_bytes();
        Self { major, minor }
    }

    /// From `1.4`.
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.split_once('.')?;
        Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? })
    }

    pub fn check(self, newest: Self) -> Result<(), String> {
        if self > newest {
            return Err(format!("the module is SPIR-V {self}, and the device reads up to {newest}"));
        }
        Ok(())
    }
}

impl std::fmt::Display for SpirvVersion {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}.{}", self.major, self.minor)
    }
}
