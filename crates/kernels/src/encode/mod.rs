//! Quantizes weights to the legacy, K and IQ4 types by searching for the scales with the least weighted error.
//!
//! Sixteen blocks are searched at once, one in each lane, and nothing is summed across lanes or fused. So a block's
//! bytes depend neither on its neighbours nor on the instruction set.

mod block;
mod fields;
mod grid;
mod group;
mod lanes;
mod recipes;
#[cfg(test)]
mod tests;

use llama_rs_quant::TensorType;
use zerocopy::IntoBytes;

use super::cache_rows;
use super::simd::{Floats, LANES, Line, Simd, bytes_at};
use fields::BlockWords;
use lanes::Lanes;
use recipes::Recipe;

const MAX_BLOCK: usize = 256;

/// The scratch that [`crate::Kernels::encode`] needs.
pub const ENCODE_LINES: usize = 3 * MAX_BLOCK;

/// Rows to encode.
#[derive(Clone, Copy)]
pub struct Unquantized<'a> {
    /// Finite, and within the range of F16 unless the type is F32 or BF16.
    pub values: &'a [f32],
    pub cols: usize,
    /// How much each column's squared error counts. Finite and not negative.
    pub importance: Option<&'a [f32]>,
    /// Importance that is no mere guess is worth a wider search.
    pub is_measured: bool,
}

/// Whether the kernels can store weights as this type.
pub fn can_encode(ty: TensorType) -> bool {
    matches!(ty, TensorType::F32 | TensorType::F16 | TensorType::BF16) || recipes::of(ty, false).is_some()
}

pub(super) fn encode<S: Simd>(
    simd: S,
    ty: TensorType,
    rows: Unquantized,
    out: &mut [u8],
    scratch: &mut [Line],
) {
    assert_eq!(out.len(), ty.row_bytes(rows.values.len()));
    if let Some(recipe) = recipes::of(ty, rows.is_measured) {
        let batches =
            rows.values.chunks(LANES * ty.block_len()).zip(out.chunks_mut(LANES * ty.block_bytes()));
        for (index, (values, out)) in batches.enumerate() {
            let batch = BlockBatch { ty, values, first: index * LANES * ty.block_len() };
            simd.enter(
                #[inline(always)]
                || batch.encode(simd, &recipe, rows.importance, out, scratch),
            );
        }
    } else {
        cache_rows::encode(simd, ty, rows.values, out);
    }
}

/// Up to sixteen blocks.
struct BlockBatch<'a> {
    ty: TensorType,
    values: &'a [f32],
    /// The place of the first value among all rows.
    first: usize,
}

impl BlockBatch<'_> {
    #[inline(always)]
    fn encode<S: Simd>(
        &self,
        simd: S,
        recipe: &Recipe,
        importance: Option<&[f32]>,
        out: &mut [u8],
        scratch: &mut [Line],
    ) {
        let len = self.ty.block_len();
        let (values, scratch) = scratch.split_at_mut(len);
        let (weights, scratch) = scratch.split_at_mut(len);
        let products = &mut scratch[..len];
        // Lanes beyond the last block repeat it.
        let starts: [usize; LANES] = std::array::from_fn(|lane| (lane * len).min(self.values.len() - len));
        gather(simd, self.values, starts, values);
        if let Some(importance) = importance {
            gather(simd, importance, starts.map(|start| (self.first + start) % importance.len()), weights);
            normalize(simd, weights);
        } else {
            // Favouring large weights, as llama.cpp does, gave larger errors in the logits.
            weights.fill(Line([1.0; LANES]));
        }

        let mut words = BlockWords::new(simd);
        block::search(simd, recipe, block::BlockLines { values, weights, products }, &mut words);
        words.scatter(self.ty.block_bytes(), out);
    }
}

/// Puts the floats from each of `starts` on into one lane of `lines`.
#[inline(always)]
fn gather<S: Simd>(simd: S, floats: &[f32], starts: [usize; LANES], lines: &mut [Line]) {
    let bytes = floats.as_bytes();
    for (quad, lines) in lines.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let mut rows = [&[0; 16]; LANES];
        for lane in 0..LANES {
            rows[lane] = bytes_at(bytes, 4 * starts[lane] + 16 * quad);
        }
        for (vector, line) in simd.transpose(rows).into_iter().zip(lines) {
            Floats(simd, vector).store(&mut line.0);
        }
    }
}

/// Scales importance to at most 1, and raises it so that every value counts for something.
#[inline(always)]
fn normalize<S: Simd>(simd: S, weights: &mut [Line]) {
    const LEAST: f32 = 1e-6;
    let mut largest = Floats::splat(simd, 0.0);
    for line in weights.iter() {
        largest = largest.max(Floats::read(simd, line));
    }
    let factor = largest.reciprocal();
    for line in weights {
        (Floats::read(simd, line) * factor + LEAST).store(&mut line.0);
    }
}
