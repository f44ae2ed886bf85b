//! Device code that is neither SPIR-V nor PTX. It is named, so that a scan never passes over it in silence.

use goblin::elf::Elf;
use goblin::elf::header::{EM_AMDGPU, EM_CUDA};

use super::search::{Content, Hit, Search};
use super::{Cubin, Packing, number_at};

const EM_INTELGT: u16 = 205;

/// What a failed attempt to parse a cubin counts as, against the search's limit.
const DAMAGED_CUBIN_COST_BYTES: usize = 256 << 10;

/// A kind of device code that kscan cannot read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ForeignCode {
    Sass,
    /// Its source may well have code for its architecture that the PTX leaves out.
    SassBesideOlderPtx,
    LtoIr,
    AmdCodeObject,
    IntelBinary,
    LlvmBitcode,
    DirectX,
}

impl ForeignCode {
    pub fn description(self) -> &'static str {
        match self {
            ForeignCode::Sass => "NVIDIA machine code (a cubin, SASS) with no PTX",
            ForeignCode::SassBesideOlderPtx => "NVIDIA machine code (SASS) beside PTX for an older architecture",
            ForeignCode::LtoIr => "NVIDIA link-time IR with no PTX",
            ForeignCode::AmdCodeObject => "AMD machine code (a code object)",
            ForeignCode::IntelBinary => "Intel GPU machine code",
            ForeignCode::LlvmBitcode => "LLVM bitcode",
            ForeignCode::DirectX => "DirectX bytecode (DXIL or DXBC)",
        }
    }

    /// How to get SPIR-V or PTX from the same source.
    pub fn remedy(self) -> &'static str {
        match self {
            ForeignCode::Sass | ForeignCode::LtoIr => {
                "embed PTX with `nvcc -gencode arch=compute_80,code=compute_80`, or write it out with `nvcc -ptx`"
            }
            ForeignCode::SassBesideOlderPtx => {
                "embed PTX for each architecture, as with `nvcc -gencode arch=compute_90,code=[sm_90,compute_90]`"
            }
            ForeignCode::AmdCodeObject => "embed SPIR-V with `hipcc --offload-arch=amdgcnspirv`",
            ForeignCode::IntelBinary => "embed SPIR-V with `icpx -fsycl -fsycl-targets=spir64`",
            ForeignCode::LlvmBitcode => "translate it with `llvm-spirv`, or with `llc -march=nvptx64`",
            ForeignCode::DirectX => "compile the shader with `dxc -spirv`",
        }
    }
}

pub(super) fn read_elf(file: &[u8], start: usize, search: &mut Search) -> Option<usize> {
    let code = match Elf::parse_header(&file[start..]).ok()?.e_machine {
        EM_CUDA => return read_cubin(file, start, search),
        EM_AMDGPU => ForeignCode::AmdCodeObject,
        EM_INTELGT => ForeignCode::IntelBinary,
        _ => return None,
    };
    search.hits.push(Hit::new(start, Content::Foreign(code)));
    // The search goes on inside: Intel's binaries carry their SPIR-V in a section.
    None
}

fn read_cubin(file: &[u8], start: usize, search: &mut Search) -> Option<usize> {
    let Some(cubin) = Cubin::parse(&file[start..]) else {
        search.looked_ahead += DAMAGED_CUBIN_COST_BYTES;
        search.hits.push(Hit::new(start, Content::Foreign(ForeignCode::Sass)));
        return None;
    };
    let end = start + cubin.length;
    let content = match cubin.holds_ptx() {
        true => Content::Stored(start..end, Packing::Cubin(None)),
        false => Content::Foreign(ForeignCode::Sass),
    };
    search.hits.push(Hit::new(start, content));
    Some(end)
}

pub(super) fn read_bitcode(_file: &[u8], start: usize, search: &mut Search) -> Option<usize> {
    search.hits.push(Hit::new(start, Content::Foreign(ForeignCode::LlvmBitcode)));
    None
}

pub(super) fn read_directx(file: &[u8], start: usize, search: &mut Search) -> Option<usize> {
    number_at::<4>(file, start + 20).filter(|&version| version == 1)?;
    let end = start.checked_add(number_at::<4>(file, start + 24)?).filter(|&end| end <= file.len())?;
    search.hits.push(Hit::new(start, Content::Foreign(ForeignCode::DirectX)));
    Some(end)
}
