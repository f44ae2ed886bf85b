//! Looks for witnesses, by running the kernel on well-chosen values.

use std::rc::Rc;

use cranelift_entity::EntityRef;
use kscan_analyzer::eval::{Fill, Followed, Run, STEPS_TO_START, Slice, Trial};
use kscan_analyzer::flow::{Causes, Dependence};
use kscan_analyzer::ir::{AccessId, BlockId, Builtin, Op, Value};
use kscan_analyzer::kernel::Platform;
use kscan_analyzer::launch::Setting;

use crate::scan::Scan;

/// For integer arguments: large enough that guards pass and loops go round, and a multiple of any tile.
pub const AMPLE: u64 = 2048;
/// The steps for all the workgroups of a stated launch.
const LAUNCH_STEPS: usize = 4_000_000;
/// How many other values are tried to get past the branches that hide a place.
const MAX_STEERING_RUNS: usize = 24;

/// How long a run may take.
#[derive(Clone, Copy)]
pub struct Effort {
    steps: usize,
    loop_steps: usize,
    fast_forwards: bool,
}

impl Effort {
    /// For the run that every kernel gets.
    pub const GLANCE: Self = Self { steps: 40_000, loop_steps: 1_500, fast_forwards: false };
    /// For a kernel in which something is suspected.
    pub const THOROUGH: Self = Self { steps: 400_000, loop_steps: 40_000, fast_forwards: false };
    const LAUNCH: Self = Self { steps: LAUNCH_STEPS, loop_steps: LAUNCH_STEPS / 4, fast_forwards: true };
}

/// A run, and what it ran on.
pub struct Observation {
    pub setting: Rc<Setting>,
    pub group: [u64; 3],
    pub fill: Fill,
    pub followed: Option<Followed>,
    pub run: Run,
}

/// What to run on.
#[derive(Clone)]
pub struct Plan {
    pub setting: Rc<Setting>,
    pub group: [u64; 3],
    pub fill: Fill,
    pub effort: Effort,
    pub followed: Option<Followed>,
}

impl Plan {
    /// The first workgroup, with nothing made up: what `setting` leaves open is unknown.
    pub fn exactly(setting: Setting, effort: Effort) -> Self {
        Self { setting: Rc::new(setting), group: [0; 3], fill: Fill::Unknown, effort, followed: None }
    }
}

impl Observation {
    /// The plan that gives this run again.
    pub fn plan(&self, effort: Effort) -> Plan {
        Plan {
            setting: Rc::clone(&self.setting),
            group: self.group,
            fill: self.fill,
            effort,
            followed: self.followed.clone(),
        }
    }

    /// The same, with another workgroup size.
    pub fn plan_at_size(&self, size: [u32; 3], effort: Effort) -> Plan {
        Plan { setting: Rc::new(Setting { workgroup: Some(size), ..(*self.setting).clone() }), ..self.plan(effort) }
    }
}

impl Scan<'_> {
    /// The first workgroup, with `integer` for each argument that is not stated.
    pub fn plan(&self, integer: u64, effort: Effort) -> Plan {
        self.plan_from(&self.usual, integer, effort)
    }

    /// The same, for a setting other than the usual one.
    pub fn plan_from(&self, setting: &Setting, integer: u64, effort: Effort) -> Plan {
        Plan {
            setting: Rc::new(setting.with_arguments(self.kernel, integer)),
            group: [0; 3],
            fill: Fill::Word(0),
            effort,
            followed: None,
        }
    }

    pub fn observe(&self, slice: &Slice, plan: &Plan) -> Observation {
        let run = slice.run(self.trial(plan));
        let Plan { setting, group, fill, followed, .. } = plan.clone();
        Observation { setting, group, fill, followed, run }
    }

    /// Runs the stated workgroups in turn on the same buffers, with nothing made up, until an access strays.
    pub fn observe_in_turn(&self, slice: &Slice) -> Option<Observation> {
        let effort = if self.stated.groups.is_some() { Effort::LAUNCH } else { Effort::GLANCE };
        let plan = Plan::exactly(self.stated.clone(), effort);
        let ids = |axis| self.stated.group_ids(axis).unwrap_or(0..1);
        if (0..3).any(|axis| ids(axis).is_empty()) {
            return None;
        }
        let groups = ids(2).flat_map(|z| ids(1).flat_map(move |y| ids(0).map(move |x| [x, y, z])));
        let (group, run) = slice.run_in_turn(self.trial(&plan), groups)?;
        Some(Observation { setting: plan.setting, group, fill: plan.fill, followed: None, run })
    }

    fn trial<'p>(&self, plan: &'p Plan) -> Trial<'p> {
        Trial {
            setting: &plan.setting,
            group: plan.group,
            fill: plan.fill,
            steps: plan.effort.steps,
            loop_steps: plan.effort.loop_steps,
            fast_forwards: plan.effort.fast_forwards,
            lockstep: self.lockstep(&plan.setting),
            followed: plan.followed.as_ref(),
        }
    }

    /// Devices run as few as eight invocations together, so only a kernel that knows its subgroups can count on more.
    fn lockstep(&self, setting: &Setting) -> u32 {
        let subgroup = setting.subgroup.unwrap_or(1);
        let invocations = setting.invocations().unwrap_or(1);
        let is_aware = || {
            self.kernel.uses_builtin(|builtin| {
                matches!(
                    builtin,
                    Builtin::LaneId | Builtin::SubgroupId | Builtin::SubgroupSize | Builtin::ActualSubgroupSize
                )
            })
        };
        let is_known = self.stated.subgroup.is_some() || self.kernel.interface.platform == Platform::Cuda;
        if invocations > subgroup.into() || is_known || is_aware() { subgroup } else { 8 }
    }

    /// Runs the first workgroup or, where the grid is stated, as many as there are steps for, the likeliest first.
    /// Stops once `is_done` accepts a run.
    pub fn survey(&self, slice: &Slice, plan: &Plan, is_done: impl FnMut(&Run) -> bool) -> Vec<Observation> {
        self.survey_grid(self.stated, slice, plan, is_done)
    }

    /// The same, over the grid of `launch`.
    pub fn survey_grid(
        &self,
        launch: &Setting,
        slice: &Slice,
        plan: &Plan,
        mut is_done: impl FnMut(&Run) -> bool,
    ) -> Vec<Observation> {
        let [Some(x), Some(y), Some(z)] = [0, 1, 2].map(|axis| launch.group_ids(axis)) else {
            return vec![self.observe(slice, plan)];
        };
        let ids = [x, y, z];
        let grid = ids.each_ref().map(|ids| ids.end - ids.start);
        let mut seen = Vec::<Observation>::new();
        let mut steps = 0;
        let mut groups = Groups::new(grid);
        while let Some(group) = groups.next(seen.last()).filter(|_| steps < LAUNCH_STEPS) {
            let group = [0, 1, 2].map(|axis| group[axis] + ids[axis].start);
            let observation = self.observe(slice, &Plan { group, effort: Effort::LAUNCH, ..plan.clone() });
            steps += observation.run.steps + STEPS_TO_START;
            let is_last = is_done(&observation.run);
            // Most workgroups show nothing that the one before did not.
            if seen.len() > 1 && seen.last().is_some_and(|last| !last.run.has_fault()) {
                seen.pop();
            }
            seen.push(observation);
            if is_last || seen.len() > 64 {
                break;
            }
        }
        seen
    }

    /// Empty buffers send many kernels straight to their end. If they kept `seen` from a barrier: a run on other data.
    pub fn second_look(&self, slice: &Slice, seen: &Observation, effort: Effort) -> Option<Observation> {
        let kernel = self.kernel;
        let tests = self.turned_away(&seen.run, kernel.barriers().map(|(_, block)| block));
        let is_for_data =
            seen.fill != Fill::Rising && Dependence::of_data(kernel, self.stated, tests).causes.contains(Causes::DATA);
        is_for_data.then(|| self.observe(slice, &Plan { fill: Fill::Rising, ..seen.plan(effort) }))
    }

    /// The conditions that kept all of a run from some of `blocks`.
    pub fn turned_away(&self, run: &Run, blocks: impl Iterator<Item = BlockId>) -> Vec<Value> {
        let cfg = &self.kernel.cfg;
        let body = &self.kernel.body;
        let mut is_on_the_way = vec![false; body.blocks.len()];
        for block in blocks.filter(|_| !run.one_sided.is_empty()) {
            let mut dominators = std::iter::successors(Some(block), |&block| cfg.dominator(block));
            dominators.any(|block| std::mem::replace(&mut is_on_the_way[block.index()], true));
        }
        let hides = |&&(branch, never): &&(BlockId, BlockId)| {
            is_on_the_way[never.index()] && cfg.predecessors(never).iter().all(|&from| from == branch || from >= never)
        };
        run.one_sided.iter().filter(hides).filter_map(|&(branch, _)| body.blocks[branch].exit.condition()).collect()
    }

    /// Whether a fault that `seen` has is also there in every other shape that the kernel may be launched in.
    pub fn in_every_shape(&self, slice: &Slice, seen: &Observation, has_fault: impl Fn(&Run) -> bool) -> bool {
        let mut others = self.shapes.sizes.iter().skip(1);
        others.all(|&size| has_fault(&self.observe(slice, &seen.plan_at_size(size, Effort::THOROUGH)).run))
    }

    /// Changes the arguments that keep the run from `access`, one at a time, for as long as that gets closer.
    pub fn steer(&self, slice: &Slice, mut best: Observation, access: AccessId) -> Observation {
        let kernel = self.kernel;
        let body = &self.kernel.body;
        let block = body.accesses[access].block;
        let deciders = kernel.control().all_deciders([block]);
        let is_there = |run: &Run| run.reached.contains_key(&access) || run.misaligned.contains_key(&access);
        // The last branch on the way there that turned everyone away, or that could not be decided.
        let obstacle = |run: &Run| {
            let turned_away = run
                .one_sided
                .iter()
                .filter(|&&(_, never)| never == block || kernel.cfg.dominates(never, block))
                .map(|&(branch, _)| branch);
            turned_away.filter(|branch| deciders.contains(branch)).max().or(run
                .one_sided
                .iter()
                .map(|&(branch, _)| branch)
                .filter(|branch| deciders.contains(branch))
                .max())
        };
        let mut runs = 0;
        while let Some(branch) = obstacle(&best.run).filter(|_| !is_there(&best.run)) {
            let depends = Dependence::of(kernel, self.stated, body.blocks[branch].exit.condition());
            let inputs = depends
                .inputs
                .into_iter()
                .filter(|&input| matches!(body.op(input), Op::Input(..)) && self.stated.leaf(kernel, input).is_none());
            let constants: Vec<u64> =
                body.blocks[branch].exit.condition().map(|test| compared_constants(self, test)).unwrap_or_default();
            let changes = inputs.flat_map(|input| {
                constants.iter().copied().chain([0, 1, 64 * AMPLE]).map(move |bits| (Some(input), bits))
            });
            let changes = depends
                .is_loaded
                .then_some([(None, 0x4700_0000), (None, 1), (None, 0xc700_0000)])
                .into_iter()
                .flatten()
                .chain(changes);
            let better = changes.take(MAX_STEERING_RUNS.saturating_sub(runs)).find_map(|(input, bits)| {
                runs += 1;
                let mut plan = best.plan(Effort::GLANCE);
                match input {
                    Some(input) => Rc::make_mut(&mut plan.setting).set_input(kernel, input, bits),
                    None => plan.fill = Fill::Word(bits as u32),
                }
                Some(self.observe(slice, &plan))
                    .filter(|seen| is_there(&seen.run) || obstacle(&seen.run) > Some(branch))
            });
            let Some(better) = better else { break };
            best = better;
        }
        best
    }
}

/// The constants that a test compares with, and their neighbours.
fn compared_constants(scan: &Scan, test: Value) -> Vec<u64> {
    let body = &scan.kernel.body;
    let operands = body.operands(test).into_iter().flat_map(|operand| {
        if body.width(operand) == 1 { body.operands(operand) } else { [operand].into_iter().collect() }
    });
    operands
        .filter_map(|operand| body.constant(operand))
        .filter(|&bits| bits > 1)
        .flat_map(|bits| [bits, bits.wrapping_add(1)])
        .collect()
}

/// The order in which the workgroups of a grid are run: its corners, then a search for the last that a guard lets
/// through, then all from the last down.
struct Groups {
    grid: [u64; 3],
    corners: Vec<[u64; 3]>,
    /// The axis that is being searched, the last group on it that is known to get through, and the first known not to.
    bisecting: Option<(usize, u64, u64)>,
    /// How many accesses the first workgroup reaches.
    fully_reached: usize,
    last_through: [u64; 3],
    remaining: u128,
}

impl Groups {
    fn new(grid: [u64; 3]) -> Self {
        let mut corners: Vec<[u64; 3]> =
            (0..8).rev().map(|bits| std::array::from_fn(|axis| (bits >> axis & 1) * (grid[axis] - 1))).collect();
        corners.sort_unstable_by(|a, b| b.cmp(a));
        corners.dedup();
        let remaining = grid.into_iter().fold(1_u128, |product, side| product.saturating_mul(side.into()));
        Self {
            grid,
            remaining: if remaining == corners.len() as u128 { 0 } else { remaining },
            corners,
            bisecting: None,
            fully_reached: 0,
            last_through: [0; 3],
        }
    }

    fn next(&mut self, previous: Option<&Observation>) -> Option<[u64; 3]> {
        let reached = previous.map_or(0, |seen| seen.run.reached.len());
        if previous.is_some_and(|seen| seen.group == [0; 3]) {
            self.fully_reached = reached;
        }
        if let Some(corner) = self.corners.pop() {
            self.bisecting = (self.remaining > 256).then_some((0, 0, self.grid[0]));
            return Some(corner);
        }
        while let Some((axis, through, stopped)) = &mut self.bisecting {
            if let Some(tried) = previous
                .map(|seen| seen.group[*axis])
                .filter(|&tried| tried == through.midpoint(*stopped) && tried > *through)
            {
                *(if reached >= self.fully_reached { &mut *through } else { &mut *stopped }) = tried;
            }
            self.last_through[*axis] = through.midpoint(*stopped);
            if *through + 1 < *stopped {
                return Some(self.last_through);
            }
            self.bisecting = self.grid.get(*axis + 1).map(|&side| (*axis + 1, 0, side));
        }
        self.remaining = self.remaining.checked_sub(1)?;
        let [x, y, _] = self.grid.map(u128::from);
        Some([self.remaining % x, self.remaining / x % y, self.remaining / x / y].map(|id| id as u64))
    }
}
