//! Tiles on SpacemiT's matrix unit: one panel times `SIDE` tokens.
//!
//! The unit multiplies the codes as they are, so nothing is lost. Its sums come as squares of tokens by rows, and
//! every scale is repeated here to fill such a square, which takes less time than shuffling registers.

use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::Range;

use zerocopy::{FromBytes, IntoBytes, KnownLayout, transmute, transmute_mut, transmute_ref};

use super::inputs::TokenRows;
use super::source::RvvFormat;
use super::tiles::{RvvTile, SLAB_BYTES, TILE_COLUMNS, TOKENS_AT_ONCE, TileJob, UnitPlan};
use crate::formats::Format;
use crate::matmul::Blocks;
use crate::riscv::Rvv;
use crate::{LANES, Line};

const TOKEN_BYTES: usize = 2 * SLAB_BYTES;
const SCALE_BYTES: usize = 16 << 10;

/// The two streams of `asm/vmadot.s` that are not a tile's codes.
#[repr(C)]
#[derive(FromBytes, IntoBytes, KnownLayout)]
pub struct Squares {
    /// A slab's inputs, as `[SIDE tokens][block]`.
    tokens: [Line; TOKEN_BYTES / size_of::<Line>()],
    /// A tile's scales and groups.
    scales: [Line; SCALE_BYTES / size_of::<Line>()],
}

/// What is left of a stream that is being written.
struct SquareStream<'a, const SIDE: usize>(&'a mut [u64]);

impl<'a, const SIDE: usize> SquareStream<'a, SIDE> {
    /// `count` times `SIDE` rows of `words` each.
    #[inline(always)]
    fn rows(&mut self, count: usize, words: usize) -> impl Iterator<Item = &'a mut [u64]> + use<'a, SIDE> {
        self.0.split_off_mut(..count * SIDE * words).expect("room in the stream").chunks_exact_mut(words)
    }

    /// A square with one value for each token, of which a word holds `per_word` copies.
    #[inline(always)]
    fn by_token(&mut self, words: [u64; SIDE], per_word: usize) {
        self.rows(1, SIDE / per_word).zip(words).for_each(|(row, word)| row.fill(word));
    }

    /// A panel's squares with one value for each row.
    #[inline(always)]
    fn by_row<const WORDS: usize>(&mut self, values: &[u64; WORDS]) {
        for square in values.chunks_exact(WORDS * SIDE / LANES) {
            self.rows(1, square.len()).for_each(|row| row.copy_from_slice(square));
        }
    }
}

pub struct Vmadot<S, const SIDE: usize, const LONG: bool>(PhantomData<S>);

impl<S: RvvFormat, const SIDE: usize, const LONG: bool> Vmadot<S, SIDE, LONG> {
    const GROUPS: usize = S::ARITHMETIC.groups();
    const MINS: bool = S::ARITHMETIC.mins;
    /// What one block takes in each stream, for one token and for a panel.
    const INPUT_BYTES: usize = S::ARITHMETIC.block
        + SIDE * (4 + Self::MINS as usize * if Self::GROUPS > 0 { 2 * Self::GROUPS } else { 4 });
    const SCALE_BYTES: usize =
        LANES * SIDE * (4 + 4 * Self::GROUPS + Self::MINS as usize * (4 + 2 * Self::GROUPS));
    /// With groups the sums go through memory after each block, so a longer tile would only fill the cache.
    const COLUMNS: usize = if Self::GROUPS > 0 { S::ARITHMETIC.block } else { TILE_COLUMNS };

    pub const PLAN: UnitPlan = {
        let blocks = Self::COLUMNS / S::ARITHMETIC.block;
        assert!(blocks * Self::SCALE_BYTES <= SCALE_BYTES);
        assert!(blocks * Self::INPUT_BYTES * TOKENS_AT_ONCE <= TOKEN_BYTES);
        UnitPlan {
            layout: S::Format::LAYOUT,
            pieces: S::Format::PIECES,
            panels: 1,
            columns: Self::COLUMNS,
            tokens: SIDE,
            input_bytes: Self::INPUT_BYTES,
            gather: Self::gather,
            unpack: Self::unpack,
            multiply: Self::multiply,
            read: read::<SIDE>,
        }
    };

    fn gather(squares: &mut Squares, rows: TokenRows, blocks: Range<usize>) {
        let mut stream = SquareStream::<SIDE>(transmute_mut!(&mut squares.tokens[..]));
        let (words, trailer, step_words) =
            (S::MANY_TOKENS.bytes() / 8, S::MANY_TOKENS.trailer() / 8, SIDE / 4);
        for first in (0..rows.tokens.len()).step_by(SIDE) {
            let rows: [&[u64]; SIDE] = from_fn(|token| rows.row(first + token));
            for block in blocks.clone() {
                let inputs: [&[u64]; SIDE] = from_fn(|token| &rows[token][block * words..][..words]);
                for step in (0..trailer).step_by(step_words) {
                    for (row, input) in stream.rows(1, step_words).zip(&inputs) {
                        row.copy_from_slice(&input[step..][..step_words]);
                    }
                }
                let scale = |which: usize| from_fn(|token| repeated(inputs[token][trailer], 32, which));
                stream.by_token(scale(0), 2);
                if Self::MINS && Self::GROUPS == 0 {
                    stream.by_token(scale(1), 2);
                }
                for group in 0..usize::from(Self::MINS) * Self::GROUPS {
                    stream.by_token(
                        from_fn(|token| repeated(inputs[token][trailer + 1 + group / 4], 16, group % 4)),
                        4,
                    );
                }
            }
        }
    }

    fn unpack(rvv: Rvv, blocks: Blocks, tile: &mut RvvTile, squares: &mut Squares, _panel: usize) {
        match rvv.zvfh {
            true => tile.unpack::<S, LANES, SIDE, LONG, true>(rvv, blocks, 0),
            false => tile.unpack::<S, LANES, SIDE, LONG, false>(rvv, blocks, 0),
        }
        let mut stream = SquareStream::<SIDE>(transmute_mut!(&mut squares.scales[..]));
        let scales: &[[[u64; 8]; 2]] = transmute_ref!(tile.scales.as_chunks::<2>().0);
        let values: &[[u64; 4]] = transmute_ref!(&tile.groups[..]);
        for (block, [scale, min_scale]) in scales[..blocks.len() * S::Format::PIECES].iter().enumerate() {
            let (factors, mins) = values[block * S::ARITHMETIC.group_values()..].split_at(Self::GROUPS);
            for factors in factors {
                let factors: &[i16; LANES] = transmute_ref!(factors);
                stream.by_row::<8>(&transmute!(factors.map(i32::from)));
            }
            stream.by_row(scale);
            if Self::MINS {
                mins[..Self::GROUPS].iter().for_each(|mins| stream.by_row(mins));
                stream.by_row(min_scale);
            }
        }
    }

    fn multiply(rvv: Rvv, job: &TileJob, sums: &mut [Line]) {
        let TileJob { tile, squares, ref blocks, ref slab, .. } = *job;
        let first = job.first_token * slab.len() + SIDE * (blocks.start - slab.start);
        let tokens = &squares.tokens.as_bytes()[first * Self::INPUT_BYTES..]
            [..SIDE * blocks.len() * Self::INPUT_BYTES];
        let scales = &squares.scales.as_bytes()[..blocks.len() * Self::SCALE_BYTES];
        tile.assert_room(S::ARITHMETIC, LANES, blocks.len());
        assert!(sums.len() == SIDE && rvv.register_bytes() == 2 * SIDE * SIDE);
        // SAFETY: this plan is chosen only on a thread that has the unit. The registers have the length that the
        // streams are laid out for, and each stream was cut to that many blocks.
        unsafe {
            vector!(
                macros: ["../asm/common.s", "../asm/vmadot.s"],
                constants: { SIDE = SIDE, GROUP = S::ARITHMETIC.group, GROUPS = Self::GROUPS, MINS = Self::MINS },
                code: ["vmadot_tile"],
                in("a0") tile.codes.as_ptr(), in("a1") scales.as_ptr(), in("a2") tokens.as_ptr(),
                in("a3") sums.as_mut_ptr(), in("a4") blocks.len(),
                clobber_abi("C"),
            );
        }
    }
}

/// Field number `index` of a word, in all of its fields.
#[inline(always)]
fn repeated(word: u64, bits: usize, index: usize) -> u64 {
    let mask = (1 << bits) - 1;
    ((word >> (bits * index)) & mask) * (u64::MAX / mask)
}

fn read<const SIDE: usize>(squares: &[Line], _panel: usize, token: usize) -> Line {
    let (rows, mut line) = (Line::floats(squares).as_chunks::<SIDE>().0, Line::default());
    for (square, sums) in line.0.as_chunks_mut().0.iter_mut().enumerate() {
        *sums = rows[square * SIDE + token];
    }
    line
}
