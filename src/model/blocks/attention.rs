//! The blocks with a KV cache.

use crate::memory::Heads;
use crate::program::{Linear, Norm, Reach};

/// Multi-head attention, or GQA if there are fewer KV heads.
pub struct Attention {
    pub n_head: usize,
    pub heads: Heads,
    pub query: Linear,
    pub row_norms: Option<RowNorms>,
    /// Over each head, before RoPE.
    pub query_norm: Option<Norm>,
    /// Whether each query head is followed by a gate for its output.
    pub gated: bool,
    pub kv: KvSource,
    pub reach: Reach,
    pub rope: bool,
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
pub enum KvSource {
    Own(OwnKv),
    /// What an earlier layer has stored.
    OfLayer(usize),
}

pub struct OwnKv {
    pub key: Linear,
    /// Without one, the key's projection serves as the value's too.
    pub value: Option<Linear>,
    pub key_norm: Option<Norm>,
    pub value_norm: Option<Norm>,
}

/// Multi-head latent attention, over one compressed row for each token. Keys and values are never expanded from
/// it: each query is taken into the latent space, and each result out of it.
pub struct Mla {
    pub n_head: usize,
    pub query: MlaQuery,
    /// Gives the latent row, then the part of the key that RoPE rotates.
    pub compress: Linear,
    pub latent_norm: Norm,
    /// For each head: from the part of its query without RoPE to the latent space.
    pub query_to_latent: Linear,
    /// For each head: from the latent space to its value.
    pub latent_to_value: Linear,
    pub output: Linear,
}

/// `expand(x)`, or `expand(norm(reduce(x)))`.
pub struct MlaQuery {
    pub reduce: Option<(Linear, Norm)>,
    pub expand: Linear,
}

impl Mla {
    pub fn heads(&self) -> Heads {
        Heads { n_head_kv: 1, dim_k: self.compress.outputs, dim_v: self.latent_to_value.inputs, mla: true }
    }
}
