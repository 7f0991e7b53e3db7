//! The innermost job of a quantized product, which is where instruction sets differ most.

use super::simd::{Simd, bytes_at, unroll};

/// How codes are multiplied. The integer sums are exact, so every method gives the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Unsigned weight bytes times signed input bytes; see [`Simd::NARROW_SUMS`].
    Bytes,
    /// Signed bytes on both sides, into 32-bit sums. Inputs never hold -128.
    Signed,
    /// 16-bit values on both sides, through [`Simd::dot_pairs`].
    Pairs,
}

/// Sixteen or 32 codes of each row of a panel, and of each of a few tokens.
pub struct Run<'a, Codes, const TOKENS: usize> {
    pub is_signed: bool,
    /// Whether the codes come from a tile, and so went through [`Simd::arrange`].
    pub is_arranged: bool,
    /// Words of four codes.
    pub steps: usize,
    /// The weights' vector for a step.
    pub codes: Codes,
    pub inputs: [&'a [u8]; TOKENS],
}

impl<Codes, const TOKENS: usize> Run<'_, Codes, TOKENS> {
    /// A token's word for a step, in every lane.
    #[inline(always)]
    pub fn input<S: Simd>(&self, simd: S, token: usize, step: usize) -> S::Vector {
        simd.splat(u32::from_ne_bytes(*bytes_at(self.inputs[token], 4 * step)))
    }

    /// The run for an instruction set whose `dot(sums, codes, input)` takes one step.
    #[inline(always)]
    pub fn step_by_step<S: Simd>(
        &self,
        simd: S,
        sums: &mut [S::Vector; TOKENS],
        dot: impl Fn(S::Vector, S::Vector, S::Vector) -> S::Vector,
    ) where
        Codes: Fn(usize) -> S::Vector,
    {
        unroll!(if TOKENS >= 4 && S::NARROW_SUMS, step in 0..8, {
            if step < self.steps {
                let codes = (self.codes)(step);
                for token in 0..TOKENS {
                    sums[token] = dot(sums[token], codes, self.input(simd, token, step));
                }
            }
        });
    }
}
