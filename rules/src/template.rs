//! A launch table to fill in.

use std::fmt::Write;

use kscan_analyzer::ir::{ObjectKind, Op, Space};
use kscan_analyzer::kernel::{Field, Parameter, Platform, Scalar};
use kscan_analyzer::launch::{Setting, Target, describe_parameters};
use kscan_analyzer::{Kernel, Module};

/// One `[[launch]]` table for an entry point. As it stands it says nothing, so it checks like no launch at all.
pub fn launch_template(module: &Module, entry: usize, module_name: &str) -> String {
    let mut text =
        format!("[[launch]]\nmodule = {}\nkernel = {}\n", quoted(module_name), quoted(&module.entries()[entry].name));
    match module.kernel(entry) {
        Ok(kernel) => _ = write_values(&mut text, &kernel),
        Err(cause) => text += &format!("# The kernel could not be analysed: {cause}.\n"),
    }
    text
}

fn quoted(text: &str) -> String {
    let escape = |character: char| {
        if character.is_control() || "\"\\".contains(character) {
            format!("\\u{:04X}", character as u32)
        } else {
            character.into()
        }
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn write_values(text: &mut String, kernel: &Kernel) -> std::fmt::Result {
    let objects = &kernel.body.objects;
    let interface = &kernel.interface;
    // The descriptions come in the order in which they are written here.
    let mut comments = describe_parameters(kernel).into_iter().map(|line| line.replace(char::is_control, " "));
    let mut comment = || comments.next().unwrap_or_default();
    match Setting::of_binary(kernel, &Target::default()).workgroup {
        Some([x, y, z]) => writeln!(text, "workgroup = [{x}, {y}, {z}]")?,
        None => writeln!(text, "# workgroup = [64, 1, 1]")?,
    }
    writeln!(text, "# groups = [1, 1, 1]")?;
    if !interface.parameters.is_empty() {
        writeln!(text, "{} = [", if interface.platform == Platform::Vulkan { "push" } else { "args" })?;
        for parameter in &interface.parameters {
            let lines: Vec<Option<&Field>> = match interface.platform {
                Platform::Vulkan => parameter.fields.iter().map(Some).collect(),
                _ => vec![parameter.fields.first().filter(|_| !parameter.is_aggregate)],
            };
            for field in lines {
                writeln!(
                    text,
                    "    \"?\",  # {}{}",
                    comment(),
                    field.map_or("", |field| hint(kernel, parameter, field))
                )?;
            }
        }
        writeln!(text, "]")?;
    }
    let mut bindings: Vec<_> = objects
        .values()
        .filter_map(
            |object| if let ObjectKind::Binding { set, binding } = object.kind { Some((set, binding)) } else { None },
        )
        .collect();
    bindings.sort_unstable();
    bindings.dedup();
    if !bindings.is_empty() {
        writeln!(text, "bindings = [")?;
        for (set, binding) in bindings {
            writeln!(text, "    {{ set = {set}, binding = {binding} }},  # {}; add `buffer = BYTES`", comment())?;
        }
        writeln!(text, "]")?;
    }
    for spec in interface.specs.values() {
        writeln!(text, "spec.{} = \"?\"  # {}", spec.id, comment())?;
    }
    if objects.values().any(|object| object.kind == ObjectKind::DynamicShared) {
        writeln!(text, "# dynamic_shared = BYTES")?;
    }
    Ok(())
}

fn hint(kernel: &Kernel, parameter: &Parameter, field: &Field) -> &'static str {
    let pointee = kernel
        .body
        .objects
        .values()
        .find(|object| kernel.body.op(object.base) == Op::Input(parameter.object, field.offset));
    match (field.scalar, pointee.map(|object| object.space)) {
        (Scalar::Pointer { is_workgroup: true, .. }, _) | (_, Some(Space::Workgroup)) => "; give `{ local = BYTES }`",
        (Scalar::Pointer { .. }, _) | (_, Some(_)) => "; give `{ buffer = BYTES }`",
        _ => "",
    }
}
