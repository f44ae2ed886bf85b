//! CUDA fatbins: a header, then one entry for each architecture, as PTX or as machine code.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;

use super::search::{Content, Hit, Search};
use super::{Compression, ForeignCode, Packing, number_at};
use crate::launch::Arch;

const HEADER_BYTES: usize = 16;
const ENTRY_HEADER_BYTES: usize = 64;
const ENTRY_VERSION: usize = 0x0101;

const KIND_PTX: usize = 1;
const KIND_CUBIN: usize = 2;
const FLAG_LZ4: usize = 0x2000;
const FLAG_ZSTD: usize = 0x8000;
/// The `a` of `sm_90a`, and the `f` of `sm_100f`.
const FLAG_ONE_ARCHITECTURE: usize = 0x10_0000;
const FLAG_ONE_FAMILY: usize = 0x20_0000;

/// Keeps the lists of architectures short, whatever a damaged file says.
const MAX_ARCHITECTURE: usize = 999;

/// A cubin of this size is taken to hold code, without a look inside.
const LARGE_CUBIN_BYTES: usize = 64 << 10;

/// A module's place among the entries of its fatbin.
#[derive(Debug, Clone)]
pub struct FatbinEntry {
    own: Arch,
    all: Arc<Architectures>,
}

/// What a driver makes of one entry of a fatbin, on some device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pick {
    This,
    /// Another entry, which is read too.
    Another,
    /// Machine code, where no PTX of the fatbin runs on the device.
    MachineCode,
    /// No entry runs on the device.
    Nothing,
}

#[derive(Debug, Default)]
struct Architectures {
    ptx: Vec<Arch>,
    cubins: Vec<Arch>,
    /// Those of `cubins` that come with PTX, in them or beside them.
    cubins_read: Vec<Arch>,
}

struct Entry {
    kind: usize,
    architecture: Arch,
    /// nvcc records the name of the source along with line information.
    names_source: bool,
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

    let mut entries = Vec::new();
    while at < end {
        let Some(entry) = Entry::parse(&file[..end.min(file.len())], at) else { break };
        at = entry.end;
        entries.push(entry);
    }
    list(file, start, &entries, search);
    if at < end {
        let cause = format!("the fatbin's entry at byte {at:#x} is cut short or damaged");
        search.hits.push(Hit::new(start, Content::Damaged(cause)));
    }
    Some(at)
}

fn list(file: &[u8], start: usize, entries: &[Entry], search: &mut Search) {
    let all = Arc::new(Architectures::of(entries));
    let mut unread = None;
    for entry in entries {
        let architecture = entry.architecture;
        let is_beside_own_ptx = all.ptx.contains(&architecture);
        let content = match entry.kind {
            KIND_PTX => entry.ptx(file),
            KIND_CUBIN if is_beside_own_ptx => continue,
            KIND_CUBIN if entry.names_source && entry.has_code(file) => {
                Content::Stored(entry.payload.clone(), Packing::Cubin(entry.compression))
            }
            KIND_CUBIN if all.ptx.iter().any(|ptx| ptx.number <= architecture.number) && entry.has_code(file) => {
                Content::Foreign(ForeignCode::SassBesideOlderPtx)
            }
            // A fatbin with no PTX at all is named once.
            _ if unread.is_some() || !all.ptx.is_empty() => continue,
            KIND_CUBIN => {
                unread = entry.has_code(file).then_some(ForeignCode::Sass);
                continue;
            }
            _ => {
                unread = Some(ForeignCode::LtoIr);
                continue;
            }
        };
        let suffix = format!("sm_{}", architecture.number);
        let fatbin_entry = Some(FatbinEntry { own: architecture, all: all.clone() });
        search.hits.push(Hit { offset: start, suffix, fatbin_entry, content });
    }
    search.hits.extend(unread.map(|code| Hit::new(start, Content::Foreign(code))));
}

impl Architectures {
    fn of(entries: &[Entry]) -> Self {
        let distinct = |is_wanted: &dyn Fn(&Entry) -> bool| {
            let mut found: Vec<Arch> = Vec::new();
            for entry in entries.iter().filter(|entry| is_wanted(entry)) {
                if !found.contains(&entry.architecture) {
                    found.push(entry.architecture);
                }
            }
            found
        };
        let ptx = distinct(&|entry| entry.kind == KIND_PTX);
        Self {
            cubins: distinct(&|entry| entry.kind == KIND_CUBIN),
            cubins_read: distinct(&|entry| {
                entry.kind == KIND_CUBIN && (entry.names_source || ptx.contains(&entry.architecture))
            }),
            ptx,
        }
    }
}

impl FatbinEntry {
    /// A driver takes the newest machine code that runs on its device, and else compiles the newest PTX that does.
    pub fn pick(&self, device: Arch) -> Pick {
        let is_of_generation = |cubin: &&Arch| cubin.number / 10 == device.number / 10;
        let cubin = newest_on(device, self.all.cubins.iter().filter(is_of_generation));
        match cubin.or(newest_on(device, &self.all.ptx)) {
            None => Pick::Nothing,
            Some(picked) if picked.number == self.own.number && self.own.runs_on(device) => Pick::This,
            Some(picked) if cubin.is_some() && !self.all.cubins_read.contains(&picked) => {
                // The nearest PTX stands in for it, as it is mostly what the machine code was compiled from.
                match newest_on(device, &self.all.ptx) {
                    Some(nearest) if nearest == self.own => Pick::This,
                    Some(_) => Pick::Another,
                    None => Pick::MachineCode,
                }
            }
            Some(_) => Pick::Another,
        }
    }
}

fn newest_on<'a>(device: Arch, built_for: impl IntoIterator<Item = &'a Arch>) -> Option<Arch> {
    built_for.into_iter().copied().filter(|arch| arch.runs_on(device)).max_by_key(|arch| arch.number)
}

pub(super) fn without_padding(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

impl Entry {
    fn parse(file: &[u8], at: usize) -> Option<Entry> {
        let header = file.get(at..)?.get(..ENTRY_HEADER_BYTES)?;
        let payload = at.checked_add(number_at::<4>(header, 4).filter(|&size| size >= ENTRY_HEADER_BYTES)?)?;
        let end = payload.checked_add(number_at::<8>(header, 8)?).filter(|&end| end <= file.len())?;
        let flags = number_at::<4>(header, 40)?;
        let compression = match flags {
            flags if flags & FLAG_LZ4 != 0 => Some(Compression::Lz4 { size: number_at::<8>(header, 56)? }),
            flags if flags & FLAG_ZSTD != 0 => Some(Compression::Zstd),
            _ => None,
        };
        let payload_end = match compression {
            Some(_) => payload.checked_add(number_at::<4>(header, 16)?).filter(|&packed_end| packed_end <= end)?,
            None => end,
        };
        let suffix = match flags {
            flags if flags & FLAG_ONE_ARCHITECTURE != 0 => "a",
            flags if flags & FLAG_ONE_FAMILY != 0 => "f",
            _ => "",
        };
        let number = number_at::<4>(header, 28).filter(|&number| number <= MAX_ARCHITECTURE)?;
        let architecture = format!("sm_{number}{suffix}").parse().ok()?;
        let names_source = number_at::<4>(header, 36)? != 0;
        Some(Entry {
            kind: number_at::<2>(header, 0)?,
            architecture,
            names_source,
            compression,
            payload: payload..payload_end,
            end,
        })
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
    fn has_code(&self, file: &[u8]) -> bool {
        let stored = &file[self.payload.clone()];
        let cubin = match self.compression {
            Some(compression) => compression.expand(stored, &mut { LARGE_CUBIN_BYTES }).ok().map(Cow::Owned),
            None => Some(Cow::Borrowed(stored)),
        };
        let is_empty = |cubin: &[u8]| cubin.len() < LARGE_CUBIN_BYTES && memmem::find(cubin, b".text.").is_none();
        cubin.is_none_or(|cubin| !is_empty(&cubin))
    }
}
