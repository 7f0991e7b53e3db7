//! GLM-4, with a norm on each side of each block, and GLM-4.5, with DeepSeek's experts.

use super::parts::{
    attention, decoder, dense_then_experts, joined_swiglu, pre_norm, sandwiched_feed_forward,
    sandwiched_mixer, with_head_norms,
};
use crate::backend::cpu::Gating;
use crate::error::Result;
use crate::model::blocks::{Layer, Network};
use crate::model::loader::Loader;

pub fn build(loader: &mut Loader) -> Result<Network> {
    decoder(loader, |loader| {
        let (attention, perceptron) = (attention(loader)?, joined_swiglu(loader)?);
        Ok(Layer::new(sandwiched_mixer(loader, attention)?, sandwiched_feed_forward(loader, perceptron)?))
    })
}

pub fn build_moe(loader: &mut Loader) -> Result<Network> {
    decoder(loader, |loader| {
        let plain = attention(loader)?;
        let attention = if loader.has("attn_q_norm") { with_head_norms(loader, plain)? } else { plain };
        let feed_forward = dense_then_experts(loader, Gating::Sigmoid)?;
        pre_norm(loader, attention, "post_attention_norm", feed_forward)
    })
}
