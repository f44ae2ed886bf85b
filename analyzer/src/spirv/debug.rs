//! Source lines and readable instructions. Nothing here runs until there is something to report.

use std::fmt::Write;

use spirv::{NonsemanticShaderDebuginfo100Op as DebugOp, Op};

use super::words::{HEADER_WORDS, Instruction};
use super::{InstructionSet, SpirvModule};
use crate::source::{ListingLine, SourceLine};

/// A longer chain of inlined calls is taken for a cycle.
const MAX_INLINING: usize = 256;

impl SpirvModule<'_> {
    fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        Instruction::all_from(&self.words, HEADER_WORDS as u32)
    }

    /// Both debug sets number their common instructions alike.
    fn debug_op(&self, inst: Instruction) -> Option<DebugOp> {
        let set = self
            .instruction_sets
            .get(&inst.word(2))
            .filter(|_| inst.is(Op::ExtInst) || inst.is(Op::ExtInstWithForwardRefsKHR))?;
        matches!(set, InstructionSet::OpenClDebug | InstructionSet::ShaderDebug)
            .then(|| DebugOp::from_u32(inst.word(3)))?
    }

    fn debug_number(&self, inst: Instruction, operand: usize) -> u32 {
        match self.instruction_sets.get(&inst.word(2)) {
            Some(InstructionSet::ShaderDebug) => self.constant(inst.word(4 + operand)).unwrap_or(0) as u32,
            _ => inst.word(4 + operand),
        }
    }

    /// The text of an `OpString`, or the file of a `DebugSource`.
    fn text(&self, id: u32) -> Option<String> {
        let inst = self.definition(id);
        let inst = if self.debug_op(inst) == Some(DebugOp::DebugSource) { self.definition(inst.word(4)) } else { inst };
        inst.is(Op::String).then(|| inst.string(1).0)
    }

    fn source_line(&self, file: u32, line: u32, column: u32) -> Option<SourceLine> {
        Some(SourceLine { file: self.text(file)?, line, column }).filter(|_| line > 0)
    }

    /// The source line of the instruction at `position`, then those of the calls that it was inlined from.
    pub(crate) fn source_lines(&self, position: u32) -> Vec<SourceLine> {
        if !self.has_strings {
            return Vec::new();
        }
        let blocks_before = self.blocks.partition_point(|block| block.label <= position) as u32;
        let function = self.functions.partition_point(|function| function.end < blocks_before);
        let Some(blocks) = self.functions.get(function).filter(|blocks| blocks.start < blocks_before) else {
            return self.declaration_line(position).into_iter().collect();
        };
        let mut line = None;
        let mut inlined_at = 0;
        for inst in Instruction::all_from(&self.words, self.blocks[blocks.start as usize].label)
            .take_while(|inst| inst.position < position)
        {
            match self.debug_op(inst) {
                Some(DebugOp::DebugLine) if self.debug_number(inst, 1) > 0 => {
                    line = Some((inst.word(4), self.debug_number(inst, 1), self.debug_number(inst, 3)))
                }
                Some(DebugOp::DebugScope) => inlined_at = inst.word(5),
                _ if inst.is(Op::Line) && inst.word(1) > 0 => line = Some((inst.word(0), inst.word(1), inst.word(2))),
                _ => {}
            }
        }
        let mut lines: Vec<_> =
            line.and_then(|(file, line, column)| self.source_line(file, line, column)).into_iter().collect();
        for _ in 0..MAX_INLINING {
            let call = self.definition(inlined_at);
            if self.debug_op(call) != Some(DebugOp::DebugInlinedAt) {
                break;
            }
            // Version 200 of the set puts a column between the line and the scope.
            let has_column = self.constant(call.word(5)).is_some();
            let column = if has_column { self.debug_number(call, 1) } else { 0 };
            let scope = self.definition(call.word(5 + usize::from(has_column)));
            let file = scope.word(if self.debug_op(scope) == Some(DebugOp::DebugFunction) { 6 } else { 4 });
            lines.extend(self.source_line(file, self.debug_number(call, 0), column));
            inlined_at = call.word(6 + usize::from(has_column));
        }
        lines
    }

    fn declaration_line(&self, position: u32) -> Option<SourceLine> {
        let id = self.instruction(position).result()?;
        self.instructions().take_while(|inst| !inst.is(Op::Function)).find_map(|inst| match self.debug_op(inst) {
            Some(DebugOp::DebugGlobalVariable) if inst.word(11) == id => {
                self.source_line(inst.word(6), self.debug_number(inst, 3), 0)
            }
            _ if inst.is(Op::Line) && inst.end() == position => {
                self.source_line(inst.word(0), inst.word(1), inst.word(2))
            }
            _ => None,
        })
    }

    pub(crate) fn source_files(&self) -> Vec<String> {
        let instructions = self.has_strings.then(|| self.instructions()).into_iter().flatten();
        let named = instructions.filter_map(|inst| match self.debug_op(inst) {
            Some(DebugOp::DebugSource) => Some(inst.word(4)),
            _ => inst.is(Op::Line).then(|| inst.word(0)),
        });
        named.collect::<rustc_hash::FxHashSet<_>>().into_iter().filter_map(|id| self.text(id)).collect()
    }

    pub(crate) fn embedded_source(&self, file: &str) -> Option<String> {
        let mut found: Option<String> = None;
        for inst in self.instructions().take_while(|inst| !inst.is(Op::Function)) {
            let names_file = |id| self.text(id).is_some_and(|name| name == file);
            match (&mut found, self.debug_op(inst)) {
                (Some(text), _) if inst.is(Op::SourceContinued) => text.push_str(&inst.string(0).0),
                (Some(text), Some(DebugOp::DebugSourceContinued)) => text.push_str(&self.text(inst.word(4))?),
                (Some(_), _) => break,
                (None, Some(DebugOp::DebugSource)) if names_file(inst.word(4)) => {
                    // LLVM keeps a checksum where the text would be.
                    found = self.text(inst.word(5)).filter(|text| !text.is_empty() && !text.starts_with("//__CSK_"));
                }
                (None, _) if inst.is(Op::Source) && names_file(inst.word(2)) => {
                    found = Some(inst.string(3).0).filter(|text| !text.is_empty())
                }
                (None, _) => {}
            }
        }
        // glslang puts lines of its own before the user's first.
        let text = found?;
        Some(
            text.split_once("#line 1\n")
                .filter(|_| text.starts_with("// OpModuleProcessed"))
                .map_or(&*text, |(_, rest)| rest)
                .to_owned(),
        )
    }

    /// The instructions at `positions`, which are in order, as an assembler would show them.
    pub(crate) fn listing(&self, positions: &[u32]) -> Vec<ListingLine> {
        let starts = self.starts.get_or_init(|| self.instructions().map(|inst| inst.position).collect());
        let line = |position: &u32| {
            let number = starts.binary_search(position).ok()? as u32 + 1;
            Some(ListingLine { number, text: self.disassemble(Instruction::at(&self.words, *position)?) })
        };
        positions.iter().filter_map(line).collect()
    }

    fn disassemble(&self, inst: Instruction) -> String {
        let mut text = inst.result().map(|result| format!("{} = ", self.id_text(result))).unwrap_or_default();
        _ = match inst.op() {
            Some(op) => write!(text, "Op{op:?}"),
            None => write!(text, "Op#{}", inst.opcode),
        };
        let skipped =
            inst.grammar().map_or(0, |grammar| usize::from(grammar.has_type) + usize::from(grammar.has_result));
        for (index, &word) in inst.operands.iter().enumerate().skip(skipped).take(8) {
            _ = match inst.op() {
                _ if inst.is_id(index) => write!(text, " {}", self.id_text(word)),
                Some(Op::Variable) if let Some(class) = spirv::StorageClass::from_u32(word) => {
                    write!(text, " {class:?}")
                }
                Some(Op::Capability) if let Some(capability) = spirv::Capability::from_u32(word) => {
                    write!(text, " {capability:?}")
                }
                _ => write!(text, " {word}"),
            };
        }
        text
    }

    fn id_text(&self, id: u32) -> String {
        match (self.type_(self.type_of(id)), self.constant(id), self.name(id)) {
            (super::Type::Integer(width), Some(bits), _) => {
                crate::ir::arithmetic::signed(bits, width.max(32)).to_string()
            }
            (_, _, Some(name)) if name.len() <= 40 => format!("%{name}"),
            _ => format!("%{id}"),
        }
    }
}
