//! Loading, and what each family computes. Threads, instruction sets and layouts belong to [`crate::backend::cpu`].

mod adapters;
mod blocks;
mod config;
mod extensions;
mod families;
mod forward;
mod keys;
mod loader;
mod projector;
mod rope;
mod runner;

use std::sync::Arc;

pub use adapters::{Adapters, ControlVector, Lora};
pub use blocks::{OwnPooling, PoolingMode, RankedToken};
pub use config::{Config, LayerSizes, Pooling};
pub use loader::Missing;
pub use projector::{Observed, Observer, Stack};
pub use rope::{Rope, RopeConfig, RopeKind, RopeOverrides, RopeScaling, Sections};
pub use runner::{Input, Pass, Runner, Surroundings};

use crate::backend::cpu::{Footprint, Placement, Weights};
use crate::error::Result;
use crate::source::{Array, Kept, Metadata, Source, TensorInfo, Value};
use crate::vocab::{self, Vocab};
use blocks::Network;
use loader::Loader;

#[derive(Clone, Copy, Debug, Default)]
pub struct LoadOptions {
    pub vocab_only: bool,
    /// Checks and measures the tensors without reading them.
    pub no_alloc: bool,
    /// Copies the matrices into the layout that runs fastest, if memory allows.
    pub repack: bool,
    pub lock: bool,
    /// Refuses weights that are not finite.
    pub check_tensors: bool,
}

pub struct Model {
    pub config: Config,
    pub vocab: Arc<Vocab>,
    /// The tokenizer's tables are left empty: `vocab` has them.
    pub metadata: Metadata,
    pub tensors: Vec<TensorInfo>,
    pub kept: Option<Kept>,
    /// Of the weights, if it has them.
    pub fingerprint: u64,
    /// What the weights would take. Filled only with `no_alloc`.
    pub footprint: Footprint,
    /// `None` with `vocab_only`.
    network: Option<Network>,
    /// `None` with `no_alloc` too.
    weights: Option<Weights>,
}

impl Model {
    pub fn load(
        source: Source,
        options: &LoadOptions,
        progress: &mut dyn FnMut(f32) -> bool,
    ) -> Result<Self> {
        Self::load_with(source, options, progress, None)
    }

    /// `missing` is asked for each required tensor that the source lacks.
    pub fn load_with(
        mut source: Source,
        options: &LoadOptions,
        progress: &mut dyn FnMut(f32) -> bool,
        missing: Option<Missing>,
    ) -> Result<Self> {
        source.require_model()?;
        source.translate_from_ollama()?;
        let architecture = source.metadata.require::<&str>("general.architecture")?.to_owned();
        let family = if options.vocab_only { None } else { Some(families::find(&architecture)?) };
        let vocab = Arc::new(Vocab::load(&source.metadata)?);
        for table in vocab::TABLES {
            if source.metadata.value(table).is_some() {
                source.metadata.set(table, Value::Array(Array::Bytes(Vec::new())));
            }
        }

        let mut config = Config { architecture, n_vocab: vocab.len(), ..Config::default() };
        let (mut network, mut weights, mut footprint) = (None, None, Footprint::default());
        if let Some(family) = family {
            config = config.read(&source.metadata, family)?;
            let mut loader = Loader::new(&mut source, &config, missing);
            let mut blocks = (family.build)(&mut loader)?;
            extensions::apply(&mut loader, &mut blocks, &vocab)?;
            let plan = loader.finish()?;
            config = config.complete(&blocks);
            network = Some(blocks);
            let placement = Placement { repack: options.repack, lock: options.lock };
            if options.no_alloc {
                footprint = plan.footprint(&source, placement);
            } else {
                if options.check_tensors {
                    source.tensors.iter().try_for_each(|tensor| loader::check_finite(&source, tensor))?;
                }
                weights = Some(plan.load(&source, placement, progress)?);
            }
        }
        let fingerprint = if weights.is_some() { source.fingerprint()? } else { 0 };
        let (metadata, tensors) = (std::mem::take(&mut source.metadata), source.tensors.clone());
        Ok(Self {
            config,
            vocab,
            metadata,
            tensors,
            kept: source.keep(fingerprint),
            fingerprint,
            footprint,
            network,
            weights,
        })
    }

    pub fn has_weights(&self) -> bool {
        self.weights.is_some()
    }

    /// Whether it continues what a memory holds.
    pub fn is_decoder(&self) -> bool {
        self.network.as_ref().is_some_and(|network| network.is_decoder)
    }

    /// Encoders, and decoders without an output matrix, give only embeddings.
    pub fn has_logits(&self) -> bool {
        self.network.as_ref().is_some_and(|network| network.output.is_some())
    }

    /// What the weights take in memory, or would with `no_alloc`.
    pub fn weight_bytes(&self) -> usize {
        self.network.as_ref().map_or(0, |_| self.tensors.iter().map(TensorInfo::byte_len).sum())
    }

    pub fn token_embedding(&self, token: i32, row: &mut [f32]) -> Result<()> {
        let (network, weights) = self.parts()?;
        let table = weights.matrix(network.embedding.tokens.weights, 0);
        let index = usize::try_from(token).ok().filter(|&index| index < table.rows);
        table.read_row(
            index.ok_or_else(|| invalid!("token {token} is outside the vocabulary of {}", table.rows))?,
            row,
        );
        Ok(())
    }

    /// `context` is how many tokens a sequence can have.
    pub fn rope(&self, overrides: &RopeOverrides, context: usize) -> Rope {
        let without_network = self.config.rope.clone().into();
        Rope::new(
            self.network.as_ref().map_or(&without_network, |network| &network.positioning),
            overrides,
            context,
        )
    }

    fn parts(&self) -> Result<(&Network, &Weights)> {
        let parts = self.network.as_ref().zip(self.weights.as_ref());
        parts.ok_or_else(|| invalid!("the model was loaded without its weights"))
    }
}
