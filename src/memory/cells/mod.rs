//! Which token is in which cell of the cache, and which sequences it belongs to.
//!
//! All sequences draw on one pool of cells, and a copy shares cells instead of moving data. "Separate" caches
//! differ from a unified one only in what a caller can see: each sequence has its own quota, and a shared cell is
//! split before one of its owners moves it.

mod pool;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use pool::Pool;

use super::sequences::{MAX_SEQUENCES, SequenceSet};
use crate::error::Result;

/// Every position that a token can have.
pub const ALL_POSITIONS: Range<i32> = 0..i32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// For all sequences together.
    pub cells: usize,
    pub sequences: usize,
    pub unified: bool,
}

impl Capacity {
    /// The number of equal parts that the cells are divided into.
    pub fn streams(&self) -> usize {
        if self.unified { 1 } else { self.sequences }
    }

    pub fn is_separate(&self) -> bool {
        self.streams() > 1
    }

    pub fn cells_per_sequence(&self) -> usize {
        self.cells / self.streams()
    }

    /// The number of ids that memory operations accept. As upstream, an undivided cache can keep copies under ids
    /// that no batch may use.
    pub fn sequence_ids(&self) -> usize {
        if self.is_separate() { self.sequences } else { MAX_SEQUENCES }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    pub position: i32,
    pub owners: SequenceSet,
}

pub struct Cells {
    capacity: Capacity,
    pool: Pool,
    /// Up to the highest cell ever used.
    cells: Vec<Cell>,
    /// The cells of each sequence by position. Equal positions keep their order of arrival, so the order in which
    /// attention sums never depends on where cells lie.
    sequences: Vec<Vec<u32>>,
    /// By how many positions each key still has to be rotated.
    shifts: BTreeMap<u32, i32>,
}

impl Cells {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            pool: Pool::new(capacity.cells, capacity.sequences),
            cells: Vec::new(),
            sequences: vec![Vec::new(); capacity.sequence_ids()],
            shifts: BTreeMap::new(),
        }
    }

    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    pub fn used(&self) -> usize {
        self.pool.used()
    }

    pub fn get(&self, cell: u32) -> Cell {
        self.cells[cell as usize]
    }

    /// The cells of a sequence in the order of their positions.
    pub fn sequence(&self, sequence: usize) -> &[u32] {
        &self.sequences[sequence]
    }

    /// The lowest and the highest position of a sequence, unless it is empty.
    pub fn bounds(&self, sequence: usize) -> Option<(i32, i32)> {
        let cells = self.sequence(sequence);
        Some((self.get(*cells.first()?).position, self.get(*cells.last()?).position))
    }

    /// Where in [`Self::sequence`] the cells with these positions are.
    pub fn span(&self, sequence: usize, positions: Range<i32>) -> Range<usize> {
        let before = |limit| self.sequence(sequence).partition_point(|&cell| self.get(cell).position < limit);
        let start = before(positions.start);
        start..before(positions.end).max(start)
    }

    /// How many more tokens a sequence can take, if no other takes any.
    pub fn room(&self, sequence: usize) -> usize {
        let taken = if self.capacity.is_separate() { self.sequence(sequence).len() } else { self.used() };
        self.capacity.cells_per_sequence() - taken
    }

    /// Finds a cell for a token. Each of its owners must have room, and no token at a later position.
    pub fn append(&mut self, token: Cell) -> u32 {
        let previous = token.owners.first().and_then(|owner| self.sequence(owner).last().copied());
        let cell = self.occupy(token, previous);
        token.owners.iter().for_each(|owner| self.sequences[owner].push(cell));
        cell
    }

    /// Takes back the latest calls of [`Self::append`], which returned `appended`.
    pub fn retract(&mut self, appended: &[u32]) {
        for &cell in appended.iter().rev() {
            for owner in self.get(cell).owners.iter() {
                self.sequences[owner].pop();
            }
            self.free(cell);
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }

    pub fn remove(&mut self, sequence: usize, positions: Range<i32>) {
        let span = self.span(sequence, positions);
        for index in span.clone() {
            let cell = self.sequences[sequence][index];
            let owners = &mut self.cells[cell as usize].owners;
            owners.remove(sequence);
            if owners.is_empty() {
                self.free(cell);
            }
        }
        self.sequences[sequence].drain(span);
    }

    pub fn remove_from_all(&mut self, positions: Range<i32>) {
        (0..self.sequences.len()).for_each(|sequence| self.remove(sequence, positions.clone()));
    }

    /// Empties the other sequences of the same cache. As upstream, a separate cache has no others.
    pub fn keep_only(&mut self, kept: usize) {
        if !self.capacity.is_separate() {
            let others = (0..self.sequences.len()).filter(|&sequence| sequence != kept);
            others.for_each(|sequence| self.remove(sequence, ALL_POSITIONS));
        }
    }

    /// In a unified cache the copy joins what `to` has at these positions; in a separate one it replaces that.
    pub fn copy(&mut self, from: usize, to: usize, positions: Range<i32>) -> Result<()> {
        if from == to {
            return Ok(());
        }
        let span = self.span(from, positions.clone());
        if self.capacity.is_separate() {
            let room = self.room(to) + self.span(to, positions.clone()).len();
            ensure!(span.len() <= room, "sequence {to} has room for {room} tokens, not for {}", span.len());
            self.remove(to, positions);
        }
        for index in span {
            let cell = self.sequences[from][index];
            let owners = &mut self.cells[cell as usize].owners;
            if !owners.contains(to) {
                owners.insert(to);
                self.sequences[to].push(cell);
            }
        }
        self.sort(to);
        Ok(())
    }

    /// Moves tokens by `delta`, dropping those that fall below position 0. In a unified cache a shared token moves
    /// in all its sequences. `copy_data` is told of each cell that was split, and into which.
    pub fn shift(
        &mut self,
        sequence: usize,
        positions: Range<i32>,
        delta: i32,
        copy_data: impl FnMut(u32, u32),
    ) -> Result<()> {
        let span = self.span(sequence, positions);
        if let Some(&last) = self.sequence(sequence)[span.clone()].last() {
            let position = self.get(last).position;
            let fits = position.saturating_add(delta) < ALL_POSITIONS.end;
            ensure!(fits, "position {position} cannot be moved by {delta}: the result is too large");
        }
        self.reposition(sequence, span, |position| (position + delta, delta), copy_data);
        Ok(())
    }

    /// Like [`Self::shift`], but divides the positions.
    pub fn divide(
        &mut self,
        sequence: usize,
        positions: Range<i32>,
        divisor: i32,
        copy_data: impl FnMut(u32, u32),
    ) -> Result<()> {
        ensure!(divisor > 0, "positions cannot be divided by {divisor}");
        // Upstream turns the key forward by as much as the position moves back. Its logits are the reference.
        let divided = |position| (position / divisor, position - position / divisor);
        self.reposition(sequence, self.span(sequence, positions), divided, copy_data);
        Ok(())
    }

    /// The rotations that keys owe since their tokens moved.
    pub fn shifts(&self) -> Vec<(u32, i32)> {
        self.shifts.iter().map(|(&cell, &delta)| (cell, delta)).filter(|&(_, delta)| delta != 0).collect()
    }

    /// Notes that [`Self::shifts`] have been made.
    pub fn forget_shifts(&mut self) {
        self.shifts.clear();
    }

    /// `movement` maps a position to the new one and the rotation of its key.
    fn reposition(
        &mut self,
        sequence: usize,
        span: Range<usize>,
        movement: impl Fn(i32) -> (i32, i32),
        mut copy_data: impl FnMut(u32, u32),
    ) {
        let mut disturbed = SequenceSet::default();
        let mut dropped = Vec::new();
        for index in span {
            let mut cell = self.sequences[sequence][index];
            let (position, rotation) = movement(self.get(cell).position);
            if rotation == 0 {
                continue;
            }
            if self.capacity.is_separate() && self.get(cell).owners.len() > 1 {
                let shared = cell;
                cell = self.split(sequence, index);
                copy_data(shared, cell);
            }
            self.cells[cell as usize].position = position;
            disturbed = disturbed.union(self.get(cell).owners);
            if position < 0 {
                dropped.push(cell);
            } else {
                let owed = self.shifts.entry(cell).or_default();
                *owed = owed.saturating_add(rotation);
            }
        }
        for owner in disturbed.iter() {
            self.sequences[owner].retain(|&cell| self.cells[cell as usize].position >= 0);
            self.sort(owner);
        }
        dropped.into_iter().for_each(|cell| self.free(cell));
    }

    /// Gives a sequence its own cell in place of a shared one. There is always one free, since the shared cell
    /// counts against several quotas.
    fn split(&mut self, sequence: usize, index: usize) -> u32 {
        let shared = self.sequences[sequence][index];
        let previous = self.sequence(sequence)[..index].last().copied();
        let own = self.occupy(Cell { owners: SequenceSet::of(sequence), ..self.get(shared) }, previous);
        self.cells[shared as usize].owners.remove(sequence);
        self.sequences[sequence][index] = own;
        if let Some(&owed) = self.shifts.get(&shared) {
            self.shifts.insert(own, owed);
        }
        own
    }

    fn sort(&mut self, sequence: usize) {
        self.sequences[sequence].sort_by_key(|&cell| self.cells[cell as usize].position);
    }

    fn occupy(&mut self, token: Cell, previous: Option<u32>) -> u32 {
        let cell = self.pool.take(previous);
        if self.cells.len() <= cell as usize {
            self.cells.resize(cell as usize + 1, Cell::default());
        }
        self.cells[cell as usize] = token;
        cell
    }

    fn free(&mut self, cell: u32) {
        self.shifts.remove(&cell);
        self.pool.give_back(cell);
    }
}
