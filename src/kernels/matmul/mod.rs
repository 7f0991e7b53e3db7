//! Matrix times activations: the loops over panels, for one token and for many.

mod block;
mod dequantize;
mod forms;
mod gathered;
mod inputs;
mod panels;
mod planes;

use std::ops::Range;

use zerocopy::{FromZeros, IntoBytes};

use forms::{Float, Form, Gridded, Quantized, Tile};
#[cfg(target_arch = "riscv64")]
pub(super) use inputs::copy_floats;
pub(super) use inputs::prepare;
pub use inputs::{InputFormat, Inputs};
pub use panels::{Matrix, panel_bytes, stripe_panels, supports};
pub(super) use planes::Blocks;

use super::formats::with_format;
use super::simd::{Line, Simd, unroll};

/// The panels that share a tile. Fewer take as long.
pub const TILE_PANELS: usize = if cfg!(target_arch = "riscv64") { 2 } else { 1 };
/// Unpacked weights take at most this many lines, which leaves room for the inputs in a 32 KiB cache.
const TILE_LINES: usize = 288;
/// The inputs of one pass over the panels take about this many bytes, to stay in the second-level cache.
const SLAB_BYTES: usize = 192 << 10;
/// With so few tokens, fetching weights takes as long as multiplying, and is quickest as the unbroken streams that
/// unpacking asks for. With more, the next panel is fetched while they multiply.
const FEW_TOKENS: usize = 16;

pub struct MatmulScratch {
    tile: Vec<Line>,
    pub(super) staging: Vec<Line>,
    #[cfg(target_arch = "riscv64")]
    pub(super) rvv: super::riscv::Scratch,
}

impl MatmulScratch {
    #[cfg(not(target_arch = "riscv64"))]
    pub const LINES: usize = 2 * TILE_LINES;
    #[cfg(target_arch = "riscv64")]
    pub const LINES: usize = 2 * TILE_LINES + super::riscv::Scratch::LINES;
}

impl Default for MatmulScratch {
    fn default() -> Self {
        Self {
            tile: vec![Line::default(); TILE_LINES],
            staging: vec![Line::default(); TILE_LINES],
            #[cfg(target_arch = "riscv64")]
            rvv: Default::default(),
        }
    }
}

/// Some panels of a matrix times some tokens.
pub struct Product<'a> {
    pub matrix: Matrix<'a>,
    pub panels: Range<usize>,
    pub inputs: Inputs<'a>,
}

/// Writes `sums` as `[panel][token]`.
pub(super) fn multiply<S: Simd>(simd: S, product: &Product, sums: &mut [Line], scratch: &mut MatmulScratch) {
    assert!(product.panels.end <= product.matrix.panels());
    assert_eq!(sums.len(), product.panels.len() * product.inputs.tokens.len());
    with_format!(product.matrix.ty, F =>
        quantized: multiply_form::<S, Quantized<F>>(simd, product, sums, scratch),
        grid: multiply_form::<S, Gridded<F>>(simd, product, sums, scratch),
        float: multiply_form::<S, Float<F>>(simd, product, sums, scratch),
        other: unreachable!("the loader refuses other types"))
}

fn multiply_form<S: Simd, F: Form<S>>(
    simd: S,
    product: &Product,
    sums: &mut [Line],
    scratch: &mut MatmulScratch,
) {
    match product.inputs.tokens.len() {
        0 => (),
        1 if product.inputs.format == F::one_token_format() => simd.enter(
            #[inline(always)]
            move || one_token::<S, F>(simd, product, sums, scratch.staging.as_mut_bytes()),
        ),
        _ => many_tokens::<S, F>(simd, product, sums, scratch),
    }
}

/// Cuts a range into pieces of at most `len`.
#[inline(always)]
pub(super) fn pieces(mut range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let piece = range.start..range.end.min(range.start + len);
        range.start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

#[inline(always)]
fn one_token<S: Simd, F: Form<S>>(simd: S, product: &Product, sums: &mut [Line], staging: &mut [u8]) {
    let Product { matrix, ref panels, inputs } = *product;
    let input = &inputs.bytes[inputs.tokens[0] as usize * inputs.format.row_bytes(matrix.cols)..];
    let row_blocks = matrix.cols.div_ceil(F::LAYOUT.len);
    let at_once = if matrix.packed { row_blocks } else { staging.len() / 2 / F::LAYOUT.panel_bytes() };
    for (panel, out) in panels.clone().zip(sums) {
        let mut sum = Line::default();
        for range in pieces(0..row_blocks, at_once) {
            let blocks = matrix.blocks(simd, F::LAYOUT, panel, range.clone(), staging);
            let mut input = &input[range.start * F::PIECES * F::ONE_INPUT_BYTES..];
            for index in 0..blocks.len() {
                let block_input;
                (block_input, input) = input.split_at(F::PIECES * F::ONE_INPUT_BYTES);
                let block = blocks.get(simd, F::LAYOUT, index);
                unroll!(if S::UNROLLED, piece in 0..F::PIECES, {
                    let piece_input = &block_input[piece * F::ONE_INPUT_BYTES..][..F::ONE_INPUT_BYTES];
                    F::multiply_one(block.piece(piece), piece_input, &mut sum);
                });
            }
        }
        *out = sum;
    }
}

fn many_tokens<S: Simd, F: Form<S>>(
    simd: S,
    product: &Product,
    sums: &mut [Line],
    scratch: &mut MatmulScratch,
) {
    let Product { matrix, ref panels, inputs } = *product;
    let (tokens, row_bytes) = (inputs.tokens.len(), inputs.format.row_bytes(matrix.cols));
    let (block_lines, input_bytes) = (F::PIECES * F::Tile::BLOCK_LINES, F::PIECES * F::Tile::INPUT_BYTES);
    let tile_blocks = 1 << (TILE_LINES / block_lines).ilog2();
    let slab_blocks = (SLAB_BYTES / (tokens * tile_blocks * input_bytes)).max(1) * tile_blocks;
    sums.zero();
    for slab in pieces(0..matrix.cols.div_ceil(F::LAYOUT.len), slab_blocks) {
        for (panel, sums) in panels.clone().zip(sums.chunks_exact_mut(tokens)) {
            for range in pieces(slab.clone(), tile_blocks) {
                let lines = &mut scratch.tile[..range.len() * block_lines];
                let blocks =
                    matrix.blocks(simd, F::LAYOUT, panel, range.clone(), scratch.staging.as_mut_bytes());
                unpack::<S, F>(simd, blocks, lines);
                let upcoming = match matrix.packed && tokens > FEW_TOKENS && panel + 1 < panels.end {
                    true => matrix.packed_blocks(F::LAYOUT, panel + 1, range.clone()),
                    false => Blocks::default(),
                };
                let bytes = &inputs.bytes[range.start * input_bytes..];
                Tokens { bytes, row_bytes, indices: inputs.tokens, sums, upcoming }
                    .multiply::<S, F::Tile>(simd, lines);
            }
        }
    }
}

fn unpack<S: Simd, F: Form<S>>(simd: S, blocks: Blocks, mut lines: &mut [Line]) {
    simd.enter(
        #[inline(always)]
        move || {
            let blocks = blocks;
            for index in 0..blocks.len() {
                let block_lines;
                (block_lines, lines) = lines.split_at_mut(F::PIECES * F::Tile::BLOCK_LINES);
                let block = blocks.get(simd, F::LAYOUT, index);
                unroll!(if S::UNROLLED, piece in 0..F::PIECES, {
                    F::unpack(block.piece(piece), &mut block_lines[piece * F::Tile::BLOCK_LINES..]);
                });
            }
        },
    );
}

/// The tokens that have yet to meet a tile.
struct Tokens<'a> {
    bytes: &'a [u8],
    row_bytes: usize,
    indices: &'a [u32],
    sums: &'a mut [Line],
    /// Weights to fetch meanwhile, a little with each group of tokens.
    upcoming: Blocks<'a>,
}

impl Tokens<'_> {
    #[inline(never)]
    fn multiply<S: Simd, T: Tile<S>>(mut self, simd: S, lines: &[Line]) {
        let share = self.upcoming.lines().div_ceil(self.indices.len().div_ceil(T::TOKENS));
        if const { T::TOKENS >= 8 } {
            self.in_groups::<S, T, 8>(simd, lines, share);
        }
        if const { T::TOKENS >= 4 } {
            self.in_groups::<S, T, 4>(simd, lines, share);
        }
        if const { T::TOKENS >= 2 } {
            self.in_groups::<S, T, 2>(simd, lines, share);
        }
        self.in_groups::<S, T, 1>(simd, lines, share);
    }

    /// Takes as many groups of `TOKENS` as there are.
    #[inline(always)]
    fn in_groups<S: Simd, T: Tile<S>, const TOKENS: usize>(&mut self, simd: S, lines: &[Line], share: usize) {
        let (groups, other_indices) = self.indices.as_chunks::<TOKENS>();
        let (sums, other_sums) = std::mem::take(&mut self.sums).as_chunks_mut::<TOKENS>();
        let (bytes, row_bytes, upcoming) = (self.bytes, self.row_bytes, &mut self.upcoming);
        if !groups.is_empty() {
            simd.enter(
                #[inline(always)]
                move || {
                    for (group, sums) in groups.iter().zip(sums) {
                        upcoming.prefetch_some(simd, share);
                        let mut inputs = [bytes; TOKENS];
                        for token in 0..TOKENS {
                            inputs[token] = &bytes[group[token] as usize * row_bytes..];
                        }
                        T::multiply(simd, lines, inputs, sums);
                    }
                },
            );
        }
        (self.indices, self.sums) = (other_indices, other_sums);
    }
}
