//! The device that a kernel is to run on.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What is known of a device. What is left out is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Target {
    /// SPIR-V capabilities and extensions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lacks: Vec<String>,
    pub arch: Option<Arch>,
    pub shared_bytes: Option<u64>,
    /// Invocations in one workgroup.
    pub max_workgroup: Option<u32>,
    /// The longest that each side of a workgroup may be.
    pub max_workgroup_sides: Option<[u32; 3]>,
    pub max_groups: Option<[u64; 3]>,
    /// The most bytes of parameters or push constants.
    pub parameter_bytes: Option<u32>,
    pub subgroup: Option<u32>,
    /// Whether OpenCL may run a smaller last workgroup.
    pub non_uniform: bool,
    /// Whether the device reaches ordinary host memory.
    pub host_memory: bool,
    /// Whether Vulkan buffer accesses out of range are defined.
    pub robust: bool,
}

/// A CUDA architecture such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Arch {
    pub number: u32,
    /// `a` ties code to one architecture, and `f` to one family.
    suffix: Option<char>,
}

impl Target {
    /// The names that [`Self::named`] knows, for a message.
    pub const NAMES: &str = "`vulkan1.0` to `vulkan1.4`, `opencl`, or a CUDA architecture such as `sm_90`";

    /// The least that a version of Vulkan or OpenCL guarantees, or the limits of a CUDA architecture.
    pub fn named(name: &str) -> Option<Self> {
        let vulkan = |invocations, parameter_bytes| Self {
            shared_bytes: Some(16 << 10),
            max_workgroup: Some(invocations),
            max_workgroup_sides: Some([invocations, invocations, 64]),
            max_groups: Some([65_535; 3]),
            parameter_bytes: Some(parameter_bytes),
            ..Self::default()
        };
        Some(match name.to_ascii_lowercase().as_str() {
            "vulkan1.0" | "vulkan1.1" | "vulkan1.2" | "vulkan1.3" => vulkan(128, 128),
            "vulkan1.4" => vulkan(256, 256),
            "opencl" => Self { shared_bytes: Some(32 << 10), parameter_bytes: Some(1024), ..Self::default() },
            other => Self { arch: Some(other.parse().ok()?), ..Self::default() }.on_cuda(),
        })
    }

    /// This target, with the limits that all CUDA devices of its architecture have where it states none.
    pub fn on_cuda(&self) -> Self {
        let number = self.arch.map(|arch| arch.number);
        let shared_kib = match number {
            Some(..70) => Some(48),
            Some(70 | 72) => Some(96),
            Some(75) => Some(64),
            Some(80 | 87) => Some(163),
            Some(86 | 89 | 120..130) => Some(99),
            Some(90 | 100..110) => Some(227),
            _ => None,
        };
        Self {
            shared_bytes: self.shared_bytes.or(shared_kib.map(|kib: u64| kib << 10)),
            max_workgroup: self.max_workgroup.or(Some(1024)),
            max_workgroup_sides: self.max_workgroup_sides.or(Some([1024, 1024, 64])),
            max_groups: self.max_groups.or(Some([i32::MAX as u64, 65_535, 65_535])),
            parameter_bytes: self.parameter_bytes.or(Some(if matches!(number, Some(..70)) { 4096 } else { 32_764 })),
            subgroup: Some(32),
            ..self.clone()
        }
    }

    pub fn lacks_feature(&self, name: &str) -> bool {
        // The number of a capability has several names where an extension was promoted.
        let capability = |name: &str| name.parse::<spirv::Capability>().ok();
        self.lacks.iter().any(|lacked| {
            lacked.eq_ignore_ascii_case(name)
                || capability(lacked).is_some_and(|lacked| Some(lacked) == capability(name))
        })
    }
}

impl Arch {
    /// Whether code built for this architecture runs on `device`.
    pub fn runs_on(self, device: Self) -> bool {
        match self.suffix {
            Some('a') => device.number == self.number,
            Some(_) => device.number / 10 == self.number / 10 && device.number >= self.number,
            None => device.number >= self.number,
        }
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let lower = name.to_ascii_lowercase();
        let digits = lower.strip_prefix("sm_").or(lower.strip_prefix("compute_")).unwrap_or_default();
        let suffix = digits.chars().last().filter(|last| matches!(last, 'a' | 'f'));
        let number = digits[..digits.len() - usize::from(suffix.is_some())].parse();
        Ok(Self { number: number.map_err(|_| format!("`{name}` is not an architecture such as `sm_90`"))?, suffix })
    }
}

impl TryFrom<String> for Arch {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<Arch> for String {
    fn from(arch: Arch) -> Self {
        arch.to_string()
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "sm_{}{}", self.number, self.suffix.map(String::from).unwrap_or_default())
    }
}
