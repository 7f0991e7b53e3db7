//! Matrix times activations: the loops over panels, for one token and for many.

mod block;
mod dequantize;
mod forms;
mod inputs;
mod panels;

use std::ops::Range;

use zerocopy::{FromZeros, IntoBytes};

use forms::{Float, Form, Quantized, Tile};
pub(super) use inputs::prepare;
pub use inputs::{InputFormat, Inputs};
use panels::each_block;
pub use panels::{Matrix, panel_bytes, supports};

use super::formats::with_format;
use super::simd::{Line, Simd};

/// Unpacked weights take at most this many lines, which leaves room for the inputs in a 32 KiB cache.
const TILE_LINES: usize = 288;
/// The inputs of one pass over the panels take about this many bytes, to stay in the second-level cache.
const SLAB_BYTES: usize = 192 << 10;
/// One token reads this many distant panels in turn, since a core fetches several streams faster than one.
const STREAMS: usize = 4;
/// Weights of one stream between two turns.
const TURN: usize = 256;

pub struct MatmulScratch {
    tile: Vec<Line>,
    staging: Vec<Line>,
}

impl Default for MatmulScratch {
    fn default() -> Self {
        Self { tile: vec![Line::default(); TILE_LINES], staging: vec![Line::default(); TILE_LINES] }
    }
}

/// Writes the products of every panel and token to `sums`, as `[panel][token]`.
pub(super) fn multiply<S: Simd>(
    simd: S,
    matrix: Matrix,
    inputs: Inputs,
    sums: &mut [Line],
    scratch: &mut MatmulScratch,
) {
    assert_eq!(sums.len(), matrix.panels() * inputs.tokens.len());
    sums.zero();
    with_format!(matrix.ty, F =>
        quantized: multiply_form::<S, Quantized<F>>(simd, matrix, inputs, sums, scratch),
        float: multiply_form::<S, Float<F>>(simd, matrix, inputs, sums, scratch),
        other: unreachable!("the loader refuses other types"))
}

fn multiply_form<S: Simd, F: Form<S>>(
    simd: S,
    matrix: Matrix,
    inputs: Inputs,
    sums: &mut [Line],
    scratch: &mut MatmulScratch,
) {
    match *inputs.tokens {
        [] => (),
        [token] if inputs.format == F::one_token_format() => {
            let input = &inputs.bytes[token as usize * inputs.format.row_bytes(matrix.cols)..];
            simd.enter(
                #[inline(always)]
                || one_token::<S, F>(simd, matrix, input, sums, scratch.staging.as_mut_bytes()),
            );
        }
        _ => many_tokens::<S, F>(simd, matrix, inputs, sums, scratch),
    }
}

/// Cuts a range into pieces of at most `len`.
fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}

#[inline(always)]
fn one_token<S: Simd, F: Form<S>>(
    simd: S,
    matrix: Matrix,
    input: &[u8],
    sums: &mut [Line],
    staging: &mut [u8],
) {
    let blocks = matrix.cols.div_ceil(F::LAYOUT.len);
    // Rows that are not packed are sixteen streams already.
    let stream_len = if matrix.packed { sums.len().div_ceil(STREAMS) } else { sums.len() };
    for first in 0..stream_len {
        for turn in pieces(0..blocks, TURN / F::LAYOUT.len) {
            let input = &input[turn.start * F::ONE_INPUT_BYTES..turn.end * F::ONE_INPUT_BYTES];
            for panel in (first..sums.len()).step_by(stream_len) {
                let bytes = matrix.blocks(simd, F::LAYOUT, panel, turn.clone(), staging);
                let mut sum = sums[panel];
                for (block, input) in
                    each_block(simd, F::LAYOUT, bytes).zip(input.chunks_exact(F::ONE_INPUT_BYTES))
                {
                    F::multiply_one(block, input, &mut sum);
                }
                sums[panel] = sum;
            }
        }
    }
}

fn many_tokens<S: Simd, F: Form<S>>(
    simd: S,
    matrix: Matrix,
    inputs: Inputs,
    sums: &mut [Line],
    scratch: &mut MatmulScratch,
) {
    let (tokens, blocks) = (inputs.tokens.len(), matrix.cols.div_ceil(F::LAYOUT.len));
    let tile_blocks = 1 << (TILE_LINES / F::Tile::BLOCK_LINES).ilog2();
    let slab_blocks = (SLAB_BYTES / (tokens * tile_blocks * F::Tile::INPUT_BYTES)).max(1) * tile_blocks;
    let (row_bytes, panel_stride) = (inputs.format.row_bytes(matrix.cols), matrix.panel_stride());

    let mut tiles = pieces(0..blocks, slab_blocks)
        .flat_map(|slab| (0..matrix.panels()).map(move |panel| (panel, slab.clone())))
        .flat_map(|(panel, slab)| pieces(slab, tile_blocks).map(move |blocks| (panel, blocks)))
        .peekable();
    while let Some((panel, blocks)) = tiles.next() {
        let lines = &mut scratch.tile[..blocks.len() * F::Tile::BLOCK_LINES];
        let bytes = matrix.blocks(simd, F::LAYOUT, panel, blocks.clone(), scratch.staging.as_mut_bytes());
        simd.enter(
            #[inline(always)]
            || {
                for (block, lines) in
                    each_block(simd, F::LAYOUT, bytes).zip(lines.chunks_exact_mut(F::Tile::BLOCK_LINES))
                {
                    F::unpack(block, lines);
                }
            },
        );
        let upcoming = tiles.peek().filter(|_| matrix.packed).map_or(&[][..], |(panel, blocks)| {
            let block_bytes = F::LAYOUT.panel_bytes();
            &matrix.bytes[panel * panel_stride..][blocks.start * block_bytes..blocks.end * block_bytes]
        });
        let inputs = Inputs { bytes: &inputs.bytes[blocks.start * F::Tile::INPUT_BYTES..], ..inputs };
        multiply_tile::<S, F::Tile>(
            simd,
            lines,
            inputs,
            row_bytes,
            &mut sums[panel * tokens..][..tokens],
            upcoming,
        );
    }
}

/// Runs every token over one tile, and meanwhile fetches the `upcoming` weights.
#[inline(never)]
fn multiply_tile<S: Simd, T: Tile<S>>(
    simd: S,
    lines: &[Line],
    inputs: Inputs,
    row_bytes: usize,
    sums: &mut [Line],
    upcoming: &[u8],
) {
    let share = upcoming.len().div_ceil(sums.len().div_ceil(S::TILE_TOKENS)).max(1).next_multiple_of(64);
    let mut upcoming = upcoming.chunks(share);
    for (tokens, sums) in inputs.tokens.chunks(S::TILE_TOKENS).zip(sums.chunks_mut(S::TILE_TOKENS)) {
        upcoming.next().unwrap_or_default().chunks(64).for_each(|line| simd.prefetch(line.as_ptr()));
        let mut group = TokenGroup { simd, lines, bytes: inputs.bytes, row_bytes, tokens, sums };
        if const { S::TILE_TOKENS >= 8 } {
            group.take::<T, 8>();
        }
        if const { S::TILE_TOKENS >= 4 } {
            group.take::<T, 4>();
            group.take::<T, 2>();
        }
        group.take::<T, 1>();
    }
}

struct TokenGroup<'a, S> {
    simd: S,
    lines: &'a [Line],
    bytes: &'a [u8],
    row_bytes: usize,
    tokens: &'a [u32],
    sums: &'a mut [Line],
}

impl<S: Simd> TokenGroup<'_, S> {
    /// Multiplies the next `TOKENS` tokens, if that many are left.
    #[inline(always)]
    fn take<T: Tile<S>, const TOKENS: usize>(&mut self) {
        let Some((tokens, rest)) = self.tokens.split_first_chunk::<TOKENS>() else { return };
        let sums = self
            .sums
            .split_off_mut(..TOKENS)
            .and_then(|sums| sums.first_chunk_mut())
            .expect("a sum for each token");
        let inputs = tokens.map(|token| &self.bytes[token as usize * self.row_bytes..]);
        let (simd, lines) = (self.simd, self.lines);
        simd.enter(
            #[inline(always)]
            move || T::multiply(simd, lines, inputs, sums),
        );
        self.tokens = rest;
    }
}
