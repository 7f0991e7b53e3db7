//! Attention's inner loops. Float weights use its products too.

use super::Rvv;
use crate::simd::{LANES, Line, bytes_at};

/// The most rows of [`Rvv::add_line_products`].
pub const MOST_ROWS: usize = 4;

impl Rvv {
    /// `sums[row * width + line] += rows[row][step] * lines[line][step]`, for each step of the lines in turn.
    pub(super) fn add_line_products<const LINES: usize>(
        self,
        rows: &[&[f32]],
        lines: [&[Line]; LINES],
        sums: &mut [Line],
        width: usize,
    ) {
        let kernel = match (rows.len(), self.has_long_registers()) {
            (1, false) => add_products::<1, LINES, false>,
            (2, false) => add_products::<2, LINES, false>,
            (3, false) => add_products::<3, LINES, false>,
            (_, false) => add_products::<MOST_ROWS, LINES, false>,
            (1, true) => add_products::<1, LINES, true>,
            (2, true) => add_products::<2, LINES, true>,
            (3, true) => add_products::<3, LINES, true>,
            (_, true) => add_products::<MOST_ROWS, LINES, true>,
        };
        kernel(self, rows, lines, sums, width);
    }

    /// The largest of some values times `scale`. NaN does not count.
    pub(super) fn largest_scaled(self, lines: &[Line; 2], scale: f32) -> f32 {
        let mut largest = f32::NEG_INFINITY;
        // SAFETY: `self` shows that the CPU has vectors, and each load is of one line.
        unsafe {
            vector!(
                code: [
                    "vsetvl zero, {lanes}, {vtype}",
                    "vle32.v v8, ({first})",
                    "vle32.v v12, ({second})",
                    "vfmv.s.f v4, {largest}",
                    "vfmul.vf v8, v8, {scale}",
                    "vfmul.vf v12, v12, {scale}",
                    "vfmax.vv v8, v8, v12",
                    "vfredmax.vs v4, v8, v4",
                    "vfmv.f.s {largest}, v4",
                ],
                lanes = in(reg) LANES, vtype = in(reg) self.sixteen_floats(),
                first = in(reg) &lines[0], second = in(reg) &lines[1],
                scale = in(freg) scale, largest = inout(freg) largest,
            );
        }
        largest
    }

    pub(super) fn transpose_lines(self, square: &[Line; LANES], columns: &mut [Line; LANES]) {
        // SAFETY: `self` shows that the CPU has vectors. The accesses cover the two squares.
        unsafe {
            vector!(
                code: [
                    "vsetvl zero, {lanes}, {vtype}",
                    ".rept 4",
                    ".irp column, v8, v12, v16, v20",
                    "vlse32.v \\column, ({square}), {stride}",
                    "addi {square}, {square}, 4",
                    ".endr",
                    ".irp column, v8, v12, v16, v20",
                    "vse32.v \\column, ({columns})",
                    "addi {columns}, {columns}, 64",
                    ".endr",
                    ".endr",
                ],
                lanes = in(reg) LANES, vtype = in(reg) self.sixteen_floats(), stride = in(reg) size_of::<Line>(),
                square = inout(reg) square.as_ptr() => _, columns = inout(reg) columns.as_mut_ptr() => _,
            );
        }
    }

    /// Fills every `stride`th line from blocks of Q8_0.
    pub(super) fn widen_q8_0(self, blocks: &[[u8; 34]], lines: &mut [Line], stride: usize) {
        for (index, block) in blocks.iter().enumerate() {
            let scale = i16::from_le_bytes(*bytes_at(block, 0));
            let lines = &mut lines[2 * index * stride..][..=stride];
            specialized!(self, widen_block(self, scale, bytes_at(block, 2), lines));
        }
    }
}

#[inline(never)]
fn add_products<const ROWS: usize, const LINES: usize, const LONG: bool>(
    rvv: Rvv,
    rows: &[&[f32]],
    lines: [&[Line]; LINES],
    sums: &mut [Line],
    width: usize,
) {
    let steps = lines[0].len();
    assert!(rows.len() == ROWS && rows.iter().all(|row| row.len() >= steps));
    assert!(LINES <= 2 && lines[LINES - 1].len() == steps && (ROWS - 1) * width + LINES <= sums.len());
    let floats = |row: usize| rows[row % ROWS].as_ptr();
    for lane in rvv.passes() {
        // SAFETY: `rvv` shows that the CPU has vectors, and the lengths were just checked.
        unsafe {
            vector!(
                macros: ["asm/common.s", "asm/products.s"],
                constants: { LONG = LONG, ROWS = ROWS, LINES = LINES },
                code: ["add_products"],
                in("a0") floats(0), in("a1") floats(1), in("a2") floats(2), in("a3") floats(3),
                in("a4") Line::floats(lines[0]).as_ptr().wrapping_add(lane),
                in("a7") Line::floats(lines[LINES - 1]).as_ptr().wrapping_add(lane),
                in("a5") steps,
                in("a6") Line::floats_mut(sums).as_mut_ptr().add(lane),
                in("t1") width * size_of::<Line>(),
                clobber_abi("C"),
            );
        }
    }
}

/// Writes the first and the last of `lines`.
#[inline(always)]
fn widen_block<const LONG: bool, const ZVFH: bool>(
    rvv: Rvv,
    scale: i16,
    codes: &[u8; 32],
    lines: &mut [Line],
) {
    let last = lines.len() - 1;
    let floats = Line::floats_mut(lines).as_mut_ptr();
    for lane in rvv.passes() {
        // SAFETY: `rvv` shows that the CPU has these instructions. Each sixteen codes fill one of the lines.
        unsafe {
            vector!(
                macros: ["asm/common.s"],
                constants: { LONG = LONG, ZVFH = ZVFH },
                code: [
                    "rows 16",
                    "vle8.v v2, ({codes})",
                    "access vle8.v, v3, {codes}, 16, t0",
                    "vmv.v.x v4, {scale}",
                    "vsext.vf2 v6, v2",
                    "vsext.vf2 v7, v3",
                    "widen_halves v8, v4, v10",
                    "vfwcvt.f.x.v v12, v6",
                    "vfwcvt.f.x.v v14, v7",
                    "rows 32",
                    "vfmul.vv v12, v12, v8",
                    "vfmul.vv v14, v14, v8",
                    "vse32.v v12, ({first})",
                    "vse32.v v14, ({second})",
                ],
                scale = in(reg) scale, codes = in(reg) codes.as_ptr().add(lane),
                first = in(reg) floats.add(lane), second = in(reg) floats.add(last * LANES + lane),
                out("t0") _,
            );
        }
    }
}
