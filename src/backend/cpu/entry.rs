//! Matrices that are cut out of a tensor, and how they get from the file into packed stripes.

use std::ops::Range;

use zerocopy::IntoBytes;

use super::team::Worker;
use crate::error::Result;
use crate::kernels::{LANES, Matrix, panel_bytes, stripe_panels};
use crate::program::WeightEntry;
use crate::quant::TensorType;
use crate::source::{Source, TensorInfo};

impl WeightEntry {
    pub(super) fn matrix<'a>(&self, bytes: &'a [u8], packed: bool) -> Matrix<'a> {
        let stored = self.stored(bytes);
        if !self.part.transposed {
            return Matrix { packed, ..stored };
        }
        // Blocks cannot be transposed as they are. Eight bits add no more error than the activations have.
        let ty = match stored.ty {
            TensorType::F32 | TensorType::F16 | TensorType::BF16 => stored.ty,
            _ if stored.rows.is_multiple_of(TensorType::Q8_0.block_len()) => TensorType::Q8_0,
            _ => TensorType::F16,
        };
        Matrix { ty, rows: stored.cols, cols: stored.rows, bytes, packed }
    }

    /// One matrix as the file has it.
    fn stored<'a>(&self, bytes: &'a [u8]) -> Matrix<'a> {
        let TensorInfo { ty, dims: [cols, ..], .. } = self.tensor;
        Matrix { ty, rows: self.part.rows.len(), cols, bytes, packed: false }
    }

    fn row_bytes(&self) -> usize {
        self.tensor.ty.row_bytes(self.tensor.dims[0])
    }

    /// Where a matrix starts in the tensor.
    pub(super) fn offset(&self, index: usize) -> usize {
        (self.part.rows.start + index * self.part.stride) * self.row_bytes()
    }

    /// Where a matrix lies in the tensor.
    pub(super) fn stored_range(&self, index: usize) -> Range<usize> {
        self.offset(index)..self.offset(index) + self.part.rows.len() * self.row_bytes()
    }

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
        let bytes = if entry.part.transposed {
            self.read_transposed(source, worker)?
        } else {
            let len = self.rows.len() * entry.row_bytes();
            let bytes = &mut worker.scratch.resize(len.div_ceil(4))?.as_mut_bytes()[..len];
            let offset = entry.offset(self.index) + self.rows.start * entry.row_bytes();
            source.read_at(&entry.tensor, offset, bytes)?;
            bytes
        };
        kernels.pack(Matrix { rows: self.rows.len(), ..entry.matrix(bytes, false) }, self.target);
        Ok(())
    }

    /// The stripe's rows, which are columns in the file.
    fn read_transposed<'w>(&self, source: &Source, worker: &'w mut Worker) -> Result<&'w [u8]> {
        let (entry, Matrix { ty, rows, cols, .. }) = (self.entry, self.entry.matrix(&[], false));
        let (columns, scratch) = worker.scratch.resize(2 * rows * cols + rows)?.split_at_mut(rows * cols);
        let (row, bytes) = scratch.split_at_mut(rows);
        let bytes = bytes.as_mut_bytes();
        source.read_at(&entry.tensor, entry.offset(self.index), &mut bytes[..cols * entry.row_bytes()])?;
        for index in 0..cols {
            entry.stored(bytes).read_row(index, row);
            columns[index..].iter_mut().step_by(cols).zip(&*row).for_each(|(to, from)| *to = *from);
        }
        let wanted = columns.chunks_exact(cols).skip(self.rows.start).take(self.rows.len());
        for (column, target) in wanted.zip(bytes.chunks_exact_mut(ty.row_bytes(cols))) {
            worker.kernels.encode_cache_row(ty, column, target);
        }
        Ok(bytes)
    }
}
