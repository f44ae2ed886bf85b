//! What the fuzzer and the seeded tests do with an input: read it, and run all of the analysis behind the reader.
//! Nothing here catches a panic. Each function returns how many kernels it analysed.

use kscan_analyzer::launch::LaunchFile;
use kscan_analyzer::{Module, container};
use kscan_rules::Options;

/// What a launch file is tried on: a Vulkan, an OpenCL and a CUDA kernel.
const LAUNCHED: [&[u8]; 3] = [
    include_bytes!("../corpus/cases/glsl-reduce-first-stride/bug.opt.spv"),
    include_bytes!("../corpus/cases/opencl-arena-flags-then-sums/bug.opt.spv"),
    include_bytes!("../corpus/cases/cuda-dynamic-shared-too-small/bug.opt.ptx"),
];

pub fn module(bytes: &[u8]) -> usize {
    analyse(bytes, &LaunchFile::default())
}

pub fn container(file: &[u8]) -> usize {
    let index = container::index(file, &|_| ()).unwrap_or_default();
    index.stored.iter().flat_map(|stored| stored.unpack(file).modules).map(|each| module(&each.bytes)).sum()
}

pub fn launch(bytes: &[u8]) -> usize {
    let parsed = LaunchFile::parse(&String::from_utf8_lossy(bytes), &|name| Ok(name.as_bytes().to_vec()));
    parsed.map_or(0, |launches| LAUNCHED.iter().map(|module| analyse(module, &launches)).sum())
}

fn analyse(bytes: &[u8], file: &LaunchFile) -> usize {
    let Ok(module) = Module::parse(bytes) else { return 0 };
    for name in module.source_files() {
        module.embedded_source(&name);
    }
    for (entry, matching) in file.matching("module", &module).into_iter().enumerate() {
        let launches: Vec<_> = matching.into_iter().map(|index| &file.launches[index]).collect();
        let options = Options { target: &file.target, launches: &launches, list_unknown: true };
        let _ = kscan_rules::scan_kernel(&module, entry, &options);
        let _ = kscan_rules::contract(&module, entry, &options);
        kscan_rules::launch_template(&module, entry, &module.entries()[entry].short_name());
    }
    module.entries().len()
}
