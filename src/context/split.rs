//! Cuts a batch into passes.
//!
//! A pass never ends between a token and a later one that it attends to, so the cuts cannot change a result. That
//! makes a pass longer than asked where it must be: without a causal mask a sequence is computed whole.

use std::ops::Range;

use super::batch::Entry;

/// Holds scratch space, so that splitting allocates nothing.
#[derive(Default)]
pub struct Splitter {
    /// For each sequence, the last entry that its entry at hand attends to.
    horizons: Vec<Option<usize>>,
    /// For each entry, the last one that it attends to.
    reach: Vec<usize>,
}

impl Splitter {
    /// `entries` must have been checked.
    pub fn split(
        &mut self,
        entries: &[Entry],
        n_seq_max: usize,
        causal: bool,
        pass_len: usize,
    ) -> impl Iterator<Item = Range<usize>> {
        self.horizons.clear();
        self.horizons.resize(n_seq_max, None);
        self.reach.resize(entries.len(), 0);
        for (index, entry) in entries.iter().enumerate().rev() {
            let visible = |later: &usize| !causal || entries[*later].position == entry.position;
            for sequence in entry.sequences.iter() {
                self.horizons[sequence] = self.horizons[sequence].filter(visible).or(Some(index));
            }
            self.reach[index] = self.horizons[entry.first_sequence()].unwrap_or(index);
        }

        let mut start = 0;
        std::iter::from_fn(move || {
            let pass = start..self.end_of_pass(start, pass_len)?;
            start = pass.end;
            Some(pass)
        })
    }

    /// The last possible end within `pass_len` entries, or else the first one after.
    fn end_of_pass(&self, start: usize, pass_len: usize) -> Option<usize> {
        let (mut end, mut needed) = (None, 0);
        for (index, &reach) in self.reach.iter().enumerate().skip(start) {
            if end.is_some() && index - start >= pass_len {
                break;
            }
            needed = needed.max(reach);
            if needed == index {
                end = Some(index + 1);
            }
        }
        end
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::SequenceSet;

    /// The ends of the passes over (sequence, position) pairs.
    fn ends(tokens: &[(usize, i32)], causal: bool, pass_len: usize) -> Vec<usize> {
        let entry = |&(sequence, position)| Entry {
            position,
            sequences: SequenceSet::of(sequence),
            ..Entry::default()
        };
        let entries: Vec<Entry> = tokens.iter().map(entry).collect();
        Splitter::default().split(&entries, 4, causal, pass_len).map(|pass| pass.end).collect()
    }

    #[test]
    fn causal_batches_are_cut_anywhere() {
        assert_eq!(ends(&[(0, 0), (1, 0), (0, 1), (0, 2), (1, 1)], true, 2), [2, 4, 5]);
    }

    #[test]
    fn tokens_at_one_position_stay_together() {
        assert_eq!(ends(&[(0, 0), (0, 1), (0, 1), (0, 1), (0, 2)], true, 2), [1, 4, 5]);
    }

    #[test]
    fn without_a_causal_mask_sequences_stay_whole() {
        let tokens = [(0, 0), (1, 0), (1, 1), (2, 0), (3, 0), (2, 1), (3, 1), (3, 2)];
        assert_eq!(ends(&tokens, false, 3), [3, 8]);
        assert_eq!(ends(&tokens, false, 1), [1, 3, 8]);
    }
}
