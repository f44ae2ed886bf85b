//! One pass over a file, which stops at every signature of device code.
//!
//! A magic number also occurs by chance, and in host code that handles the format. So each has a reader that
//! checks what follows, and says how much of the file it accounts for.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind};

use super::{FatbinEntry, ForeignCode, Packing, compression, embedded, fatbin, foreign};

/// How many bytes more than the file has the readers may look ahead at. It keeps the search linear.
const MAX_LOOK_AHEAD: usize = 64 << 20;

/// How far the search goes before it tells the caller what it has passed.
const STRIDE: usize = 32 << 20;

const LONGEST_SIGNATURE: usize = 16;

/// Checks the bytes at an offset of a file and records what they are. Returns where the search goes on, if it may
/// skip anything.
type Reader = fn(&[u8], usize, &mut Search) -> Option<usize>;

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

pub(super) struct Search {
    pub hits: Vec<Hit>,
    /// Bytes that a reader went through and the search may come to again.
    pub looked_ahead: usize,
}

pub(super) struct Hit {
    /// Where the signature is, and so which symbol names it.
    pub offset: usize,
    /// Tells apart the entries behind one signature.
    pub suffix: String,
    pub fatbin_entry: Option<FatbinEntry>,
    pub content: Content,
}

pub(super) enum Content {
    Stored(Range<usize>, Packing),
    Foreign(ForeignCode),
    Damaged(String),
}

impl Hit {
    pub fn new(offset: usize, content: Content) -> Hit {
        Hit { offset, suffix: String::new(), fatbin_entry: None, content }
    }
}

pub(super) fn search(file: &[u8], passed: &dyn Fn(Range<usize>)) -> Vec<Hit> {
    let mut search = Search { hits: Vec::new(), looked_ahead: 0 };
    let mut at = 0;
    let mut reported = 0;
    while at < file.len() {
        let window = at..file.len().min(at + STRIDE + LONGEST_SIGNATURE);
        at = match SEARCHER.find(Input::new(file).span(window)) {
            Some(found) => {
                SIGNATURES[found.pattern()].1(file, found.start(), &mut search).unwrap_or(0).max(found.end())
            }
            None => file.len().min(at + STRIDE),
        };
        if search.looked_ahead > file.len() + MAX_LOOK_AHEAD {
            let cause = "the search stops here: the file has more false signatures than the limit allows";
            search.hits.push(Hit::new(at, Content::Damaged(cause.to_owned())));
            break;
        }
        if at - reported >= STRIDE {
            passed(reported..at);
            reported = at;
        }
    }
    search.hits
}

pub(super) fn has_signature(bytes: &[u8]) -> bool {
    SEARCHER.is_match(bytes)
}
