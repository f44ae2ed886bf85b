//! Builds a compute pipeline for one launch, and runs it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ash::vk::{self, DescriptorType};
use kscan_analyzer::spirv::SpirvModule;
use kscan_analyzer::spirv::words::{HEADER_WORDS, Instruction};
use spirv::{ExecutionModel, Op};

use super::Vulkan;
use super::reflect::{self, Descriptor};
use crate::Failure;
use crate::driver::Launch;
use crate::plan::SPARE_BYTES;

type Descriptors = BTreeMap<(u32, u32), Descriptor>;

/// What one dispatch has made. Dropping it destroys them, the last first.
pub struct Objects<'v> {
    pub vulkan: &'v Vulkan,
    destructors: Vec<Box<dyn FnOnce() + 'v>>,
}

pub fn run(vulkan: &Vulkan, launch: &Launch) -> Result<Duration, Failure> {
    let module = SpirvModule::parse(&launch.patched.code).map_err(|cause| Failure::Unable(cause.to_string()))?;
    let entry = supported_entry(vulkan, &module, launch).map_err(Failure::Unable)?;
    let descriptors = reflect::descriptors(&module, entry).map_err(Failure::Unable)?;
    let sets = descriptors.keys().map(|&(set, _)| set.saturating_add(1)).max().unwrap_or(0);
    if sets > vulkan.limits.max_bound_descriptor_sets {
        return Err(Failure::Unable(format!(
            "the kernel needs {sets} descriptor sets, which is more than the device has"
        )));
    }
    let mut push = launch.arguments.first().cloned().unwrap_or_default();
    push.resize(push.len().next_multiple_of(4), 0);

    let device = &vulkan.device;
    let mut objects = Objects { vulkan, destructors: Vec::new() };
    let layouts = (0..sets).map(|set| objects.set_layout(&descriptors, set)).collect::<Result<Vec<_>, _>>()?;
    let (layout, pipeline) = objects.pipeline(&module, launch, &layouts, push.len() as u32)?;
    let commands = objects.begin_commands()?;
    let sets = objects.descriptor_sets(&descriptors, &layouts)?;
    for (&(set, binding), &descriptor) in &descriptors {
        let write = vk::WriteDescriptorSet::default().dst_set(sets[set as usize]).dst_binding(binding);
        objects.bind(write, descriptor, buffer_range(launch, set, binding), commands)?;
    }
    let compute = vk::PipelineBindPoint::COMPUTE;
    // SAFETY: every handle is this device's and lives until the queue is idle, and the launch is within its limits.
    let dispatch = |commands, [x, y, z]: [u32; 3]| unsafe {
        let order = |before, after| {
            let accesses = vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE;
            let barrier =
                vk::MemoryBarrier::default().src_access_mask(vk::AccessFlags::MEMORY_WRITE).dst_access_mask(accesses);
            device.cmd_pipeline_barrier(commands, before, after, Default::default(), &[barrier], &[], &[]);
        };
        order(vk::PipelineStageFlags::TRANSFER, vk::PipelineStageFlags::COMPUTE_SHADER);
        device.cmd_bind_pipeline(commands, compute, pipeline);
        if !sets.is_empty() {
            device.cmd_bind_descriptor_sets(commands, compute, layout, 0, &sets, &[]);
        }
        if !push.is_empty() {
            device.cmd_push_constants(commands, layout, vk::ShaderStageFlags::COMPUTE, 0, &push);
        }
        device.cmd_dispatch(commands, x, y, z);
        order(vk::PipelineStageFlags::COMPUTE_SHADER, vk::PipelineStageFlags::HOST);
        device.end_command_buffer(commands)?;
        device.queue_submit(
            vulkan.queue,
            &[vk::SubmitInfo::default().command_buffers(&[commands])],
            vk::Fence::null(),
        )?;
        device.queue_wait_idle(vulkan.queue)
    };
    // Lavapipe compiles at the first dispatch, so that one has no workgroups.
    dispatch(commands, [0; 3])?;
    let commands = objects.begin_commands()?;
    (launch.announce)();
    let start = Instant::now();
    dispatch(commands, launch.plan.groups().map(|count| count as u32)).map_err(|error| match error {
        vk::Result::ERROR_DEVICE_LOST => Failure::Crash("the device was lost".to_owned()),
        _ => error.into(),
    })?;
    Ok(start.elapsed())
}

/// The index of the entry point to launch, if the device can run it.
fn supported_entry(vulkan: &Vulkan, module: &SpirvModule, launch: &Launch) -> Result<usize, String> {
    if launch.plan.is_ragged() {
        return Err("Vulkan dispatches only whole workgroups".to_owned());
    }
    let is_wanted = |inst: Instruction| {
        inst.word(0) == ExecutionModel::GLCompute as u32 && inst.string(2).0.as_bytes() == launch.kernel.to_bytes()
    };
    let instructions = Instruction::all_from(module.words(), HEADER_WORDS as u32);
    let entry = instructions.filter(|inst| inst.is(Op::EntryPoint)).position(is_wanted);
    let entry = entry.ok_or("the module has no such compute shader")?;
    vulkan.features.support.check(module, module.entry_point(entry).word(1))?;
    Ok(entry)
}

/// The start and the size of the part of the block that a binding takes.
fn buffer_range(launch: &Launch, set: u32, binding: u32) -> (u64, u64) {
    if set == 0 && launch.patched.report_binding == Some(binding) {
        return (launch.plan.device_bytes, launch.report_bytes);
    }
    let planned = launch.plan.bindings.iter().find(|planned| (planned.set, planned.binding) == (set, binding));
    planned.filter(|planned| planned.size > 0).map_or((0, SPARE_BYTES), |planned| (planned.start, planned.size))
}

impl<'v> Objects<'v> {
    pub fn own<T: Copy + 'v>(
        &mut self,
        handle: T,
        destroy: unsafe fn(&ash::Device, T, Option<&vk::AllocationCallbacks>),
    ) -> T {
        let device = &self.vulkan.device;
        // SAFETY: this runs once, when the queue is idle or has been given nothing.
        self.destructors.push(Box::new(move || unsafe { destroy(device, handle, None) }));
        handle
    }

    fn set_layout(&mut self, descriptors: &Descriptors, set: u32) -> Result<vk::DescriptorSetLayout, Failure> {
        let bindings = descriptors.range((set, 0)..=(set, u32::MAX)).map(|(&(_, binding), descriptor)| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(binding)
                .descriptor_type(descriptor.kind)
                .descriptor_count(descriptor.count)
                .stage_flags(vk::ShaderStageFlags::COMPUTE)
        });
        let bindings: Vec<_> = bindings.collect();
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        // SAFETY: the bindings are distinct, and outlive the call.
        let layout = unsafe { self.vulkan.device.create_descriptor_set_layout(&info, None) }?;
        Ok(self.own(layout, ash::Device::destroy_descriptor_set_layout))
    }

    fn pipeline(
        &mut self,
        module: &SpirvModule,
        launch: &Launch,
        sets: &[vk::DescriptorSetLayout],
        push_bytes: u32,
    ) -> Result<(vk::PipelineLayout, vk::Pipeline), Failure> {
        let subgroup = self.vulkan.subgroups.request(launch.plan)?;
        let mut required = subgroup
            .map(|size| vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default().required_subgroup_size(size));
        let specs = &launch.plan.specs;
        let values: Vec<u8> = specs.iter().flat_map(|spec| spec.bits.to_le_bytes()).collect();
        let entries = specs.iter().zip((0..).step_by(8));
        let entries: Vec<_> = entries
            .map(|(spec, offset)| vk::SpecializationMapEntry { constant_id: spec.id, offset, size: spec.bytes })
            .collect();
        let constants = vk::SpecializationInfo::default().map_entries(&entries).data(&values);
        let push = [vk::PushConstantRange::default().stage_flags(vk::ShaderStageFlags::COMPUTE).size(push_bytes)];
        let layout = vk::PipelineLayoutCreateInfo::default()
            .set_layouts(sets)
            .push_constant_ranges(&push[..usize::from(push_bytes > 0)]);
        let device = &self.vulkan.device;
        let refused = |error: vk::Result| Failure::Build(error.to_string());
        // SAFETY: the descriptions outlive the calls. A module that crashes the compiler costs only this worker.
        unsafe {
            let layout = self.own(device.create_pipeline_layout(&layout, None)?, ash::Device::destroy_pipeline_layout);
            let shader = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(module.words()), None);
            let mut stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(self.own(shader.map_err(refused)?, ash::Device::destroy_shader_module))
                .name(launch.kernel)
                .specialization_info(&constants);
            if let Some(required) = &mut required {
                stage = stage.push_next(required);
            }
            let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout);
            let pipelines = device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            Ok((layout, self.own(pipelines.map_err(|(_, error)| refused(error))?[0], ash::Device::destroy_pipeline)))
        }
    }

    fn begin_commands(&mut self) -> Result<vk::CommandBuffer, Failure> {
        let device = &self.vulkan.device;
        let pool = vk::CommandPoolCreateInfo::default().queue_family_index(self.vulkan.family);
        // SAFETY: the family is that of the device's queue, and the buffer is new.
        unsafe {
            let pool = self.own(device.create_command_pool(&pool, None)?, ash::Device::destroy_command_pool);
            let one = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
            let commands = device.allocate_command_buffers(&one)?[0];
            device.begin_command_buffer(commands, &Default::default())?;
            Ok(commands)
        }
    }

    fn descriptor_sets(
        &mut self,
        descriptors: &Descriptors,
        layouts: &[vk::DescriptorSetLayout],
    ) -> Result<Vec<vk::DescriptorSet>, Failure> {
        if layouts.is_empty() {
            return Ok(Vec::new());
        }
        let size = |descriptor: &Descriptor| vk::DescriptorPoolSize {
            ty: descriptor.kind,
            descriptor_count: descriptor.count,
        };
        let device = &self.vulkan.device;
        let sizes = descriptors.values().map(size).collect::<Vec<_>>();
        let pool = vk::DescriptorPoolCreateInfo::default().max_sets(layouts.len() as u32).pool_sizes(&sizes);
        // SAFETY: the pool has room for exactly these layouts.
        unsafe {
            let pool = self.own(device.create_descriptor_pool(&pool, None)?, ash::Device::destroy_descriptor_pool);
            Ok(device.allocate_descriptor_sets(
                &vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool).set_layouts(layouts),
            )?)
        }
    }

    /// Gives every element of a binding the same resource.
    fn bind(
        &mut self,
        write: vk::WriteDescriptorSet,
        descriptor: Descriptor,
        (offset, size): (u64, u64),
        commands: vk::CommandBuffer,
    ) -> Result<(), Failure> {
        let limits = &self.vulkan.limits;
        let count = descriptor.count as usize;
        let (buffers, texels, images);
        let write = match descriptor.kind {
            DescriptorType::STORAGE_BUFFER | DescriptorType::UNIFORM_BUFFER => {
                let (alignment, range) = match descriptor.kind {
                    DescriptorType::STORAGE_BUFFER => (limits.min_storage_buffer_offset_alignment, size),
                    _ => (limits.min_uniform_buffer_offset_alignment, size.min(limits.max_uniform_buffer_range.into())),
                };
                if !offset.is_multiple_of(alignment) || range > limits.max_storage_buffer_range.into() {
                    let binding = write.dst_binding;
                    let most = limits.max_storage_buffer_range;
                    return Err(Failure::Unable(format!(
                        "binding {binding} cannot be made: the device needs an offset that is a multiple of {alignment}, and at most {most} bytes"
                    )));
                }
                buffers = vec![vk::DescriptorBufferInfo { buffer: self.vulkan.block.buffer, offset, range }; count];
                write.buffer_info(&buffers)
            }
            DescriptorType::STORAGE_TEXEL_BUFFER | DescriptorType::UNIFORM_TEXEL_BUFFER => {
                texels = vec![self.texel_buffer(descriptor.format)?; count];
                write.texel_buffer_view(&texels)
            }
            kind => {
                let image_view = if kind == DescriptorType::SAMPLER {
                    Default::default()
                } else {
                    self.image(descriptor, commands)?
                };
                images = vec![
                    vk::DescriptorImageInfo {
                        sampler: self.sampler(descriptor)?,
                        image_view,
                        image_layout: vk::ImageLayout::GENERAL
                    };
                    count
                ];
                write.image_info(&images)
            }
        };
        // SAFETY: the set's layout has this binding with this type and count, and no command uses the set yet.
        unsafe { self.vulkan.device.update_descriptor_sets(&[write.descriptor_type(descriptor.kind)], &[]) };
        Ok(())
    }
}

impl Drop for Objects<'_> {
    fn drop(&mut self) {
        self.destructors.drain(..).rev().for_each(|destroy| destroy());
    }
}
