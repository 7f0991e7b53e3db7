//! Formats whose codes are points of a codebook, and what the IQ1, IQ2 and IQ3 types have in common.
//!
//! Points are looked up lane by lane, which is most of their cost. So one look-up brings a whole point, a nibble for
//! each weight: its level, to which bit 3 adds the sign. Sixteen bytes then say which code each nibble stands for.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use llama_rs_quant::Codebook;

use super::{Block, Format};
use crate::simd::{Ints, Line, Simd, unroll};

/// `matmul::gathered` multiplies these without [`Format::codes`], which is only quick enough for single rows.
pub trait Grid: Format {
    /// A word for each index, from [`nibble_table`]. Its length is a power of two.
    const TABLE: &'static [u32];
    /// The code for each nibble, unless that is the nibble itself.
    const CODES: Option<[u8; 16]>;
    /// Lines of indices in a part: 2 for points of eight weights, 4 for points of four.
    const INDEX_LINES: usize = 2;
    /// Of four points in a row, the two whose indices each of their two lines holds.
    const POINTS: [[usize; 2]; 2] = [[0, 2], [1, 3]];
    const SIGNS: Signs;

    /// Two indices, in the halves of each lane. Bits that are too high for an index are ignored.
    fn indices<S: Simd>(block: Block<S>, part: usize, line: usize) -> Ints<S>;

    #[inline(always)]
    fn signs<S: Simd>(block: Block<S>, _part: usize) -> Ints<S> {
        Ints::splat(block.simd, 0)
    }
}

/// How [`Grid::signs`] holds the signs of a part.
#[derive(Clone, Copy, PartialEq)]
pub enum Signs {
    None,
    /// A bit for each weight.
    All,
    /// Seven bits for each eight weights, from these bits on. The eighth sign makes the negative ones even in number.
    Even([u32; 4]),
}

/// Byte `i` of a word has the level of its point's weight `i` in the low nibble, and of weight `i + 4` in the high one.
pub const fn nibble_table<const N: usize>(codebook: &Codebook) -> [u32; N] {
    let mut table = [0; N];
    let mut at = 0;
    while at < N * codebook.width {
        let (index, place) = (at / codebook.width, at % codebook.width);
        let level = codebook.level(index % codebook.points(), place) as u32;
        table[index] |= level << (place % 4 * 8 + place / 4 * 4);
        at += 1;
    }
    table
}

/// The codes for a codebook of magnitudes: each over `divisor`, with its sign, plus `offset`.
pub const fn signed_codes(codebook: &Codebook, divisor: u8, offset: u8) -> Option<[u8; 16]> {
    let mut codes = [0; 16];
    let mut level = 0;
    while level < codebook.values.len() {
        let magnitude = codebook.values[level] as u8 / divisor;
        (codes[level], codes[8 + level]) = (offset + magnitude, offset - magnitude);
        level += 1;
    }
    Some(codes)
}

/// Bytes 0 and 2 of a word (`line` 0) or bytes 1 and 3, as 16-bit halves.
#[inline(always)]
pub fn index_bytes<S: Simd>(word: Ints<S>, line: usize) -> Ints<S> {
    (word >> (8 * line as u32)) & 0x00ff_00ff
}

/// Two fields of `width` bits, at `from` and `gap` bits further up, as the high bytes of two 16-bit halves.
#[inline(always)]
pub fn high_bytes<S: Simd>(word: Ints<S>, from: usize, width: u32, gap: u32) -> Ints<S> {
    let field = (1 << width) - 1;
    let both = (word >> from as u32) & (field | (field << gap));
    ((both << 8) | (both << (24 - gap))) & (field * 0x0100_0100)
}

/// The group scale `2 * field + 1`, for a field of `width` bits at `from`.
#[inline(always)]
pub fn odd_scale<S: Simd>(word: Ints<S>, from: usize, width: u32) -> (Ints<S>, usize) {
    ((((word >> from as u32) & ((1 << width) - 1)) << 1) | 1, 0)
}

/// The same for a nibble of `word`, which works out four groups' scales at once.
#[inline(always)]
pub fn odd_nibble_scale<S: Simd>(word: Ints<S>, nibble: usize) -> (Ints<S>, usize) {
    (word.byte_field_at(nibble % 2 * 4, 4, 1) | 0x0101_0101, nibble / 2)
}

/// A part's indices, in memory where scalar loads can reach them, and its signs.
pub struct GridPart<G> {
    /// The first [`Grid::INDEX_LINES`] are written, and each of their halves is an index of [`Grid::TABLE`].
    indices: [MaybeUninit<Line>; 4],
    /// Written unless there are no signs.
    signs: MaybeUninit<Line>,
    format: PhantomData<G>,
}

impl<G: Grid> GridPart<G> {
    /// Works in place, since a move would copy the unwritten lines too.
    #[inline(always)]
    pub fn write<'a, S: Simd>(place: &'a mut MaybeUninit<Self>, block: Block<S>, part: usize) -> &'a Self {
        // SAFETY: no field needs to be initialized.
        let this = unsafe { place.assume_init_mut() };
        const { assert!(G::TABLE.len().is_power_of_two() && G::TABLE.len() <= 1 << 16) };
        let valid = (G::TABLE.len() as u32 - 1) * 0x0001_0001;
        unroll!(if S::UNROLLED, line in 0..G::INDEX_LINES, {
            this.indices[line].write((G::indices(block, part, line) & valid).to_line());
        });
        if const { !matches!(G::SIGNS, Signs::None) } {
            this.signs.write(G::signs(block, part).to_line());
        }
        this
    }

    /// A word for each eight weights.
    #[inline(always)]
    pub fn nibbles<S: Simd>(&self, simd: S) -> [Ints<S>; 4] {
        let mut points = [Ints::splat(simd, 0); 8];
        unroll!(if S::UNROLLED, line in 0..G::INDEX_LINES, {
            // SAFETY: see the field.
            let entries = unsafe { simd.gather(G::TABLE, self.indices[line].assume_init_ref()) };
            for half in 0..2 {
                points[line / 2 * 4 + G::POINTS[line % 2][half]].1 = entries[half];
            }
        });
        let mut nibbles = [Ints::splat(simd, 0); 4];
        unroll!(if S::UNROLLED, eight in 0..4, {
            let levels = match G::INDEX_LINES {
                2 => points[eight],
                _ => points[2 * eight] | (points[2 * eight + 1] << 4),
            };
            nibbles[eight] = levels | self.sign_bits(simd, eight);
        });
        nibbles
    }

    #[inline(always)]
    fn sign_bits<S: Simd>(&self, simd: S, eight: usize) -> Ints<S> {
        if const { matches!(G::SIGNS, Signs::None) } {
            return Ints::splat(simd, 0);
        }
        // SAFETY: see the field.
        let signs = Ints::load(simd, unsafe { self.signs.assume_init_ref() });
        if let Signs::Even(starts) = G::SIGNS {
            let seven = seven_signs(signs >> starts[eight]);
            // The product adds them all up at the top.
            return seven | ((seven * 0x1111_1110) & 0x8000_0000);
        }
        seven_signs(signs >> (8 * eight as u32)) | ((signs << (24 - 8 * eight as u32)) & 0x8000_0000)
    }
}

/// Moves the lowest seven bits to bit 3 of their weights' nibbles.
#[inline(always)]
fn seven_signs<S: Simd>(bits: Ints<S>) -> Ints<S> {
    ((bits & 0x7f) * 0x0102_0408) & 0x0888_8888
}

/// Four codes from the nibbles of eight weights: the first four for an even `quad`.
#[inline(always)]
pub fn codes_of<S: Simd, G: Grid>(nibbles: Ints<S>, quad: usize) -> Ints<S> {
    let nibbles = nibbles.byte_field(quad % 2 * 4, 4);
    match &G::CODES {
        Some(codes) => nibbles.lookup(codes),
        None => nibbles,
    }
}

/// [`Format::codes`] for any of these formats.
#[inline(always)]
pub fn codes<S: Simd, G: Grid>(block: Block<S>, part: usize, quad: usize) -> Ints<S> {
    let nibbles = GridPart::<G>::write(&mut MaybeUninit::uninit(), block, part).nibbles(block.simd)[quad / 2];
    codes_of::<S, G>(nibbles, quad)
}
