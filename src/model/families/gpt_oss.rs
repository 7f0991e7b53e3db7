//! OpenAI's gpt-oss: a short window in every other layer, attention sinks, and experts with biases.

use super::parts::{SwaLayers, attention, decoder, experts, pre_norm, swa_rope};
use super::{Family, family};
use crate::error::Result;
use crate::model::blocks::{Attention, Network};
use crate::model::loader::Loader;
use crate::model::rope::RopeConfig;
use crate::model::rope::RopeKind::Neox;
use crate::program::Activation;

pub const FAMILIES: &[Family] = &[family(c"gpt-oss", 128, Neox, build).sizes(&[(24, "20B"), (36, "120B")])];

fn build(loader: &mut Loader) -> Result<Network> {
    let (swa, width) = (SwaLayers::read(loader)?, loader.keys().size("expert_feed_forward_length", None)?);
    let mut network = decoder(loader, |loader| {
        let plain = attention(loader)?;
        let sinks = Some(loader.floats("attn_sinks.weight", &[plain.n_head])?);
        let attention = Attention { reach: swa.reach(loader.layer), sinks, ..plain };
        let mut moe = experts(loader, width)?;
        moe.experts.activation = Activation::ClampedSilu;
        pre_norm(loader, attention, "post_attention_norm", moe)
    })?;
    network.n_swa = swa.n_swa;
    let swa = swa_rope(loader, loader.config.rope.freq_base, loader.config.rope.freq_scale)?;
    // OpenAI's YaRN does not round the ends of its blend, and older files do not say so.
    let truncate = loader.keys().get("rope.scaling.yarn_truncate")?.unwrap_or(false);
    network.rope.full.truncate = truncate;
    network.rope.swa = Some(RopeConfig { truncate, ..swa });
    Ok(network)
}
