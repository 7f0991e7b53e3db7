//! The operations within a row.

use super::Interpreter;
use crate::backend::Input;
use crate::backend::cpu::rows::{sigmoid, softmax};
use crate::error::Result;
use crate::program::{Columns, Elementwise, Norm, ValueId, Write};

impl Interpreter<'_, '_> {
    pub(super) fn copy(&mut self, from: Columns, to: Columns, parts: usize, len: usize) -> Result<()> {
        let [from_len, to_len] = [from, to].map(|side| self.values.width(side.value) / parts);
        let (source, mut target) = (self.values.read(from.value), self.values.write(to.value)?);
        for (source, target) in source.chunks_exact(from_len).zip(target.chunks_exact_mut(to_len)) {
            target[to.first..][..len].copy_from_slice(&source[from.first..][..len]);
        }
        Ok(())
    }

    pub(super) fn norm(&mut self, norm: &Norm, from: ValueId, to: ValueId, write: Write) -> Result<()> {
        let out = &mut self.values.write(to)?;
        match write {
            Write::Store if from == to => self.compute.normalize(norm, out),
            Write::Store => self.compute.normalize_into(norm, &self.values.read(from), out),
            Write::Add => self.compute.add_normalized(norm, &self.values.read(from), out)?,
        }
        Ok(())
    }

    pub(super) fn elementwise(&mut self, function: &Elementwise, value: ValueId) -> Result<()> {
        let Self { compute, values, ubatch, .. } = self;
        let (rows, width) = (&mut *values.write(value)?, values.width(value));
        match *function {
            Elementwise::Zero => rows.fill(0.0),
            Elementwise::Scale(factor) => rows.iter_mut().for_each(|value| *value *= factor),
            Elementwise::AddVector(ref addend) => compute.add(addend, rows),
            Elementwise::MulVector(ref factors) => compute.for_rows(rows, width, |_, row| {
                row.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
            }),
            Elementwise::Add(addend) => add(rows, &values.read(addend)),
            Elementwise::Activate(activation) => compute.activate(activation, None, rows, width),
            Elementwise::Gate(activation, gates) => {
                compute.activate(activation, Some(&values.read(gates)), rows, width)
            }
            Elementwise::Weigh(weights) => {
                for (row, weight) in
                    rows.chunks_exact_mut(width).zip(values.read(weights).iter().copied().map(sigmoid))
                {
                    row.iter_mut().for_each(|value| *value *= weight);
                }
            }
            Elementwise::L2Normalize => compute.for_rows(rows, width, |_, row| {
                let length =
                    row.iter().map(|value| value * value).sum::<f32>().sqrt().max(Elementwise::LEAST_LENGTH);
                row.iter_mut().for_each(|value| *value /= length);
            }),
            Elementwise::Softmax => rows.chunks_exact_mut(width).for_each(softmax),
            Elementwise::AddControl(layer) => {
                if let Some(direction) =
                    ubatch.adapters.control.as_ref().and_then(|control| control.direction(layer))
                {
                    compute.add(direction, rows);
                }
            }
            Elementwise::AddDeepstack(part) => {
                for (&token, row) in values.tokens().iter().zip(rows.chunks_exact_mut(width)) {
                    if let Input::Embedding(parts) = ubatch.input[token as usize] {
                        add(row, &parts[part * width..]);
                    }
                }
            }
        }
        Ok(())
    }
}

fn add(values: &mut [f32], addends: &[f32]) {
    values.iter_mut().zip(addends).for_each(|(value, addend)| *value += addend);
}
