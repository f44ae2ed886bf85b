//! A quick, seeded version of `fuzz/run`: damaged copies of the labelled cases must not cause a panic.

#[path = "../../fuzz/exercise.rs"]
mod exercise;

use std::path::Path;
use std::{fs, panic};

use fastrand::Rng;
use rayon::prelude::*;

use crate::project::{case_folder, file_name, list};

const MUTANTS_OF_EACH_FILE: u64 = 12;

#[test]
fn damaged_spirv_never_panics() {
    try_mutants(".spv", exercise::module, |rng, module| {
        let word = 4 * rng.usize(1..module.len() / 4);
        match rng.u8(..4) {
            0 => module[word + rng.usize(..4)] = rng.u8(..),
            1 => module[word..word + 4].copy_from_slice(&rng.choice([0, 1, 1 << 31, u32::MAX]).unwrap().to_le_bytes()),
            // Mostly another id, which leaves the module readable and so reaches the analysis.
            _ => module[word] = module[4 * rng.usize(..module.len() / 4)],
        }
    });
}

#[test]
fn damaged_ptx_never_panics() {
    try_mutants(".ptx", exercise::module, mutate_text);
}

#[test]
fn extreme_constants_in_ptx_never_panic() {
    try_mutants(".opt.ptx", exercise::module, |rng, text| {
        let ends: Vec<usize> =
            (1..text.len()).filter(|&at| text[at - 1].is_ascii_digit() && b";]".contains(&text[at])).collect();
        let start = |end: usize| text[..end].iter().rposition(|byte| !byte.is_ascii_digit()).unwrap() + 1;
        let constants = ends.into_iter().map(|end| start(end)..end).filter(|at| b" [+".contains(&text[at.start - 1]));
        if let Some(constant) = rng.choice(constants.collect::<Vec<_>>()) {
            let extreme = rng.choice([i64::MIN, i64::MAX, i32::MIN.into(), u32::MAX.into()]).unwrap();
            text.splice(constant, extreme.to_string().into_bytes());
        }
    });
}

#[test]
fn damaged_launch_files_never_panic() {
    try_mutants(".toml", exercise::launch, mutate_text);
}

#[test]
fn damaged_embedded_modules_never_panic() {
    try_mutants(".opt.spv", exercise::container, |rng, file| {
        let at = rng.usize(..file.len());
        file[at] = rng.u8(..);
        file.splice(..0, [0; 3]);
    });
}

fn mutate_text(rng: &mut Rng, text: &mut Vec<u8>) {
    let at = rng.usize(..text.len());
    let other = rng.usize(..text.len());
    match rng.u8(..4) {
        0 => text[at] = text[other],
        1 => drop(text.drain(at..text.len().min(at + rng.usize(..40)).min(text.len() - 1).max(at))),
        _ => {
            let digit = text[at..].iter().position(u8::is_ascii_digit).map_or(at, |offset| at + offset);
            let number = rng.choice(["0", "7", "4294967295", "9223372036854775807", "99999999999999999999"]).unwrap();
            text.splice(digit..=digit, number.bytes());
        }
    }
}

/// Mutates each `bug.*` file of the cases whose name has `ending`.
fn try_mutants(ending: &str, exercise: fn(&[u8]) -> usize, mutate: fn(&mut Rng, &mut Vec<u8>)) {
    let mut files: Vec<_> =
        list(&case_folder("")).iter().filter(|path| path.is_dir()).flat_map(|case| list(case)).collect();
    files.retain(|path| file_name(path).starts_with("bug.") && file_name(path).ends_with(ending));
    let outcomes: Vec<_> = (files.par_iter())
        .flat_map_iter(|path| {
            let original = fs::read(path).unwrap();
            (0..MUTANTS_OF_EACH_FILE).map(move |seed| {
                let mut rng = Rng::with_seed(seed + original.len() as u64);
                let mut mutant = original.clone();
                (0..rng.u8(1..4)).for_each(|_| mutate(&mut rng, &mut mutant));
                panic::catch_unwind(|| exercise(&mutant)).map_err(|_| {
                    let name = format!("{}.{seed}.{}", file_name(path.parent().unwrap()), file_name(path));
                    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
                    fs::write(&kept, &mutant).unwrap();
                    kept
                })
            })
        })
        .collect();
    let panics: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
    assert!(panics.is_empty(), "these inputs cause a panic, which `-- --nocapture` shows: {panics:#?}");
    let analysed = outcomes.iter().flatten().filter(|&&kernels| kernels > 0).count();
    assert!(10 * analysed > outcomes.len(), "only {analysed} of {} mutants reached the analysis", outcomes.len());
}
