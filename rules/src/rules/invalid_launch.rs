use kscan_analyzer::ir::{ObjectKind, Space};
use kscan_analyzer::kernel::{Platform, Stage};
use kscan_analyzer::launch::{Launch, Setting, Target};

use super::About;
use crate::scan::Scan;
use crate::wording::{self, size};
use crate::{Finding, FindingKey, Kind, Level, Replay, Rule, Slot, Subject};

pub const ABOUT: About = About {
    name: "invalid-launch",
    summary: "the launch cannot work on this kernel or this target",
    example_case: "sycl-reduction-ragged-range",
    explanation: "\
The runtime will refuse the launch: the workgroup size does not divide the global size, or is not the one that the
kernel requires; or the workgroup, the grid, the workgroup memory or the parameters are over a limit of the target.

```cpp
const sycl::nd_range<1> grid(n, WG);
```

With 1000 elements and workgroups of 256, SYCL throws an `nd_range` error. Round the size up, and guard the index:

```cpp
const sycl::nd_range<1> grid((n + WG - 1) / WG * WG, WG);
```

Limits come from `[target]` in a launch file or from `--target`; CUDA's fixed limits always apply. A limit that is
exceeded only at the defaults of specialization constants is a warning.

`kscan confirm` also reports a kernel that crashes or hangs the device in a stated launch.
",
};

const AXES: [&str; 3] = ["x", "y", "z"];

pub fn check(scan: &mut Scan, launch: Option<&Launch>) {
    let target = scan.target.for_kernel(&scan.kernel.interface);
    if let Some(launch) = launch {
        check_against_kernel(scan, launch);
    }
    if scan.kernel.interface.has_workgroup {
        check_sizes(scan, &target);
        check_workgroup_memory(scan, &target);
    }
    check_parameters(scan, &target);
    check_declarations(scan, &target);
}

fn check_parameters(scan: &mut Scan, target: &Target) {
    let interface = &scan.kernel.interface;
    let bytes = interface.parameters.iter().fold(0_u64, |end, parameter| {
        end.next_multiple_of(parameter.alignment.max(1).into()) + u64::from(parameter.size)
    });
    let exceeded = |limit: Option<u32>| limit.filter(|&limit| bytes > limit.into());
    let (limit, limiter, other_way) = match (exceeded(target.parameter_bytes), exceeded(interface.max_parameter_bytes))
    {
        (Some(limit), _) => (limit, "the target allows", ""),
        (_, Some(limit)) => {
            (limit, "what the module is built for allows", ", or build with a newer toolkit and target")
        }
        _ => return,
    };
    let what = if interface.platform == Platform::Vulkan { "push constants" } else { "parameters" };
    let message = format!("the {what} take {bytes} bytes, and {limiter} {limit}");
    let help = format!("pass the large ones in a buffer{other_way}");
    report(scan, key(Kind::ParameterBytes), Level::Error, message, help);
}

/// The amounts that the binary alone decides.
fn check_declarations(scan: &mut Scan, target: &Target) {
    let interface = &scan.kernel.interface;
    let stage = target.stage_limits(interface.stage).unwrap_or_default();
    let mut amounts = vec![
        (Kind::ConstantMemory, "bytes of constant memory", interface.constant_bytes, target.constant_bytes(interface)),
        (Kind::PayloadBytes, "bytes of task payload", interface.payload_bytes, stage.payload_bytes),
    ];
    if let Stage::Mesh { vertices, primitives } = interface.stage {
        let limit = stage.max_outputs.map(u64::from);
        amounts.push((Kind::OutputVertices, "output vertices", vertices.into(), limit));
        amounts.push((Kind::OutputPrimitives, "output primitives", primitives.into(), limit));
    }
    for (kind, what, amount, limit) in amounts {
        let Some(limit) = limit.filter(|&limit| amount > limit) else { continue };
        let message = format!("the module declares {amount} {what}, and the target allows {limit}");
        report(scan, key(kind), Level::Error, message, format!("declare {} fewer", amount - limit));
    }
}

fn key(kind: Kind) -> FindingKey {
    FindingKey::new(Rule::InvalidLaunch, kind, None)
}

fn key_along(kind: Kind, axis: usize) -> FindingKey {
    FindingKey::new(Rule::InvalidLaunch, kind, Some(Slot::Axis { axis: axis as u8 }.into()))
}

fn report<'s>(scan: &'s mut Scan, key: FindingKey, level: Level, message: String, help: String) -> &'s mut Finding {
    let finding = Finding::new(key, level, message, Replay::new(Subject::Launch, scan.stated));
    scan.findings.push_mut(Finding { help: Some(help), ..finding })
}

/// The largest size that halving the longest side of `size` gives, within the limits.
fn shrunk(mut size: [u32; 3], most: u64, sides: [u32; 3]) -> [u32; 3] {
    size = std::array::from_fn(|axis| size[axis].min(sides[axis]).max(1));
    while size.iter().map(|&side| u128::from(side)).product::<u128>() > most.max(1).into() {
        let axis = (0..3).rev().find(|&axis| size[axis] > 1).unwrap_or(0);
        size[axis] /= 2;
    }
    size
}

fn check_against_kernel(scan: &mut Scan, launch: &Launch) {
    let kernel = scan.kernel;
    let required = scan.stated.required_size(scan.kernel);
    if let Some((asked, required)) = launch.workgroup.zip(required).filter(|(asked, required)| asked != required) {
        let message =
            format!("the launch asks for workgroups of {}, and the kernel requires {}", size(asked), size(required));
        report(scan, key(Kind::RequiredSize), Level::Error, message, format!("launch with `workgroup = {required:?}`"));
    }
    let Some(workgroup) = required.or(launch.workgroup) else { return };
    let invocations = workgroup.iter().map(|&side| u128::from(side)).product::<u128>();
    if let Some(most) = kernel.interface.max_invocations.filter(|&most| invocations > most.into()) {
        let message = format!(
            "a workgroup of {} has {invocations} invocations, and the kernel is built for at most {most}",
            size(workgroup)
        );
        report(
            scan,
            key(Kind::LaunchBounds),
            Level::Error,
            message,
            format!(
                "launch with `workgroup = {:?}` and more groups, or raise the kernel's launch bounds",
                shrunk(workgroup, most.into(), [u32::MAX; 3])
            ),
        );
    }

    // SYCL names its kernels by type, and never runs a smaller last workgroup.
    let is_opencl =
        kernel.interface.platform == Platform::OpenCl && !scan.module.entries()[scan.entry].name.starts_with("_ZTS");
    let Some(global) = launch.global.filter(|_| !(is_opencl && scan.target.non_uniform)) else { return };
    let Some(axis) = (0..3).find(|&axis| !global[axis].is_multiple_of(workgroup[axis].into())) else { return };
    let rounded: [u64; 3] = std::array::from_fn(|axis| {
        global[axis].checked_next_multiple_of(workgroup[axis].max(1).into()).unwrap_or(u64::MAX)
    });
    let message = format!(
        "the workgroup size {} does not divide the global size {} along {}",
        workgroup[axis], global[axis], AXES[axis]
    );
    let finding = report(
        scan,
        key_along(Kind::RaggedGrid, axis),
        Level::Error,
        message,
        format!(
            "round the global size up to {rounded:?}, and guard the kernel against ids of {} or more",
            global[axis]
        ),
    );
    finding.notes.extend(is_opencl.then(|| "this holds where workgroups must be uniform; if the device allows a smaller last one, say `non_uniform = true` in `[target]`".to_owned()));
}

/// What is stated gives an error; what also needs the default constants, a warning.
fn stated_or_default<T>(scan: &Scan, over: impl Fn(&Setting) -> Option<T>) -> Option<(Level, T)> {
    let at_defaults =
        || (!scan.kernel.interface.specs.is_empty()).then(|| over(&scan.stated.with_defaults(scan.kernel)))?;
    over(scan.stated).map(|found| (Level::Error, found)).or_else(|| Some((Level::Warning, at_defaults()?)))
}

fn check_sizes(scan: &mut Scan, target: &Target) {
    let most = target.max_workgroup.unwrap_or(u32::MAX);
    let sides = target.max_workgroup_sides.unwrap_or([u32::MAX; 3]);
    let is_limited = target.max_workgroup.is_some() || target.max_workgroup_sides.is_some();
    let over = |setting: &Setting| {
        setting
            .workgroup
            .filter(|&workgroup| !workgroup.contains(&0) && shrunk(workgroup, most.into(), sides) != workgroup)
    };
    if let Some((level, workgroup)) = is_limited.then(|| stated_or_default(scan, over)).flatten() {
        let long_axis = (0..3).find(|&axis| workgroup[axis] > sides[axis]);
        let key = long_axis.map_or(key(Kind::WorkgroupInvocations), |axis| key_along(Kind::WorkgroupSide, axis));
        let message = match long_axis {
            Some(axis) => format!(
                "the workgroup is {} long along {}, and the target allows {}",
                workgroup[axis], AXES[axis], sides[axis]
            ),
            None => format!(
                "a workgroup of {} has more invocations than the {most} that the target allows",
                size(workgroup)
            ),
        };
        report(
            scan,
            key,
            level,
            message,
            format!("the nearest size that works is {}", size(shrunk(workgroup, most.into(), sides))),
        );
    }
    if let Some((groups, limits)) = scan.stated.groups.zip(target.max_groups)
        && let Some(axis) = (0..3).find(|&axis| groups[axis] > limits[axis])
    {
        let message = format!(
            "the launch has {} workgroups along {}, and the target allows {}",
            groups[axis], AXES[axis], limits[axis]
        );
        report(
            scan,
            key_along(Kind::GroupCount, axis),
            Level::Error,
            message,
            format!(
                "launch at most {} along {}, and spread the rest over another axis or a loop",
                limits[axis], AXES[axis]
            ),
        );
    }
}

fn check_workgroup_memory(scan: &mut Scan, target: &Target) {
    let kernel = scan.kernel;
    let variables = || {
        kernel
            .body
            .objects
            .iter()
            .filter(|(_, object)| (object.space, object.kind) == (Space::Workgroup, ObjectKind::Variable))
    };
    let payload = target.stage_limits(kernel.interface.stage).map_or(0, |_| kernel.interface.payload_bytes);
    // The driver chooses the order of variables, so only their sizes are certain. Local arguments come with their padding.
    let statics = |setting: &Setting| {
        variables()
            .filter_map(|(id, _)| setting.extent(kernel, id))
            .fold(payload, |sum, (_, size)| sum.saturating_add(size as u64))
    };
    let launched = scan
        .stated
        .allocations
        .iter()
        .filter_map(|allocation| allocation.local_start?.checked_add(allocation.size?))
        .max()
        .unwrap_or(0);
    let (limit, launched, what) = match (target.static_shared_bytes(&kernel.interface), target.shared_bytes) {
        (Some(limit), _) if statics(scan.stated) > limit => (limit, 0, "static shared memory"),
        (_, Some(limit)) => (limit, launched, "workgroup memory"),
        _ => return,
    };
    let Some((level, total)) = stated_or_default(scan, |setting| {
        Some(statics(setting).saturating_add(launched)).filter(|&total| total > limit)
    }) else {
        return;
    };
    let setting = scan.stated.with_defaults(kernel);
    let mut parts: Vec<String> = variables()
        .filter_map(|(id, _)| {
            Some(format!("{} takes {}", wording::name(kernel, Some(id)), setting.extent(kernel, id)?.1))
        })
        .collect();
    parts.extend((payload > 0).then(|| format!("the task payload takes {payload}")));
    parts.extend((launched > 0).then(|| format!("the launch adds {launched}")));
    let help = match limit.checked_sub(total - launched).filter(|_| launched > 0) {
        Some(room) => format!("the launch can add at most {room} bytes"),
        None => format!("make the arrays {} smaller", wording::counted(total - limit, "byte")),
    };
    let message = format!("the kernel needs {total} bytes of {what}, and the target has {limit}");
    let finding = report(scan, key(Kind::WorkgroupMemory), level, message, help);
    finding.notes.push(
        parts.join(", ") + if level == Level::Warning { ", at the default specialization constants" } else { "" },
    );
}
