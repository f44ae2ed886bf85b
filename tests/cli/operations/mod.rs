//! Runs each operation that a front end models on a device, and holds kscan's value against the device's.
//!
//! `NAME.txt` lists the operations, and all of one list go into one kernel. Each invocation takes its own operands from a
//! buffer and puts its result there.

mod interpreter;
mod kernels;
mod table;

use std::collections::BTreeMap;
use std::fs;

use kscan_analyzer::Module;
use kscan_analyzer::eval::Fill;
use kscan_analyzer::launch::{Setting, Target};
use kscan_runner::{Api, Job, Plan, Worker};

use crate::confirm_devices::Drivers;
use crate::project::checkout;
use table::{Operation, Table};

const LANES: usize = 512;
/// How many results of each operation are kept from the run on a GPU.
const RECORDED_LANES: usize = 64;
const RECORD: &str = "tests/cli/operations/ptx-results.txt";
const WARP_SIZE: usize = 32;

/// For each operation, the result of each invocation.
type Results<T> = Vec<Vec<T>>;

/// Also returns the device's subgroup size.
fn run(drivers: Drivers, api: Api, module: &[u8], table: &Table) -> (Results<u64>, usize) {
    let module = Module::parse(module).unwrap();
    let kernel = module.kernel(0).unwrap();
    let mut setting = Plan::complete(&kernel, &Setting::of_binary(&kernel, &Target::default()));
    let operands = table.buffer();
    let [buffer] = &mut setting.allocations[..] else { panic!("the kernel takes one buffer") };
    buffer.size = Some(operands.len() as u64);
    buffer.content.write(0, operands.into_iter().map(Some));
    let plan = Plan::new(&kernel, &setting, None, Fill::Word(0));
    let mut worker = Worker::new(drivers.worker());
    let device = worker.devices(api).unwrap().remove(0);
    let outcome = worker.run(&device, &Job { returned_buffer: Some(0), ..Job::new(&module, 0, plan, None) }).unwrap();
    (table.results(&outcome.returned), device.target.subgroup.unwrap_or(1) as usize)
}

fn assert_agreement(module: &[u8], table: &Table, seen: &Results<u64>, subgroup: usize) {
    let kernel = Module::parse(module).unwrap().kernel(0).unwrap();
    let claimed = interpreter::stored_values(&kernel, &table.buffer(), table.lanes, subgroup);
    assert_eq!([claimed.len(), seen.len()], [table.operations.len(); 2]);
    let all = table.operations.iter().zip(claimed).zip(seen);
    let faults: Vec<_> = all.filter_map(|((operation, claimed), seen)| fault(operation, &claimed, seen)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn fault(operation: &Operation, claimed: &[Option<u64>], seen: &[u64]) -> Option<String> {
    let code = &operation.code;
    assert_eq!(claimed.len(), seen.len(), "{code}");
    if claimed.iter().all(Option::is_none) {
        return Some(format!("{code}: kscan has no value for any operands"));
    }
    (0..seen.len()).find_map(|lane| {
        let own = claimed[lane].filter(|&own| !operation.result.is_same(own, seen[lane]))?;
        let operands = operation.operands(lane);
        Some(format!("{code}: of {operands:x?} kscan makes {own:x}, and the device {:x}", seen[lane]))
    })
}

#[test]
fn shader_operations_agree_with_lavapipe() {
    let table = Table::parse(include_str!("vulkan.txt"), LANES);
    let module = kernels::shader(&table);
    let (seen, subgroup) = run(Drivers::Cpu, Api::Vulkan, &module, &table);
    assert_agreement(&module, &table, &seen, subgroup);
}

#[test]
fn kernel_operations_agree_with_pocl() {
    let table = Table::parse(include_str!("opencl.txt"), LANES);
    let module = kernels::opencl(&table);
    let (seen, subgroup) = run(Drivers::Cpu, Api::OpenCl, &module, &table);
    assert_agreement(&module, &table, &seen, subgroup);
}

#[test]
fn ptx_operations_agree_with_what_a_gpu_gave() {
    let table = Table::parse(include_str!("ptx.txt"), RECORDED_LANES);
    let record = fs::read_to_string(checkout().join(RECORD)).unwrap();
    let lines: BTreeMap<_, _> = record.lines().filter_map(|line| line.split_once('\t')).collect();
    let results_of = |operation: &Operation| {
        let code = operation.code.as_str();
        let line = lines.get(code).unwrap_or_else(|| panic!("`{code}` has no record: run the ignored test on a GPU"));
        line.split(' ').map(|result| u64::from_str_radix(result, 16).unwrap()).collect()
    };
    let seen = table.operations.iter().map(results_of).collect();
    assert_agreement(&kernels::ptx(&table), &table, &seen, WARP_SIZE);
}

/// Also renews the record that the test above reads.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn ptx_operations_agree_with_a_gpu() {
    let table = Table::parse(include_str!("ptx.txt"), LANES);
    let module = kernels::ptx(&table);
    let (seen, _) = run(Drivers::Gpu, Api::Cuda, &module, &table);
    let line = |(operation, results): (&Operation, &Vec<u64>)| {
        let results: Vec<_> = results[..RECORDED_LANES].iter().map(|result| format!("{result:x}")).collect();
        format!("{}\t{}\n", operation.code, results.join(" "))
    };
    fs::write(checkout().join(RECORD), table.operations.iter().zip(&seen).map(line).collect::<String>()).unwrap();
    assert_agreement(&module, &table, &seen, WARP_SIZE);
}
