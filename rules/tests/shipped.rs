//! Holds the verdicts on shipped kernels against runs of them, in made-up launches with the least memory that will do.

#[path = "proofs/order.rs"]
mod order;

use fastrand::Rng;
use kscan_analyzer::contract::size_clause;
use kscan_analyzer::eval::{Fill, Slice, Trial, Watch};
use kscan_analyzer::ir::AccessId;
use kscan_analyzer::launch::{Setting, Target};
use kscan_analyzer::model::Model;
use kscan_analyzer::prove::{Claim, Clause, Prover};
use kscan_analyzer::{Kernel, Module};
use rustc_hash::FxHashMap;

const LAUNCHES: usize = 4;
const ARGUMENTS: [u64; 12] = [1, 2, 3, 4, 7, 8, 16, 32, 64, 100, 256, 1000];

fn made_up_launch(kernel: &Kernel, of_binary: &Setting, random: &mut Rng) -> Setting {
    let most = kernel.interface.max_invocations.unwrap_or(64);
    let size = if most.is_multiple_of(32) && random.bool() { [32, most / 32, 1] } else { [most, 1, 1] };
    let mut setting = of_binary.with_workgroup(kernel, size);
    setting.groups = Some([random.u64(1..6), random.u64(1..4), random.u64(1..3)]);
    for &input in kernel.inputs() {
        if kernel.origin(input).is_none() && kernel.body.width(input) >= 32 && random.bool() {
            setting.set_input(kernel, input, ARGUMENTS[random.usize(..ARGUMENTS.len())]);
        }
    }
    setting.with_arguments(kernel, ARGUMENTS[random.usize(5..ARGUMENTS.len())])
}

/// Gives each buffer the size that the clauses ask for.
fn fit_buffers(model: &mut Model, decided: &[(AccessId, Vec<Clause>)], setting: &mut Setting) {
    let mut sizes = FxHashMap::<_, u64>::default();
    for clause in decided.iter().flat_map(|(_, clauses)| clauses) {
        let Some((object, least)) = size_clause(model, clause.condition) else { continue };
        let least = model.evaluate(least, setting).and_then(|least| u32::try_from(least).ok()).unwrap_or(0);
        let size = sizes.entry(object).or_default();
        *size = (*size).max(least.into());
    }
    sizes.into_iter().for_each(|(object, size)| setting.set_size(model.kernel, object, size));
}

/// How many runs of accesses were checked, and those that went outside though their clauses held.
fn check(kernel: &Kernel, random: &mut Rng) -> (usize, Vec<String>) {
    let of_binary = Setting::of_binary(kernel, &Target::default());
    let mut prover = Prover::new(kernel, &of_binary);
    let clauses_of = |access| {
        let bounds = prover.prove(Claim::InBounds(access));
        bounds.cause().is_none().then(|| (access, prover.clauses(bounds.proof())))
    };
    let decided: Vec<_> = kernel.body.accesses.keys().filter_map(clauses_of).collect();
    let accesses = decided.iter().map(|&(access, _)| access).collect();
    let slice = Slice::new(kernel, Watch { accesses, ..Watch::default() });
    let mut checked = 0;
    let mut faults = Vec::new();
    for fill in [Fill::Word(0), Fill::Varied, Fill::Rising].into_iter().cycle().take(LAUNCHES) {
        let mut setting = made_up_launch(kernel, &of_binary, random);
        fit_buffers(&mut prover.model, &decided, &mut setting);
        let group = setting.groups.expect("a made-up launch has a grid").map(|side| side - 1);
        let trial = Trial {
            setting: &setting,
            group,
            fill,
            steps: 200_000,
            loop_steps: 20_000,
            fast_forwards: false,
            lockstep: 32,
            followed: None,
        };
        let run = slice.run(trial);
        for (access, clauses) in decided.iter().filter(|(access, _)| run.reached.contains_key(access)) {
            if clauses.iter().all(|clause| clause.holds(&prover.model, &setting) == Some(true)) {
                let fault = run.out_of_bounds.get(access).filter(|sample| sample.subscript.is_none());
                faults.extend(fault.map(|sample| format!("{access} in group {group:?}: {sample:?}")));
                checked += 1;
            }
        }
    }
    (checked, faults)
}

/// Sums what `check` counts over the kernels in `KSCAN_MODULES`, and fails if it finds a fault in any.
fn check_folder(counted: &str, mut check: impl FnMut(&Kernel) -> (usize, Vec<String>)) {
    let folder = std::env::var("KSCAN_MODULES").expect("KSCAN_MODULES names a folder");
    let mut paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let mut checked = 0;
    let mut wrong = 0;
    let mut faults = Vec::new();
    for path in paths {
        let bytes = std::fs::read(&path).unwrap();
        let module = Module::parse(&bytes).unwrap();
        for (index, entry) in module.entries().iter().enumerate() {
            let (count, found) = check(&module.kernel(index).expect("a complete kernel"));
            checked += count;
            wrong += found.len();
            faults.extend(found.first().map(|fault| format!("{} {}: {fault}", path.display(), entry.name)));
        }
    }
    println!("{checked} {counted} were checked, and {wrong} went wrong");
    assert!(checked > 0 && faults.is_empty(), "{} kernels went wrong:\n{}", faults.len(), faults.join("\n"));
}

#[test]
#[ignore = "needs a folder of modules in KSCAN_MODULES"]
fn no_run_of_a_shipped_kernel_contradicts_a_verdict() {
    let mut random = Rng::with_seed(1);
    check_folder("runs of accesses", |kernel| check(kernel, &mut random));
}

#[test]
#[ignore = "needs a folder of modules in KSCAN_MODULES"]
fn no_answer_about_a_shipped_kernel_depends_on_earlier_questions() {
    check_folder("claims", order::differences);
}
