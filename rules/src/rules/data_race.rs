use std::rc::Rc;

use kscan_analyzer::eval::{Fill, Race, Run, Slice, Watch};
use kscan_analyzer::facts::{Causes, Dependence};
use kscan_analyzer::ir::{AccessId, BarrierKind, Op, SpecId, Value};

use super::About;
use crate::scan::Scan;
use crate::search::{Effort, Observation, Plan};
use crate::{Finding, Level, Rule, Subject, wording};

pub const ABOUT: About = About {
    name: "data-race",
    summary: "two invocations touch the same workgroup memory, one writing, with no barrier between",
    example_case: "glsl-matvec-tile-reload",
    explanation: "\
Two invocations of a workgroup touch the same bytes of workgroup memory, at least one writes, and nothing orders the
two. The result depends on scheduling. The usual cause is a missing barrier at the end of a tile loop: a fast
invocation refills the tile while others still read it.

```glsl
piece[t] = first + t < p.cols ? x[first + t] : 0.0;
barrier();
sum += matrix[row * p.cols + first + k] * piece[k];
```

End the loop with a second barrier:

```glsl
sum += matrix[row * p.cols + first + k] * piece[k];
barrier();
```

It is an error at a stated workgroup size. It is a warning at a size that the kernel's bounds, default constants or
arrays suggest, and where an unstated length decides only how many invocations take part. An index from loaded data
gives a warning if there are more invocations than places, or if it reads a table that others are still filling.

Two atomics do not race, nor do writes of the same value. A race within one subgroup is a note, as it is safe where
that runs in lockstep.
",
};

/// The least length at which two invocations have something to do.
const FEWEST: u64 = 2;
/// How many pairs of accesses are looked into for one kernel.
const MAX_JUDGED: usize = 12;

pub fn check(scan: &mut Scan, slice: &Slice, survey: &[Observation]) {
    let mut judged = Vec::new();
    for seen in survey.iter().filter(|seen| !seen.run.races.is_empty()) {
        let mut races: Vec<_> = seen.run.races.iter().map(|(&(first, second), race)| ([first, second], race)).collect();
        races.sort_by_key(|(_, race)| race.is_lockstep);
        let mut with_values = None;
        for (pair, race) in races {
            let object = race.samples[0].object;
            let is_known = scan.findings.iter().any(|finding| {
                finding.rule == Rule::DataRace
                    && scan.object(finding.accesses()[0]) == object
                    && (finding.level > Level::Note || race.is_lockstep)
            });
            if is_known || judged.contains(&pair) || judged.len() >= MAX_JUDGED {
                continue;
            }
            judged.push(pair);
            let Some(level) = level(scan, slice, pair, race, seen) else { continue };
            let (seen, race) = if only_write(scan, pair) {
                // Only a run that computes what is stored, on data that differs, can tell whether the writes do.
                let seen: &Observation = with_values.get_or_insert_with(|| {
                    let slice = Slice::new(
                        scan.kernel,
                        Watch { sharing: true, stores: racing_stores(scan, &seen.run), ..Watch::default() },
                    );
                    scan.observe(&slice, &Plan { fill: Fill::Varied, ..seen.plan(Effort::GLANCE) })
                });
                let race = seen.run.races.get(&(pair[0], pair[1])).filter(|race| race.values_differ);
                let Some(race) = race.filter(|_| !is_unreal_mix(scan, slice, pair, seen)) else {
                    continue;
                };
                (seen, race)
            } else {
                (seen, race)
            };
            let has_race = |run: &Run| {
                run.races
                    .values()
                    .any(|other| other.samples[0].object == object && other.is_lockstep <= race.is_lockstep)
            };
            if scan.in_every_shape(slice, seen, has_race) {
                let finding = describe(scan, if race.is_lockstep { Level::Note } else { level }, pair, race, seen);
                scan.report(object, finding);
            }
        }
    }
}

fn only_write(scan: &Scan, pair: [AccessId; 2]) -> bool {
    pair.iter().all(|&access| !scan.kernel.body.accesses[access].reads())
}

fn racing_stores(scan: &Scan, run: &Run) -> Vec<AccessId> {
    run.races.keys().map(|&(first, second)| [first, second]).filter(|&pair| only_write(scan, pair)).flatten().collect()
}

fn level(scan: &Scan, slice: &Slice, pair: [AccessId; 2], race: &Race, seen: &Observation) -> Option<Level> {
    let mut causes = pair.into_iter().fold(Causes::empty(), |causes, access| {
        causes | Dependence::of_access(scan.kernel, scan.stated, access, &[]).causes
    });
    // Loaded indices may all differ, unless there are more invocations than places for them.
    let places = race.samples[1].end.map(|end| end as u64 / race.samples[1].width.max(1));
    if causes.intersects(Causes::DATA | Causes::CLAMPED_DATA) {
        let is_crowded = places.is_some_and(|places| places < race.participants.into());
        let races_on_any_data = pair.iter().all(|&access| is_unconditional_on_data(scan, access))
            && (is_crowded || reads_table_being_filled(scan, slice, pair, seen));
        causes = if races_on_any_data {
            causes.difference(Causes::DATA) | Causes::CLAMPED_DATA
        } else {
            causes | Causes::DATA
        };
    }
    let is_only_reached = causes.contains(Causes::ARGUMENT) && races_at_any_length(scan, slice, pair, seen);
    causes.set(Causes::ARGUMENT, causes.contains(Causes::ARGUMENT) && !is_only_reached);
    // Which invocations there are is the launch's choice even where no index depends on them.
    if scan.stated.workgroup.is_none() {
        causes |= Causes::WORKGROUP_SIZE;
    }
    let is_dropped = |access: AccessId| is_only_selected(scan, access);
    scan.level(causes).map(|level| if is_only_reached { level.min(Level::Warning) } else { level }).filter(|_| {
        !pair.into_iter().any(is_dropped)
            && !may_be_ordered(scan, pair, seen)
            && !pair.iter().all(|&access| picks_by_data(scan, access))
    })
}

/// Hosts set the constants that shape a tile together. Two stores may overlap only because the defaults do not go together.
fn is_unreal_mix(scan: &Scan, slice: &Slice, pair: [AccessId; 2], seen: &Observation) -> bool {
    let specs = scan.open_specs(&pair.map(|access| scan.kernel.body.accesses[access].inst));
    let cures = |&spec: &SpecId| {
        let mut plan = seen.plan(Effort::GLANCE);
        let value = &mut Rc::make_mut(&mut plan.setting).specs[spec];
        *value = value.map(|value| value.saturating_mul(2));
        !scan.observe(slice, &plan).run.races.contains_key(&(pair[0], pair[1]))
    };
    specs.len() >= 3 && specs.iter().take(MAX_JUDGED).any(cures)
}

/// Whether arguments only say how many invocations and iterations take part, and the two accesses race at the fewest.
fn races_at_any_length(scan: &Scan, slice: &Slice, pair: [AccessId; 2], seen: &Observation) -> bool {
    let accesses = pair.map(|access| &scan.kernel.body.accesses[access]);
    let is_placed = Dependence::of_data(scan.kernel, scan.stated, accesses.map(|access| access.address))
        .causes
        .contains(Causes::ARGUMENT);
    let plan = || Plan { fill: seen.fill, group: seen.group, ..scan.plan(FEWEST, Effort::GLANCE) };
    // A short loop runs another copy of its body than a long one does.
    let is_same =
        |&(first, second): &(AccessId, AccessId)| first != second && (pair.contains(&first) || pair.contains(&second));
    !is_placed && pair[0] != pair[1] && scan.observe(slice, &plan()).run.races.keys().any(is_same)
}

/// Whether a read at a loaded index meets a write at a computed one, at both ends of the index's range and between.
fn reads_table_being_filled(scan: &Scan, slice: &Slice, [write, read]: [AccessId; 2], seen: &Observation) -> bool {
    let is_computed = !Dependence::of_access(scan.kernel, scan.stated, write, &[])
        .causes
        .intersects(Causes::DATA | Causes::CLAMPED_DATA);
    let races_with = |word| {
        let run = scan.observe(slice, &Plan { fill: Fill::Word(word), ..seen.plan(Effort::GLANCE) }).run;
        run.races.iter().any(|(&(_, later), race)| later == read && !race.is_lockstep)
    };
    is_computed && !scan.kernel.body.accesses[read].writes() && [0, u32::MAX, 0x5555_5555].into_iter().all(races_with)
}

/// The tests before an access that may part a workgroup. One that leads to a barrier as well is the same for all of it.
fn parting_tests(scan: &Scan, access: AccessId) -> Vec<Value> {
    let (kernel, block) = (scan.kernel, scan.kernel.body.accesses[access].block);
    let is_strict =
        |&(barrier, _): &(Value, _)| matches!(kernel.body.op(barrier), Op::Barrier(BarrierKind::Workgroup { .. }, _));
    let shared = Dependence::tests_before_any(kernel, kernel.barriers().filter(is_strict).map(|(_, block)| block));
    Dependence::tests_before(kernel, block).into_iter().filter(|test| !shared.contains(test)).collect()
}

fn is_unconditional_on_data(scan: &Scan, access: AccessId) -> bool {
    !Dependence::of_data(scan.kernel, scan.stated, parting_tests(scan, access))
        .causes
        .intersects(Causes::DATA | Causes::CLAMPED_DATA)
}

/// Whether loaded data decides which invocations make an access. It may well pick just one, as a search for a maximum does.
fn picks_by_data(scan: &Scan, access: AccessId) -> bool {
    let is_picking = |test| {
        let depends = Dependence::of_data(scan.kernel, scan.stated, [test]);
        depends.causes.intersects(Causes::DATA | Causes::CLAMPED_DATA) && depends.is_loaded
    };
    parting_tests(scan, access).into_iter().any(is_picking)
}

/// Whether all that a read gives goes into selects, which may be there to drop it. Compilers load ahead of a test.
fn is_only_selected(scan: &Scan, access: AccessId) -> bool {
    let (body, inst) = (&scan.kernel.body, scan.kernel.body.accesses[access].inst);
    let is_read = |value| matches!(body.op(value), Op::Read(of, _) if of == inst);
    let mut users =
        body.insts.keys().filter(|&user| user > inst && body.operands(user).into_iter().any(is_read)).peekable();
    users.peek().is_some() && users.all(|user| matches!(body.op(user), Op::Select(..)))
}

/// Whether a barrier between the two was passed over only because of a value that the run chose.
fn may_be_ordered(scan: &Scan, pair: [AccessId; 2], seen: &Observation) -> bool {
    let (kernel, body) = (scan.kernel, &scan.kernel.body);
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

fn describe(scan: &Scan, level: Level, pair: [AccessId; 2], race: &Race, seen: &Observation) -> Finding {
    let (kernel, [first, second]) = (scan.kernel, &race.samples);
    let message = format!(
        "{} on {}",
        if race.is_lockstep { "race within a subgroup" } else { "data race" },
        wording::described(kernel, first.object)
    );
    let mut finding = scan.witnessed(Rule::DataRace, level, message, Subject::Race([pair[1], pair[0]]), seen, second);
    finding.witness.iter_mut().for_each(|witness| witness.other_local_id = Some(first.local_id));
    let byte = first.offset.max(second.offset);
    let [earlier, later] = [(pair[0], first), (pair[1], second)].map(|(access, sample)| {
        let verb = wording::verb(&kernel.body.accesses[access]);
        format!(
            "local id {} {verb}s byte {byte}{}",
            wording::triple(sample.local_id),
            wording::iteration(&sample.iterations)
        )
    });
    if pair[0] == pair[1] {
        finding.labels.push(scan.access_label(pair[1], format!("{later}, and {earlier}")));
    } else {
        finding.labels.extend([
            scan.access_label(pair[1], later),
            scan.access_label(pair[0], format!("{earlier}, with no barrier between")),
        ]);
    }
    finding.help = Some(
        match () {
            () if race.is_lockstep => {
                "this is safe only where a subgroup runs in lockstep; put a subgroup barrier between the two"
            }
            () if first.iterations != second.iterations && pair[0] >= pair[1] => "end the loop's body with a barrier",
            () if pair[0] == pair[1] || seen.run.races.contains_key(&(pair[1], pair[1])) => {
                "give each invocation a place of its own, or use an atomic"
            }
            () => "put a barrier between the two accesses",
        }
        .to_owned(),
    );
    finding
}
