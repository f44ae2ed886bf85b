//! Holds what the analysis says of one kernel under one launch against what the oracle did.

use std::ops::Range;

use kscan_analyzer::eval::{Fill, Slice, Trial, Watch};
use kscan_analyzer::flow::{DataGate, Dependence};
use kscan_analyzer::ir::{AccessId, Space};
use kscan_analyzer::launch::{LaunchFile, Setting};
use kscan_analyzer::prove::{Claim, Prover};
use kscan_analyzer::{Kernel, Module};
use kscan_rules::{Level, Options, Rule, Subject, scan_kernel};

use crate::binary::Binary;
use crate::oracle::{self, Launch, Run, Touched};
use crate::program::{Platform, Program, TILE_BYTES};

/// No buffer is made larger, whatever a clause asks for.
const MAX_BUFFER: i128 = 1 << 40;

/// What was put to the test.
#[derive(Debug, Default)]
pub struct Tally {
    pub proved: u64,
    pub met_clauses: u64,
    pub errors: u64,
    pub subscripts: u64,
    pub faults_in_calls: u64,
}

pub struct Case<'a> {
    pub program: &'a Program,
    pub binary: &'a Binary,
    pub kernel: &'a Kernel,
    pub launch: Launch,
    /// The size of each buffer, where the launch states it.
    pub buffer: i64,
}

impl Touched {
    /// Whether some of these bytes of the access were outside its object.
    fn strays(&self, bytes: Range<u32>, buffer: i64) -> bool {
        let size = if self.is_shared { TILE_BYTES } else { buffer };
        let is_outside = |(low, high)| low + i64::from(bytes.start) < 0 || high + i64::from(bytes.end) > size;
        !bytes.is_empty() && self.span.is_some_and(is_outside)
    }
}

/// Whether a claim is proved, or conditional on clauses that every part of a launch meets.
fn is_vouched_for(prover: &mut Prover, claim: Claim, parts: &[Setting]) -> bool {
    let outcome = prover.prove(claim);
    let clauses = prover.clauses(outcome.proof());
    outcome.cause().is_none()
        && clauses.iter().all(|clause| parts.iter().all(|part| clause.holds(&prover.model, part) == Some(true)))
}

impl Case<'_> {
    /// The checks that need no more than the binary's prover.
    pub fn check_default(&self, prover: &mut Prover, run: &Run, tally: &mut Tally) -> Result<(), String> {
        let parts = self.setting(true).parts();
        self.check_verdicts(prover, &parts, run, true, tally)?;
        self.check_nothing_vanishes(prover, &parts, run, tally)
    }

    /// The checks under a launch file.
    pub fn check_stated(&self, module: &Module, run: &Run, tally: &mut Tally) -> Result<(), String> {
        let parts = self.setting(true).parts();
        for part in &parts {
            let groups = part.group_ids(0).expect("a stated grid");
            let own = match parts.len() {
                1 => None,
                _ => oracle::run(self.program, self.launch, groups.start as u32..groups.end as u32),
            };
            let Some(run) = own.as_ref().or(Some(run).filter(|_| parts.len() == 1)) else { continue };
            self.check_verdicts(&mut Prover::new(self.kernel, part), std::slice::from_ref(part), run, false, tally)?;
        }
        if self.program.platform == Platform::OpenCl && !self.program.requires_workgroup {
            self.check_verdicts(&mut Prover::new(self.kernel, &self.setting(false)), &parts, run, false, tally)
                .map_err(|fault| format!("with the workgroup left to the driver, {fault}"))?;
        }
        // A witness takes buffers as separate, one order of the invocations, and remainders as most devices give them.
        if run.may_race || !self.launch.has_signed_remainders {
            return Ok(());
        }
        self.check_evaluator(&parts, run, usize::MAX)?;
        // With no steps for loops, each is fast-forwarded from its third round.
        self.check_evaluator(&parts, run, 0)?;
        self.check_errors(module, run, tally)
    }

    fn site(&self, access: AccessId) -> Option<usize> {
        self.binary.site_at(self.kernel.body.accesses[access].site.position)
    }

    /// The generated accesses, with what they did.
    fn touched(&self, run: &Run) -> Vec<(AccessId, Touched)> {
        self.kernel.body.accesses.keys().filter_map(|access| Some((access, run.direct[self.site(access)?]))).collect()
    }

    /// Of a load, only the bytes that are used count.
    fn strays(&self, access: AccessId, touched: Touched, buffer: i64) -> bool {
        let used = self.kernel.used_bytes(access).filter(|_| !touched.is_store);
        touched.strays(used.unwrap_or(0..4), buffer)
    }

    /// Whether the binary keeps the arrays in a struct apart.
    fn has_subscripts(&self) -> bool {
        self.program.platform != Platform::Cuda
    }

    fn launch_file(&self, states_workgroup: bool) -> LaunchFile {
        let Launch { groups, shortfall, global_offset, arguments: [n, m], .. } = self.launch;
        let workgroup = self.program.workgroup;
        let buffer = format!("buffer = {}", self.buffer);
        let args = format!("args = [{{ {buffer} }}, {{ {buffer} }}, {{ {buffer} }}, {n}, {m}]");
        let mut text = format!("[target]\nnon_uniform = {}\n", shortfall > 0);
        if self.program.platform != Platform::Cuda {
            text += &format!("subgroup = {}\n", self.program.subgroup);
        }
        text += "[[launch]]\nkernel = 'k'\n";
        if states_workgroup {
            text += &format!("workgroup = [{workgroup}]\n");
        }
        text += &match self.program.platform {
            Platform::Cuda => format!("groups = [{groups}]\n{args}"),
            Platform::OpenCl => {
                format!("global = [{}]\nglobal_offset = [{global_offset}]\n{args}", groups * workgroup - shortfall)
            }
            Platform::Vulkan => {
                let bindings = [0, 1, 2].map(|binding| format!("{{ binding = {binding}, {buffer} }}")).join(", ");
                format!("groups = [{groups}]\npush = [{n}, {m}]\nbindings = [{bindings}]")
            }
        };
        LaunchFile::parse(&text, &|_| unreachable!("no buffer names a file")).expect("a sound launch file")
    }

    fn setting(&self, states_workgroup: bool) -> Setting {
        let file = self.launch_file(states_workgroup);
        let setting = Setting::of_launch(self.kernel, &file.target, &file.launches[0]).expect("a launch that fits");
        Setting { has_separate_buffers: !self.launch.is_aliased, ..setting }
    }

    /// What is proved never faults, and neither does what is conditional in a launch that meets its clauses. With
    /// `fits_buffers`, the buffers are just as large as each access asks.
    fn check_verdicts(
        &self,
        prover: &mut Prover,
        parts: &[Setting],
        run: &Run,
        fits_buffers: bool,
        tally: &mut Tally,
    ) -> Result<(), String> {
        let mut parts = parts.to_vec();
        for (access, touched) in self.touched(run).into_iter().filter(|(_, touched)| touched.span.is_some()) {
            let mut buffer = self.buffer;
            if fits_buffers {
                let end = prover.end_of(access).and_then(|end| prover.model.evaluate(end, &parts[0]));
                buffer = end.map_or(buffer, |end| end.clamp(0, MAX_BUFFER) as i64);
                let allocations = parts.iter_mut().flat_map(|part| &mut part.allocations);
                allocations.for_each(|allocation| allocation.size = Some(buffer as u64));
            }
            for (claim, faults) in [
                (Claim::InBounds(access), self.strays(access, touched, buffer)),
                (Claim::Aligned(access), touched.is_misaligned),
                (Claim::InArrays(access), touched.leaves_array && self.has_subscripts()),
            ] {
                if !is_vouched_for(prover, claim, &parts) {
                    continue;
                }
                let outcome = prover.prove(claim);
                if faults {
                    let site = self.site(access);
                    return Err(format!(
                        "{claim:?} at {site:?} is {outcome:?} with {buffer} bytes, and did {touched:?}"
                    ));
                }
                let subscripts = self.kernel.body.list(self.kernel.body.accesses[access].subscripts);
                match claim {
                    Claim::InBounds(_) if outcome.is_proved() => tally.proved += 1,
                    Claim::InBounds(_) => tally.met_clauses += 1,
                    Claim::InArrays(_) if !subscripts.is_empty() => tally.subscripts += 1,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// A store that went outside leaves a verdict open: its own, or that of a call which is not followed.
    fn check_nothing_vanishes(
        &self,
        prover: &mut Prover,
        parts: &[Setting],
        run: &Run,
        tally: &mut Tally,
    ) -> Result<(), String> {
        let accesses = &self.kernel.body.accesses;
        for (sites, is_in_call) in [(&run.direct, false), (&run.indirect, true)] {
            let is_faulty = |(_, touched): &(usize, &Touched)| touched.is_store && touched.strays(0..4, self.buffer);
            for (site, touched) in sites.iter().enumerate().filter(is_faulty) {
                let space = if touched.is_shared { Space::Workgroup } else { Space::Global };
                let answers_for_it = |&access: &AccessId| match accesses[access].unfollowed {
                    Some(_) => is_in_call && self.kernel.space(access) == space,
                    None => self.site(access) == Some(site),
                };
                if accesses.keys().filter(answers_for_it).all(|id| is_vouched_for(prover, Claim::InBounds(id), parts)) {
                    return Err(format!("no verdict is left open for site {site}, which did {touched:?}"));
                }
                tally.faults_in_calls += u64::from(is_in_call);
            }
        }
        Ok(())
    }

    /// The evaluator sees just the faults that happen.
    fn check_evaluator(&self, parts: &[Setting], run: &Run, loop_steps: usize) -> Result<(), String> {
        let slice =
            Slice::new(self.kernel, Watch { accesses: self.kernel.body.accesses.keys().collect(), ..Watch::default() });
        let trial = |setting, group| Trial {
            setting,
            group: [group, 0, 0],
            fill: Fill::Unknown,
            steps: usize::MAX,
            loop_steps,
            fast_forwards: true,
            lockstep: 32,
            followed: None,
        };
        let mut runs = Vec::new();
        for part in parts {
            runs.extend(part.group_ids(0).expect("a stated grid").map(|group| slice.run(trial(part, group))));
        }
        for (access, touched) in self.touched(run) {
            let strays = self.strays(access, touched, self.buffer);
            let is_wrong = match runs.iter().any(|run| run.out_of_bounds.contains_key(&access)) {
                true => !strays && !touched.leaves_array,
                false => strays && runs.iter().all(|run| run.is_complete),
            };
            if is_wrong {
                return Err(format!(
                    "the evaluator is wrong about site {:?}, which did {touched:?}",
                    self.site(access)
                ));
            }
        }
        Ok(())
    }

    fn check_errors(&self, module: &Module, run: &Run, tally: &mut Tally) -> Result<(), String> {
        let file = self.launch_file(true);
        let options = Options { target: &file.target, launches: &[&file.launches[0]], list_unknown: false };
        let report = scan_kernel(module, 0, &options).expect("a launch that fits");
        for finding in report.findings.iter().filter(|finding| finding.level == Level::Error) {
            let Subject::Accesses(accesses) = &finding.replay.subject else { continue };
            // What faults whenever a flag in memory lets it run is an error, though these buffers may keep it off.
            // The other accesses of a finding do not set its level, so any test of data may stand before them.
            let may_be_kept_off = |&access: &AccessId| {
                let gates = Dependence::data_gates(self.kernel, &finding.replay.setting, access);
                gates.iter().any(|&gate| gate == DataGate::Switch || access != accesses[0])
            };
            let happened = |&access: &AccessId| {
                let touched = self.site(access).map_or(Touched::default(), |site| run.direct[site]);
                match finding.rule {
                    Rule::OutOfBounds => self.strays(access, touched, self.buffer) || touched.leaves_array,
                    _ => touched.is_misaligned,
                }
            };
            if !accesses.iter().all(|access| happened(access) || may_be_kept_off(access)) {
                let sites: Vec<_> = accesses.iter().map(|&access| self.site(access)).collect();
                return Err(format!("`{}` did not happen at {sites:?}", finding.message));
            }
            tally.errors += 1;
        }
        Ok(())
    }
}
