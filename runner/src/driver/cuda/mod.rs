//! PTX through CUDA's driver API.

mod header;

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUjit_option, CUresult};
use kscan_analyzer::launch::{Arch, Target};

use super::{Driver, Launch, no_such_subgroup};
use crate::{Api, Device, Failure};
use header::Version;

const WARP: u32 = 32;

pub struct Cuda {
    arch: Arch,
    /// The newest that the driver reads.
    ptx: Version,
    block: Option<sys::CUdeviceptr>,
}

impl From<DriverError> for Failure {
    fn from(error: DriverError) -> Self {
        Self::Driver(format!("CUDA failed: {}", describe(error)))
    }
}

fn describe(error: DriverError) -> String {
    error
        .error_string()
        .map_or_else(|_| format!("error {}", error.0 as u32), |text| text.to_string_lossy().into_owned())
}

fn start() -> Result<(), Failure> {
    // SAFETY: this runs the initializers of the system's CUDA driver, which is what the user asked for.
    if !unsafe { sys::is_culib_present() } {
        return Err(Failure::Unable("`libcuda` was not found".to_owned()));
    }
    Ok(result::init()?)
}

fn arch(device: sys::CUdevice) -> Result<Arch, Failure> {
    // SAFETY: the handle comes from the driver.
    let attribute = |attribute| unsafe { result::device::get_attribute(device, attribute) };
    let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    format!("sm_{major}{minor}").parse().map_err(Failure::Driver)
}

pub fn devices() -> Result<Vec<Device>, Failure> {
    start()?;
    let describe = |index: i32| {
        let device = result::device::get(index)?;
        // SAFETY: the handle comes from the driver.
        let attribute = |attribute| unsafe { result::device::get_attribute(device, attribute) };
        let target = Target {
            arch: Some(arch(device)?),
            shared_bytes: Some(attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as u64),
            host_memory: attribute(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0,
            ..Target::default()
        };
        // SAFETY: as above.
        let memory_bytes = unsafe { result::device::total_mem(device) }? as u64;
        let name = result::device::get_name(device)?;
        let index = index as usize;
        Ok(Device { api: Api::Cuda, index, name, is_gpu: true, memory_bytes, target: target.on_cuda() })
    };
    (0..result::device::get_count()?).map(describe).collect()
}

impl Cuda {
    pub fn open(index: usize) -> Result<Self, Failure> {
        start()?;
        let device = result::device::get(index as i32)?;
        // SAFETY: both handles come from the driver, and the context lives as long as the process.
        unsafe { result::ctx::set_current(result::primary_ctx::retain(device)?) }?;
        let mut cuda = 0;
        // SAFETY: the driver writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut cuda) }.result()?;
        Ok(Self { arch: arch(device)?, ptx: Version::of_cuda(cuda as u32), block: None })
    }

    fn address(&self, offset: u64) -> sys::CUdeviceptr {
        self.block.expect("memory is allocated before it is used") + offset
    }
}

impl Driver for Cuda {
    fn allocate(&mut self, bytes: u64) -> Result<u64, Failure> {
        // SAFETY: no kernel is running, the old block is freed once, and the new one is as long as what is cleared.
        unsafe {
            self.block.take().map_or(Ok(()), |block| result::free_sync(block))?;
            let block = *self.block.insert(result::malloc_sync(bytes as usize)?);
            result::memset_d8_sync(block, 0, bytes as usize)?;
            Ok(block)
        }
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        // SAFETY: the driver checks the range against the block.
        Ok(unsafe { result::memcpy_htod_sync(self.address(offset), bytes) }?)
    }

    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<(), Failure> {
        // SAFETY: the driver checks the range against the block.
        Ok(unsafe { result::memcpy_dtoh_sync(bytes, self.address(offset)) }?)
    }

    fn launch(&mut self, launch: &Launch) -> Result<Duration, Failure> {
        if launch.plan.is_ragged() {
            return Err(Failure::Launch("CUDA launches only whole blocks".to_owned()));
        }
        if let Some(size) = launch.plan.subgroup.filter(|&size| size != WARP) {
            return Err(no_such_subgroup(size));
        }
        let module = compile(&header::retarget(&launch.patched.code, self.ptx, self.arch))?;
        let duration = run(module, launch);
        // SAFETY: nothing uses the module any more. After a fault this fails too, and the fault is what counts.
        _ = unsafe { result::module::unload(module) };
        duration
    }
}

fn compile(ptx: &[u8]) -> Result<sys::CUmodule, Failure> {
    let text = [ptx, &[0]].concat();
    let mut log = vec![0_u8; 16 << 10];
    let mut module = null_mut();
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast::<c_void>(), (log.len() - 1) as *mut c_void];
    // SAFETY: the text ends in a zero, and the log is as long as the second option says.
    let loaded = unsafe {
        sys::cuModuleLoadDataEx(&mut module, text.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
    };
    loaded.result().map(|()| module).map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        Failure::Build(format!("{log}\n{}", describe(error)))
    })
}

fn run(module: sys::CUmodule, launch: &Launch) -> Result<Duration, Failure> {
    let refused = |error: DriverError| match error.0 {
        CUresult::CUDA_ERROR_INVALID_VALUE => Failure::Launch(describe(error)),
        _ => error.into(),
    };
    let groups = launch.plan.groups().map(|count| count as u32);
    let local_bytes = launch.plan.local_bytes as u32;
    let mut arguments: Vec<_> =
        launch.arguments.iter().map(|bytes| bytes.as_ptr().cast_mut().cast::<c_void>()).collect();
    // SAFETY: the module is loaded, there is one argument of the declared size for each parameter, and the driver
    // only reads them. What the kernel does to its context stays inside this worker.
    unsafe {
        let function = result::module::get_function(module, launch.kernel.to_owned())?;
        let most_shared = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        result::function::set_function_attribute(function, most_shared, local_bytes as i32).map_err(refused)?;
        result::ctx::synchronize()?;
        (launch.announce)();
        let start = Instant::now();
        result::launch_kernel(
            function,
            groups.into(),
            launch.plan.workgroup.into(),
            local_bytes,
            result::stream::null(),
            &mut arguments,
        )
        .map_err(refused)?;
        result::ctx::synchronize().map_err(|error| Failure::Crash(describe(error)))?;
        Ok(start.elapsed())
    }
}
