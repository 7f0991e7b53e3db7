//! Which slots a sequence keeps after they have left its sliding window, so that a prompt can be reused.
//!
//! A window can only be computed again from a place where an earlier one is whole. So a sequence keeps its first
//! tokens, which other prompts are likeliest to share, and the window at each *mark*: where the host took a checkpoint,
//! or a prompt parted from the one before.

use super::cells::Cells;
use super::layout::{MemoryLayout, SwaLayout};
use super::ledger::Ledger;
use super::sequences::SequenceSet;

/// The tokens at the start of a sequence that keep their slots.
pub const HEAD: usize = 1024;
/// llama-server takes up to three checkpoints for each turn of a chat.
pub const MAX_MARKS: usize = 9;

pub struct Retention {
    swa: SwaLayout,
    /// By sequence.
    marks: Vec<Marks>,
    /// The sequences that may keep slots.
    keepers: SequenceSet,
}

#[derive(Clone, Default)]
pub struct Marks {
    /// The position of each one's last token, in ascending order.
    pub positions: Vec<i32>,
    /// From this position on, the host may have checkpoints that are no marks.
    pub missed: Option<i32>,
}

impl Marks {
    fn give_up(&mut self) {
        self.missed = self.positions.drain(..).chain(self.missed).min();
    }
}

impl Retention {
    pub fn marks(&self, sequence: usize) -> &Marks {
        &self.marks[sequence]
    }

    /// Whether a sequence can go back anywhere, and no slower than from the host's own checkpoints.
    pub fn covers(&self, cells: &Cells, sequence: usize) -> bool {
        self.marks[sequence].missed.is_none()
            && cells.has_slot(sequence, 0)
            && cells.are_known(sequence, 0..cells.sequence(sequence).len())
    }

    /// For a token that has just been given a slot, with its index in these sequences.
    pub fn offer(&mut self, cells: &mut Cells, cell: u32, index: usize, owners: SequenceSet) {
        if index < HEAD {
            owners.iter().for_each(|owner| cells.set_kept(cell, owner, true));
            self.keepers = self.keepers.union(owners);
        }
    }

    /// Marks the end of a sequence.
    pub fn mark(&mut self, cells: &mut Cells, sequence: usize) {
        let marks = &mut self.marks[sequence];
        let last = cells.bounds(sequence).filter(|_| cells.sequence(sequence).len() > HEAD);
        let Some((_, last)) = last else { return };
        if marks.missed.is_none() && marks.positions.last() < Some(&last) {
            marks.positions.push(last);
            if marks.positions.len() > MAX_MARKS {
                marks.give_up();
            }
            self.keep(cells, sequence, HEAD);
        }
    }

    /// For a sequence from a saved state, which may not say where the host has checkpoints.
    pub fn adopt(&mut self, cells: &mut Cells, sequence: usize, marks: Option<Marks>) {
        let missed = cells.token(sequence, HEAD).map(|token| token.position());
        self.marks[sequence] = marks.unwrap_or(Marks { missed, positions: Vec::new() });
        self.keep(cells, sequence, HEAD);
    }

    pub fn share(&mut self, from: usize, to: usize) {
        self.marks[to] = self.marks[from].clone();
        self.keepers.insert(to);
    }

    /// Forgets the marks past a sequence's last position.
    pub fn truncate(&mut self, sequence: usize, last: Option<i32>) {
        let Marks { positions, missed } = &mut self.marks[sequence];
        positions.retain(|&position| Some(position) <= last);
        missed.take_if(|&mut position| Some(position) > last);
    }

    /// A sequence keeps no slots any more.
    pub fn release(&mut self, cells: &mut Cells, sequence: usize) {
        self.marks[sequence].give_up();
        self.keep(cells, sequence, 0);
        self.keepers.remove(sequence);
    }

    /// Has a sequence keep the slots of its marks and of its first `head` tokens, and no others.
    fn keep(&mut self, cells: &mut Cells, sequence: usize, head: usize) {
        let seen_from = |&position: &i32| cells.span(sequence, self.swa.first_seen(position)..position + 1);
        let windows: Vec<_> = self.marks[sequence].positions.iter().map(seen_from).collect();
        for index in 0..cells.sequence(sequence).len() {
            let is_wanted = index < head || windows.iter().any(|tokens| tokens.contains(&index));
            let is_kept = is_wanted && cells.has_slot(sequence, index);
            cells.set_kept(cells.sequence(sequence)[index], sequence, is_kept);
        }
        self.keepers.insert(sequence);
    }
}

impl Ledger {
    /// Slots are kept only once the host has shown that it goes back. A recurrent state would have to go back too.
    pub(super) fn start_retention(&mut self, layout: &MemoryLayout) {
        if self.retention.is_none() && layout.trims_window() && layout.recurrent.is_none() {
            let marks = vec![Marks::default(); layout.capacity.sequence_ids()];
            let keepers = SequenceSet::default();
            self.retention = layout.swa.clone().map(|swa| Retention { swa, marks, keepers });
        }
    }

    /// Kept slots only borrow memory that the context is sized for and does not use yet.
    pub fn is_over_budget(&self, layout: &MemoryLayout) -> bool {
        self.retention.is_some()
            && (layout.cache_bytes(self.cells.used(), self.cells.used_slots()) > layout.full_bytes()
                || self.cells.used_slots() > layout.most_slots())
    }

    /// Says whether that freed any.
    pub fn release_kept_slots(&mut self) -> bool {
        let used = self.cells.used_slots();
        if let Some(retention) = &mut self.retention {
            retention.keepers.iter().for_each(|sequence| retention.release(&mut self.cells, sequence));
        }
        self.cells.used_slots() < used
    }
}
