//! What a Vulkan device needs in order to take each extension of SPIR-V.

use std::ffi::CStr;

/// These are part of Vulkan 1.2, which every device of the runner has. Their capabilities are checked apart.
pub const ALWAYS: [&str; 13] = [
    "SPV_KHR_variable_pointers",
    "SPV_KHR_shader_draw_parameters",
    "SPV_KHR_8bit_storage",
    "SPV_KHR_16bit_storage",
    "SPV_KHR_float_controls",
    "SPV_KHR_storage_buffer_storage_class",
    "SPV_KHR_vulkan_memory_model",
    "SPV_KHR_physical_storage_buffer",
    "SPV_KHR_multiview",
    "SPV_KHR_device_group",
    "SPV_KHR_no_integer_wrap_decoration",
    "SPV_EXT_descriptor_indexing",
    "SPV_EXT_shader_viewport_index_layer",
];

/// These are part of Vulkan 1.3, and an older device needs the extension beside each.
pub const SINCE_1_3: [(&str, &CStr); 4] = [
    ("SPV_KHR_non_semantic_info", c"VK_KHR_shader_non_semantic_info"),
    ("SPV_KHR_terminate_invocation", c"VK_KHR_shader_terminate_invocation"),
    ("SPV_KHR_integer_dot_product", c"VK_KHR_shader_integer_dot_product"),
    ("SPV_EXT_demote_to_helper_invocation", c"VK_EXT_shader_demote_to_helper_invocation"),
];

pub const OPTIONAL: [(&str, &CStr); 21] = [
    ("SPV_KHR_workgroup_memory_explicit_layout", c"VK_KHR_workgroup_memory_explicit_layout"),
    ("SPV_KHR_cooperative_matrix", c"VK_KHR_cooperative_matrix"),
    ("SPV_KHR_shader_clock", c"VK_KHR_shader_clock"),
    ("SPV_KHR_subgroup_rotate", c"VK_KHR_shader_subgroup_rotate"),
    ("SPV_KHR_expect_assume", c"VK_KHR_shader_expect_assume"),
    ("SPV_KHR_float_controls2", c"VK_KHR_shader_float_controls2"),
    ("SPV_KHR_maximal_reconvergence", c"VK_KHR_shader_maximal_reconvergence"),
    ("SPV_KHR_subgroup_uniform_control_flow", c"VK_KHR_shader_subgroup_uniform_control_flow"),
    ("SPV_EXT_shader_atomic_float_add", c"VK_EXT_shader_atomic_float"),
    ("SPV_EXT_shader_atomic_float_min_max", c"VK_EXT_shader_atomic_float2"),
    ("SPV_EXT_shader_atomic_float16_add", c"VK_EXT_shader_atomic_float2"),
    ("SPV_AMD_gcn_shader", c"VK_AMD_gcn_shader"),
    ("SPV_AMD_gpu_shader_half_float", c"VK_AMD_gpu_shader_half_float"),
    ("SPV_AMD_gpu_shader_int16", c"VK_AMD_gpu_shader_int16"),
    ("SPV_AMD_shader_ballot", c"VK_AMD_shader_ballot"),
    ("SPV_AMD_shader_trinary_minmax", c"VK_AMD_shader_trinary_minmax"),
    ("SPV_KHR_shader_ballot", c"VK_EXT_shader_subgroup_ballot"),
    ("SPV_KHR_subgroup_vote", c"VK_EXT_shader_subgroup_vote"),
    ("SPV_GOOGLE_decorate_string", c"VK_GOOGLE_decorate_string"),
    ("SPV_GOOGLE_hlsl_functionality1", c"VK_GOOGLE_hlsl_functionality1"),
    ("SPV_GOOGLE_user_type", c"VK_GOOGLE_user_type"),
];
