//! Which token is in which cell of the cache, and which sequences it belongs to.
//!
//! All sequences draw on one pool of cells, and a copy shares cells instead of moving data. "Separate" caches
//! differ from a unified one only in what a caller can see: each sequence has its own quota, and a shared cell is
//! split before one of its owners moves it.

mod moves;
mod pool;
#[cfg(test)]
mod tests;
mod window;

use std::collections::BTreeMap;
use std::ops::Range;

pub use moves::{Movement, Selection, Split};
pub use pool::CellPool;
use window::Slot;

use super::sequences::{MAX_SEQUENCES, SequenceSet};
use super::shape::CacheId;
use super::token::Token;
use crate::error::Result;
use crate::os::grow::Grow;

/// What the lists of a memory's tokens are for, if memory is short.
pub const PURPOSE: &str = "the list of tokens";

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

    pub fn sequences_per_stream(&self) -> usize {
        self.sequences / self.streams()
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

#[derive(Clone, Default)]
struct Cell {
    token: Token,
    slot: Option<Slot>,
}

/// The places of one store.
struct StorePlaces {
    pool: CellPool,
    /// By how many positions each key still has to be rotated.
    shifts: BTreeMap<u32, i32>,
}

impl StorePlaces {
    fn free(&mut self, place: u32) {
        self.shifts.remove(&place);
        self.pool.give_back(place);
    }
}

pub struct Cells {
    capacity: Capacity,
    has_window: bool,
    /// Whether a token's cell lies in its first owner's part of the full cache, as long as that has room.
    streams_apart: bool,
    /// By [`CacheId`].
    places: [StorePlaces; 2],
    /// Up to the highest cell ever used.
    cells: Vec<Cell>,
    /// The cells of each sequence by position. Equal positions keep their order of arrival, so the order in which
    /// attention sums never depends on where cells lie.
    sequences: Vec<Vec<u32>>,
    /// The sequences in which that may not be the order of the tokens' ranks.
    disordered: SequenceSet,
}

impl Cells {
    pub fn new(capacity: Capacity, has_window: bool) -> Self {
        let places = || StorePlaces {
            pool: CellPool::new(capacity.cells, capacity.sequences),
            shifts: BTreeMap::new(),
        };
        Self {
            capacity,
            has_window,
            streams_apart: false,
            places: [places(), places()],
            cells: Vec::new(),
            sequences: vec![Vec::new(); capacity.sequence_ids()],
            disordered: SequenceSet::default(),
        }
    }

    pub fn with_streams_apart(self, streams_apart: bool) -> Self {
        Self { streams_apart, ..self }
    }

    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    pub fn used(&self) -> usize {
        self.places[CacheId::Full as usize].pool.used()
    }

    pub fn used_slots(&self) -> usize {
        self.places[CacheId::Swa as usize].pool.used()
    }

    /// No place of a store from here on is in use.
    pub fn extent(&self, cache: CacheId) -> usize {
        match cache {
            CacheId::Full if self.streams_apart => self.capacity.cells,
            _ => self.places[cache as usize].pool.extent(),
        }
    }

    pub fn get(&self, cell: u32) -> &Token {
        &self.cells[cell as usize].token
    }

    /// The cells of a sequence in the order of their positions.
    pub fn sequence(&self, sequence: usize) -> &[u32] {
        &self.sequences[sequence]
    }

    /// The token with this index in a sequence.
    pub fn token(&self, sequence: usize, index: usize) -> Option<&Token> {
        self.sequence(sequence).get(index).map(|&cell| self.get(cell))
    }

    /// Whether these tokens of a sequence can be computed again.
    pub fn are_known(&self, sequence: usize, tokens: Range<usize>) -> bool {
        self.sequence(sequence)[tokens].iter().all(|&cell| self.get(cell).content.is_known())
    }

    /// Appends the cells of a sequence to a list in the order of their ranks.
    pub fn list_by_rank(&self, sequence: usize, list: &mut Vec<u32>) {
        let start = list.len();
        list.extend_from_slice(self.sequence(sequence));
        if self.disordered.contains(sequence) {
            list[start..].sort_by_key(|&cell| self.get(cell).rank());
        }
    }

    /// The lowest and the highest position of a sequence, unless it is empty.
    pub fn bounds(&self, sequence: usize) -> Option<(i32, i32)> {
        let cells = self.sequence(sequence);
        Some((self.get(*cells.first()?).position(), self.get(*cells.last()?).position()))
    }

    /// How many tokens of a sequence lie before a position.
    pub fn count_before(&self, sequence: usize, position: i32) -> usize {
        let (list, is_before) = (self.sequence(sequence), |&cell: &u32| self.get(cell).position() < position);
        // Most questions are about the tail, so the search widens from there.
        let mut tail = 1;
        while tail < list.len() && !is_before(&list[list.len() - tail]) {
            tail *= 8;
        }
        let start = list.len().saturating_sub(tail);
        start + list[start..].partition_point(is_before)
    }

    /// Where in [`Self::sequence`] the cells with these positions are.
    pub fn span(&self, sequence: usize, positions: Range<i32>) -> Range<usize> {
        let start = self.count_before(sequence, positions.start);
        start..self.count_before(sequence, positions.end).max(start)
    }

    /// How many more tokens a sequence can take, if no other takes any.
    pub fn room(&self, sequence: usize) -> usize {
        let taken = if self.capacity.is_separate() { self.sequence(sequence).len() } else { self.used() };
        self.capacity.cells_per_sequence() - taken
    }

    /// Takes the memory for `count` more cells, and for as many more tokens in each of some sequences.
    pub fn make_room(&mut self, count: usize, sequences: SequenceSet) -> Result<()> {
        let extent =
            self.places[CacheId::Full as usize].pool.extent_after(count).max(self.extent(CacheId::Full));
        self.cells.make_room(extent.saturating_sub(self.cells.len()), PURPOSE)?;
        sequences.iter().try_for_each(|sequence| self.sequences[sequence].make_room(count, PURPOSE))
    }

    /// Finds a cell for a token. Each of its owners must have room, and no token at a later position. It is not
    /// yet in their windows.
    pub fn append(&mut self, token: Token) -> u32 {
        let (owners, rank) = (token.owners, token.rank());
        let previous = owners.first().and_then(|owner| self.sequence(owner).last().copied());
        let cell = self.occupy(token, previous);
        for owner in owners.iter() {
            if self.sequence(owner).last().is_some_and(|&last| self.get(last).rank() > rank) {
                self.disordered.insert(owner);
            }
            self.sequences[owner].push(cell);
        }
        cell
    }

    /// Takes back the latest calls of [`Self::append`], which returned `appended`.
    pub fn retract(&mut self, appended: &[u32]) {
        for &cell in appended.iter().rev() {
            for owner in self.get(cell).owners.iter() {
                self.sequences[owner].pop();
                self.disown(cell, owner);
            }
        }
    }

    pub fn remove(&mut self, sequence: usize, positions: Range<i32>) {
        let span = self.span(sequence, positions);
        span.clone().for_each(|index| self.disown(self.sequences[sequence][index], sequence));
        self.sequences[sequence].drain(span);
        if self.sequence(sequence).is_empty() {
            self.disordered.remove(sequence);
        }
    }

    /// In a unified cache the copy joins what `to` has at these positions; in a separate one it replaces that.
    pub fn copy(&mut self, from: usize, to: usize, positions: Range<i32>) -> Result<()> {
        if from == to {
            return Ok(());
        }
        let span = self.span(from, positions.clone());
        self.sequences[to].make_room(span.len(), PURPOSE)?;
        if self.capacity.is_separate() {
            let room = self.room(to) + self.span(to, positions.clone()).len();
            ensure!(span.len() <= room, "sequence {to} has room for {room} tokens, not for {}", span.len());
            self.remove(to, positions);
        }
        let was_empty = self.sequence(to).is_empty();
        for index in span {
            let cell = self.sequences[from][index];
            let Cell { token, slot } = &mut self.cells[cell as usize];
            if !token.owners.contains(to) {
                token.owners.insert(to);
                self.sequences[to].push(cell);
            }
            let users = slot.iter_mut().flat_map(|slot| [&mut slot.holders, &mut slot.keepers]);
            users.filter(|users| users.contains(from)).for_each(|users| users.insert(to));
        }
        // Part of a sequence is in order if the whole is.
        if !was_empty || self.disordered.contains(from) {
            self.put_in_order(to);
        }
        Ok(())
    }

    /// Mends what is known of a sequence whose tokens have changed anywhere but at its end.
    fn put_in_order(&mut self, sequence: usize) {
        let (cells, list) = (&self.cells, &mut self.sequences[sequence]);
        // Sorting takes memory even if there is nothing to do.
        let position = |&cell: &u32| cells[cell as usize].token.position();
        if !list.iter().is_sorted_by_key(position) {
            list.sort_by_key(position);
        }
        match list.is_sorted_by_key(|&cell| cells[cell as usize].token.rank()) {
            true => self.disordered.remove(sequence),
            false => self.disordered.insert(sequence),
        }
        self.close_window(sequence);
    }

    fn occupy(&mut self, token: Token, previous: Option<u32>) -> u32 {
        let (pool, len) = (&mut self.places[CacheId::Full as usize].pool, self.capacity.cells_per_sequence());
        let stream =
            token.owners.first().filter(|_| self.streams_apart).map(|owner| owner * len..(owner + 1) * len);
        let cell = stream
            .and_then(|stream| pool.take_within(stream, previous))
            .unwrap_or_else(|| pool.take(previous));
        if self.cells.len() <= cell as usize {
            self.cells.resize(cell as usize + 1, Cell::default());
        }
        self.cells[cell as usize] = Cell { token, slot: None };
        cell
    }

    /// Frees a cell with its last owner. The owner's list is left to the caller.
    fn disown(&mut self, cell: u32, owner: usize) {
        self.give_up_slot(cell, owner);
        let token = &mut self.cells[cell as usize].token;
        token.owners.remove(owner);
        if token.owners.is_empty() {
            *token = Token::default();
            self.places[CacheId::Full as usize].free(cell);
        }
    }
}
