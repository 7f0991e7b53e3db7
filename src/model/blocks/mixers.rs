//! The blocks through which a token learns of those before it.

use super::Linear;
use crate::backend::cpu::{Convolution, DeltaHeads, Norm};
use crate::memory::{Heads, LayerMemory};
use crate::model::rope::{Reach, Turning};

// A model has few of these, and they are never moved once it is built.
#[allow(clippy::large_enum_variant)]
pub enum Mixer {
    Attention(Attention),
    Latent(Latent),
    DeltaNet(DeltaNet),
    ShortConvolution(ShortConvolution),
}

pub struct Attention {
    pub n_head: usize,
    pub heads: Heads,
    pub query: Linear,
    pub row_norms: Option<RowNorms>,
    /// Over each head, before its position is applied.
    pub query_norm: Option<Norm>,
    /// Whether each query head is followed by a gate for its output.
    pub gated: bool,
    pub keys_and_values: KeysAndValues,
    pub reach: Reach,
    /// Whether queries and keys turn with their positions.
    pub rotary: bool,
    pub scale: f32,
    /// The limit that scores approach smoothly.
    pub score_cap: Option<f32>,
    /// For each head, the score of attending to nothing.
    pub sinks: Option<Vec<f32>>,
    pub output: Linear,
}

/// Over all of a token's heads at once.
pub struct RowNorms {
    pub query: Norm,
    pub key: Norm,
}

#[allow(clippy::large_enum_variant)]
pub enum KeysAndValues {
    Own(OwnCache),
    /// Those that an earlier layer has stored.
    OfLayer(usize),
}

pub struct OwnCache {
    pub key: Linear,
    /// Without one, the key's projection serves as the value's too.
    pub value: Option<Linear>,
    pub key_norm: Option<Norm>,
    pub value_norm: Option<Norm>,
}

/// Attention over one compressed row for each token, from which all heads' keys and values could be expanded.
/// Instead, each query is taken into the compressed space and each result out of it.
pub struct Latent {
    pub n_head: usize,
    pub query: LatentQuery,
    /// Gives the compressed row, then the part of the key that turns.
    pub compress: Linear,
    pub compressed_norm: Norm,
    /// For each head: from the part of its query that does not turn to the compressed space.
    pub query_to_latent: Linear,
    /// For each head: from the compressed space to its value.
    pub latent_to_value: Linear,
    pub output: Linear,
}

/// `expand(x)`, or `expand(norm(reduce(x)))`.
pub struct LatentQuery {
    pub reduce: Option<(Linear, Norm)>,
    pub expand: Linear,
}

/// Linear attention by the gated delta rule.
pub struct DeltaNet {
    pub heads: DeltaHeads,
    /// Gives queries, keys and values, which then go through the convolution.
    pub input: Linear,
    pub convolution: Convolution,
    pub gate: Linear,
    pub decay: Linear,
    pub rate: Linear,
    pub output: Linear,
}

/// `output(output_gate(x) * convolution(input_gate(x) * input(x)))`.
pub struct ShortConvolution {
    pub input: Linear,
    pub input_gate: Linear,
    pub convolution: Convolution,
    pub output_gate: Linear,
    pub output: Linear,
}

impl Attention {
    pub fn turning(&self) -> Option<Turning> {
        self.rotary.then_some(Turning { reach: self.reach, skipped: 0 })
    }
}

impl Latent {
    pub fn turning(&self) -> Turning {
        Turning { reach: Reach::Full, skipped: self.heads().dim_v }
    }

    pub fn heads(&self) -> Heads {
        Heads { n_head_kv: 1, dim_k: self.compress.outputs, dim_v: self.latent_to_value.inputs, latent: true }
    }
}

impl Mixer {
    pub fn memory(&self) -> LayerMemory {
        match self {
            Self::Attention(Attention { keys_and_values: KeysAndValues::OfLayer(_), .. }) => {
                LayerMemory::None
            }
            Self::Attention(block) => {
                LayerMemory::Attention { heads: block.heads, windowed: block.reach == Reach::Window }
            }
            Self::Latent(block) => LayerMemory::Attention { heads: block.heads(), windowed: false },
            Self::DeltaNet(DeltaNet { heads, convolution, .. }) => LayerMemory::Recurrent {
                conv: heads.channels() * convolution.history_len(),
                state: heads.n_value * heads.dim * heads.dim,
            },
            Self::ShortConvolution(block) => LayerMemory::Recurrent {
                conv: block.input.outputs * block.convolution.history_len(),
                state: 0,
            },
        }
    }

    pub fn turning(&self) -> Option<Turning> {
        match self {
            Self::Attention(block) => block.turning(),
            Self::Latent(block) => Some(block.turning()),
            Self::DeltaNet(_) | Self::ShortConvolution(_) => None,
        }
    }

    pub fn output_mut(&mut self) -> &mut Linear {
        match self {
            Self::Attention(Attention { output, .. })
            | Self::Latent(Latent { output, .. })
            | Self::DeltaNet(DeltaNet { output, .. })
            | Self::ShortConvolution(ShortConvolution { output, .. }) => output,
        }
    }
}

impl From<Attention> for Mixer {
    fn from(block: Attention) -> Self {
        Self::Attention(block)
    }
}
