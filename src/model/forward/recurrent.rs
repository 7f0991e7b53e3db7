//! The layers that keep a state of fixed size. Each leaves a row for every token in `inner`.

use super::{Scratch, Work};
use crate::backend::cpu::{Activation, DeltaInputs, Finish, GridMut};
use crate::error::Result;
use crate::memory::RecurrentView;
use crate::model::Pass;
use crate::model::blocks::{DeltaNet, ShortConvolution};

impl<'p> Pass<'p> {
    fn states(&mut self) -> Result<&mut RecurrentView<'p>> {
        self.recurrent.as_mut().ok_or_else(|| unsupported!("a recurrent layer cannot run without its state"))
    }
}

impl Work<'_, '_> {
    pub(super) fn advance_delta_net(&mut self, layer: usize, block: &DeltaNet, rows: &[f32]) -> Result<()> {
        let Scratch { queries: heads, keys: decays, values: rates, inner, gates, .. } = &mut *self.scratch;
        let n_tokens = self.pass.input.len();
        let targets = [
            (&block.input, heads.resize(n_tokens * block.input.outputs)?),
            (&block.gate, gates.resize(n_tokens * block.gate.outputs)?),
            (&block.decay, decays.resize(n_tokens * block.decay.outputs)?),
            (&block.rate, rates.resize(n_tokens * block.rate.outputs)?),
        ];
        self.projector.project(rows, Finish::Store, targets)?;

        let (executor, out) = (&mut self.projector.executor, inner.resize(gates.len())?);
        self.pass.states()?.update(layer, |mut runs| {
            executor.convolve(&block.convolution, runs.iter(), GridMut::new(heads, block.input.outputs));
            executor.delta_net(&block.heads, &DeltaInputs { heads, gates, decays, rates }, runs.iter(), out)
        })
    }

    pub(super) fn advance_convolution(
        &mut self,
        layer: usize,
        block: &ShortConvolution,
        rows: &[f32],
    ) -> Result<()> {
        let Scratch { queries: input_gates, inner, gates, .. } = &mut *self.scratch;
        let width = block.input.outputs;
        let len = self.pass.input.len() * width;
        let targets = [
            (&block.input, inner.resize(len)?),
            (&block.input_gate, input_gates.resize(len)?),
            (&block.output_gate, gates.resize(len)?),
        ];
        self.projector.project(rows, Finish::Store, targets)?;

        let executor = &mut self.projector.executor;
        executor.activate(Activation::Identity, Some(input_gates), inner, width);
        self.pass.states()?.update(layer, |mut runs| {
            executor.convolve(&block.convolution, runs.iter(), GridMut::new(inner, width));
            Ok(())
        })?;
        executor.activate(Activation::Identity, Some(gates), inner, width);
        Ok(())
    }
}
