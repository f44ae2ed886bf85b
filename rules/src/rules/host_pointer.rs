use kscan_analyzer::eval::{Sample, Slice, Watch};
use kscan_analyzer::flow::Dependence;
use kscan_analyzer::ir::{AccessId, Exit, ObjectId, ObjectKind, Op, Scope, Space};
use kscan_analyzer::kernel::Platform;
use kscan_analyzer::names;

use super::About;
use crate::scan::Scan;
use crate::search::Observation;
use crate::{Finding, FindingKey, Kind, Level, Rule, Subject, wording};

pub const ABOUT: About = About {
    name: "host-pointer",
    summary: "the kernel reads or writes through a pointer into host memory",
    example_case: "cuda-captured-this",
    explanation: "\
The kernel follows a pointer to ordinary host memory, which the device cannot reach. The usual cause is a kernel lambda
in a method: naming a member captures `this`, not the member.

```cuda
for_each<<<blocks, 256>>>(count_, [=] __device__(int i) {
    position_[i] += step_ * velocity_[i];
```

Copy the members to locals first, or capture `*this`:

```cuda
float step = step_;
for_each<<<blocks, 256>>>(count_, [=] __device__(int i) {
    position[i] += step * velocity[i];
```

It is an error when the launch file says that the pointer is `{ host = N }`. From the binary alone, a slot of a method's
closure that is read like an object is a warning, because the object may live in shared or managed memory. A target
with `host_memory = true` has no such findings. A kernel that wraps another, as SYCL's for a rounded range does, is
listed under that one's finding.
",
};

/// How many objects that the first run did not reach get a search of their own.
const MAX_STEERED: usize = 4;
/// No scalar is wider.
const POINTER_BYTES: u32 = 8;

/// The method that a kernel's closure is written in.
#[derive(PartialEq)]
struct Method {
    class: String,
    name: String,
    /// A `const` function is certainly a method; another qualified name may be one in a namespace.
    is_const: bool,
    takes_table: bool,
}

pub fn suspects(scan: &Scan) -> Vec<AccessId> {
    if scan.target.host_memory {
        return Vec::new();
    }
    let has_host = scan.stated.allocations.iter().any(|allocation| allocation.is_host);
    let is_host = |object| {
        scan.stated.allocation_of(scan.kernel, object).is_some_and(|(allocation, _)| allocation.is_host)
            || scan.kernel.is_behind_loaded_pointer(object)
    };
    let stated = scan.accesses().filter(|&access| has_host && scan.object(access).is_none_or(is_host));
    stated.chain(captured_this(scan).into_iter().flat_map(|(object, _)| scan.accesses_of(object))).collect()
}

pub fn check(scan: &mut Scan, suspects: Vec<AccessId>, survey: &[Observation]) {
    let Some(first) = survey.first().filter(|_| !suspects.is_empty()) else { return };
    let this = captured_this(scan);
    let mut unseen = suspects;
    for seen in survey {
        judge(scan, seen, &this, &mut unseen);
    }
    unseen.dedup_by_key(|&mut access| scan.object(access));
    for access in unseen.into_iter().take(MAX_STEERED) {
        let slice = Slice::new(scan.kernel, Watch { accesses: vec![access], ..Watch::default() });
        let seen = scan.steer(&slice, scan.observe(&slice, &first.plan(crate::search::Effort::THOROUGH)), access);
        judge(scan, &seen, &this, &mut vec![access]);
    }
}

fn judge(scan: &mut Scan, seen: &Observation, this: &[(ObjectId, Method)], unseen: &mut Vec<AccessId>) {
    let method_of =
        |sample: &Sample| this.iter().find(|(object, _)| Some(*object) == sample.object).map(|(_, method)| method);
    let is_unstated =
        |sample: &Sample| sample.object.is_some_and(|object| scan.stated.allocation_of(scan.kernel, object).is_none());
    let likely: Vec<_> =
        seen.run.reached.iter().filter(|(_, sample)| method_of(sample).is_some() && is_unstated(sample)).collect();
    for (level, (&access, sample)) in seen
        .run
        .host
        .iter()
        .map(|fault| (Level::Error, fault))
        .chain(likely.into_iter().map(|fault| (Level::Warning, fault)))
    {
        unseen.retain(|&other| scan.object(other) != scan.object(access));
        let level = level.min(scan.level_behind_data(access).unwrap_or(Level::Warning));
        if !scan.joins_finding(Rule::HostPointer, level, access) {
            let finding = describe(scan, level, method_of(sample), access, seen, sample);
            scan.report(sample.object, finding);
        }
    }
}

fn describe(
    scan: &Scan,
    level: Level,
    method: Option<&Method>,
    access: AccessId,
    seen: &Observation,
    sample: &Sample,
) -> Finding {
    let verb = wording::verb(&scan.kernel.body.accesses[access]);
    let name = wording::name(scan.kernel, sample.object);
    let (kind, message) = match method {
        Some(_) => (Kind::CapturedThis, format!("{verb} of a member through a captured `this`")),
        None => (Kind::HostMemory, format!("{verb} of host memory through {name}")),
    };
    let key = FindingKey::in_memory(Rule::HostPointer, kind, scan.kernel, sample.object);
    let mut finding = scan.witnessed(key, level, message, Subject::Accesses(vec![access]), seen, sample);
    if let Some(Method { class, name: method, .. }) = method {
        finding.labels.push(
            scan.access_label(access, format!("this uses the member at byte {} of the `{class}`", sample.offset)),
        );
        finding.notes.push(format!("the lambda in `{class}::{method}` uses a member, and that captured `this` (as {name}), not the member's value"));
        finding.notes.push(match level {
            Level::Error => {
                "the launch says that the object is in host memory, which the device cannot reach".to_owned()
            }
            _ => "this works only if the object lives in shared, managed or device memory".to_owned(),
        });
        finding.help = Some(
            "copy the member to a local before the launch and use that in the lambda, or capture `*this`".to_owned(),
        );
    } else {
        finding
            .labels
            .push(scan.access_label(access, format!("byte {} {}", sample.offset, wording::when(sample, seen.group))));
        finding
            .notes
            .push(format!("the launch says that {name} points to ordinary host memory, which the device cannot reach"));
        finding.help = Some("pass a copy in device or shared memory, or pass the data by value".to_owned());
    }
    finding
}

/// The pointers in a method's closure that are read like an object.
fn captured_this(scan: &Scan) -> Vec<(ObjectId, Method)> {
    let kernel = scan.kernel;
    let body = &kernel.body;
    let symbol = &scan.module.entries()[scan.entry].name;
    // Demangling is slow, and `ZN` opens every name that is local to a qualified function.
    if !symbol.get(2..).is_some_and(|rest| rest.contains("ZN")) {
        return Vec::new();
    }
    let mut methods = None;
    let pointers =
        body.objects.iter().filter(|(_, object)| (object.kind, object.space) == (ObjectKind::Pointee, Space::Global));
    let found = pointers.filter_map(|(id, object)| {
        let Op::Input(owner, offset) = body.op(object.base) else { return None };
        let parameter = kernel.interface.parameters.iter().find(|parameter| parameter.object == owner)?;
        let declared_class =
            kernel.interface.field(owner, offset).and_then(|field| field.pointee.as_deref()).map(class_name);
        // SYCL passes each capture on its own; in CUDA the closure is one struct.
        if !parameter.is_aggregate && kernel.interface.platform != Platform::OpenCl {
            return None;
        }
        let members = members(scan, id);
        if declared_class.is_none() && (members.is_none() || has_asserted_length(scan, owner, offset)) {
            return None;
        }

        let is_it = |method: &Method| match (&declared_class, &members) {
            (Some(class), _) => *class == method.class,
            (None, Some(Members { count, are_mixed, lead_to_memory })) => {
                *are_mixed
                    || *count > 1 && (method.is_const || *lead_to_memory)
                    || *lead_to_memory && !method.takes_table
            }
            (None, None) => false,
        };
        let methods = methods.get_or_insert_with(|| methods_in(&names::full_name(symbol)));
        Some((id, methods.swap_remove(methods.iter().position(is_it)?)))
    });
    found.collect()
}

/// Whether the slot beside a pointer must pass an assertion of its own, as the length of a span does for `span[0]`.
fn has_asserted_length(scan: &Scan, closure: ObjectId, pointer: u32) -> bool {
    let kernel = scan.kernel;
    let body = &kernel.body;
    let is_length = |input| matches!(body.op(input), Op::Input(owner, offset) if owner == closure && offset.abs_diff(pointer) == POINTER_BYTES);
    body.blocks.values().any(|block| match block.exit {
        Exit::Branch(test, yes, no) if [yes, no].iter().any(|&way| kernel.control().is_doomed(way)) => {
            body.insts[test].scope == Scope::Launch
                && matches!(Dependence::of_data(kernel, scan.stated, [test]).inputs[..], [input] if is_length(input))
        }
        _ => false,
    })
}

/// How an object is read, where every access to it is at a constant offset.
struct Members {
    count: usize,
    are_mixed: bool,
    /// Whether one is a pointer that the kernel goes on through.
    lead_to_memory: bool,
}

fn members(scan: &Scan, object: ObjectId) -> Option<Members> {
    let body = &scan.kernel.body;
    let member =
        |access| Some((scan.assessment(access).offset?.as_constant()?, body.constant(body.accesses[access].width)?));
    let mut members = scan.accesses_of(object).map(member).collect::<Option<Vec<_>>>()?;
    members.sort_unstable();
    members.dedup();
    let is_read_from_it =
        |base| matches!(body.op(base), Op::Read(access, _) if scan.object(body.access_at(access)) == Some(object));
    let lead_to_memory = body.objects.values().any(|other| is_read_from_it(other.base));
    // Neighbours of one array may be loaded together, so a vector's width tells nothing.
    let are_mixed = members.iter().any(|member| member.1 != members[0].1)
        && members.iter().all(|member| member.1 <= POINTER_BYTES.into());
    Some(Members { count: members.len(), are_mixed, lead_to_memory })
}

/// `Rod` for LLVM's `class.physics::Rod.3`.
fn class_name(type_name: &str) -> String {
    let name = names::without(type_name.split_once('.').map_or(type_name, |(_, name)| name), ['<', '>'], "");
    name.rsplit("::").next().and_then(|last| last.split('.').next()).unwrap_or_default().to_owned()
}

/// Each `Class::method(...)::` in a demangled name.
fn methods_in(name: &str) -> Vec<Method> {
    let scopes = name
        .match_indices(")::")
        .map(|(end, _)| (end, false))
        .chain(name.match_indices(") const::").map(|(end, _)| (end, true)));
    let method = |(end, is_const): (usize, bool)| {
        let open = opening(name, end, [b'(', b')'])?;
        let (before, method) = last_name(&name[..open])?;
        let (_, class) = last_name(before.strip_suffix("::")?)?;
        Some(Method {
            class: class.to_owned(),
            name: method.to_owned(),
            is_const,
            takes_table: name[open..end].contains("**") || name[open..end].contains("* const*"),
        })
    };
    let mut methods: Vec<Method> = scopes.filter_map(method).collect();
    // A closure's type comes up again among the kernel's parameters.
    methods.dedup();
    methods
}

/// The identifier at the end of `text`, without template arguments, and what comes before it.
fn last_name(text: &str) -> Option<(&str, &str)> {
    let text = if text.ends_with('>') { &text[..opening(text, text.len() - 1, [b'<', b'>'])?] } else { text };
    let before = text.trim_end_matches(|character: char| character.is_alphanumeric() || character == '_');
    Some((before, &text[before.len()..])).filter(|(_, name)| !name.is_empty())
}

/// The position of the bracket that the one at `close` closes.
fn opening(text: &str, close: usize, [open_byte, close_byte]: [u8; 2]) -> Option<usize> {
    let mut depth = 0;
    text.as_bytes()[..=close].iter().rposition(|&byte| {
        depth += i32::from(byte == close_byte) - i32::from(byte == open_byte);
        depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_method_around_a_closure() {
        let methods = methods_in(&names::full_name("_Z12parallel_forIZNK7physics5TableIdE6sampleEPKdPdiEUliE_EviT_"));
        let found: Vec<_> = methods.iter().map(|method| (&*method.class, &*method.name, method.is_const)).collect();
        assert_eq!(found, [("Table", "sample", true)]);
        assert!(methods_in(&names::full_name("_Z8for_eachIZ4stepPfEUliE_EviT_")).is_empty());
    }
}
