//! A weight matrix as kernels read it: packed into panels already, or packed on the way from the file's rows.

use std::array::from_fn;
use std::ops::Range;

use crate::error::Result;
use crate::kernels::formats::{Block, BlockLayout, FloatFormat, Format, with_format};
use crate::kernels::simd::{LANES, Simd, bytes_at, bytes_at_mut};
use crate::quant::TensorType;

#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub ty: TensorType,
    pub rows: usize,
    pub cols: usize,
    pub bytes: &'a [u8],
    /// Whether `bytes` holds panels. Otherwise it holds rows, as a file does.
    pub packed: bool,
}

fn block_layout(ty: TensorType) -> Option<BlockLayout> {
    with_format!(ty, F => quantized: Some(F::LAYOUT), float: Some(F::LAYOUT), other: None)
}

/// Whether weights of this type can be multiplied.
pub fn supports(ty: TensorType) -> bool {
    block_layout(ty).is_some()
}

/// The size of one packed panel of a supported type.
pub fn panel_bytes(ty: TensorType, cols: usize) -> usize {
    block_layout(ty).map_or(0, |layout| cols.div_ceil(layout.len) * layout.panel_bytes())
}

impl<'a> Matrix<'a> {
    pub fn check_type(ty: TensorType, tensor: &str) -> Result<()> {
        if supports(ty) {
            Ok(())
        } else {
            Err(unsupported!("tensor '{tensor}' has type {ty}, which is not supported"))
        }
    }

    pub fn panels(&self) -> usize {
        self.rows.div_ceil(LANES)
    }

    /// The distance from one panel to the next.
    pub fn panel_stride(&self) -> usize {
        if self.packed { panel_bytes(self.ty, self.cols) } else { LANES * self.ty.row_bytes(self.cols) }
    }

    /// Some of the rows. In a packed matrix the first must start a panel.
    pub fn slice(self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && (!self.packed || rows.start % LANES == 0));
        Self { rows: rows.len(), bytes: &self.bytes[rows.start * (self.panel_stride() / LANES)..], ..self }
    }

    /// Some blocks of one panel, packed into `staging` if they must be.
    #[inline(always)]
    pub(super) fn blocks<'b, S: Simd>(
        &self,
        simd: S,
        layout: BlockLayout,
        panel: usize,
        blocks: Range<usize>,
        staging: &'b mut [u8],
    ) -> &'b [u8]
    where
        'a: 'b,
    {
        let len = blocks.len() * layout.panel_bytes();
        if self.packed {
            let first = panel * self.cols.div_ceil(layout.len) + blocks.start;
            return &self.bytes[first * layout.panel_bytes()..][..len];
        }
        self.pack_blocks(simd, layout, panel, blocks.start, &mut staging[..len]);
        &staging[..len]
    }

    /// Fills `packed` with a panel's blocks from `first` on. A short panel repeats its last row.
    #[inline(never)]
    fn pack_blocks<S: Simd>(
        &self,
        simd: S,
        layout: BlockLayout,
        panel: usize,
        first: usize,
        packed: &mut [u8],
    ) {
        let row_bytes = self.ty.row_bytes(self.cols);
        let start = first * layout.bytes();
        let len = (packed.len() / LANES).min(row_bytes - start);
        let row =
            |lane: usize| &self.bytes[(panel * LANES + lane).min(self.rows - 1) * row_bytes + start..][..len];
        let rows: [&[u8]; LANES] = from_fn(row);
        let whole = len - len % layout.bytes();
        let (packed, ragged) = packed.split_at_mut(whole * LANES);
        interleave(simd, layout, &rows, packed);
        if !ragged.is_empty() {
            // Only rows of floats can end inside a block.
            let mut padded = [[0; 32]; LANES];
            padded
                .iter_mut()
                .zip(rows)
                .for_each(|(padded, row)| padded[..len - whole].copy_from_slice(&row[whole..]));
            interleave(simd, layout, &from_fn(|lane| &padded[lane][..]), ragged);
        }
    }

    /// Writes every panel of a matrix that is not packed.
    pub(in crate::kernels) fn pack<S: Simd>(&self, simd: S, packed: &mut [u8]) {
        let layout = block_layout(self.ty).expect("the loader refuses other types");
        for (panel, packed) in packed.chunks_exact_mut(panel_bytes(self.ty, self.cols)).enumerate() {
            self.pack_blocks(simd, layout, panel, 0, packed);
        }
    }

    /// Puts one block of one row into lane 0 of a panel's block.
    pub(super) fn copy_to_first_lane(
        &self,
        layout: BlockLayout,
        row: usize,
        block: usize,
        target: &mut [u8],
    ) {
        let (words, half) = target.split_at_mut(64 * layout.words);
        let words = words.as_chunks_mut::<64>().0.iter_mut().enumerate();
        if self.packed {
            let (panel, lane) = (row / LANES, row % LANES);
            let source = &self.bytes[panel * self.panel_stride() + block * layout.panel_bytes()..];
            words.for_each(|(index, word)| word[..4].copy_from_slice(&source[64 * index + 4 * lane..][..4]));
            if layout.half.is_some() {
                half[..2].copy_from_slice(&source[64 * layout.words + 2 * lane..][..2]);
            }
        } else {
            let row_bytes = self.ty.row_bytes(self.cols);
            let source = &self.bytes[row * row_bytes..][block * layout.bytes()..row_bytes];
            let (words_at, half_at) = layout.starts();
            words
                .zip(source[words_at..].chunks(4))
                .for_each(|((_, word), bytes)| word[..bytes.len()].copy_from_slice(bytes));
            if layout.half.is_some() {
                half[..2].copy_from_slice(&source[half_at..][..2]);
            }
        }
    }
}

/// The blocks in what [`Matrix::blocks`] returned.
#[inline(always)]
pub(super) fn each_block<S: Simd>(
    simd: S,
    layout: BlockLayout,
    bytes: &[u8],
) -> impl Iterator<Item = Block<'_, S>> {
    bytes.chunks_exact(layout.panel_bytes()).map(move |bytes| Block { simd, bytes })
}

fn interleave<S: Simd>(simd: S, layout: BlockLayout, rows: &[&[u8]; LANES], packed: &mut [u8]) {
    assert!(layout.words >= 4 && rows.iter().all(|row| row.len() >= packed.len() / LANES));
    let (words_at, half_at) = layout.starts();
    simd.enter(
        #[inline(always)]
        || {
            for (block, packed) in packed.chunks_exact_mut(layout.panel_bytes()).enumerate() {
                let start = block * layout.bytes();
                for quad in 0..layout.words.div_ceil(4) {
                    // The last four words may overlap the ones before.
                    let first = (4 * quad).min(layout.words - 4);
                    let mut pieces = [bytes_at(&[0; 16], 0); LANES];
                    for (piece, row) in pieces.iter_mut().zip(rows) {
                        // SAFETY: these words are inside a block, and every row was checked to hold all blocks.
                        *piece = unsafe { &*row.as_ptr().add(start + words_at + 4 * first).cast() };
                    }
                    let target = bytes_at_mut::<256>(packed, 64 * first).as_chunks_mut().0;
                    for (word, target) in simd.transpose(pieces).into_iter().zip(target) {
                        simd.store(word, target);
                    }
                }
                if layout.half.is_some() {
                    let target = bytes_at_mut::<32>(packed, 64 * layout.words).as_chunks_mut::<2>().0;
                    for (target, row) in target.iter_mut().zip(rows) {
                        // SAFETY: as for the words.
                        *target = unsafe { *row.as_ptr().add(start + half_at).cast() };
                    }
                }
            }
        },
    );
}
