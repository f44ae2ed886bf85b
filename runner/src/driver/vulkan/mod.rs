//! Shader SPIR-V through Vulkan. One mapped buffer is the block, and every descriptor is a range of it.

mod dispatch;
mod extensions;
mod features;
mod images;
mod reflect;
mod shadows;
mod subgroups;
mod support;

use std::ffi::CStr;
use std::time::Duration;

use ash::vk;
use kscan_analyzer::launch::Target;

use super::{Driver, Launch};
use crate::{Api, Device, Failure};
use features::Features;
use subgroups::Subgroups;
use support::FloatControls;

pub struct Vulkan {
    /// The loader must stay in memory.
    _entry: ash::Entry,
    device: ash::Device,
    queue: vk::Queue,
    family: u32,
    features: Features,
    subgroups: Subgroups,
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
    extensions: Vec<vk::ExtensionProperties>,
    subgroups: Subgroups,
    floats: FloatControls,
    max_allocation: u64,
    family: u32,
}

impl From<vk::Result> for Failure {
    fn from(error: vk::Result) -> Self {
        Self::Driver(format!("Vulkan failed: {error}"))
    }
}

fn offers(extensions: &[vk::ExtensionProperties], name: &CStr) -> bool {
    extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}

fn start() -> Result<(ash::Entry, ash::Instance, Vec<Physical>), Failure> {
    // SAFETY: this runs the initializers of the system's Vulkan loader, which is what the user asked for.
    let entry =
        unsafe { ash::Entry::load() }.map_err(|_| Failure::Unable("the Vulkan loader was not found".to_owned()))?;
    let application = vk::ApplicationInfo::default().application_name(c"kscan").api_version(vk::API_VERSION_1_3);
    let mut info = vk::InstanceCreateInfo::default().application_info(&application);
    // The loader hides a driver that is built on another API, such as MoltenVK, unless it is asked for those.
    let portability = [ash::khr::portability_enumeration::NAME.as_ptr()];
    // SAFETY: the loader is loaded.
    let extensions = unsafe { entry.enumerate_instance_extension_properties(None) }.unwrap_or_default();
    if offers(&extensions, ash::khr::portability_enumeration::NAME) {
        info = info.enabled_extension_names(&portability).flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
    }
    // SAFETY: the description outlives the call, and the instance lives as long as the process.
    let instance = unsafe { entry.create_instance(&info, None) }
        .map_err(|_| Failure::Unable("the Vulkan loader found no driver".to_owned()))?;
    // SAFETY: the instance is alive.
    let handles = unsafe { instance.enumerate_physical_devices() }?;
    let usable = handles.into_iter().filter_map(|handle| Physical::query(&instance, handle)).collect();
    Ok((entry, instance, usable))
}

impl Physical {
    fn query(instance: &ash::Instance, handle: vk::PhysicalDevice) -> Option<Self> {
        // SAFETY: the handle comes from this instance, and each structure goes only to a device that knows it.
        unsafe {
            let properties = instance.get_physical_device_properties(handle);
            let has_int64 = instance.get_physical_device_features(handle).shader_int64 == vk::TRUE;
            if properties.api_version < vk::API_VERSION_1_2 || !has_int64 {
                return None;
            }
            let extensions = instance.enumerate_device_extension_properties(handle).unwrap_or_default();
            let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
            let mut floats = vk::PhysicalDeviceFloatControlsProperties::default();
            let mut control = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
            let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut floats);
            if properties.api_version >= vk::API_VERSION_1_3
                || offers(&extensions, ash::ext::subgroup_size_control::NAME)
            {
                all = all.push_next(&mut control);
            }
            instance.get_physical_device_properties2(handle, &mut all);
            let families = instance.get_physical_device_queue_family_properties(handle);
            Some(Self {
                handle,
                properties,
                extensions,
                subgroups: Subgroups {
                    usual: v11.subgroup_size,
                    operations: v11.subgroup_supported_operations,
                    control,
                },
                floats: FloatControls(floats),
                max_allocation: v11.max_memory_allocation_size,
                family: families.iter().position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE))? as u32,
            })
        }
    }
}

pub fn devices() -> Result<Vec<Device>, Failure> {
    let (_entry, instance, usable) = start()?;
    let describe = |(index, physical): (usize, &Physical)| {
        let properties = &physical.properties;
        let limits = &physical.properties.limits;
        let (features, ()) = features::query(&instance, physical, |_| ());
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
                lacks: features.support.lacks(),
                shared_bytes: Some(limits.max_compute_shared_memory_size.into()),
                max_workgroup: Some(limits.max_compute_work_group_invocations),
                max_workgroup_sides: Some(limits.max_compute_work_group_size),
                max_groups: Some(limits.max_compute_work_group_count.map(u64::from)),
                parameter_bytes: Some(limits.max_push_constants_size),
                subgroup: Some(physical.subgroups.usual),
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
        let device = device?;
        let family = physical.family;
        // SAFETY: the device was made with this queue, from a handle of this instance.
        let (queue, memory) = unsafe {
            (device.get_device_queue(family, 0), instance.get_physical_device_memory_properties(physical.handle))
        };
        let limits = physical.properties.limits;
        Ok(Self {
            _entry: entry,
            device,
            queue,
            family,
            features,
            subgroups: physical.subgroups,
            limits,
            memory,
            block: Block::default(),
        })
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
            if requirements.size > self.memory.memory_heaps[kind.heap_index as usize].size {
                return None;
            }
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
