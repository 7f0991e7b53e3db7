//! Matrix times activations: the choice of a loop, and the loop for one token.

mod block;
mod dequantize;
mod forms;
mod gathered;
mod inputs;
mod panels;
mod planes;
mod tiles;
mod weights;

use std::ops::Range;

use zerocopy::{FromBytes, IntoBytes, KnownLayout};

use forms::{Float, Gridded, Quantized, WeightForm};
#[cfg(target_arch = "riscv64")]
pub(super) use inputs::copy_floats;
pub(super) use inputs::prepare;
pub use inputs::{InputFormat, Inputs};
pub use panels::{Matrix, panel_bytes, stripe_panels, supports};
pub(super) use planes::Blocks;

use super::formats::with_format;
use super::simd::{Line, Simd, unroll};

/// The most panels that share a tile. Work is best cut into multiples of it.
pub const TILE_PANELS: usize = if cfg!(any(target_arch = "riscv64", target_arch = "x86_64")) { 2 } else { 1 };
/// Unpacked weights take at most this many lines, which leaves room for the inputs in a 32 KiB cache.
const TILE_LINES: usize = 288;

/// The scratch that a product needs.
pub const MATMUL_LINES: usize = size_of::<MatmulScratch>() / size_of::<Line>();

/// What the caller's scratch is used for.
#[repr(C)]
#[derive(FromBytes, IntoBytes, KnownLayout)]
pub(super) struct MatmulScratch {
    tile: [Line; TILE_LINES],
    pub staging: [Line; TILE_LINES],
    #[cfg(target_arch = "riscv64")]
    pub rvv: super::riscv::RvvScratch,
}

impl MatmulScratch {
    pub fn within(lines: &mut [Line]) -> &mut Self {
        Self::mut_from_prefix(lines.as_mut_bytes()).expect("the scratch has MATMUL_LINES").0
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

fn multiply_form<S: Simd, F: WeightForm<S>>(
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
        _ => tiles::multiply::<S, F>(simd, product, sums, scratch),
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
fn one_token<S: Simd, F: WeightForm<S>>(simd: S, product: &Product, sums: &mut [Line], staging: &mut [u8]) {
    let Product { matrix, ref panels, inputs } = *product;
    let input = &inputs.bytes[inputs.tokens[0] as usize * inputs.format.row_bytes(matrix.cols)..];
    let row_blocks = matrix.cols.div_ceil(F::LAYOUT.len);
    let at_once = if matrix.packed { row_blocks } else { staging.len() / 2 / F::LAYOUT.panel_bytes() };
    for (panel, out) in panels.clone().zip(sums) {
        let mut sum = Line::default();
        for range in pieces(0..row_blocks, at_once) {
            let blocks = matrix.blocks(simd, F::LAYOUT, panel, range.clone(), staging);
            let mut input = &input[range.start * F::PIECES * F::ONE_INPUT_BYTES..];
            blocks.assert_whole(F::LAYOUT);
            for index in 0..blocks.len() {
                let block = blocks.get(simd, F::LAYOUT, index);
                let block_input;
                (block_input, input) = input.split_at(F::PIECES * F::ONE_INPUT_BYTES);
                unroll!(if S::UNROLLED, piece in 0..F::PIECES, {
                    let piece_input = &block_input[piece * F::ONE_INPUT_BYTES..][..F::ONE_INPUT_BYTES];
                    F::multiply_one(block.piece(piece), piece_input, &mut sum);
                });
            }
        }
        *out = sum;
    }
}
