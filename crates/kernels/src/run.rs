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

/// Eight, sixteen or 32 codes of each row of a panel, and of each of a few tokens.
pub trait Run<S: Simd, const TOKENS: usize> {
    /// Whether the method is [`Method::Signed`]. Otherwise it is [`Method::Bytes`].
    const SIGNED: bool;
    /// Whether the codes come from a tile, and so went through [`Simd::arrange`].
    const ARRANGED: bool;
    /// Words of four codes.
    const STEPS: usize;

    fn simd(&self) -> S;

    /// The weights' vector for a step.
    fn codes(&self, step: usize) -> S::Vector;

    /// A token's codes.
    fn inputs(&self, token: usize) -> &[u8];

    /// A token's word for a step, in every lane.
    #[inline(always)]
    fn input(&self, token: usize, step: usize) -> S::Vector {
        self.simd().splat(u32::from_ne_bytes(*bytes_at(self.inputs(token), 4 * step)))
    }

    /// The run for an instruction set whose `dot(sums, codes, input)` takes one step.
    #[inline(always)]
    fn step_by_step(
        &self,
        sums: &mut [S::Vector; TOKENS],
        dot: impl Fn(S::Vector, S::Vector, S::Vector) -> S::Vector,
    ) {
        unroll!(if S::UNROLLED && (TOKENS >= 4 || !Self::ARRANGED), step in 0..Self::STEPS, {
            let codes = self.codes(step);
            for token in 0..TOKENS {
                sums[token] = dot(sums[token], codes, self.input(token, step));
            }
        });
    }
}
