//! Loops along rows of floats. Each sum has sixteen lanes, so that its order is the same at any vector length.

use std::f32::consts::LOG2_E;

use super::Rvv;
use crate::simd::{LANES, LN_2_PARTS, Line};

/// For `asm/exp.s`.
static EXP_CONSTANTS: [f32; 10] =
    [-88.0, 88.0, LOG2_E, LN_2_PARTS[0], LN_2_PARTS[1], 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5];

/// Runs `code` on `len` floats of each stream, as many at a time as four registers hold.
macro_rules! strips {
    (
        $(macros: [$($file:literal),*], first: [$($first:expr),*],)?
        len: $len:expr,
        streams: {$($stream:ident = $pointer:expr),* $(,)?},
        code: [$($line:expr),* $(,)?],
        $($operands:tt)*
    ) => {
        vector!(
            $(macros: [$($file),*],)?
            code: [
                $($($first,)*)?
                "2: vsetvli {count}, {left}, e32, m4, ta, ma",
                $($line,)*
                "sub {left}, {left}, {count}",
                "slli {count}, {count}, 2",
                $(concat!("add {", stringify!($stream), "}, {", stringify!($stream), "}, {count}"),)*
                "bnez {left}, 2b",
            ],
            count = out(reg) _,
            left = inout(reg) $len => _,
            $($stream = inout(reg) $pointer => _,)*
            $($operands)*
        )
    };
}

/// The same, where the code uses `exp`.
macro_rules! strips_with_exp {
    (len: $len:expr, streams: $streams:tt, code: $code:tt, $($operands:tt)*) => {
        strips!(
            macros: ["asm/exp.s"], first: ["load_exp_constants {table}"],
            len: $len, streams: $streams, code: $code,
            table = in(reg) &EXP_CONSTANTS,
            $($operands)*
            out("t0") _, out("ft0") _, out("ft1") _, out("ft2") _, out("ft3") _, out("ft4") _,
            out("ft5") _, out("ft6") _, out("ft7") _, out("ft8") _, out("ft9") _,
        )
    };
}

/// Rotates the points in v8 and v12 into v24 and v28.
macro_rules! rotate_pair {
    () => {
        "vle32.v v16, ({cosines})
         vle32.v v20, ({sines})
         vfmul.vv v24, v8, v16
         vfmul.vv v28, v12, v16
         vfnmsac.vv v24, v12, v20
         vfmacc.vv v28, v8, v20"
    };
}

impl Rvv {
    /// `row += scale * addend`.
    pub(super) fn add_row(self, row: &mut [f32], addend: &[f32], scale: f32) {
        // SAFETY: `self` shows that the CPU has vectors, and both rows have that many floats.
        unsafe {
            strips!(
                len: row.len().min(addend.len()),
                streams: { row = row.as_mut_ptr(), addend = addend.as_ptr() },
                code: [
                    "vle32.v v12, ({addend})",
                    "vle32.v v8, ({row})",
                    "vfmacc.vf v8, {scale}, v12",
                    "vse32.v v8, ({row})",
                ],
                scale = in(freg) scale,
            );
        }
    }

    /// `row = row * scale * factors`.
    pub(super) fn multiply_rows(self, row: &mut [f32], scale: f32, factors: &[f32]) {
        // SAFETY: as in `add_row`.
        unsafe {
            strips!(
                len: row.len().min(factors.len()),
                streams: { row = row.as_mut_ptr(), factors = factors.as_ptr() },
                code: [
                    "vle32.v v8, ({row})",
                    "vle32.v v12, ({factors})",
                    "vfmul.vf v8, v8, {scale}",
                    "vfmul.vv v8, v8, v12",
                    "vse32.v v8, ({row})",
                ],
                scale = in(freg) scale,
            );
        }
    }

    /// `row = row * scale + shift`.
    pub(super) fn scale_and_shift(self, row: &mut [f32], scale: f32, shift: f32) {
        // SAFETY: as in `add_row`.
        unsafe {
            strips!(
                len: row.len(),
                streams: { row = row.as_mut_ptr() },
                code: [
                    "vle32.v v8, ({row})",
                    "vfmul.vf v8, v8, {scale}",
                    "vfadd.vf v8, v8, {shift}",
                    "vse32.v v8, ({row})",
                ],
                scale = in(freg) scale, shift = in(freg) shift,
            );
        }
    }

    /// `row = e^(row * scale + shift)`, where the product is rounded first.
    pub(super) fn exponentiate(self, row: &mut [f32], scale: f32, shift: f32) {
        // SAFETY: as in `add_row`.
        unsafe {
            strips_with_exp!(
                len: row.len(),
                streams: { row = row.as_mut_ptr() },
                code: [
                    "vle32.v v8, ({row})",
                    "vfmul.vf v8, v8, {scale}",
                    "vfadd.vf v8, v8, {shift}",
                    "exp",
                    "vse32.v v8, ({row})",
                ],
                scale = in(freg) scale, shift = in(freg) shift,
            );
        }
    }

    /// Each `x` becomes `x / (1 + e^(linear * x + cubic * x^3))`.
    pub(super) fn times_logistic(self, row: &mut [f32], linear: f32, cubic: f32) {
        // SAFETY: as in `add_row`.
        unsafe {
            strips_with_exp!(
                len: row.len(),
                streams: { row = row.as_mut_ptr() },
                code: [
                    "vle32.v v4, ({row})",
                    "vfmul.vf v8, v4, {cubic}",
                    "vfmul.vv v8, v8, v4",
                    "vfadd.vf v8, v8, {linear}",
                    "vfmul.vv v8, v8, v4",
                    "exp",
                    "vfadd.vf v8, v8, {one}",
                    // Two of Newton's steps from a guess of seven bits take a fraction of the time of a division.
                    "vfrec7.v v12, v8",
                    ".rept 2",
                    "vfmv.v.f v16, {one}",
                    "vfnmsac.vv v16, v8, v12",
                    "vfmadd.vv v12, v16, v12",
                    ".endr",
                    "vfmul.vv v4, v4, v12",
                    "vse32.v v4, ({row})",
                ],
                linear = in(freg) linear, cubic = in(freg) cubic, one = in(freg) 1.0_f32,
            );
        }
    }

    /// Rotates each pair of `xs[i]` and `ys[i]`.
    pub(super) fn rotate_halves(self, xs: &mut [f32], ys: &mut [f32], cosines: &[f32], sines: &[f32]) {
        // SAFETY: as in `add_row`.
        unsafe {
            strips!(
                len: xs.len().min(ys.len()).min(cosines.len()).min(sines.len()),
                streams: {
                    xs = xs.as_mut_ptr(), ys = ys.as_mut_ptr(), cosines = cosines.as_ptr(), sines = sines.as_ptr(),
                },
                code: [
                    "vle32.v v8, ({xs})",
                    "vle32.v v12, ({ys})",
                    rotate_pair!(),
                    "vse32.v v24, ({xs})",
                    "vse32.v v28, ({ys})",
                ],
            );
        }
    }

    pub(super) fn rotate_neighbours(self, pairs: &mut [[f32; 2]], cosines: &[f32], sines: &[f32]) {
        // SAFETY: as in `add_row`. The pairs move on twice.
        unsafe {
            strips!(
                len: pairs.len().min(cosines.len()).min(sines.len()),
                streams: { pairs = pairs.as_mut_ptr(), cosines = cosines.as_ptr(), sines = sines.as_ptr() },
                code: [
                    "vlseg2e32.v v8, ({pairs})",
                    rotate_pair!(),
                    "vsseg2e32.v v24, ({pairs})",
                    "slli t0, {count}, 2",
                    "add {pairs}, {pairs}, t0",
                ],
                out("t0") _,
            );
        }
    }

    /// Their sums and their differences, times `scale`.
    pub(super) fn butterflies(self, first: &mut [f32], second: &mut [f32], scale: f32) {
        // SAFETY: as in `add_row`.
        unsafe {
            strips!(
                len: first.len().min(second.len()),
                streams: { first = first.as_mut_ptr(), second = second.as_mut_ptr() },
                code: [
                    "vle32.v v8, ({first})",
                    "vle32.v v12, ({second})",
                    "vfadd.vv v16, v8, v12",
                    "vfsub.vv v20, v8, v12",
                    "vfmul.vf v16, v16, {scale}",
                    "vfmul.vf v20, v20, {scale}",
                    "vse32.v v16, ({first})",
                    "vse32.v v20, ({second})",
                ],
                scale = in(freg) scale,
            );
        }
    }

    /// The sum of a row's values, or of their squares.
    pub(super) fn sum<const SQUARES: bool>(self, row: &[f32]) -> f32 {
        let total;
        // SAFETY: `self` shows that the CPU has vectors. The loads take the rest of the row, then its whole lines.
        unsafe {
            vector!(
                constants: { SQUARES = SQUARES },
                code: [
                    "vsetvl zero, {lanes}, {vtype}",
                    "vmv.v.i v8, 0",
                    "vmv.v.i v12, 0",
                    "vmv.s.x v4, zero",
                    // This type leaves the other lanes as they are.
                    "vsetvl zero, {rest}, {vtype}",
                    "vle32.v v12, ({end})",
                    "vsetvl zero, {lanes}, {vtype}",
                    "j 3f",
                    "2: vle32.v v12, ({row})",
                    "addi {row}, {row}, 64",
                    "3:",
                    ".if SQUARES",
                    "vfmacc.vv v8, v12, v12",
                    ".else",
                    "vfadd.vv v8, v8, v12",
                    ".endif",
                    "bne {row}, {end}, 2b",
                    "vfredosum.vs v4, v8, v4",
                    "vfmv.f.s {total}, v4",
                ],
                lanes = in(reg) LANES, vtype = in(reg) self.sixteen_floats(), rest = in(reg) row.len() % LANES,
                row = inout(reg) row.as_ptr() => _, end = in(reg) row.as_ptr().add(row.len() / LANES * LANES),
                total = out(freg) total,
            );
        }
        total
    }

    /// Fills `row` from every `stride`th line, times `scale`.
    pub(super) fn collect(self, lines: &[Line], stride: usize, scale: f32, row: &mut [f32]) {
        let (whole, rest) = row.as_chunks_mut::<LANES>();
        if !rest.is_empty() {
            rest.iter_mut().zip(lines[whole.len() * stride].0).for_each(|(value, sum)| *value = sum * scale);
        }
        let Some(last) = whole.len().checked_sub(1) else { return };
        assert!(last * stride < lines.len());
        // SAFETY: `self` shows that the CPU has vectors, and the last line was just checked.
        unsafe {
            vector!(
                code: [
                    "vsetvl zero, {lanes}, {vtype}",
                    "2: vle32.v v8, ({lines})",
                    "add {lines}, {lines}, {stride}",
                    "vfmul.vf v8, v8, {scale}",
                    "addi {left}, {left}, -1",
                    "vse32.v v8, ({row})",
                    "addi {row}, {row}, 64",
                    "bnez {left}, 2b",
                ],
                lanes = in(reg) LANES, vtype = in(reg) self.sixteen_floats(), scale = in(freg) scale,
                lines = inout(reg) lines.as_ptr() => _, stride = in(reg) stride * size_of::<Line>(),
                row = inout(reg) whole.as_mut_ptr() => _, left = inout(reg) whole.len() => _,
            );
        }
    }
}
