//! NVIDIA's machine code. A cubin that was built with line information carries the PTX that it was made from.

use std::collections::HashSet;

use goblin::elf::Elf;
use goblin::elf::header::{EI_ABIVERSION, EM_CUDA};
use memchr::memmem;

/// Relocatable code has one such section for each source file, with a number after the name.
const PTX_SECTION: &str = ".nv_debug_ptx_txt";
/// In a symbol's `st_other`.
const IS_KERNEL: u8 = 0x10;
/// From this version of the format on, the architecture is the second byte of the flags and not the first.
const BLACKWELL_ABI: u8 = 8;

pub struct Cubin<'a> {
    /// Each with its offset. A NUL ends each line, and comments and `.loc` lines are left empty.
    texts: Vec<(usize, &'a [u8])>,
    kernels: Vec<&'a str>,
    architecture: u32,
    pub(super) length: usize,
}

impl<'a> Cubin<'a> {
    /// `None` unless `bytes` start with a whole cubin.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = Elf::parse_header(bytes).ok().filter(|header| header.e_machine == EM_CUDA)?;
        let elf = Elf::parse(bytes).ok()?;
        let table_end = |start: u64, count: u16, size: u16| start.saturating_add(u64::from(count) * u64::from(size));
        let mut length = table_end(header.e_shoff, header.e_shnum, header.e_shentsize).max(table_end(
            header.e_phoff,
            header.e_phnum,
            header.e_phentsize,
        )) as usize;
        let mut texts = Vec::new();
        let mut end_of_texts = 0;
        for section in &elf.section_headers {
            let Some(range) = section.file_range().filter(|range| range.end <= bytes.len()) else { continue };
            length = length.max(range.end);
            let is_ptx = elf.shdr_strtab.get_at(section.sh_name).is_some_and(|name| name.starts_with(PTX_SECTION));
            // Sections that overlap could make a small file stand for any amount of text.
            if is_ptx && range.start >= end_of_texts {
                end_of_texts = range.end;
                texts.push((range.start, &bytes[range]));
            }
        }
        let kernels = elf.syms.iter().filter(|symbol| symbol.is_function() && symbol.st_other & IS_KERNEL != 0);
        let kernels = kernels.filter(|symbol| symbol.st_shndx != 0);
        let shift = if header.e_ident[EI_ABIVERSION] >= BLACKWELL_ABI { 8 } else { 0 };
        Some(Self {
            texts,
            kernels: kernels.filter_map(|symbol| elf.strtab.get_at(symbol.st_name)).collect(),
            architecture: header.e_flags >> shift & 0xff,
            length: length.min(bytes.len()),
        })
    }

    /// Whether `ptx` is what this cubin was built from, as far as the cubin shows.
    pub fn is_built_from(&self, ptx: &[u8]) -> bool {
        match self.texts[..] {
            [] => target_of(ptx) == Some(self.architecture) && self.kernels_outside([ptx]).is_empty(),
            [(_, own)] => {
                let mut lines = ptx.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
                own.split(|&byte| byte == 0).all(|own| lines.next().unwrap_or_default().starts_with(own.trim_ascii()))
            }
            _ => false,
        }
    }

    pub(super) fn holds_ptx(&self) -> bool {
        !self.texts.is_empty()
    }

    /// The PTX that it carries, each text with its offset.
    pub(super) fn ptx(&self) -> impl ExactSizeIterator<Item = (usize, Vec<u8>)> {
        let with_line_ends = |text: &[u8]| text.iter().map(|&byte| if byte == 0 { b'\n' } else { byte }).collect();
        self.texts.iter().map(move |&(offset, text)| (offset, with_line_ends(text)))
    }

    /// Code that is linked from several files may have line information for only some.
    pub(super) fn kernels_without_ptx(&self) -> Vec<&'a str> {
        self.kernels_outside(self.texts.iter().map(|&(_, text)| text))
    }

    fn kernels_outside<'t>(&self, texts: impl IntoIterator<Item = &'t [u8]>) -> Vec<&'a str> {
        let entries: HashSet<_> = texts.into_iter().flat_map(|text| words_after(text, b".entry")).collect();
        self.kernels.iter().copied().filter(|kernel| !entries.contains(kernel.as_bytes())).collect()
    }
}

fn target_of(ptx: &[u8]) -> Option<u32> {
    let arch: crate::launch::Arch =
        words_after(ptx, b".target").find_map(|word| str::from_utf8(word).ok()?.parse().ok())?;
    Some(arch.number)
}

/// The name after each use of a directive.
fn words_after<'t>(text: &'t [u8], directive: &'static [u8]) -> impl Iterator<Item = &'t [u8]> {
    memmem::find_iter(text, directive).filter_map(move |at| {
        let rest = text[at + directive.len()..].trim_ascii_start();
        rest.split(|byte| !byte.is_ascii_alphanumeric() && !b"_$%".contains(byte)).next()
    })
}
