//! Shader SPIR-V through Vulkan. One mapped buffer is the block, and every descriptor is a range of it.

mod dispatch;
mod features;
mod images;
mod reflect;

use std::time::Duration;

use ash::vk;
use kscan_analyzer::launch::Target;

use super::{Driver, Launch};
use crate::{Api, Device, Failure};
use features::Features;

pub struct Vulkan {
    /// The loader must stay in memory.
    _entry: ash::Entry,
    device: ash::Device,
    queue: vk::Queue,
    family: u32,
    features: Features,
    limits: vk::PhysicalDeviceLimits,
    memory: vk::PhysicalDeviceMemoryProperties,
    block: Block,
}

#[derive(Default)]
struct Block {
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    bytes: &'static mut [u8],
}

/// A device that can run the checks.
struct Physical {
    handle: vk::PhysicalDevice,
    properties: vk::PhysicalDeviceProperties,
    subgroup_size: u32,
    subgroup_operations: vk::SubgroupFeatureFlags,
    max_allocation: u64,
    family: u32,
}

impl From<vk::Result> for Failure {
    fn from(error: vk::Result) -> Self {
        Self::Driver(format!("Vulkan failed: {error}"))
    }
}

fn start() -> Result<(ash::Entry, ash::Instance, Vec<Physical>), Failure> {
    // SAFETY: this runs the initializers of the system's Vulkan loader, which is what the user asked for.
    let entry =
        unsafe { ash::Entry::load() }.map_err(|_| Failure::Unable("the Vulkan loader was not found".to_owned()))?;
    let application = vk::ApplicationInfo::default().application_name(c"kscan").api_version(vk::API_VERSION_1_3);
    // SAFETY: the description outlives the call, and the instance lives as long as the process.
    let instance =
        unsafe { entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None) }
            .map_err(|_| Failure::Unable("the Vulkan loader found no driver".to_owned()))?;
    // SAFETY: every handle comes from this instance, and the structures of 1.1 go only to a device that is newer.
    let usable = unsafe { instance.enumerate_physical_devices() }?.into_iter().filter_map(|handle| unsafe {
        let properties = instance.get_physical_device_properties(handle);
        (properties.api_version >= vk::API_VERSION_1_2).then_some(())?;
        (instance.get_physical_device_features(handle).shader_int64 != 0).then_some(())?;
        let mut more = vk::PhysicalDeviceVulkan11Properties::default();
        instance.get_physical_device_properties2(
            handle,
            &mut vk::PhysicalDeviceProperties2::default().push_next(&mut more),
        );
        let families = instance.get_physical_device_queue_family_properties(handle);
        Some(Physical {
            handle,
            properties,
            subgroup_size: more.subgroup_size,
            subgroup_operations: more.subgroup_supported_operations,
            max_allocation: more.max_memory_allocation_size,
            family: families.iter().position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE))? as u32,
        })
    });
    let usable = usable.collect();
    Ok((entry, instance, usable))
}

pub fn devices() -> Result<Vec<Device>, Failure> {
    let (_entry, instance, usable) = start()?;
    let describe = |(index, physical): (usize, &Physical)| {
        let (properties, limits) = (&physical.properties, &physical.properties.limits);
        let (features, ()) = features::query(&instance, physical, |_| ());
        let lacked = features.capabilities.iter().filter(|(_, has)| !has);
        // SAFETY: the handle comes from this instance.
        let memory = unsafe { instance.get_physical_device_memory_properties(physical.handle) };
        let largest_heap = memory.memory_heaps_as_slice().iter().map(|heap| heap.size).max().unwrap_or(0);
        Device {
            api: Api::Vulkan,
            index,
            name: properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned(),
            is_gpu: properties.device_type != vk::PhysicalDeviceType::CPU,
            memory_bytes: physical.max_allocation.min(largest_heap),
            target: Target {
                lacks: lacked.map(|(capability, _)| format!("{capability:?}")).collect(),
                shared_bytes: Some(limits.max_compute_shared_memory_size.into()),
                max_workgroup: Some(limits.max_compute_work_group_invocations),
                max_workgroup_sides: Some(limits.max_compute_work_group_size),
                max_groups: Some(limits.max_compute_work_group_count.map(u64::from)),
                parameter_bytes: Some(limits.max_push_constants_size),
                subgroup: Some(physical.subgroup_size),
                ..Target::default()
            },
        }
    };
    Ok(usable.iter().enumerate().map(describe).collect())
}

impl Vulkan {
    pub fn open(index: usize) -> Result<Self, Failure> {
        let (entry, instance, usable) = start()?;
        let physical = usable.get(index).ok_or(vk::Result::ERROR_DEVICE_LOST)?;
        let queues =
            [vk::DeviceQueueCreateInfo::default().queue_family_index(physical.family).queue_priorities(&[1.0])];
        // SAFETY: the device is asked only for what it offers, and lives as long as the process.
        let create = |offered: vk::DeviceCreateInfo| unsafe {
            instance.create_device(physical.handle, &offered.queue_create_infos(&queues), None)
        };
        let (features, device) = features::query(&instance, physical, create);
        let (device, family) = (device?, physical.family);
        // SAFETY: the device was made with this queue, from a handle of this instance.
        let (queue, memory) = unsafe {
            (device.get_device_queue(family, 0), instance.get_physical_device_memory_properties(physical.handle))
        };
        let limits = physical.properties.limits;
        Ok(Self { _entry: entry, device, queue, family, features, limits, memory, block: Block::default() })
    }

    /// Memory with the `needed` properties: the device's own where that has room.
    fn memory(
        &self,
        requirements: vk::MemoryRequirements,
        needed: vk::MemoryPropertyFlags,
    ) -> Result<vk::DeviceMemory, Failure> {
        let mut types: Vec<_> = self.memory.memory_types_as_slice().iter().zip(0_u32..).collect();
        types.retain(|(kind, index)| {
            kind.property_flags.contains(needed) && requirements.memory_type_bits >> index & 1 == 1
        });
        types.sort_by_key(|(kind, _)| !kind.property_flags.contains(vk::MemoryPropertyFlags::DEVICE_LOCAL));
        let flags =
            if self.features.has_addresses { vk::MemoryAllocateFlags::DEVICE_ADDRESS } else { Default::default() };
        let allocated = types.into_iter().find_map(|(kind, index)| {
            (requirements.size <= self.memory.memory_heaps[kind.heap_index as usize].size).then_some(())?;
            let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(flags);
            let info = vk::MemoryAllocateInfo::default().allocation_size(requirements.size).memory_type_index(index);
            // SAFETY: the type is one of the device's, and its heap is large enough.
            unsafe { self.device.allocate_memory(&info.push_next(&mut flags), None) }.ok()
        });
        allocated.ok_or_else(|| Failure::Unable(format!("the device has no room for {} bytes", requirements.size)))
    }
}

impl Driver for Vulkan {
    fn allocate(&mut self, bytes: u64) -> Result<u64, Failure> {
        use vk::BufferUsageFlags as Usage;
        let mut usage =
            Usage::STORAGE_BUFFER | Usage::UNIFORM_BUFFER | Usage::STORAGE_TEXEL_BUFFER | Usage::UNIFORM_TEXEL_BUFFER;
        if self.features.has_addresses {
            usage |= Usage::SHADER_DEVICE_ADDRESS;
        }
        let Block { buffer, memory, .. } = std::mem::take(&mut self.block);
        // SAFETY: the queue is idle, so the old block is unused, and its slice is gone. The new slice covers mapped,
        // coherent memory until the next call.
        unsafe {
            self.device.destroy_buffer(buffer, None);
            self.device.free_memory(memory, None);
            self.block.buffer =
                self.device.create_buffer(&vk::BufferCreateInfo::default().size(bytes).usage(usage), None)?;
            let mappable = vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
            self.block.memory = self.memory(self.device.get_buffer_memory_requirements(self.block.buffer), mappable)?;
            self.device.bind_buffer_memory(self.block.buffer, self.block.memory, 0)?;
            let mapped = self.device.map_memory(self.block.memory, 0, bytes, vk::MemoryMapFlags::empty())?.cast::<u8>();
            mapped.write_bytes(0, bytes as usize);
            self.block.bytes = std::slice::from_raw_parts_mut(mapped, bytes as usize);
            let buffer = vk::BufferDeviceAddressInfo::default().buffer(self.block.buffer);
            Ok(if self.features.has_addresses { self.device.get_buffer_device_address(&buffer) } else { 0 })
        }
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        self.block.bytes[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<(), Failure> {
        bytes.copy_from_slice(&self.block.bytes[offset as usize..][..bytes.len()]);
        Ok(())
    }

    fn launch(&mut self, launch: &Launch) -> Result<Duration, Failure> {
        dispatch::run(self, launch)
    }
}
