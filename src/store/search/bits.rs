//! A set of small numbers: the entries of a segment, or the owners in a group.

use crate::store::index::Bitmap;

/// Every member is below this.
pub(super) const SIZE: usize = 1 << 14;
const WORDS: usize = SIZE / 64;

#[derive(Clone, PartialEq)]
pub(super) struct Bits([u64; WORDS]);

impl Default for Bits {
    fn default() -> Self {
        Self([0; WORDS])
    }
}

impl Bits {
    pub fn below(end: usize) -> Self {
        let word = |word: usize| (1_u128 << end.saturating_sub(word * 64).min(64)) - 1;
        Self(std::array::from_fn(|index| word(index) as u64))
    }

    /// The lowest bit of the first byte is 0.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut bits = Self::default();
        for (word, bytes) in bits.0.iter_mut().zip(bytes.chunks(8)) {
            *word = bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        }
        bits
    }

    pub fn insert(&mut self, member: usize) {
        self.0[member / 64 % WORDS] |= 1 << (member % 64);
    }

    pub fn contains(&self, member: usize) -> bool {
        self.0[member / 64 % WORDS] >> (member % 64) & 1 == 1
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    pub fn intersect(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= other);
    }

    pub fn unite(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }

    /// Lowest first.
    pub fn each(&self, mut each: impl FnMut(usize)) {
        for (index, mut word) in self.0.iter().copied().enumerate() {
            while word != 0 {
                each(index * 64 + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(usize) -> bool) {
        for (index, word) in self.0.iter_mut().enumerate() {
            let (mut rest, mut kept) = (*word, 0);
            while rest != 0 {
                let bit = rest.trailing_zeros();
                kept |= u64::from(keep(index * 64 + bit as usize)) << bit;
                rest &= rest - 1;
            }
            *word = kept;
        }
    }

    /// The words that stand for one block of the tag index.
    pub fn block_mut(&mut self, block: u64) -> &mut [u64] {
        let words = Bitmap::default().0.len();
        &mut self.0[block as usize * words % WORDS..][..words]
    }
}

impl FromIterator<usize> for Bits {
    fn from_iter<I: IntoIterator<Item = usize>>(members: I) -> Self {
        let mut bits = Self::default();
        members.into_iter().for_each(|member| bits.insert(member));
        bits
    }
}
