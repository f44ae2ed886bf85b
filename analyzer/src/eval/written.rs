//! Which bytes of an object have been written.

use std::ops::Range;

/// One bit for each byte. Nearly every range lies in one word, and a general bit set takes far longer over those.
#[derive(Default)]
pub(super) struct Written(Vec<u64>);

/// The index of each word that a range touches, and the range's bits in it.
fn words(bytes: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let mut start = bytes.start;
    std::iter::from_fn(move || {
        let part = start..bytes.end.min(start - start % 64 + 64);
        start = part.end;
        in_one_word(&part)
    })
}

#[inline(always)]
fn in_one_word(bytes: &Range<usize>) -> Option<(usize, u64)> {
    let first = bytes.start % 64;
    let beyond_one = bytes.end.wrapping_sub(bytes.start + 1);
    (beyond_one < 64 - first).then(|| (bytes.start / 64, u64::MAX >> (63 - beyond_one) << first))
}

impl Written {
    #[inline(always)]
    pub fn insert(&mut self, bytes: Range<usize>) {
        match in_one_word(&bytes) {
            Some((index, bits)) if index < self.0.len() => self.0[index] |= bits,
            _ => self.insert_any(bytes),
        }
    }

    #[cold]
    fn insert_any(&mut self, bytes: Range<usize>) {
        self.0.resize(self.0.len().max(bytes.end.div_ceil(64).next_multiple_of(64)), 0);
        words(bytes).for_each(|(index, bits)| self.0[index] |= bits);
    }

    #[inline(always)]
    pub fn has_all(&self, bytes: Range<usize>) -> bool {
        let has = |(index, bits): (usize, u64)| self.0.get(index).is_some_and(|word| word & bits == bits);
        in_one_word(&bytes).map_or_else(|| words(bytes).all(has), has)
    }
}
