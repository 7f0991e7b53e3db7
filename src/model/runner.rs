//! One context's means to run a model: its threads, buffers, rope settings and adapters.

use std::sync::Arc;

use super::forward::{Buffers, Forward, SLAB_TOKENS, Work, scratch_floats};
use super::projector::{Observer, Projector};
use super::{Adapters, Model, Rope};
use crate::error::Result;
use crate::exec::{Buffer, Executor, Finish};
use crate::memory::{CacheView, KvStore, Position, RecurrentView};

#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    Token(i32),
    /// Has `n_embd_inp` values.
    Embedding(&'a [f32]),
}

/// One micro-batch.
pub struct Pass<'a> {
    pub threads: usize,
    pub input: &'a [Input<'a>],
    pub positions: &'a [Position],
    /// For the layers that see the whole context.
    pub full: CacheView<'a>,
    pub window: Option<CacheView<'a>>,
    pub recurrent: Option<RecurrentView<'a>>,
    /// The tokens whose results are wanted, in ascending order.
    pub outputs: &'a [u32],
    /// A row for each output, as also in `embeddings`.
    pub logits: Option<&'a mut [f32]>,
    pub embeddings: Option<&'a mut [f32]>,
    /// Asked before each layer.
    pub abort: &'a mut dyn FnMut() -> bool,
    /// Told what each of the model's matrices is multiplied by.
    pub observer: Option<Observer<'a>>,
}

pub struct Runner {
    pub adapters: Arc<Adapters>,
    model: Arc<Model>,
    rope: Rope,
    executor: Executor,
    buffers: Buffers,
    low_rank: Buffer,
    /// Of the latest pass, for the steps between passes.
    threads: usize,
}

impl Runner {
    pub fn new(model: Arc<Model>, rope: Rope) -> Result<Self> {
        model.parts()?;
        let (adapters, executor, buffers, low_rank) = Default::default();
        Ok(Self { adapters, model, rope, executor, buffers, low_rank, threads: 1 })
    }

    /// About what a pass of this many tokens needs beside the cache and its outputs.
    pub fn scratch_bytes(model: &Model, n_tokens: usize, threads: usize) -> usize {
        let floats = model.network.as_ref().map_or(0, |network| scratch_floats(network, n_tokens));
        floats.saturating_mul(size_of::<f32>()).saturating_add(Executor::thread_bytes(threads))
    }

    pub fn forward(&mut self, mut pass: Pass) -> Result<()> {
        let Self { adapters, model, rope, executor, buffers: Buffers { stream, scratch }, low_rank, threads } =
            self;
        let (network, weights) = model.parts()?;
        *threads = pass.threads;
        executor.run(pass.threads, |executor| {
            let projector =
                Projector { executor, weights, adapters, low_rank, observer: pass.observer.take() };
            Forward { config: &model.config, stream, work: Work { network, rope, projector, scratch, pass } }
                .run()
        })
    }

    /// Moves the keys in some cells by a number of positions each.
    pub fn shift(&mut self, cache: &mut KvStore, shifts: &[(u32, i32)]) -> Result<()> {
        let Self { model, rope, executor, buffers, .. } = self;
        let (layers, tables) = (&model.parts()?.0.layers, &mut buffers.scratch.angles);
        executor.run(self.threads, |executor| {
            for shifts in shifts.chunks(SLAB_TOKENS) {
                for (frequencies, table) in rope.tables().zip(&mut *tables) {
                    let rows =
                        table.resize(shifts.len() * frequencies.row_len())?.chunks_mut(frequencies.row_len());
                    rows.zip(shifts).for_each(|(row, shift)| frequencies.fill_shift(shift.1, row));
                }
                for (index, layer) in layers.iter().enumerate() {
                    let turning =
                        layer.mixer.block.turning().filter(|_| cache.shape().layer(index).is_some());
                    if let Some(angles) = turning.and_then(|turning| rope.angles(turning, tables)) {
                        executor.turn_keys((cache, index), shifts.iter().map(|shift| shift.0), angles)?;
                    }
                }
            }
            Ok(())
        })
    }

    /// The rank head. A model without one gives the first values of the embedding.
    pub fn classify(&mut self, pooled: &[f32], scores: &mut [f32]) -> Result<()> {
        let Self { adapters, model, executor, buffers, low_rank, .. } = self;
        let (network, weights) = model.parts()?;
        let classifier = &network.classifier;
        executor.run(1, |executor| -> Result<()> {
            let mut projector = Projector { executor, weights, adapters, low_rank, observer: None };
            let hidden = buffers.stream.hidden.resize(pooled.len())?;
            hidden.copy_from_slice(pooled);
            if let Some(linear) = &classifier.hidden {
                projector.project(pooled, Finish::Store, [(linear, hidden)])?;
                hidden.iter_mut().for_each(|value| *value = value.tanh());
            }
            if let Some(linear) = &classifier.output {
                return projector.project(hidden, Finish::Store, [(linear, scores)]);
            }
            scores.iter_mut().zip(&*hidden).for_each(|(score, value)| *score = *value);
            Ok(())
        })?;
        if classifier.softmax {
            let peak = scores.iter().copied().fold(f32::MIN, f32::max);
            let total: f32 = scores.iter().map(|score| (score - peak).exp()).sum();
            scores.iter_mut().for_each(|score| *score = (*score - peak).exp() / total);
        }
        Ok(())
    }
}
