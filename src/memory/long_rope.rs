//! LongRoPE has short factors for a sequence within the original context, and long ones for a longer sequence. Keys
//! of one kind are of no use to queries of the other, so a sequence that crosses that length is computed again.

use super::cache::Memory;
use super::cells::{CellPool, Cells, PURPOSE};
use super::sequences::SequenceSet;
use super::stores::Stores;
use crate::error::{Error, ErrorKind, Result};
use crate::os::grow::Grow;

/// What a token's keys and values were computed with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RopeFactors {
    /// Those of the context's size, which llama.cpp takes for every token.
    #[default]
    OfContext,
    /// The short ones, in a context that has room for a longer sequence.
    Short,
    /// The token has to be computed again.
    Stale,
}

impl RopeFactors {
    pub fn of(sequence: usize, short: SequenceSet) -> Self {
        if short.contains(sequence) { Self::Short } else { Self::OfContext }
    }
}

impl Cells {
    /// The index of the first token of a sequence that does not have these factors, or else its length.
    pub fn first_without(&self, sequence: usize, factors: RopeFactors) -> usize {
        self.sequence(sequence).iter().take_while(|&&cell| self.get(cell).factors == factors).count()
    }

    /// Tokens from a state that does not name them cannot be computed again, and have the long factors.
    pub fn may_be_short(&self, sequence: usize) -> bool {
        self.are_known(sequence, 0..self.sequence(sequence).len())
    }
}

impl Memory {
    /// Marks the tokens of `sequences` that lack the factors which `short` gives them, in cells of their own. Room
    /// must be left for `new_tokens`.
    pub fn mark_stale(
        &self,
        stores: &mut Stores,
        sequences: SequenceSet,
        short: SequenceSet,
        new_tokens: usize,
    ) -> Result<()> {
        let cells = &mut self.ledger().cells;
        for sequence in sequences.iter() {
            let first = cells.first_without(sequence, RopeFactors::of(sequence, short));
            let is_shared = |&&cell: &&u32| cells.get(cell).owners.len() > 1;
            let shared = cells.sequence(sequence)[first..].iter().filter(is_shared).count();
            if shared > 0 && !cells.capacity().is_separate() && shared + new_tokens > cells.room(sequence) {
                let cause = format!(
                    "the cache is full: sequence {sequence} needs its {shared} shared cells anew for LongRoPE"
                );
                return Err(Error::new(ErrorKind::CacheFull, cause));
            }
            let (growth, mut splits) = (CellPool::growth(shared), Vec::new());
            stores.commit(cells, |_| growth)?;
            cells.make_room(growth, SequenceSet::default())?;
            splits.make_room(shared, PURPOSE)?;
            cells.make_stale(sequence, first, &mut splits);
        }
        Ok(())
    }
}
