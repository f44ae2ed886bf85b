//! The sizes of subgroup that a Vulkan device can give a compute shader.

use ash::vk;

use crate::driver::no_such_subgroup;
use crate::{Failure, Plan};

#[derive(Clone, Copy, Default)]
pub struct Subgroups {
    /// What a shader gets that asks for none.
    pub usual: u32,
    pub operations: vk::SubgroupFeatureFlags,
    /// All zero where the device has no control of the size.
    pub control: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
}

impl Subgroups {
    /// The size that the pipeline must ask for, if the plan has one and the device could give another.
    pub fn request(&self, plan: &Plan) -> Result<Option<u32>, Failure> {
        let Some(size) = plan.subgroup else { return Ok(None) };
        let control = &self.control;
        let can_request = control.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
            && size.is_power_of_two()
            && (control.min_subgroup_size..=control.max_subgroup_size).contains(&size)
            && plan.invocations_in_group() <= u64::from(size) * u64::from(control.max_compute_workgroup_subgroups);
        if can_request {
            Ok(Some(size))
        } else if size == self.usual && control.min_subgroup_size == control.max_subgroup_size {
            Ok(None)
        } else {
            Err(no_such_subgroup(size))
        }
    }
}
