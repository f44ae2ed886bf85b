//! Splits SPIR-V's words into instructions, whether or not their opcodes are known.

use spirv::Op;

include!(concat!(env!("OUT_DIR"), "/grammar.rs"));

pub const HEADER_WORDS: usize = 5;

/// What the specification says of an opcode.
pub struct Grammar {
    opcode: u16,
    pub has_type: bool,
    pub has_result: bool,
    /// One bit for each operand word that is certainly an id.
    ids: u32,
    /// Any one of these enables the instruction. Padded with zeros.
    pub capabilities: [u32; 4],
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction<'a> {
    /// The index of its first word in the module.
    pub position: u32,
    pub opcode: u16,
    /// The words after the first.
    pub operands: &'a [u32],
}

impl<'a> Instruction<'a> {
    /// The instruction that starts at `position`, unless its length is impossible.
    #[inline]
    pub fn at(words: &'a [u32], position: u32) -> Option<Self> {
        let start = position as usize;
        let first = *words.get(start)?;
        Some(Self { position, opcode: first as u16, operands: words.get(start + 1..start + (first >> 16) as usize)? })
    }

    /// The instructions from `position` on.
    pub fn all_from(words: &'a [u32], position: u32) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::at(words, position), |instruction| Self::at(words, instruction.end()))
    }

    pub fn end(self) -> u32 {
        self.position + 1 + self.operands.len() as u32
    }

    /// `None` for an opcode newer than the grammar.
    #[inline]
    pub fn op(self) -> Option<Op> {
        CORE_OPS.get(usize::from(self.opcode)).map_or_else(|| Op::from_u32(self.opcode.into()), |&op| op)
    }

    #[inline]
    pub fn is(self, op: Op) -> bool {
        u32::from(self.opcode) == op as u32
    }

    #[inline]
    pub fn grammar(self) -> Option<&'static Grammar> {
        let index = match CORE_INDEX.get(usize::from(self.opcode)) {
            Some(&index) => index.into(),
            None => GRAMMAR.binary_search_by_key(&self.opcode, |grammar| grammar.opcode).ok()?,
        };
        GRAMMAR.get(index)
    }

    /// An operand, or 0 where the instruction is too short. No id is 0.
    #[inline]
    pub fn word(self, index: usize) -> u32 {
        self.operands.get(index).copied().unwrap_or(0)
    }

    pub fn words_from(self, index: usize) -> &'a [u32] {
        self.operands.get(index..).unwrap_or_default()
    }

    #[inline]
    pub fn result(self) -> Option<u32> {
        self.grammar().filter(|grammar| grammar.has_result).map(|grammar| self.word(grammar.has_type.into()))
    }

    pub fn is_id(self, index: usize) -> bool {
        self.grammar().is_some_and(|grammar| grammar.ids >> index.min(31) & 1 == 1)
    }

    /// The literal string that starts at operand `index`, and the index of the operand after it.
    pub fn string(self, index: usize) -> (String, usize) {
        let words = self.words_from(index);
        let length = 1 + words.iter().take_while(|word| !word.to_le_bytes().contains(&0)).count();
        let mut bytes = words.iter().take(length).map(|word| word.to_le_bytes()).collect::<Vec<_>>().into_flattened();
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
        (String::from_utf8_lossy(&bytes).into_owned(), index + length)
    }
}
