//! Generates kernels, runs all their invocations, and holds the verdicts against what happened.
//!
//! `KSCAN_PROOF_SEEDS=1000000` runs more of them.

mod idioms;
mod oracle;
mod program;

use kscan_analyzer::eval::{Fill, Slice, Trial, Watch};
use kscan_analyzer::ir::{AccessId, Space};
use kscan_analyzer::launch::{LaunchFile, Setting, Target};
use kscan_analyzer::prove::{Claim, Prover};
use kscan_analyzer::{Kernel, Module};
use kscan_rules::{Level, Options, Rule, Subject, scan_kernel};
use oracle::{Launch, Touched};
use program::{Generator, TILE_BYTES};

const ARGUMENTS: [u32; 16] = [0, 1, 2, 3, 4, 5, 8, 13, 16, 17, 33, 64, 100, 0x7fff_ffff, 0x8000_0000, 0xffff_ffff];

#[derive(Default)]
struct Tally {
    proved: usize,
    met_clauses: usize,
    errors: usize,
}

/// One kernel under one launch.
struct Case<'a> {
    text: &'a str,
    kernel: &'a Kernel,
    launch: Launch,
    sites: &'a [Touched],
}

impl Case<'_> {
    fn touched(&self, access: AccessId) -> Touched {
        let line = self.text[self.kernel.body.accesses[access].site.position as usize..]
            .lines()
            .next()
            .expect("a store's line");
        self.sites[line.rsplit(' ').next().and_then(|site| site.parse::<usize>().ok()).expect("a site")]
    }

    fn strays(&self, access: AccessId, buffer: i64) -> bool {
        let size = if self.kernel.space(access) == Space::Global { buffer } else { TILE_BYTES };
        self.touched(access).span.is_some_and(|(low, high)| low < 0 || high + 4 > size)
    }

    fn launch_file(&self, buffer: i64) -> LaunchFile {
        let Launch { workgroup, groups, arguments: [n, m] } = self.launch;
        let text = format!(
            "[[launch]]\nkernel = 'k'\nworkgroup = [{workgroup}]\ngroups = [{groups}]\nargs = [{{ buffer = {buffer} }}, {n}, {m}]"
        );
        LaunchFile::parse(&text, &|_| unreachable!("no buffer names a file")).expect("a sound launch file")
    }

    fn setting(&self, buffer: i64) -> Setting {
        Setting::of_launch(self.kernel, &Target::default(), &self.launch_file(buffer).launches[0])
            .expect("a launch that fits")
    }

    /// What is proved never faults, and neither does what is conditional in a launch that just meets its clauses.
    fn check_verdicts(&self, prover: &mut Prover, stated_buffer: Option<i64>, tally: &mut Tally) -> Result<(), String> {
        let usual = self.setting(stated_buffer.unwrap_or(0));
        for access in self.kernel.body.accesses.keys() {
            let asked = prover
                .end_of(access)
                .and_then(|end| prover.model.evaluate(end, &usual))
                .map(|end| end.clamp(0, 1 << 40) as i64);
            let (buffer, mut setting) = (stated_buffer.or(asked).unwrap_or(0), usual.clone());
            setting.allocations[0].size = Some(buffer as u64);
            for (claim, faults) in [
                (Claim::InBounds(access), self.strays(access, buffer)),
                (Claim::Aligned(access), self.touched(access).is_misaligned),
            ] {
                let outcome = prover.prove(claim);
                let clauses = prover.clauses(outcome.proof());
                let is_met = outcome.cause().is_none()
                    && clauses.iter().all(|clause| clause.holds(&prover.model, &setting) == Some(true));
                if is_met && faults {
                    return Err(format!(
                        "{claim:?} is {outcome:?}, with a buffer of {buffer} bytes, and did {:?}",
                        self.touched(access)
                    ));
                }
                if is_met && self.touched(access).span.is_some() && claim == Claim::InBounds(access) {
                    *(if clauses.is_empty() { &mut tally.proved } else { &mut tally.met_clauses }) += 1;
                }
            }
        }
        Ok(())
    }

    /// The evaluator sees just the faults that happen.
    fn check_evaluator(&self, setting: &Setting, buffer: i64) -> Result<(), String> {
        self.check_runs(setting, buffer, usize::MAX)?;
        // With no steps for loops, each is fast-forwarded from its third round.
        self.check_runs(setting, buffer, 0)
    }

    fn check_runs(&self, setting: &Setting, buffer: i64, loop_steps: usize) -> Result<(), String> {
        let slice =
            Slice::new(self.kernel, Watch { accesses: self.kernel.body.accesses.keys().collect(), ..Watch::default() });
        let trial = |group| Trial {
            setting,
            group: [group, 0, 0],
            fill: Fill::Unknown,
            steps: usize::MAX,
            loop_steps,
            fast_forwards: true,
            lockstep: 32,
            followed: None,
        };
        let runs: Vec<_> = (0..self.launch.groups.into()).map(|group| slice.run(trial(group))).collect();
        let is_wrong = |&access: &AccessId| match runs.iter().any(|run| run.out_of_bounds.contains_key(&access)) {
            true => !self.strays(access, buffer),
            false => self.strays(access, buffer) && runs.iter().all(|run| run.is_complete),
        };
        self.kernel.body.accesses.keys().find(is_wrong).map_or(Ok(()), |access| {
            Err(format!("the evaluator is wrong about {access}, which did {:?}", self.touched(access)))
        })
    }

    fn check_errors(&self, module: &Module, buffer: i64, tally: &mut Tally) -> Result<(), String> {
        let file = self.launch_file(buffer);
        let report = scan_kernel(
            module,
            0,
            &Options { target: &file.target, launches: &[&file.launches[0]], list_unknown: false },
        )
        .expect("a launch that fits");
        for finding in report.findings.iter().filter(|finding| finding.level == Level::Error) {
            let Subject::Accesses(accesses) = &finding.replay.subject else { continue };
            let happened = |&access: &AccessId| {
                if finding.rule == Rule::OutOfBounds {
                    self.strays(access, buffer)
                } else {
                    self.touched(access).is_misaligned
                }
            };
            if !accesses.iter().all(happened) {
                return Err(format!("`{}` did not happen at {accesses:?}", finding.message));
            }
            tally.errors += 1;
        }
        Ok(())
    }
}

fn check_seed(seed: u64, tally: &mut Tally) -> Result<(), String> {
    let mut generator = Generator { random: fastrand::Rng::with_seed(seed), sites: 0 };
    let (statements, workgroup) =
        (generator.block(seed as u32 % 3, seed as usize % 4), [1, 4, 8, 16, 24][seed as usize % 5]);
    let text = program::to_ptx(&statements, generator.random.bool().then_some(workgroup));
    let module = Module::parse(text.as_bytes()).expect("generated PTX is sound");
    let kernel = module.kernel(0).expect("a generated kernel is complete");
    let of_binary = Setting::of_binary(&kernel, &Target::default());
    let mut prover = Prover::new(&kernel, &of_binary);
    for round in 0..6 {
        let random = &mut generator.random;
        let launch = Launch {
            workgroup,
            groups: random.u32(1..4),
            arguments: [0, 1].map(|_| ARGUMENTS[random.usize(..ARGUMENTS.len())]),
        };
        let Some(sites) = oracle::run(&statements, generator.sites, launch) else { continue };
        let (case, buffer) = (Case { text: &text, kernel: &kernel, launch, sites: &sites }, 4 * random.i64(1..80));
        let mut result = case.check_verdicts(&mut prover, None, tally);
        if round == 0 {
            let setting = case.setting(buffer);
            result = result
                .and_then(|()| {
                    case.check_verdicts(&mut Prover::new(&kernel, &setting), Some(buffer), tally)
                        .map_err(|fault| format!("under its launch, {fault}"))
                })
                .and_then(|()| case.check_evaluator(&setting, buffer))
                .and_then(|()| case.check_errors(&module, buffer, tally));
        }
        result.map_err(|fault| format!("seed {seed}, {launch:?}: {fault}\n{text}"))?;
    }
    Ok(())
}

#[test]
fn proofs_and_clauses_hold_and_errors_happen() {
    let seeds = std::env::var("KSCAN_PROOF_SEEDS").map_or(2_000, |count| count.parse().expect("a number of seeds"));
    let mut tally = Tally::default();
    let mut faults: Vec<String> = (0..seeds).filter_map(|seed| check_seed(seed, &mut tally).err()).collect();
    faults.sort_by_key(String::len);
    assert!(
        faults.is_empty(),
        "{} kernels went wrong. The shortest:\n{}",
        faults.len(),
        faults[..faults.len().min(5)].join("\n")
    );
    let Tally { proved, met_clauses, errors } = tally;
    println!("{proved} proofs, {met_clauses} met clauses and {errors} errors were checked");
    assert!(
        [proved, met_clauses, errors].iter().all(|&count| count as u64 > seeds / 2),
        "too few verdicts were put to the test"
    );
}
