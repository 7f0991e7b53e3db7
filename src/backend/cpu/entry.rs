//! How matrices get from the file into packed stripes.

use std::ops::Range;

use super::team::Worker;
use crate::error::Result;
use crate::kernels::{LANES, Matrix, panel_bytes, stripe_panels};
use crate::program::WeightEntry;
use crate::source::Source;

impl WeightEntry {
    pub(super) fn packed_matrix_bytes(&self) -> usize {
        let matrix = self.matrix(&[], true);
        matrix.panels() * panel_bytes(matrix.ty, matrix.cols)
    }

    /// Starts the next entry on a cache line.
    pub(super) fn packed_bytes(&self) -> usize {
        if self.multiplied { (self.part.count * self.packed_matrix_bytes()).next_multiple_of(64) } else { 0 }
    }

    /// Cuts the entry's place in the arena into stripes.
    pub(super) fn stripes<'a>(&'a self, place: &'a mut [u8]) -> impl Iterator<Item = Stripe<'a>> {
        let Matrix { ty, rows, cols, .. } = self.matrix(&[], true);
        let (panel, panels) = (panel_bytes(ty, cols), stripe_panels(panel_bytes(ty, cols)));
        let matrices = place.chunks_exact_mut(self.packed_matrix_bytes()).take(self.part.count);
        matrices.enumerate().flat_map(move |(index, place)| {
            place.chunks_mut(panels * panel).zip((0..).step_by(panels * LANES)).map(move |(target, start)| {
                Stripe { entry: self, index, rows: start..rows.min(start + panels * LANES), target }
            })
        })
    }
}

/// One stripe of one matrix.
pub(super) struct Stripe<'a> {
    entry: &'a WeightEntry,
    index: usize,
    rows: Range<usize>,
    target: &'a mut [u8],
}

impl Stripe<'_> {
    pub(super) fn bytes(&self) -> usize {
        self.target.len()
    }

    pub(super) fn fill(&mut self, source: &Source, worker: &mut Worker) -> Result<()> {
        let (entry, kernels) = (self.entry, worker.kernels);
        let bytes = entry.read_rows(source, (self.index, self.rows.clone()), kernels, &mut worker.scratch)?;
        kernels.pack(Matrix { rows: self.rows.len(), ..entry.matrix(bytes, false) }, self.target);
        Ok(())
    }
}
