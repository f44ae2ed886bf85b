//! What memory holds during a run.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use crate::ir::{ObjectId, ObjectKind, Space};
use crate::kernel::Kernel;
use crate::launch::{Bytes, Setting};

/// More than a tile of most kernels.
const RISE: u32 = 512;
const MIXED: [u32; 8] =
    [0, 1, 3, 0.25_f32.to_bits(), 1_f32.to_bits(), 1e4_f32.to_bits(), (-1_f32).to_bits(), (-1e4_f32).to_bits()];

/// What buffers hold where nobody has said.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Fill {
    Unknown,
    /// The same four bytes over and over.
    Word(u32),
    /// Floats between 1 and 2, different from word to word.
    Varied,
    /// Integers that rise from word to word, as the counts and the offsets of some rows that are not empty.
    Rising,
    /// Zero, small integers and floats of both signs in no order, so that a test of a value goes both ways.
    Mixed,
}

impl Fill {
    /// The word at an index of a buffer. `salt` makes varied buffers differ.
    pub fn word(self, index: u64, salt: u32) -> Option<u32> {
        let hash = (index as u32).wrapping_add(salt << 20).wrapping_mul(0x9e37_79b1);
        match self {
            Self::Unknown => None,
            Self::Word(word) => Some(word),
            Self::Varied => Some(1_f32.to_bits() | hash >> 9),
            Self::Mixed => Some(MIXED[hash as usize >> 29]),
            Self::Rising => Some(RISE * (1 + index as u32 % (1 << 16))),
        }
    }
}

/// An object, or after the last of those an allocation that no object stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RegionId(pub u32);

#[derive(Clone, Copy)]
pub(super) struct Region<'a> {
    pub object: Option<ObjectId>,
    pub space: Space,
    pub base: Option<u64>,
    /// The first offset inside it, and the one after the last.
    pub extent: Option<(i64, i64)>,
    pub is_host: bool,
    /// What the host put there, and the offset in that of the region's base.
    content: Option<(&'a Bytes, u64)>,
    takes_fill: bool,
    /// Counts the times that all of it became unknown.
    generation: u32,
    /// Code that is not understood has its address, and may change it at any time.
    pub has_escaped: bool,
    is_written: bool,
    /// The first offset that was given more than an unknown byte, and the one after the last.
    filled: (i64, i64),
}

/// One byte of memory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Byte {
    #[default]
    Untouched,
    Unknown,
    /// These of its bits were computed from memory that nothing had written.
    Poisoned(u8),
    Known(u8),
}

pub(super) struct Memory<'a> {
    kernel: &'a Kernel,
    setting: &'a Setting,
    fill: Fill,
    pub regions: Vec<Region<'a>>,
    /// By region, generation, owning invocation for private memory, and offset over eight.
    words: FxHashMap<(RegionId, u32, u16, i64), [Byte; 8]>,
}

impl<'a> Memory<'a> {
    pub fn new(kernel: &'a Kernel, setting: &'a Setting, fill: Fill) -> Self {
        let blank = Region {
            object: None,
            space: Space::Global,
            base: None,
            extent: None,
            is_host: false,
            content: None,
            takes_fill: true,
            generation: 0,
            has_escaped: false,
            is_written: false,
            filled: (i64::MAX, i64::MIN),
        };
        let objects = kernel.body.objects.iter().map(|(id, object)| {
            let allocation = setting.allocation_of(kernel, id);
            Region {
                object: Some(id),
                space: object.space,
                base: setting.leaf(kernel, object.base).or_else(|| setting.value(kernel, object.base)),
                extent: setting.extent(kernel, id),
                is_host: allocation.is_some_and(|(allocation, _)| allocation.is_host),
                content: Some(
                    allocation
                        .map_or((&setting.arguments[id], 0), |(allocation, offset)| (&allocation.content, offset)),
                ),
                takes_fill: matches!(object.space, Space::Global | Space::Argument)
                    && object.kind != ObjectKind::Variable,
                ..blank
            }
        });
        let allocations = setting.allocations.iter().map(|allocation| Region {
            space: if allocation.local_start.is_some() { Space::Workgroup } else { Space::Global },
            base: Some(allocation.address),
            extent: allocation.size.and_then(|size| Some((0, size.try_into().ok()?))),
            is_host: allocation.is_host,
            content: Some((&allocation.content, 0)),
            ..blank
        });
        Self { kernel, setting, fill, regions: objects.chain(allocations).collect(), words: FxHashMap::default() }
    }

    pub fn region(&self, id: RegionId) -> &Region<'a> {
        &self.regions[id.0 as usize]
    }

    /// The region that an address is in or near.
    pub fn region_at(&self, address: u64) -> Option<RegionId> {
        let objects = &self.kernel.body.objects;
        let index = Setting::object_at(self.kernel, address).map(EntityRef::index).or_else(|| {
            let (allocation, _) = self.setting.allocation_at(address)?;
            let is_it = |region: &Region| {
                region.base.and_then(|base| self.setting.allocation_at(base)).is_some_and(|found| found.0 == allocation)
            };
            Some(self.regions[..objects.len()].iter().position(is_it).unwrap_or(objects.len() + allocation))
        })?;
        Some(RegionId(index as u32))
    }

    /// For a run of only some of a workgroup: what the other invocations can write may change at any time.
    pub fn share_with_others(&mut self) {
        for region in &mut self.regions {
            let is_written = region.object.is_none_or(|object| self.kernel.is_written(object));
            region.has_escaped |= region.space == Space::Workgroup || region.space == Space::Global && is_written;
        }
    }

    /// Leaves only the buffers as the workgroup before has made them.
    pub fn start_next_workgroup(&mut self) {
        for region in self.regions.iter_mut().filter(|region| region.space != Space::Global && region.is_written) {
            region.generation += 1;
        }
    }

    pub fn forget(&mut self, id: RegionId) {
        self.regions[id.0 as usize].generation += 1;
    }

    fn key(&self, id: RegionId, lane: usize, offset: i64) -> (RegionId, u32, u16, i64) {
        let region = self.region(id);
        (id, region.generation, if region.space == Space::Private { lane as u16 } else { 0 }, offset >> 3)
    }

    /// Whether these bytes are certainly unknown, so that making them so changes nothing. Most that hold floats are.
    pub fn is_blank(&self, id: RegionId, (first, end): (i128, i128)) -> bool {
        let region = self.region(id);
        let started_blank = region.generation > 0
            || region.space != Space::Argument
                && !region.takes_fill
                && region.content.is_none_or(|(content, _)| content.is_unknown());
        started_blank && (end <= region.filled.0.into() || first >= region.filled.1.into())
    }

    fn initial(&self, id: RegionId, offset: i64) -> Option<u8> {
        let region = Some(self.region(id)).filter(|region| region.generation == 0)?;
        let stated = region.content.and_then(|(content, start)| content.byte(start.checked_add_signed(offset)?));
        let word = self.fill.word((offset >> 2) as u64, id.0);
        stated.or(word.filter(|_| region.takes_fill).map(|word| word.to_le_bytes()[offset as usize % 4]))
    }

    /// The bytes from an offset on.
    pub fn bytes(&self, id: RegionId, lane: usize, offset: i64) -> impl Iterator<Item = Byte> {
        let region = self.region(id);
        let mut word = None;
        (0..).map(move |index| {
            let offset = offset.wrapping_add(index);
            if index == 0 || offset % 8 == 0 {
                word = self.words.get(&self.key(id, lane, offset));
            }
            match word.map_or(Byte::Untouched, |word| word[offset as usize % 8]) {
                _ if region.has_escaped => Byte::Unknown,
                Byte::Untouched => self.initial(id, offset).map_or(Byte::Unknown, Byte::Known),
                byte => byte,
            }
        })
    }

    /// What every scalar of a region holds, if it has only ever held the fill.
    pub fn fill_of(&self, id: RegionId) -> Option<u32> {
        let (region, Fill::Word(word)) = (self.region(id), self.fill) else { return None };
        let is_untouched = region.generation == 0 && !region.has_escaped && !region.is_written;
        (is_untouched && region.takes_fill && region.content.is_none_or(|(content, _)| content.is_unknown()))
            .then_some(word)
    }

    pub fn read(&self, id: RegionId, lane: usize, offset: i64, bytes: u8) -> Option<u64> {
        self.bytes(id, lane, offset).zip(0..bytes).try_fold(0, |bits, (byte, index)| match byte {
            Byte::Known(byte) => Some(bits | u64::from(byte) << (8 * index)),
            _ => None,
        })
    }

    pub fn write(&mut self, id: RegionId, lane: usize, offset: i64, length: u16, byte_at: impl Fn(u16) -> Byte) {
        let mut index = 0;
        while index < length {
            let offset = offset.wrapping_add(index.into());
            let word = self.words.entry(self.key(id, lane, offset)).or_default();
            for byte in word[offset as usize % 8..].iter_mut().take((length - index).into()) {
                (*byte, index) = (byte_at(index), index + 1);
            }
        }
        let region = &mut self.regions[id.0 as usize];
        region.is_written = true;
        if (0..length).any(|index| byte_at(index) != Byte::Unknown) {
            region.filled = (region.filled.0.min(offset), region.filled.1.max(offset.saturating_add(length.into())));
        }
    }
}
