//! Binary, ternary and two-bit weights with one scale for a long block.

use super::k_quants::two_bits;
use super::{Block, Format, Loose, SmallOffset, WholeOffset};
use crate::simd::{Floats, Ints, Simd};

/// Scale; 128 bits in order, for -1 or 1.
pub struct Q1_0;

impl Format for Q1_0 {
    type Shape = SmallOffset;

    const WORDS: usize = 4;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);
    const PIECES: usize = 4;
    const OFFSET: u8 = 1;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale()
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _part: usize, quad: usize) -> Ints<S> {
        (((block.word(block.piece) >> (4 * quad as u32)) & 15) * 0x0040_8102) & 0x0202_0202
    }
}

/// Scale; 64 pairs of bits in order, for -1 to 2.
pub struct Q2_0;

impl Format for Q2_0 {
    type Shape = SmallOffset;

    const WORDS: usize = 4;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);
    const PIECES: usize = 2;
    const OFFSET: u8 = 1;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale()
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _part: usize, quad: usize) -> Ints<S> {
        // A word is a square of four by four codes, and bytes need its columns.
        let word = block.word(2 * block.piece + quad / 4);
        swap_bits(swap_bits(word, 0x00cc_00cc, 6), 0x0000_f0f0, 12).byte_field(quad % 4 * 2, 2)
    }
}

/// Each byte is a fraction in base three. Words 0..8 have five digits, for five parts. Words 8..12 have five, for
/// half a part each. Word 12 has four, for the last half part. Then the scale.
pub struct Tq1_0;

impl Format for Tq1_0 {
    type Shape = WholeOffset;

    const WORDS: usize = 13;
    const LOOSE: Option<Loose> = Some(Loose::HalfAfter);
    const OFFSET: u8 = 1;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale()
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        let (word, digit) = match 8 * part + quad {
            step @ ..40 => (step % 8, step / 8),
            step @ ..60 => (8 + step % 4, (step - 40) / 4),
            step => (12, step - 60),
        };
        Ints(block.simd, block.simd.ternary_digits(block.word(word).1, [1, 3, 9, 27, 81][digit]))
    }
}

/// Each 32 bytes hold two bits of four parts. Then the scale.
pub struct Tq2_0;

impl Format for Tq2_0 {
    type Shape = WholeOffset;

    const WORDS: usize = 16;
    const LOOSE: Option<Loose> = Some(Loose::HalfAfter);
    const OFFSET: u8 = 1;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale()
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        two_bits(block, 0, part, quad, 0)
    }
}

/// Exchanges the bits of `mask` with those that lie `distance` above them.
#[inline(always)]
fn swap_bits<S: Simd>(word: Ints<S>, mask: u32, distance: u32) -> Ints<S> {
    let differing = (word ^ (word >> distance)) & mask;
    word ^ differing ^ (differing << distance)
}
