//! Gemma 4. The small ones have an embedding for each layer and share caches between layers; one has experts.

use std::f32::consts::FRAC_1_SQRT_2;

use super::gemma::{geglu, gemma, sandwiched_geglu};
use super::parts::{HeadLayout, SwaLayers, attention_of, experts, sandwiched_attention, with_head_norms};
use super::{Family, family};
use crate::error::Result;
use crate::model::Config;
use crate::model::blocks::{
    Attention, Block, KvSource, Layer, Moe, Network, PerLayerEmbeddings, PerLayerInput, Residual,
};
use crate::model::loader::Loader;
use crate::model::rope::RopeConfig;
use crate::model::rope::RopeKind::Neox;
use crate::program::{Activation, Norm, Reach};

pub const FAMILIES: &[Family] =
    &[family(c"gemma4", 55, Neox, build).sizes(&[(30, "26B.A4B"), (35, "E2B"), (42, "E4B"), (60, "31B")])];

fn build(loader: &mut Loader) -> Result<Network> {
    let (swa, keys) = (SwaLayers::read(loader)?, loader.keys());
    let own_width = keys.nonzero("embedding_length_per_layer_input")?;
    let swa_dim = keys.size("attention.key_length_swa", None)?;
    let swa_rope_dims = keys.size("rope.dimension_count_swa", Some(2 * loader.config.rope.pairs))?;
    let logit_cap = keys.get("final_logit_softcapping")?.unwrap_or(30.0);

    let mut network = gemma(loader, &swa, |loader| {
        let attention = attention(loader, &swa, swa_dim)?;
        let mut blocks = vec![sandwiched_attention(loader, attention)?, ffn(loader)?];
        blocks.extend(own_width.map(|width| per_layer_input(loader, width)).transpose()?);
        let scale = loader.optional_floats("layer_output_scale.weight", &[1])?.map(|scale| scale[0]);
        Ok(Layer { scale, ..Layer::of(blocks) })
    })?;
    check_sharing(&network)?;
    network.embedding.per_layer = own_width.map(|width| layer_embeddings(loader, width)).transpose()?;
    network.logit_cap = Some(logit_cap).filter(|&cap| cap != 0.0);
    network.full_layers_stay_causal = true;
    if let Some(rope) = &mut network.rope.swa {
        rope.pairs = RopeConfig::pairs(swa_rope_dims, swa_dim)?;
    }
    Ok(network)
}

fn attention(loader: &mut Loader, swa: &SwaLayers, swa_dim: usize) -> Result<Attention> {
    let (reach, n_shared) =
        (swa.reach(loader.layer), loader.keys().get("attention.shared_kv_layers")?.unwrap_or(0));
    let dim = if reach == Reach::Swa { swa_dim } else { loader.config.head_dim_k };
    // The last layers read the last cache of their kind.
    let n_own = loader.config.n_layer.saturating_sub(n_shared);
    let source = (0..n_own).rfind(|&layer| swa.reach(layer) == reach);
    ensure!(source.is_some(), "layer {} has no earlier layer to share a cache with", loader.layer);
    let shared_with = source.filter(|_| loader.layer >= n_own);

    let block = attention_of(
        loader,
        HeadLayout { dim_k: dim, dim_v: dim, gated: false, optional_values: true, shared_with },
    )?;
    let mut block = with_head_norms(loader, block)?;
    if let KvSource::Own(own) = &mut block.kv {
        own.value_norm = Some(Norm::rms(vec![1.0; dim], loader.rms_epsilon()?));
    }
    Ok(Attention { reach, scale: 1.0, ..block })
}

fn check_sharing(network: &Network) -> Result<()> {
    for (index, layer) in network.layers.iter().enumerate() {
        if let Block::Attention(Attention { kv: KvSource::OfLayer(source), heads, .. }) =
            &layer.blocks[0].block
        {
            let fits = network.layers[*source].memory().kv.is_some_and(|(_, own)| own == *heads);
            ensure!(fits, "layer {index} shares the cache of layer {source}, which has other heads");
        }
    }
    Ok(())
}

fn ffn(loader: &mut Loader) -> Result<Residual> {
    if !loader.has("ffn_gate_inp") {
        return sandwiched_geglu(loader);
    }
    let n_embd = loader.config.n_embd;
    let router_weights = loader.floats("ffn_gate_inp.scale", &[n_embd])?;
    let width = loader.keys().size("expert_feed_forward_length", None)?;
    let router_norm = scaled(Norm::rms(router_weights, loader.rms_epsilon()?), 1.0 / (n_embd as f32).sqrt());
    let dense = Residual::sandwich(loader.norm("ffn_norm")?, geglu(loader)?, loader.norm("post_ffw_norm_1")?);
    let mut moe = Moe { router_norm: Some(router_norm), ..experts(loader, width)? };
    moe.experts.activation = Activation::Gelu;
    let routed = Residual::sandwich(loader.norm("pre_ffw_norm_2")?, moe, loader.norm("post_ffw_norm_2")?);
    Ok(Residual::output_norm(Block::Parallel(vec![dense, routed]), loader.norm("post_ffw_norm")?))
}

fn per_layer_input(loader: &mut Loader, width: usize) -> Result<Residual> {
    let n_embd = loader.config.n_embd;
    let block = PerLayerInput {
        gate: loader.linear("inp_gate", n_embd, width)?,
        output: loader.linear("proj", width, n_embd)?,
    };
    Ok(Residual::output_norm(block, loader.norm("post_norm")?))
}

fn layer_embeddings(loader: &mut Loader, width: usize) -> Result<PerLayerEmbeddings> {
    let Config { n_embd, n_layer, n_vocab, .. } = *loader.config;
    let mut table = loader.table("per_layer_token_embd", n_layer * width, n_vocab)?;
    table.scale((width as f32).sqrt() * FRAC_1_SQRT_2);
    let mut projection = loader.linear("per_layer_model_proj", n_embd, n_layer * width)?;
    projection.scale(1.0 / (n_embd as f32).sqrt());
    Ok(PerLayerEmbeddings {
        table,
        projection,
        norm: scaled(loader.rms_norm("per_layer_proj_norm", width)?, FRAC_1_SQRT_2),
    })
}

fn scaled(mut norm: Norm, factor: f32) -> Norm {
    norm.weight.iter_mut().for_each(|weight| *weight *= factor);
    norm
}
