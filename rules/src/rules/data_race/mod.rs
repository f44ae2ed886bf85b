mod any_size;
mod level;

use std::rc::Rc;

use kscan_analyzer::eval::{Fill, Race, Run, Slice, Watch};
use kscan_analyzer::flow::{Causes, Dependence};
use kscan_analyzer::ir::{AccessId, Space, SpecId};

use self::level::{compares_values, level};
use super::About;
use crate::scan::Scan;
use crate::search::{Effort, Observation, Plan};
use crate::shapes::Basis;
use crate::{Finding, FindingKey, Kind, Level, Rule, Subject, wording};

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
arrays suggest, and with no such size where every usual one has the race. It is also a warning where an unstated length
decides only how many invocations or iterations take part. An index from loaded data gives a warning if there are more
invocations than places, or if it reads a table that others are still filling. So does a test of loaded values that
decides one of the two accesses, as in a sort, or both halves of `count += 1`.

Two atomics do not race, nor do writes of the same value. A race within one subgroup is a note, as it is safe where
that runs in lockstep. An access that follows a wait on an atomic or volatile flag gives no finding, and the kernel's
verdict on races is unknown.
",
};

/// How many pairs of accesses are looked into for one kernel: across subgroups, and as many within one.
const MAX_JUDGED: usize = 12;

pub fn check(scan: &mut Scan, slice: &Slice, survey: &[Observation]) {
    let mut judged = Default::default();
    let mixed = hides_accesses(scan, &survey[0].run)
        .then(|| scan.observe(slice, &Plan { fill: Fill::Mixed, ..survey[0].plan(Effort::GLANCE) }));
    for seen in survey.iter().chain(&mixed) {
        let known = scan.findings.len();
        judge(scan, slice, seen, &mut judged);
        // A tree of steps starts among neighbours, and leaves the subgroup later than a glance goes.
        if scan.findings[known..].iter().any(|finding| finding.level == Level::Note) {
            judge(scan, slice, &scan.observe(slice, &seen.plan(Effort::THOROUGH)), &mut judged);
        }
    }
}

/// Looks for a race in a kernel whose workgroup size nothing states or suggests.
pub fn check_at_any_size(scan: &mut Scan) {
    let slice = Slice::new(scan.kernel, Watch { sharing: true, ..Watch::default() });
    let seen = scan.observe(&slice, &any_size::first_plan(scan));
    check(scan, &slice, &[seen]);
}

/// Whether equal values kept a run from an access to workgroup memory, as they do in a sort or a search for a maximum.
fn hides_accesses(scan: &Scan, run: &Run) -> bool {
    let kernel = scan.kernel;
    let body = &scan.kernel.body;
    let shared = scan.accesses().filter(|&access| kernel.space(access) == Space::Workgroup);
    let conditions = scan.turned_away(run, shared.map(|access| body.accesses[access].block));
    let tests = Dependence::tests_in(kernel, conditions).into_iter().filter(|&test| compares_values(body, test));
    Dependence::of_data(kernel, scan.stated, tests).causes.contains(Causes::DATA)
}

fn judge(scan: &mut Scan, slice: &Slice, seen: &Observation, judged: &mut [Vec<[AccessId; 2]>; 2]) {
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
        let judged = &mut judged[usize::from(race.is_lockstep)];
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
            run.races.values().any(|other| other.samples[0].object == object && other.is_lockstep <= race.is_lockstep)
        };
        let is_at_every_size = match scan.shapes.basis {
            Basis::Guessed => any_size::races_at_the_others(scan, slice, seen, object),
            _ => scan.in_every_shape(slice, seen, has_race),
        };
        if is_at_every_size {
            let finding = describe(scan, if race.is_lockstep { Level::Note } else { level }, pair, race, seen);
            scan.report(object, finding);
        }
    }
}

fn only_write(scan: &Scan, pair: [AccessId; 2]) -> bool {
    pair.iter().all(|&access| !scan.kernel.body.accesses[access].reads())
}

fn racing_stores(scan: &Scan, run: &Run) -> Vec<AccessId> {
    run.races.keys().map(|&(first, second)| [first, second]).filter(|&pair| only_write(scan, pair)).flatten().collect()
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

fn describe(scan: &Scan, level: Level, pair: [AccessId; 2], race: &Race, seen: &Observation) -> Finding {
    let kernel = scan.kernel;
    let [first, second] = &race.samples;
    let message = format!(
        "{} on {}",
        if race.is_lockstep { "race within a subgroup" } else { "data race" },
        wording::described(kernel, first.object)
    );
    let kind = if race.is_lockstep { Kind::SubgroupRace } else { Kind::Race };
    let key = FindingKey::in_memory(Rule::DataRace, kind, kernel, first.object);
    let mut finding = scan.witnessed(key, level, message, Subject::Race([pair[1], pair[0]]), seen, second);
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
