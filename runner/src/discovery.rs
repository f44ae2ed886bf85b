//! Findings that only a run shows: faults at sites that the scan proved nothing about, crashes and hangs.

use kscan_rules::{Finding, FindingKey, Kind, Label, Level, Occurrence, Replay, Rule, Subject, wording};

use crate::guess::{About, Condition, Guesses};
use crate::reliance::Reliance;
use crate::verdict::{Evidence, Sighting};
use crate::{Confirmation, Device, Failure, Status};

/// One finding for the first bad access of each site, but for the sites that `known` findings are about.
pub fn findings(
    evidence: &Evidence,
    guesses: &Guesses,
    replay: &Replay,
    known: &[&Finding],
) -> Vec<(Finding, Confirmation)> {
    let Guesses { module, kernel, stated, .. } = guesses;
    let mut found = Vec::new();
    for (index, site) in evidence.watch.sites.iter().enumerate() {
        let is_known = known.iter().any(|finding| match &finding.replay.subject {
            Subject::Accesses(own) if finding.rule != Rule::UninitializedRead => {
                own.iter().any(|access| site.accesses.contains(access))
            }
            _ => false,
        });
        for Sighting { rule, region, confirmation } in evidence.sightings(index).filter(|_| !is_known) {
            let access = &kernel.body.accesses[site.accesses[0]];
            let object = region.and_then(|region| evidence.watch.regions[region].object).or(access.object);
            // Running off a buffer whose size the runner made up shows nothing.
            let has_size = match region.and_then(|region| evidence.watch.regions[region].object) {
                Some(object) => kernel.body.objects[object].size.is_some() || stated.extent(kernel, object).is_some(),
                None => region.is_some_and(|region| region < stated.allocations.len()),
            };
            if rule == Rule::OutOfBounds && !has_size && (region.is_some() || stated.allocations.is_empty()) {
                continue;
            }
            let verb = wording::verb(access);
            let described = wording::described(kernel, object);
            let (kind, message) = match rule {
                Rule::OutOfBounds => (Kind::Outside, format!("{verb} outside {described}")),
                Rule::HostPointer => {
                    (Kind::HostMemory, format!("{verb} of host memory through {}", wording::name(kernel, object)))
                }
                _ => (Kind::MisalignedOffset, format!("misaligned {verb} of {described}")),
            };
            let subject = Subject::Accesses(site.accesses.clone());
            let reliance = Reliance::of_finding(kernel, rule, &subject);
            let conditions = guesses.needed(rule, &reliance, confirmation.invocation.as_ref());
            let (level, help) = judge(&conditions);
            let place = module.place(kernel, access.site, &[access.address]);
            let key = FindingKey::in_memory(rule, kind, kernel, object);
            let finding = Finding {
                occurrences: Occurrence::all(module, kernel, &subject),
                labels: vec![Label { place, text: "the device stopped this access".to_owned() }],
                help: help.map(str::to_owned),
                witness: confirmation.invocation.clone(),
                ..Finding::new(key, level, message, Replay { subject, ..replay.clone() })
            };
            found.push((finding, Confirmation { guessed_launch: guesses.all(), ..confirmation.only_if(&conditions) }));
        }
    }
    found
}

/// The level of a fault that needs these guesses, and how to state them.
fn judge(conditions: &[Condition]) -> (Level, Option<&'static str>) {
    match conditions {
        [] => (Level::Error, None),
        [Condition { about: About::Subgroup, .. }] => {
            (Level::Warning, Some("if the kernel is for one subgroup size, give `subgroup` in the `[target]`"))
        }
        _ => (Level::Note, Some("give the arguments, and the buffers' `values` or `file`, in a launch file")),
    }
}

/// The finding for a module that, with no checks in it, ended in `failure`; `None` if that is not the kernel's doing.
pub fn breakdown(device: &Device, replay: &Replay, failure: &Failure) -> Option<(Finding, Confirmation)> {
    let (kind, message, help) = match failure {
        Failure::Crash(_) => (Kind::Crash, "the kernel crashes the device in this launch", None),
        Failure::Hang(_) => {
            (Kind::Hang, "the kernel hangs the device in this launch", Some("if it is only slow, raise `--time-limit`"))
        }
        _ => return None,
    };
    let key = FindingKey::new(Rule::InvalidLaunch, kind, None);
    let replay = Replay { subject: Subject::Launch, ..replay.clone() };
    let finding =
        Finding { help: help.map(str::to_owned), ..Finding::new(key, Level::Error, message.to_owned(), replay) };
    let reason = format!("with the module as it is, {failure}");
    Some((finding, Confirmation::new(Status::Confirmed, Some(device), reason)))
}
