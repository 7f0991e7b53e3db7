//! The inner loops of the delta rule and of the short convolution.

use super::Rvv;
use crate::convolution::MAX_TAPS;
use crate::delta_net::{DeltaToken, ROWS, StateRows};
use crate::simd::{LANES, Line};

/// Stores the sum of the lanes of v16, v20, v24 and v28.
macro_rules! store_four_sums {
    () => {
        "vmv.s.x v4, zero
         .irp sum, v16, v20, v24, v28
             vfredusum.vs \\sum, \\sum, v4
         .endr
         vsetivli zero, 1, e32, m1, ta, ma
         .irp sum, v16, v20, v24, v28
             vse32.v \\sum, ({sums})
             addi {sums}, {sums}, 4
         .endr"
    };
}

impl Rvv {
    /// Updates the rows from `first` on, and gives their answers to the query.
    pub(super) fn learn_rows(self, token: &DeltaToken, first: usize, rows: &mut StateRows) -> [f32; ROWS] {
        let lines = token.key.len() / LANES;
        assert!(lines > 0 && token.query.len() >= lines * LANES && rows.iter().all(|row| row.len() == lines));
        let [a, b, c, d] = rows.each_mut().map(|row| row.as_mut_ptr());
        let (mut recalled, mut answers) = ([0.0; ROWS], [0.0; ROWS]);
        // SAFETY: `self` shows that the CPU has vectors, and every stream was just checked to have that many lines.
        unsafe {
            vector!(
                code: [
                    "vsetvl zero, {lanes}, {vtype}",
                    ".irp sum, v16, v20, v24, v28", "vmv.v.i \\sum, 0", ".endr",
                    "2: vle32.v v4, ({key})",
                    "vle32.v v8, ({a})",
                    "vle32.v v12, ({b})", "vfmacc.vv v16, v8, v4",
                    "vle32.v v8, ({c})", "vfmacc.vv v20, v12, v4",
                    "vle32.v v12, ({d})", "vfmacc.vv v24, v8, v4",
                    ".irp stream, {key}, {a}, {b}, {c}, {d}", "addi \\stream, \\stream, 64", ".endr",
                    "addi {left}, {left}, -1",
                    "vfmacc.vv v28, v12, v4",
                    "bnez {left}, 2b",
                    store_four_sums!(),
                ],
                lanes = in(reg) LANES, vtype = in(reg) self.sixteen_floats(), left = inout(reg) lines => _,
                a = inout(reg) a => _, b = inout(reg) b => _, c = inout(reg) c => _, d = inout(reg) d => _,
                key = inout(reg) token.key.as_ptr() => _, sums = inout(reg) recalled.as_mut_ptr() => _,
            );
        }
        let correction = |row: usize| token.correction(first + row, recalled[row]);
        macro_rules! update {
            ($row:literal, $correction:literal, $line:literal, $sum:literal) => {
                concat!(
                    "vle32.v ",
                    $line,
                    ", (",
                    $row,
                    ")\n",
                    "vfmul.vf ",
                    $line,
                    ", ",
                    $line,
                    ", {decay}\n",
                    "vfmacc.vf ",
                    $line,
                    ", ",
                    $correction,
                    ", v0\n",
                    "vse32.v ",
                    $line,
                    ", (",
                    $row,
                    ")\n",
                    "vfmacc.vv ",
                    $sum,
                    ", ",
                    $line,
                    ", v4",
                )
            };
        }
        // SAFETY: as above.
        unsafe {
            vector!(
                code: [
                    "vsetvl zero, {lanes}, {vtype}",
                    ".irp sum, v16, v20, v24, v28", "vmv.v.i \\sum, 0", ".endr",
                    "2: vle32.v v0, ({key})",
                    "vle32.v v4, ({query})",
                    update!("{a}", "{to_a}", "v8", "v16"),
                    update!("{b}", "{to_b}", "v12", "v20"),
                    update!("{c}", "{to_c}", "v8", "v24"),
                    update!("{d}", "{to_d}", "v12", "v28"),
                    ".irp stream, {key}, {query}, {a}, {b}, {c}, {d}", "addi \\stream, \\stream, 64", ".endr",
                    "addi {left}, {left}, -1",
                    "bnez {left}, 2b",
                    store_four_sums!(),
                ],
                lanes = in(reg) LANES, vtype = in(reg) self.sixteen_floats(), left = inout(reg) lines => _,
                a = inout(reg) a => _, b = inout(reg) b => _, c = inout(reg) c => _, d = inout(reg) d => _,
                to_a = in(freg) correction(0), to_b = in(freg) correction(1),
                to_c = in(freg) correction(2), to_d = in(freg) correction(3), decay = in(freg) token.decay,
                key = inout(reg) token.key.as_ptr() => _, query = inout(reg) token.query.as_ptr() => _,
                sums = inout(reg) answers.as_mut_ptr() => _,
            );
        }
        answers
    }

    /// The sum of the weights times the lines of a ring, from line `oldest` on.
    pub(super) fn filter_ring(self, weights: &[Line], ring: &[Line; MAX_TAPS], oldest: usize) -> Line {
        const { assert!(MAX_TAPS.is_power_of_two()) };
        assert!(!weights.is_empty());
        let mut sum = Line::default();
        // SAFETY: `self` shows that the CPU has vectors, and the mask keeps each load in the ring.
        unsafe {
            vector!(
                code: [
                    "vsetvl zero, {lanes}, {vtype}",
                    "vmv.v.i v8, 0",
                    "2: andi t0, {offset}, {mask}",
                    "add t0, t0, {ring}",
                    "vle32.v v12, ({weights})",
                    "vle32.v v16, (t0)",
                    "addi {weights}, {weights}, 64",
                    "addi {offset}, {offset}, 64",
                    "vfmacc.vv v8, v12, v16",
                    "bne {weights}, {end}, 2b",
                    "vse32.v v8, ({sum})",
                ],
                lanes = in(reg) LANES, vtype = in(reg) self.sixteen_floats(), sum = in(reg) &mut sum,
                ring = in(reg) ring, offset = inout(reg) oldest * size_of::<Line>() => _,
                mask = const (MAX_TAPS - 1) * size_of::<Line>(),
                weights = inout(reg) weights.as_ptr() => _, end = in(reg) weights.as_ptr_range().end,
                out("t0") _,
            );
        }
        sum
    }
}
