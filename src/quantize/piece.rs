//! One thread's share of a tensor: read, checked and converted.

use half::{bf16, f16};
use zerocopy::IntoBytes;

use super::guess;
use super::plan::TensorStep;
use crate::backend::cpu::Worker;
use crate::error::Result;
use crate::kernels::{self, ENCODE_LINES, LANES, Line, Matrix, Unquantized};
use crate::quant::TensorType::{self, BF16, F16, F32};
use crate::quant::row_encoder;
use crate::source::{ALIGNMENT, Source, TensorInfo};

/// The most weights in a piece: whole blocks of any type, and few enough to stay in the second-level cache.
pub const PIECE_LEN: usize = 1 << 16;

/// Some whole rows of one matrix, or a part of one long row.
#[derive(Clone, Copy)]
pub struct TensorPiece<'a> {
    pub step: &'a TensorStep<'a>,
    /// In weights, as is `len`.
    pub start: usize,
    pub len: usize,
}

impl<'a> TensorPiece<'a> {
    pub fn all_of(step: &'a TensorStep) -> impl Iterator<Item = Self> {
        let ([cols, rows, ..], mut start) = (step.from.dims, 0);
        std::iter::from_fn(move || {
            if start == step.from.elements() {
                return None;
            }
            let len = match cols > PIECE_LEN {
                true => PIECE_LEN.min(cols - start % cols),
                false => (PIECE_LEN / cols).min(rows - start / cols % rows) * cols,
            };
            start += len;
            Some(Self { step, start: start - len, len })
        })
    }

    /// With the tensor's padding, if this is its end.
    pub fn byte_len(&self) -> usize {
        let end = self.step.ty.row_bytes(self.start + self.len);
        let is_last = self.start + self.len == self.step.from.elements();
        end.next_multiple_of(if is_last { ALIGNMENT } else { 1 }) - self.step.ty.row_bytes(self.start)
    }

    pub fn convert(&self, source: &Source, worker: &mut Worker, out: &mut [u8]) -> Result<()> {
        let (from, ty) = (self.step.from, self.step.ty);
        let (out, padding) = out.split_at_mut(ty.row_bytes(self.len));
        padding.fill(0);
        if ty == from.ty && !kernels::supports(ty) {
            return source.read_at(from, ty.row_bytes(self.start), out);
        }

        let ([cols, rows, ..], kernels) = (from.dims, worker.kernels);
        let (in_row, row_len) = (self.start % cols, cols.min(self.len));
        let importance = match self.step.importance {
            Some(all) => Some(&all[self.start / (cols * rows) * cols + in_row..][..row_len]),
            None if ty != from.ty && guess::is_worthwhile(from, ty) => {
                let guess = self.step.guess.get_or_init(|| guess::importance(source, from, worker));
                Some(guess.as_deref().map_err(Clone::clone)?)
            }
            None => None,
        };

        let Rows { stored, values, scratch } = Rows::read(source, from, self.start, self.len, worker)?;
        self.check(values, if ty == from.ty { f32::MAX } else { largest_value(ty) })?;
        if ty == from.ty {
            out.copy_from_slice(stored);
        } else if let Some(encode_row) = row_encoder(ty) {
            for (values, row) in values.chunks(row_len).zip(out.chunks_mut(ty.row_bytes(row_len))) {
                encode_row(values, importance, row);
            }
        } else {
            let is_measured = self.step.importance.is_some();
            kernels.encode(ty, Unquantized { values, cols: row_len, importance, is_measured }, out, scratch);
        }
        Ok(())
    }

    fn check(&self, values: &[f32], limit: f32) -> Result<()> {
        let fits = |value: &f32| value.abs() <= limit;
        // Without an early exit, this runs on vectors.
        if values.iter().fold(true, |all, value| all & fits(value)) {
            return Ok(());
        }
        let at = values.iter().position(|value| !fits(value)).unwrap_or_default();
        let (name, cols, value) = (&self.step.from.name, self.step.from.dims[0], values[at]);
        let place = format!("row {}, column {}", (self.start + at) / cols, (self.start + at) % cols);
        Err(match value.is_finite() {
            true => invalid!(
                "tensor '{name}' holds {value:e} at {place}, which is too large for {}",
                self.step.ty
            ),
            false => invalid!("tensor '{name}' holds {value} at {place}; weights must be finite"),
        })
    }
}

/// Part of a tensor in a worker's scratch.
pub struct Rows<'a> {
    stored: &'a [u8],
    pub values: &'a [f32],
    /// What is left for the encoder.
    scratch: &'a mut [Line],
}

impl<'a> Rows<'a> {
    pub fn read(
        source: &Source,
        from: &TensorInfo,
        start: usize,
        len: usize,
        worker: &'a mut Worker,
    ) -> Result<Self> {
        let lines = len.div_ceil(LANES);
        worker.scratch.resize((2 * lines + ENCODE_LINES) * LANES)?;
        let (stored, scratch) = worker.scratch.lines().split_at_mut(lines);
        let (values, scratch) = scratch.split_at_mut(lines);
        let stored = &mut stored.as_mut_bytes()[..from.ty.row_bytes(len)];
        source.read_at(from, from.ty.row_bytes(start), stored)?;
        if matches!(from.ty, F32 | F16 | BF16) {
            worker.kernels.decode_cache_row(from.ty, stored, values);
        } else {
            let blocks = Matrix { ty: from.ty, rows: 1, cols: len, bytes: stored, packed: false };
            blocks.read_row(0, &mut Line::floats_mut(values)[..len]);
        }
        Ok(Self { stored, values: &Line::floats(values)[..len], scratch })
    }
}

/// The scales of blocks are F16.
fn largest_value(ty: TensorType) -> f32 {
    match ty {
        F32 => f32::MAX,
        BF16 => bf16::MAX.into(),
        _ => f16::MAX.into(),
    }
}
