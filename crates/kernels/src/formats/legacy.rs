//! Blocks of 32 weights with one scale.

use super::{Block, Format, Loose, SmallMins, SmallOffset, SmallSigned, nibbles};
use crate::simd::{Floats, Ints, Simd};

/// Scale; 16 bytes of nibbles.
pub struct Q4_0;

impl Format for Q4_0 {
    type Shape = SmallOffset;

    const WORDS: usize = 4;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);
    const OFFSET: u8 = 8;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale()
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _part: usize, quad: usize) -> Ints<S> {
        nibbles(block, 0, quad)
    }
}

/// Scale and minimum; 16 bytes of nibbles.
pub struct Q4_1;

impl Format for Q4_1 {
    type Shape = SmallMins;

    const WORDS: usize = 5;
    const OFFSET: u8 = 8;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        centred::<S, Self>(block)
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _part: usize, quad: usize) -> Ints<S> {
        nibbles(block, 1, quad)
    }
}

/// Scale; 32 fifth bits; 16 bytes of nibbles.
pub struct Q5_0;

impl Format for Q5_0 {
    type Shape = SmallOffset;

    const WORDS: usize = 5;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);
    const OFFSET: u8 = 16;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale()
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _part: usize, quad: usize) -> Ints<S> {
        nibbles(block, 1, quad) | fifth_bits(block.word(0), quad)
    }
}

/// Scale and minimum; 32 fifth bits; 16 bytes of nibbles.
pub struct Q5_1;

impl Format for Q5_1 {
    type Shape = SmallMins;

    const WORDS: usize = 6;
    const OFFSET: u8 = 16;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        centred::<S, Self>(block)
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _part: usize, quad: usize) -> Ints<S> {
        nibbles(block, 2, quad) | fifth_bits(block.word(1), quad)
    }
}

/// Scale; 32 signed bytes.
pub struct Q8_0;

impl Format for Q8_0 {
    type Shape = SmallSigned;

    const WORDS: usize = 8;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale()
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _part: usize, quad: usize) -> Ints<S> {
        block.word(quad)
    }
}

/// Codes count from the middle of their range, which keeps their sums small; the minimum makes up for it.
#[inline(always)]
fn centred<S: Simd, F: Format>(block: Block<S>) -> [Floats<S>; 2] {
    let [scale, min] = block.word(0).f16_pairs();
    [scale, scale * f32::from(F::OFFSET) + min]
}

/// Moves four neighbouring bits to bit 4 of four bytes.
#[inline(always)]
fn fifth_bits<S: Simd>(bits: Ints<S>, quad: usize) -> Ints<S> {
    (((bits >> (4 * quad as u32)) & 15) * 0x0204_0810) & 0x1010_1010
}
