//! Findings that only a run shows: faults at sites that the scan proved nothing about.

use kscan_analyzer::facts::{Causes, Dependence};
use kscan_analyzer::ir::{AccessId, Space};
use kscan_analyzer::launch::Setting;
use kscan_analyzer::{Kernel, Module};
use kscan_rules::{Finding, FindingKey, Kind, Label, Level, Occurrence, Replay, Rule, Subject, wording};

use crate::Confirmation;
use crate::verdict::{Evidence, Sighting};

/// One finding for the first bad access of each site, but for the sites that `known` findings are about.
pub fn findings(
    module: &Module,
    evidence: &Evidence,
    replay: &Replay,
    known: &[&Finding],
) -> Vec<(Finding, Confirmation)> {
    let (kernel, stated) = (evidence.kernel, &replay.setting);
    let mut found = Vec::new();
    for (index, site) in evidence.watch.sites.iter().enumerate() {
        let is_known = known.iter().any(|finding| {
            matches!(&finding.replay.subject, Subject::Accesses(own) if own.iter().any(|access| site.accesses.contains(access)))
                && finding.rule != Rule::UninitializedRead
        });
        for Sighting { rule, region, confirmation } in evidence.sightings(index).filter(|_| !is_known) {
            let id = site.accesses[0];
            let access = &kernel.body.accesses[id];
            let object = region.and_then(|region| evidence.watch.regions[region].object).or(access.object);
            // Running off a buffer whose size the runner made up shows nothing.
            let has_size = match region.and_then(|region| evidence.watch.regions[region].object) {
                Some(object) => kernel.body.objects[object].size.is_some() || stated.extent(kernel, object).is_some(),
                None => region.is_some_and(|region| region < stated.allocations.len()),
            };
            if rule == Rule::OutOfBounds && !has_size && (region.is_some() || stated.allocations.is_empty()) {
                continue;
            }
            let (verb, described) = (wording::verb(access), wording::described(kernel, object));
            let (kind, message) = match rule {
                Rule::OutOfBounds => (Kind::Outside, format!("{verb} outside {described}")),
                Rule::HostPointer => {
                    (Kind::HostMemory, format!("{verb} of host memory through {}", wording::name(kernel, object)))
                }
                _ => (Kind::MisalignedOffset, format!("misaligned {verb} of {described}")),
            };
            let is_stated = site.accesses.iter().all(|&id| follows_from(kernel, stated, id));
            let place = module.place(kernel, access.site, &[access.address]);
            let key = FindingKey::in_memory(rule, kind, kernel, object);
            let level = if is_stated { Level::Error } else { Level::Note };
            let subject = Subject::Accesses(site.accesses.clone());
            let finding = Finding {
                occurrences: Occurrence::all(module, kernel, &subject),
                labels: vec![Label { place, text: "the device stopped this access".to_owned() }],
                notes: Vec::from_iter(
                    (!is_stated).then(|| "the address depends on values that nobody stated".to_owned()),
                ),
                help: (!is_stated)
                    .then(|| "give the arguments, and the buffers' `values` or `file`, in a launch file".to_owned()),
                witness: confirmation.invocation.clone(),
                ..Finding::new(key, level, message, Replay { subject, ..replay.clone() })
            };
            found.push((finding, confirmation));
        }
    }
    found
}

/// Whether the launch file alone decides where an access goes.
fn follows_from(kernel: &Kernel, stated: &Setting, id: AccessId) -> bool {
    let causes = Dependence::of_access(kernel, stated, id, &[]).causes - Causes::SUBGROUP_SIZE;
    // Data that went through workgroup memory may have come from any buffer that the kernel reads.
    let is_content_stated = || {
        kernel.body.accesses.iter().filter(|&(id, access)| access.reads() && kernel.space(id) == Space::Global).all(
            |(_, access)| {
                let Some(object) = access.object else { return false };
                kernel.body.objects[object].size.is_some()
                    || stated
                        .allocation_of(kernel, object)
                        .is_some_and(|(allocation, _)| allocation.content.rest.is_some())
            },
        )
    };
    causes.is_empty() || (Causes::DATA | Causes::CLAMPED_DATA).contains(causes) && is_content_stated()
}
