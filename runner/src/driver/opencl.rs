//! Kernel SPIR-V through OpenCL. Buffers are shared virtual memory, so that a struct can hold a pointer.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use cl3::device::*;
use cl3::types::{cl_command_queue, cl_context, cl_event, cl_kernel, cl_program};
use cl3::{command_queue as queue, error_codes as codes, event, kernel, memory, program};
use kscan_analyzer::launch::Target;
use kscan_analyzer::spirv::SpirvModule;
use kscan_analyzer::spirv::words::{HEADER_WORDS, Instruction};
use spirv::{ExecutionMode, Op};

use super::version::SpirvVersion;
use super::{Driver, Launch, no_such_subgroup};
use crate::plan::ArgumentKind;
use crate::{Api, Device, Failure};

/// The extension behind each optional capability.
const CAPABILITIES: &str = "Float64=cl_khr_fp64 Float16=cl_khr_fp16 Int64Atomics=cl_khr_int64_base_atomics \
    AtomicFloat16AddEXT=cl_ext_float_atomics AtomicFloat32AddEXT=cl_ext_float_atomics \
    AtomicFloat64AddEXT=cl_ext_float_atomics AtomicFloat16MinMaxEXT=cl_ext_float_atomics \
    AtomicFloat32MinMaxEXT=cl_ext_float_atomics AtomicFloat64MinMaxEXT=cl_ext_float_atomics";
/// The query of `cl_intel_required_subgroup_size` for the sizes that a kernel can ask for.
const SUB_GROUP_SIZES_INTEL: cl_device_info = 0x4108;
/// The block is allocated with this much to spare, as a runtime need not align it further than a `double16`.
const BLOCK_ALIGNMENT: usize = 256;

pub struct OpenCl {
    device: cl_device_id,
    context: cl_context,
    queue: cl_command_queue,
    block: *mut c_void,
}

fn failed(code: i32) -> Failure {
    Failure::Driver(format!("OpenCL failed: {}", codes::error_text(code)))
}

fn text(device: cl_device_id, name: cl_device_info) -> String {
    String::from_utf8_lossy(&get_device_data(device, name).unwrap_or_default()).trim_end_matches(['\0', ' ']).to_owned()
}

/// A number, or each of a list of 64-bit ones.
fn numbers(device: cl_device_id, name: cl_device_info) -> Vec<u64> {
    let bytes = get_device_data(device, name).unwrap_or_default();
    bytes.chunks(8).map(|bytes| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))).collect()
}

fn number(device: cl_device_id, name: cl_device_info) -> u64 {
    numbers(device, name).first().copied().unwrap_or(0)
}

/// The devices that take SPIR-V and have shared virtual memory.
fn handles() -> Result<Vec<cl_device_id>, Failure> {
    if !cl3::is_opencl_runtime_available() {
        return Err(Failure::Unable("the OpenCL loader was not found".to_owned()));
    }
    let platforms = cl3::platform::get_platform_ids().unwrap_or_default();
    let all =
        platforms.into_iter().flat_map(|platform| get_device_ids(platform, CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let is_usable = |&device: &cl_device_id| {
        text(device, CL_DEVICE_IL_VERSION).contains("SPIR-V") && number(device, CL_DEVICE_SVM_CAPABILITIES) != 0
    };
    Ok(all.filter(is_usable).collect())
}

pub fn devices() -> Result<Vec<Device>, Failure> {
    let describe = |(index, device)| {
        let extensions = text(device, CL_DEVICE_EXTENSIONS);
        let sides = numbers(device, CL_DEVICE_MAX_WORK_ITEM_SIZES);
        let optional = CAPABILITIES.split(' ').filter_map(|pair| pair.split_once('='));
        let lacked = optional.filter(|(_, needed)| !extensions.split(' ').any(|own| own == *needed));
        let target = Target {
            lacks: lacked.map(|(capability, _)| capability.to_owned()).collect(),
            shared_bytes: Some(number(device, CL_DEVICE_LOCAL_MEM_SIZE)),
            max_workgroup: number(device, CL_DEVICE_MAX_WORK_GROUP_SIZE).try_into().ok(),
            max_workgroup_sides: sides.first_chunk().map(|sides: &[u64; 3]| sides.map(|side| side as u32)),
            parameter_bytes: number(device, CL_DEVICE_MAX_PARAMETER_SIZE).try_into().ok(),
            non_uniform: number(device, CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT) != 0,
            host_memory: number(device, CL_DEVICE_SVM_CAPABILITIES) & CL_DEVICE_SVM_FINE_GRAIN_SYSTEM != 0,
            ..Target::default()
        };
        Device {
            api: Api::OpenCl,
            index,
            name: text(device, CL_DEVICE_NAME),
            is_gpu: number(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU == 0,
            memory_bytes: number(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE).saturating_sub(BLOCK_ALIGNMENT as u64),
            target,
        }
    };
    Ok(handles()?.into_iter().enumerate().map(describe).collect())
}

impl OpenCl {
    pub fn open(index: usize) -> Result<Self, Failure> {
        let device = *handles()?.get(index).ok_or_else(|| failed(codes::CL_DEVICE_NOT_FOUND))?;
        let context = cl3::context::create_context(&[device], null(), None, null_mut()).map_err(failed)?;
        // SAFETY: the context was made for this device. Both live as long as the process.
        let queue = unsafe { queue::create_command_queue_with_properties(context, device, null()) }.map_err(failed)?;
        Ok(Self { device, context, queue, block: null_mut() })
    }

    fn address(&self, offset: u64) -> *mut c_void {
        self.block.map_addr(|start| start.next_multiple_of(BLOCK_ALIGNMENT) + offset as usize)
    }

    /// Waits for a command that was just enqueued. A queue finishes without an error even if the command had one.
    fn finish(&self, event: cl_event) -> Result<(), i32> {
        let finished = queue::finish(self.queue);
        let status = event::get_event_info(event, event::CL_EVENT_COMMAND_EXECUTION_STATUS).map(i32::from);
        // SAFETY: nothing else holds the event.
        unsafe { event::release_event(event) }?;
        match status? {
            code @ ..0 => Err(code),
            _ => finished,
        }
    }

    fn check_version(&self, module: &SpirvModule) -> Result<(), Failure> {
        let needed = SpirvVersion::of(module);
        let listed = text(self.device, CL_DEVICE_IL_VERSION);
        let versions = listed.split(' ').filter_map(|name| SpirvVersion::parse(name.strip_prefix("SPIR-V_")?));
        versions.max().map_or(Ok(()), |newest| needed.check(newest)).map_err(Failure::Unable)
    }

    /// Whether the launch will have subgroups of `size`. A runtime may ignore a request for one that it does not list.
    fn gives_subgroup(&self, kernel: cl_kernel, module: &SpirvModule, workgroup: &[usize], size: u32) -> bool {
        let is_request = |inst: Instruction| {
            inst.is(Op::ExecutionMode) && inst.words_from(1) == [ExecutionMode::SubgroupSize as u32, size]
        };
        let is_requested = Instruction::all_from(module.words(), HEADER_WORDS as u32).any(is_request);
        if is_requested && numbers(self.device, SUB_GROUP_SIZES_INTEL).contains(&size.into()) {
            return true;
        }
        let query = kernel::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE;
        let sides = workgroup.as_ptr().cast();
        let given = kernel::get_kernel_sub_group_info(kernel, self.device, query, size_of_val(workgroup), sides);
        given.is_ok_and(|given| usize::from(given) == size as usize)
    }

    fn build(&self, program: cl_program, launch: &Launch) -> Result<(), Failure> {
        for spec in &launch.plan.specs {
            let bytes = spec.bits.to_le_bytes();
            // SAFETY: a constant has at most the eight bytes that are passed.
            unsafe {
                program::set_program_specialization_constant(program, spec.id, spec.bytes, bytes.as_ptr().cast())
            }
            .map_err(failed)?;
        }
        program::build_program(program, &[self.device], c"", None, null_mut()).map_err(|code| {
            let log = program::get_program_build_data(program, self.device, program::CL_PROGRAM_BUILD_LOG);
            let log = String::from_utf8_lossy(&log.unwrap_or_default()).replace('\0', "");
            Failure::Build(format!("{log}\n{}", codes::error_text(code)))
        })?;
        if launch.compiles_ahead {
            // A runtime cannot give the size of machine code that it has not made.
            program::get_program_info(program, program::CL_PROGRAM_BINARY_SIZES).map_err(failed)?;
        }
        Ok(())
    }

    fn run(&self, kernel: cl_kernel, module: &SpirvModule, launch: &Launch) -> Result<Duration, Failure> {
        let plan = launch.plan;
        for ((argument, bytes), index) in plan.arguments.iter().zip(launch.arguments).zip(0..) {
            let address = bytes.first_chunk().map_or(0, |&address| usize::from_ne_bytes(address));
            // A patched kernel has its own room for local arguments.
            let local = plan.pointee(argument).filter(|_| launch.is_original).map_or(1, |buffer| buffer.size.max(1));
            // SAFETY: a value has the size that is passed, and a pointer is null or in memory that outlives the run.
            unsafe {
                match argument.kind {
                    ArgumentKind::Value => kernel::set_kernel_arg(kernel, index, bytes.len(), bytes.as_ptr().cast()),
                    ArgumentKind::Pointer => {
                        kernel::set_kernel_arg_svm_pointer(kernel, index, address as *const c_void)
                    }
                    ArgumentKind::LocalPointer => kernel::set_kernel_arg(kernel, index, local as usize, null()),
                }
            }
            .map_err(|code| Failure::Unable(format!("OpenCL refused argument {index}: {}", codes::error_text(code))))?;
        }
        let global = plan.global.map(|side| side as usize);
        let local = plan.workgroup.map(|side| side as usize);
        let offset = plan.global_offset.map(|start| start as usize);
        let is_used = |axis: usize| global[axis] > 1 || local[axis] > 1 || offset[axis] > 0;
        let dimensions = (0..3).rposition(is_used).map_or(1, |last| last + 1);
        if let Some(size) = plan.subgroup
            && !self.gives_subgroup(kernel, module, &local[..dimensions], size)
        {
            return Err(no_such_subgroup(size));
        }
        let blocks = [self.block];
        (launch.announce)();
        let start = Instant::now();
        // SAFETY: each list has as many entries as the call is told. What the kernel does stays inside this worker.
        let event = unsafe {
            kernel::set_kernel_exec_info(
                kernel,
                kernel::CL_KERNEL_EXEC_INFO_SVM_PTRS,
                size_of_val(&blocks),
                blocks.as_ptr().cast(),
            )
            .map_err(failed)?;
            queue::enqueue_nd_range_kernel(
                self.queue,
                kernel,
                dimensions as u32,
                offset.as_ptr(),
                global.as_ptr(),
                local.as_ptr(),
                0,
                null(),
            )
        };
        let event = event.map_err(|code| match code {
            codes::CL_INVALID_WORK_GROUP_SIZE
            | codes::CL_INVALID_WORK_ITEM_SIZE
            | codes::CL_INVALID_GLOBAL_OFFSET
            | codes::CL_INVALID_GLOBAL_WORK_SIZE => Failure::Launch(codes::error_text(code).to_owned()),
            _ => failed(code),
        })?;
        self.finish(event).map_err(|code| Failure::Crash(codes::error_text(code).to_owned()))?;
        Ok(start.elapsed())
    }
}

impl Driver for OpenCl {
    fn allocate(&mut self, bytes: u64) -> Result<u64, Failure> {
        let old = std::mem::replace(&mut self.block, null_mut());
        let size = bytes as usize + BLOCK_ALIGNMENT;
        // SAFETY: the queue is idle, the old block is freed once, and the new one is as long as what is cleared.
        let event = unsafe {
            if !old.is_null() {
                memory::svm_free(self.context, old).map_err(failed)?;
            }
            self.block = memory::svm_alloc(self.context, memory::CL_MEM_READ_WRITE, size, 0).map_err(failed)?;
            queue::enqueue_svm_mem_fill(self.queue, self.block, [0_u32].as_ptr().cast(), 4, size, 0, null())
        };
        event.and_then(|event| self.finish(event)).map_err(failed)?;
        Ok(self.address(0) as u64)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        // SAFETY: the plan keeps the range inside the block, and the copy ends before the call does.
        let event = unsafe {
            queue::enqueue_svm_mem_cpy(
                self.queue,
                1,
                self.address(offset),
                bytes.as_ptr().cast(),
                bytes.len(),
                0,
                null(),
            )
        };
        event.and_then(|event| self.finish(event)).map_err(failed)
    }

    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<(), Failure> {
        // SAFETY: as for `write`.
        let event = unsafe {
            queue::enqueue_svm_mem_cpy(
                self.queue,
                1,
                bytes.as_mut_ptr().cast(),
                self.address(offset),
                bytes.len(),
                0,
                null(),
            )
        };
        event.and_then(|event| self.finish(event)).map_err(failed)
    }

    fn launch(&mut self, launch: &Launch) -> Result<Duration, Failure> {
        let module = SpirvModule::parse(&launch.patched.code).map_err(|cause| Failure::Unable(cause.to_string()))?;
        self.check_version(&module)?;
        let program = program::create_program_with_il(self.context, &launch.patched.code)
            .map_err(|code| Failure::Build(codes::error_text(code).to_owned()))?;
        let duration = self.build(program, launch).and_then(|()| {
            let kernel = kernel::create_kernel(program, launch.kernel).map_err(failed)?;
            let duration = self.run(kernel, &module, launch);
            // SAFETY: the run has ended, and nothing else holds the kernel.
            unsafe { kernel::release_kernel(kernel) }.map_err(failed).and(duration)
        });
        // SAFETY: its one kernel is gone.
        unsafe { program::release_program(program) }.map_err(failed).and(duration)
    }
}
