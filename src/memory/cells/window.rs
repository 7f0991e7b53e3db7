//! Which tokens are still in the cache of the SWA layers.
//!
//! Such a token has a *slot* there beside its cell. Each sequence *holds* the slots of its last tokens, with no gap,
//! and may *keep* earlier ones to go back to. A slot is freed when no sequence holds or keeps it.

use std::ops::Range;

use super::Cells;
use crate::memory::sequences::SequenceSet;
use crate::memory::shape::CacheId;

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub place: u32,
    pub holders: SequenceSet,
    pub keepers: SequenceSet,
}

impl Cells {
    pub fn slot(&self, cell: u32) -> Option<u32> {
        self.cells[cell as usize].slot.map(|slot| slot.place)
    }

    pub fn holds(&self, cell: u32, sequence: usize) -> bool {
        self.cells[cell as usize].slot.as_ref().is_some_and(|slot| slot.holders.contains(sequence))
    }

    pub fn keeps(&self, cell: u32, sequence: usize) -> bool {
        self.cells[cell as usize].slot.as_ref().is_some_and(|slot| slot.keepers.contains(sequence))
    }

    /// Whether a sequence holds or keeps the slot of its token with this index.
    pub fn has_slot(&self, sequence: usize, index: usize) -> bool {
        let cell = self.sequences[sequence][index];
        self.holds(cell, sequence) || self.keeps(cell, sequence)
    }

    /// The index of the first token that a sequence has in its window; 0 if the model has none.
    pub fn window_start(&self, sequence: usize) -> usize {
        self.sequence(sequence).partition_point(|&cell| self.has_window && !self.holds(cell, sequence))
    }

    /// Where the slots start that a sequence has, with no gap, before index `end`.
    pub fn slots_before(&self, sequence: usize, end: usize) -> usize {
        (0..end).rfind(|&index| !self.has_slot(sequence, index)).map_or(0, |gap| gap + 1)
    }

    /// Puts a token into the windows of some of its owners, if it can in the slot after that of the cell `previous`.
    /// Returns its slot if that is new, and so has yet to be filled.
    pub fn hold(&mut self, cell: u32, holders: SequenceSet, previous: Option<u32>) -> Option<u32> {
        let previous = previous.and_then(|previous| self.slot(previous));
        let slot = &mut self.cells[cell as usize].slot;
        if let Some(slot) = slot {
            slot.holders = slot.holders.union(holders);
            return None;
        }
        let place = self.places[CacheId::Swa as usize].pool.take(previous);
        Some(slot.insert(Slot { place, holders, keepers: SequenceSet::default() }).place)
    }

    /// Takes kept slots among these tokens back into a sequence's window, from the last to the first gap.
    pub fn revive(&mut self, sequence: usize, tokens: Range<usize>) {
        for index in tokens.rev() {
            if !self.has_slot(sequence, index) {
                break;
            }
            self.change_slot(self.sequences[sequence][index], |slot| slot.holders.insert(sequence));
        }
    }

    /// No effect on a cell without a slot.
    pub fn set_kept(&mut self, cell: u32, sequence: usize, is_kept: bool) {
        self.change_slot(cell, |slot| match is_kept {
            true => slot.keepers.insert(sequence),
            false => slot.keepers.remove(sequence),
        });
    }

    /// Takes the tokens that come just before index `end` out of a sequence's window, back to the window's start.
    pub fn evict(&mut self, sequence: usize, end: usize) {
        for index in (0..end).rev() {
            if !self.release_slot(self.sequences[sequence][index], sequence) {
                break;
            }
        }
    }

    /// Takes all tokens before index `end` out of a sequence's window, whatever gaps it has.
    pub fn release_window(&mut self, sequence: usize, end: usize) {
        for index in 0..end {
            self.release_slot(self.sequences[sequence][index], sequence);
        }
    }

    /// Lets go of what lies before the last gap in a sequence's window.
    pub fn close_window(&mut self, sequence: usize) {
        if self.has_window {
            let gap = self.sequence(sequence).iter().rposition(|&cell| !self.holds(cell, sequence));
            self.release_window(sequence, gap.unwrap_or(0));
        }
    }

    /// Says whether the sequence held it.
    pub fn release_slot(&mut self, cell: u32, sequence: usize) -> bool {
        let was_held = self.holds(cell, sequence);
        self.change_slot(cell, |slot| slot.holders.remove(sequence));
        was_held
    }

    /// A sequence neither holds nor keeps a slot any more.
    pub fn give_up_slot(&mut self, cell: u32, sequence: usize) {
        self.release_slot(cell, sequence);
        self.set_kept(cell, sequence, false);
    }

    fn change_slot(&mut self, cell: u32, change: impl FnOnce(&mut Slot)) {
        let entry = &mut self.cells[cell as usize].slot;
        entry.as_mut().map(change);
        if let Some(slot) = entry.take_if(|slot| slot.holders.is_empty() && slot.keepers.is_empty()) {
            self.places[CacheId::Swa as usize].free(slot.place);
        }
    }
}
