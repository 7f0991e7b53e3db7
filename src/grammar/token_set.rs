//! A set of a vocabulary's tokens, one bit each.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenSet {
    words: Box<[u64]>,
}

impl TokenSet {
    pub(super) fn empty(vocab_len: usize) -> Self {
        Self { words: vec![0; vocab_len.div_ceil(64)].into() }
    }

    /// False for an id outside the vocabulary.
    pub fn contains(&self, token: i32) -> bool {
        let index = token.cast_unsigned() as usize;
        self.words.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    /// Overwrites the values, indexed by token, of the tokens that are not in the set.
    pub fn fill_absent(&self, values: &mut [f32], fill: f32) {
        let words = self.words.iter().chain(std::iter::repeat(&0));
        for (values, &word) in values.chunks_mut(64).zip(words) {
            if word == 0 {
                values.fill(fill);
                continue;
            }
            let mut absent = !word;
            while let Some(value) = values.get_mut(absent.trailing_zeros() as usize) {
                *value = fill;
                absent &= absent - 1;
            }
        }
    }

    pub(super) fn insert(&mut self, token: i32) {
        self.words[token as usize / 64] |= 1 << (token % 64);
    }

    /// Puts the ids in each inclusive range in or out, as far as there are such tokens.
    pub(super) fn assign(&mut self, ranges: &[(u32, u32)], present: bool) {
        for &(first, last) in ranges {
            let (first, last) = (first as usize, last as usize);
            for (index, word) in self.words.iter_mut().enumerate().take(last / 64 + 1).skip(first / 64) {
                let from_first = u64::MAX << first.saturating_sub(index * 64);
                let up_to_last = u64::MAX >> (index * 64 + 63).saturating_sub(last);
                let bits = from_first & up_to_last;
                *word = if present { *word | bits } else { *word & !bits };
            }
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word |= other);
    }

    pub(super) fn keep_only(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= other);
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.words)
    }
}
