//! Generates kernels, runs all their invocations, and holds the verdicts against what happened.
//!
//! `KSCAN_PROOF_SEEDS=1000000` runs more of them.

mod binary;
mod case;
mod hazards;
mod idioms;
mod oracle;
mod order;
mod program;
mod ptx;
mod spirv;

use binary::Binary;
use case::{Case, Tally};
use fastrand::Rng;
use kscan_analyzer::Module;
use kscan_analyzer::launch::{Setting, Target};
use kscan_analyzer::prove::Prover;
use oracle::Launch;
use program::{Platform, Program};

const ARGUMENTS: [u32; 16] = [0, 1, 2, 3, 4, 5, 8, 13, 16, 17, 33, 64, 100, 0x7fff_ffff, 0x8000_0000, 0xffff_ffff];
const SEEDS: u64 = 1_000;
const LAUNCHES: usize = 6;
/// Each order takes a prover of its own, so only one kernel in this many is asked in several.
const SEEDS_PER_REORDERED: u64 = 8;
/// The rarest kind of check must be made once in this many kernels.
const SEEDS_PER_RARE_CHECK: u64 = 20;
const FAULTS_SHOWN: usize = 3;

fn seeds() -> u64 {
    std::env::var("KSCAN_PROOF_SEEDS").map_or(SEEDS, |count| count.parse().expect("a number of seeds"))
}

#[track_caller]
fn assert_none(mut faults: Vec<String>) {
    faults.sort_by_key(String::len);
    let first_lines: Vec<_> = faults.iter().filter_map(|fault| fault.lines().next()).collect();
    assert!(
        faults.is_empty(),
        "{} went wrong:\n{}\nThe shortest:\n{}",
        faults.len(),
        first_lines.join("\n"),
        faults[..faults.len().min(FAULTS_SHOWN)].join("\n")
    );
}

fn random_launch(program: &Program, random: &mut Rng) -> Launch {
    let is_opencl = program.platform == Platform::OpenCl;
    let mut now_and_then = |limit| if is_opencl && random.u8(..3) == 0 { random.u32(..limit) } else { 0 };
    Launch {
        shortfall: now_and_then(program.workgroup),
        global_offset: now_and_then(100),
        groups: random.u32(1..4),
        arguments: [0, 1].map(|_| ARGUMENTS[random.usize(..ARGUMENTS.len())]),
        is_aliased: random.u8(..3) == 0,
        has_signed_remainders: program.platform != Platform::Vulkan || random.bool(),
        seed: random.u64(..),
    }
}

fn check_seed(seed: u64, tally: &mut Tally) -> Result<(), String> {
    let program = Program::of_seed(seed);
    let binary = Binary::new(&program);
    let bytes = binary.bytes();
    let module = Module::parse(&bytes).expect("a generated module is sound");
    let kernel = module.kernel(0).expect("a generated kernel is complete");
    let of_binary = Setting::of_binary(&kernel, &Target::default());
    let mut prover = Prover::new(&kernel, &of_binary);
    let mut random = Rng::with_seed(!seed);
    for round in 0..LAUNCHES {
        let launch = random_launch(&program, &mut random);
        let Some(run) = oracle::run(&program, launch, 0..launch.groups) else { continue };
        let case = Case { program: &program, binary: &binary, kernel: &kernel, launch, buffer: 4 * random.i64(1..80) };
        let mut result = case.check_default(&mut prover, &run, tally);
        if round == 0 && result.is_ok() {
            result = case.check_stated(&module, &run, tally).map_err(|fault| format!("under its launch, {fault}"));
        }
        result.map_err(|fault| {
            let Program { platform, workgroup, .. } = program;
            let size = case.buffer;
            format!(
                "seed {seed}, {platform:?}: {fault}\n{workgroup} wide, {size} bytes, {launch:?}\n{}",
                binary.listing()
            )
        })?;
    }
    Ok(())
}

#[test]
fn proofs_and_clauses_hold_and_errors_happen() {
    let mut tally = Tally::default();
    let faults = (0..seeds()).filter_map(|seed| check_seed(seed, &mut tally).err()).collect();
    println!("checked: {tally:?}");
    assert_none(faults);
    let Tally { proved, met_clauses, errors, subscripts, faults_in_calls } = tally;
    let rarest = errors.min(subscripts).min(faults_in_calls);
    assert!(proved.min(met_clauses) > seeds() && rarest > seeds() / SEEDS_PER_RARE_CHECK, "too little was checked");
}

#[test]
fn no_answer_about_a_generated_kernel_depends_on_earlier_questions() {
    let mut claims = 0;
    let check = |seed| {
        let binary = Binary::new(&Program::of_seed(seed));
        let bytes = binary.bytes();
        let (count, found) = order::differences(&Module::parse(&bytes).unwrap().kernel(0).unwrap());
        claims += count;
        Some(format!("seed {seed}: {}\n{}", found.first()?, binary.listing()))
    };
    let faults = (0..seeds() / SEEDS_PER_REORDERED).filter_map(check).collect();
    println!("{claims} claims were asked in several orders");
    assert_none(faults);
}

#[test]
fn no_answer_about_a_labelled_case_depends_on_earlier_questions() {
    let cases = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../corpus/cases")).unwrap();
    let files = cases.filter_map(|case| std::fs::read_dir(case.unwrap().path()).ok()).flatten();
    // `kernel.ptx` is a source, which has yet to be preprocessed.
    let is_module = |path: &std::path::PathBuf| {
        path.extension().is_some_and(|end| end == "spv" || end == "ptx") && !path.ends_with("kernel.ptx")
    };
    let mut claims = 0;
    let mut faults = Vec::new();
    for path in files.map(|file| file.unwrap().path()).filter(is_module) {
        let bytes = std::fs::read(&path).unwrap();
        let module = Module::parse(&bytes).unwrap();
        for kernel in (0..module.entries().len()).filter_map(|entry| module.kernel(entry).ok()) {
            let (count, found) = order::differences(&kernel);
            claims += count;
            faults.extend(found.first().map(|fault| format!("{}: {fault}", path.display())));
        }
    }
    println!("{claims} claims were asked in several orders");
    assert!(claims > 0, "no case was found");
    assert_none(faults);
}
