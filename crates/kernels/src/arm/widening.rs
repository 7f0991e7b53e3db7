//! Plain Armv8.0, as on the Cortex-A53: bytes multiply into 16-bit lanes, eight to an instruction.
//!
//! That core runs in order and a product takes four cycles. So a step feeds eight separate sums for each token,
//! lanes are combined only at the end of a run, and the order is fixed in assembly.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Multiplier, Quad, cast, one_step_ahead};
use crate::run::Run;
use crate::simd::{Simd, unroll};

#[derive(Clone, Copy)]
pub struct Widening(());

/// Four sums for each row of a panel, two rows to a register.
type Products = [uint8x16_t; 8];

/// Multiplies a step's codes by one word of input. `mode` and `instruction` say whether that is added to `sums`.
macro_rules! multiply {
    ($instruction:literal, $mode:tt, $sums:expr, $codes:expr, $input:expr) => {
        // SAFETY: registers only, with instructions that every AArch64 CPU has.
        unsafe {
            asm!(
                concat!($instruction, " {0:v}.8h, {8:v}.8b, {12:v}.8b"),
                concat!($instruction, "2 {1:v}.8h, {8:v}.16b, {12:v}.16b"),
                concat!($instruction, " {2:v}.8h, {9:v}.8b, {12:v}.8b"),
                concat!($instruction, "2 {3:v}.8h, {9:v}.16b, {12:v}.16b"),
                concat!($instruction, " {4:v}.8h, {10:v}.8b, {12:v}.8b"),
                concat!($instruction, "2 {5:v}.8h, {10:v}.16b, {12:v}.16b"),
                concat!($instruction, " {6:v}.8h, {11:v}.8b, {12:v}.8b"),
                concat!($instruction, "2 {7:v}.8h, {11:v}.16b, {12:v}.16b"),
                $mode(vreg) $sums[0], $mode(vreg) $sums[1], $mode(vreg) $sums[2], $mode(vreg) $sums[3],
                $mode(vreg) $sums[4], $mode(vreg) $sums[5], $mode(vreg) $sums[6], $mode(vreg) $sums[7],
                in(vreg) $codes[0], in(vreg) $codes[1], in(vreg) $codes[2], in(vreg) $codes[3], in(vreg) $input,
                options(nomem, nostack, preserves_flags),
            )
        }
    };
}

/// Adds two steps' products to 32-bit `sums`, for the eight rows in two registers.
#[inline(always)]
fn add_two_steps(sums: &mut [uint8x16_t], codes: [[uint8x16_t; 2]; 2], inputs: [uint8x16_t; 2]) {
    // SAFETY: as in `multiply`.
    unsafe {
        asm!(
            "smull {10:v}.8h, {4:v}.8b, {8:v}.8b",
            "smull2 {11:v}.8h, {4:v}.16b, {8:v}.16b",
            "smull {12:v}.8h, {5:v}.8b, {8:v}.8b",
            "smull2 {13:v}.8h, {5:v}.16b, {8:v}.16b",
            "smlal {10:v}.8h, {6:v}.8b, {9:v}.8b",
            "smlal2 {11:v}.8h, {6:v}.16b, {9:v}.16b",
            "smlal {12:v}.8h, {7:v}.8b, {9:v}.8b",
            "smlal2 {13:v}.8h, {7:v}.16b, {9:v}.16b",
            "sadalp {0:v}.4s, {10:v}.8h",
            "sadalp {1:v}.4s, {11:v}.8h",
            "sadalp {2:v}.4s, {12:v}.8h",
            "sadalp {3:v}.4s, {13:v}.8h",
            inout(vreg) sums[0], inout(vreg) sums[1], inout(vreg) sums[2], inout(vreg) sums[3],
            in(vreg) codes[0][0], in(vreg) codes[0][1], in(vreg) codes[1][0], in(vreg) codes[1][1],
            in(vreg) inputs[0], in(vreg) inputs[1],
            out(vreg) _, out(vreg) _, out(vreg) _, out(vreg) _,
            options(nomem, nostack, preserves_flags),
        );
    }
}

/// Sums of neighbouring lanes. The compiler would make three instructions of the intrinsic.
macro_rules! add_neighbours {
    ($lanes:literal, $low:expr, $high:expr) => {{
        let sums: uint8x16_t;
        asm!(
            concat!("addp {0:v}.", $lanes, ", {1:v}.", $lanes, ", {2:v}.", $lanes),
            lateout(vreg) sums, in(vreg) $low, in(vreg) $high,
            options(pure, nomem, nostack, preserves_flags),
        );
        cast(sums)
    }};
}

impl Widening {
    /// Small codes: a 16-bit lane has room for its share of the whole run.
    #[inline(always)]
    fn small_codes<S: Simd<Vector = Quad>, R: Run<S, TOKENS>, const TOKENS: usize>(
        self,
        run: &R,
        products: &mut [Products; TOKENS],
    ) {
        one_step_ahead(
            run,
            #[inline(always)]
            |step, codes| {
                let mut inputs = [codes[0]; TOKENS];
                for token in 0..TOKENS {
                    inputs[token] = run.input(token, step)[0];
                }
                for token in 0..TOKENS {
                    match step {
                        0 => multiply!("smull", out, products[token], codes, inputs[token]),
                        _ => multiply!("smlal", inout, products[token], codes, inputs[token]),
                    }
                }
            },
        );
    }

    /// Whole bytes: a 16-bit lane has room for two products, as no input is -128.
    #[inline(always)]
    fn large_codes<S: Simd<Vector = Quad>, R: Run<S, TOKENS>, const TOKENS: usize>(
        self,
        run: &R,
        products: &mut [Products; TOKENS],
    ) {
        assert_eq!(R::STEPS, 8);
        unroll!(if true, step in 0..4, {
            // Steps four apart are the two nibbles of the same bytes.
            let (first, second) = (run.codes(step), run.codes(step + 4));
            for token in 0..TOKENS {
                let inputs = [run.input(token, step)[0], run.input(token, step + 4)[0]];
                add_two_steps(&mut products[token][..4], [[first[0], first[1]], [second[0], second[1]]], inputs);
                add_two_steps(&mut products[token][4..], [[first[2], first[3]], [second[2], second[3]]], inputs);
            }
        });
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
    fn dot_run<S: Simd<Vector = Quad>, R: Run<S, TOKENS>, const TOKENS: usize>(
        self,
        run: &R,
        sums: &mut [Quad; TOKENS],
    ) {
        // SAFETY: registers only, with instructions that every AArch64 CPU has.
        unsafe {
            let mut products = [[vdupq_n_u8(0); 8]; TOKENS];
            if R::SIGNED {
                self.large_codes(run, &mut products)
            } else {
                self.small_codes(run, &mut products)
            }
            for token in 0..TOKENS {
                for rows in 0..4 {
                    let (sum, low, high) =
                        (sums[token][rows], products[token][2 * rows], products[token][2 * rows + 1]);
                    sums[token][rows] = match R::SIGNED {
                        true => cast(vaddq_s32(cast(sum), add_neighbours!("4s", low, high))),
                        false => cast(vaddq_s16(cast(sum), add_neighbours!("8h", low, high))),
                    };
                }
            }
        }
    }
}
