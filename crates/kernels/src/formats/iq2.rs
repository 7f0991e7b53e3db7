//! Points of eight magnitudes, each 8, 25 or 43.

use llama_rs_quant::Codebook;

use super::grid::{
    self, Grid, Signs, high_bytes, index_bytes, nibble_table, odd_nibble_scale, odd_scale, signed_codes,
};
use super::{Block, EightsWideOffset, Format, Loose, SixteensWideOffset};
use crate::simd::{Floats, Ints, Simd};

static XXS_POINTS: [u32; 256] = nibble_table(&Codebook::IQ2_XXS);
static XS_POINTS: [u32; 512] = nibble_table(&Codebook::IQ2_XS);
static S_POINTS: [u32; 1024] = nibble_table(&Codebook::IQ2_S);

/// Scale. Two words for each part: four indices; then four times seven signs, and the group scale.
pub struct Iq2Xxs;

impl Format for Iq2Xxs {
    type Shape = EightsWideOffset;

    const WORDS: usize = 16;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);
    const OFFSET: u8 = 43;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale_times(0.125)
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        grid::codes::<S, Self>(block, part, quad)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        odd_scale(block.word(2 * group + 1), 28, 4)
    }
}

impl Grid for Iq2Xxs {
    const TABLE: &'static [u32] = &XXS_POINTS;
    const CODES: Option<[u8; 16]> = signed_codes(&Codebook::IQ2_XXS, 1, Self::OFFSET);
    const SIGNS: Signs = Signs::Even([0, 7, 14, 21]);

    #[inline(always)]
    fn indices<S: Simd>(block: Block<S>, part: usize, line: usize) -> Ints<S> {
        index_bytes(block.word(2 * part), line)
    }

    #[inline(always)]
    fn signs<S: Simd>(block: Block<S>, part: usize) -> Ints<S> {
        block.word(2 * part + 1)
    }
}

/// Scale. Words 0..16: a half for each point, with nine bits of index and seven signs. 16..18: group scales.
pub struct Iq2Xs;

impl Format for Iq2Xs {
    type Shape = SixteensWideOffset;

    const WORDS: usize = 18;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);
    const OFFSET: u8 = 43;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale_times(0.125)
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        grid::codes::<S, Self>(block, part, quad)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        odd_nibble_scale(block.word(16 + group / 8), group % 8)
    }
}

impl Grid for Iq2Xs {
    const TABLE: &'static [u32] = &XS_POINTS;
    const CODES: Option<[u8; 16]> = signed_codes(&Codebook::IQ2_XS, 1, Self::OFFSET);
    const POINTS: [[usize; 2]; 2] = [[0, 1], [2, 3]];
    const SIGNS: Signs = Signs::Even([0, 16, 9, 25]);

    #[inline(always)]
    fn indices<S: Simd>(block: Block<S>, part: usize, line: usize) -> Ints<S> {
        block.word(2 * part + line)
    }

    #[inline(always)]
    fn signs<S: Simd>(block: Block<S>, part: usize) -> Ints<S> {
        ((block.word(2 * part) >> 9) & 0x007f_007f) | (block.word(2 * part + 1) & 0xfe00_fe00)
    }
}

/// Scale. Words 0..8: low bytes of indices. 8..16: signs. 16..18: two more bits of each index. 18..20: group scales.
pub struct Iq2S;

impl Format for Iq2S {
    type Shape = SixteensWideOffset;

    const WORDS: usize = 20;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);
    const OFFSET: u8 = 43;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale_times(0.125)
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        grid::codes::<S, Self>(block, part, quad)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        odd_nibble_scale(block.word(18 + group / 8), group % 8)
    }
}

impl Grid for Iq2S {
    const TABLE: &'static [u32] = &S_POINTS;
    const CODES: Option<[u8; 16]> = signed_codes(&Codebook::IQ2_S, 1, Self::OFFSET);
    const SIGNS: Signs = Signs::All;

    #[inline(always)]
    fn indices<S: Simd>(block: Block<S>, part: usize, line: usize) -> Ints<S> {
        index_bytes(block.word(part), line)
            | high_bytes(block.word(16 + part / 4), part % 4 * 8 + 2 * line, 2, 4)
    }

    #[inline(always)]
    fn signs<S: Simd>(block: Block<S>, part: usize) -> Ints<S> {
        block.word(8 + part)
    }
}
