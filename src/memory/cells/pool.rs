//! Chooses the cell that a token goes into.
//!
//! Results never depend on the choice, but speed and memory do: attention reads runs of cells fastest, and a page
//! is committed once a cell on it is written. So each sequence fills a block before it starts the lowest empty one.

use std::ops::Range;

const BLOCK: usize = u64::BITS as usize;

pub struct CellPool {
    capacity: usize,
    /// How many blocks may be partly filled because a sequence is still growing into them.
    open_blocks: usize,
    /// A bit for each cell in use. The last block is not empty.
    blocks: Vec<u64>,
    used: usize,
    empty_blocks: usize,
    /// Every block before this one is full.
    first_with_room: usize,
    /// No block before this one is empty.
    first_empty: usize,
}

impl CellPool {
    pub fn new(capacity: usize, sequences: usize) -> Self {
        let blocks = Vec::new();
        Self {
            capacity,
            open_blocks: sequences,
            blocks,
            used: 0,
            empty_blocks: 0,
            first_with_room: 0,
            first_empty: 0,
        }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// The end of the last cell in use.
    pub fn extent(&self) -> usize {
        self.blocks.last().map_or(0, |last| self.blocks.len() * BLOCK - last.leading_zeros() as usize)
    }

    /// A bound on the extent once this many more cells have been taken, by any sequences.
    pub fn extent_after(&self, cells: usize) -> usize {
        let used = self.used + cells;
        (used + used / 2 + (self.open_blocks + 1) * BLOCK)
            .max(self.extent() + cells)
            .next_power_of_two()
            .min(self.capacity)
    }

    /// By how much the extent can grow when a sequence takes this many cells in a row.
    pub fn growth(cells: usize) -> usize {
        if cells == 0 { 0 } else { cells + BLOCK }
    }

    /// Takes a free cell, if it can the one after `previous`. The pool must not be full.
    pub fn take(&mut self, previous: Option<u32>) -> u32 {
        assert!(self.used < self.capacity, "the cache is full");
        let cell = previous
            .and_then(|previous| self.next_in_block(previous as usize))
            .or_else(|| self.start_of_empty_block())
            .unwrap_or_else(|| self.lowest_free());
        self.mark(cell)
    }

    /// Takes the cell after `previous` or the lowest free one, if there is one among `cells`, which are whole blocks.
    pub fn take_within(&mut self, cells: Range<usize>, previous: Option<u32>) -> Option<u32> {
        let lowest = || {
            let bits = |block: usize| self.blocks.get(block).copied().unwrap_or(0);
            let block = (cells.start / BLOCK..cells.end / BLOCK).find(|&block| bits(block) != u64::MAX)?;
            Some(block * BLOCK + bits(block).trailing_ones() as usize)
        };
        let next = previous.and_then(|previous| self.next_in_block(previous as usize));
        next.filter(|cell| cells.contains(cell)).or_else(lowest).map(|cell| self.mark(cell))
    }

    fn mark(&mut self, cell: usize) -> u32 {
        let (index, len) = (cell / BLOCK, self.blocks.len());
        if index >= len {
            self.blocks.resize(index + 1, 0);
            self.empty_blocks += index + 1 - len;
            self.first_empty = self.first_empty.min(len);
        }
        self.empty_blocks -= usize::from(self.blocks[index] == 0);
        self.blocks[index] |= 1 << (cell % BLOCK);
        self.used += 1;
        cell as u32
    }

    pub fn give_back(&mut self, cell: u32) {
        let (index, bit) = (cell as usize / BLOCK, cell as usize % BLOCK);
        self.blocks[index] &= !(1 << bit);
        if self.blocks[index] == 0 {
            self.empty_blocks += 1;
            self.first_empty = self.first_empty.min(index);
        }
        while self.blocks.pop_if(|last| *last == 0).is_some() {
            self.empty_blocks -= 1;
        }
        self.first_with_room = self.first_with_room.min(index).min(self.blocks.len());
        self.used -= 1;
    }

    fn next_in_block(&self, previous: usize) -> Option<usize> {
        let (cell, bit) = (previous + 1, (previous + 1) % BLOCK);
        (bit != 0 && cell < self.capacity && self.blocks[cell / BLOCK] >> bit & 1 == 0).then_some(cell)
    }

    fn start_of_empty_block(&mut self) -> Option<usize> {
        if self.empty_blocks > 0 {
            self.first_empty += self.blocks[self.first_empty..].iter().position(|&block| block == 0)?;
            return Some(self.first_empty * BLOCK);
        }
        // New pages are not worth a run once holes take up a third of the old ones.
        let touched = self.blocks.len() * BLOCK;
        let dense = touched - self.used <= self.used / 2 + self.open_blocks * BLOCK;
        (dense && touched < self.capacity).then_some(touched)
    }

    fn lowest_free(&mut self) -> usize {
        while self.blocks[self.first_with_room] == u64::MAX {
            self.first_with_room += 1;
        }
        self.first_with_room * BLOCK + self.blocks[self.first_with_room].trailing_ones() as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_run(pool: &mut CellPool, len: usize) -> Vec<u32> {
        let mut cells = Vec::new();
        (0..len).for_each(|_| cells.push(pool.take(cells.last().copied())));
        cells
    }

    #[test]
    fn sequences_that_grow_in_turn_get_runs() {
        let mut pool = CellPool::new(1024, 2);
        let mut cells = [Vec::new(), Vec::new()];
        for turn in 0..200 {
            let cells = &mut cells[turn % 2];
            cells.push(pool.take(cells.last().copied()));
        }
        assert!(cells[0].iter().copied().eq((0..64).chain(128..164)));
        assert!(cells[1].iter().copied().eq((64..128).chain(192..228)));
    }

    #[test]
    fn a_stream_is_filled_from_its_start_and_leaves_the_blocks_before_it_free() {
        let mut pool = CellPool::new(256, 2);
        assert!((128..256).all(|cell| pool.take_within(128..256, None) == Some(cell)));
        assert_eq!(pool.take_within(128..256, Some(255)), None);
        assert!(take_run(&mut pool, 128).into_iter().eq(0..128));
    }

    #[test]
    fn every_cell_can_be_used() {
        let mut pool = CellPool::new(150, 8);
        let mut cells: Vec<u32> = (0..10).flat_map(|_| take_run(&mut pool, 15)).collect();
        cells.sort_unstable();
        assert!(cells.into_iter().eq(0..150));
    }

    #[test]
    fn low_blocks_are_used_again() {
        let mut pool = CellPool::new(1024, 1);
        take_run(&mut pool, 256);
        (64..128).for_each(|cell| pool.give_back(cell));
        assert_eq!(pool.take(Some(255)), 64);
    }

    #[test]
    fn holes_are_filled_before_memory_grows_far() {
        let mut pool = CellPool::new(1 << 20, 1);
        let highest = (0..1000).map(|_| pool.take(None)).max();
        assert!(highest < Some(1700), "{highest:?}");
    }
}
