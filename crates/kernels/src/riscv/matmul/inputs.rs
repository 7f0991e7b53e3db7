//! Activations as 8-bit codes in blocks, or for one token as the coefficients of `asm/one_token.s`.

use zerocopy::{FromBytes, IntoBytes, transmute};

use super::arithmetic::Arithmetic;
use crate::Inputs;
use crate::riscv::Rvv;

const LONGEST_BLOCK: usize = 256;

/// One block of an input row: its codes or their coefficients, then the *trailer*: the scale, the scale times the sum
/// of all codes, and each group's sum in 16 bits. It is a whole number of 64-bit words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputLayout {
    len: usize,
    summed_groups: usize,
    coefficients: Option<Coefficients>,
}

/// Eight bytes for each four codes. Then, if the weights have an offset, a word for each run that cancels it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Coefficients {
    paired: bool,
    offset: usize,
    runs: usize,
}

impl InputLayout {
    pub(super) const fn new(weights: Arithmetic, many_tokens: bool) -> Self {
        let runs = if weights.offset > 0 { weights.block / weights.one_token_run() } else { 0 };
        let coefficients = Coefficients { paired: weights.is_paired(), offset: weights.offset, runs };
        Self {
            len: weights.block,
            summed_groups: if weights.mins { weights.groups() } else { 0 },
            coefficients: if many_tokens { None } else { Some(coefficients) },
        }
    }

    pub(super) const fn trailer(self) -> usize {
        match self.coefficients {
            None => self.len,
            Some(Coefficients { runs, .. }) => 2 * self.len + (4 * runs).next_multiple_of(8),
        }
    }

    pub(super) const fn bytes(self) -> usize {
        self.trailer() + 8 + 2 * self.summed_groups
    }

    pub fn row_bytes(self, cols: usize) -> usize {
        cols / self.len * self.bytes()
    }

    pub(in crate::riscv) fn write(self, rvv: Rvv, values: &[f32], row: &mut [u8]) {
        let row = <[u64]>::mut_from_bytes(row).expect("rows of inputs are aligned");
        let (mut spare, mut sums) = ([0; LONGEST_BLOCK / 8], [0; LONGEST_BLOCK / 8]);
        for (values, block) in values.chunks_exact(self.len).zip(row.chunks_exact_mut(self.bytes() / 8)) {
            let (body, trailer) = block.split_at_mut(self.trailer() / 8);
            let codes = if self.coefficients.is_some() { &mut spare[..self.len / 8] } else { &mut *body };
            let scale = quantize(rvv, values, codes.as_mut_bytes());
            let sums = &mut sums[..codes.len()];
            sums.iter_mut().zip(codes).for_each(|(sum, codes)| *sum = sum_of_eight(*codes));

            trailer[0] = transmute!([scale, scale * sums.iter().sum::<i32>() as f32]);
            let group_sums: &mut [i16] = zerocopy::transmute_mut!(&mut trailer[1..]);
            group_sums
                .iter_mut()
                .zip(totals(sums, self.summed_groups))
                .for_each(|(sum, total)| *sum = total as i16);
            if let Some(coefficients) = self.coefficients {
                coefficients.write(&spare[..sums.len()], sums, body);
            }
        }
    }
}

impl Coefficients {
    fn write(self, codes: &[u64], sums: &[i32], target: &mut [u64]) {
        let (coefficients, corrections) = target.split_at_mut(2 * codes.len());
        let words: &[[i8; 4]] = zerocopy::transmute_ref!(codes);
        for (coefficients, word) in coefficients.iter_mut().zip(words) {
            let [x0, x1, x2, x3] = word.map(i32::from);
            // Each takes off what the one before multiplied too much.
            *coefficients = match self.paired {
                true => {
                    let (even, odd) = ((x0 << 16) + x2, (x1 << 16) + x3);
                    transmute!([even, odd.wrapping_sub(even.wrapping_mul(256))])
                }
                false => transmute!([x0, x1 - 256 * x0, x2 - 256 * x1, x3 - 256 * x2].map(|x| x as i16)),
            };
        }
        let corrections: &mut [i32] = zerocopy::transmute_mut!(corrections);
        for (correction, total) in corrections.iter_mut().zip(totals(sums, self.runs)) {
            *correction = (-(self.offset as i32) * total) << if self.paired { 16 } else { 0 };
        }
    }
}

/// The totals of `count` equal shares.
fn totals(sums: &[i32], count: usize) -> impl Iterator<Item = i32> {
    sums.chunks_exact(sums.len() / count.max(1)).take(count).map(|share| share.iter().sum())
}

fn sum_of_eight(codes: u64) -> i32 {
    const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
    let raised = codes ^ 0x8080_8080_8080_8080;
    let pairs = (raised & EVEN_BYTES) + ((raised >> 8) & EVEN_BYTES);
    (pairs.wrapping_mul(0x0001_0001_0001_0001) >> 48) as i32 - 8 * 128
}

/// Gives the scale, which is NaN if a value is not finite: that must show in the output, not turn into a code.
fn quantize(_: Rvv, values: &[f32], codes: &mut [u8]) -> f32 {
    assert!(!values.is_empty() && values.len() == codes.len());
    let largest: f32;
    // SAFETY: an `Rvv` shows that the CPU has vectors, and the loop takes each value once.
    unsafe {
        vector!(
            code: [
                "vsetvli zero, {left}, e32, m4, ta, ma",
                "vmv.s.x v4, zero",
                "2: vsetvli t0, {left}, e32, m4, ta, ma",
                "vle32.v v8, ({values})",
                "sub {left}, {left}, t0",
                "slli t0, t0, 2",
                "add {values}, {values}, t0",
                // As integers, NaN and infinity are larger than any number.
                "vfabs.v v8, v8",
                "vredmaxu.vs v4, v8, v4",
                "bnez {left}, 2b",
                "vfmv.f.s {largest}, v4",
            ],
            values = inout(reg) values.as_ptr() => _, left = inout(reg) values.len() => _,
            largest = out(freg) largest, out("t0") _,
        );
    }
    let inverse = if largest > 1e-30 { 127.0 / largest } else { 0.0 };
    // SAFETY: as above, and there is a byte for each value.
    unsafe {
        vector!(
            code: [
                "2: vsetvli t0, {left}, e32, m4, ta, ma",
                "vle32.v v8, ({values})",
                "sub {left}, {left}, t0",
                "vfmul.vf v8, v8, {inverse}",
                "vsetvli zero, zero, e16, m2, ta, ma",
                "vfncvt.x.f.w v4, v8",
                "vsetvli zero, zero, e8, m1, ta, ma",
                "vnsrl.wi v8, v4, 0",
                "vse8.v v8, ({codes})",
                "add {codes}, {codes}, t0",
                "slli t0, t0, 2",
                "add {values}, {values}, t0",
                "bnez {left}, 2b",
            ],
            values = inout(reg) values.as_ptr() => _, left = inout(reg) values.len() => _,
            codes = inout(reg) codes.as_mut_ptr() => _, inverse = in(freg) inverse, out("t0") _,
        );
    }
    if largest.is_finite() { largest / 127.0 } else { f32::NAN }
}

/// The prepared rows of some tokens.
#[derive(Clone, Copy)]
pub struct TokenRows<'a> {
    words: &'a [u64],
    row_words: usize,
    pub tokens: &'a [u32],
}

impl<'a> TokenRows<'a> {
    pub fn new(inputs: Inputs<'a>, cols: usize) -> Self {
        let words = <[u64]>::ref_from_bytes(inputs.bytes).expect("rows of inputs are aligned");
        Self { words, row_words: inputs.format.row_bytes(cols) / 8, tokens: inputs.tokens }
    }

    pub fn of(self, tokens: std::ops::Range<usize>) -> Self {
        Self { tokens: &self.tokens[tokens], ..self }
    }

    /// Past the last token, its row again.
    #[inline(always)]
    pub fn row(&self, token: usize) -> &'a [u64] {
        let index = self.tokens[token.min(self.tokens.len() - 1)];
        &self.words[index as usize * self.row_words..][..self.row_words]
    }
}
