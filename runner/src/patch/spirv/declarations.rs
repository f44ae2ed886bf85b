//! The ids, types, constants and variables that a patch adds to a module.

use kscan_analyzer::spirv::SpirvModule;
use kscan_analyzer::spirv::words::{HEADER_WORDS, Instruction};
use rustc_hash::FxHashMap;
use spirv::{Capability, Decoration, Op, StorageClass};

pub struct Declarations {
    pub bound: u32,
    pub capabilities: Vec<Capability>,
    pub annotations: Vec<u32>,
    pub globals: Vec<u32>,
    /// The variables that the patch uses and the entry point may have to list.
    pub variables: Vec<(u32, StorageClass)>,
    /// By opcode and operands, without the result. A scalar type may be declared only once.
    known: FxHashMap<(Op, Vec<u32>), u32>,
}

pub fn push(words: &mut Vec<u32>, op: Op, operands: &[u32]) {
    push_opcode(words, op as u16, operands);
}

pub fn push_opcode(words: &mut Vec<u32>, opcode: u16, operands: &[u32]) {
    words.push((operands.len() as u32 + 1) << 16 | u32::from(opcode));
    words.extend_from_slice(operands);
}

pub fn string_words(text: &str) -> Vec<u32> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize(bytes.len() / 4 * 4 + 4, 0);
    bytes.as_chunks::<4>().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// The instructions before the first function.
pub fn preamble<'m>(module: &'m SpirvModule) -> impl Iterator<Item = Instruction<'m>> {
    Instruction::all_from(module.words(), HEADER_WORDS as u32).take_while(|inst| !inst.is(Op::Function))
}

impl Declarations {
    pub fn new(module: &SpirvModule) -> Self {
        let unique = preamble(module).filter_map(|inst| {
            let op = inst.op()?;
            matches!(op, Op::TypeVoid | Op::TypeBool | Op::TypeInt | Op::TypeVector | Op::TypeFunction)
                .then(|| ((op, inst.words_from(1).to_vec()), inst.word(0)))
        });
        Self {
            bound: module.words()[3],
            capabilities: vec![Capability::Int64],
            annotations: Vec::new(),
            globals: Vec::new(),
            variables: Vec::new(),
            known: unique.collect(),
        }
    }

    pub fn id(&mut self) -> u32 {
        self.bound += 1;
        self.bound - 1
    }

    pub fn type_(&mut self, op: Op, operands: &[u32]) -> u32 {
        self.declare_once(op, operands, 0)
    }

    pub fn integer(&mut self, width: u32) -> u32 {
        self.type_(Op::TypeInt, &[width, 0])
    }

    pub fn pointer(&mut self, class: StorageClass, pointee: u32) -> u32 {
        self.type_(Op::TypePointer, &[class as u32, pointee])
    }

    /// `operands` starts with the type.
    pub fn value(&mut self, op: Op, operands: &[u32]) -> u32 {
        self.declare_once(op, operands, 1)
    }

    pub fn word(&mut self, value: u32) -> u32 {
        let word = self.integer(32);
        self.value(Op::Constant, &[word, value])
    }

    pub fn variable(&mut self, class: StorageClass, pointee: u32) -> u32 {
        let pointer = self.pointer(class, pointee);
        let id = self.id();
        push(&mut self.globals, Op::Variable, &[pointer, id, class as u32]);
        self.variables.push((id, class));
        id
    }

    pub fn decorate(&mut self, id: u32, decoration: Decoration, operands: &[u32]) {
        push(&mut self.annotations, Op::Decorate, &[&[id, decoration as u32], operands].concat());
    }

    fn declare_once(&mut self, op: Op, operands: &[u32], result_at: usize) -> u32 {
        let key = (op, operands.to_vec());
        if let Some(&id) = self.known.get(&key) {
            return id;
        }
        let id = self.id();
        push(&mut self.globals, op, &[&operands[..result_at], &[id], &operands[result_at..]].concat());
        self.known.insert(key, id);
        id
    }
}
