//! Points of eight weights at -1, 0 or 1, all shifted an eighth up or down.

use llama_rs_quant::Codebook;

use super::grid::{self, Grid, Signs, high_bytes, index_bytes, nibble_table, odd_scale};
use super::{Block, EightsMins, Format, Loose, SixteensOffset};
use crate::simd::{Floats, Ints, Simd};

static POINTS: [u32; 2048] = nibble_table(&Codebook::IQ1);
/// The same twice, the second time with the bits that [`Iq1M`] reads as a shift down.
static SHIFTED_POINTS: [u32; 4096] = {
    let mut table = nibble_table(&Codebook::IQ1);
    let mut index = 2048;
    while index < 4096 {
        table[index] |= 0x8888_8888;
        index += 1;
    }
    table
};

/// Scale. Words 0..8: low bytes of indices. 8..12: a half for each part, with three more bits of each index, three of
/// group scale, and the shift's sign. The codes are the levels; the minimum takes 7 or 9 eighths off them.
pub struct Iq1S;

impl Format for Iq1S {
    type Shape = EightsMins;

    const WORDS: usize = 12;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        let [scale, _] = block.half_scale();
        [scale, scale * -0.125]
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        grid::codes::<S, Self>(block, part, quad)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        (top_nibbles(block, group / 4).byte_field_at(0, 3, 1) | 0x0101_0101, group % 4)
    }

    #[inline(always)]
    fn group_mins<S: Simd>(block: Block<S>, quad: usize) -> Ints<S> {
        const MINS: [u8; 16] = [7, 21, 35, 49, 63, 77, 91, 105, 9, 27, 45, 63, 81, 99, 117, 135];
        top_nibbles(block, quad).lookup(&MINS)
    }
}

/// The group scales and signs of four parts of [`Iq1S`], a byte each.
#[inline(always)]
fn top_nibbles<S: Simd>(block: Block<S>, quad: usize) -> Ints<S> {
    let (first, second) = (block.word(8 + 2 * quad), block.word(9 + 2 * quad));
    let low = ((first >> 12) & 0x0f) | ((first >> 20) & 0x0f00);
    low | ((second << 4) & 0x000f_0000) | ((second >> 4) & 0x0f00_0000)
}

impl Grid for Iq1S {
    const TABLE: &'static [u32] = &POINTS;
    const CODES: Option<[u8; 16]> = None;
    const SIGNS: Signs = Signs::None;

    #[inline(always)]
    fn indices<S: Simd>(block: Block<S>, part: usize, line: usize) -> Ints<S> {
        index_bytes(block.word(part), line)
            | high_bytes(block.word(8 + part / 2), part % 2 * 16 + 3 * line, 3, 6)
    }
}

/// Words 0..8: low bytes of indices. 8..12: a nibble for each index, with three more bits and the shift's sign.
/// 12..14: four halves, each with four group scales and a nibble of the scale. The codes count eighths.
pub struct Iq1M;

impl Format for Iq1M {
    type Shape = SixteensOffset;

    const WORDS: usize = 14;
    const OFFSET: u8 = 9;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        let (first, second) = (block.word(12), block.word(13));
        let low = ((first >> 12) & 0x0f) | ((first >> 24) & 0xf0);
        let scale = (low | ((second >> 4) & 0x0f00) | ((second >> 16) & 0xf000)).f16_pairs()[0];
        [scale * 0.125, Floats::splat(block.simd, 0.0)]
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        grid::codes::<S, Self>(block, part, quad)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        odd_scale(block.word(12 + group / 8), group / 4 % 2 * 16 + group % 4 * 3, 3)
    }
}

impl Grid for Iq1M {
    const TABLE: &'static [u32] = &SHIFTED_POINTS;
    const CODES: Option<[u8; 16]> = Some([2, 10, 18, 0, 0, 0, 0, 0, 0, 8, 16, 0, 0, 0, 0, 0]);
    const SIGNS: Signs = Signs::None;

    #[inline(always)]
    fn indices<S: Simd>(block: Block<S>, part: usize, line: usize) -> Ints<S> {
        index_bytes(block.word(part), line)
            | high_bytes(block.word(8 + part / 2), part % 2 * 16 + 4 * line, 4, 8)
    }
}
