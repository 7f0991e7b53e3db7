//! Ai2's OLMo 2 and 3, and OLMoE. Their queries and keys are normed over all heads at once.

use super::parts::{SwaLayers, attention, decoder, experts, output_normed, usual_decoder};
use super::{Family, family};
use crate::error::Result;
use crate::model::blocks::{Attention, Network, RowNorms};
use crate::model::loader::Loader;
use crate::model::rope::RopeConfig;
use crate::model::rope::RopeKind::Neox;

pub const FAMILIES: &[Family] = &[
    family(c"olmo2", 71, Neox, build).sizes(&[(16, "1B"), (32, "7B"), (40, "13B"), (64, "32B")]),
    family(c"olmoe", 72, Neox, build_moe).sizes(&[(16, "A1.7B")]),
];

/// OLMo 3 adds a sliding window, within which RoPE is not stretched.
fn build(loader: &mut Loader) -> Result<Network> {
    let swa = SwaLayers::read(loader)?;
    let mut network = decoder(loader, |loader| {
        let attention = Attention { reach: swa.reach(loader.layer), ..row_normed_attention(loader)? };
        output_normed(loader, attention)
    })?;
    network.n_swa = swa.n_swa;
    network.rope.swa = Some(RopeConfig { freq_scale: 1.0, ..loader.config.rope.clone() });
    network.rope.swa_shares_base = true;
    Ok(network)
}

fn build_moe(loader: &mut Loader) -> Result<Network> {
    usual_decoder(loader, row_normed_attention, |loader| {
        let mut block = experts(loader, loader.sizes().n_ff)?;
        block.rule.normalized = false;
        Ok(block)
    })
}

fn row_normed_attention(loader: &mut Loader) -> Result<Attention> {
    let plain = attention(loader)?;
    let norms = RowNorms {
        query: loader.rms_norm("attn_q_norm", plain.query.outputs)?,
        key: loader.rms_norm("attn_k_norm", plain.heads.n_head_kv * plain.heads.dim_k)?,
    };
    Ok(Attention { row_norms: Some(norms), ..plain })
}
