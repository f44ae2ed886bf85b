//! A device, as its driver describes it.

use std::fmt;

use kscan_analyzer::kernel::Platform;
use kscan_analyzer::launch::Target;
use serde::{Deserialize, Serialize};

use crate::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Api {
    Vulkan,
    Cuda,
    OpenCl,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub api: Api,
    /// Its place in its driver's list.
    pub index: usize,
    pub name: String,
    pub is_gpu: bool,
    /// The largest allocation that it takes.
    pub memory_bytes: u64,
    pub target: Target,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Vulkan, Self::Cuda, Self::OpenCl];

    pub fn of(platform: Platform) -> Self {
        match platform {
            Platform::Vulkan => Self::Vulkan,
            Platform::Cuda => Self::Cuda,
            Platform::OpenCl => Self::OpenCl,
        }
    }

    pub fn what_to_install(self) -> &'static str {
        match self {
            Self::Vulkan => {
                "install the Vulkan loader (`libvulkan1`) and a Vulkan 1.2 driver: your GPU's, or Mesa's lavapipe"
            }
            Self::Cuda => "PTX needs an NVIDIA GPU: install its driver, which provides `libcuda`",
            Self::OpenCl => {
                "install the OpenCL loader (`ocl-icd-libopencl1`) and a runtime that takes SPIR-V, such as PoCL 7"
            }
        }
    }
}

impl Device {
    /// Whether `--device TEXT` picks it.
    pub fn matches(&self, text: &str) -> bool {
        self.to_string().to_lowercase().contains(&text.to_lowercase())
    }

    /// The limit of this device that a launch is over. Vulkan drivers do not check, so the runner must.
    pub(crate) fn exceeded_limit(&self, plan: &Plan) -> Option<String> {
        let target = &self.target;
        let mut limits = vec![
            (plan.invocations_in_group(), target.max_workgroup.map(u64::from), "invocations in a workgroup"),
            (
                plan.static_local_bytes.saturating_add(plan.local_bytes),
                target.shared_bytes,
                "bytes of workgroup memory",
            ),
            (
                plan.arguments.iter().map(|argument| argument.data.len() as u64).sum(),
                target.parameter_bytes.map(u64::from),
                "bytes of parameters",
            ),
        ];
        for axis in 0..3 {
            let side = target.max_workgroup_sides.map(|sides| sides[axis].into());
            limits.push((plan.workgroup[axis].into(), side, "invocations along one side of a workgroup"));
            limits.push((plan.groups()[axis], target.max_groups.map(|most| most[axis]), "workgroups along one axis"));
        }
        limits.into_iter().find_map(|(needed, limit, what)| {
            let limit = limit.filter(|&limit| needed > limit)?;
            Some(format!("the launch needs {needed} {what}, and the driver allows {limit}"))
        })
    }
}

impl fmt::Display for Api {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Vulkan => "Vulkan",
            Self::Cuda => "CUDA",
            Self::OpenCl => "OpenCL",
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} [{}]", self.name, self.api)
    }
}
