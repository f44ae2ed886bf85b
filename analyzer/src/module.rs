//! A module of either format. Past this file, nothing knows which it was.

use crate::container::is_spirv;
use crate::ir::{Site, Value};
use crate::kernel::{Incomplete, Kernel};
use crate::launch::Target;
use crate::names;
use crate::ptx::PtxModule;
use crate::source::{ListingLine, SourceLine};
use crate::spirv::SpirvModule;

/// The most instructions that are shown for one place.
const MAX_LISTING: usize = 6;

/// A SPIR-V or PTX module.
pub enum Module<'a> {
    Spirv(SpirvModule<'a>),
    Ptx(PtxModule<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Spirv,
    Ptx,
}

/// Why some bytes are not a module.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ReadError(pub(crate) String);

/// An entry point.
#[derive(Clone, Debug)]
pub struct Entry {
    /// As the binary has it.
    pub name: String,
}

/// Something that a kernel needs and a target lacks.
pub struct MissingFeature {
    pub name: String,
    /// The architecture that has it, where that is what decides.
    pub needs: Option<String>,
    pub remedy: Remedy,
    /// The position of an instruction that needs it, then those of the calls that lead there. May be empty.
    pub calls: Vec<u32>,
}

/// What the author can do about a missing feature.
pub enum Remedy {
    /// Names the device's architecture.
    BuildFor(String),
    /// Names the newest version of the format that the target takes.
    BuildAs(String),
    CompareAndSwap,
    DoWithout,
}

/// Where something is, for a person to read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub source: Option<SourceLine>,
    /// The few instructions that lead up to the one that is meant, which is the last.
    pub listing: Vec<ListingLine>,
}

impl Entry {
    pub fn full_name(&self) -> String {
        names::full_name(&self.name)
    }

    pub fn short_name(&self) -> String {
        names::short_name(&self.name)
    }
}

impl<'a> Module<'a> {
    /// Reads SPIR-V in either byte order, or PTX text.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ReadError> {
        if bytes.len() > i32::MAX as usize {
            return Err(ReadError("the module is over the limit of 2 GiB".to_owned()));
        }
        if is_spirv(bytes) {
            SpirvModule::parse(bytes).map(Self::Spirv)
        } else {
            PtxModule::parse(bytes).map(Self::Ptx)
        }
    }

    pub fn format(&self) -> Format {
        match self {
            Self::Spirv(_) => Format::Spirv,
            Self::Ptx(_) => Format::Ptx,
        }
    }

    pub fn entries(&self) -> &[Entry] {
        match self {
            Self::Spirv(module) => &module.entries,
            Self::Ptx(module) => &module.entries,
        }
    }

    /// Lowers one of [`Self::entries`] to the IR.
    pub fn kernel(&self, entry: usize) -> Result<Kernel, Incomplete> {
        match self {
            Self::Spirv(module) => module.kernel(entry),
            Self::Ptx(module) => module.kernel(entry),
        }
    }

    /// What a device must have to load the module: capabilities and extensions, or an architecture.
    pub fn features(&self) -> Vec<String> {
        match self {
            Self::Spirv(module) => module.features(),
            Self::Ptx(module) => module.features(),
        }
    }

    pub fn missing_features(&self, entry: usize, target: &Target) -> Vec<MissingFeature> {
        match self {
            Self::Spirv(module) => module.missing_features(entry, target),
            Self::Ptx(module) => module.missing_features(entry, target),
        }
    }

    /// The text of a source file, where the module holds it.
    pub fn embedded_source(&self, file: &str) -> Option<String> {
        match self {
            Self::Spirv(module) => module.embedded_source(file),
            Self::Ptx(_) => None,
        }
    }

    /// The files that the line information names.
    pub fn source_files(&self) -> Vec<String> {
        let mut files = match self {
            Self::Spirv(module) => module.source_files(),
            Self::Ptx(module) => module.source_files(),
        };
        files.sort_unstable();
        files.dedup();
        files
    }

    /// How to make the module's compiler emit line information.
    pub fn line_info_hint(&self) -> &'static str {
        match self {
            Self::Spirv(module) if module.has_capability(spirv::Capability::Kernel) => {
                "`-g` (clang), or `-g -Xclang -debug-info-kind=line-tables-only` (icpx)"
            }
            Self::Spirv(_) => "`-g` (glslc, glslang, slangc, naga), or `-Zi` (dxc)",
            Self::Ptx(_) => "`-lineinfo` (nvcc), or `-gline-tables-only` (clang)",
        }
    }

    /// The place of the instruction at the first of `calls`; the others are the calls that lead to it.
    pub fn place_of_calls(&self, calls: &[u32], leading_up: &[u32]) -> Place {
        let Some(&last) = calls.first() else { return Place::default() };
        let mut positions: Vec<u32> =
            leading_up.iter().copied().filter(|&position| position < last).chain([last]).collect();
        positions.sort_unstable();
        positions.dedup();
        let mut listing = match self {
            Self::Spirv(module) => module.listing(&positions),
            Self::Ptx(module) => module.listing(&positions),
        };
        listing.dedup();
        Place { source: self.line_of_calls(calls), listing }
    }

    /// The line that [`Self::place`] gives, without the cost of a listing.
    pub fn source_line(&self, kernel: &Kernel, site: Site) -> Option<SourceLine> {
        self.line_of_calls(&calls_to(kernel, site))
    }

    fn line_of_calls(&self, calls: &[u32]) -> Option<SourceLine> {
        SourceLine::of_user(calls.iter().flat_map(|&position| match self {
            Self::Spirv(module) => module.source_lines(position),
            Self::Ptx(module) => module.source_lines(position),
        }))
    }

    /// The place of a site, with the nearest instructions that compute `operands`.
    pub fn place(&self, kernel: &Kernel, site: Site, operands: &[Value]) -> Place {
        let mut values = operands.to_vec();
        let mut positions = Vec::new();
        for next in 0..8 * MAX_LISTING {
            let Some(&value) = values.get(next).filter(|_| positions.len() + 1 < MAX_LISTING) else { break };
            let operands = kernel.body.operands(value);
            let position = kernel.body.insts[value].position;
            if !operands.is_empty() && position != site.position && !positions.contains(&position) {
                positions.push(position);
            }
            values.extend(operands);
        }
        self.place_of_calls(&calls_to(kernel, site), &positions)
    }
}

/// The position of a site, then those of the calls that lead to it.
fn calls_to(kernel: &Kernel, site: Site) -> Vec<u32> {
    let sites = std::iter::successors(Some(site), |site| Some(kernel.frames[site.frame?]));
    sites.map(|site| site.position).collect()
}
