//! The bytes of the KV cache. Which token a cell holds is not known here.
//!
//! Cells lie in chunks, as `[chunk][layer][side][head][cell]`. So memory grows from one end as cells fill, and a
//! head still reads runs of neighbouring rows.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::kernels::{CACHE_TYPES, CHUNK_CELLS, HeadRows};
use crate::os::pages::Pages;
use crate::quant::TensorType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheShape {
    pub n_layer: usize,
    pub n_head_kv: usize,
    pub head_dim_k: usize,
    pub head_dim_v: usize,
    pub type_k: TensorType,
    pub type_v: TensorType,
    /// Whether quantized rows may be rotated; see [`Self::rotation`].
    pub rotate: bool,
}

impl CacheShape {
    pub fn check(&self) -> Result<()> {
        for (side, name) in [(Side::Key, "K"), (Side::Value, "V")] {
            let (ty, dim) = self.head(side);
            if !CACHE_TYPES.contains(&ty) {
                return Err(unsupported!("the {name} cache cannot have type {ty}"));
            }
            let block = ty.block_len();
            ensure!(
                dim % block == 0,
                "a {ty} {name} cache needs heads of a multiple of {block} values, not {dim}"
            );
        }
        Ok(())
    }

    /// The type and length of one head's row.
    pub fn head(&self, side: Side) -> (TensorType, usize) {
        match side {
            Side::Key => (self.type_k, self.head_dim_k),
            Side::Value => (self.type_v, self.head_dim_v),
        }
    }

    /// The size of the Hadamard transform that spreads a row's outliers before it is quantized.
    /// Saved states hold rotated rows, so the sizes are upstream's.
    pub fn rotation(&self, side: Side) -> Option<usize> {
        let (ty, dim) = self.head(side);
        let size = if side == Side::Key { 1 << dim.trailing_zeros() } else { 64 };
        (self.rotate && ty.block_len() > 1 && dim % 64 == 0).then_some(size)
    }

    pub fn head_bytes(&self, side: Side) -> usize {
        let (ty, dim) = self.head(side);
        ty.row_bytes(dim)
    }

    /// One side of one cell in one layer.
    pub fn row_bytes(&self, side: Side) -> usize {
        self.n_head_kv * self.head_bytes(side)
    }

    pub fn cell_bytes(&self) -> usize {
        self.n_layer * self.layer_bytes()
    }

    fn layer_bytes(&self) -> usize {
        self.row_bytes(Side::Key) + self.row_bytes(Side::Value)
    }

    fn chunk_bytes(&self) -> usize {
        CHUNK_CELLS * self.cell_bytes()
    }

    /// Where each head of a row lies.
    fn places(&self, layer: usize, side: Side, cell: u32) -> impl Iterator<Item = Range<usize>> + use<> {
        let (chunk, within) = (cell as usize / CHUNK_CELLS, cell as usize % CHUNK_CELLS);
        let len = self.head_bytes(side);
        let first = chunk * self.chunk_bytes() + self.head_offset(layer, side, 0) + within * len;
        (0..self.n_head_kv)
            .map(move |head| first + head * CHUNK_CELLS * len)
            .map(move |start| start..start + len)
    }

    fn head_offset(&self, layer: usize, side: Side, head: usize) -> usize {
        let keys = if side == Side::Value { self.row_bytes(Side::Key) } else { 0 };
        CHUNK_CELLS * (layer * self.layer_bytes() + keys + head * self.head_bytes(side))
    }
}

pub struct KvStore {
    shape: CacheShape,
    n_cells: usize,
    pages: Pages,
}

impl KvStore {
    /// Reserves addresses. Pages are committed as cells are written.
    pub fn new(shape: CacheShape, n_cells: usize) -> Result<Self> {
        shape.check()?;
        let bytes = n_cells.div_ceil(CHUNK_CELLS).max(1).checked_mul(shape.chunk_bytes());
        let bytes = bytes.ok_or_else(|| Error::out_of_memory(usize::MAX, "the KV cache"))?;
        Ok(Self { shape, n_cells, pages: Pages::reserve(bytes, "the KV cache")? })
    }

    pub fn shape(&self) -> &CacheShape {
        &self.shape
    }

    pub fn n_cells(&self) -> usize {
        self.n_cells
    }

    /// Copies out `row_bytes(side)` bytes: every head in turn, as upstream lays a row out.
    pub fn read_row(&self, layer: usize, side: Side, cell: u32, row: &mut [u8]) {
        let heads = row.chunks_exact_mut(self.shape.head_bytes(side));
        for (head, place) in heads.zip(self.shape.places(layer, side, cell)) {
            head.copy_from_slice(&self.pages[place]);
        }
    }

    pub fn write_row(&mut self, layer: usize, side: Side, cell: u32, row: &[u8]) {
        let heads = row.chunks_exact(self.shape.head_bytes(side));
        for (head, place) in heads.zip(self.shape.places(layer, side, cell)) {
            self.pages[place].copy_from_slice(head);
        }
    }

    pub fn copy_cell(&mut self, from: u32, to: u32) {
        for layer in 0..self.shape.n_layer {
            for side in [Side::Key, Side::Value] {
                for (from, to) in self.shape.places(layer, side, from).zip(self.shape.places(layer, side, to))
                {
                    self.pages.copy_within(from, to.start);
                }
            }
        }
    }

    /// Gives back the memory of the cells from `cell` on, as far as whole chunks go.
    pub fn release_from(&mut self, cell: u32) {
        self.pages
            .release_from((cell as usize).div_ceil(CHUNK_CELLS).saturating_mul(self.shape.chunk_bytes()));
    }

    /// One head's rows in every cell.
    pub fn head_rows(&self, layer: usize, side: Side, head: usize) -> HeadRows<'_> {
        let (ty, dim) = self.shape.head(side);
        let bytes = &self.pages[self.shape.head_offset(layer, side, head)..];
        HeadRows { ty, dim, bytes, chunk_stride: self.shape.chunk_bytes() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPE: CacheShape = CacheShape {
        n_layer: 2,
        n_head_kv: 3,
        head_dim_k: 64,
        head_dim_v: 32,
        type_k: TensorType::Q8_0,
        type_v: TensorType::F16,
        rotate: true,
    };

    #[test]
    fn rows_do_not_overlap_and_copies_are_whole() {
        let mut store = KvStore::new(SHAPE, 71).unwrap();
        let row = |layer: usize, side: Side, cell: u32| -> Vec<u8> {
            (0..SHAPE.row_bytes(side))
                .map(|at| (at + 3 * cell as usize + 101 * layer + 50 * side as usize) as u8)
                .collect()
        };
        let rows = || (0..2).flat_map(|layer| [(layer, Side::Key), (layer, Side::Value)]);
        for cell in 0..70 {
            rows().for_each(|(layer, side)| store.write_row(layer, side, cell, &row(layer, side, cell)));
        }
        store.copy_cell(5, 70);
        for (cell, origin) in (0..70).map(|cell| (cell, cell)).chain([(70, 5)]) {
            for (layer, side) in rows() {
                let mut read = vec![0; SHAPE.row_bytes(side)];
                store.read_row(layer, side, cell, &mut read);
                assert_eq!(read, row(layer, side, origin));
            }
        }
    }

    #[test]
    fn a_type_that_does_not_fit_the_heads_is_refused() {
        let error = KvStore::new(CacheShape { head_dim_k: 48, ..SHAPE }, 1).err().unwrap();
        assert!(error.to_string().contains("multiple of 32"), "{error}");
    }
}
