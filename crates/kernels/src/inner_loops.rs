//! The hottest loops of attention and of the recurrent layers, for an instruction set that needs its own.

use llama_rs_quant::TensorType;

use super::attention::{self, Operand, SPAN_LINES, Upcoming};
use super::delta_net::{self, DeltaToken, ROWS, StateRows};
use super::simd::{LANES, Line, Simd};
use super::{Activation, MAX_TAPS, cache_rows, convolution};

/// Each is described where it is written over [`Simd`].
pub(super) trait InnerLoops: Simd {
    #[inline(always)]
    fn decode_row<const STRIDE: usize>(self, ty: TensorType, row: &[u8], lines: &mut [Line]) {
        cache_rows::decode::<Self, STRIDE>(self, ty, row, lines);
    }

    #[inline(always)]
    fn transpose_square(self, square: &[Line; LANES], columns: &mut [Line; LANES]) {
        attention::transpose_square(self, square, columns);
    }

    #[inline(always)]
    fn add_products(
        self,
        factors: &[f32],
        stride: usize,
        steps: usize,
        operand: Operand,
        sums: &mut [Line],
        upcoming: &mut Upcoming,
    ) {
        attention::add_products(self, factors, stride, steps, operand, sums, upcoming);
    }

    #[inline(always)]
    fn softmax_step(
        self,
        scale: f32,
        scores: &mut [Line; SPAN_LINES],
        peak: &mut f32,
        total: &mut Line,
        mix: &mut [Line],
    ) {
        attention::softmax_step(self, scale, scores, peak, total, mix);
    }

    #[inline(always)]
    fn learn(self, token: &DeltaToken, first: usize, rows: &mut StateRows) -> [f32; ROWS] {
        delta_net::learn(self, token, first, rows)
    }

    #[inline(always)]
    fn filter(
        self,
        activation: Activation,
        weights: &[Line],
        ring: &[Line; MAX_TAPS],
        oldest: usize,
        out: &mut [f32],
    ) {
        convolution::filter(self, activation, weights, ring, oldest, out);
    }
}
