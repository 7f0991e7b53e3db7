//! The forward pass, from tokens to logits.

mod attention;
mod embed;
mod feed_forward;
mod latent;
mod outputs;
mod recurrent;
mod sizes;

pub use sizes::scratch_floats;

use super::blocks::{Layer, Mixer, Network, Residual};
use super::projector::Projector;
use super::{Config, Input, Pass, Rope};
use crate::backend::cpu::{Buffer, Finish, Routing};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Visibility;

/// Tokens that go through a perceptron together, which bounds the widest buffer.
pub const SLAB_TOKENS: usize = 256;

#[derive(Default)]
pub struct Buffers {
    pub stream: Stream,
    pub scratch: Scratch,
}

/// A row for each token that is still in the pass.
#[derive(Default)]
pub struct Stream {
    pub hidden: Buffer,
    /// The input of the block at hand.
    normed: Buffer,
    /// Its output, where that has a norm of its own to go through.
    update: Buffer,
}

#[derive(Default)]
pub struct Scratch {
    /// The tokens that are still in the pass.
    tokens: Vec<u32>,
    /// These three have a row for every token of the pass. The angles are for full and for windowed layers.
    pub angles: [Buffer; 2],
    query_gains: Buffer,
    layer_embeddings: Buffer,
    /// What each token sees in the layers that are masked.
    masked: Visibility,
    /// Whether `queries` has those of the layer at hand already.
    has_queries: bool,
    queries: Buffer,
    keys: Buffer,
    values: Buffer,
    /// What a block's last matrix is to multiply.
    inner: Buffer,
    gates: Buffer,
    routing: Routing,
}

/// What blocks are computed with.
pub struct Work<'a, 'p> {
    pub network: &'a Network,
    pub rope: &'a Rope,
    pub projector: Projector<'a, 'p>,
    pub scratch: &'a mut Scratch,
    pub pass: Pass<'p>,
}

pub struct Forward<'a, 'p> {
    pub config: &'a Config,
    pub stream: &'a mut Stream,
    pub work: Work<'a, 'p>,
}

impl Forward<'_, '_> {
    pub fn run(mut self) -> Result<()> {
        let network = self.work.network;
        self.embed()?;
        network.mask.map_or(Ok(()), |mask| self.work.narrow_sight(mask))?;
        let last_remembering = network.last_remembering();
        for (index, layer) in network.layers.iter().enumerate() {
            if (self.work.pass.abort)() {
                return Err(Error::new(ErrorKind::Cancelled, "the abort callback stopped the batch"));
            }
            let Pass { input, outputs, .. } = self.work.pass;
            let narrows = Some(index) == last_remembering && outputs.len() < input.len();

            self.enter(&layer.mixer)?;
            self.work.remember(index, &layer.mixer.block, &self.stream.normed, narrows)?;
            if narrows {
                if outputs.is_empty() {
                    return Ok(());
                }
                self.keep_outputs();
            }
            self.leave(&layer.mixer, |work, mixer, rows, out| work.recall(index, mixer, rows, out))?;

            self.enter(&layer.feed_forward)?;
            self.leave(&layer.feed_forward, |work, block, rows, out| work.feed_forward(block, rows, out))?;
            if let Some(residual) = &layer.own_embedding {
                self.enter(residual)?;
                self.leave(residual, |work, block, rows, out| {
                    work.add_own_embedding(index, block, rows, out)
                })?;
            }
            self.close(index, layer);
        }
        self.write_outputs()
    }

    /// Makes a block's input.
    fn enter<Block>(&mut self, residual: &Residual<Block>) -> Result<()> {
        let Stream { hidden, normed, .. } = self.stream;
        let normed = normed.resize(hidden.len())?;
        match &residual.before {
            Some(norm) => self.work.projector.executor.normalize_into(norm, hidden, normed),
            None => normed.copy_from_slice(hidden),
        }
        Ok(())
    }

    /// Has `add_output` add a block's output for some rows to others, and takes that into the stream.
    fn leave<Block>(
        &mut self,
        Residual { block, behind, after, .. }: &Residual<Block>,
        add_output: impl FnOnce(&mut Work, &Block, &[f32], &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let Stream { hidden, normed, update } = self.stream;
        match behind {
            None => add_output(&mut self.work, block, normed, hidden)?,
            Some(norm) => {
                add_output(&mut self.work, block, normed, update.zeros(hidden.len())?)?;
                self.work.projector.executor.add_normalized(norm, update, hidden)?;
            }
        }
        if let Some(norm) = after {
            self.work.projector.executor.normalize(norm, hidden);
        }
        Ok(())
    }

    /// Drops the tokens that were only there to be remembered.
    fn keep_outputs(&mut self) {
        let outputs = self.work.pass.outputs;
        self.stream.hidden.keep_rows(outputs, self.config.n_embd);
        self.stream.normed.keep_rows(outputs, self.config.n_embd);
        self.work.scratch.tokens.clear();
        self.work.scratch.tokens.extend_from_slice(outputs);
    }

    /// What happens between one layer and the next.
    fn close(&mut self, index: usize, layer: &Layer) {
        let (Work { projector, scratch, pass, .. }, hidden) = (&mut self.work, &mut self.stream.hidden);
        let n_embd = self.config.n_embd;
        if let Some(scale) = layer.scale {
            hidden.iter_mut().for_each(|value| *value *= scale);
        }
        if let Some(direction) =
            projector.adapters.control.as_ref().and_then(|control| control.direction(index))
        {
            projector.executor.add(direction, hidden);
        }
        if let Some(part) = layer.picture_part {
            for (&token, row) in scratch.tokens.iter().zip(hidden.chunks_exact_mut(n_embd)) {
                if let Input::Embedding(parts) = pass.input[token as usize] {
                    row.iter_mut().zip(&parts[part * n_embd..]).for_each(|(value, addend)| *value += addend);
                }
            }
        }
    }
}

impl Work<'_, '_> {
    /// Leaves in the memory what later tokens need of these. `narrows` says that only the outputs will go on.
    fn remember(&mut self, layer: usize, mixer: &Mixer, rows: &[f32], narrows: bool) -> Result<()> {
        match mixer {
            Mixer::Attention(block) => return self.store_keys_and_values(layer, block, rows, !narrows),
            Mixer::Latent(block) => return self.store_latent(layer, block, rows),
            Mixer::DeltaNet(block) => self.advance_delta_net(layer, block, rows)?,
            Mixer::ShortConvolution(block) => self.advance_convolution(layer, block, rows)?,
        }
        if narrows {
            let inner = &mut self.scratch.inner;
            inner.keep_rows(self.pass.outputs, inner.len() / self.pass.input.len());
        }
        Ok(())
    }

    /// Adds what the tokens that are still in the pass learn from the memory to `out`.
    fn recall(&mut self, layer: usize, mixer: &Mixer, rows: &[f32], out: &mut [f32]) -> Result<()> {
        let output = match mixer {
            Mixer::Attention(block) => self.attend(layer, block, rows).map(|()| &block.output)?,
            Mixer::Latent(block) => return self.attend_to_latent(layer, block, rows, out),
            Mixer::DeltaNet(block) => &block.output,
            Mixer::ShortConvolution(block) => &block.output,
        };
        self.projector.project(&self.scratch.inner, Finish::Add, [(output, out)])
    }
}
