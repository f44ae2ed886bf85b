//! Launches that state their size in invocations, and leave the workgroup's size to the driver.

use kscan_analyzer::eval::{Slice, Watch};
use kscan_analyzer::flow::{Causes, Dependence};
use kscan_analyzer::ir::AccessId;
use kscan_analyzer::launch::Setting;

use super::report;
use crate::Level;
use crate::scan::Scan;
use crate::search::{Effort, Plan};

/// The most invocations in the workgroups that are run.
const MAX_INVOCATIONS: u64 = 256;

/// Every size hands out the same global ids, so a fault that depends on no other id is there at any size.
pub fn check(scan: &mut Scan, suspects: &[AccessId]) {
    let Some(setting) = evenly_divided(scan) else { return };
    let accesses: Vec<_> = suspects.iter().copied().filter(|&access| is_alike_at_any_size(scan, access)).collect();
    if accesses.is_empty() {
        return;
    }
    let slice = Slice::new(scan.kernel, Watch { accesses: accesses.clone(), ..Watch::default() });
    let plan = Plan::exactly(setting, Effort::THOROUGH);
    for seen in scan.survey_grid(&plan.setting, &slice, &plan, |_| false) {
        for (&access, sample) in seen.run.out_of_bounds.iter().filter(|(access, _)| accesses.contains(access)) {
            report(scan, Level::Error, Causes::empty(), access, &seen, sample);
        }
    }
}

/// The stated launch, in workgroups of a size that divides it.
fn evenly_divided(scan: &Scan) -> Option<Setting> {
    let is_open = scan.stated.workgroup.is_none() && scan.kernel.body.required_size.is_none();
    let global = scan.stated.global.filter(|global| is_open && !global.contains(&0))?;
    let mut room = scan.kernel.interface.max_invocations.map_or(MAX_INVOCATIONS, u64::from).min(MAX_INVOCATIONS);
    let sides = global.map(|length| {
        let side = (1..=room).rfind(|&side| length.is_multiple_of(side)).unwrap_or(1);
        room /= side;
        side
    });
    Some(Setting {
        workgroup: Some(sides.map(|side| side as u32)),
        groups: Some([0, 1, 2].map(|axis| global[axis] / sides[axis])),
        shortfall: Some([0; 3]),
        ..scan.stated.clone()
    })
}

fn is_alike_at_any_size(scan: &Scan, access: AccessId) -> bool {
    let kernel = scan.kernel;
    let declared = &scan.kernel.body.accesses[access];
    let values =
        kernel.body.operands(declared.inst).into_iter().chain(Dependence::tests_before(kernel, declared.block));
    let depends = Dependence::of(kernel, scan.stated, values);
    !depends.sees_workgroups && !depends.causes.intersects(Causes::ANY_DATA)
}
