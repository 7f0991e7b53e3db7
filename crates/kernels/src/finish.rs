//! What happens to a matrix's sums on their way to the output, while they are still in the cache.

use super::activation::Activation;
use super::simd::{Floats, LANES, Line, Simd};
use super::view::GridMut;

/// A task's part of a row is too short for the CPU to foresee the next.
const ROWS_AHEAD: usize = 4;

/// The sums of a product, as `[panel][token]`, and what completes them.
#[derive(Clone, Copy)]
pub struct Sums<'a> {
    pub lines: &'a [Line],
    pub scale: f32,
    /// One value for each matrix row.
    pub bias: Option<&'a [f32]>,
}

/// What becomes of a product `y`.
#[derive(Clone, Copy)]
pub enum Finish<Gate> {
    /// `out = y`
    Store,
    /// `out += y`
    Add,
    /// `out = f(y)`
    Activate(Activation),
    /// `out = f(gate) * y`
    Gated(Activation, Gate),
}

impl<Gate> Finish<Gate> {
    pub fn map_gate<T>(self, convert: impl FnOnce(Gate) -> T) -> Finish<T> {
        match self {
            Self::Store => Finish::Store,
            Self::Add => Finish::Add,
            Self::Activate(activation) => Finish::Activate(activation),
            Self::Gated(activation, gate) => Finish::Gated(activation, convert(gate)),
        }
    }
}

impl Sums<'_> {
    #[inline(always)]
    fn get<S: Simd>(&self, simd: S, panel: usize, line: usize) -> Floats<S> {
        let value = Floats::load(simd, &self.lines[line].0) * self.scale;
        match self.bias {
            Some(bias) => value + Floats::load_some(simd, &bias[panel * LANES..]),
            None => value,
        }
    }
}

/// `out` has a row for each token.
#[inline(always)]
pub fn finish<S: Simd>(simd: S, sums: Sums, finish: Finish<Sums>, mut out: GridMut) {
    let tokens = out.rows();
    for token in 0..tokens {
        fetch_row(simd, &mut out, token + ROWS_AHEAD);
        for (panel, out) in out.row(token).chunks_mut(LANES).enumerate() {
            let line = panel * tokens + token;
            let value = sums.get(simd, panel, line);
            let value = match finish {
                Finish::Store => value,
                Finish::Add => value + Floats::load_some(simd, out),
                Finish::Activate(activation) => activation.apply(value),
                Finish::Gated(activation, gate) => activation.gate(gate.get(simd, panel, line), value),
            };
            value.store_some(out);
        }
    }
}

#[inline(always)]
fn fetch_row<S: Simd>(simd: S, out: &mut GridMut, row: usize) {
    if row < out.rows() {
        for line in out.row(row).chunks(LANES) {
            simd.prefetch(line.as_ptr().cast());
        }
    }
}

/// `out[rows[t]] += weights[t] * y` for each token `t` of the product.
#[inline(always)]
pub fn scatter<S: Simd>(simd: S, sums: Sums, rows: &[u32], weights: &[f32], out: &mut GridMut) {
    for (token, (&row, &weight)) in rows.iter().zip(weights).enumerate() {
        for (panel, out) in out.row(row as usize).chunks_mut(LANES).enumerate() {
            let value = sums.get(simd, panel, panel * rows.len() + token);
            (value * weight + Floats::load_some(simd, out)).store_some(out);
        }
    }
}

/// `row = f(row)`, or `row = f(gate) * row`: the same as [`finish`] gives, for products that had more added.
#[inline(always)]
pub fn activate<S: Simd>(simd: S, activation: Activation, gate: Option<&[f32]>, row: &mut [f32]) {
    for (index, out) in row.chunks_mut(LANES).enumerate() {
        let value = Floats::load_some(simd, out);
        let value = match gate {
            Some(gate) => activation.gate(Floats::load_some(simd, &gate[index * LANES..]), value),
            None => activation.apply(value),
        };
        value.store_some(out);
    }
}
