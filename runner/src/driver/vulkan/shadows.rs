//! Finds the images and the samplers that a shader compares depths with.
//!
//! An image's type need not say so, as HLSL's do not, and a sampler's never does. So each comparison is followed back.

use kscan_analyzer::spirv::SpirvModule;
use kscan_analyzer::spirv::words::Instruction;
use rustc_hash::{FxHashMap, FxHashSet};
use spirv::Op;

/// Every id that the image or the sampler of a comparison in `functions` comes from, its variable among them.
pub fn sources(module: &SpirvModule, functions: &FxHashSet<u32>) -> FxHashSet<u32> {
    let mut passed = FxHashMap::<u32, Vec<u32>>::default();
    let mut pending = Vec::new();
    for inst in functions.iter().flat_map(|&function| module.function_body(function)) {
        if compares(inst) {
            pending.push(inst.word(2));
        } else if inst.is(Op::FunctionCall) {
            let parameters = module.function_body(inst.word(2)).filter(|inst| inst.is(Op::FunctionParameter));
            for (parameter, &argument) in parameters.zip(inst.words_from(3)) {
                passed.entry(parameter.word(1)).or_default().push(argument);
            }
        }
    }
    let mut sources = FxHashSet::default();
    while let Some(id) = pending.pop() {
        let inst = module.definition(id);
        match inst.op() {
            _ if !sources.insert(id) => {}
            Some(Op::SampledImage) => pending.extend(inst.words_from(2)),
            Some(Op::Load | Op::AccessChain | Op::InBoundsAccessChain | Op::CopyObject | Op::Image) => {
                pending.push(inst.word(2));
            }
            _ => pending.extend(passed.get(&id).into_iter().flatten()),
        }
    }
    sources
}

fn compares(inst: Instruction) -> bool {
    use Op::*;
    let samples = [ImageSampleDrefImplicitLod, ImageSampleDrefExplicitLod, ImageDrefGather];
    let projections = [ImageSampleProjDrefImplicitLod, ImageSampleProjDrefExplicitLod];
    samples.into_iter().chain(projections).any(|op| inst.is(op))
}
