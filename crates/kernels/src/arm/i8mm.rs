//! `SMMLA`: two tokens by two rows by eight codes in one instruction. One token alone uses `SDOT`.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::{Dotprod, Multiplier, Quad, cast};
use crate::run::Run;
use crate::simd::{Simd, bytes_at, unroll};

#[derive(Clone, Copy)]
pub struct I8mm(Dotprod);

/// The sums are those of the first token with both rows, then of the second. The intrinsic is not stable.
#[inline]
#[target_feature(enable = "i8mm")]
fn smmla(mut sums: int64x2_t, tokens: int64x2_t, rows: uint8x16_t) -> int64x2_t {
    // SAFETY: registers only, and the function has the feature.
    unsafe {
        asm!(
            "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) tokens, in(vreg) rows,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[inline(never)]
#[target_feature(enable = "dotprod,i8mm")]
fn with_i8mm<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// The low halves of two registers, and their high halves. Done twice, it gives the registers back.
#[inline]
#[target_feature(enable = "neon")]
fn swap_halves(a: int64x2_t, b: int64x2_t) -> [int64x2_t; 2] {
    [vzip1q_s64(a, b), vzip2q_s64(a, b)]
}

impl Multiplier for I8mm {
    fn detect() -> Option<Self> {
        Dotprod::detect().filter(|_| is_aarch64_feature_detected!("i8mm")).map(Self)
    }

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found the features.
        unsafe { with_i8mm(kernel) }
    }

    /// Eight codes of the first two rows of each register, then of the other two.
    #[inline(always)]
    fn arrange(self, [a, b]: [Quad; 2]) -> [Quad; 2] {
        let mut arranged = [a, b];
        for rows in 0..4 {
            let (a, b) = (cast(a[rows]), cast(b[rows]));
            // SAFETY: every AArch64 CPU has NEON.
            (arranged[0][rows], arranged[1][rows]) =
                unsafe { (cast(vzip1q_u32(a, b)), cast(vzip2q_u32(a, b))) };
        }
        arranged
    }

    #[inline(always)]
    fn dot_run<S: Simd<Vector = Quad>, R: Run<S, TOKENS>, const TOKENS: usize>(
        self,
        run: &R,
        sums: &mut [Quad; TOKENS],
    ) {
        if !R::ARRANGED {
            return self.0.dot_run(run, sums);
        }
        // A token without a partner is paired with itself.
        let (pairs, partner) = (TOKENS.div_ceil(2), usize::from(TOKENS > 1));
        // SAFETY: `self` shows that the CPU has the instruction, and each load is from an array of its size.
        unsafe {
            let mut squares = [[[vdupq_n_s64(0); 2]; 4]; TOKENS];
            for pair in 0..pairs {
                for rows in 0..4 {
                    squares[pair][rows] =
                        swap_halves(cast(sums[2 * pair][rows]), cast(sums[2 * pair + partner][rows]));
                }
            }
            unroll!(if true, sixteen in 0..2, {
                if 4 * sixteen < R::STEPS {
                    let mut inputs = [[vdupq_n_s64(0); 2]; TOKENS];
                    for pair in 0..pairs {
                        let first = vld1q_u8(bytes_at::<16>(run.inputs(2 * pair), 16 * sixteen).as_ptr());
                        let second = vld1q_u8(bytes_at::<16>(run.inputs(2 * pair + partner), 16 * sixteen).as_ptr());
                        inputs[pair] = swap_halves(cast(first), cast(second));
                    }
                    unroll!(if true, step in 0..4, {
                        let codes = run.codes(4 * sixteen + step);
                        for pair in 0..pairs {
                            for rows in 0..4 {
                                let square = &mut squares[pair][rows][step % 2];
                                *square = smmla(*square, inputs[pair][step / 2], codes[rows]);
                            }
                        }
                    });
                }
            });
            for pair in 0..pairs {
                for rows in 0..4 {
                    let [first, second] = swap_halves(squares[pair][rows][0], squares[pair][rows][1]);
                    (sums[2 * pair + partner][rows], sums[2 * pair][rows]) = (cast(second), cast(first));
                }
            }
        }
    }
}
