//! Four-bit floats. Their codes are twice their values, which makes them integers.

use llama_rs_quant::FP4_VALUES;

use super::float::{E4M3_AS_F16, e4m3_magnitudes};
use super::{Block, Format, Loose, SmallOffset, TinyOffset, WORD_PLANES, nibbles};
use crate::simd::{Floats, Ints, Simd, bytes_at};

const OFFSET: u8 = 12;
pub const FP4_CODES: [u8; 16] = {
    let mut codes = [0; 16];
    let mut nibble = 0;
    while nibble < 16 {
        codes[nibble] = OFFSET.wrapping_add_signed(FP4_VALUES[nibble]);
        nibble += 1;
    }
    codes
};

/// The exponent of the scale; 16 bytes of nibbles.
pub struct Mxfp4;

impl Format for Mxfp4 {
    type Shape = SmallOffset;

    const WORDS: usize = 4;
    const LOOSE: Option<Loose> = Some(Loose::ByteBefore);
    const OFFSET: u8 = OFFSET;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        // The least exponent marks blocks of zeros. It gives 0 here, not 2^-128, which some CPUs are slow to multiply.
        let exponents = Ints(block.simd, block.simd.load_u8(bytes_at(block.planes[WORD_PLANES], 0)));
        [(exponents << 23).as_floats() * 0.5, Floats::splat(block.simd, 0.0)]
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _part: usize, quad: usize) -> Ints<S> {
        nibbles(block, 0, quad).lookup(&FP4_CODES)
    }
}

/// Word 0: four scales, as unsigned eight-bit floats. Then two words of nibbles for each.
pub struct Nvfp4;

impl Format for Nvfp4 {
    type Shape = TinyOffset;

    const WORDS: usize = 9;
    const PIECES: usize = 4;
    const OFFSET: u8 = OFFSET;

    #[inline(always)]
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2] {
        let magnitudes = e4m3_magnitudes(block.word(0) >> (8 * (block.piece as u32 % 2)));
        // NaN counts as zero, as in llama.cpp. Only it carries into bit 14.
        let is_nan = (magnitudes + 0x0080_0080) & 0x4000_4000;
        let scale = (magnitudes ^ ((is_nan >> 7) * 0x7f)).f16_pairs()[block.piece / 2];
        [scale * (0.5 * E4M3_AS_F16), Floats::splat(block.simd, 0.0)]
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _part: usize, quad: usize) -> Ints<S> {
        block.word(1 + 2 * block.piece + quad % 2).byte_field(quad / 2 * 4, 4).lookup(&FP4_CODES)
    }
}
