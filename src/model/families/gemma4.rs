//! Gemma 4. The small ones have an embedding for each layer and share caches between layers; one has experts.

use std::f32::consts::FRAC_1_SQRT_2;

use super::gemma::{geglu, gemma, sandwiched_geglu};
use super::parts::{HeadLayout, Window, attention_of, experts, sandwiched_mixer, with_head_norms};
use crate::backend::cpu::{Activation, Norm};
use crate::error::Result;
use crate::model::Config;
use crate::model::blocks::{
    Attention, Experts, FeedForward, KeysAndValues, Layer, LayerEmbeddings, Mixer, Network, OwnEmbedding,
    Residual, SideBySide,
};
use crate::model::loader::Loader;
use crate::model::rope::{Reach, RopeConfig};

pub fn build(loader: &mut Loader) -> Result<Network> {
    let (window, keys) = (Window::read(loader)?, loader.keys());
    let own_width = keys.nonzero("embedding_length_per_layer_input")?;
    let window_dim = keys.size("attention.key_length_swa", None)?;
    let window_turning = keys.size("rope.dimension_count_swa", Some(2 * loader.config.rope.pairs))?;
    let logit_cap = keys.get("final_logit_softcapping")?.unwrap_or(30.0);

    let mut network = gemma(loader, &window, |loader| {
        let attention = attention(loader, &window, window_dim)?;
        Ok(Layer {
            own_embedding: own_width.map(|width| own_embedding(loader, width)).transpose()?,
            scale: loader.optional_floats("layer_output_scale.weight", &[1])?.map(|scale| scale[0]),
            ..Layer::new(sandwiched_mixer(loader, attention)?, feed_forward(loader)?)
        })
    })?;
    check_sharing(&network)?;
    network.embedding.for_layers = own_width.map(|width| layer_embeddings(loader, width)).transpose()?;
    network.logit_cap = Some(logit_cap).filter(|&cap| cap != 0.0);
    network.full_layers_stay_causal = true;
    if let Some(rope) = &mut network.positioning.window {
        rope.pairs = RopeConfig::pairs(window_turning, window_dim)?;
    }
    Ok(network)
}

fn attention(loader: &mut Loader, window: &Window, window_dim: usize) -> Result<Attention> {
    let (reach, n_shared) =
        (window.reach(loader.layer), loader.keys().get("attention.shared_kv_layers")?.unwrap_or(0));
    let dim = if reach == Reach::Window { window_dim } else { loader.config.head_dim_k };
    // The last layers read the last cache of their kind.
    let n_own = loader.config.n_layer.saturating_sub(n_shared);
    let source = (0..n_own).rfind(|&layer| window.reach(layer) == reach);
    ensure!(source.is_some(), "layer {} has no earlier layer to share a cache with", loader.layer);
    let shared_with = source.filter(|_| loader.layer >= n_own);

    let block = attention_of(
        loader,
        HeadLayout { dim_k: dim, dim_v: dim, gated: false, optional_values: true, shared_with },
    )?;
    let mut block = with_head_norms(loader, block)?;
    if let KeysAndValues::Own(own) = &mut block.keys_and_values {
        own.value_norm = Some(Norm::rms(vec![1.0; dim], loader.rms_epsilon()?));
    }
    Ok(Attention { reach, scale: 1.0, ..block })
}

fn check_sharing(network: &Network) -> Result<()> {
    for (index, layer) in network.layers.iter().enumerate() {
        if let Mixer::Attention(Attention {
            keys_and_values: KeysAndValues::OfLayer(source), heads, ..
        }) = &layer.mixer.block
        {
            let fits = matches!(&network.layers[*source].mixer.block, Mixer::Attention(block) if block.heads == *heads);
            ensure!(fits, "layer {index} shares the cache of layer {source}, which has other heads");
        }
    }
    Ok(())
}

fn feed_forward(loader: &mut Loader) -> Result<Residual<FeedForward>> {
    if !loader.has("ffn_gate_inp") {
        return sandwiched_geglu(loader);
    }
    let n_embd = loader.config.n_embd;
    let router_weights = loader.floats("ffn_gate_inp.scale", &[n_embd])?;
    let width = loader.keys().size("expert_feed_forward_length", None)?;
    let block = SideBySide {
        dense: geglu(loader)?,
        dense_norms: [loader.norm("ffn_norm")?, loader.norm("post_ffw_norm_1")?],
        experts: Experts { activation: Activation::Gelu, ..experts(loader, width)? },
        expert_norms: [loader.norm("pre_ffw_norm_2")?, loader.norm("post_ffw_norm_2")?],
        router_norm: scaled(Norm::rms(router_weights, loader.rms_epsilon()?), 1.0 / (n_embd as f32).sqrt()),
    };
    Ok(Residual {
        behind: Some(loader.norm("post_ffw_norm")?),
        ..Residual::plain(FeedForward::SideBySide(block))
    })
}

fn own_embedding(loader: &mut Loader, width: usize) -> Result<Residual<OwnEmbedding>> {
    let n_embd = loader.config.n_embd;
    let block = OwnEmbedding {
        gate: loader.linear("inp_gate", n_embd, width)?,
        output: loader.linear("proj", width, n_embd)?,
    };
    Ok(Residual { behind: Some(loader.norm("post_norm")?), ..Residual::plain(block) })
}

fn layer_embeddings(loader: &mut Loader, width: usize) -> Result<LayerEmbeddings> {
    let Config { n_embd, n_layer, n_vocab, .. } = *loader.config;
    let mut table = loader.table("per_layer_token_embd", n_layer * width, n_vocab)?;
    table.scale((width as f32).sqrt() * FRAC_1_SQRT_2);
    let mut projection = loader.linear("per_layer_model_proj", n_embd, n_layer * width)?;
    projection.scale(1.0 / (n_embd as f32).sqrt());
    Ok(LayerEmbeddings {
        table,
        projection,
        norm: scaled(loader.rms_norm("per_layer_proj_norm", width)?, FRAC_1_SQRT_2),
    })
}

fn scaled(mut norm: Norm, factor: f32) -> Norm {
    norm.weight.iter_mut().for_each(|weight| *weight *= factor);
    norm
}
