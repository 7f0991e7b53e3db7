//! OpenAI's gpt-oss: a short window in every other layer, attention sinks, and experts with biases.

use super::parts::{Window, attention, decoder, experts, pre_norm, window_rope};
use crate::backend::cpu::Activation;
use crate::error::Result;
use crate::model::blocks::{Attention, Experts, Network};
use crate::model::loader::Loader;
use crate::model::rope::RopeConfig;

pub fn build(loader: &mut Loader) -> Result<Network> {
    let (window, width) = (Window::read(loader)?, loader.keys().size("expert_feed_forward_length", None)?);
    let mut network = decoder(loader, |loader| {
        let plain = attention(loader)?;
        let sinks = Some(loader.floats("attn_sinks.weight", &[plain.n_head])?);
        let attention = Attention { reach: window.reach(loader.layer), sinks, ..plain };
        let experts = Experts { activation: Activation::ClampedSilu, ..experts(loader, width)? };
        pre_norm(loader, attention, "post_attention_norm", experts)
    })?;
    network.window = window.len;
    let window = window_rope(loader, loader.config.rope.freq_base, loader.config.rope.freq_scale)?;
    // OpenAI's YaRN does not round the ends of its blend, and files do not say so.
    network.positioning.full.truncate = false;
    network.positioning.window = Some(RopeConfig { truncate: false, ..window });
    Ok(network)
}
