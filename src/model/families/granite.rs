//! IBM's Granite and OpenBMB's MiniCPM: Llama with a factor on its embeddings, scores, updates and logits.

use super::parts::{attention, dense_or_experts, optional_shared_expert, usual_decoder};
use crate::error::Result;
use crate::model::blocks::{Attention, FeedForward, Network};
use crate::model::loader::Loader;
use crate::source::implied;

/// What holds where the file is silent.
#[derive(Default)]
struct Factors {
    embedding: Option<f32>,
    residual: Option<f32>,
    logit_divisor: Option<f32>,
}

pub fn build(loader: &mut Loader) -> Result<Network> {
    // The key is used as a switch for rope.
    let rotary = loader.keys().get("rope.scaling.finetuned")?.unwrap_or(true);
    let attention = |loader: &mut Loader| Ok(Attention { rotary, ..scaled_attention(loader)? });
    let mut network = scaled_decoder(loader, attention, Factors::default())?;

    // Granite Vision lists, for each layer, the part of a picture's row that is added before it.
    let parts: Vec<i64> = loader.keys().get("deepstack_mapping")?.unwrap_or_default();
    for (layer, &part) in network.layers.iter_mut().zip(parts.iter().skip(1)) {
        ensure!(
            part <= loader.config.n_layer as i64,
            "the deepstack input {part} is beyond the number of layers"
        );
        layer.picture_part = part.try_into().ok();
    }
    if parts.iter().any(|&part| part >= 0) {
        network.embedding.given_scale = 1.0;
    }
    Ok(network)
}

pub fn build_moe(loader: &mut Loader) -> Result<Network> {
    scaled_decoder(loader, scaled_attention, Factors::default())
}

/// Its first files have none of the factors.
pub fn build_minicpm(loader: &mut Loader) -> Result<Network> {
    let factors = Factors {
        embedding: Some(12.0),
        residual: Some(implied::minicpm_residual_scale(loader.config.n_layer)),
        logit_divisor: Some(loader.config.n_embd as f32 / 256.0),
    };
    scaled_decoder(loader, attention, factors)
}

fn scaled_decoder(
    loader: &mut Loader,
    attention: impl Fn(&mut Loader) -> Result<Attention>,
    defaults: Factors,
) -> Result<Network> {
    let mut network = usual_decoder(loader, attention, feed_forward)?;
    let keys = loader.keys();
    // 0 stands for no factor.
    let factor =
        |key, default| keys.get::<f32>(key).map(|given| given.or(default).filter(|&factor| factor != 0.0));
    if let Some(factor) = factor("residual_scale", defaults.residual)? {
        network.layers.iter_mut().for_each(|layer| layer.scale_updates(factor));
    }
    if let Some(factor) = factor("embedding_scale", defaults.embedding)? {
        network.embedding.tokens.scale(factor);
        network.embedding.given_scale = factor;
    }
    let divisor = factor("logit_scale", defaults.logit_divisor)?;
    let divisor = divisor.ok_or_else(|| invalid!("key '{}' is missing or 0", keys.name("logit_scale")))?;
    network.output.iter_mut().for_each(|output| output.scale(divisor.recip()));
    Ok(network)
}

fn scaled_attention(loader: &mut Loader) -> Result<Attention> {
    let plain = attention(loader)?;
    Ok(Attention { scale: loader.keys().nonzero("attention.scale")?.unwrap_or(plain.scale), ..plain })
}

fn feed_forward(loader: &mut Loader) -> Result<FeedForward> {
    let mut block = dense_or_experts(loader)?;
    if let FeedForward::Experts(experts) = &mut block {
        experts.shared = optional_shared_expert(loader)?;
    }
    Ok(block)
}
