//! Which parts of SPIR-V a Vulkan device has. The runner turns on all of them, so that one device serves every
//! module.

use std::collections::BTreeSet;
use std::ffi::CStr;

use ash::vk;
use spirv::{Capability, ExecutionMode};

use super::support::Support;
use super::{Physical, extensions, offers};
use crate::driver::version::SpirvVersion;

pub struct Features {
    pub support: Support,
    pub has_addresses: bool,
}

/// Calls `then` with all that the device offers, in the form that creates a device with it.
pub fn query<T>(
    instance: &ash::Instance,
    physical: &Physical,
    then: impl FnOnce(vk::DeviceCreateInfo) -> T,
) -> (Features, T) {
    let is_1_3 = physical.properties.api_version >= vk::API_VERSION_1_3;
    let mut enabled = BTreeSet::new();
    let mut enable = |name: &'static CStr| {
        let is_offered = offers(&physical.extensions, name);
        enabled.extend(is_offered.then_some(name));
        is_offered
    };
    let mut v11 = vk::PhysicalDeviceVulkan11Features::default();
    let mut v12 = vk::PhysicalDeviceVulkan12Features::default();
    let mut v13 = vk::PhysicalDeviceVulkan13Features::default();
    let mut all = vk::PhysicalDeviceFeatures2::default().push_next(&mut v11).push_next(&mut v12);
    let mut sizes = vk::PhysicalDeviceSubgroupSizeControlFeatures::default();
    if is_1_3 {
        all = all.push_next(&mut v13);
    } else if enable(ash::ext::subgroup_size_control::NAME) {
        all = all.push_next(&mut sizes);
    }
    macro_rules! optional {
        ($($variable:ident: $features:ident, $name:literal;)*) => {$(
            let mut $variable = vk::$features::default();
            if enable($name) {
                all = all.push_next(&mut $variable);
            }
        )*};
    }
    optional! {
        layout: PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR, c"VK_KHR_workgroup_memory_explicit_layout";
        float: PhysicalDeviceShaderAtomicFloatFeaturesEXT, c"VK_EXT_shader_atomic_float";
        float2: PhysicalDeviceShaderAtomicFloat2FeaturesEXT, c"VK_EXT_shader_atomic_float2";
        matrix: PhysicalDeviceCooperativeMatrixFeaturesKHR, c"VK_KHR_cooperative_matrix";
        clock: PhysicalDeviceShaderClockFeaturesKHR, c"VK_KHR_shader_clock";
        rotate: PhysicalDeviceShaderSubgroupRotateFeaturesKHR, c"VK_KHR_shader_subgroup_rotate";
        assume: PhysicalDeviceShaderExpectAssumeFeaturesKHR, c"VK_KHR_shader_expect_assume";
        controls: PhysicalDeviceShaderFloatControls2FeaturesKHR, c"VK_KHR_shader_float_controls2";
        converge: PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR, c"VK_KHR_shader_maximal_reconvergence";
        flow: PhysicalDeviceShaderSubgroupUniformControlFlowFeaturesKHR, c"VK_KHR_shader_subgroup_uniform_control_flow";
        subset: PhysicalDevicePortabilitySubsetFeaturesKHR, c"VK_KHR_portability_subset";
    }
    let mut extensions = extensions::ALWAYS.map(|name| (name, true)).to_vec();
    extensions.extend(extensions::SINCE_1_3.map(|(name, needed)| (name, is_1_3 || enable(needed))));
    extensions.extend(extensions::OPTIONAL.map(|(name, needed)| (name, enable(needed))));
    let enabled: Vec<_> = enabled.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the chain holds only structures of the device's version and extensions.
    unsafe { instance.get_physical_device_features2(physical.handle, &mut all) };
    let core = all.features;
    let result = then(vk::DeviceCreateInfo::default().enabled_extension_names(&enabled).push_next(&mut all));

    use Capability::*;
    use vk::SubgroupFeatureFlags as Subgroup;
    let group = |operations| physical.subgroups.operations.contains(operations).into();
    let floats = |mode| physical.floats.offers_at_some_width(mode).into();
    let groups: &[(&[Capability], vk::Bool32)] = &[
        (&[Matrix, Shader, Sampled1D, Image1D, SampledBuffer, ImageBuffer, ImageQuery, DerivativeControl], vk::TRUE),
        (&[StorageImageExtendedFormats, DeviceGroup, ShaderNonUniform, GroupNonUniform], vk::TRUE),
        (&[DenormPreserve], floats(ExecutionMode::DenormPreserve)),
        (&[DenormFlushToZero], floats(ExecutionMode::DenormFlushToZero)),
        (&[SignedZeroInfNanPreserve], floats(ExecutionMode::SignedZeroInfNanPreserve)),
        (&[RoundingModeRTE], floats(ExecutionMode::RoundingModeRTE)),
        (&[RoundingModeRTZ], floats(ExecutionMode::RoundingModeRTZ)),
        (&[Float64], core.shader_float64),
        (&[Int64], core.shader_int64),
        (&[Int16], core.shader_int16),
        (&[Int8], v12.shader_int8),
        (&[Float16], v12.shader_float16),
        (&[Int64Atomics], v12.shader_buffer_int64_atomics | v12.shader_shared_int64_atomics),
        (&[ImageGatherExtended], core.shader_image_gather_extended),
        (&[StorageImageReadWithoutFormat], core.shader_storage_image_read_without_format | vk::Bool32::from(is_1_3)),
        (&[StorageImageWriteWithoutFormat], core.shader_storage_image_write_without_format),
        (&[UniformBufferArrayDynamicIndexing], core.shader_uniform_buffer_array_dynamic_indexing),
        (&[StorageBufferArrayDynamicIndexing], core.shader_storage_buffer_array_dynamic_indexing),
        (&[SampledImageArrayDynamicIndexing], core.shader_sampled_image_array_dynamic_indexing),
        (&[StorageImageArrayDynamicIndexing], core.shader_storage_image_array_dynamic_indexing),
        (&[StorageBufferArrayNonUniformIndexing], v12.shader_storage_buffer_array_non_uniform_indexing),
        (&[RuntimeDescriptorArray], v12.runtime_descriptor_array),
        (&[StorageBuffer16BitAccess], v11.storage_buffer16_bit_access),
        (&[UniformAndStorageBuffer16BitAccess], v11.uniform_and_storage_buffer16_bit_access),
        (&[StoragePushConstant16], v11.storage_push_constant16),
        (&[StorageBuffer8BitAccess], v12.storage_buffer8_bit_access),
        (&[UniformAndStorageBuffer8BitAccess], v12.uniform_and_storage_buffer8_bit_access),
        (&[StoragePushConstant8], v12.storage_push_constant8),
        (&[VariablePointersStorageBuffer], v11.variable_pointers_storage_buffer),
        (&[VariablePointers], v11.variable_pointers),
        (&[PhysicalStorageBufferAddresses], v12.buffer_device_address),
        (&[VulkanMemoryModel], v12.vulkan_memory_model),
        (&[VulkanMemoryModelDeviceScope], v12.vulkan_memory_model_device_scope),
        (
            &[DotProduct, DotProductInputAll, DotProductInput4x8Bit, DotProductInput4x8BitPacked],
            v13.shader_integer_dot_product,
        ),
        (&[GroupNonUniformVote], group(Subgroup::VOTE)),
        (&[GroupNonUniformArithmetic], group(Subgroup::ARITHMETIC)),
        (&[GroupNonUniformBallot], group(Subgroup::BALLOT)),
        (&[GroupNonUniformShuffle], group(Subgroup::SHUFFLE)),
        (&[GroupNonUniformShuffleRelative], group(Subgroup::SHUFFLE_RELATIVE)),
        (&[GroupNonUniformClustered], group(Subgroup::CLUSTERED)),
        (&[GroupNonUniformQuad], group(Subgroup::QUAD)),
        (&[GroupNonUniformRotateKHR], rotate.shader_subgroup_rotate),
        (&[WorkgroupMemoryExplicitLayoutKHR], layout.workgroup_memory_explicit_layout),
        (&[WorkgroupMemoryExplicitLayout8BitAccessKHR], layout.workgroup_memory_explicit_layout8_bit_access),
        (&[WorkgroupMemoryExplicitLayout16BitAccessKHR], layout.workgroup_memory_explicit_layout16_bit_access),
        (&[AtomicFloat16AddEXT], float2.shader_buffer_float16_atomic_add | float2.shader_shared_float16_atomic_add),
        (&[AtomicFloat32AddEXT], float.shader_buffer_float32_atomic_add | float.shader_shared_float32_atomic_add),
        (&[AtomicFloat64AddEXT], float.shader_buffer_float64_atomic_add | float.shader_shared_float64_atomic_add),
        (
            &[AtomicFloat16MinMaxEXT],
            float2.shader_buffer_float16_atomic_min_max | float2.shader_shared_float16_atomic_min_max,
        ),
        (
            &[AtomicFloat32MinMaxEXT],
            float2.shader_buffer_float32_atomic_min_max | float2.shader_shared_float32_atomic_min_max,
        ),
        (
            &[AtomicFloat64MinMaxEXT],
            float2.shader_buffer_float64_atomic_min_max | float2.shader_shared_float64_atomic_min_max,
        ),
        (&[CooperativeMatrixKHR], matrix.cooperative_matrix),
        (&[ShaderClockKHR], clock.shader_subgroup_clock | clock.shader_device_clock),
        (&[ExpectAssumeKHR], assume.shader_expect_assume),
        (&[FloatControls2], controls.shader_float_controls2),
    ];
    let capabilities =
        groups.iter().flat_map(|&(group, has)| group.iter().map(move |&capability| (capability, has != 0)));
    let version = SpirvVersion { major: 1, minor: if is_1_3 { 6 } else { 5 } };
    let support = Support { version, capabilities: capabilities.collect(), extensions, floats: physical.floats };
    (Features { support, has_addresses: v12.buffer_device_address != 0 }, result)
}
