//! Tells what a file is from its content, so that one with no module gets a message that helps.

use std::fmt;
use std::ops::Range;

use memchr::memmem;

/// How much of a file decides whether it is text, and in which language.
const SAMPLE_BYTES: usize = 64 << 10;

/// The hex digits of the shortest checksum, CRC-32, and of the longest, SHA-512.
const CHECKSUM_DIGITS: Range<usize> = 8..129;

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

/// Words that give a language away, what it is called, and how to get a module. The first match counts.
const LANGUAGES: [(&[&str], &str, &str); 11] = [
    (&["version https://git-lfs"], "a Git LFS pointer", "fetch the file with `git lfs pull`"),
    (&["OpMemoryModel", "; SPIR-V"], "SPIR-V assembly text", "assemble it with `spirv-as`"),
    (&["0x07230203"], "SPIR-V written out as numbers", "scan the binary module, or the program that includes this"),
    (&["target triple"], "LLVM IR text", "translate it with `llvm-as` and `llvm-spirv`, or `llc -march=nvptx64`"),
    (&["#version", "gl_GlobalInvocationID"], "GLSL source", "compile it with `glslc -g`"),
    (&["__global__", "__device__"], "CUDA source", "compile it with `nvcc -ptx -lineinfo`"),
    (&["sycl::", "<sycl/"], "SYCL source", "compile it with `icpx -fsycl -g` and scan the result"),
    (&["__kernel", "kernel void"], "OpenCL C source", "compile it with `clang -c --target=spirv64 -g`"),
    (&["[numthreads", "[shader("], "HLSL or Slang source", "compile it with `dxc -spirv` or `slangc -target spirv`"),
    (&["@compute", "@workgroup_size"], "WGSL source", "compile it with `naga -g`"),
    (&[".entry "], "PTX that does not start with `.version`", "add the directive, or preprocess the file"),
];

/// Why a file has nothing to scan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NoModule {
    Empty,
    /// Something that is known, and from which a module can be had.
    Convertible {
        what: &'static str,
        remedy: &'static str,
    },
    HostCodeOnly,
    DamagedHost(String),
    Unrecognized,
}

impl fmt::Display for NoModule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            NoModule::Empty => write!(formatter, "the file is empty"),
            NoModule::Convertible { what, remedy } => write!(formatter, "this is {what}, not a module: {remedy}"),
            NoModule::HostCodeOnly => write!(formatter, "this host binary has no SPIR-V or PTX in it"),
            NoModule::DamagedHost(cause) => write!(formatter, "the host binary is cut short or damaged: {cause}"),
            NoModule::Unrecognized => write!(formatter, "not SPIR-V, PTX, or a file that holds either"),
        }
    }
}

impl std::error::Error for NoModule {}

/// Whether `bytes` start with SPIR-V's magic number, in either byte order.
pub fn is_spirv(bytes: &[u8]) -> bool {
    matches!(bytes, [0x03, 0x02, 0x23, 0x07, ..] | [0x07, 0x23, 0x02, 0x03, ..])
}

/// PTX starts with `.version`, after any comments.
pub(super) fn is_ptx(bytes: &[u8]) -> bool {
    let mut rest = bytes.strip_prefix(UTF8_BOM).unwrap_or(bytes);
    loop {
        rest = rest.trim_ascii_start();
        let comment_end = match rest {
            [b'/', b'/', ..] => memchr::memchr2(b'\n', b'\r', rest),
            [b'/', b'*', comment @ ..] => memmem::find(comment, b"*/").map(|length| length + 4),
            _ => return rest.starts_with(b".version"),
        };
        rest = &rest[comment_end.unwrap_or(rest.len())..];
    }
}

/// Caches put a checksum in front of the text.
pub(super) fn ptx_behind_checksum(file: &[u8]) -> Option<Range<usize>> {
    let digits = file.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
    let is_it = CHECKSUM_DIGITS.contains(&digits) && is_ptx(&file[digits..]);
    is_it.then(|| digits..super::fatbin::without_padding(file).len())
}

pub(super) fn is_host_or_bundle(bytes: &[u8]) -> bool {
    let is_bundle = bytes.starts_with(b"__CLANG_OFFLOAD_BUNDLE__") || bytes.starts_with(b"\x10\xff\x10\xad");
    is_bundle || host_format(bytes).is_some()
}

pub(super) fn host_format(bytes: &[u8]) -> Option<goblin::Hint> {
    goblin::peek_bytes(bytes.first_chunk()?).ok().filter(|hint| !matches!(hint, goblin::Hint::Unknown(_)))
}

/// Files that are not searched: text, which at most quotes a module, and archives, of which a search would see part.
pub(super) fn never_a_container(file: &[u8]) -> Option<NoModule> {
    let convertible = |what, remedy| Some(NoModule::Convertible { what, remedy });
    let sample = &file[..file.len().min(SAMPLE_BYTES)];
    match file {
        [] => Some(NoModule::Empty),
        [b'P', b'K', 3, 4, ..] => convertible("a zip archive", "unpack it and scan the folder"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => convertible("UTF-16 text", "if it is PTX, save it as UTF-8"),
        _ if file.starts_with(b"!<thin>\n") => convertible("a thin archive", "scan the object files that it lists"),
        _ if file.starts_with(b"MTLB") => convertible("a Metal library", "compile the kernel to SPIR-V"),
        // A short gzip or zstd stream may well have no NUL in it.
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => None,
        _ if sample.contains(&0) || is_host_or_bundle(file) => None,
        _ => {
            let occurs = |word: &&str| memmem::find(sample, word.as_bytes()).is_some();
            let language = LANGUAGES.iter().find(|(words, ..)| words.iter().any(occurs));
            language.map_or(Some(NoModule::Unrecognized), |&(_, what, remedy)| convertible(what, remedy))
        }
    }
}

pub(super) fn without_device_code(file: &[u8]) -> NoModule {
    if host_format(file).is_some() { NoModule::HostCodeOnly } else { NoModule::Unrecognized }
}
