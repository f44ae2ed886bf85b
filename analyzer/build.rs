//! Condenses rspirv's grammar into tables without pointers. Linked as it is, its thousands of relocations would cost
//! more at start-up than scanning a small module does.

use std::fmt::Write;

use rspirv::grammar::{INSTRUCTION_TABLE, Instruction, OperandKind, OperandQuantifier};
use rspirv::spirv;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut instructions: Vec<_> = INSTRUCTION_TABLE.iter().collect();
    instructions.sort_by_key(|instruction| instruction.opcode as u32);
    instructions.dedup_by_key(|instruction| instruction.opcode as u32);

    let mut table = format!("static GRAMMAR: [Grammar; {}] = [\n", instructions.len());
    for instruction in &instructions {
        let has = |kind| instruction.operands.iter().any(|operand| operand.kind == kind);
        let mut capabilities = [0; 4];
        for (slot, capability) in capabilities.iter_mut().zip(instruction.capabilities) {
            *slot = *capability as u32;
        }
        writeln!(
            table,
            "Grammar {{ opcode: {}, has_type: {}, has_result: {}, ids: {:#x}, capabilities: {capabilities:?} }},",
            instruction.opcode as u32,
            has(OperandKind::IdResultType),
            has(OperandKind::IdResult),
            id_operands(instruction),
        )?;
    }
    let mut index = [u16::MAX; 512];
    for (position, instruction) in instructions.iter().enumerate() {
        if let Some(slot) = index.get_mut(instruction.opcode as usize) {
            *slot = position as u16;
        }
    }
    writeln!(table, "];\nstatic CORE_INDEX: [u16; 512] = {index:?};")?;
    let core =
        (0..512).map(|opcode| spirv::Op::from_u32(opcode).map_or("None".to_owned(), |op| format!("Some(Op::{op:?})")));
    writeln!(table, "static CORE_OPS: [Option<Op>; 512] = [{}];", core.collect::<Vec<_>>().join(", "))?;
    std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("grammar.rs"), table)?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

/// One bit for each operand word that is certainly an id.
fn id_operands(instruction: &Instruction) -> u32 {
    use OperandKind::*;
    let mut bits = 0;
    for (index, operand) in instruction.operands.iter().enumerate() {
        match (operand.kind, operand.quantifier) {
            (IdRef | PairIdRefIdRef, OperandQuantifier::ZeroOrMore) => bits |= u32::MAX << index,
            (IdRef | IdResult | IdResultType | IdScope | IdMemorySemantics, _) => bits |= 1 << index,
            (LiteralString | MemoryAccess | ImageOperands, _) => break,
            _ => {}
        }
    }
    bits
}
