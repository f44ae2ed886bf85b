//! The content of an argument or a buffer.

use smallvec::SmallVec;

use crate::ir::arithmetic::mask;

/// Bytes of which some are known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes {
    bytes: SmallVec<[Option<u8>; 8]>,
    /// What all later bytes are.
    pub rest: Option<u8>,
}

impl Bytes {
    pub fn byte(&self, offset: u64) -> Option<u8> {
        usize::try_from(offset).ok().and_then(|offset| self.bytes.get(offset)).map_or(self.rest, |&byte| byte)
    }

    /// The little-endian scalar of `width` bits at `offset`, if all of it is known.
    pub fn read(&self, offset: u64, width: u8) -> Option<u64> {
        (!self.is_unknown()).then_some(())?;
        let bytes = (0..u64::from(width.div_ceil(8))).rev();
        Some(
            bytes
                .into_iter()
                .try_fold(0, |bits, index| Some(bits << 8 | u64::from(self.byte(offset.checked_add(index)?)?)))?
                & mask(width),
        )
    }

    pub fn write(&mut self, offset: u32, bytes: impl ExactSizeIterator<Item = Option<u8>>) {
        let (start, length) = (offset as usize, bytes.len());
        self.bytes.resize(self.bytes.len().max(start + length), self.rest);
        self.bytes[start..].iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
    }

    pub fn write_scalar(&mut self, offset: u32, bits: u64, width: u8) {
        self.write(offset, bits.to_le_bytes().into_iter().take(width.div_ceil(8).into()).map(Some));
    }

    pub fn is_unknown(&self) -> bool {
        self.bytes.is_empty() && self.rest.is_none()
    }

    /// How many bytes come before `rest`.
    pub fn stated_length(&self) -> usize {
        self.bytes.len()
    }
}
