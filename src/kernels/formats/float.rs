//! Unquantized weights. They have no blocks of their own, so eight in a row count as one.

use super::{Block, BlockLayout};
use crate::kernels::simd::{Floats, Simd};

pub trait FloatFormat: 'static {
    const LAYOUT: BlockLayout;

    /// Weights `2 * index` and `2 * index + 1` of a block.
    fn pair<S: Simd>(block: Block<S>, index: usize) -> [Floats<S>; 2];
}

pub struct F32;

impl FloatFormat for F32 {
    const LAYOUT: BlockLayout = BlockLayout { len: 8, words: 8, half: None };

    #[inline(always)]
    fn pair<S: Simd>(block: Block<S>, index: usize) -> [Floats<S>; 2] {
        [block.word(2 * index).as_floats(), block.word(2 * index + 1).as_floats()]
    }
}

pub struct F16;

impl FloatFormat for F16 {
    const LAYOUT: BlockLayout = BlockLayout { len: 8, words: 4, half: None };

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
