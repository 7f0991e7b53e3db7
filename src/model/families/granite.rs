//! IBM's Granite and OpenBMB's MiniCPM: Llama with a factor on its embeddings, scores, updates and logits.

use super::parts::{attention, dense_or_experts, optional_shared_expert, usual_decoder};
use super::{Family, family};
use crate::error::Result;
use crate::model::blocks::{Attention, Block, Network};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind::Normal;
use crate::source::implied;

pub const FAMILIES: &[Family] = &[
    family(c"granite", 104, Normal, build).sizes(&[(32, "3B"), (64, "30B")]).size_by_shape(|config| {
        match (config.n_layer, config.n_embd) {
            (40, 2048) => Some("2B"),
            (40, 2560) => Some("3B"),
            (40, 4096) => Some("8B"),
            _ => None,
        }
    }),
    family(c"granitemoe", 105, Normal, build_moe).sizes(&[(24, "1B.A400M"), (32, "3B.A800M")]),
    family(c"minicpm", 49, Normal, build_minicpm).sizes(&[(40, "2B"), (52, "1B")]),
];

/// What holds where the file is silent.
#[derive(Default)]
struct Factors {
    embedding: Option<f32>,
    residual: Option<f32>,
    logit_divisor: Option<f32>,
}

fn build(loader: &mut Loader) -> Result<Network> {
    // The key is used as a switch for RoPE.
    let rope = loader.keys().get("rope.scaling.finetuned")?.unwrap_or(true);
    let attention = |loader: &mut Loader| Ok(Attention { rope, ..scaled_attention(loader)? });
    let mut network = scaled_decoder(loader, attention, Factors::default())?;

    // Granite Vision lists, for each layer, the part of a picture's row that is added before it.
    let parts: Vec<i64> = loader.keys().get("deepstack_mapping")?.unwrap_or_default();
    for (layer, &part) in network.layers.iter_mut().zip(parts.iter().skip(1)) {
        ensure!(
            part <= loader.config.n_layer as i64,
            "the deepstack input {part} is beyond the number of layers"
        );
        layer.deepstack = part.try_into().ok();
    }
    if parts.iter().any(|&part| part >= 0) {
        network.embedding.given_scale = 1.0;
    }
    Ok(network)
}

fn build_moe(loader: &mut Loader) -> Result<Network> {
    scaled_decoder(loader, scaled_attention, Factors::default())
}

/// Its first files have none of the factors.
fn build_minicpm(loader: &mut Loader) -> Result<Network> {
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
    let mut network = usual_decoder(loader, attention, ffn)?;
    let keys = loader.keys();
    // 0 stands for no factor.
    let factor =
        |key, default| keys.get::<f32>(key).map(|given| given.or(default).filter(|&factor| factor != 0.0));
    if let Some(factor) = factor("residual_scale", defaults.residual)? {
        network.layers.iter_mut().flat_map(|layer| &mut layer.blocks).for_each(|block| block.scale(factor));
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

fn ffn(loader: &mut Loader) -> Result<Block> {
    let mut block = dense_or_experts(loader)?;
    if let Block::Moe(experts) = &mut block {
        experts.shared = optional_shared_expert(loader)?;
    }
    Ok(block)
}
