//! Ai2's OLMo 2 and 3, and OLMoE. Their queries and keys are normed over all heads at once.

use super::parts::{Window, attention, decoder, experts, normed_behind, usual_decoder};
use crate::error::Result;
use crate::model::blocks::{Attention, Network, RowNorms};
use crate::model::loader::Loader;
use crate::model::rope::RopeConfig;

/// OLMo 3 adds a sliding window, within which rope is not stretched.
pub fn build(loader: &mut Loader) -> Result<Network> {
    let window = Window::read(loader)?;
    let mut network = decoder(loader, |loader| {
        let attention = Attention { reach: window.reach(loader.layer), ..row_normed_attention(loader)? };
        normed_behind(loader, attention)
    })?;
    network.window = window.len;
    network.positioning.window = Some(RopeConfig { freq_scale: 1.0, ..loader.config.rope.clone() });
    network.positioning.window_shares_base = true;
    Ok(network)
}

pub fn build_moe(loader: &mut Loader) -> Result<Network> {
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
