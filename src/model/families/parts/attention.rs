//! Attention from three tensors, or from one that joins them.

use crate::error::Result;
use crate::memory::Heads;
use crate::model::blocks::{Attention, KvSource, OwnKv};
use crate::model::config::LayerSizes;
use crate::model::loader::Loader;
use crate::program::{Linear, Reach};

/// What decides the shapes of a layer's attention tensors, beside its head counts.
#[derive(Clone, Copy)]
pub struct HeadLayout {
    pub dim_k: usize,
    pub dim_v: usize,
    /// Whether each query head is followed by a gate.
    pub gated: bool,
    /// Whether the keys' projection may stand in for a missing one of the values.
    pub optional_values: bool,
    /// The layer whose keys and values are used in place of this one's.
    pub shared_with: Option<usize>,
}

impl HeadLayout {
    pub fn usual(loader: &Loader) -> Self {
        let (dim_k, dim_v) = (loader.config.head_dim_k, loader.config.head_dim_v);
        Self { dim_k, dim_v, gated: false, optional_values: false, shared_with: None }
    }
}

pub fn attention(loader: &mut Loader) -> Result<Attention> {
    attention_of(loader, HeadLayout::usual(loader))
}

/// With a norm over each query and key head.
pub fn normed_attention(loader: &mut Loader) -> Result<Attention> {
    let plain = attention(loader)?;
    with_head_norms(loader, plain)
}

pub fn attention_of(loader: &mut Loader, layout: HeadLayout) -> Result<Attention> {
    let (HeadLayout { dim_k, dim_v, gated, .. }, LayerSizes { n_head, n_head_kv, .. }) =
        (layout, loader.sizes());
    ensure!(
        n_head_kv > 0 && n_head % n_head_kv == 0,
        "{n_head} heads cannot share {n_head_kv} KV heads equally"
    );
    let widths = [n_head * if gated { dim_k + dim_v } else { dim_k }, n_head_kv * dim_k, n_head_kv * dim_v];
    let (query, kv) =
        if loader.has("attn_qkv") { joined(loader, layout, widths) } else { apart(loader, layout, widths) }?;
    Ok(Attention {
        n_head,
        heads: Heads { n_head_kv, dim_k, dim_v, mla: false },
        query,
        row_norms: None,
        query_norm: None,
        gated,
        kv,
        reach: Reach::Full,
        rope: true,
        scale: 1.0 / (dim_k as f32).sqrt(),
        score_cap: None,
        sinks: None,
        output: loader.linear("attn_output", n_head * dim_v, loader.config.n_embd)?,
    })
}

pub fn with_head_norms(loader: &mut Loader, mut block: Attention) -> Result<Attention> {
    block.query_norm = Some(loader.rms_norm("attn_q_norm", block.heads.dim_k)?);
    match &mut block.kv {
        KvSource::Own(own) => own.key_norm = Some(loader.rms_norm("attn_k_norm", block.heads.dim_k)?),
        KvSource::OfLayer(_) => loader.skip("attn_k_norm"),
    }
    Ok(block)
}

fn own(key: Linear, value: Option<Linear>) -> KvSource {
    KvSource::Own(OwnKv { key, value, key_norm: None, value_norm: None })
}

fn joined(loader: &mut Loader, layout: HeadLayout, widths: [usize; 3]) -> Result<(Linear, KvSource)> {
    let mut parts = loader.joined("attn_qkv", loader.config.n_embd, widths)?;
    for (part, name) in parts.iter_mut().zip(["attn_q", "attn_k", "attn_v"]) {
        part.bias = part.bias.take().or(loader.optional_floats(&format!("{name}.bias"), &[part.outputs])?);
    }
    let [query, key, value] = parts;
    Ok((query, layout.shared_with.map_or_else(|| own(key, Some(value)), KvSource::OfLayer)))
}

fn apart(loader: &mut Loader, layout: HeadLayout, widths: [usize; 3]) -> Result<(Linear, KvSource)> {
    let n_embd = loader.config.n_embd;
    let query = loader.linear("attn_q", n_embd, widths[0])?;
    if let Some(layer) = layout.shared_with {
        loader.skip("attn_k");
        loader.skip("attn_v");
        return Ok((query, KvSource::OfLayer(layer)));
    }
    let key = loader.linear("attn_k", n_embd, widths[1])?;
    let has_value = !layout.optional_values || widths[1] != widths[2] || loader.has("attn_v");
    Ok((query, own(key, has_value.then(|| loader.linear("attn_v", n_embd, widths[2])).transpose()?)))
}
