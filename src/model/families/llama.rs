//! Llama 1 to 3, the many models that are converted as one (Mistral, Mixtral, SmolLM, TinyLlama), and those that
//! differ from it in a name or in what they make of positions.

use super::parts::{attention, decoder, dense_or_experts, pre_norm, swiglu, usual_decoder};
use crate::error::Result;
use crate::model::blocks::{Attention, Network};
use crate::model::loader::Loader;
use crate::model::rope::{Positioning, Temperature};
use crate::source::implied;

pub fn build(loader: &mut Loader) -> Result<Network> {
    usual_decoder(loader, attention, dense_or_experts)
}

/// For families that never have experts.
pub fn build_dense(loader: &mut Loader) -> Result<Network> {
    usual_decoder(loader, attention, swiglu)
}

pub fn build_seed_oss(loader: &mut Loader) -> Result<Network> {
    decoder(loader, |loader| {
        let (attention, perceptron) = (attention(loader)?, swiglu(loader)?);
        pre_norm(loader, attention, "post_attention_norm", perceptron)
    })
}

/// Ministral 3 and Devstral 2.
pub fn build_mistral3(loader: &mut Loader) -> Result<Network> {
    let mut network = build(loader)?;
    let (Positioning { full: rope, temperature, .. }, keys) = (&mut network.positioning, loader.keys());
    rope.log_multiplier = keys.get("rope.scaling.yarn_log_multiplier")?.unwrap_or(0.0);
    let length = rope.original_context;
    *temperature = keys.nonzero("attention.temperature_scale")?.map(|scale| Temperature { scale, length });
    Ok(network)
}

pub fn build_smollm3(loader: &mut Loader) -> Result<Network> {
    let no_rope = implied::no_rope(&loader.config.architecture);
    let rotary = |layer| !no_rope.is_some_and(|period| period.marks(layer));
    usual_decoder(
        loader,
        |loader| Ok(Attention { rotary: rotary(loader.layer), ..attention(loader)? }),
        swiglu,
    )
}
