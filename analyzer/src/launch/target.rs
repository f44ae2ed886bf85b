//! The device that a kernel is to run on.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Arch;
use crate::kernel::{Interface, Platform, Stage};

/// CUDA's limit on static shared memory, but for code that is compiled for one architecture alone.
const CUDA_STATIC_SHARED: u64 = 48 << 10;
const CUDA_CONSTANT_BANK: u64 = 64 << 10;

/// What is known of a device. What is left out is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Target {
    /// SPIR-V capabilities and extensions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lacks: Vec<String>,
    pub arch: Option<Arch>,
    /// The newest version of SPIR-V that it takes.
    pub spirv: Option<SpirvVersion>,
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
    /// Where these are left out, the limits above hold for their stages too.
    pub mesh: Option<StageLimits>,
    pub task: Option<StageLimits>,
}

/// The limits of a stage that has its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct StageLimits {
    /// Of workgroup memory and the task payload together.
    pub shared_bytes: Option<u64>,
    pub payload_bytes: Option<u64>,
    /// Invocations in one workgroup.
    pub max_workgroup: Option<u32>,
    /// The most vertices that one workgroup may put out, and the most primitives.
    pub max_outputs: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct SpirvVersion {
    pub major: u8,
    pub minor: u8,
}

impl Target {
    /// The names that [`Self::named`] knows, for a message.
    pub const NAMES: &str = "`vulkan1.0` to `vulkan1.4`, `opencl`, or a CUDA architecture such as `sm_90`";

    /// The least that a version of Vulkan or OpenCL guarantees, or the limits of a CUDA architecture.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "vulkan1.0" => Self::vulkan(0),
            "vulkan1.1" => Self::vulkan(3),
            "vulkan1.1spv1.4" => Self::vulkan(4),
            "vulkan1.2" => Self::vulkan(5),
            "vulkan1.3" => Self::vulkan(6),
            "vulkan1.4" => Self {
                max_workgroup: Some(256),
                max_workgroup_sides: Some([256, 256, 64]),
                parameter_bytes: Some(256),
                ..Self::vulkan(6)
            },
            "opencl" => Self { shared_bytes: Some(32 << 10), parameter_bytes: Some(1024), ..Self::default() },
            other => Self { arch: Some(other.parse().ok()?), ..Self::default() }.on_cuda(),
        })
    }

    fn vulkan(spirv_minor: u8) -> Self {
        let task = StageLimits {
            shared_bytes: Some(32 << 10),
            payload_bytes: Some(16 << 10),
            max_workgroup: Some(128),
            max_outputs: None,
        };
        Self {
            spirv: Some(SpirvVersion { major: 1, minor: spirv_minor }),
            shared_bytes: Some(16 << 10),
            max_workgroup: Some(128),
            max_workgroup_sides: Some([128, 128, 64]),
            max_groups: Some([65_535; 3]),
            parameter_bytes: Some(128),
            mesh: Some(StageLimits { shared_bytes: Some(28 << 10), max_outputs: Some(256), ..task }),
            task: Some(task),
            ..Self::default()
        }
    }

    /// This target, with the limits that all CUDA devices of its architecture have where it states none.
    pub fn on_cuda(&self) -> Self {
        Self {
            shared_bytes: self.shared_bytes.or(self.arch.and_then(Arch::shared_bytes)),
            max_workgroup: self.max_workgroup.or(Some(1024)),
            max_workgroup_sides: self.max_workgroup_sides.or(Some([1024, 1024, 64])),
            max_groups: self.max_groups.or(Some([i32::MAX as u64, 65_535, 65_535])),
            parameter_bytes: self.parameter_bytes.or(Some(32_764)),
            subgroup: Some(32),
            ..self.clone()
        }
    }

    /// The limits that hold for one kernel: those of its platform and its stage, and those that its module implies.
    pub fn for_kernel(&self, interface: &Interface) -> Self {
        if interface.platform == Platform::Cuda {
            let arch = self.arch.or(interface.built_for.filter(|arch| arch.is_exclusive()));
            return Self { arch, ..self.clone() }.on_cuda();
        }
        match self.stage_limits(interface.stage) {
            Some(StageLimits { shared_bytes, max_workgroup, .. }) => {
                Self { shared_bytes, max_workgroup, max_workgroup_sides: None, ..self.clone() }
            }
            None => self.clone(),
        }
    }

    pub fn stage_limits(&self, stage: Stage) -> Option<StageLimits> {
        match stage {
            Stage::Mesh { .. } => self.mesh,
            Stage::Task => self.task,
            Stage::Other => None,
        }
    }

    /// The most workgroup memory that a kernel may declare itself, where that is less than a launch may bring it to.
    pub fn static_shared_bytes(&self, interface: &Interface) -> Option<u64> {
        let is_exclusive = [self.arch, interface.built_for].into_iter().flatten().any(Arch::is_exclusive);
        (interface.platform == Platform::Cuda && !is_exclusive).then_some(CUDA_STATIC_SHARED)
    }

    /// The most constant memory that a module may declare.
    pub fn constant_bytes(&self, interface: &Interface) -> Option<u64> {
        (interface.platform == Platform::Cuda).then_some(CUDA_CONSTANT_BANK)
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

impl TryFrom<String> for SpirvVersion {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = || {
            let (major, minor) = text.split_once('.')?;
            Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? })
        };
        parsed().ok_or_else(|| format!("`{text}` is not a version of SPIR-V such as `1.3`"))
    }
}

impl From<SpirvVersion> for String {
    fn from(version: SpirvVersion) -> Self {
        version.to_string()
    }
}

impl fmt::Display for SpirvVersion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.major, self.minor)
    }
}
