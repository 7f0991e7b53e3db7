//! One context's means to run a model: its threads, buffers, rope settings and adapters.

use std::sync::Arc;

use super::blocks::Network;
use super::forward::{Buffers, Forward, SLAB_TOKENS, Stream, Work, scratch_floats};
use super::projector::{Observer, Projector};
use super::{Adapters, Model, Rope};
use crate::backend::cpu::{Buffer, Executor, Finish};
use crate::error::Result;
use crate::memory::{CacheView, KvStore, Position, RecurrentView};

#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    Token(i32),
    /// Has `n_embd_inp` values.
    Embedding(&'a [f32]),
}

/// What a token takes from the rest of its batch.
#[derive(Clone, Copy, Debug)]
pub struct Surroundings {
    /// How many positions its sequence has with this batch.
    pub length: usize,
    /// Whether it is in the second text of a pair that is ranked.
    pub is_second_text: bool,
}

/// One micro-batch.
pub struct Pass<'a> {
    pub threads: usize,
    pub input: &'a [Input<'a>],
    pub positions: &'a [Position],
    pub surroundings: &'a [Surroundings],
    /// For the layers that see the whole context.
    pub full: CacheView<'a>,
    pub window: Option<CacheView<'a>>,
    pub recurrent: Option<RecurrentView<'a>>,
    /// The tokens whose results are wanted, in ascending order.
    pub outputs: &'a [u32],
    /// A row for each output, as also in `embeddings`.
    pub logits: Option<&'a mut [f32]>,
    pub embeddings: Option<&'a mut [f32]>,
    /// What is to be pooled, in a model whose embeddings have another width.
    pub states: Option<&'a mut [f32]>,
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

    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    /// Takes a pooled vector through the model's last modules.
    pub fn finish_embedding(&mut self, pooled: &[f32], embedding: &mut [f32]) -> Result<()> {
        self.after_pooling(pooled, |network, projector, stream| {
            stream.apply(projector, &network.pipeline.pooled, pooled.len())?;
            embedding.copy_from_slice(&stream.hidden);
            Ok(())
        })
    }

    /// The rank head. A model without one gives the first values of the embedding.
    pub fn classify(&mut self, pooled: &[f32], scores: &mut [f32]) -> Result<()> {
        self.after_pooling(pooled, |Network { classifier, .. }, projector, Stream { hidden, .. }| {
            if let Some((linear, activation)) = &classifier.hidden {
                projector.project(pooled, Finish::Store, [(linear, hidden)])?;
                projector.executor.activate(*activation, None, hidden, linear.outputs);
            }
            match &classifier.output {
                Some(linear) => projector.project(hidden, Finish::Store, [(linear, scores)])?,
                None => scores.iter_mut().zip(hidden.iter()).for_each(|(score, value)| *score = *value),
            }
            if classifier.softmax {
                let peak = scores.iter().copied().fold(f32::MIN, f32::max);
                let total: f32 = scores.iter().map(|score| (score - peak).exp()).sum();
                scores.iter_mut().for_each(|score| *score = (*score - peak).exp() / total);
            }
            Ok(())
        })
    }

    /// Runs `steps` on a stream that holds this one row.
    fn after_pooling(
        &mut self,
        row: &[f32],
        steps: impl FnOnce(&Network, &mut Projector, &mut Stream) -> Result<()>,
    ) -> Result<()> {
        let Self { adapters, model, executor, buffers: Buffers { stream, .. }, low_rank, .. } = self;
        let (network, weights) = model.parts()?;
        stream.hidden.resize(row.len())?.copy_from_slice(row);
        executor.run(1, |executor| {
            steps(network, &mut Projector { executor, weights, adapters, low_rank, observer: None }, stream)
        })
    }
}
