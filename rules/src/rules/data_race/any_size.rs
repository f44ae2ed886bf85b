//! Races in a kernel whose workgroup size nothing states or suggests. One counts only if every usual size has it.

use kscan_analyzer::eval::Slice;
use kscan_analyzer::flow::Dependence;
use kscan_analyzer::ir::{AccessId, Builtin, ObjectId};
use kscan_analyzer::model::Leaf;

use crate::scan::Scan;
use crate::search::{AMPLE, Effort, Observation, Plan};

/// By the number of axes that a kernel reads. The first has several subgroups even after a reduction's first round.
const USUAL_SIZES: [[[u32; 3]; 3]; 3] =
    [[[256, 1, 1], [128, 1, 1], [64, 1, 1]], [[16, 16, 1], [8, 8, 1], [32, 32, 1]], [[8, 8, 4], [4, 4, 4], [8, 8, 8]]];

fn axes(scan: &Scan) -> usize {
    scan.shapes.sizes[0].iter().filter(|&&side| side > 1).count().max(1)
}

fn plan(scan: &Scan, size: [u32; 3], effort: Effort) -> Plan {
    scan.plan_from(&scan.stated.with_workgroup(scan.kernel, size), AMPLE, effort)
}

pub fn first_plan(scan: &Scan) -> Plan {
    plan(scan, USUAL_SIZES[axes(scan) - 1][0], Effort::GLANCE)
}

pub fn races_at_the_others(scan: &Scan, slice: &Slice, seen: &Observation, object: Option<ObjectId>) -> bool {
    USUAL_SIZES[axes(scan) - 1][1..].iter().all(|&size| {
        let run = scan.observe(slice, &Plan { fill: seen.fill, ..plan(scan, size, Effort::THOROUGH) }).run;
        run.races.values().any(|race| race.samples[0].object == object)
    })
}

/// Whether two accesses are written for workgroups like the usual ones. An index that is a lane is meant for one
/// subgroup, and indices that ignore one of several axes are meant for workgroups that are flat along it.
pub fn suit_usual_sizes(scan: &Scan, pair: [AccessId; 2]) -> bool {
    let offsets = pair.into_iter().filter_map(|access| scan.assessment(access).offset);
    let is_by_lane =
        offsets.flat_map(|offset| scan.prover.model.leaves(offset)).any(|leaf| leaf == Leaf::Builtin(Builtin::LaneId));
    let addresses = pair.map(|access| scan.kernel.body.accesses[access].address);
    let indexed_axes = Dependence::of_data(scan.kernel, scan.stated, addresses).local_axes.count_ones();
    !is_by_lane && (axes(scan) == 1 || indexed_axes as usize >= axes(scan))
}
