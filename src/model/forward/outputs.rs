//! From the last layer's states to logits and embeddings.

use super::{Forward, Stream, Work};
use crate::backend::cpu::{Activation, Buffer, Finish};
use crate::error::Result;
use crate::model::blocks::{Linear, Module, Shortcut};
use crate::model::projector::Projector;

/// What PyTorch divides a row of zeros by.
const LEAST_LENGTH: f32 = 1e-12;

impl Forward<'_, '_> {
    pub(super) fn write_outputs(self) -> Result<()> {
        let (Work { network, mut projector, pass, .. }, stream) = (self.work, self.stream);
        ensure!(
            !network.is_decoder || network.output.is_some() || pass.embeddings.is_some(),
            "the model has no output matrix (lm_head), so it gives only embeddings: switch those on"
        );
        if let Some(norm) = &network.output_norm {
            projector.executor.normalize(norm, &mut stream.hidden);
        }
        if let Some((output, logits)) = network.output.as_ref().zip(pass.logits) {
            let computed = &mut logits[..pass.outputs.len() * output.outputs];
            projector.project(&stream.hidden, Finish::Store, [(output, computed)])?;
            if let Some(cap) = network.logit_cap {
                projector.executor.activate(Activation::SoftCap(cap), None, computed, output.outputs);
            }
            spread(logits, output.outputs, self.config.n_vocab);
        }
        let Some(embeddings) = pass.embeddings else { return Ok(()) };
        let pipeline = &network.pipeline;
        stream.apply(&mut projector, &pipeline.per_token, self.config.n_embd)?;
        if let Some(states) = pass.states {
            // Callers know of one width. A token gets it by counting as a text of its own.
            states.copy_from_slice(&stream.hidden);
            let (width, pooled_width) = (self.config.n_embd_token, pipeline.pooled_width(self.config.n_embd));
            let pooled = stream.hidden.resize(pass.outputs.len() * pooled_width)?;
            for (state, pooled) in states.chunks_exact(width).zip(pooled.chunks_exact_mut(pooled_width)) {
                pooled.chunks_exact_mut(width).for_each(|part| part.copy_from_slice(state));
            }
            stream.apply(&mut projector, &pipeline.pooled, pooled_width)?;
        }
        embeddings.copy_from_slice(&stream.hidden);
        Ok(())
    }
}

/// An output matrix that is smaller than the vocabulary has the rows of its last tokens. The others are impossible.
fn spread(logits: &mut [f32], computed: usize, n_vocab: usize) {
    if computed < n_vocab {
        for row in (0..logits.len() / n_vocab).rev() {
            let possible = (row + 1) * n_vocab - computed;
            logits.copy_within(row * computed..(row + 1) * computed, possible);
            logits[row * n_vocab..possible].fill(f32::NEG_INFINITY);
        }
    }
}

impl Stream {
    /// Takes the rows of `hidden`, which have this width, through the modules.
    pub fn apply(&mut self, projector: &mut Projector, modules: &[Module], mut width: usize) -> Result<()> {
        let Self { hidden, normed: next, .. } = self;
        for module in modules {
            let outputs = module.outputs(width);
            match module {
                Module::Dense { linear, activation, shortcut } => {
                    dense(projector, (linear, *activation, shortcut), hidden, next)?;
                    std::mem::swap(hidden, next);
                }
                Module::LayerNorm(norm) => projector.executor.normalize(norm, hidden),
                Module::Normalize => projector.executor.for_rows(hidden, width, |_, row| {
                    let length = row.iter().map(|value| value * value).sum::<f32>().sqrt().max(LEAST_LENGTH);
                    row.iter_mut().for_each(|value| *value /= length);
                }),
                Module::Truncate(_) => {
                    let kept = next.resize(hidden.len() / width * outputs)?.chunks_exact_mut(outputs);
                    kept.zip(hidden.chunks_exact(width))
                        .for_each(|(to, row)| to.copy_from_slice(&row[..outputs]));
                    std::mem::swap(hidden, next);
                }
            }
            width = outputs;
        }
        Ok(())
    }
}

fn dense(
    projector: &mut Projector,
    (linear, activation, shortcut): (&Linear, Activation, &Shortcut),
    rows: &[f32],
    out: &mut Buffer,
) -> Result<()> {
    let out = projector.project_into(rows, linear, out)?;
    projector.executor.activate(activation, None, out, linear.outputs);
    match shortcut {
        Shortcut::None => {}
        Shortcut::Identity => out.iter_mut().zip(rows).for_each(|(value, addend)| *value += addend),
        Shortcut::Linear(linear) => projector.project(rows, Finish::Add, [(linear, out)])?,
    }
    Ok(())
}
