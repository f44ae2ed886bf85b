//! A generated kernel in the format of its platform.

use rspirv::binary::{Assemble, Disassemble};

use crate::program::{Platform, Program};
use crate::{ptx, spirv};

pub enum Binary {
    Ptx(String),
    Spirv(Box<rspirv::dr::Module>, Vec<u32>),
}

impl Binary {
    pub fn new(program: &Program) -> Self {
        if program.platform == Platform::Cuda {
            return Self::Ptx(ptx::print(program));
        }
        let module = spirv::print(program);
        let words = module.assemble();
        Self::Spirv(Box::new(module), words)
    }

    pub fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Ptx(text) => text.clone().into_bytes(),
            Self::Spirv(_, words) => words.iter().flat_map(|word| word.to_le_bytes()).collect(),
        }
    }

    pub fn listing(&self) -> String {
        match self {
            Self::Ptx(text) => text.clone(),
            Self::Spirv(module, _) => module.disassemble(),
        }
    }

    /// The site of the generated access at a position, if one is there.
    pub fn site_at(&self, position: u32) -> Option<usize> {
        match self {
            Self::Ptx(text) => ptx::site_at(text, position as usize),
            Self::Spirv(_, words) => spirv::site_at(words, position as usize),
        }
    }
}
