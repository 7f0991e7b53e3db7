//! The parts that families are put together from.

mod attention;
mod ffn;
mod pipeline;
mod recurrent;

pub use attention::{Attention, KvSource, Mla, MlaQuery, OwnKv, RowNorms};
pub use ffn::{Ffn, Moe, PerLayerInput, SharedExpert};
pub use pipeline::{
    Classifier, EmbeddingPipeline, Module, OwnPooling, PoolingMode, Prompt, RankedToken, Shortcut,
};
pub use recurrent::{Conv, DeltaNet, Mamba2, ShortConv};

use super::rope::RopeSettings;
use crate::memory::{CacheId, LayerMemory, StateSize, WindowMask};
use crate::program::{Linear, Norm, WeightId};

pub struct Network {
    /// Whether it continues what a memory holds. An encoder takes each text whole.
    pub is_decoder: bool,
    pub embedding: Embedding,
    pub rope: RopeSettings,
    /// How many positions a token sees in the SWA layers.
    pub n_swa: Option<usize>,
    /// Whether switching the causal mask off, as for a picture, affects only those layers.
    pub full_layers_stay_causal: bool,
    /// What a token sees in the layers that are masked.
    pub mask: Option<WindowMask>,
    pub layers: Vec<Layer>,
    pub output_norm: Option<Norm>,
    pub output: Option<Linear>,
    /// The limit that logits approach smoothly.
    pub logit_cap: Option<f32>,
    pub pipeline: EmbeddingPipeline,
    pub classifier: Classifier,
}

impl Network {
    /// The layers in order, with nothing before them but the lookup and nothing after.
    pub fn bare(tokens: Linear, rope: RopeSettings, layers: Vec<Layer>) -> Self {
        let embedding = Embedding {
            tokens,
            given_scale: 1.0,
            positions: None,
            token_types: Vec::new(),
            norm: None,
            per_layer: None,
        };
        Self {
            is_decoder: false,
            embedding,
            rope,
            n_swa: None,
            full_layers_stay_causal: false,
            mask: None,
            layers,
            output_norm: None,
            output: None,
            logit_cap: None,
            pipeline: EmbeddingPipeline::default(),
            classifier: Classifier::default(),
        }
    }
}

pub struct Embedding {
    pub tokens: Linear,
    /// For the rows that a caller gives in place of tokens.
    pub given_scale: f32,
    /// A learned row for each position.
    pub positions: Option<WeightId>,
    /// What is added to the rows of the first text, and of the second if a pair is ranked.
    pub token_types: Vec<Vec<f32>>,
    pub norm: Option<Norm>,
    pub per_layer: Option<PerLayerEmbeddings>,
}

/// A short embedding of each token for each layer: `table[token] + norm(projection(x))`.
pub struct PerLayerEmbeddings {
    pub table: Linear,
    pub projection: Linear,
    /// Over one layer's part.
    pub norm: Norm,
}

/// At most one of its blocks has a KV cache, and at most one a recurrent state, as in a saved state.
pub struct Layer {
    /// Each adds to the residual stream in turn.
    pub blocks: Vec<Residual>,
    /// For the layer's output.
    pub scale: Option<f32>,
    /// A picture's row is several embeddings long, and the one with this number is added after the layer.
    pub deepstack: Option<usize>,
    /// Whether a control vector steers its output.
    pub steered: bool,
}

impl Layer {
    pub fn of(blocks: impl IntoIterator<Item = Residual>) -> Self {
        Self { blocks: blocks.into_iter().collect(), scale: None, deepstack: None, steered: true }
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        self.blocks.iter_mut().map(|residual| &mut residual.block)
    }

    pub fn memory(&self) -> LayerMemory {
        memory_of(&self.blocks)
    }
}

/// `x = post_norm(x + output_norm(block(pre_norm(x))))`.
pub struct Residual {
    pub pre_norm: Option<Norm>,
    pub block: Block,
    pub output_norm: Option<Norm>,
    pub post_norm: Option<Norm>,
}

impl Residual {
    pub fn plain(block: impl Into<Block>) -> Self {
        Self { pre_norm: None, block: block.into(), output_norm: None, post_norm: None }
    }

    pub fn pre_norm(norm: Norm, block: impl Into<Block>) -> Self {
        Self { pre_norm: Some(norm), ..Self::plain(block) }
    }

    pub fn output_norm(block: impl Into<Block>, norm: Norm) -> Self {
        Self { output_norm: Some(norm), ..Self::plain(block) }
    }

    pub fn post_norm(block: impl Into<Block>, norm: Norm) -> Self {
        Self { post_norm: Some(norm), ..Self::plain(block) }
    }

    pub fn sandwich(pre_norm: Norm, block: impl Into<Block>, output_norm: Norm) -> Self {
        Self { pre_norm: Some(pre_norm), ..Self::output_norm(block, output_norm) }
    }

    /// Multiplies what it adds to the stream.
    pub fn scale(&mut self, factor: f32) {
        match &mut self.output_norm {
            Some(Norm { weight, bias, .. }) => {
                weight.iter_mut().chain(bias.iter_mut().flatten()).for_each(|weight| *weight *= factor);
            }
            None => self.block.scale(factor),
        }
    }
}

macro_rules! blocks {
    ($($block:ident),*) => {
        // A model has few of these, and they are gone once it is lowered.
        #[allow(clippy::large_enum_variant)]
        pub enum Block {
            $($block($block),)*
            /// The sum of blocks that all read the same input, each through its own norms.
            Parallel(Vec<Residual>),
        }

        $(impl From<$block> for Block {
            fn from(block: $block) -> Self {
                Self::$block(block)
            }
        })*
    };
}

blocks!(Attention, Mla, DeltaNet, ShortConv, Mamba2, Ffn, Moe, PerLayerInput);

impl Block {
    pub fn memory(&self) -> LayerMemory {
        let state = |conv: &Conv, scan| LayerMemory::recurrent(StateSize { conv: conv.history, scan });
        match self {
            Self::Attention(Attention { kv: KvSource::Own(_), reach, heads, .. }) => {
                LayerMemory::attention(reach.cache(), *heads)
            }
            Self::Mla(block) => LayerMemory::attention(CacheId::Full, block.heads()),
            Self::DeltaNet(DeltaNet { heads, conv, .. }) => {
                state(conv, heads.n_value * heads.dim * heads.dim)
            }
            Self::ShortConv(block) => state(&block.conv, 0),
            Self::Mamba2(Mamba2 { heads, conv, .. }) => state(conv, heads.d_inner() * heads.d_state),
            Self::Parallel(branches) => memory_of(branches),
            Self::Attention(_) | Self::Ffn(_) | Self::Moe(_) | Self::PerLayerInput(_) => {
                LayerMemory::default()
            }
        }
    }

    fn scale(&mut self, factor: f32) {
        match self {
            Self::Attention(Attention { output, .. })
            | Self::Mla(Mla { output, .. })
            | Self::DeltaNet(DeltaNet { output, .. })
            | Self::ShortConv(ShortConv { output, .. })
            | Self::Mamba2(Mamba2 { output, .. })
            | Self::Ffn(Ffn { down: output, .. })
            | Self::PerLayerInput(PerLayerInput { output, .. }) => output.scale(factor),
            Self::Moe(Moe { rule, shared, .. }) => {
                rule.scale *= factor;
                shared.iter_mut().for_each(|shared| shared.ffn.down.scale(factor));
            }
            Self::Parallel(branches) => branches.iter_mut().for_each(|branch| branch.scale(factor)),
        }
    }
}

fn memory_of(residuals: &[Residual]) -> LayerMemory {
    let both = |a: LayerMemory, b: LayerMemory| LayerMemory { kv: a.kv.or(b.kv), state: a.state.or(b.state) };
    residuals.iter().map(|residual| residual.block.memory()).fold(LayerMemory::default(), both)
}
