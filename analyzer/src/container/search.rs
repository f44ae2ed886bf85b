//! One pass over a file, which stops at every signature of device code.
//!
//! A magic number also occurs by chance, and in host code that handles the format. So each has a reader that
//! checks what follows, and says how much of the file it accounts for.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind};

use super::{ForeignCode, Packing, compression, embedded, fatbin, foreign};

/// The search gives up on a file after this many damaged entries, each of which may have cost a long walk.
const MAX_DAMAGED_ENTRIES: usize = 100;

/// How far the search goes before it tells the caller what it has passed.
const STRIDE: usize = 32 << 20;

const LONGEST_SIGNATURE: usize = 16;

/// Checks the bytes at an offset of a file and records what they are. Returns where the search goes on, if it may
/// skip anything.
type Reader = fn(&[u8], usize, &mut Vec<Hit>) -> Option<usize>;

const SIGNATURES: [(&[u8], Reader); 10] = [
    (b"\x03\x02\x23\x07", embedded::read_spirv),
    (b"\x07\x23\x02\x03", embedded::read_spirv),
    (b".version ", embedded::read_ptx),
    (b"\x50\xed\x55\xba\x01\0\x10\0", fatbin::read),
    (b"\x28\xb5\x2f\xfd", compression::read_zstd),
    (b"\x1f\x8b\x08", compression::read_gzip),
    (b"CCOB", compression::read_compressed_bundle),
    (b"\x7fELF", foreign::read_elf),
    (b"BC\xc0\xde\x35\x14", foreign::read_bitcode),
    (b"DXBC", foreign::read_directx),
];

static SEARCHER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(SIGNATURES.map(|(signature, _)| signature))
        .expect("a few short patterns are within the searcher's limits")
});

pub(super) struct Hit {
    /// Where the signature is, and so which symbol names it.
    pub offset: usize,
    /// Tells apart the entries behind one signature.
    pub suffix: String,
    pub content: Content,
}

pub(super) enum Content {
    Stored(Range<usize>, Packing),
    Foreign(ForeignCode),
    Damaged(String),
}

impl Hit {
    pub fn new(offset: usize, content: Content) -> Hit {
        Hit { offset, suffix: String::new(), content }
    }
}

pub(super) fn search(file: &[u8], passed: &dyn Fn(Range<usize>)) -> Vec<Hit> {
    let mut hits = Vec::new();
    let (mut at, mut reported, mut damaged) = (0, 0, 0);
    while at < file.len() {
        let window = at..file.len().min(at + STRIDE + LONGEST_SIGNATURE);
        let known = hits.len();
        at = match SEARCHER.find(Input::new(file).span(window)) {
            Some(found) => SIGNATURES[found.pattern()].1(file, found.start(), &mut hits).unwrap_or(0).max(found.end()),
            None => file.len().min(at + STRIDE),
        };
        damaged += hits[known..].iter().filter(|hit| matches!(hit.content, Content::Damaged(_))).count();
        if damaged >= MAX_DAMAGED_ENTRIES {
            let cause = format!("the search stops here, after {MAX_DAMAGED_ENTRIES} damaged entries");
            hits.push(Hit::new(at, Content::Damaged(cause)));
            break;
        }
        if at - reported >= STRIDE {
            passed(reported..at);
            reported = at;
        }
    }
    hits
}

pub(super) fn has_signature(bytes: &[u8]) -> bool {
    SEARCHER.is_match(bytes)
}
