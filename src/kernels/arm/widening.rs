//! Plain Armv8.0, as on the Cortex-A53: bytes multiply into 16-bit lanes, eight to an instruction.
//!
//! That core runs in order and a product takes four cycles, so each step feeds eight separate sums for each
//! token, and lanes are combined only at the end of a run.

use std::arch::aarch64::*;

use super::{Multiplier, Neon, Quad, cast};
use crate::kernels::run::Run;
use crate::kernels::simd::unroll;

#[derive(Clone, Copy)]
pub struct Widening(());

/// Adds the products of two rows' codes to each of `sums`.
#[inline]
#[target_feature(enable = "neon")]
fn add_products(sums: [int16x8_t; 2], codes: uint8x16_t, input: uint8x16_t) -> [int16x8_t; 2] {
    let (codes, input) = (cast(codes), cast(input));
    [
        in_order(vmlal_s8(sums[0], vget_low_s8(codes), vget_low_s8(input))),
        in_order(vmlal_high_s8(sums[1], codes, input)),
    ]
}

/// Keeps the compiler from moving the products of later steps up, which would spill.
#[inline(always)]
fn in_order(mut sums: int16x8_t) -> int16x8_t {
    // SAFETY: the template is only a comment.
    unsafe { std::arch::asm!("/* {0:v} */", inout(vreg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

impl Widening {
    /// Codes of up to six bits: a lane has room for the whole run.
    #[inline(always)]
    fn small_codes<const TOKENS: usize>(
        self,
        run: &Run<impl Fn(usize) -> Quad, TOKENS>,
        sums: &mut [Quad; TOKENS],
    ) {
        // SAFETY: every AArch64 CPU has NEON.
        unsafe {
            let mut lanes = [[[vdupq_n_s16(0); 2]; 4]; TOKENS];
            unroll!(if true, step in 0..8, {
                if step < run.steps {
                    let codes = (run.codes)(step);
                    for token in 0..TOKENS {
                        let input = run.input(Neon(self), token, step)[0];
                        for rows in 0..4 {
                            lanes[token][rows] = add_products(lanes[token][rows], codes[rows], input);
                        }
                    }
                }
            });
            for token in 0..TOKENS {
                for rows in 0..4 {
                    let [low, high] = lanes[token][rows];
                    sums[token][rows] = cast(vaddq_s16(cast(sums[token][rows]), vpaddq_s16(low, high)));
                }
            }
        }
    }

    /// Whole bytes: a lane has room for two products.
    #[inline(always)]
    fn large_codes<const TOKENS: usize>(
        self,
        run: &Run<impl Fn(usize) -> Quad, TOKENS>,
        sums: &mut [Quad; TOKENS],
    ) {
        // SAFETY: every AArch64 CPU has NEON.
        unsafe {
            let mut lanes = [[[vdupq_n_s32(0); 2]; 4]; TOKENS];
            unroll!(if true, pair in 0..4, {
                // Steps four apart are the two nibbles of the same bytes.
                let codes = [(run.codes)(pair), (run.codes)(pair + 4)];
                for token in 0..TOKENS {
                    let inputs = [run.input(Neon(self), token, pair)[0], run.input(Neon(self), token, pair + 4)[0]];
                    for half in 0..2 {
                        let mut products = [[vdupq_n_s16(0); 2]; 2];
                        for step in 0..2 {
                            for rows in 0..2 {
                                products[rows] = add_products(products[rows], codes[step][2 * half + rows], inputs[step]);
                            }
                        }
                        for rows in 0..2 {
                            let [low, high] = &mut lanes[token][2 * half + rows];
                            (*low, *high) = (vpadalq_s16(*low, products[rows][0]), vpadalq_s16(*high, products[rows][1]));
                        }
                    }
                }
            });
            for token in 0..TOKENS {
                for rows in 0..4 {
                    let [low, high] = lanes[token][rows];
                    sums[token][rows] = cast(vaddq_s32(cast(sums[token][rows]), vpaddq_s32(low, high)));
                }
            }
        }
    }
}

impl Multiplier for Widening {
    const NARROW_SUMS: bool = true;
    const TILE_TOKENS: usize = 2;

    fn detect() -> Option<Self> {
        Some(Self(()))
    }

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn dot_run<const TOKENS: usize>(
        self,
        run: &Run<impl Fn(usize) -> Quad, TOKENS>,
        sums: &mut [Quad; TOKENS],
    ) {
        if run.is_signed {
            assert_eq!(run.steps, 8);
            self.large_codes(run, sums);
        } else {
            self.small_codes(run, sums);
        }
    }
}
