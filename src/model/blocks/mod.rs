//! The parts that families are put together from.

mod feed_forward;
mod mixers;
mod pipeline;

pub use feed_forward::{Experts, FeedForward, Perceptron, SharedExpert, SideBySide};
pub use mixers::{
    Attention, DeltaNet, KeysAndValues, Latent, LatentQuery, Mixer, OwnCache, RowNorms, ShortConvolution,
};
pub use pipeline::{Classifier, Module, OwnPooling, Pipeline, PoolingMode, Prompt, RankedToken, Shortcut};

use super::rope::Positioning;
use crate::backend::cpu::{Affine, Norm, WeightId, Weights};
use crate::memory::LayerMemory;

pub struct Network {
    /// Whether it continues what a memory holds. An encoder takes each text whole.
    pub is_decoder: bool,
    pub embedding: Embedding,
    pub positioning: Positioning,
    /// How many positions a token sees in the layers that are windowed.
    pub window: Option<usize>,
    /// Whether switching the causal mask off, as for a picture, affects only those layers.
    pub full_layers_stay_causal: bool,
    /// What a token sees in the layers that are masked.
    pub mask: Option<Mask>,
    pub layers: Vec<Layer>,
    pub output_norm: Option<Norm>,
    pub output: Option<Linear>,
    /// The limit that logits approach smoothly.
    pub logit_cap: Option<f32>,
    pub pipeline: Pipeline,
    pub classifier: Classifier,
}

impl Network {
    /// The layers in order, with nothing before them but the lookup and nothing after.
    pub fn bare(tokens: Linear, positioning: Positioning, layers: Vec<Layer>) -> Self {
        let embedding = Embedding {
            tokens,
            given_scale: 1.0,
            positions: None,
            types: Vec::new(),
            norm: None,
            for_layers: None,
        };
        Self {
            is_decoder: false,
            embedding,
            positioning,
            window: None,
            full_layers_stay_causal: false,
            mask: None,
            layers,
            output_norm: None,
            output: None,
            logit_cap: None,
            pipeline: Pipeline::default(),
            classifier: Classifier::default(),
        }
    }

    /// The last layer that keeps anything of a token. Past it, only the outputs need computing.
    pub fn last_remembering(&self) -> Option<usize> {
        self.layers.iter().rposition(|layer| layer.mixer.block.memory() != LayerMemory::None)
    }
}

/// A sliding window over the cache of the whole context: how many tokens a token sees on either side of itself.
#[derive(Clone, Copy, Debug)]
pub struct Mask {
    pub behind: usize,
    pub ahead: usize,
}

pub struct Embedding {
    pub tokens: Linear,
    /// For the rows that a caller gives in place of tokens.
    pub given_scale: f32,
    /// A learned row for each position.
    pub positions: Option<WeightId>,
    /// What is added to the rows of the first text, and of the second if a pair is ranked.
    pub types: Vec<Vec<f32>>,
    pub norm: Option<Norm>,
    pub for_layers: Option<LayerEmbeddings>,
}

/// A short embedding of each token for each layer: `table[token] + norm(projection(x))`.
pub struct LayerEmbeddings {
    pub table: Linear,
    pub projection: Linear,
    /// Over one layer's part.
    pub norm: Norm,
}

pub struct Layer {
    pub mixer: Residual<Mixer>,
    pub feed_forward: Residual<FeedForward>,
    pub own_embedding: Option<Residual<OwnEmbedding>>,
    /// For the layer's output.
    pub scale: Option<f32>,
    /// Deepstack: a picture's row is several embeddings long, and the one with this number is added here.
    pub picture_part: Option<usize>,
}

impl Layer {
    pub fn new(mixer: Residual<Mixer>, feed_forward: Residual<FeedForward>) -> Self {
        Self { mixer, feed_forward, own_embedding: None, scale: None, picture_part: None }
    }

    /// Scales what both blocks add.
    pub fn scale_updates(&mut self, factor: f32) {
        self.mixer.block.output_mut().scale(factor);
        self.feed_forward.block.scale(factor);
    }
}

/// `output(gelu(gate(x)) * e)`, where `e` is the layer's part of the [`LayerEmbeddings`].
pub struct OwnEmbedding {
    pub gate: Linear,
    pub output: Linear,
}

/// `x = after(x + behind(block(before(x))))`.
pub struct Residual<Block> {
    pub before: Option<Norm>,
    pub block: Block,
    pub behind: Option<Norm>,
    pub after: Option<Norm>,
}

impl<Block> Residual<Block> {
    pub fn plain(block: impl Into<Block>) -> Self {
        Self { before: None, block: block.into(), behind: None, after: None }
    }

    pub fn pre_norm(norm: Norm, block: impl Into<Block>) -> Self {
        Self { before: Some(norm), ..Self::plain(block) }
    }

    pub fn post_norm(block: impl Into<Block>, norm: Norm) -> Self {
        Self { after: Some(norm), ..Self::plain(block) }
    }

    pub fn sandwich(before: Norm, block: impl Into<Block>, behind: Norm) -> Self {
        Self { behind: Some(behind), ..Self::pre_norm(before, block) }
    }
}

/// A matrix, or one for each expert or head.
#[derive(Clone)]
pub struct Linear {
    pub weights: WeightId,
    pub inputs: usize,
    pub outputs: usize,
    /// The tensor that adapters know it by, and the row of that tensor where it starts.
    pub tensor: String,
    pub first_row: usize,
    /// The file's, one for each matrix.
    pub scales: Option<Vec<f32>>,
    /// The family's, which also applies to what adapters add.
    pub factor: f32,
    /// Each matrix's in turn.
    pub bias: Option<Vec<f32>>,
}

impl Linear {
    pub fn nth<'a>(&'a self, weights: &'a Weights, index: usize) -> Affine<'a> {
        Affine {
            matrix: weights.matrix(self.weights, index),
            scale: self.factor * self.scales.as_ref().map_or(1.0, |scales| scales[index]),
            bias: self.bias.as_ref().map(|bias| &bias[index * self.outputs..][..self.outputs]),
        }
    }

    pub fn affine<'a>(&'a self, weights: &'a Weights) -> Affine<'a> {
        self.nth(weights, 0)
    }

    /// Multiplies every result.
    pub fn scale(&mut self, factor: f32) {
        self.factor *= factor;
        self.bias.iter_mut().flatten().for_each(|bias| *bias *= factor);
    }
}
