//! `SDOT`, as on the Cortex-A55: four rows by four codes in one instruction.
//!
//! That core runs in order too. The instructions stay in the order written here, in which each sum comes round
//! again only after at least three others.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::{Multiplier, Quad};
use crate::kernels::run::Run;
use crate::kernels::simd::{bytes_at, unroll};

#[derive(Clone, Copy)]
pub struct Dotprod(());

/// Adds each lane of `codes` times word `WORD` of `inputs`. The intrinsic is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot<const WORD: usize>(mut sums: uint8x16_t, codes: uint8x16_t, inputs: uint8x16_t) -> uint8x16_t {
    // SAFETY: registers only, and the function has the feature.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]",
            inout(vreg) sums, in(vreg) codes, in(vreg) inputs, const WORD,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[inline(never)]
#[target_feature(enable = "dotprod")]
fn with_dotprod<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

impl Dotprod {
    /// Four steps from `first` on, whose inputs are one register for each token.
    #[inline(always)]
    fn four_steps<const TOKENS: usize>(
        self,
        run: &Run<impl Fn(usize) -> Quad, TOKENS>,
        first: usize,
        sums: &mut [Quad; TOKENS],
    ) {
        // SAFETY: `self` shows that the CPU has the instruction, and each load is from an array of its size.
        unsafe {
            let mut inputs = [vdupq_n_u8(0); TOKENS];
            for token in 0..TOKENS {
                inputs[token] = vld1q_u8(bytes_at::<16>(run.inputs[token], 4 * first).as_ptr());
            }
            unroll!(if true, word in 0..4, {
                let codes = (run.codes)(first + word);
                for token in 0..TOKENS {
                    for rows in 0..4 {
                        let (sum, codes, inputs) = (sums[token][rows], codes[rows], inputs[token]);
                        sums[token][rows] = match word {
                            0 => sdot::<0>(sum, codes, inputs),
                            1 => sdot::<1>(sum, codes, inputs),
                            2 => sdot::<2>(sum, codes, inputs),
                            _ => sdot::<3>(sum, codes, inputs),
                        };
                    }
                }
            });
        }
    }
}

impl Multiplier for Dotprod {
    fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found the feature.
        unsafe { with_dotprod(kernel) }
    }

    /// Unsigned codes are below 128, so they are right as signed ones too.
    #[inline(always)]
    fn dot_run<const TOKENS: usize>(
        self,
        run: &Run<impl Fn(usize) -> Quad, TOKENS>,
        sums: &mut [Quad; TOKENS],
    ) {
        self.four_steps(run, 0, sums);
        if run.steps > 4 {
            self.four_steps(run, 4, sums);
        }
    }
}
