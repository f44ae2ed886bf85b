//! Names the places of a host file (ELF, PE, COFF, Mach-O or `ar`) by its symbols.

use std::collections::BTreeMap;
use std::ops::Range;

use goblin::archive::Archive;
use goblin::elf::{self, Elf};
use goblin::error::Result;
use goblin::mach::{Mach, MachO};
use goblin::pe::section_table::SectionTable;
use goblin::pe::{Coff, PE, header::CoffHeader, options::ParseOptions};
use goblin::{Hint, Object};

use super::{Name, identify};

#[derive(Default)]
pub(super) struct Symbols {
    /// Data symbols by file offset, with their size where the format records one.
    symbols: BTreeMap<usize, (String, usize)>,
    /// The members of an archive, in the order of the file.
    members: Vec<(Range<usize>, String)>,
}

impl Symbols {
    /// A file in none of the host formats has no symbols. An error means that it is in one, and damaged.
    pub fn read(file: &[u8]) -> std::result::Result<Symbols, String> {
        let mut symbols = Symbols::default();
        let outcome = match identify::host_format(file) {
            Some(Hint::Archive) => symbols.add_archive(file),
            _ => symbols.add_object(file, 0),
        };
        outcome.map(|()| symbols).map_err(|cause| cause.to_string())
    }

    pub fn name_at(&self, offset: usize) -> Name {
        match self.symbols.range(..=offset).next_back() {
            Some((&start, (symbol, _))) if start == offset => return Name::Symbol(crate::names::full_name(symbol)),
            Some((&start, (symbol, size))) if offset - start < *size => {
                return Name::Position(format!("{}+{:#x}", crate::names::full_name(symbol), offset - start));
            }
            _ => {}
        }
        match self.members.get(self.members.partition_point(|(range, _)| range.end <= offset)) {
            Some((range, member)) if range.contains(&offset) => {
                Name::Position(format!("{member}+{:#x}", offset - range.start))
            }
            _ if offset == 0 => Name::WholeFile,
            _ => Name::Position(format!("{offset:#x}")),
        }
    }

    fn add_archive(&mut self, file: &[u8]) -> Result<()> {
        let archive = Archive::parse(file)?;
        for member in (0..archive.len()).filter_map(|index| archive.get_at(index)) {
            let start = member.offset as usize;
            let range = start..start.saturating_add(member.size());
            let name = member.extended_name();
            let object = file.get(range.clone()).ok_or_else(|| malformed(format!("member `{name}` is cut short")))?;
            self.add_object(object, start)?;
            self.members.push((range, name.to_owned()));
        }
        Ok(())
    }

    /// `base` is where `object` lies in the whole file.
    fn add_object(&mut self, object: &[u8], base: usize) -> Result<()> {
        match identify::host_format(object) {
            Some(Hint::Elf(_)) => self.add_elf(&Elf::parse(object)?, base),
            Some(Hint::PE) => self.add_pe(object, base)?,
            // Two bytes are all that marks a COFF object, so a failure to parse means that it is something else.
            Some(Hint::COFF) => {
                if let Ok(Coff { header, sections, .. }) = Coff::parse(object) {
                    self.add_coff(object, &header, &sections, base)?;
                }
            }
            Some(Hint::Mach(_) | Hint::MachFat(_)) => match Object::parse(object)? {
                Object::Mach(Mach::Binary(macho)) => self.add_macho(&macho, base)?,
                Object::Mach(Mach::Fat(fat)) => {
                    for architecture in fat.iter_arches() {
                        let architecture = architecture?;
                        // A slice may also be an archive, whose modules then go by their position.
                        if let Ok(macho) = MachO::parse(architecture.slice(object), 0) {
                            self.add_macho(&macho, base + architecture.offset as usize)?;
                        }
                    }
                }
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn add_elf(&mut self, elf: &Elf, base: usize) {
        for (table, names) in [(&elf.syms, &elf.strtab), (&elf.dynsyms, &elf.dynstrtab)] {
            for symbol in table.iter().filter(|symbol| symbol.st_shndx != 0 && !symbol.is_function()) {
                let section = elf.section_headers.get(symbol.st_shndx);
                let section = section.filter(|section| section.sh_type != elf::section_header::SHT_NOBITS);
                if let (Some(section), Some(name)) = (section, names.get_at(symbol.st_name)) {
                    let offset = symbol.st_value.wrapping_sub(section.sh_addr).wrapping_add(section.sh_offset);
                    self.add(name, base, offset, symbol.st_size);
                }
            }
        }
    }

    fn add_pe(&mut self, object: &[u8], base: usize) -> Result<()> {
        let mut options = ParseOptions::default();
        options.parse_attribute_certificates = false;
        options.parse_resources = false;
        options.parse_tls_data = false;
        let pe = PE::parse_with_opts(object, &options)?;
        for export in &pe.exports {
            if let (Some(name), Some(offset)) = (export.name, export.offset) {
                self.add(name, base, offset as u64, 0);
            }
        }
        self.add_coff(object, &pe.header.coff_header, &pe.sections, base)
    }

    fn add_coff(&mut self, object: &[u8], header: &CoffHeader, sections: &[SectionTable], base: usize) -> Result<()> {
        let Some(table) = header.symbols(object)? else { return Ok(()) };
        let names = header.strings(object)?.unwrap_or_default();
        // goblin overflows on a name that points into the length field of the string table.
        for (_, _, symbol) in table.iter().filter(|(_, _, symbol)| !matches!(symbol.name, [0, _, _, _, 0..4, 0, 0, 0]))
        {
            let section = usize::try_from(symbol.section_number).ok().and_then(|number| number.checked_sub(1));
            if let (Some(section), Ok(name)) = (section.and_then(|index| sections.get(index)), symbol.name(&names)) {
                self.add(name, base, u64::from(section.pointer_to_raw_data) + u64::from(symbol.value), 0);
            }
        }
        Ok(())
    }

    fn add_macho(&mut self, macho: &MachO, base: usize) -> Result<()> {
        let mut sections = Vec::new();
        for segment in &macho.segments {
            sections.extend(segment.sections()?.into_iter().map(|(section, _)| section));
        }
        for symbol in macho.symbols() {
            let (name, symbol) = symbol?;
            let section = symbol.n_sect.checked_sub(1).and_then(|index| sections.get(index));
            // Names from source code get an underscore; the others are the assembler's own labels.
            if let (Some(section), Some(name), false) = (section, name.strip_prefix('_'), symbol.is_stab()) {
                self.add(name, base, symbol.n_value.wrapping_sub(section.addr).wrapping_add(section.offset.into()), 0);
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, base: usize, offset: u64, size: u64) {
        // Compilers give these names to the device code of every source file, or to the end of what lies before.
        let is_generic = name.starts_with(['.', '$']) || name.starts_with("fatbinData") || name.ends_with("_end");
        if name.is_empty() || is_generic {
            return;
        }
        let symbol = self.symbols.entry(base.saturating_add(offset as usize)).or_default();
        if symbol.0.is_empty() || symbol.1 < size as usize {
            *symbol = (name.to_owned(), size as usize);
        }
    }
}

fn malformed(cause: String) -> goblin::error::Error {
    goblin::error::Error::Malformed(cause)
}
