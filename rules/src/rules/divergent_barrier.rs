use kscan_analyzer::eval::{Divergence, Fill, Run, Sample, Slice, Watch};
use kscan_analyzer::flow::{Causes, Dependence};
use kscan_analyzer::ir::{BarrierKind, Op, Space, Value};
use kscan_analyzer::kernel::Platform;

use super::About;
use crate::scan::Scan;
use crate::search::{AMPLE, Effort, Observation, Plan};
use crate::shapes::Basis;
use crate::{FindingKey, Kind, Level, Rule, Subject, wording};

pub const ABOUT: About = About {
    name: "divergent-barrier",
    summary: "only some invocations of a workgroup reach a barrier",
    example_case: "opencl-barrier-inside-if",
    explanation: "\
Every invocation of a workgroup must reach the same barrier the same number of times. If some do not, the workgroup
may hang, or go on without waiting and read data that is not there yet.

```c
if (lid < step) {
    barrier(CLK_LOCAL_MEM_FENCE);
```

Move the barrier out of the branch, and guard only the work:

```c
if (lid < step) {
}
barrier(CLK_LOCAL_MEM_FENCE);
```

It is an error when ids and stated values alone part the workgroup. It is a warning when a guard on a length does,
even if some lengths divide evenly, or a test of floats that each invocation loads for itself. An early return before a
barrier counts in Vulkan and OpenCL; in PTX, threads that exit without meeting another barrier do not.
",
};

pub fn check(scan: &mut Scan) {
    let kernel = scan.kernel;
    let body = &scan.kernel.body;
    let is_strict =
        |&(barrier, _): &(Value, _)| matches!(body.op(barrier), Op::Barrier(BarrierKind::Workgroup { .. }, _));
    let mut blocks = kernel.barriers().filter(is_strict).map(|(_, block)| block).peekable();
    if blocks.peek().is_none() {
        return;
    }
    let deciders = kernel.control().all_deciders(blocks);
    let conditions = deciders.iter().filter_map(|&decider| body.blocks[decider].exit.condition());
    let depends = Dependence::of(kernel, scan.stated, conditions.clone());
    let (Some(size), Some(invocations)) = (scan.usual.workgroup, scan.usual.invocations()) else { return };
    let is_by_id = (0..3).any(|axis| size[axis] > 1 && depends.local_axes >> axis & 1 != 0);
    let is_by_value = depends.causes.contains(Causes::DATA)
        && Dependence::tests_in(kernel, conditions).into_iter().any(|test| compares_floats(scan, test));
    if !is_by_id && !is_by_value {
        return;
    }

    let slice = Slice::new(kernel, Watch { barriers: true, ..Watch::default() });
    // Lengths that every workgroup size divides, and then two that none does.
    let lengths =
        [AMPLE, 1, invocations + 1].into_iter().take(if depends.causes.contains(Causes::ARGUMENT) { 3 } else { 1 });
    let by_id = lengths.filter(|_| is_by_id).map(|length| scan.plan(length, Effort::GLANCE));
    let by_value = is_by_value.then(|| Plan { fill: Fill::Mixed, ..scan.plan(AMPLE, Effort::GLANCE) });
    for plan in by_id.chain(by_value).collect::<Vec<_>>() {
        for seen in scan.survey(&slice, &plan, |run| first_fault(scan, run).is_some()) {
            if let Some((barrier, divergence)) = first_fault(scan, &seen.run)
                && report(scan, &slice, &seen, barrier, divergence).is_some()
            {
                return;
            }
        }
    }
}

/// Loaded integers may be equal across a workgroup by the host's design. Floats are not.
fn compares_floats(scan: &Scan, test: Value) -> bool {
    matches!(scan.kernel.body.op(test), Op::Binary(op, ..) if op.is_float())
}

/// Once a workgroup has parted, later barriers tell nothing new.
fn first_fault<'r>(scan: &Scan, run: &'r Run) -> Option<(Value, &'r Divergence)> {
    let may_exit = scan.kernel.interface.platform == Platform::Cuda;
    run.divergences
        .iter()
        .find(|(_, divergence)| !may_exit || divergence.goes_to.is_some())
        .map(|(&barrier, divergence)| (barrier, divergence))
}

/// Whether the workgroup may be meant to lie along other axes than these, as when each row has a workgroup of its own.
fn may_be_one_wide(scan: &Scan, axes: u8) -> bool {
    let kernel = scan.kernel;
    let sides = scan.shapes.sizes[0];
    let shared = scan.accesses().filter(|&access| kernel.space(access) == Space::Workgroup);
    let addresses = shared.map(|access| kernel.body.accesses[access].address);
    (0..3).any(|axis| sides[axis] > 1 && axes >> axis & 1 == 0)
        && Dependence::of_data(kernel, scan.stated, addresses).local_axes & axes == 0
}

fn report(scan: &mut Scan, slice: &Slice, seen: &Observation, barrier: Value, divergence: &Divergence) -> Option<()> {
    let kernel = scan.kernel;
    let body = &scan.kernel.body;
    let parted_axes = (0..3)
        .filter(|&axis| divergence.arrives[axis] != divergence.absent[axis])
        .fold(0, |bits, axis| bits | 1 << axis);
    let tests = Dependence::tests_before(kernel, body.block_of(barrier))
        .into_iter()
        .map(|test| (test, Dependence::of(kernel, scan.stated, [test])));
    let may_part =
        |depends: &Dependence| depends.local_axes & parted_axes != 0 || depends.is_loaded && seen.fill == Fill::Mixed;
    let parting: Vec<_> = tests.filter(|(_, depends)| may_part(depends)).collect();
    let causes = parting.iter().fold(Causes::empty(), |causes, (_, depends)| causes | depends.causes);
    let has_fault = |run: &Run| first_fault(scan, run).is_some();
    let may_be_uniform = |(test, depends): &(Value, Dependence)| {
        depends.causes.intersects(Causes::ANY_DATA)
            && (!compares_floats(scan, *test) || depends.causes.contains(Causes::SUBGROUP_SIZE))
    };
    let level = match causes {
        _ if parting.is_empty()
            || parting.iter().any(may_be_uniform)
            || causes.contains(Causes::SUBGROUP_SIZE | Causes::SPEC) =>
        {
            return None;
        }
        // One subgroup may be the whole workgroup.
        _ if causes.contains(Causes::SUBGROUP_SIZE) && seen.setting.invocations()? <= 64 => return None,
        _ if causes.is_empty() && seen.fill != Fill::Mixed => Level::Error,
        _ => Level::Warning,
    };
    if scan.shapes.basis == Basis::Guessed && may_be_one_wide(scan, parted_axes) {
        return None;
    }
    // A size that is only a guess shows nothing, unless the smallest and a large one do the same.
    let in_size = |size| has_fault(&scan.observe(slice, &seen.plan_at_size(size, Effort::GLANCE)).run);
    let is_guess = scan.shapes.basis == Basis::Guessed && !causes.contains(Causes::ARGUMENT);
    let scaled = |side| seen.setting.workgroup.map(|size| size.map(|own| if own > 1 { side } else { 1 }));
    if is_guess && !(in_size(scaled(2)?) && in_size(scaled(8)?)) || !scan.in_every_shape(slice, seen, has_fault) {
        return None;
    }

    let sample = Sample {
        local_id: divergence.arrives,
        iterations: divergence.iterations.clone(),
        object: None,
        offset: 0,
        width: 0,
        end: None,
        subscript: None,
    };
    let message = "only part of the workgroup reaches this barrier".to_owned();
    let key = FindingKey::new(Rule::DivergentBarrier, Kind::PartialBarrier, None);
    let mut finding = scan.witnessed(key, level, message, Subject::Barrier(barrier), seen, &sample);
    finding.witness.iter_mut().for_each(|witness| witness.other_local_id = Some(divergence.absent));
    let [arrives, absent] = [divergence.arrives, divergence.absent].map(wording::triple);
    finding.labels.push(scan.label(
        barrier,
        format!("local id {arrives} arrives{}, and {absent} does not", wording::iteration(&divergence.iterations)),
    ));
    finding.labels.extend(
        parting
            .iter()
            .map(|&(test, _)| test)
            .max()
            .map(|test| scan.label(test, "this test differs within the workgroup")),
    );
    finding.labels.extend(
        divergence
            .goes_to
            .filter(|&other| other != barrier)
            .map(|other| scan.label(other, format!("{absent} waits here instead"))),
    );
    finding.help = Some("let every invocation reach the barrier, and guard only the work around it".to_owned());
    scan.report(None, finding);
    Some(())
}
