//! Unquantized weights. They have no blocks of their own, so eight in a row count as one, or as a piece of one.

use super::{Block, BlockLayout};
use crate::simd::{Floats, Ints, Simd};

pub trait FloatFormat: 'static {
    const LAYOUT: BlockLayout;

    /// Weights `2 * index` and `2 * index + 1` of the block's piece.
    fn pair<S: Simd>(block: Block<S>, index: usize) -> [Floats<S>; 2];
}

pub struct F32;

impl FloatFormat for F32 {
    const LAYOUT: BlockLayout = BlockLayout { len: 8, words: 8, loose: None };

    #[inline(always)]
    fn pair<S: Simd>(block: Block<S>, index: usize) -> [Floats<S>; 2] {
        [block.word(2 * index).as_floats(), block.word(2 * index + 1).as_floats()]
    }
}

pub struct F16;

impl FloatFormat for F16 {
    const LAYOUT: BlockLayout = BlockLayout { len: 8, words: 4, loose: None };

    #[inline(always)]
    fn pair<S: Simd>(block: Block<S>, index: usize) -> [Floats<S>; 2] {
        block.word(index).f16_pairs()
    }
}

pub struct Bf16;

impl FloatFormat for Bf16 {
    const LAYOUT: BlockLayout = F16::LAYOUT;

    #[inline(always)]
    fn pair<S: Simd>(block: Block<S>, index: usize) -> [Floats<S>; 2] {
        let word = block.word(index);
        [(word << 16).as_floats(), (word & 0xffff_0000).as_floats()]
    }
}

pub struct F8E4M3;

impl FloatFormat for F8E4M3 {
    const LAYOUT: BlockLayout = BlockLayout { len: 16, words: 4, loose: None };

    #[inline(always)]
    fn pair<S: Simd>(block: Block<S>, index: usize) -> [Floats<S>; 2] {
        let word = block.word(2 * block.piece + index / 2);
        [e4m3_pair(word)[index % 2] * E4M3_AS_F16, e4m3_pair(word >> 8)[index % 2] * E4M3_AS_F16]
    }
}

/// How much larger an eight-bit float is than the 16-bit one with the same exponent and fraction.
pub(super) const E4M3_AS_F16: f32 = 256.0;

/// The exponents and fractions of bytes 0 and 2, as 16-bit floats. Subnormal values stay right that way.
#[inline(always)]
pub(super) fn e4m3_magnitudes<S: Simd>(word: Ints<S>) -> Ints<S> {
    (word << 7) & 0x3f80_3f80
}

/// Bytes 0 and 2, over [`E4M3_AS_F16`].
#[inline(always)]
fn e4m3_pair<S: Simd>(word: Ints<S>) -> [Floats<S>; 2] {
    let magnitudes = e4m3_magnitudes(word);
    // Only NaN carries into the exponent's top bit, which makes it NaN here too.
    let nan_bits = (magnitudes + 0x0080_0080) & 0x4000_4000;
    (magnitudes | nan_bits | ((word << 8) & 0x8000_8000)).f16_pairs()
}
