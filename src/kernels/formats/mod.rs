//! How each weight type unpacks, written once for every instruction set.
//!
//! Kernels see sixteen rows at a time, a *panel*. A panel's block is the file's block of each row, cut into
//! 32-bit words and interleaved so that lane `r` of each vector belongs to row `r`. No bit changes, so a panel is
//! as large as its rows, and a format reads its fields just as it would from one block of the file.

mod codebook;
mod float;
mod k_quants;
mod legacy;

pub use codebook::{IQ4_VALUES, Iq4Nl, Iq4Xs};
pub use float::{Bf16, F16, F32, FloatFormat};
pub use k_quants::{Q2K, Q3K, Q4K, Q5K, Q6K};
pub use legacy::{Q4_0, Q4_1, Q5_0, Q5_1, Q8_0};

use super::simd::{Floats, Ints, LANES, Simd, bytes_at};

/// Evaluates `quantized` or `float` with `F` naming the format of a tensor type.
macro_rules! with_format {
    ($ty:expr, $F:ident => quantized: $quantized:expr, float: $float:expr, other: $other:expr) => {
        with_format!(@match $ty, $F, $other,
            ($quantized; Q4_0 Q4_0, Q4_1 Q4_1, Q5_0 Q5_0, Q5_1 Q5_1, Q8_0 Q8_0, IQ4_NL Iq4Nl, IQ4_XS Iq4Xs,
                Q2_K Q2K, Q3_K Q3K, Q4_K Q4K, Q5_K Q5K, Q6_K Q6K)
            ($float; F32 F32, F16 F16, BF16 Bf16))
    };
    (@match $ty:expr, $F:ident, $other:expr, $(($body:expr; $($variant:ident $format:ident),*))*) => {
        match $ty {
            $($($crate::quant::TensorType::$variant => {
                #[allow(dead_code)]
                type $F = $crate::kernels::formats::$format;
                $body
            })*)*
            _ => $other,
        }
    };
}
pub(super) use with_format;

/// A panel's blocks lie in this many separate areas: word `i` in number `i % WORD_PLANES`, the half in the last.
pub const PLANES: usize = WORD_PLANES + 1;
pub const WORD_PLANES: usize = 4;

/// Where the fields of one row's block lie in the file.
#[derive(Clone, Copy, Debug)]
pub struct BlockLayout {
    /// Weights in a block.
    pub len: usize,
    pub words: usize,
    /// A 16-bit scale that no word has room for.
    pub half: Option<Half>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Half {
    BeforeWords,
    AfterWords,
}

impl BlockLayout {
    pub const fn bytes(self) -> usize {
        4 * self.words + if self.half.is_some() { 2 } else { 0 }
    }

    pub const fn panel_bytes(self) -> usize {
        LANES * self.bytes()
    }

    #[inline(always)]
    pub const fn plane_bytes(self, plane: usize) -> usize {
        match (plane, self.half) {
            (WORD_PLANES, Some(_)) => 32,
            (WORD_PLANES, None) => 0,
            _ => 64 * (self.words - plane).div_ceil(WORD_PLANES),
        }
    }

    /// Where the words and the half start in the file's block.
    pub const fn starts(self) -> (usize, usize) {
        if matches!(self.half, Some(Half::BeforeWords)) { (2, 0) } else { (0, 4 * self.words) }
    }
}

/// One block of a panel.
#[derive(Clone, Copy)]
pub struct Block<'a, S> {
    pub simd: S,
    pub planes: [&'a [u8]; PLANES],
}

impl<S: Simd> Block<'_, S> {
    #[inline(always)]
    pub fn word(self, index: usize) -> Ints<S> {
        Ints(self.simd, self.simd.load(bytes_at(self.planes[index % WORD_PLANES], index / WORD_PLANES * 64)))
    }

    /// Asks for share `part` of `parts` of the bytes that lie a little ahead of this block in each plane.
    #[inline(always)]
    pub fn prefetch(self, part: usize, parts: usize) {
        const AHEAD: usize = 512;
        for plane in self.planes {
            let lines = plane.len().div_ceil(64);
            for line in part * lines / parts..(part + 1) * lines / parts {
                self.simd.prefetch_ahead::<AHEAD>(plane.as_ptr().wrapping_add(64 * line));
            }
        }
    }

    /// The scales of a format whose only one is its half.
    #[inline(always)]
    fn half_scale(self) -> [Floats<S>; 2] {
        let scale = self.simd.load_f16(bytes_at(self.planes[WORD_PLANES], 0));
        [Floats(self.simd, scale), Floats::splat(self.simd, 0.0)]
    }
}

/// What the bytes from [`Format::codes`] stand for.
#[derive(Clone, Copy, PartialEq)]
pub enum Codes {
    /// Themselves.
    Unsigned,
    /// Themselves less [`Format::OFFSET`].
    Offset,
    /// Any signed byte.
    Signed,
}

/// The arithmetic that several formats have in common. Weight `i` of a block is
/// `scale * group_scale * code + min_scale * group_min`, where a block of one group has neither group factor.
pub trait Shape: 'static {
    const BLOCK: usize;
    const GROUP: usize;
    /// How many codes can be multiplied by bytes, and summed in two halves, without leaving 16 bits.
    const NARROW_RUN: usize = Self::GROUP;
    const CODES: Codes;
    const MINS: bool = false;
}

macro_rules! shapes {
    ($($name:ident { $($constant:ident: $type:ty = $value:expr),* })*) => {$(
        pub struct $name;

        impl Shape for $name {
            $(const $constant: $type = $value;)*
        }
    )*};
}

shapes! {
    SmallOffset { BLOCK: usize = 32, GROUP: usize = 32, CODES: Codes = Codes::Offset }
    SmallMins { BLOCK: usize = 32, GROUP: usize = 32, CODES: Codes = Codes::Offset, MINS: bool = true }
    SmallSigned { BLOCK: usize = 32, GROUP: usize = 32, CODES: Codes = Codes::Signed }
    SixteensOffset { BLOCK: usize = 256, GROUP: usize = 16, CODES: Codes = Codes::Offset }
    SixteensMins { BLOCK: usize = 256, GROUP: usize = 16, CODES: Codes = Codes::Unsigned, MINS: bool = true }
    EightsSigned { BLOCK: usize = 256, GROUP: usize = 32, CODES: Codes = Codes::Signed }
    EightsMins { BLOCK: usize = 256, GROUP: usize = 32, CODES: Codes = Codes::Unsigned, MINS: bool = true }
    EightsWideMins {
        BLOCK: usize = 256, GROUP: usize = 32, NARROW_RUN: usize = 16, CODES: Codes = Codes::Unsigned, MINS: bool = true
    }
}

/// A quantized type.
pub trait Format: 'static {
    type Shape: Shape;

    const WORDS: usize;
    const HALF: Option<Half> = None;
    const OFFSET: u8 = 0;
    const LAYOUT: BlockLayout = BlockLayout { len: Self::Shape::BLOCK, words: Self::WORDS, half: Self::HALF };

    /// `scale` and `min_scale`.
    fn scales<S: Simd>(block: Block<S>) -> [Floats<S>; 2];

    /// The four codes from `32 * part + 4 * quad` on.
    fn codes<S: Simd>(block: Block<S>, part: usize, quad: usize) -> Ints<S>;

    /// A word, and which of its signed bytes is the scale of `group`.
    #[inline(always)]
    fn group_scale<S: Simd>(block: Block<S>, _group: usize) -> (Ints<S>, usize) {
        (Ints::splat(block.simd, 1), 0)
    }

    /// The minimums of groups `4 * quad..4 * quad + 4`, a byte each.
    #[inline(always)]
    fn group_mins<S: Simd>(block: Block<S>, _quad: usize) -> Ints<S> {
        Ints::splat(block.simd, 0x0101_0101)
    }
}

/// Codes from sixteen bytes at word `first`: their low nibbles, then their high ones.
#[inline(always)]
fn nibbles<S: Simd>(block: Block<S>, first: usize, quad: usize) -> Ints<S> {
    block.word(first + quad % 4).byte_field(quad / 4 * 4, 4)
}
