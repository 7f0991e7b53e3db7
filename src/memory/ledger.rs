//! Which tokens each sequence has, and which of them its window and its recurrent state still reflect.
//!
//! The tokens and the full cache are the truth. A window and a recurrent state are derived from them: an edit may
//! leave either behind, and the next batch then begins by computing some tokens again.

use std::ops::Range;

use super::cells::{ALL_POSITIONS, Cells, Movement, PURPOSE, Selection, Split};
use super::layout::{MemoryLayout, SwaLayout};
use super::recurrent::Recurrent;
use super::retention::Retention;
use super::shape::CacheId;
use super::token::Sight;
use super::undo::Undo;
use crate::error::Result;
use crate::os::grow::try_collect;

pub struct Ledger {
    pub(super) cells: Cells,
    pub(super) recurrent: Option<Recurrent>,
    pub(super) retention: Option<Retention>,
    pub(super) undo: Undo,
    swa: Option<SwaLayout>,
}

/// The tokens of a sequence that must be computed again before it can go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backlog {
    /// Where they are in the sequence. They reach to its end.
    pub tokens: Range<usize>,
    /// The window has lost tokens that are needed, and is made anew from the first of these.
    pub rebuilds_window: bool,
}

impl Ledger {
    pub(super) fn new(layout: &MemoryLayout) -> Self {
        Self {
            cells: Cells::new(layout.capacity, layout.swa.is_some())
                .with_streams_apart(layout.keeps_streams_apart()),
            recurrent: Recurrent::new(layout),
            retention: None,
            undo: Undo::default(),
            swa: layout.swa.clone(),
        }
    }

    pub fn cells(&self) -> &Cells {
        &self.cells
    }

    /// As [`super::Memory::lowest_position`]. A server compares it with the prefix that it wants to keep, and records
    /// it with a checkpoint.
    pub(super) fn lowest_position(&self, sequence: usize) -> Option<i32> {
        let (cells, (lowest, highest)) = (&self.cells, self.cells.bounds(sequence)?);
        if self.retention.as_ref().is_some_and(|retention| retention.covers(cells, sequence)) {
            return Some(lowest);
        }
        let anchor = self.recurrent.as_ref().and_then(|recurrent| recurrent.lineage(sequence).anchor());
        let first = cells.window_start(sequence).max(anchor.map_or(0, |len| len - 1));
        Some(cells.token(sequence, first).map_or(highest, |token| token.position()))
    }

    /// The index of the first token of a sequence that an SWA layer sees from a position.
    fn first_seen(&self, sequence: usize, position: i32) -> usize {
        self.swa.as_ref().map_or(0, |window| self.cells.count_before(sequence, window.first_seen(position)))
    }

    /// What must be done before a sequence can take a token at position `next`.
    pub fn backlog(&self, sequence: usize, next: i32) -> Result<Backlog> {
        let (cells, reached) = (&self.cells, self.reached(sequence)?);
        let len = cells.sequence(sequence).len();
        let position = |index: usize| cells.token(sequence, index).map_or(next, |token| token.position());
        if self.first_seen(sequence, position(reached)) >= cells.window_start(sequence) {
            return Ok(Backlog { tokens: reached..len, rebuilds_window: false });
        }
        // The last place whose window is whole. A recurrent state would have to be there too, so it starts anew.
        let (mut start, mut run) = (if self.recurrent.is_some() { 0 } else { len }, usize::MAX);
        while start > 0 {
            if start < run {
                run = cells.slots_before(sequence, start);
            }
            let is_in_block = cells.token(sequence, start).is_some_and(|token| token.sight == Sight::InBlock);
            if !is_in_block && run <= self.first_seen(sequence, position(start)) {
                break;
            }
            start -= 1;
        }
        ensure!(
            cells.are_known(sequence, start..len),
            "the sliding window of sequence {sequence} no longer holds all that position {} attends to, and its \
             tokens come from a saved state that does not name them: remove the sequence and decode it again",
            position(reached)
        );
        Ok(Backlog { tokens: start..len, rebuilds_window: true })
    }

    /// How many tokens of a sequence its recurrent state has seen, if the others can be computed again.
    pub fn reached(&self, sequence: usize) -> Result<usize> {
        let len = self.cells.sequence(sequence).len();
        let reached = self.recurrent.as_ref().map_or(len, |recurrent| recurrent.lineage(sequence).reached());
        ensure!(
            self.cells.are_known(sequence, reached..len),
            "the recurrent state of sequence {sequence} is lost, and its tokens come from a saved state that does \
             not name them: remove the sequence and decode it again"
        );
        Ok(reached)
    }

    /// Leaves a sequence's window and recurrent state as they were after `len` tokens, for a [`Backlog`] from there.
    pub fn rewind(&mut self, sequence: usize, len: usize) {
        let end = self.cells.sequence(sequence).len();
        if len < end {
            self.cells.release_window(sequence, end);
        }
        self.cells.revive(sequence, 0..len);
        if let Some(recurrent) = &mut self.recurrent {
            recurrent.truncate(sequence, len);
        }
    }

    /// Drops what a failed replay from there may have left half-made.
    pub fn forget_derived(&mut self, sequence: usize, len: usize) {
        self.rewind(sequence, 0);
        for index in len..self.cells.sequence(sequence).len() {
            self.cells.set_kept(self.cells.sequence(sequence)[index], sequence, false);
        }
    }

    /// Notes that the keys of a store owe no rotation any more.
    pub fn forget_shifts(&mut self, cache: CacheId) {
        self.cells.forget_shifts(cache);
    }

    /// For when tokens have been taken off the ends of sequences.
    pub(super) fn follow_cuts(&mut self) {
        (0..self.cells.capacity().sequence_ids()).for_each(|sequence| self.follow_cut(sequence));
    }

    /// Drops what lies past a sequence's end, and takes kept slots that have come near it into the window.
    pub(super) fn follow_cut(&mut self, sequence: usize) {
        let cells = &mut self.cells;
        let last = cells.bounds(sequence).map(|(_, last)| last);
        if let Some(recurrent) = &mut self.recurrent {
            recurrent.truncate(sequence, cells.sequence(sequence).len());
        }
        if let Some(retention) = &mut self.retention {
            retention.truncate(sequence, last);
        }
        if let Some((window, last)) = self.swa.as_ref().zip(last) {
            let first = cells.count_before(sequence, window.first_kept(last));
            cells.revive(sequence, first..cells.window_start(sequence));
        }
    }

    pub(super) fn remove(&mut self, sequences: Range<usize>, positions: Range<i32>) -> Result<()> {
        sequences.clone().try_for_each(|sequence| self.check_removal(sequence, &positions))?;
        for sequence in sequences {
            let (span, len) =
                (self.cells.span(sequence, positions.clone()), self.cells.sequence(sequence).len());
            if let Some(recurrent) = self.recurrent.as_mut().filter(|_| !span.is_empty() && span.end < len) {
                recurrent.renumber(sequence, |len| without(len, &span));
            }
            self.cells.remove(sequence, positions.clone());
            self.follow_cut(sequence);
        }
        Ok(())
    }

    /// Only tokens that came from another library's state can stand in the way.
    fn check_removal(&self, sequence: usize, positions: &Range<i32>) -> Result<()> {
        let lineage = self.recurrent.as_ref().map(|recurrent| recurrent.lineage(sequence));
        let Some(lineage) = lineage.filter(|lineage| lineage.anchor().is_some()) else { return Ok(()) };
        let (span, len) = (self.cells.span(sequence, positions.clone()), self.cells.sequence(sequence).len());
        let reached = lineage.lengths().filter(|&len| without(len, &span).is_some()).max().unwrap_or(0);
        let replayed = [reached..span.start.max(reached), span.end.max(reached)..len];
        ensure!(
            span.is_empty() || replayed.into_iter().all(|tokens| self.cells.are_known(sequence, tokens)),
            "sequence {sequence} cannot go back to position {}: it comes from a saved state that does not name \
             its tokens",
            positions.start
        );
        Ok(())
    }

    /// Empties a sequence.
    pub(super) fn empty(&mut self, sequence: usize) {
        self.cells.remove(sequence, ALL_POSITIONS);
        self.follow_cut(sequence);
    }

    /// Empties the other sequences of the same cache. As upstream, a separate cache has no others unless the model
    /// is recurrent.
    pub(super) fn keep_only(&mut self, kept: usize) {
        let capacity = self.cells.capacity();
        if !capacity.is_separate() || self.recurrent.is_some() {
            (0..capacity.sequence_ids()).filter(|&other| other != kept).for_each(|other| self.empty(other));
        }
    }

    /// The copy takes the recurrent states of whichever sequence it now begins like for longer.
    pub(super) fn copy(&mut self, from: usize, to: usize, positions: Range<i32>) -> Result<()> {
        let Some(recurrent) = self.recurrent.as_mut().filter(|_| from != to) else {
            self.cells.copy(from, to, positions)?;
            self.retention.iter_mut().for_each(|retention| retention.share(from, to));
            self.follow_cut(to);
            return Ok(());
        };
        let before = try_collect(self.cells.sequence(to).iter().copied(), PURPOSE)?;
        self.cells.copy(from, to, positions)?;
        let alike =
            |other: &[u32]| self.cells.sequence(to).iter().zip(other).take_while(|(a, b)| a == b).count();
        let (own, copied) = (alike(&before), alike(self.cells.sequence(from)));
        if copied > own {
            recurrent.share(from, to);
        }
        recurrent.truncate(to, own.max(copied));
        Ok(())
    }

    /// A recurrent layer knows no positions, so its state stays as long as the order of its tokens does.
    pub(super) fn reposition(&mut self, selection: &Selection, movement: Movement, splits: &mut Vec<Split>) {
        if let Some(recurrent) = &mut self.recurrent {
            for owner in self.cells.disturbed(selection).iter() {
                let positions = self.cells.positions_after(owner, selection, movement);
                recurrent.renumber(owner, |len| after_move(len, &positions));
            }
        }
        self.cells.reposition(selection, movement, splits);
        self.follow_cuts();
    }
}

/// The length that the first `len` tokens have without those in `removed`, unless their last is among these.
fn without(len: usize, removed: &Range<usize>) -> Option<usize> {
    match len {
        _ if len <= removed.start => Some(len),
        _ if len > removed.end => Some(len - removed.len()),
        _ => None,
    }
}

/// The same once the tokens have moved to `positions`, unless they no longer come first. Negative ones are dropped.
fn after_move(len: usize, positions: &[i32]) -> Option<usize> {
    let (first, rest) = positions.split_at(len);
    let highest = first.iter().copied().max()?;
    let still_first = *first.last()? >= 0 && rest.iter().all(|&position| position < 0 || position >= highest);
    still_first.then(|| first.iter().filter(|&&position| position >= 0).count())
}
