//! How sure it is that a race in a run on made-up values is one in real launches too.

use kscan_analyzer::eval::{Fill, Followed, Race, Sample, Slice, Watch};
use kscan_analyzer::flow::{Causes, Dependence, follows_wait};
use kscan_analyzer::ir::{AccessId, BarrierKind, BinaryOp, Body, Op, Scope, Value};

use crate::Level;
use crate::scan::Scan;
use crate::search::{Effort, Observation, Plan};
use crate::shapes::Basis;

/// The least length at which two invocations have something to do.
const FEWEST: u64 = 2;
/// A loop that was written to go round may be taken to reach this iteration.
const EARLY: u64 = 2;
/// How many instructions may lie between a load and the test of its value.
const MAX_TEST_DEPTH: u32 = 4;

pub fn level(scan: &Scan, slice: &Slice, pair: [AccessId; 2], race: &Race, seen: &Observation) -> Option<Level> {
    if pair.into_iter().any(|access| follows_wait(scan.kernel, access)) {
        return None;
    }
    let mut causes = pair.into_iter().fold(Causes::empty(), |causes, access| {
        causes | Dependence::of_access(scan.kernel, scan.stated, access, &[]).causes
    });
    // Loaded indices may all differ, unless there are more invocations than places for them.
    let places = race.samples[1].end.map(|end| end as u64 / race.samples[1].width.max(1));
    if causes.intersects(Causes::ANY_DATA) {
        let is_crowded = places.is_some_and(|places| places < race.participants.into());
        let races_on_any_data = pair.iter().all(|&access| is_unconditional_on_data(scan, access))
            && (is_crowded || reads_table_being_filled(scan, slice, pair, seen));
        causes = if races_on_any_data || is_only_picked(scan, pair) {
            causes.difference(Causes::DATA) | Causes::CLAMPED_DATA
        } else {
            causes | Causes::DATA
        };
    }
    let is_only_reached = causes.contains(Causes::ARGUMENT) && races_at_any_length(scan, slice, pair, race, seen);
    causes.set(Causes::ARGUMENT, causes.contains(Causes::ARGUMENT) && !is_only_reached);
    // Which invocations there are is the launch's choice even where no index depends on them.
    if scan.stated.workgroup.is_none() {
        causes |= Causes::WORKGROUP_SIZE;
    }
    // A guessed size counts only together with the other usual ones, and never with guessed constants.
    let level = match scan.shapes.basis {
        Basis::Guessed if race.is_lockstep || is_only_reached || !super::any_size::suit_usual_sizes(scan, pair) => {
            return None;
        }
        Basis::Guessed if !causes.contains(Causes::SUBGROUP_SIZE) => {
            scan.level(causes - Causes::WORKGROUP_SIZE - sizing_constants(scan, pair))?.min(Level::Warning)
        }
        _ => scan.level(causes)?,
    };
    let picked = pair.into_iter().filter(|&access| picks_by_data(scan, access)).count();
    if picked >= 2 && !is_tally(scan, pair) || may_be_ordered(scan, pair, seen) {
        return None;
    }
    match pair.into_iter().zip(&race.samples).find(|&(access, sample)| is_dropped(scan, access, sample, seen)) {
        Some((read, _)) if scan.is_only_selected(read) => None,
        // Another invocation in the race may keep its value.
        dropped if dropped.is_some() || is_only_reached || picked > 0 => Some(level.min(Level::Warning)),
        _ => Some(level),
    }
}

/// [`Causes::SPEC`], if the only constants that place two accesses are those that give the workgroup its size.
fn sizing_constants(scan: &Scan, pair: [AccessId; 2]) -> Causes {
    let body = &scan.kernel.body;
    let sizing = scan.open_specs(body.required_size.as_ref().map_or(&[], |sides| sides));
    let placing = scan.open_specs(&pair.map(|access| body.accesses[access].address));
    if placing.iter().all(|spec| sizing.contains(spec)) { Causes::SPEC } else { Causes::empty() }
}

/// Whether ids and counters alone place both accesses, and data only picks who makes them, whatever their ids.
fn is_only_picked(scan: &Scan, pair: [AccessId; 2]) -> bool {
    let kernel = scan.kernel;
    let body = &scan.kernel.body;
    let tests = Dependence::tests_before_any(kernel, pair.map(|access| body.accesses[access].block));
    let limiting = tests.into_iter().filter(|&test| !compares_values(body, test));
    let addresses = pair.map(|access| body.accesses[access].address);
    !Dependence::of(kernel, scan.stated, limiting.chain(addresses)).causes.intersects(Causes::ANY_DATA)
}

/// Whether one of two accesses stores a sum of what the other reads, as `count += 1` does. That is meant for several
/// invocations, unless it takes two equal values, which may be a search for the one that holds a maximum.
fn is_tally(scan: &Scan, pair: [AccessId; 2]) -> bool {
    let body = &scan.kernel.body;
    let is_of_pair = |access| pair.contains(&body.access_at(access));
    let is_read = |value| matches!(body.op(value), Op::Read(access, _) if is_of_pair(access));
    let stores_sum = |op| match op {
        Op::Write(access, _, stored) if is_of_pair(access) => {
            matches!(body.op(stored), Op::Binary(BinaryOp::Add | BinaryOp::FAdd, a, b) if is_read(a) || is_read(b))
        }
        _ => false,
    };
    let is_match = |test| match body.op(test) {
        Op::Binary(BinaryOp::Eq | BinaryOp::Ne | BinaryOp::FEq, a, b) => {
            [a, b].iter().all(|&side| body.insts[side].scope == Scope::Block)
        }
        _ => false,
    };
    body.insts.values().any(|inst| stores_sum(inst.op))
        && is_only_picked(scan, pair)
        && !parting_tests(scan, pair[0]).into_iter().any(is_match)
}

/// Whether a test is one of floats or of loaded integers, and so holds no id or counter against anything.
pub fn compares_values(body: &Body, test: Value) -> bool {
    fn is_value(body: &Body, value: Value, depth: u32) -> bool {
        match body.op(value) {
            Op::Read(..) => true,
            Op::Binary(op, ..) if op.is_float() => true,
            Op::Unary(..) | Op::Binary(..) if depth > 0 => {
                body.operands(value).into_iter().all(|operand| is_value(body, operand, depth - 1))
            }
            _ => body.insts[value].scope == Scope::Launch,
        }
    }
    body.insts[test].scope == Scope::Block && is_value(body, test, MAX_TEST_DEPTH)
}

/// Whether arguments only say how many invocations and iterations take part, and the two accesses race at few.
fn races_at_any_length(scan: &Scan, slice: &Slice, pair: [AccessId; 2], race: &Race, seen: &Observation) -> bool {
    let accesses = pair.map(|access| &scan.kernel.body.accesses[access]);
    let is_placed = Dependence::of_data(scan.kernel, scan.stated, accesses.map(|access| access.address))
        .causes
        .contains(Causes::ARGUMENT);
    let plan = || Plan { fill: seen.fill, group: seen.group, ..scan.plan(FEWEST, Effort::GLANCE) };
    // A short loop runs another copy of its body than a long one does.
    let is_same =
        |&(first, second): &(AccessId, AccessId)| first != second && (pair.contains(&first) || pair.contains(&second));
    let picks_by_argument = |test| {
        let depends = Dependence::of_data(scan.kernel, scan.stated, [test]);
        depends.local_axes != 0 && depends.causes.contains(Causes::ARGUMENT)
    };
    let is_early_for_all = || {
        race.samples.iter().flat_map(|sample| &sample.iterations).all(|&iteration| iteration <= EARLY)
            && !pair.into_iter().flat_map(|access| parting_tests(scan, access)).any(picks_by_argument)
    };
    !is_placed
        && pair[0] != pair[1]
        && (is_early_for_all() || scan.observe(slice, &plan()).run.races.keys().any(is_same))
}

/// Whether a read at a loaded index meets a write at a computed one, at both ends of the index's range and between.
fn reads_table_being_filled(scan: &Scan, slice: &Slice, [write, read]: [AccessId; 2], seen: &Observation) -> bool {
    let is_computed = !Dependence::of_access(scan.kernel, scan.stated, write, &[]).causes.intersects(Causes::ANY_DATA);
    let races_with = |word| {
        let run = scan.observe(slice, &Plan { fill: Fill::Word(word), ..seen.plan(Effort::GLANCE) }).run;
        run.races.iter().any(|(&(_, later), race)| later == read && !race.is_lockstep)
    };
    is_computed && !scan.kernel.body.accesses[read].writes() && [0, u32::MAX, 0x5555_5555].into_iter().all(races_with)
}

/// The tests before an access that may part a workgroup. One that leads to a barrier as well is the same for all of it.
fn parting_tests(scan: &Scan, access: AccessId) -> Vec<Value> {
    let kernel = scan.kernel;
    let block = scan.kernel.body.accesses[access].block;
    let is_strict =
        |&(barrier, _): &(Value, _)| matches!(kernel.body.op(barrier), Op::Barrier(BarrierKind::Workgroup { .. }, _));
    let shared = Dependence::tests_before_any(kernel, kernel.barriers().filter(is_strict).map(|(_, block)| block));
    Dependence::tests_before(kernel, block).into_iter().filter(|test| !shared.contains(test)).collect()
}

fn is_unconditional_on_data(scan: &Scan, access: AccessId) -> bool {
    !Dependence::of_data(scan.kernel, scan.stated, parting_tests(scan, access)).causes.intersects(Causes::ANY_DATA)
}

/// Whether loaded data decides which invocations make an access. It may well pick just one, as a search for a maximum does.
fn picks_by_data(scan: &Scan, access: AccessId) -> bool {
    let is_picking = |test| {
        let depends = Dependence::of_data(scan.kernel, scan.stated, [test]);
        depends.causes.intersects(Causes::ANY_DATA) && depends.is_loaded
    };
    parting_tests(scan, access).into_iter().any(is_picking)
}

/// Whether the invocation drops what it read in a race. Compilers load ahead of a test.
fn is_dropped(scan: &Scan, read: AccessId, sample: &Sample, seen: &Observation) -> bool {
    !scan.kernel.body.accesses[read].writes() && {
        let slice = Slice::new(scan.kernel, Watch { sharing: true, values: true, ..Watch::default() });
        let followed = Some(Followed::Once(read, sample.clone()));
        let run = scan.observe(&slice, &Plan { followed, ..seen.plan(Effort::THOROUGH) }).run;
        run.used.is_none()
    }
}

/// Whether a barrier between the two was passed over only because of a value that the run chose.
fn may_be_ordered(scan: &Scan, pair: [AccessId; 2], seen: &Observation) -> bool {
    let kernel = scan.kernel;
    let body = &scan.kernel.body;
    let is_chosen = |branch| {
        Dependence::of(kernel, scan.stated, body.blocks[branch].exit.condition())
            .causes
            .intersects(Causes::ARGUMENT | Causes::DATA | Causes::GRID)
    };
    let [first, second] = pair.map(|access| body.accesses[access].inst);
    let between = kernel.barriers().filter(|&(barrier, _)| {
        if first < second { (first..second).contains(&barrier) } else { !(second..first).contains(&barrier) }
    });
    between.into_iter().any(|(_, block)| {
        seen.run.one_sided.iter().any(|&(branch, never)| {
            kernel.cfg.dominates(never, block) && kernel.cfg.dominates(branch, never) && is_chosen(branch)
        })
    })
}
