//! The matrices that are cut out of a tensor, as rows in a file's layout.

use std::ops::Range;

use zerocopy::IntoBytes;

use super::cpu::Buffer;
use crate::error::Result;
use crate::kernels::{Kernels, Matrix};
use crate::program::WeightEntry;
use crate::quant::TensorType;
use crate::source::{Source, TensorInfo};

impl WeightEntry {
    pub(super) fn is_needed(&self) -> bool {
        self.multiplied || self.looked_up
    }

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

    /// Some rows of the [`Self::matrix`] with this index. No page of the file stays mapped.
    pub(super) fn read_rows<'a>(
        &self,
        source: &Source,
        (index, wanted): (usize, Range<usize>),
        kernels: &dyn Kernels,
        scratch: &'a mut Buffer,
    ) -> Result<&'a [u8]> {
        if !self.part.transposed {
            let bytes = scratch.resize_bytes(wanted.len() * self.row_bytes())?;
            source.read_at(&self.tensor, self.offset(index) + wanted.start * self.row_bytes(), bytes)?;
            return Ok(bytes);
        }
        let Matrix { ty, rows, cols, .. } = self.matrix(&[], false);
        let (columns, scratch) = scratch.resize(2 * rows * cols + rows)?.split_at_mut(rows * cols);
        let (row, bytes) = scratch.split_at_mut(rows);
        let bytes = bytes.as_mut_bytes();
        source.read_at(&self.tensor, self.offset(index), &mut bytes[..cols * self.row_bytes()])?;
        for index in 0..cols {
            self.stored(bytes).read_row(index, row);
            columns[index..].iter_mut().step_by(cols).zip(&*row).for_each(|(to, from)| *to = *from);
        }
        let bytes = &mut bytes[..wanted.len() * ty.row_bytes(cols)];
        for (column, target) in
            columns.chunks_exact(cols).skip(wanted.start).zip(bytes.chunks_exact_mut(ty.row_bytes(cols)))
        {
            kernels.encode_cache_row(ty, column, target);
        }
        Ok(bytes)
    }
}
