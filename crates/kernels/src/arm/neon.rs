//! The vector operations of every AArch64 CPU. A vector is four registers.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Multiplier, Quad, cast};
use crate::run::{Method, Run};
use crate::simd::{LANES, Line, Simd, unroll};

#[derive(Clone, Copy)]
pub struct Neon<M>(pub(super) M);

impl<M: Multiplier> Neon<M> {
    pub fn detect() -> Option<Self> {
        M::detect().map(Self)
    }
}

/// Applies an intrinsic to each register of its operands, whatever element type it takes.
macro_rules! each {
    ($intrinsic:ident($($quad:expr),* $(; $shared:expr)?)) => {[
        cast($intrinsic($(cast($quad[0]),)* $($shared)?)),
        cast($intrinsic($(cast($quad[1]),)* $($shared)?)),
        cast($intrinsic($(cast($quad[2]),)* $($shared)?)),
        cast($intrinsic($(cast($quad[3]),)* $($shared)?)),
    ]};
}

/// Folds four registers into one.
macro_rules! fold {
    ($intrinsic:ident($quad:expr)) => {
        $intrinsic($intrinsic(cast($quad[0]), cast($quad[1])), $intrinsic(cast($quad[2]), cast($quad[3])))
    };
}

/// The low and the high four of eight 16-bit floats. The intrinsics for these need a newer Rust.
#[inline(always)]
fn from_f16(halves: uint16x8_t) -> [uint8x16_t; 2] {
    let (low, high);
    // SAFETY: conversions between registers, which every AArch64 CPU has.
    unsafe {
        asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) low, in(vreg) halves, options(pure, nomem, nostack));
        asm!("fcvtl2 {0:v}.4s, {1:v}.8h", lateout(vreg) high, in(vreg) halves, options(pure, nomem, nostack));
    }
    [low, high]
}

#[inline(always)]
fn to_f16(low: uint8x16_t, high: uint8x16_t) -> uint8x16_t {
    let halves;
    // SAFETY: as in `from_f16`.
    unsafe {
        asm!(
            "fcvtn {0:v}.4h, {1:v}.4s",
            "fcvtn2 {0:v}.8h, {2:v}.4s",
            out(vreg) halves, in(vreg) low, in(vreg) high,
            options(pure, nomem, nostack),
        );
    }
    halves
}

#[inline(always)]
fn join([a, b]: [uint8x16_t; 2], [c, d]: [uint8x16_t; 2]) -> Quad {
    [a, b, c, d]
}

#[inline]
#[target_feature(enable = "neon")]
fn widen(halves: int16x8_t) -> [uint8x16_t; 2] {
    [cast(vmovl_s16(vget_low_s16(halves))), cast(vmovl_high_s16(halves))]
}

#[inline]
#[target_feature(enable = "neon")]
fn pair_products(a: int16x8_t, b: int16x8_t) -> int32x4_t {
    vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))
}

#[inline]
#[target_feature(enable = "neon")]
fn transpose_four(rows: &[&[u8; 16]]) -> Quad {
    // SAFETY: a load from an array of its size.
    let load = |row: usize| cast(unsafe { vld1q_u8(rows[row].as_ptr()) });
    let (a, b, c, d) = (load(0), load(1), load(2), load(3));
    let (ab_even, ab_odd) = (cast(vtrn1q_u32(a, b)), cast(vtrn2q_u32(a, b)));
    let (cd_even, cd_odd) = (cast(vtrn1q_u32(c, d)), cast(vtrn2q_u32(c, d)));
    [
        cast(vtrn1q_s64(ab_even, cd_even)),
        cast(vtrn1q_s64(ab_odd, cd_odd)),
        cast(vtrn2q_s64(ab_even, cd_even)),
        cast(vtrn2q_s64(ab_odd, cd_odd)),
    ]
}

impl<M: Multiplier> Simd for Neon<M> {
    type Vector = Quad;

    const NARROW_SUMS: bool = M::NARROW_SUMS;
    const TILE_TOKENS: usize = M::TILE_TOKENS;
    const SIGNED_METHODS: [Method; 2] = [Method::Signed; 2];

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.enter(kernel)
    }

    #[inline(always)]
    fn arrange(self, steps: [Quad; 2]) -> [Quad; 2] {
        self.0.arrange(steps)
    }

    #[inline(always)]
    fn dot_run<R: Run<Self, TOKENS>, const TOKENS: usize>(self, run: &R, sums: &mut [Quad; TOKENS]) {
        self.0.dot_run(run, sums);
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        self.prefetch_ahead::<0>(address);
    }

    // Not marked as leaving memory alone: the compiler would keep a block's words from one part to the next, on the
    // stack, where loading them again is cheaper.
    #[inline(always)]
    fn prefetch_ahead<const AHEAD: usize>(self, address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe {
            asm!("prfm pldl1keep, [{0}, #{1}]", in(reg) address, const AHEAD, options(nostack, preserves_flags))
        };
    }

    #[inline(always)]
    fn settle(self, mut vector: Quad) -> Quad {
        // SAFETY: there is no instruction.
        unsafe {
            asm!(
                "/* {0:v} {1:v} {2:v} {3:v} */",
                inout(vreg) vector[0], inout(vreg) vector[1], inout(vreg) vector[2], inout(vreg) vector[3],
                options(nomem, nostack, preserves_flags),
            );
        }
        vector
    }

    #[inline(always)]
    unsafe fn gather(self, table: &[u32], indices: &Line) -> [Quad; 2] {
        let mut found = [self.splat(0); 2];
        unroll!(if true, rows in 0..4, {
            // SAFETY: every AArch64 CPU has NEON, and the caller promises the rest.
            unsafe {
                let entries = |lane: usize| indices.entries(table, 4 * rows + lane);
                let (a, b, c, d) = (entries(0), entries(1), entries(2), entries(3));
                for half in 0..2 {
                    let two = vsetq_lane_u32::<1>(b[half], vdupq_n_u32(a[half]));
                    found[half][rows] = cast(vsetq_lane_u32::<3>(d[half], vsetq_lane_u32::<2>(c[half], two)));
                }
            }
        });
        found
    }

    intrinsics! {
        fn load(bytes: &[u8; 64]) -> Quad { bytes.as_ptr().cast::<Quad>().read_unaligned() }
        fn store(vector: Quad, bytes: &mut [u8; 64]) { bytes.as_mut_ptr().cast::<Quad>().write_unaligned(vector) }
        fn splat(word: u32) -> Quad { [cast(vdupq_n_u32(word)); 4] }
        fn load_u8(bytes: &[u8; 16]) -> Quad {
            let bytes = vld1q_u8(bytes.as_ptr());
            join(widen(cast(vmovl_u8(vget_low_u8(bytes)))), widen(cast(vmovl_high_u8(bytes))))
        }
        fn load_i8(bytes: &[u8; 16]) -> Quad {
            let bytes = vld1q_s8(bytes.as_ptr().cast());
            join(widen(vmovl_s8(vget_low_s8(bytes))), widen(vmovl_high_s8(bytes)))
        }
        fn load_u16(bytes: &[u8; 32]) -> Quad {
            let (low, high) = (cast(vld1q_u8(bytes.as_ptr())), cast(vld1q_u8(bytes[16..].as_ptr())));
            let first = [cast(vmovl_u16(vget_low_u16(low))), cast(vmovl_high_u16(low))];
            join(first, [cast(vmovl_u16(vget_low_u16(high))), cast(vmovl_high_u16(high))])
        }
        fn load_f16(bytes: &[u8; 32]) -> Quad {
            join(from_f16(cast(vld1q_u8(bytes.as_ptr()))), from_f16(cast(vld1q_u8(bytes[16..].as_ptr()))))
        }
        fn store_i8(vector: Quad, bytes: &mut [u8; 16]) {
            let low = vuzp1q_u16(cast(vector[0]), cast(vector[1]));
            vst1q_u8(bytes.as_mut_ptr(), vuzp1q_u8(cast(low), cast(vuzp1q_u16(cast(vector[2]), cast(vector[3])))));
        }
        fn store_f16(vector: Quad, bytes: &mut [u8; 32]) {
            vst1q_u8(bytes.as_mut_ptr(), to_f16(vector[0], vector[1]));
            vst1q_u8(bytes[16..].as_mut_ptr(), to_f16(vector[2], vector[3]));
        }
        fn transpose(rows: [&[u8; 16]; LANES]) -> [Quad; 4] {
            let (a, b) = (transpose_four(&rows[..4]), transpose_four(&rows[4..8]));
            let (c, d) = (transpose_four(&rows[8..12]), transpose_four(&rows[12..]));
            [[a[0], b[0], c[0], d[0]], [a[1], b[1], c[1], d[1]], [a[2], b[2], c[2], d[2]], [a[3], b[3], c[3], d[3]]]
        }

        fn and(a: Quad, b: Quad) -> Quad { each!(vandq_u8(a, b)) }
        fn or(a: Quad, b: Quad) -> Quad { each!(vorrq_u8(a, b)) }
        fn xor(a: Quad, b: Quad) -> Quad { each!(veorq_u8(a, b)) }
        fn shl(a: Quad, bits: u32) -> Quad { each!(vshlq_u32(a; vdupq_n_s32(bits as i32))) }
        fn shr(a: Quad, bits: u32) -> Quad { each!(vshlq_u32(a; vdupq_n_s32(-(bits as i32)))) }
        fn sar(a: Quad, bits: u32) -> Quad { each!(vshlq_s32(a; vdupq_n_s32(-(bits as i32)))) }
        // Bytes shift by themselves here, so a field that ends at the top needs no mask.
        fn move_byte_field(a: Quad, from: u32, width: u32, to: u32) -> Quad {
            let moved: Quad = if from == to { a } else { each!(vshlq_u8(a; vdupq_n_s8(to as i8 - from as i8))) };
            if to == 0 && from + width == 8 { moved } else { each!(vandq_u8(moved; vdupq_n_u8(((1 << width) - 1) << to))) }
        }
        fn add_i32(a: Quad, b: Quad) -> Quad { each!(vaddq_s32(a, b)) }
        fn mul_i32(a: Quad, b: Quad) -> Quad { each!(vmulq_s32(a, b)) }
        fn sub_i8(a: Quad, b: Quad) -> Quad { each!(vsubq_s8(a, b)) }
        fn lookup(table: &[u8; 16], indices: Quad) -> Quad {
            let table = [vld1q_u8(table.as_ptr()); 4];
            each!(vqtbl1q_u8(table, indices))
        }
        // Three quarters of a byte, rounded down, have its first digit in their top two bits.
        fn ternary_digits(bytes: Quad, power: u8) -> Quad {
            let fractions: Quad = each!(vmulq_u8(bytes; vdupq_n_u8(power)));
            let halves: Quad = each!(vshlq_u8(fractions; vdupq_n_s8(-1)));
            let three_quarters: Quad = each!(vhaddq_u8(fractions, halves));
            each!(vshlq_u8(three_quarters; vdupq_n_s8(-6)))
        }
        fn fold_i32(a: Quad) -> [i32; 4] { std::mem::transmute::<int32x4_t, [i32; 4]>(fold!(vaddq_s32(a))) }

        fn dot_pairs(sums: Quad, a: Quad, b: Quad) -> Quad {
            let products: Quad = each!(pair_products(a, b));
            each!(vaddq_s32(sums, products))
        }
        fn byte_pairs(bytes: Quad, factor: Quad) -> [Quad; 2] {
            let raised: Quad = each!(vshlq_s16(bytes; vdupq_n_s16(8)));
            let [even, odd]: [Quad; 2] = [each!(vshlq_s16(raised; vdupq_n_s16(-8))), each!(vshlq_s16(bytes; vdupq_n_s16(-8)))];
            [each!(vmulq_s16(even, factor)), each!(vmulq_s16(odd, factor))]
        }
        fn widen_sums(sums: Quad) -> Quad { if M::NARROW_SUMS { each!(vpaddlq_s16(sums)) } else { sums } }

        fn i32_to_f32(a: Quad) -> Quad { each!(vcvtq_f32_s32(a)) }
        fn f32_to_i32(a: Quad) -> Quad { each!(vcvtnq_s32_f32(a)) }
        fn f16_pairs(a: Quad) -> [Quad; 2] {
            let (a, b, c, d) = (cast(a[0]), cast(a[1]), cast(a[2]), cast(a[3]));
            [
                join(from_f16(vuzp1q_u16(a, b)), from_f16(vuzp1q_u16(c, d))),
                join(from_f16(vuzp2q_u16(a, b)), from_f16(vuzp2q_u16(c, d))),
            ]
        }
        fn add(a: Quad, b: Quad) -> Quad { each!(vaddq_f32(a, b)) }
        fn sub(a: Quad, b: Quad) -> Quad { each!(vsubq_f32(a, b)) }
        fn mul(a: Quad, b: Quad) -> Quad { each!(vmulq_f32(a, b)) }
        fn div(a: Quad, b: Quad) -> Quad { each!(vdivq_f32(a, b)) }
        fn max(a: Quad, b: Quad) -> Quad { each!(vmaxq_f32(a, b)) }
        fn min(a: Quad, b: Quad) -> Quad { each!(vminq_f32(a, b)) }
        fn mul_add(a: Quad, b: Quad, c: Quad) -> Quad { each!(vfmaq_f32(c, a, b)) }
        fn reduce_add(a: Quad) -> f32 { vaddvq_f32(fold!(vaddq_f32(a))) }
        fn reduce_max(a: Quad) -> f32 { vmaxvq_f32(fold!(vmaxq_f32(a))) }
    }
}
