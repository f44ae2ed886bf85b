//! Patches PTX, by editing its text.

mod emitter;
mod function;
mod registers;

use std::ops::Range;

use kscan_analyzer::ptx::PtxModule;
use kscan_analyzer::ptx::cursor::Cursor;
use kscan_analyzer::ptx::statements::Operand;

use super::checks::Checks;
use super::{Coverage, Patched};
use emitter::{Code, RECORD_FUNCTION};
use function::Function;

struct Edit {
    span: Range<usize>,
    text: String,
}

pub fn patch(module: &PtxModule, entry: usize, checks: &Checks) -> Result<Patched, String> {
    if module.address_width != 64 {
        return Err("the module has 32-bit addresses, and the runner only 64-bit ones".to_owned());
    }
    let text = module.text();
    let mut coverage = vec![Coverage::None; checks.watch.sites.len()];
    let mut edits = Vec::new();
    let mut reached = vec![module.kernel_function(entry)];
    let mut next = 0;
    while let Some(&index) = reached.get(next) {
        next += 1;
        let declared = &module.functions[index as usize];
        let Some(body) = declared.body.clone() else { continue };
        let parsed = module.code(declared).map_err(|cause| format!("the kernel cannot be patched: {cause}"))?;
        for operand in parsed.statements.iter().flat_map(|statement| parsed.operands(statement.operands)) {
            if let Operand::Function(callee) = *operand
                && !reached.contains(&callee)
            {
                reached.push(callee);
            }
        }
        edits.extend(Function { module, parsed: &parsed, body, checks }.edits(&mut coverage));
    }

    // A library's other kernels would take the driver minutes to compile. Debug tables refer to labels inside them.
    if !text.windows(b".debug_info".len()).any(|window| window == b".debug_info") {
        let others =
            module.functions.iter().zip(0..).filter(|(function, index)| function.is_kernel && !reached.contains(index));
        let bodies = others.filter_map(|(function, _)| function.body.clone());
        edits.extend(bodies.map(|span| Edit { span, text: "\n\tret;\n".to_owned() }));
    }
    edits.extend(registers::bounds(module, entry, checks.plan));
    let header = header_end(text);
    edits.push(Edit { span: header..header, text: record_function(checks) });

    edits.sort_by_key(|edit| (edit.span.start, edit.span.end));
    let mut code = Vec::new();
    let mut copied = 0;
    for edit in edits {
        code.extend_from_slice(text.get(copied..edit.span.start).ok_or("the kernel's statements overlap")?);
        code.extend_from_slice(edit.text.as_bytes());
        copied = edit.span.end;
    }
    code.extend_from_slice(&text[copied..]);
    Ok(Patched { code, kernel: None, coverage, report_binding: None })
}

/// The end of `.version`, `.target` and `.address_size`, which must come first.
fn header_end(text: &[u8]) -> usize {
    let mut cursor = Cursor::new(text, 0);
    while cursor.peek().is_some() {
        match cursor.word() {
            b".address_size" => {
                cursor.integer();
                break;
            }
            [] => cursor.at += 1,
            _ => {}
        }
    }
    cursor.at
}

fn record_function(checks: &Checks) -> String {
    let mut code = Code::new(checks.report_address());
    let [record, detail] = ["record", "detail"].map(|name| code.new_number("mov.b64", format_args!("%kscan_{name}")));
    checks.record(&mut code, record, detail);
    let registers = code.register_declarations();
    let body = code.take();
    format!(
        "\n.func {RECORD_FUNCTION}(.reg .b64 %kscan_record, .reg .b64 %kscan_detail)\n{{{registers}\t{body}ret;\n}}\n"
    )
}
