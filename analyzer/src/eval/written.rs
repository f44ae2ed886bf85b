//! Which bytes of an object have been written.

use std::ops::Range;

/// One bit for each byte. Nearly every range lies in one word, and a general bit set takes far longer over those.
#[derive(Default)]
pub(super) struct Written(Vec<u64>);

/// The index of each word that a range touches, and the range's bits in it.
#[inline(always)]
fn words(bytes: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let mut start = bytes.start;
    std::iter::from_fn(move || {
        let (first, count) = (start, bytes.end.checked_sub(start).filter(|&left| left > 0)?.min(64 - start % 64));
        start += count;
        Some((first / 64, u64::MAX >> (64 - count) << (first % 64)))
    })
}

impl Written {
    #[inline(always)]
    pub fn insert(&mut self, bytes: Range<usize>) {
        for (index, bits) in words(bytes) {
            if index >= self.0.len() {
                self.0.resize((index + 1).next_multiple_of(64), 0);
            }
            self.0[index] |= bits;
        }
    }

    #[inline(always)]
    pub fn has_all(&self, bytes: Range<usize>) -> bool {
        words(bytes).all(|(index, bits)| self.0.get(index).is_some_and(|word| word & bits == bits))
    }
}
