//! What a device is asked, in order to confirm one finding.

use kscan_analyzer::Kernel;
use kscan_analyzer::ir::{AccessId, BarrierKind, Op};
use kscan_analyzer::launch::Setting;
use kscan_rules::{Finding, Rule, Subject};

use crate::watch::{MAX_CELLS_OF_ACCESS, Probe};
use crate::{Device, Plan, Watch};

/// The widest subgroup of any device, for one that does not say.
const WIDEST_SUBGROUP: u32 = 64;

/// The setting that shows a finding: the witness's, with room in the launch for its workgroup.
pub fn setting_of(kernel: &Kernel, finding: &Finding) -> Setting {
    let mut setting = finding.replay.setting.clone();
    // The finding may be about the short last workgroups alone, and the run has them all.
    setting.is_last = [false; 3];
    if let Some(witness) = &finding.witness {
        setting = setting.with_workgroup(kernel, witness.workgroup);
        let groups = setting.groups.unwrap_or([1; 3]);
        setting.groups = Some([0, 1, 2].map(|axis| groups[axis].max(witness.group_id[axis].saturating_add(1))));
    }
    // A captured `this` is a warning because its object is likely on the host, so that is where the run puts it.
    if let (Rule::HostPointer, Subject::Accesses(accesses)) = (finding.rule, &finding.replay.subject)
        && !setting.allocations.iter().any(|allocation| allocation.is_host)
    {
        let object = accesses.first().and_then(|&access| kernel.body.accesses[access].object);
        let address = object.and_then(|object| setting.value(kernel, kernel.body.objects[object].base));
        if let Some((index, _)) = address.and_then(|address| setting.allocation_at(address)) {
            setting.allocations[index].is_host = true;
        }
    }
    setting
}

/// The probe that a finding needs besides the checks of its accesses. An error says why none would show it.
pub fn probe_for(
    kernel: &Kernel,
    plan: &Plan,
    watch: &Watch,
    device: &Device,
    finding: &Finding,
) -> Result<Option<Probe>, &'static str> {
    let has_barrier = |wanted| {
        kernel.barriers().any(|(barrier, _)| matches!(kernel.body.op(barrier), Op::Barrier(kind, _) if kind == wanted))
    };
    let locate = |access: AccessId| {
        let site = watch.site_of(access);
        site.and_then(|site| Some((site, watch.cells_of(site)?)))
            .ok_or("the access reaches different objects from call to call")
    };
    Ok(Some(match finding.replay.subject {
        Subject::Barrier(barrier) => Probe::Arrivals(kernel.site(barrier).position),
        Subject::Race(_) if has_barrier(BarrierKind::Unknown) => {
            return Err("the kernel has a barrier that the runner cannot count");
        }
        Subject::Race([first, second]) => {
            let (first, cells) = locate(first)?;
            let (second, other_cells) = locate(second)?;
            if cells != other_cells {
                return Err("the two accesses go through different arguments");
            }
            // Subgroup barriers are not counted, so where there are any, only other subgroups are rivals.
            let subgroup = plan.subgroup.or(device.target.subgroup).unwrap_or(WIDEST_SUBGROUP).next_power_of_two();
            Probe::Race {
                sites: [first, second],
                cells,
                together: if has_barrier(BarrierKind::Subgroup) { subgroup } else { 1 },
            }
        }
        Subject::Accesses(ref accesses) if finding.rule == Rule::UninitializedRead => {
            let (site, cells) = locate(accesses[0])?;
            let mut writers = watch.sites.iter().filter(|site| site.regions.contains(&cells.region));
            let is_untracked = writers.any(|site| {
                let is_tracked = site.initializes && site.bytes.end <= MAX_CELLS_OF_ACCESS * cells.bytes;
                site.writes && !kernel.body.accesses[site.accesses[0]].reads() && !is_tracked
            });
            if is_untracked {
                return Err("the runner cannot tell which bytes one of the writes to this memory covers");
            }
            Probe::Unwritten { site, cells }
        }
        _ => return Ok(None),
    }))
}
