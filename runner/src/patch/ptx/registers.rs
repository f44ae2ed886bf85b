//! Keeps a patched kernel within the registers of a block. The checks take some, and a compiler that is told nothing
//! of the block may take more than its threads can have, so that the launch fails.

use kscan_analyzer::ptx::PtxModule;
use kscan_analyzer::ptx::cursor::Cursor;

use super::Edit;
use crate::Plan;

const REGISTERS_IN_BLOCK: u64 = 65_536;
/// Registers are handed out in these steps, to four warps at a time.
const REGISTER_STEP: u64 = 8;
const THREAD_STEP: u64 = 128;

pub fn bounds(module: &PtxModule, entry: usize, plan: &Plan) -> Vec<Edit> {
    let kernel = &module.functions[module.kernel_function(entry) as usize];
    let Some(body) = &kernel.body else { return Vec::new() };
    let brace = body.start - 1;
    let mut edits = Vec::new();

    // A kernel's own limit on registers overrides what its threads would give.
    let threads = plan.invocations_in_group().min(REGISTERS_IN_BLOCK).next_multiple_of(THREAD_STEP);
    let most = REGISTERS_IN_BLOCK / threads / REGISTER_STEP * REGISTER_STEP;
    let name = kernel.name.as_ptr().addr() - module.text().as_ptr().addr();
    let mut cursor = Cursor::new(&module.text()[..brace], name);
    while cursor.peek().is_some() {
        match cursor.word() {
            b".maxnreg" => {
                let start = cursor.at;
                if cursor.integer().is_some_and(|own| own > most) {
                    edits.push(Edit { span: start..cursor.at, text: format!(" {most}") });
                }
            }
            [] => cursor.at += 1,
            _ => {}
        }
    }
    if kernel.required_size.or(kernel.max_size).is_none() {
        let [x, y, z] = plan.workgroup;
        edits.push(Edit { span: brace..brace, text: format!("\n.maxntid {x}, {y}, {z}\n") });
    }
    edits
}
