//! Blocks of 256 weights whose groups have small integer scales.

use super::{Block, EightsMins, EightsWideMins, Format, Loose, SixteensMins, SixteensOffset};
use crate::simd::{Floats, Ints, Simd};

/// Words 0..4: a scale and a minimum nibble for each group. 4..20: two-bit codes. 20: scales.
pub struct Q2K;

impl Format for Q2K {
    type Shape = SixteensMins;

    const WORDS: usize = 21;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        scale_and_min(block.word(20))
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        two_bits(block, 4, part, quad, 0)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        (block.word(group / 4).byte_field(0, 4), group % 4)
    }

    #[inline(always)]
    fn group_mins<S: Simd>(block: Block<S>, quad: usize) -> Ints<S> {
        block.word(quad).byte_field(4, 4)
    }
}

/// Words 0..8: third bits. 8..24: two-bit codes. 24..27: six-bit group scales. Then the scale.
pub struct Q3K;

impl Format for Q3K {
    type Shape = SixteensOffset;

    const WORDS: usize = 27;
    const LOOSE: Option<Loose> = Some(Loose::HalfAfter);
    const OFFSET: u8 = 4;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale()
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        two_bits(block, 8, part, quad, 0) | block.word(quad).byte_field_at(part, 1, 2)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        let quad = group / 4;
        let low = block.word(24 + quad % 2).byte_field(quad / 2 * 4, 4);
        ((low | block.word(26).byte_field_at(2 * quad, 2, 4)).lower_bytes(32), group % 4)
    }
}

/// Word 0: scales. 1..4: six-bit group scales and minimums. 4..36: nibbles.
pub struct Q4K;

impl Format for Q4K {
    type Shape = EightsMins;

    const WORDS: usize = 36;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        scale_and_min(block.word(0))
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        paired_nibbles(block, 4, part, quad)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        (six_bits(block, 0, group / 4), group % 4)
    }

    #[inline(always)]
    fn group_mins<S: Simd>(block: Block<S>, quad: usize) -> Ints<S> {
        six_bits(block, 1, quad)
    }
}

/// As [`Q4K`], with the fifth bits in words 4..12 before the nibbles.
pub struct Q5K;

impl Format for Q5K {
    type Shape = EightsWideMins;

    const WORDS: usize = 44;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        Q4K::scales(block)
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        paired_nibbles(block, 12, part, quad) | block.word(4 + quad).byte_field_at(part, 1, 4)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        Q4K::group_scale(block, group)
    }

    #[inline(always)]
    fn group_mins<S: Simd>(block: Block<S>, quad: usize) -> Ints<S> {
        Q4K::group_mins(block, quad)
    }
}

/// Words 0..32: low nibbles. 32..48: the two high bits. 48..52: signed group scales. Then the scale.
pub struct Q6K;

impl Format for Q6K {
    type Shape = SixteensOffset;

    const WORDS: usize = 52;
    const LOOSE: Option<Loose> = Some(Loose::HalfAfter);
    const OFFSET: u8 = 32;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale()
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        let low = block.word(part / 4 * 16 + part % 2 * 8 + quad).byte_field(part % 4 / 2 * 4, 4);
        low | two_bits(block, 32, part, quad, 4)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        (block.word(48 + group / 4), group % 4)
    }
}

/// These formats subtract their minimum.
#[inline(always)]
fn scale_and_min<S: Simd>(word: Ints<S>) -> [Floats<S>; 2] {
    (word ^ 0x8000_0000).f16_pairs()
}

/// Each 32 bytes from word `first` on hold two bits of four parts. They go to bit `to` of the codes.
#[inline(always)]
pub(super) fn two_bits<S: Simd>(block: Block<S>, first: usize, part: usize, quad: usize, to: u32) -> Ints<S> {
    block.word(first + part / 4 * 8 + quad).byte_field_at(part % 4 * 2, 2, to)
}

/// Each 32 bytes from word `first` on hold the nibbles of two parts.
#[inline(always)]
fn paired_nibbles<S: Simd>(block: Block<S>, first: usize, part: usize, quad: usize) -> Ints<S> {
    block.word(first + part / 2 * 8 + quad).byte_field(part % 2 * 4, 4)
}

/// Four group scales (`field` 0) or minimums (`field` 1). The first four have a word to themselves. The other
/// four have their nibbles in word 3 and their top bits in what the first four leave over.
#[inline(always)]
fn six_bits<S: Simd>(block: Block<S>, field: usize, quad: usize) -> Ints<S> {
    let own = block.word(1 + field);
    if quad == 0 {
        own.byte_field(0, 6)
    } else {
        block.word(3).byte_field(4 * field, 4) | own.byte_field_at(6, 2, 4)
    }
}
