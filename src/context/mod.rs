//! A model at work: its memory, the batches that go in and the outputs that come out.

mod batch;
mod check;
mod engine;
mod estimate;
mod options;
mod outputs;
mod pass;
mod perf;
mod plan;
mod pooling;
mod seal;
mod split;
mod state;

use std::collections::HashSet;
use std::sync::Arc;

pub use batch::{Batch, BatchRules, Entry, Limits, Row};
use engine::{Engine, Request};
pub use estimate::Estimate;
pub use options::{Mode, Options, Sizes, Threads};
pub use pass::ObserverCallback;
pub use perf::{Perf, Work};
use seal::Origin;
pub use state::{FileKind, Part, StateFile};

use crate::error::{Error, Result};
pub use crate::memory::MAX_SEQUENCES;
use crate::memory::{Layout, Memory};
use crate::model::{Adapters, ControlVector, Lora, Model, Runner};
use crate::os::clock::micros;
use crate::source::Kept;

/// Asked during a batch whether to stop.
pub type AbortCallback = Box<dyn FnMut() -> bool>;

/// The bytes that a context takes once its cache is full and it has run a pass of `n_ubatch` tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUse {
    pub model: usize,
    pub context: usize,
    pub compute: usize,
}

pub struct Context {
    pub mode: Mode,
    pub perf: Perf,
    pub abort: AbortCallback,
    model: Arc<Model>,
    sizes: Sizes,
    flash_attention: bool,
    origin: Origin,
    rules: BatchRules,
    /// An encoder has no memory, and so no layout.
    layout: Option<Layout>,
    memory: Option<Arc<Memory>>,
    engine: Option<Engine>,
}

impl Context {
    pub fn new(model: Arc<Model>, options: &Options) -> Result<Self> {
        let mode = Mode::resolve(options, &model.config);
        let sizes = Sizes::resolve(options, model.config.n_ctx_train, mode.causal)?;
        let has_memory = model.is_decoder() && !mode.takes_whole_texts(&model.config);
        let layout = has_memory.then(|| Layout::new(&model.config.memory, options.memory_settings(sizes)));
        let layout = layout.transpose()?;
        let memory = layout.clone().map(|mut layout| {
            if !model.has_weights() {
                // Nothing can be computed, so no cell is needed.
                layout.capacity.cells = 0;
            }
            Memory::new(layout).map(Arc::new)
        });
        let rope = || model.rope(&options.rope, sizes.capacity.cells_per_sequence());
        let context = Self {
            mode,
            perf: Perf::default(),
            abort: Box::new(|| false),
            sizes,
            flash_attention: options.flash_attention,
            origin: Origin::new(
                model.fingerprint,
                options.rope.freq_base.unwrap_or(model.config.rope.freq_base),
                options.rope.freq_scale.unwrap_or(model.config.rope.freq_scale),
            ),
            rules: BatchRules::default(),
            layout,
            memory: memory.transpose()?,
            engine: model.has_weights().then(|| Engine::new(&model, rope(), sizes)).transpose()?,
            model,
        };
        context.log_sizes();
        Ok(context)
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    pub fn limits(&self) -> Limits {
        let (config, layout) = (&self.model.config, self.layout.as_ref());
        let has_all_ids =
            layout.is_none_or(|layout| !layout.capacity.is_separate() && layout.recurrent.is_none());
        Limits {
            n_vocab: config.n_vocab,
            n_embd: config.n_embd_inp,
            n_seq_max: if self.rules.any_sequence && has_all_ids {
                MAX_SEQUENCES
            } else {
                self.sizes.capacity.sequences
            },
            position_axes: layout.map(|layout| layout.position_axes).unwrap_or_default(),
            gaps: self.rules.gaps,
        }
    }

    pub fn set_batch_rules(&mut self, rules: BatchRules) {
        self.rules = rules;
    }

    pub fn layout(&self) -> Option<&Layout> {
        self.layout.as_ref()
    }

    pub fn memory(&self) -> Option<&Arc<Memory>> {
        self.memory.as_ref()
    }

    /// Replaces the adapters, each with its strength. One that is named twice counts once.
    pub fn set_loras(&mut self, mut loras: Vec<(Arc<Lora>, f32)>) -> Result<()> {
        ensure!(
            loras.iter().all(|(lora, _)| lora.fits(&self.model)),
            "an adapter was loaded for another model"
        );
        let mut seen = HashSet::new();
        loras.retain(|(lora, _)| seen.insert(Arc::as_ptr(lora)));
        // A server sets them before every batch. Tokens with the very same adapters can be replayed together.
        let identity = |(lora, strength): &(Arc<Lora>, f32)| (Arc::as_ptr(lora), strength.to_bits());
        if let Some(Engine { runner, .. }) = &mut self.engine
            && !runner.adapters.loras.iter().map(identity).eq(loras.iter().map(identity))
        {
            runner.adapters = Arc::new(Adapters { loras, control: runner.adapters.control.clone() });
        }
        Ok(())
    }

    pub fn set_control_vector(&mut self, control: Option<ControlVector>) {
        if let Some(engine) = &mut self.engine {
            Arc::make_mut(&mut engine.runner.adapters).control = control.map(Arc::new);
        }
    }

    pub fn set_observer(&mut self, observer: Option<ObserverCallback>) {
        if let Some(engine) = &mut self.engine {
            engine.pass.observer = observer;
        }
    }

    pub fn memory_use(&self) -> MemoryUse {
        MemoryUse {
            model: self.model.weight_bytes(),
            context: self.layout.as_ref().map_or(0, Layout::full_bytes),
            compute: self.compute_bytes(self.sizes.n_ubatch),
        }
    }

    /// The buffers for a pass of this many tokens, with an output for each sequence.
    fn compute_bytes(&self, tokens: usize) -> usize {
        let logits = self.sizes.capacity.sequences * self.model.config.n_vocab * size_of::<f32>();
        Runner::scratch_bytes(&self.model, tokens, self.mode.threads.for_pass(tokens)).saturating_add(logits)
    }

    /// Computes a batch as the continuation of what the memory holds, or encodes it if there is no memory.
    pub fn decode(&mut self, batch: &Batch) -> Result<()> {
        let Some(memory) = self.memory.clone() else { return self.encode(batch) };
        self.process(batch, |engine, request| engine.decode(request, &memory))
    }

    /// Computes a batch on its own, with no causal mask. The memory is neither read nor changed.
    pub fn encode(&mut self, batch: &Batch) -> Result<()> {
        let every_entry = self.mode.embeddings || self.memory.is_some();
        self.process(batch, |engine, request| engine.encode(request, every_entry))
    }

    /// Of the entry with this index in the latest batch. Negative indices count its outputs from the end.
    pub fn logits(&self, index: i32) -> Result<&[f32]> {
        let outputs = &self.engine.as_ref().ok_or_else(no_weights)?.outputs;
        Ok(outputs.logits.row(outputs.find(&outputs.logits, index)?))
    }

    /// Like [`Self::logits`], and followed by the rows of the later outputs.
    pub fn logits_from(&mut self, index: i32) -> Result<&mut [f32]> {
        let outputs = &mut self.engine_mut()?.outputs;
        let row = outputs.find(&outputs.logits, index)?;
        outputs.logits.starting_at(row)
    }

    /// The rows of all outputs, in the order of the batch.
    pub fn all_logits(&mut self) -> Result<&mut [f32]> {
        self.engine_mut()?.outputs.logits.starting_at(0)
    }

    /// Like [`Self::logits_from`].
    pub fn embeddings_from(&mut self, index: i32) -> Result<&mut [f32]> {
        let outputs = &mut self.engine_mut()?.outputs;
        let row = outputs.find(&outputs.embeddings, index)?;
        outputs.embeddings.starting_at(row)
    }

    /// `None` unless the context computes embeddings, or did for the latest batch.
    pub fn all_embeddings(&mut self) -> Result<Option<&mut [f32]>> {
        let computes = self.mode.embeddings;
        let embeddings = &mut self.engine_mut()?.outputs.embeddings;
        (computes || !embeddings.is_empty()).then(|| embeddings.starting_at(0)).transpose()
    }

    /// The pooled embedding or the rank scores of a sequence in the latest batch.
    pub fn pooled(&mut self, sequence: i32) -> Option<&mut [f32]> {
        self.engine.as_mut()?.pooled.get_mut(sequence)
    }

    fn process(&mut self, batch: &Batch, run: impl FnOnce(&mut Engine, Request) -> Result<()>) -> Result<()> {
        let (began, limits) = (micros(), self.limits());
        let engine = self.engine.as_mut().ok_or_else(no_weights)?;
        let _shield = self.model.kept.as_ref().and_then(Kept::shield);
        run(engine, Request { batch, mode: self.mode, limits, abort: &mut self.abort })?;
        self.perf.record(batch.entries().len(), began);
        Ok(())
    }

    fn engine_mut(&mut self) -> Result<&mut Engine> {
        self.engine.as_mut().ok_or_else(no_weights)
    }

    fn log_sizes(&self) {
        let Sizes { capacity, n_batch, n_ubatch } = self.sizes;
        let (n_ctx, n_ctx_seq, n_seq_max) =
            (capacity.cells, capacity.cells_per_sequence(), capacity.sequences);
        log_info!(
            "llama_context: n_ctx = {n_ctx}, n_ctx_seq = {n_ctx_seq}, n_seq_max = {n_seq_max}, n_batch = {n_batch}, \
             n_ubatch = {n_ubatch}"
        );
        let Some(layout) = &self.layout else { return };
        let mib = layout.full_bytes() as f64 / f64::from(1 << 20);
        log_info!(
            "llama_context: the cache (K {}, V {}) grows to at most {mib:.2} MiB",
            layout.full.types().key,
            layout.full.types().value
        );
        let trained = self.model.config.n_ctx_train;
        if n_ctx_seq > trained {
            log_warn!(
                "llama_context: n_ctx_seq ({n_ctx_seq}) is more than the model was trained on ({trained})"
            );
        }
    }
}

fn no_weights() -> Error {
    invalid!("the model was loaded without its weights (vocab_only or no_alloc)")
}
