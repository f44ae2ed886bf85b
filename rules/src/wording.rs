//! Phrases that several rules use.

use kscan_analyzer::Kernel;
use kscan_analyzer::eval::Sample;
use kscan_analyzer::ir::{Access, AccessKind, ObjectId, ObjectKind, Space};
pub use kscan_analyzer::plural::counted;

pub fn triple<T: std::fmt::Display>([x, y, z]: [T; 3]) -> String {
    format!("({x}, {y}, {z})")
}

pub fn size<T: std::fmt::Display>([x, y, z]: [T; 3]) -> String {
    format!("{x}x{y}x{z}")
}

pub fn verb(access: &Access) -> &'static str {
    match access.kind {
        AccessKind::Read => "read",
        AccessKind::Write => "write",
        AccessKind::Update => "update",
    }
}

/// An object's name, in backticks unless it is a phrase.
pub fn name(kernel: &Kernel, object: Option<ObjectId>) -> String {
    match object.map(|object| &kernel.body.objects[object]) {
        Some(object) if object.kind == ObjectKind::DynamicShared => "dynamic shared memory".to_owned(),
        Some(object) if object.name.contains(' ') => object.name.clone(),
        Some(object) if !object.name.is_empty() => format!("`{}`", object.name),
        _ => "a buffer".to_owned(),
    }
}

/// What kind of thing an object is, and its name: ``workgroup array `tile` ``.
pub fn described(kernel: &Kernel, object: Option<ObjectId>) -> String {
    let name = name(kernel, object);
    let Some(object) = object.map(|object| &kernel.body.objects[object]) else { return name };
    let kind = match (object.space, object.kind) {
        (Space::Workgroup, ObjectKind::Pointee) if !name.starts_with('`') => "the local memory of",
        (_, ObjectKind::Pointee) if name.starts_with("argument") => "the buffer of",
        _ if !name.starts_with('`') => return name,
        (Space::Workgroup, ObjectKind::Pointee) => "local argument",
        (Space::Workgroup, _) => "workgroup array",
        (Space::Private, _) => "private array",
        (Space::Argument, _) => "parameter",
        (Space::Global, ObjectKind::Variable) => "table",
        (Space::Global, _) => "buffer",
    };
    format!("{kind} {name}")
}

/// `when the local id is (3, 0, 0), in iteration 2`. Iterations count from 1.
pub fn when(sample: &Sample, group: [u64; 3]) -> String {
    let mut text = format!("when the local id is {}", triple(sample.local_id));
    if group != [0; 3] {
        text += &format!(" in workgroup {}", triple(group));
    }
    text + &iteration(&sample.iterations)
}

pub fn iteration(iterations: &[u64]) -> String {
    let numbers: Vec<String> = iterations.iter().map(|iteration| (iteration + 1).to_string()).collect();
    if iterations.iter().all(|&iteration| iteration == 0) {
        String::new()
    } else {
        format!(", in iteration {}", numbers.join("."))
    }
}
