use kscan_analyzer::eval::{Followed, Run, Sample, Slice, Watch};
use kscan_analyzer::flow::{Causes, Dependence};
use kscan_analyzer::ir::{AccessId, AccessKind, Space};

use super::About;
use crate::scan::Scan;
use crate::search::{Effort, Observation, Plan};
use crate::shapes::Basis;
use crate::{FindingKey, Kind, Level, Rule, Subject, wording};

pub const ABOUT: About = About {
    name: "uninitialized-read",
    summary: "workgroup memory is read where nothing wrote it",
    example_case: "cuda-warp-sums-unwritten",
    explanation: "\
An invocation reads workgroup memory that no invocation has written, and the value reaches global memory, an address or
a branch. Workgroup memory starts with whatever the last workgroup left in it, which is often zero in a test.

```cuda
warp_sums[threadIdx.x / 32] = v;
v = warp_sums[lane];
```

With 256 threads only eight of the 32 slots are written. Read only those, or clear the array first:

```cuda
v = lane < blockDim.x / 32 ? warp_sums[lane] : 0.f;
```

It is an error at a stated workgroup size, and a warning at a size that the kernel's bounds, default constants or arrays
suggest. The read must then be there in every shape that the bounds allow, or also at the size that just fills the
arrays. An atomic update reads, and does not initialise. Bytes that are loaded and then dropped do not count, nor does
memory that a store could have written with other arguments.
",
};

/// How many reads of one kernel are followed to their uses.
const MAX_FOLLOWED: usize = 4;

pub fn check(scan: &mut Scan, survey: &[Observation]) {
    let mut followed = Vec::new();
    let mut with_values = None;
    let steered = survey.first().and_then(|first| reach_never_written(scan, first));
    for seen in survey.iter().chain(&steered) {
        for (&access, sample) in &seen.run.unwritten {
            // Where the write comes too late or goes astray, that is the bug.
            let is_explained = seen
                .run
                .races
                .values()
                .any(|race| race.samples[0].object == sample.object && race.samples[0].offset == sample.offset)
                || scan.findings.iter().any(|finding| {
                    finding.accesses().first().is_some_and(|&other| scan.object(other) == sample.object)
                        && finding.level > Level::Note
                });
            if is_explained || followed.contains(&access) || followed.len() >= MAX_FOLLOWED {
                continue;
            }
            followed.push(access);
            let Some(level) = level(scan, access, sample, seen) else { continue };
            let values = with_values.get_or_insert_with(|| {
                Slice::new(scan.kernel, Watch { sharing: true, values: true, ..Watch::default() })
            });
            let traced = scan
                .observe(values, &Plan { followed: Some(Followed::Unwritten(access)), ..seen.plan(Effort::THOROUGH) });
            let has_fault = |run: &Run| {
                let is_other = |(&other, at): (&AccessId, &Sample)| other != access && at.object == sample.object;
                run.used.is_some() || !run.unwritten.contains_key(&access) && run.unwritten.iter().any(is_other)
            };
            if let Some(used) = traced.run.used.as_ref().filter(|_| scan.in_every_shape(values, &traced, has_fault)) {
                report(scan, level, access, used, &traced);
            }
        }
    }
}

/// A run that gets to a read of an object that no store writes, if the first run did not.
fn reach_never_written(scan: &Scan, first: &Observation) -> Option<Observation> {
    let kernel = scan.kernel;
    let body = &kernel.body;
    let is_never_written = |object| {
        scan.accesses_of(object)
            .all(|access| body.accesses[access].is_plain && body.accesses[access].kind != AccessKind::Write)
    };
    let objects = body.objects.iter().filter(|(_, object)| object.space == Space::Workgroup && !object.is_initialized);
    let read = objects
        .filter(|&(object, _)| is_never_written(object))
        .find_map(|(object, _)| scan.accesses_of(object).next())?;
    if !first.run.unwritten.is_empty() || scan.shapes.basis == Basis::Guessed {
        return None;
    }
    let slice = Slice::new(kernel, Watch { accesses: vec![read], sharing: true, ..Watch::default() });
    Some(scan.steer(&slice, scan.observe(&slice, &first.plan(Effort::GLANCE)), read))
}

/// Nothing is chosen to leave memory unwritten: each store that might reach the bytes must owe nothing to a choice.
fn level(scan: &Scan, read: AccessId, sample: &Sample, seen: &Observation) -> Option<Level> {
    let kernel = scan.kernel;
    let body = &kernel.body;
    let shared_tests = Dependence::tests_before(kernel, body.accesses[read].block);
    let may_precede = |&store: &AccessId| {
        let in_one_loop = kernel
            .cfg
            .loops_around(body.accesses[store].block)
            .any(|header| kernel.cfg.loop_contains(header, body.accesses[read].block));
        body.accesses[store].kind == AccessKind::Write
            && (store < read || in_one_loop && sample.iterations.iter().any(|&iteration| iteration > 0))
    };
    let may_reach = |&store: &AccessId| {
        let assessment = scan.assessment(store);
        let range = assessment.offset.map(|offset| scan.prover.model.algebra.range(offset));
        let end = assessment.end.and_then(|end| scan.prover.model.evaluate(end, scan.stated)).or(range
            .zip(body.constant(body.accesses[store].width))
            .map(|(range, width)| range.high + i128::from(width)));
        range.is_none_or(|range| range.low < i128::from(sample.offset) + i128::from(sample.width))
            && end.is_none_or(|end| end > sample.offset.into())
    };
    let stores: Vec<AccessId> = scan.accesses_of(sample.object?).filter(may_precede).collect();
    let mut causes = Dependence::of_access(kernel, scan.stated, read, &[]).causes;
    // Where nothing can have written any of it, the index does not matter.
    if stores.is_empty() {
        causes = Causes::empty();
    }
    let is_ever_written = scan.accesses_of(sample.object?).any(|store| body.accesses[store].kind == AccessKind::Write);
    if is_ever_written && scan.stated.workgroup.is_none() {
        causes |= Causes::WORKGROUP_SIZE;
    }
    for store in stores.into_iter().filter(may_reach) {
        let own_tests = Dependence::tests_before(kernel, body.accesses[store].block)
            .into_iter()
            .filter(|test| !shared_tests.contains(test));
        causes |= Dependence::of(kernel, scan.stated, own_tests).causes
            | Dependence::of_access(kernel, scan.stated, store, &[]).causes;
    }
    let is_partial = seen.run.divergences.values().any(|divergence| divergence.goes_to.is_some());
    scan.level(causes).filter(|_| !causes.intersects(Causes::CLAMPED_DATA | Causes::SUBGROUP_SIZE) && !is_partial)
}

fn report(scan: &mut Scan, level: Level, access: AccessId, sample: &Sample, seen: &Observation) {
    let message = format!("read of {} where nothing wrote it", wording::described(scan.kernel, sample.object));
    let key = FindingKey::in_memory(Rule::UninitializedRead, Kind::Unwritten, scan.kernel, sample.object);
    let mut finding = scan.witnessed(key, level, message, Subject::Accesses(vec![access]), seen, sample);
    finding
        .labels
        .push(scan.access_label(access, format!("byte {} {}", sample.offset, wording::when(sample, seen.group))));
    let store = sample.object.and_then(|object| {
        scan.accesses_of(object).find(|&store| scan.kernel.body.accesses[store].writes() && store < access)
    });
    finding.labels.extend(store.map(|store| match scan.kernel.body.accesses[store].kind {
        AccessKind::Update => scan.access_label(store, "this updates whatever was there before"),
        _ => scan.access_label(store, "this does not write that byte"),
    }));
    finding.help = Some("write every element before the barrier, or read only those that were written".to_owned());
    scan.report(sample.object, finding);
}
