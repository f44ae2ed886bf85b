//! CUDA fatbins: a header, then one entry for each architecture, as PTX or as machine code.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem;

use super::search::{Content, Hit, Search};
use super::{Compression, ForeignCode, Packing, number_at};

const HEADER_BYTES: usize = 16;
const ENTRY_HEADER_BYTES: usize = 64;
const ENTRY_VERSION: usize = 0x0101;

const KIND_PTX: usize = 1;
const KIND_CUBIN: usize = 2;
const FLAG_LZ4: usize = 0x2000;
const FLAG_ZSTD: usize = 0x8000;

/// A cubin of this size is taken to hold code, without a look inside.
const LARGE_CUBIN_BYTES: usize = 64 << 10;

struct Entry {
    kind: usize,
    architecture: usize,
    compression: Option<Compression>,
    payload: Range<usize>,
    /// Where the next entry starts.
    end: usize,
}

pub(super) fn read(file: &[u8], start: usize, search: &mut Search) -> Option<usize> {
    let mut at = start + HEADER_BYTES;
    let end = at.saturating_add(number_at::<8>(file, start + 8)?);
    if number_at::<2>(file, at + 2)? != ENTRY_VERSION {
        return None;
    }

    let (mut has_ptx, mut foreign) = (false, None);
    while at < end {
        let Some(entry) = Entry::parse(&file[..end.min(file.len())], at) else {
            let cause = format!("the fatbin's entry at byte {at:#x} is cut short or damaged");
            search.hits.push(Hit::new(start, Content::Damaged(cause)));
            return Some(at);
        };
        at = entry.end;
        if entry.kind == KIND_PTX {
            has_ptx = true;
            search.hits.push(Hit {
                offset: start,
                suffix: format!("sm_{}", entry.architecture),
                content: entry.ptx(file),
            });
        } else if foreign.is_none() && !has_ptx {
            foreign = entry.foreign_code(file);
        }
    }
    // Machine code beside PTX was compiled from the same kernels, so nothing is missed.
    search.hits.extend(foreign.filter(|_| !has_ptx).map(|code| Hit::new(start, Content::Foreign(code))));
    Some(end)
}

pub(super) fn without_padding(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

impl Entry {
    fn parse(file: &[u8], at: usize) -> Option<Entry> {
        let header = file.get(at..)?.get(..ENTRY_HEADER_BYTES)?;
        let payload = at.checked_add(number_at::<4>(header, 4).filter(|&size| size >= ENTRY_HEADER_BYTES)?)?;
        let end = payload.checked_add(number_at::<8>(header, 8)?).filter(|&end| end <= file.len())?;
        let compression = match number_at::<4>(header, 40)? {
            flags if flags & FLAG_LZ4 != 0 => Some(Compression::Lz4 { size: number_at::<8>(header, 56)? }),
            flags if flags & FLAG_ZSTD != 0 => Some(Compression::Zstd),
            _ => None,
        };
        let payload_end = match compression {
            Some(_) => payload.checked_add(number_at::<4>(header, 16)?).filter(|&packed_end| packed_end <= end)?,
            None => end,
        };
        let (kind, architecture) = (number_at::<2>(header, 0)?, number_at::<4>(header, 28)?);
        Some(Entry { kind, architecture, compression, payload: payload..payload_end, end })
    }

    fn ptx(&self, file: &[u8]) -> Content {
        let payload = self.payload.clone();
        match self.compression {
            Some(compression) => Content::Stored(payload, Packing::CompressedPtx(compression)),
            None => {
                Content::Stored(payload.start..payload.start + without_padding(&file[payload]).len(), Packing::Plain)
            }
        }
    }

    /// nvcc's link step adds a cubin with no code to every program, which is not worth a mention.
    fn foreign_code(&self, file: &[u8]) -> Option<ForeignCode> {
        if self.kind != KIND_CUBIN {
            return Some(ForeignCode::LtoIr);
        }
        let stored = &file[self.payload.clone()];
        let cubin = match self.compression {
            Some(compression) => compression.expand(stored, &mut { LARGE_CUBIN_BYTES }).ok().map(Cow::Owned),
            None => Some(Cow::Borrowed(stored)),
        };
        let is_empty = |cubin: &[u8]| cubin.len() < LARGE_CUBIN_BYTES && memmem::find(cubin, b".text.").is_none();
        cubin.is_none_or(|cubin| !is_empty(&cubin)).then_some(ForeignCode::Sass)
    }
}
