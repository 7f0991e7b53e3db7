//! Where each type keeps its fields: the inverse of `kernels/formats/`.

use llama_rs_quant::TensorType::*;

use super::group::ScaleAndMin;
use super::lanes::Lanes;
use super::recipes::{Min, Recipe};
use crate::simd::{Ints, Line, Simd};

/// Of the largest block.
const MAX_WORDS: usize = Q6_K.block_bytes().div_ceil(4);

/// The 32-bit words of sixteen blocks, one block in each lane.
pub struct BlockWords<S: Simd> {
    simd: S,
    lines: [Line; MAX_WORDS],
}

impl<S: Simd> BlockWords<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self { simd, lines: [Line::default(); MAX_WORDS] }
    }

    /// Sets a field that starts `bit` bits after byte `byte`, and ends in the same word.
    #[inline(always)]
    fn put(&mut self, byte: usize, bit: usize, value: Ints<S>) {
        let bit = 8 * byte + bit;
        let line = &mut self.lines[bit / 32];
        (Ints::load(self.simd, line) | (value << (bit % 32) as u32)).store(line);
    }

    /// The block's own scale and minimum.
    #[inline(always)]
    pub fn put_units(&mut self, recipe: &Recipe, units: ScaleAndMin<S>) {
        let at = match recipe.ty {
            Q2_K => 80,
            Q3_K => 108,
            Q6_K => 208,
            _ => 0,
        };
        self.put(at, 0, units.scale.half_bits());
        match recipe.min {
            Min::None => {}
            Min::Added => self.put(at + 2, 0, units.min.half_bits()),
            Min::Subtracted => self.put(at + 2, 0, (units.min.all(0.0) - units.min).half_bits()),
        }
    }

    #[inline(always)]
    pub fn put_multiples(&mut self, recipe: &Recipe, group: usize, multiples: ScaleAndMin<S>) {
        let (scale, min) = (multiples.scale.round(), multiples.min.round());
        match recipe.ty {
            Q2_K => self.put(group, 0, scale | (min << 4)),
            Q3_K => {
                self.put(96 + group % 8, group / 8 * 4, scale & 15);
                self.put(104 + group % 4, group / 4 * 2, (scale + 32) >> 4);
            }
            Q4_K | Q5_K if group < 4 => {
                self.put(4 + group, 0, scale);
                self.put(8 + group, 0, min);
            }
            Q4_K | Q5_K => {
                self.put(8 + group, 0, (scale & 15) | ((min & 15) << 4));
                self.put(group, 6, scale >> 4);
                self.put(4 + group, 6, min >> 4);
            }
            Q6_K => self.put(192 + group, 0, scale & 255),
            IQ4_XS => {
                self.put(2, 2 * group, (scale + 32) >> 4);
                self.put(4, 4 * group, scale & 15);
            }
            _ => unreachable!("the other types have one group"),
        }
    }

    /// The code of the block's weight number `index`.
    #[inline(always)]
    pub fn put_code(&mut self, recipe: &Recipe, index: usize, code: Ints<S>) {
        // Runs of 32 codes share their bytes with other runs.
        let (run, within) = (index / 32, index % 32);
        let (two_bits, two_bits_shift) = (run / 4 * 32 + within, run % 4 * 2);
        match recipe.ty {
            Q8_0 => self.put(2 + index, 0, (code + 129) & 255),
            Q4_0 | Q4_1 | IQ4_NL | Q5_0 | Q5_1 => {
                let nibbles = recipe.ty.block_bytes() - 16;
                self.put(nibbles + index % 16, index / 16 * 4, code & 15);
                if matches!(recipe.ty, Q5_0 | Q5_1) {
                    self.put(nibbles - 4, index, code >> 4);
                }
            }
            IQ4_XS => self.put(8 + 16 * run + within % 16, within / 16 * 4, code),
            Q2_K => self.put(16 + two_bits, two_bits_shift, code),
            Q3_K => {
                self.put(32 + two_bits, two_bits_shift, code & 3);
                self.put(within, run, code >> 2);
            }
            Q4_K => self.put(16 + run / 2 * 32 + within, run % 2 * 4, code),
            Q5_K => {
                self.put(48 + run / 2 * 32 + within, run % 2 * 4, code & 15);
                self.put(16 + within, run, code >> 4);
            }
            Q6_K => {
                self.put(run / 4 * 64 + run % 2 * 32 + within, run % 4 / 2 * 4, code & 15);
                self.put(128 + two_bits, two_bits_shift, code >> 4);
            }
            _ => unreachable!("no other type has a recipe"),
        }
    }

    /// Writes as many blocks as `out` has room for.
    #[inline(always)]
    pub fn scatter(&self, block_bytes: usize, out: &mut [u8]) {
        for (lane, block) in out.chunks_exact_mut(block_bytes).enumerate() {
            let word = |index: usize| self.lines[index].0[lane].to_le_bytes();
            let (whole, rest) = block.as_chunks_mut::<4>();
            for (index, bytes) in whole.iter_mut().enumerate() {
                *bytes = word(index);
            }
            if let Some(half) = rest.first_chunk_mut() {
                let [low, high, ..] = word(whole.len());
                *half = [low, high];
            }
        }
    }
}
