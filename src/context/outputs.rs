//! The logits and embeddings of the latest batch.

use std::ops::Range;

use super::batch::Entry;
use crate::error::{Result, try_resize};

/// Rows of equal width. The allocation only grows, so a pointer to it stays valid until a batch asks for more rows.
pub struct Table {
    name: &'static str,
    width: usize,
    rows: usize,
    values: Vec<f32>,
}

impl Table {
    pub fn new(name: &'static str, width: usize) -> Self {
        Self { name, width, rows: 0, values: Vec::new() }
    }

    /// The rows hold unspecified values afterwards.
    pub fn reset(&mut self, rows: usize) -> Result<()> {
        self.rows = 0;
        let len = rows.saturating_mul(self.width);
        if len > self.values.len() {
            // Freed first: growing would copy, and hold both allocations for a moment.
            self.values = Vec::new();
            try_resize(&mut self.values, len, 0.0, self.name)?;
        }
        self.rows = rows;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.width..][..self.width]
    }

    /// `None` if there are no values in these rows.
    pub fn rows_mut(&mut self, rows: Range<usize>) -> Option<&mut [f32]> {
        let values =
            self.values[..self.rows * self.width].get_mut(rows.start * self.width..rows.end * self.width);
        values.filter(|values| !values.is_empty())
    }

    /// This row and all after it. Row 0 always exists: callers copy it without asking whether a batch filled it.
    pub fn starting_at(&mut self, row: usize) -> Result<&mut [f32]> {
        if self.values.is_empty() {
            try_resize(&mut self.values, self.width, 0.0, self.name)?;
        }
        Ok(&mut self.values[row * self.width..])
    }
}

/// Which outputs a batch produces.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// For each entry, whether marked or not.
    pub every_entry: bool,
    pub logits: bool,
    pub embeddings: bool,
}

pub struct Outputs {
    /// The index in the batch of each row, ascending.
    entries: Vec<u32>,
    pub logits: Table,
    pub embeddings: Table,
}

impl Outputs {
    pub fn new(n_vocab: usize, n_embd: usize) -> Self {
        let (logits, embeddings) = (Table::new("logits", n_vocab), Table::new("embeddings", n_embd));
        Self { entries: Vec::new(), logits, embeddings }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// Makes room for the outputs of a batch.
    pub fn prepare(&mut self, entries: &[Entry], wanted: Wanted) -> Result<()> {
        self.entries.clear();
        let marked = (0..).zip(entries).filter(|(_, entry)| wanted.every_entry || entry.output);
        self.entries.extend(marked.map(|(index, _)| index));
        let rows = |wanted| if wanted { self.entries.len() } else { 0 };
        self.logits.reset(rows(wanted.logits))?;
        self.embeddings.reset(rows(wanted.embeddings))
    }

    /// The rows that belong to a range of entries. `indices` gets their entries, counted from its start.
    pub fn rows_of(&self, entries: Range<usize>, indices: &mut Vec<u32>) -> Range<usize> {
        let row = |entry| self.entries.partition_point(|&marked| (marked as usize) < entry);
        let rows = row(entries.start)..row(entries.end);
        indices.clear();
        indices.extend(self.entries[rows.clone()].iter().map(|entry| entry - entries.start as u32));
        rows
    }

    /// The row in `table` of the entry with this index. Negative indices count rows from the end.
    pub fn find(&self, table: &Table, index: i32) -> Result<usize> {
        let (name, rows) = (table.name, self.entries.len());
        let row = match u32::try_from(index) {
            Ok(entry) => self.entries.binary_search(&entry).ok(),
            Err(_) => rows.checked_sub(index.unsigned_abs() as usize),
        };
        let row =
            row.ok_or_else(|| invalid!("no {name} for index {index}: the last batch had no such output"))?;
        ensure!(
            !table.is_empty(),
            "no {name} for index {index}: the context was not set up to compute {name}"
        );
        Ok(row)
    }
}
