//! What a back end keeps a KV cache in. Which token a cell holds is not known there.

use super::shape::{CacheShape, Side};
use crate::error::Result;
use crate::kernels::HeadRows;

/// The cell of a token whose keys and values are not to be stored.
pub const NO_CELL: u32 = u32::MAX;

/// Layers go by their number in the model. A row is `row_bytes(side)` long: every head in turn, as upstream saves it.
pub trait KvStore: Send + Sync {
    fn shape(&self) -> &CacheShape;

    fn read_row(&self, layer: usize, side: Side, cell: u32, row: &mut [u8]);

    /// Does nothing for [`NO_CELL`].
    fn write_row(&mut self, layer: usize, side: Side, cell: u32, row: &[u8]);

    fn copy_cell(&mut self, from: u32, to: u32);

    /// Takes the memory for the cells before `end`, or fails if there is too little.
    fn commit(&mut self, end: usize) -> Result<()>;

    /// Gives back the memory of the cells from `end` on, if that is all of it or more than a little.
    fn trim(&mut self, end: usize);

    /// One head's rows in every cell, if they lie in the host's memory. MLA's values are its keys' rows, whole.
    fn host_rows(&self, layer: usize, side: Side, head: usize) -> Option<HeadRows<'_>>;
}
