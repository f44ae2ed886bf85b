//! Finds the SPIR-V and PTX modules in a file.
//!
//! [`index`] lists where the modules lie, without decompressing them, and [`Stored::unpack`] gives one at a time,
//! so a large library can be worked through in little memory and on several threads.
//!
//! Device code is found by its own signatures, wherever it lies. That one search serves every host format and every
//! kind of offload bundle, stripped or damaged; the host's headers are read only to name what was found.
//!
//! ```
//! use kscan_analyzer::container;
//!
//! let file = b"\0\0host data\0.version 8.0\n.target sm_80\n.entry fill()\n{\nret;\n}\n\0more host data";
//! let index = container::index(file, &|_| ()).unwrap();
//! let unpacked = index.stored[0].unpack(file);
//! assert_eq!(unpacked.modules[0].name.to_string(), "0xc");
//! assert!(unpacked.modules[0].bytes.starts_with(b".version"));
//! ```

mod compression;
mod cubin;
mod embedded;
mod fatbin;
mod foreign;
mod identify;
mod search;
mod symbols;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use compression::Compression;
pub use cubin::Cubin;
pub use fatbin::{FatbinEntry, Pick};
pub use foreign::ForeignCode;
pub use identify::{NoModule, is_spirv};

/// The most bytes that one entry of a container may expand to, with all that is nested in it.
pub const MAX_UNPACKED_BYTES: usize = 256 << 20;

/// How deep compressed streams may be nested in each other.
pub const MAX_NESTING: usize = 3;

/// Where the modules of a file lie.
#[derive(Debug, Default)]
pub struct Index {
    /// In the order of the file. A repeated module is listed again only if it has a symbol of its own.
    pub stored: Vec<Stored>,
    pub skipped: Skipped,
}

/// What a file holds besides readable modules.
#[derive(Debug, Default)]
pub struct Skipped {
    /// Device code that is neither SPIR-V nor PTX.
    pub foreign: Vec<(Name, ForeignCode)>,
    /// Entries that could not be read, each with the cause.
    pub damaged: Vec<(Name, String)>,
}

/// A module as it lies in its file, or a compressed stream that may hold several.
#[derive(Debug)]
pub struct Stored {
    pub name: Name,
    /// The part of the file that [`Stored::unpack`] reads.
    pub range: Range<usize>,
    /// Where it is one of several that a driver picks from.
    pub fatbin_entry: Option<FatbinEntry>,
    packing: Packing,
}

#[derive(Debug, Clone, Copy)]
enum Packing {
    /// One module, as it is.
    Plain,
    /// The PTX of one fatbin entry.
    CompressedPtx(Compression),
    /// A cubin, for the PTX that it may carry.
    Cubin(Option<Compression>),
    /// Anything: its content is searched in turn.
    Stream(Compression),
}

/// What a module is called within its file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Name {
    /// The module is the whole file.
    WholeFile,
    /// The symbol that holds it, which stays the same from build to build.
    Symbol(String),
    /// Its offset in the file, or in a member of an archive.
    Position(String),
}

/// The content of a [`Stored`] entry.
#[derive(Debug, Default)]
pub struct Unpacked<'a> {
    pub modules: Vec<ModuleBytes<'a>>,
    pub skipped: Skipped,
}

/// One SPIR-V or PTX module, ready to be parsed.
#[derive(Debug)]
pub struct ModuleBytes<'a> {
    pub name: Name,
    pub bytes: Cow<'a, [u8]>,
    pub fatbin_entry: Option<FatbinEntry>,
}

/// Lists the device code in `file`, or says what the file is if it has none.
///
/// `passed` is told from time to time which range the search has left behind, so that the caller can give back
/// the pages of a mapped file.
pub fn index(file: &[u8], passed: &dyn Fn(Range<usize>)) -> Result<Index, NoModule> {
    let loose = |range| {
        let whole = Stored { name: Name::WholeFile, range, fatbin_entry: None, packing: Packing::Plain };
        Index { stored: vec![whole], skipped: Skipped::default() }
    };
    if is_spirv(file) || identify::is_ptx(file) {
        return Ok(loose(0..file.len()));
    }
    if let Some(no_module) = identify::never_a_container(file) {
        return identify::ptx_behind_checksum(file).map(loose).ok_or(no_module);
    }

    let hits = search::search(file, passed);
    let symbols = symbols::Symbols::read(file);
    if hits.is_empty() {
        return Err(symbols.map_or_else(NoModule::DamagedHost, |_| identify::without_device_code(file)));
    }

    let mut index = Index::default();
    let symbols = symbols.unwrap_or_else(|cause| {
        index.skipped.damaged.push((Name::WholeFile, NoModule::DamagedHost(cause).to_string()));
        symbols::Symbols::default()
    });
    let mut seen = HashSet::new();
    for hit in hits {
        let name = symbols.name_at(hit.offset).with_suffix(&hit.suffix);
        match hit.content {
            search::Content::Stored(range, packing) => {
                // Only some streams state their end; the others reach to the end of the file, and never repeat.
                let is_new = range.end == file.len() || seen.insert(&file[range.clone()]);
                passed(range.clone());
                if is_new || matches!(name, Name::Symbol(_)) {
                    index.stored.push(Stored { name, range, fatbin_entry: hit.fatbin_entry, packing });
                }
            }
            search::Content::Foreign(code) => index.skipped.foreign.push((name, code)),
            search::Content::Damaged(cause) => index.skipped.damaged.push((name, cause)),
        }
    }
    if !index.stored.is_empty() {
        // Intel's ahead-of-time binaries are shipped beside the SPIR-V that they were made from.
        index.skipped.foreign.retain(|(_, code)| *code != ForeignCode::IntelBinary);
    }
    Ok(index)
}

impl Stored {
    /// Gives this entry's modules. `file` is the one that was indexed.
    pub fn unpack<'a>(&self, file: &'a [u8]) -> Unpacked<'a> {
        let mut budget = MAX_UNPACKED_BYTES;
        self.unpack_within(file, MAX_NESTING, &mut budget).unwrap_or_else(|cause| {
            let skipped = Skipped { damaged: vec![(self.name.clone(), cause)], ..Skipped::default() };
            Unpacked { modules: Vec::new(), skipped }
        })
    }

    fn unpack_within<'a>(&self, file: &'a [u8], depth: usize, budget: &mut usize) -> Result<Unpacked<'a>, String> {
        let stored = &file[self.range.clone()];
        let bytes = match self.packing {
            Packing::Plain => Cow::Borrowed(stored),
            _ if depth == 0 => {
                return Err(format!("compressed more than {MAX_NESTING} times over, which is the limit"));
            }
            Packing::CompressedPtx(compression) => {
                let mut text = compression.expand(stored, budget)?;
                text.truncate(fatbin::without_padding(&text).len());
                Cow::Owned(text)
            }
            Packing::Cubin(None) => return Ok(self.unpack_cubin(stored)),
            Packing::Cubin(Some(compression)) => return Ok(self.unpack_cubin(&compression.expand(stored, budget)?)),
            Packing::Stream(compression) => {
                let content = compression.expand(stored, budget)?;
                if !is_spirv(&content) && !identify::is_ptx(&content) {
                    return self.unpack_nested(&content, depth - 1, budget);
                }
                Cow::Owned(content)
            }
        };
        let module = ModuleBytes { name: self.name.clone(), bytes, fatbin_entry: self.fatbin_entry.clone() };
        Ok(Unpacked { modules: vec![module], skipped: Skipped::default() })
    }

    fn unpack_cubin(&self, bytes: &[u8]) -> Unpacked<'static> {
        let mut unpacked = Unpacked::default();
        let Some(cubin) = Cubin::parse(bytes).filter(Cubin::holds_ptx) else {
            unpacked.skipped.foreign.push((self.name.clone(), ForeignCode::Sass));
            return unpacked;
        };
        for kernel in cubin.kernels_without_ptx() {
            unpacked.skipped.foreign.push((Name::Symbol(crate::names::short_name(kernel)), ForeignCode::Sass));
        }
        let is_alone = cubin.ptx().len() == 1;
        for (offset, text) in cubin.ptx() {
            let inner = if is_alone { Name::WholeFile } else { Name::Position(format!("{offset:#x}")) };
            let fatbin_entry = self.fatbin_entry.clone();
            unpacked.modules.push(ModuleBytes { name: self.name.holding(&inner), bytes: text.into(), fatbin_entry });
        }
        unpacked
    }

    fn unpack_nested(&self, content: &[u8], depth: usize, budget: &mut usize) -> Result<Unpacked<'static>, String> {
        let Index { stored, mut skipped } = index(content, &|_| ()).unwrap_or_default();
        let mut modules = Vec::new();
        for inner in stored {
            let unpacked = inner.unpack_within(content, depth, budget)?;
            skipped.extend(unpacked.skipped);
            modules.extend(unpacked.modules.into_iter().map(|module| ModuleBytes {
                name: self.name.holding(&module.name),
                bytes: Cow::Owned(module.bytes.into_owned()),
                fatbin_entry: module.fatbin_entry,
            }));
        }
        let foreign_names = skipped.foreign.iter_mut().map(|(name, _)| name);
        for name in foreign_names.chain(skipped.damaged.iter_mut().map(|(name, _)| name)) {
            *name = self.name.holding(name);
        }
        Ok(Unpacked { modules, skipped })
    }
}

impl Skipped {
    pub fn extend(&mut self, other: Skipped) {
        self.foreign.extend(other.foreign);
        self.damaged.extend(other.damaged);
    }
}

impl Name {
    fn with_suffix(self, suffix: &str) -> Name {
        match self {
            _ if suffix.is_empty() => self,
            Name::Symbol(symbol) => Name::Symbol(format!("{symbol}.{suffix}")),
            Name::Position(position) => Name::Position(format!("{position}.{suffix}")),
            Name::WholeFile => Name::Position(suffix.to_owned()),
        }
    }

    /// The name of `inner`, which lies in the stream that has this name.
    fn holding(&self, inner: &Name) -> Name {
        match (self, inner) {
            (_, Name::WholeFile) => self.clone(),
            (Name::WholeFile, _) | (_, Name::Symbol(_)) => inner.clone(),
            _ => Name::Position(format!("{self}+{inner}")),
        }
    }
}

/// [`Name::WholeFile`] prints as nothing: only the caller knows what the file is called.
impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Name::WholeFile => Ok(()),
            Name::Symbol(name) | Name::Position(name) => formatter.write_str(name),
        }
    }
}

/// Reads the little-endian number of `WIDTH` bytes at `offset`, saturating where `usize` is narrower.
fn number_at<const WIDTH: usize>(bytes: &[u8], offset: usize) -> Option<usize> {
    let mut wide = [0; 8];
    wide[..WIDTH].copy_from_slice(bytes.get(offset..)?.first_chunk::<WIDTH>()?);
    Some(usize::try_from(u64::from_le_bytes(wide)).unwrap_or(usize::MAX))
}
