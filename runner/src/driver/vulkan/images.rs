//! Images, samplers and texel buffers. No rule looks inside them, so they only need to exist.

use ash::vk;

use super::dispatch::Objects;
use super::reflect::Descriptor;
use crate::Failure;
use crate::plan::SPARE_BYTES;

const SIDE: u32 = 256;
const DEPTH: u32 = 4;
const CUBE_FACES: u32 = 6;

impl Objects<'_> {
    /// Makes an image, and records the commands that clear it.
    pub fn image(&mut self, descriptor: Descriptor, commands: vk::CommandBuffer) -> Result<vk::ImageView, Failure> {
        let (kind, height, depth) = match descriptor.view {
            vk::ImageViewType::TYPE_1D | vk::ImageViewType::TYPE_1D_ARRAY => (vk::ImageType::TYPE_1D, 1, 1),
            vk::ImageViewType::TYPE_3D => (vk::ImageType::TYPE_3D, SIDE, DEPTH),
            _ => (vk::ImageType::TYPE_2D, SIDE, 1),
        };
        let is_cube = descriptor.view == vk::ImageViewType::CUBE;
        let whole = vk::ImageSubresourceRange::default()
            .aspect_mask(if descriptor.is_shadow { vk::ImageAspectFlags::DEPTH } else { vk::ImageAspectFlags::COLOR })
            .level_count(1)
            .layer_count(if is_cube { CUBE_FACES } else { 1 });
        let is_storage = descriptor.kind == vk::DescriptorType::STORAGE_IMAGE;
        let usage = if is_storage { vk::ImageUsageFlags::STORAGE } else { vk::ImageUsageFlags::SAMPLED };
        let info = vk::ImageCreateInfo::default()
            .flags(if is_cube { vk::ImageCreateFlags::CUBE_COMPATIBLE } else { Default::default() })
            .image_type(kind)
            .format(descriptor.format)
            .extent(vk::Extent3D { width: SIDE, height, depth })
            .mip_levels(1)
            .array_layers(whole.layer_count)
            .samples(vk::SampleCountFlags::TYPE_1)
            .usage(usage | vk::ImageUsageFlags::TRANSFER_DST);
        let vulkan = self.vulkan;
        let device = &self.vulkan.device;
        // SAFETY: every handle is this device's and outlives the commands, which are being recorded.
        unsafe {
            let image = self.own(device.create_image(&info, None)?, ash::Device::destroy_image);
            let memory = vulkan.memory(device.get_image_memory_requirements(image), Default::default())?;
            device.bind_image_memory(image, self.own(memory, ash::Device::free_memory), 0)?;
            let barrier = vk::ImageMemoryBarrier::default()
                .image(image)
                .subresource_range(whole)
                .new_layout(vk::ImageLayout::GENERAL)
                .dst_access_mask(vk::AccessFlags::TRANSFER_WRITE);
            let before = vk::PipelineStageFlags::TOP_OF_PIPE;
            let after = vk::PipelineStageFlags::TRANSFER;
            device.cmd_pipeline_barrier(commands, before, after, Default::default(), &[], &[], &[barrier]);
            let layout = vk::ImageLayout::GENERAL;
            if descriptor.is_shadow {
                device.cmd_clear_depth_stencil_image(commands, image, layout, &Default::default(), &[whole]);
            } else {
                device.cmd_clear_color_image(commands, image, layout, &Default::default(), &[whole]);
            }
            let view =
                vk::ImageViewCreateInfo::default().image(image).view_type(descriptor.view).format(descriptor.format);
            Ok(self
                .own(device.create_image_view(&view.subresource_range(whole), None)?, ash::Device::destroy_image_view))
        }
    }

    pub fn sampler(&mut self, descriptor: Descriptor) -> Result<vk::Sampler, Failure> {
        let info =
            vk::SamplerCreateInfo::default().compare_enable(descriptor.is_shadow).compare_op(vk::CompareOp::LESS);
        // SAFETY: such a sampler needs no feature.
        let sampler = unsafe { self.vulkan.device.create_sampler(&info, None) }?;
        Ok(self.own(sampler, ash::Device::destroy_sampler))
    }

    pub fn texel_buffer(&mut self, format: vk::Format) -> Result<vk::BufferView, Failure> {
        let info =
            vk::BufferViewCreateInfo::default().buffer(self.vulkan.block.buffer).format(format).range(SPARE_BYTES);
        // SAFETY: the block starts with this many spare bytes, and was made for texel use.
        let view = unsafe { self.vulkan.device.create_buffer_view(&info, None) }?;
        Ok(self.own(view, ash::Device::destroy_buffer_view))
    }
}
