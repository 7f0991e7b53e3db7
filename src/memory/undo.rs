//! What a batch overwrites in windows and recurrent states, until it is known not to fail.

use super::ledger::Ledger;
use super::recurrent::Snapshot;
use super::sequences::SequenceSet;

/// Holds scratch space, so that a batch allocates nothing.
#[derive(Default)]
pub struct Undo {
    /// In the order of their sequences.
    starts: Vec<Start>,
    /// The cells whose slots a sequence keeps for this reason alone.
    spared: Vec<(usize, u32)>,
}

/// A sequence before the batch.
struct Start {
    sequence: usize,
    len: usize,
    state: Option<Snapshot>,
}

impl Ledger {
    /// One ubatch changes a recurrent state in place, and can fall back on the last checkpoint. Several may thin that out.
    pub fn begin_batch(&mut self, sequences: SequenceSet, ubatches: usize) {
        // In case the last one panicked.
        self.end_batch();
        let recurrent = self.recurrent.as_ref().filter(|_| ubatches > 1);
        self.undo.starts.extend(sequences.iter().map(|sequence| Start {
            sequence,
            len: self.cells.sequence(sequence).len(),
            state: recurrent.and_then(|recurrent| recurrent.lineage(sequence).snapshots().last().cloned()),
        }));
    }

    /// Takes the tokens before index `end` out of a sequence's window.
    pub(super) fn evict(&mut self, sequence: usize, end: usize) {
        let Self { cells, undo: Undo { starts, spared }, .. } = self;
        let start = starts.binary_search_by_key(&sequence, |start| start.sequence);
        for index in (0..start.map_or(0, |at| starts[at].len.min(end))).rev() {
            let cell = cells.sequence(sequence)[index];
            if !cells.holds(cell, sequence) {
                break;
            }
            if !cells.keeps(cell, sequence) {
                cells.set_kept(cell, sequence, true);
                spared.push((sequence, cell));
            }
        }
        cells.evict(sequence, end);
    }

    /// Takes back the latest tokens, which went into these cells.
    pub fn retract(&mut self, appended: &[u32]) {
        self.cells.retract(appended);
        self.follow_cuts();
        let Some(recurrent) = &mut self.recurrent else { return };
        for Start { sequence, state, .. } in &mut self.undo.starts {
            if let Some(state) = state.take_if(|state| recurrent.lineage(*sequence).reached() < state.len) {
                recurrent.push(*sequence, state);
            }
        }
    }

    pub fn end_batch(&mut self) {
        self.undo.starts.clear();
        for (sequence, cell) in self.undo.spared.drain(..) {
            self.cells.set_kept(cell, sequence, false);
        }
    }
}
