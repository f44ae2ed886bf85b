use kscan_analyzer::{Remedy, names};

use super::About;
use crate::scan::Scan;
use crate::{Finding, FindingKey, Kind, Label, Level, Replay, Rule, Slot, Subject};

pub const ABOUT: About = About {
    name: "unsupported-feature",
    summary: "the kernel needs a capability, an instruction or a function that is not there",
    example_case: "sycl-atomic-max-double",
    explanation: "\
The module needs a capability, an extension or an instruction that the target lacks, or calls a function that neither
it nor a runtime defines. The driver refuses it, often without saying which line is at fault.

```cpp
result.fetch_max(error);
```

An atomic maximum of doubles needs `AtomicFloat64MinMaxEXT`. Where the device lacks it, use a compare-and-swap loop:

```cpp
double seen = result.load();
while (seen < error && !result.compare_exchange_strong(seen, error)) {
```

What the target lacks comes from `lacks` and `arch` in a launch file, or from `--target`. An undefined function is an
error in SPIR-V. In PTX it is a warning, because relocatable device code is linked later, and nothing is reported for
a module that exports functions of its own.
",
};

const COMPARE_AND_SWAP: &str = "use a compare-and-swap loop on the integer of the same width instead";

pub fn check(scan: &mut Scan) {
    for feature in scan.module.missing_features(scan.entry, scan.target) {
        let message = format!("the kernel needs `{}`, which the target lacks", feature.name);
        let object = Slot::Feature { feature: feature.name.clone() };
        let mut finding = Finding::new(
            FindingKey::new(Rule::UnsupportedFeature, Kind::MissingFeature, Some(object.into())),
            Level::Error,
            message,
            Replay::new(Subject::Feature(feature.name.clone()), scan.stated),
        );
        let place = scan.module.place_of_calls(&feature.calls, &[]);
        finding.labels.extend(
            (!feature.calls.is_empty()).then(|| Label {
                place,
                text: format!("this needs {}", feature.needs.as_ref().unwrap_or(&feature.name)),
            }),
        );
        finding.help = Some(match feature.remedy {
            Remedy::BuildFor(arch) => {
                format!("build for {arch}, and keep this code for newer devices behind `__CUDA_ARCH__`")
            }
            Remedy::BuildAs(version) => format!("build it as {version} or older"),
            Remedy::CompareAndSwap => COMPARE_AND_SWAP.to_owned(),
            Remedy::DoWithout if feature.calls.is_empty() => {
                "a module may not even declare it; build a variant without it".to_owned()
            }
            Remedy::DoWithout => "do without it here, or build a variant for devices that lack it".to_owned(),
        });
        scan.report(None, finding);
    }

    let interface = &scan.kernel.interface;
    for (symbol, site) in interface.undefined_calls.iter().filter(|_| !interface.may_be_linked) {
        let name = names::short_name(symbol);
        let is_linkable = interface.platform == kscan_analyzer::kernel::Platform::Cuda;
        let level = if is_linkable { Level::Warning } else { Level::Error };
        let replay = Replay::new(Subject::Function(symbol.clone()), scan.stated);
        let object = Slot::Function { function: name.clone() };
        let key = FindingKey::new(Rule::UnsupportedFeature, Kind::UndefinedFunction, Some(object.into()));
        let mut finding = Finding::new(key, level, format!("call of `{name}`, which nothing defines"), replay);
        finding.labels.push(Label {
            place: scan.module.place(scan.kernel, *site, &[]),
            text: "neither the module nor a runtime has this function".to_owned(),
        });
        finding.help = Some(match name.to_lowercase().contains("atomic") {
            true => format!("this platform has no such atomic: {COMPARE_AND_SWAP}"),
            false => "define it, or link the module with the one that does".to_owned(),
        });
        scan.report(None, finding);
    }
}
