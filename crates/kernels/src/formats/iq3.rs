//! Points of four magnitudes at eight levels.

use llama_rs_quant::Codebook;

use super::grid::{
    self, Grid, Signs, high_bytes, index_bytes, nibble_table, odd_nibble_scale, odd_scale, signed_codes,
};
use super::{Block, EightsOffset, EightsSixBits, Format, Loose};
use crate::simd::{Floats, Ints, Simd};

static XXS_POINTS: [u32; 256] = nibble_table(&Codebook::IQ3_XXS);
static S_POINTS: [u32; 512] = nibble_table(&Codebook::IQ3_S);

/// Scale. Words 0..16: indices. 16..24: for each part, four times seven signs, and the group scale.
/// All magnitudes are even, and the codes hold half of them.
pub struct Iq3Xxs;

impl Format for Iq3Xxs {
    type Shape = EightsSixBits;

    const WORDS: usize = 24;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);
    const OFFSET: u8 = 31;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale_times(0.5)
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        grid::codes::<S, Self>(block, part, quad)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        odd_scale(block.word(16 + group), 28, 4)
    }
}

impl Grid for Iq3Xxs {
    const TABLE: &'static [u32] = &XXS_POINTS;
    const CODES: Option<[u8; 16]> = signed_codes(&Codebook::IQ3_XXS, 2, Self::OFFSET);
    const INDEX_LINES: usize = 4;
    const SIGNS: Signs = Signs::Even([0, 7, 14, 21]);

    #[inline(always)]
    fn indices<S: Simd>(block: Block<S>, part: usize, line: usize) -> Ints<S> {
        index_bytes(block.word(2 * part + line / 2), line % 2)
    }

    #[inline(always)]
    fn signs<S: Simd>(block: Block<S>, part: usize) -> Ints<S> {
        block.word(16 + part)
    }
}

/// Scale. Words 0..16: low bytes of indices. 16..18: their ninth bits. 18..26: signs. 26: group scales.
pub struct Iq3S;

impl Format for Iq3S {
    type Shape = EightsOffset;

    const WORDS: usize = 27;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);
    const OFFSET: u8 = 15;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale()
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        grid::codes::<S, Self>(block, part, quad)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        odd_nibble_scale(block.word(26), group)
    }
}

impl Grid for Iq3S {
    const TABLE: &'static [u32] = &S_POINTS;
    const CODES: Option<[u8; 16]> = signed_codes(&Codebook::IQ3_S, 1, Self::OFFSET);
    const INDEX_LINES: usize = 4;
    const SIGNS: Signs = Signs::All;

    #[inline(always)]
    fn indices<S: Simd>(block: Block<S>, part: usize, line: usize) -> Ints<S> {
        let ninth_bits = high_bytes(block.word(16 + part / 4), part % 4 * 8 + line / 2 * 4 + line % 2, 1, 2);
        index_bytes(block.word(2 * part + line / 2), line % 2) | ninth_bits
    }

    #[inline(always)]
    fn signs<S: Simd>(block: Block<S>, part: usize) -> Ints<S> {
        block.word(18 + part)
    }
}
