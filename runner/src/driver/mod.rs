//! Runs a job on a device. This is the worker's side: a driver may crash or hang the process that calls it.

mod cuda;
mod opencl;
mod version;
mod vulkan;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use kscan_analyzer::Module;
use xxhash_rust::xxh3::Xxh3;

use crate::patch::{self, Patched};
use crate::plan::Memory;
use crate::record::{Layout, Records};
use crate::{Addresses, Api, Device, Failure, Job, Outcome, Plan};
use kscan_analyzer::eval::Fill;

/// Buffers are filled and read in pieces of this size.
const PIECE_BYTES: u64 = 16 << 20;
const MAX_HOST_BYTES: u64 = 16 << 30;

/// An open device. It holds one block of memory at a time, and offsets count from the start of that.
pub trait Driver {
    /// Replaces the block with one of zeros, and returns its address on the device.
    fn allocate(&mut self, bytes: u64) -> Result<u64, Failure>;
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Failure>;
    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<(), Failure>;
    /// Compiles and runs a kernel, and returns how long it ran.
    fn launch(&mut self, launch: &Launch) -> Result<Duration, Failure>;
}

pub struct Launch<'a> {
    pub patched: &'a Patched,
    pub is_original: bool,
    pub kernel: &'a std::ffi::CStr,
    pub plan: &'a Plan,
    /// The bytes of each of the plan's arguments.
    pub arguments: &'a [Vec<u8>],
    pub report_bytes: u64,
    pub compiles_ahead: bool,
    /// To be called once the kernel is compiled, just before it starts.
    pub announce: &'a dyn Fn(),
}

/// An error says why there can be no device.
pub fn devices(api: Api) -> Result<Vec<Device>, String> {
    match api {
        Api::Vulkan => vulkan::devices(),
        Api::Cuda => cuda::devices(),
        Api::OpenCl => opencl::devices(),
    }
    .map_err(|failure| failure.to_string())
}

pub fn open(api: Api, index: usize) -> Result<Box<dyn Driver>, Failure> {
    Ok(match api {
        Api::Vulkan => Box::new(vulkan::Vulkan::open(index)?),
        Api::Cuda => Box::new(cuda::Cuda::open(index)?),
        Api::OpenCl => Box::new(opencl::OpenCl::open(index)?),
    })
}

pub fn run(driver: &mut dyn Driver, device: &Device, job: &Job, announce: &dyn Fn()) -> Result<Outcome, Failure> {
    let plan = &job.plan;
    if let Some(cause) = device.exceeded_limit(plan) {
        return Err(Failure::Launch(cause));
    }
    if plan.invocations() >= u32::MAX.into() {
        return Err(Failure::Unable("the runner counts at most 2^32 invocations".to_owned()));
    }
    let watched = job.watch.as_ref().map(|watch| (watch, Layout::new(plan, watch)));
    let report_bytes = watched.as_ref().map_or(0, |(_, layout)| 4 * layout.words);
    let total = plan.device_bytes + report_bytes;
    if total > device.memory_bytes {
        let most = device.memory_bytes;
        return Err(Failure::Unable(format!(
            "the launch needs {total} bytes of memory, and the device can give {most}"
        )));
    }
    // The checks keep the kernel out of this, so it needs an address and no content.
    let mut host = Vec::<u8>::new();
    if plan.host_bytes > MAX_HOST_BYTES || host.try_reserve_exact(plan.host_bytes as usize + 256).is_err() {
        return Err(Failure::Unable(format!("cannot reserve {} bytes of host memory", plan.host_bytes)));
    }
    let addresses = Addresses { device: driver.allocate(total)?, host: (host.as_ptr() as u64).next_multiple_of(256) };

    let module = Module::parse(&job.module).map_err(|cause| Failure::Unable(cause.to_string()))?;
    let patched = match &job.watch {
        // A damaged module can make the patcher panic, which must not pass for a crash of the driver.
        Some(watch) => catch_unwind(AssertUnwindSafe(|| patch::patch(&module, job.entry, plan, watch, addresses)))
            .unwrap_or_else(|_| Err("internal error in kscan: the module could not be patched".to_owned()))
            .map_err(Failure::Unable)?,
        None => Patched { code: job.module.clone(), kernel: None, coverage: Vec::new(), report_binding: None },
    };
    fill_buffers(driver, plan, addresses)?;
    let name = patched.kernel.unwrap_or(&module.entries()[job.entry].name);
    let kernel = &std::ffi::CString::new(name).map_err(|cause| Failure::Unable(cause.to_string()))?;
    let arguments: &Vec<_> = &plan.arguments.iter().map(|argument| argument.data.resolve(plan, addresses)).collect();
    let launch = Launch {
        patched: &patched,
        is_original: job.watch.is_none(),
        kernel,
        plan,
        arguments,
        report_bytes,
        compiles_ahead: job.compiles_ahead,
        announce,
    };
    let duration = driver.launch(&launch)?;

    let mut records = Records::default();
    if let Some((watch, layout)) = watched {
        let mut words = vec![0_u32; layout.read_words as usize];
        driver.read(plan.device_bytes, bytemuck::cast_slice_mut(&mut words))?;
        records = layout.decode(plan, watch, &words);
    }
    let digests = if job.digests_buffers { digests(driver, plan)? } else { Vec::new() };
    let mut returned = Vec::new();
    if let Some(buffer) = job.returned_buffer.map(|index| &plan.buffers[index]) {
        returned.resize(buffer.size as usize, 0);
        driver.read(buffer.start, &mut returned)?;
    }
    Ok(Outcome { coverage: patched.coverage, records, addresses, duration, digests, returned })
}

/// The failure of a launch that needs subgroups of a size that the device does not give it.
fn no_such_subgroup(size: u32) -> Failure {
    Failure::Unable(format!("the launch has subgroups of {size}, and the device cannot run it so"))
}

/// The start and the length of each piece of some bytes.
fn pieces(start: u64, size: u64) -> impl Iterator<Item = (u64, usize)> {
    (0..size).step_by(PIECE_BYTES as usize).map(move |at| (start + at, (size - at).min(PIECE_BYTES) as usize))
}

fn fill_buffers(driver: &mut dyn Driver, plan: &Plan, addresses: Addresses) -> Result<(), Failure> {
    for buffer in plan.buffers.iter().filter(|buffer| buffer.memory == Memory::Device) {
        for (at, length) in pieces(0, buffer.size).filter(|_| buffer.fill != Fill::Word(0)) {
            let words: Vec<u32> =
                (at / 4..).take(length.div_ceil(4)).map(|index| buffer.fill.word(index, 0).unwrap_or(0)).collect();
            driver.write(buffer.start + at, &bytemuck::cast_slice(&words)[..length])?;
        }
        if buffer.content.len() > 0 {
            driver.write(buffer.start, &buffer.content.resolve(plan, addresses))?;
        }
    }
    Ok(())
}

fn digests(driver: &mut dyn Driver, plan: &Plan) -> Result<Vec<u64>, Failure> {
    let buffers = plan.buffers.iter().filter(|buffer| buffer.memory == Memory::Device);
    let digests = buffers.map(|buffer| {
        let mut hash = Xxh3::new();
        for (at, length) in pieces(buffer.start, buffer.size) {
            let mut piece = vec![0; length];
            driver.read(at, &mut piece)?;
            hash.update(&piece);
        }
        Ok(hash.digest())
    });
    digests.collect()
}
