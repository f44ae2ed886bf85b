//! The content of an argument or a buffer.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use crate::ir::arithmetic::mask;

/// Bytes of which some are known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes {
    /// The first bytes, up to the last that was written. They hide those of `shared`.
    own: SmallVec<[Option<u8>; 8]>,
    /// A launch's content may be huge, and its setting is copied for every run.
    shared: Option<Arc<Block>>,
    /// What all later bytes are.
    pub rest: Option<u8>,
}

#[derive(Debug, PartialEq, Eq)]
struct Block {
    bytes: Vec<u8>,
    unknown: FixedBitSet,
}

impl Bytes {
    /// `bytes`, and then zeros.
    pub(super) fn padded(bytes: Vec<u8>) -> Self {
        let block = Block { bytes, unknown: FixedBitSet::new() };
        Self { own: SmallVec::new(), shared: Some(Arc::new(block)), rest: Some(0) }
    }

    /// The same bytes, in a form that is cheap to copy.
    pub(super) fn into_shared(self) -> Self {
        let length = self.stated_length();
        let mut block = Block { bytes: vec![0; length], unknown: FixedBitSet::with_capacity(length) };
        for (offset, place) in block.bytes.iter_mut().enumerate() {
            match self.byte(offset as u64) {
                Some(byte) => *place = byte,
                None => block.unknown.insert(offset),
            }
        }
        Self { own: SmallVec::new(), shared: Some(Arc::new(block)), rest: self.rest }
    }

    pub fn byte(&self, offset: u64) -> Option<u8> {
        let offset = usize::try_from(offset).unwrap_or(usize::MAX);
        if let Some(&byte) = self.own.get(offset) {
            return byte;
        }
        match &self.shared {
            Some(block) if block.unknown.contains(offset) => None,
            Some(block) if offset < block.bytes.len() => Some(block.bytes[offset]),
            _ => self.rest,
        }
    }

    /// The little-endian scalar of `width` bits at `offset`, if all of it is known.
    pub fn read(&self, offset: u64, width: u8) -> Option<u64> {
        let mut bits = 0;
        for index in (0..u64::from(width.div_ceil(8))).rev() {
            bits = bits << 8 | u64::from(self.byte(offset.checked_add(index)?)?);
        }
        Some(bits & mask(width))
    }

    pub fn write(&mut self, offset: u32, bytes: impl ExactSizeIterator<Item = Option<u8>>) {
        let start = offset as usize;
        while self.own.len() < start + bytes.len() {
            self.own.push(self.byte(self.own.len() as u64));
        }
        self.own[start..].iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
    }

    pub fn write_scalar(&mut self, offset: u32, bits: u64, width: u8) {
        self.write(offset, bits.to_le_bytes().into_iter().take(width.div_ceil(8).into()).map(Some));
    }

    pub fn is_unknown(&self) -> bool {
        self.stated_length() == 0 && self.rest.is_none()
    }

    /// How many bytes come before `rest`.
    pub fn stated_length(&self) -> usize {
        self.own.len().max(self.shared.as_ref().map_or(0, |block| block.bytes.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_changes_one_copy_and_only_its_own_bytes() {
        let mut stated = Bytes { rest: Some(0), ..Bytes::default() };
        stated.write(0, [Some(1), None, Some(3), Some(4)].into_iter());
        let shared = stated.into_shared();
        let mut copy = shared.clone();
        copy.write_scalar(2, 9, 8);
        let first_five = |bytes: &Bytes| [0, 1, 2, 3, 4].map(|offset| bytes.byte(offset));
        assert_eq!(first_five(&shared), [Some(1), None, Some(3), Some(4), Some(0)]);
        assert_eq!(first_five(&copy), [Some(1), None, Some(9), Some(4), Some(0)]);
    }
}
