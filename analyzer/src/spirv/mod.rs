//! The SPIR-V front end.

mod debug;
mod features;
mod lower;
mod reach;
mod runtime;
mod types;
pub mod words;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use spirv::{Capability, Decoration, Op};

use crate::module::{Entry, ReadError};
pub use types::{Layout, Type};
use words::{HEADER_WORDS, Instruction};

/// The specification's own limit on ids.
const MAX_ID_BOUND: u32 = 4_194_303;

/// A module with an index of its ids. Nothing in it is trusted: a missing definition reads as `OpNop`.
pub struct SpirvModule<'a> {
    words: Cow<'a, [u32]>,
    ids: Vec<IdInfo>,
    /// For each id, whether a function may use it other than as the pointer of a load or a store.
    used_ids: Vec<bool>,
    /// The position of each decoration, and the next one on the same target.
    decorations: Vec<(u32, u32)>,
    member_names: Vec<u32>,
    blocks: Vec<BlockSpan>,
    functions: Vec<Range<u32>>,
    types: Vec<types::TypeInfo>,
    instruction_sets: FxHashMap<u32, InstructionSet>,
    execution_modes: Vec<u32>,
    /// The positions of the `OpEntryPoint`s.
    entry_points: Vec<u32>,
    pub(crate) entries: Vec<Entry>,
    capabilities: Vec<u32>,
    extensions: Vec<String>,
    spec_constants: Vec<u32>,
    /// The constant that is decorated as the workgroup size.
    workgroup_size: Option<u32>,
    has_memory_barrier: bool,
    /// Without an `OpString` there is no line information.
    has_strings: bool,
    /// Where each instruction starts, once a report needs the number of one.
    starts: OnceLock<Vec<u32>>,
    /// Once a kernel has a call that is not followed.
    reaches: OnceLock<reach::Reaches>,
    is_kernel: bool,
    pointer_width: u8,
}

#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
struct IdInfo {
    definition: u32,
    name: u32,
    /// One more than an index into `decorations`.
    first_decoration: u32,
    /// For a type, a label or a function: one more than its index in the table of those.
    index: u32,
}

#[derive(Clone, Copy)]
struct BlockSpan {
    label: u32,
    terminator: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum InstructionSet {
    Glsl,
    OpenCl,
    /// Debug information whose numbers are literals.
    OpenClDebug,
    /// Debug information whose numbers are ids of constants.
    ShaderDebug,
    NonSemantic,
    Other,
}

impl InstructionSet {
    fn named(name: &str) -> Self {
        match name {
            "GLSL.std.450" => Self::Glsl,
            "OpenCL.std" => Self::OpenCl,
            "OpenCL.DebugInfo.100" | "SPIRV.debug" | "DebugInfo" => Self::OpenClDebug,
            _ if name.starts_with("NonSemantic.Shader.DebugInfo") => Self::ShaderDebug,
            _ if name.starts_with("NonSemantic.") => Self::NonSemantic,
            _ => Self::Other,
        }
    }
}

fn damaged(position: u32, cause: impl std::fmt::Display) -> ReadError {
    ReadError(format!("damaged SPIR-V: {cause} (at byte {})", u64::from(position) * 4))
}

fn truncated(cause: impl std::fmt::Display) -> ReadError {
    ReadError(format!("truncated SPIR-V: {cause}"))
}

fn to_words(bytes: &[u8]) -> Result<Cow<'_, [u32]>, ReadError> {
    let (chunks, []) = bytes.as_chunks::<4>() else {
        return Err(truncated(format_args!("its {} bytes are not a whole number of words", bytes.len())));
    };
    let is_native = bytes.starts_with(&spirv::MAGIC_NUMBER.to_ne_bytes());
    Ok(match bytemuck::try_cast_slice(bytes) {
        Ok(words) if is_native => Cow::Borrowed(words),
        _ => chunks
            .iter()
            .map(|&chunk| u32::from_ne_bytes(chunk))
            .map(|word| if is_native { word } else { word.swap_bytes() })
            .collect(),
    })
}

impl<'a> SpirvModule<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ReadError> {
        let words = to_words(bytes)?;
        let bound = match words[..] {
            [_, _, _, bound @ ..=MAX_ID_BOUND, _, ..] => bound,
            [_, _, _, bound, _, ..] => {
                return Err(damaged(3, format_args!("its id bound {bound} is over the limit of {MAX_ID_BOUND}")));
            }
            _ => return Err(truncated("the header is incomplete")),
        };
        let mut module = Self {
            words: Cow::Borrowed(&[]),
            ids: bytemuck::zeroed_vec(bound as usize),
            used_ids: vec![false; bound as usize],
            decorations: Vec::new(),
            member_names: Vec::new(),
            blocks: Vec::new(),
            functions: Vec::new(),
            types: Vec::new(),
            instruction_sets: FxHashMap::default(),
            execution_modes: Vec::new(),
            entry_points: Vec::new(),
            entries: Vec::new(),
            capabilities: Vec::new(),
            extensions: Vec::new(),
            spec_constants: Vec::new(),
            workgroup_size: None,
            has_memory_barrier: false,
            has_strings: false,
            starts: OnceLock::new(),
            reaches: OnceLock::new(),
            is_kernel: false,
            pointer_width: 0,
        };
        let (type_ids, called) = module.index(&words)?;
        module.words = words;
        if module.pointer_width == 0 {
            return Err(truncated("it has no OpMemoryModel"));
        }
        if let Some(missing) = called.into_iter().find(|&function| !module.definition(function).is(Op::Function)) {
            return Err(ReadError(format!(
                "truncated or damaged SPIR-V: function %{missing} is used and never defined"
            )));
        }
        module.types.reserve_exact(type_ids.len());
        type_ids.into_iter().for_each(|id| module.measure_type(id));
        Ok(module)
    }

    /// The one pass over all instructions. Returns the ids of the types, and of the functions that must exist.
    fn index(&mut self, words: &[u32]) -> Result<(Vec<u32>, Vec<u32>), ReadError> {
        let mut type_ids = Vec::new();
        let mut called = Vec::new();
        let mut position = HEADER_WORDS as u32;
        let mut in_function = false;
        while (position as usize) < words.len() {
            let inst = Instruction::at(words, position).ok_or_else(|| match words[position as usize] >> 16 {
                0 => damaged(position, "an instruction has no length"),
                _ => truncated(format_args!("the instruction at byte {} runs past the end", u64::from(position) * 4)),
            })?;
            let op = inst.op();
            if let Some(result) = inst.result() {
                let info = self.ids.get_mut(result as usize).filter(|_| result != 0);
                info.ok_or_else(|| damaged(position, format_args!("id %{result} is outside the module's bound")))?
                    .definition = position;
            } else if !in_function && inst.grammar().is_none() {
                // An opcode newer than the grammar: a type if its first operand is not defined yet, else a constant.
                if let Some(id) = inst
                    .operands
                    .iter()
                    .take(2)
                    .find(|&&id| self.ids.get(id as usize).is_some_and(|info| info.definition == 0))
                {
                    self.ids[*id as usize].definition = position;
                }
            }
            if in_function {
                self.note_uses(op, inst);
            }
            match op {
                Some(Op::Function) => {
                    in_function = true;
                    self.functions.push(self.blocks.len() as u32..self.blocks.len() as u32);
                    self.ids[inst.word(1) as usize].index = self.functions.len() as u32;
                }
                Some(Op::FunctionEnd) => in_function = false,
                Some(Op::Label) => {
                    let function = self.functions.last_mut().filter(|_| in_function);
                    function.ok_or_else(|| damaged(position, "a block is outside any function"))?.end += 1;
                    self.blocks.push(BlockSpan { label: position, terminator: position });
                    self.ids[inst.word(0) as usize].index = self.blocks.len() as u32;
                }
                Some(Op::Branch | Op::BranchConditional | Op::Switch) => {
                    self.blocks.last_mut().into_iter().for_each(|block| block.terminator = position);
                }
                Some(Op::FunctionCall) => called.push(inst.word(2)),
                Some(Op::MemoryBarrier) => self.has_memory_barrier = true,
                Some(op) if !in_function => {
                    type_ids.extend(inst.result().filter(|_| op.is_type()));
                    called.extend((op == Op::EntryPoint).then(|| inst.word(1)));
                    self.index_declaration(op, inst);
                }
                _ => {}
            }
            position = inst.end();
        }
        if in_function { Err(truncated("its last function has no end")) } else { Ok((type_ids, called)) }
    }

    /// A literal that equals an id counts as a use, which only costs time.
    #[inline]
    fn note_uses(&mut self, op: Option<Op>, inst: Instruction) {
        let used = match op {
            Some(Op::Load | Op::Line | Op::Label | Op::Branch) => &[],
            Some(Op::Store) => inst.words_from(1),
            Some(Op::Variable) => inst.words_from(3),
            _ => inst.operands,
        };
        for &id in used {
            if let Some(is_used) = self.used_ids.get_mut(id as usize) {
                *is_used = true;
            }
        }
    }

    fn is_address_used(&self, variable: u32) -> bool {
        self.used_ids.get(variable as usize) != Some(&false)
    }

    fn index_declaration(&mut self, op: Op, inst: Instruction) {
        let target = self.ids.get_mut(inst.word(0) as usize);
        match (op, target) {
            (Op::Name, Some(target)) => target.name = inst.position,
            (Op::MemberName, _) => self.member_names.push(inst.position),
            (Op::Decorate | Op::MemberDecorate, Some(target)) => {
                self.decorations.push((inst.position, target.first_decoration));
                target.first_decoration = self.decorations.len() as u32;
                if inst.words_from(1) == [Decoration::BuiltIn as u32, spirv::BuiltIn::WorkgroupSize as u32]
                    && !self.is_kernel
                {
                    self.workgroup_size = Some(inst.word(0));
                }
            }
            (Op::GroupDecorate, Some(&mut IdInfo { first_decoration, .. })) => {
                let group: Vec<u32> = self.decoration_positions(first_decoration).take(16).collect();
                for &id in inst.words_from(1) {
                    for (&position, member) in group.iter().zip(std::iter::repeat(id as usize)) {
                        if let Some(member) = self.ids.get_mut(member) {
                            self.decorations.push((position, member.first_decoration));
                            member.first_decoration = self.decorations.len() as u32;
                        }
                    }
                }
            }
            (Op::String, _) => self.has_strings = true,
            (Op::Capability, _) => self.capabilities.push(inst.word(0)),
            (Op::Extension, _) => self.extensions.push(inst.string(0).0),
            (Op::ExtInstImport, _) => {
                self.instruction_sets.insert(inst.word(0), InstructionSet::named(&inst.string(1).0));
            }
            (Op::MemoryModel, _) => {
                self.pointer_width = if inst.word(0) == spirv::AddressingModel::Physical32 as u32 { 32 } else { 64 };
                self.is_kernel = inst.word(1) == spirv::MemoryModel::OpenCL as u32;
            }
            (Op::EntryPoint, _) => {
                self.entry_points.push(inst.position);
                self.entries.push(Entry { name: inst.string(2).0 });
            }
            (Op::ExecutionMode | Op::ExecutionModeId, _) => self.execution_modes.push(inst.position),
            (Op::SpecConstant | Op::SpecConstantTrue | Op::SpecConstantFalse, _) => {
                self.spec_constants.push(inst.word(1))
            }
            _ => {}
        }
    }

    /// The module's words, in this machine's byte order.
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    #[inline]
    pub fn instruction(&self, position: u32) -> Instruction<'_> {
        let inst = Instruction::at(&self.words, position).filter(|_| position as usize >= HEADER_WORDS);
        inst.unwrap_or(Instruction { position: 0, opcode: Op::Nop as u16, operands: &[] })
    }

    #[inline]
    fn info(&self, id: u32) -> IdInfo {
        self.ids.get(id as usize).copied().unwrap_or_default()
    }

    #[inline]
    pub fn definition(&self, id: u32) -> Instruction<'_> {
        self.instruction(self.info(id).definition)
    }

    /// The id of the type of a value.
    #[inline]
    pub fn type_of(&self, id: u32) -> u32 {
        self.definition(id).word(0)
    }

    /// The `OpEntryPoint` of an entry.
    pub fn entry_point(&self, entry: usize) -> Instruction<'_> {
        self.instruction(self.entry_points[entry])
    }

    pub fn name(&self, id: u32) -> Option<String> {
        Some(self.instruction(self.info(id).name).string(1).0).filter(|name| !name.is_empty())
    }

    fn member_name(&self, struct_type: u32, member: u32) -> Option<String> {
        let mut names = self.member_names.iter().map(|&position| self.instruction(position));
        names.find(|inst| inst.operands.starts_with(&[struct_type, member])).map(|inst| inst.string(2).0)
    }

    fn decoration_positions(&self, first: u32) -> impl Iterator<Item = u32> {
        let entry = |index: u32| self.decorations.get(index.wrapping_sub(1) as usize);
        std::iter::successors(entry(first), move |&&(_, next)| entry(next)).map(|&(position, _)| position)
    }

    fn decorations(&self, id: u32) -> impl Iterator<Item = Instruction<'_>> {
        self.decoration_positions(self.info(id).first_decoration).map(|position| self.instruction(position))
    }

    /// The `OpDecorate`s of one kind on `id`.
    fn decorated(&self, id: u32, decoration: Decoration) -> impl Iterator<Item = Instruction<'_>> {
        self.decorations(id).filter(move |inst| inst.is(Op::Decorate) && inst.word(1) == decoration as u32)
    }

    /// The first operand of a decoration, or 0 for one that has none.
    pub fn decoration(&self, id: u32, decoration: Decoration) -> Option<u32> {
        self.decorated(id, decoration).next().map(|inst| inst.word(2))
    }

    /// Whether a variable is `Volatile`, or a member of the block or the blocks that it holds.
    fn is_volatile(&self, variable: u32, type_id: u32) -> bool {
        let block = if let Type::Array { element, .. } = self.type_(type_id) { element } else { type_id };
        let marks_member =
            |inst: Instruction| inst.is(Op::MemberDecorate) && inst.word(2) == Decoration::Volatile as u32;
        self.decoration(variable, Decoration::Volatile).is_some() || self.decorations(block).any(marks_member)
    }

    /// The bits of an `OpConstant` or a null constant.
    pub fn constant(&self, id: u32) -> Option<u64> {
        let inst = self.definition(id);
        (inst.is(Op::Constant) || inst.is(Op::ConstantNull)).then(|| literal(inst))
    }

    pub fn has_capability(&self, capability: Capability) -> bool {
        self.capabilities.contains(&(capability as u32))
    }

    /// Its place in `functions`.
    fn function_index(&self, function: u32) -> Option<usize> {
        let index = self.info(function).index.wrapping_sub(1) as usize;
        (index < self.functions.len() && self.definition(function).is(Op::Function)).then_some(index)
    }

    fn function_blocks(&self, function: u32) -> Range<u32> {
        self.function_index(function).map(|index| self.functions[index].clone()).unwrap_or_default()
    }

    /// The instructions after an `OpFunction`, up to its end.
    pub fn function_body(&self, function: u32) -> impl Iterator<Item = Instruction<'_>> {
        Instruction::all_from(&self.words, self.definition(function).end()).take_while(|inst| !inst.is(Op::FunctionEnd))
    }

    /// Whether an instruction only says where code and data came from.
    pub fn is_debug_info(&self, inst: Instruction) -> bool {
        let set = || self.instruction_sets.get(&inst.word(2));
        match inst.op() {
            Some(Op::ExtInst | Op::ExtInstWithForwardRefsKHR) => {
                matches!(set(), Some(InstructionSet::OpenClDebug | InstructionSet::ShaderDebug))
            }
            op => matches!(op, Some(Op::Line | Op::NoLine)),
        }
    }

    /// The function of an entry point, and all that it calls.
    pub fn reachable_functions(&self, entry: usize) -> rustc_hash::FxHashSet<u32> {
        let mut reached = rustc_hash::FxHashSet::default();
        let mut pending = vec![self.entry_point(entry).word(1)];
        while let Some(function) = pending.pop() {
            if reached.insert(function) {
                let calls = self.function_body(function).filter(|inst| inst.is(Op::FunctionCall));
                pending.extend(calls.map(|call| call.word(2)));
            }
        }
        reached
    }

    fn import_name(&self, function: u32) -> String {
        self.linkage_name(function).or_else(|| self.name(function)).unwrap_or_else(|| format!("%{function}"))
    }

    /// The name by which a function or a variable is linked.
    fn linkage_name(&self, id: u32) -> Option<String> {
        self.decorated(id, Decoration::LinkageAttributes).next().map(|inst| inst.string(2).0)
    }
}

/// The literal of a scalar constant.
fn literal(inst: Instruction) -> u64 {
    u64::from(inst.word(2)) | u64::from(inst.word(3)) << 32
}
