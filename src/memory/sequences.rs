//! Sets of sequence ids.

use crate::error::Result;

/// The most sequences that a context can have.
pub const MAX_SEQUENCES: usize = 256;

const WORD_BITS: usize = u64::BITS as usize;

/// Ids below [`MAX_SEQUENCES`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SequenceSet([u64; MAX_SEQUENCES / WORD_BITS]);

impl SequenceSet {
    pub fn of(sequence: usize) -> Self {
        Self::from_iter([sequence])
    }

    pub fn insert(&mut self, sequence: usize) {
        self.0[sequence / WORD_BITS] |= 1 << (sequence % WORD_BITS);
    }

    pub fn remove(&mut self, sequence: usize) {
        self.0[sequence / WORD_BITS] &= !(1 << (sequence % WORD_BITS));
    }

    pub fn contains(&self, sequence: usize) -> bool {
        self.0[sequence / WORD_BITS] >> (sequence % WORD_BITS) & 1 == 1
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The lowest id.
    pub fn first(&self) -> Option<usize> {
        let word = self.0.iter().position(|&word| word != 0)?;
        Some(word * WORD_BITS + self.0[word].trailing_zeros() as usize)
    }

    pub fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }

    /// The ids in ascending order.
    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || self.first().inspect(|&sequence| self.remove(sequence)))
    }
}

impl FromIterator<usize> for SequenceSet {
    fn from_iter<I: IntoIterator<Item = usize>>(sequences: I) -> Self {
        let mut set = Self::default();
        sequences.into_iter().for_each(|sequence| set.insert(sequence));
        set
    }
}

/// Checks an id from a caller or a file against the number of sequences.
pub fn sequence_index(id: i32, count: usize) -> Result<usize> {
    usize::try_from(id)
        .ok()
        .filter(|&index| index < count)
        .ok_or_else(|| invalid!("sequence {id} is out of range: ids go from 0 to {}", count - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_come_back_in_order_across_words() {
        let set = SequenceSet::from_iter([255, 0, 64, 63, 64]);
        assert_eq!(set.iter().collect::<Vec<_>>(), [0, 63, 64, 255]);
        assert_eq!(set.len(), 4);
        assert_eq!(set.intersection(SequenceSet::from_iter([1, 255])).first(), Some(255));
        assert!(set.intersection(SequenceSet::of(65)).is_empty());
    }
}
