//! The descriptors that an entry point uses.

use std::collections::BTreeMap;

use ash::vk::{self, DescriptorType};
use kscan_analyzer::spirv::words::{HEADER_WORDS, Instruction};
use kscan_analyzer::spirv::{SpirvModule, Type};
use rustc_hash::FxHashSet;
use spirv::{Decoration, Dim, Op, StorageClass};

use super::shadows;

/// The length given to an array of descriptors that has none of its own.
const OPEN_ARRAY_LENGTH: u32 = 16;
const MAX_ARRAY_LENGTH: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Descriptor {
    pub kind: DescriptorType,
    pub count: u32,
    /// For images and texel buffers.
    pub format: vk::Format,
    pub view: vk::ImageViewType,
    /// Whether the shader compares depths with it, which takes an image of depths and a sampler that compares.
    pub is_shadow: bool,
}

/// By set and binding.
pub fn descriptors(module: &SpirvModule, entry: usize) -> Result<BTreeMap<(u32, u32), Descriptor>, String> {
    let functions = module.reachable_functions(entry);
    let bodies = functions.iter().flat_map(|&function| module.function_body(function));
    let mentioned: FxHashSet<u32> = bodies.flat_map(|inst| inst.operands).copied().collect();
    let shadows = shadows::sources(module, &functions);
    let mut descriptors = BTreeMap::new();
    for variable in Instruction::all_from(module.words(), HEADER_WORDS as u32).filter(|inst| inst.is(Op::Variable)) {
        let id = variable.word(1);
        let Some(binding) = module.decoration(id, Decoration::Binding).filter(|_| mentioned.contains(&id)) else {
            continue;
        };
        let set = module.decoration(id, Decoration::DescriptorSet).unwrap_or(0);
        let descriptor = describe(module, variable, shadows.contains(&id))
            .ok_or_else(|| format!("the runner cannot make the resource at set {set}, binding {binding}"))?;
        let shared = descriptors.entry((set, binding)).or_insert(descriptor);
        if descriptor.is_shadow && !shared.is_shadow {
            *shared = descriptor;
        }
    }
    Ok(descriptors)
}

fn describe(module: &SpirvModule, variable: Instruction, is_shadow: bool) -> Option<Descriptor> {
    let Type::Pointer { class, pointee } = module.type_(variable.word(0)) else { return None };
    let (type_id, count) = match module.elements(pointee) {
        Some((element, None)) => (element, OPEN_ARRAY_LENGTH),
        Some((element, Some(count @ 1..=MAX_ARRAY_LENGTH))) => (element, count as u32),
        Some(_) => return None,
        None => (pointee, 1),
    };
    let plain = |kind| {
        Some(Descriptor { kind, count, format: vk::Format::UNDEFINED, view: vk::ImageViewType::TYPE_2D, is_shadow })
    };
    let declared = module.definition(type_id);
    let image = match (class?, declared.op()?) {
        (StorageClass::Uniform, _) if module.decoration(type_id, Decoration::BufferBlock).is_none() => {
            return plain(DescriptorType::UNIFORM_BUFFER);
        }
        (StorageClass::Uniform | StorageClass::StorageBuffer, _) => return plain(DescriptorType::STORAGE_BUFFER),
        (_, Op::TypeSampler) => return plain(DescriptorType::SAMPLER),
        (_, Op::TypeSampledImage) => module.definition(declared.word(1)),
        (_, Op::TypeImage) => declared,
        _ => return None,
    };
    let &[_, texel, dimensions, _, is_array, 0, usage, format, ..] = image.operands else { return None };
    let dimensions = Dim::from_u32(dimensions)?;
    let is_storage = usage == 2;
    let kind = match (dimensions, is_storage) {
        (Dim::DimBuffer, true) => DescriptorType::STORAGE_TEXEL_BUFFER,
        (Dim::DimBuffer, false) => DescriptorType::UNIFORM_TEXEL_BUFFER,
        (_, true) => DescriptorType::STORAGE_IMAGE,
        _ if declared.is(Op::TypeSampledImage) => DescriptorType::COMBINED_IMAGE_SAMPLER,
        _ => DescriptorType::SAMPLED_IMAGE,
    };
    let view = match (dimensions, is_array != 0) {
        (Dim::Dim1D, false) => vk::ImageViewType::TYPE_1D,
        (Dim::Dim1D, true) => vk::ImageViewType::TYPE_1D_ARRAY,
        (Dim::Dim2D | Dim::DimBuffer, false) => vk::ImageViewType::TYPE_2D,
        (Dim::Dim2D, true) => vk::ImageViewType::TYPE_2D_ARRAY,
        (Dim::DimCube, false) => vk::ImageViewType::CUBE,
        (Dim::Dim3D, false) => vk::ImageViewType::TYPE_3D,
        _ => return None,
    };
    let format = match (format, module.type_(texel)) {
        // Every device can sample this one.
        _ if is_shadow => vk::Format::D16_UNORM,
        (0, Type::Float(_)) => vk::Format::R32G32B32A32_SFLOAT,
        (0, _) if module.definition(texel).word(2) == 1 => vk::Format::R32G32B32A32_SINT,
        (0, _) => vk::Format::R32G32B32A32_UINT,
        _ => *FORMATS.get(format as usize - 1)?,
    };
    Some(Descriptor { kind, count, format, view, is_shadow })
}

/// In the order of SPIR-V's `ImageFormat`, from `Rgba32f` on.
#[rustfmt::skip]
const FORMATS: [vk::Format; 39] = {
    use vk::Format as F;
    [
        F::R32G32B32A32_SFLOAT, F::R16G16B16A16_SFLOAT, F::R32_SFLOAT, F::R8G8B8A8_UNORM, F::R8G8B8A8_SNORM,
        F::R32G32_SFLOAT, F::R16G16_SFLOAT, F::B10G11R11_UFLOAT_PACK32, F::R16_SFLOAT, F::R16G16B16A16_UNORM,
        F::A2B10G10R10_UNORM_PACK32, F::R16G16_UNORM, F::R8G8_UNORM, F::R16_UNORM, F::R8_UNORM,
        F::R16G16B16A16_SNORM, F::R16G16_SNORM, F::R8G8_SNORM, F::R16_SNORM, F::R8_SNORM,
        F::R32G32B32A32_SINT, F::R16G16B16A16_SINT, F::R8G8B8A8_SINT, F::R32_SINT, F::R32G32_SINT,
        F::R16G16_SINT, F::R8G8_SINT, F::R16_SINT, F::R8_SINT,
        F::R32G32B32A32_UINT, F::R16G16B16A16_UINT, F::R8G8B8A8_UINT, F::R32_UINT, F::A2B10G10R10_UINT_PACK32,
        F::R32G32_UINT, F::R16G16_UINT, F::R8G8_UINT, F::R16_UINT, F::R8_UINT,
    ]
};
