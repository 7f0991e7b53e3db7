//! The keys or the values of one layer in a saved state.

use std::io::{Read, Seek};
use std::ops::Range;

use super::fields::{Field, expect_fields};
use super::{Reader, Writer};
use crate::error::Result;
use crate::memory::{CacheShape, KvStore, Side};
use crate::os::grow::Grow;
use crate::quant::TensorType;

/// About what goes to or from a store at once. A device's would be slow row by row.
const BATCH_BYTES: usize = 512 << 10;

/// Holds a row for each cell of a stream.
#[derive(Clone, Copy)]
pub struct Section {
    layer: usize,
    side: Side,
    ty: TensorType,
    row_bytes: usize,
    /// Whether it holds the first element of every cell, then the second, and so on, instead of cell after cell.
    transposed: bool,
}

/// A saved cell, by its index, and the place of a store that it goes to.
pub type RowTarget = (usize, u32);

impl Section {
    pub fn all(shape: &CacheShape, transposed_values: bool) -> impl Iterator<Item = Self> {
        [(Side::Key, false), (Side::Value, transposed_values)].into_iter().flat_map(
            move |(side, transposed)| {
                shape.layers().filter(move |(_, rows)| rows.sides().contains(&side)).map(
                    move |(layer, rows)| Self {
                        layer,
                        side,
                        ty: rows.head(side).0,
                        row_bytes: rows.row_bytes(side),
                        transposed,
                    },
                )
            },
        )
    }

    pub fn write(&self, out: &mut Writer, store: &dyn KvStore, places: &[u32]) -> Result<()> {
        out.fields(&self.fields())?;
        out.bulk(places.len() * self.row_bytes, |sink| {
            let (mut rows, mut whole) = self.buffers(places.len())?;
            for (first, batch) in (0..).step_by(self.batch()).zip(places.chunks(self.batch())) {
                let rows = &mut rows[..batch.len() * self.row_bytes];
                store.read_rows(self.layer, self.side, batch, rows);
                if !self.transposed {
                    sink.write_all(rows)?;
                    continue;
                }
                let targets = (first..).flat_map(|index| self.elements(index, places.len()));
                for (element, bytes) in rows.chunks_exact(self.ty.block_bytes()).zip(targets) {
                    whole[bytes].copy_from_slice(element);
                }
            }
            Ok(sink.write_all(&whole)?)
        })
    }

    /// Checks the header and passes over the rows. Returns their offset.
    pub fn skip(&self, reader: &mut Reader<impl Read + Seek>, cells: usize) -> Result<u64> {
        let whose = if self.side == Side::Key { "the keys'" } else { "the values'" };
        expect_fields(reader, &self.fields(), whose)?;
        ensure!(!self.transposed || self.ty.block_len() == 1, "{} cannot be transposed", self.ty);
        let offset = reader.offset();
        reader.skip((cells as u64).saturating_mul(self.row_bytes as u64)).map(|()| offset)
    }

    /// Reads the rows of these saved cells. `targets` ascend, and may leave cells out or name them twice.
    pub fn read(
        &self,
        reader: &mut Reader<impl Read + Seek>,
        cells: Range<usize>,
        targets: &[RowTarget],
        store: &mut dyn KvStore,
    ) -> Result<()> {
        let ((mut rows, mut whole), mut places) = (self.buffers(cells.len())?, Vec::new());
        reader.read(&mut whole)?;
        let mut row = vec![0; self.row_bytes];
        let mut targets =
            targets[targets.partition_point(|target| target.0 < cells.start)..].iter().peekable();
        for cell in cells.clone() {
            if self.transposed {
                let elements = row.chunks_exact_mut(self.ty.block_bytes());
                for (bytes, element) in self.elements(cell - cells.start, cells.len()).zip(elements) {
                    element.copy_from_slice(&whole[bytes]);
                }
            } else {
                reader.read(&mut row)?;
            }
            while let Some(&(_, place)) = targets.next_if(|target| target.0 == cell) {
                if places.len() * self.row_bytes == rows.len() {
                    store.write_rows(self.layer, self.side, &places, &rows);
                    places.clear();
                }
                rows[places.len() * self.row_bytes..][..self.row_bytes].copy_from_slice(&row);
                places.push(place);
            }
        }
        store.write_rows(self.layer, self.side, &places, &rows[..places.len() * self.row_bytes]);
        Ok(())
    }

    fn batch(&self) -> usize {
        BATCH_BYTES.div_ceil(self.row_bytes)
    }

    fn fields(&self) -> Vec<Field> {
        let (ty, element) = (Field::of_type(self.ty), self.ty.block_bytes());
        match self.transposed {
            true => {
                vec![ty, Field::new("element size", element), Field::new("width", self.row_bytes / element)]
            }
            false => vec![ty, Field::row_size(self.row_bytes)],
        }
    }

    /// Where the elements of the cell with this index are in a transposed section.
    fn elements(&self, index: usize, cells: usize) -> impl Iterator<Item = Range<usize>> {
        let size = self.ty.block_bytes();
        (0..self.row_bytes / size).map(move |element| {
            let start = (element * cells + index) * size;
            start..start + size
        })
    }

    /// Space for a batch of rows, and if it is transposed for the whole section.
    fn buffers(&self, cells: usize) -> Result<(Vec<u8>, Vec<u8>)> {
        let mut whole = Vec::new();
        if self.transposed {
            whole.try_resize(cells * self.row_bytes, 0, "a layer of saved state")?;
        }
        Ok((vec![0; cells.min(self.batch()) * self.row_bytes], whole))
    }
}
