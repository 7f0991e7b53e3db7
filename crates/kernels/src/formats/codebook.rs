//! Nibbles that index a table of unevenly spaced values.

use super::{Block, EightsSigned, Format, Loose, SmallSigned, nibbles};
use crate::simd::{Floats, Ints, Simd};

pub const IQ4_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const TABLE: [u8; 16] = zerocopy::transmute!(IQ4_VALUES);

/// Scale; 16 bytes of nibbles.
pub struct Iq4Nl;

impl Format for Iq4Nl {
    type Shape = SmallSigned;

    const WORDS: usize = 4;
    const LOOSE: Option<Loose> = Some(Loose::HalfBefore);

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        block.half_scale()
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _part: usize, quad: usize) -> Ints<S> {
        nibbles(block, 0, quad).lookup(&TABLE)
    }
}

/// Word 0: the scale, and two high bits of each group scale. 1: their nibbles. 2..34: the codes.
pub struct Iq4Xs;

impl Format for Iq4Xs {
    type Shape = EightsSigned;

    const WORDS: usize = 34;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        [block.word(0).f16_pairs()[0], Floats::splat(block.simd, 0.0)]
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
        nibbles(block, 2 + 4 * part, quad).lookup(&TABLE)
    }

    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, group: usize) -> (Ints<S>, usize) {
        // The even groups' four scales at once, or the odd groups'.
        let high = (block.word(0) >> (16 + group as u32 % 2 * 2)) & 0x3333;
        let high = (high | (high << 8)) & 0x0033_0033;
        let high = ((high << 4) | (high << 8)) & 0x3030_3030;
        ((block.word(1).byte_field(group % 2 * 4, 4) | high).lower_bytes(32), group / 2)
    }
}
