//! GLM-4, with a norm on each side of each block, and GLM-4.5, with DeepSeek's experts.

use super::parts::{
    attention, decoder, dense_then_experts, joined_swiglu, pre_norm, sandwiched_attention, sandwiched_ffn,
    with_head_norms,
};
use super::{Family, family};
use crate::error::Result;
use crate::model::blocks::{Layer, Network};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind::{Neox, Normal};
use crate::program::Gating;

pub const FAMILIES: &[Family] = &[
    family(c"glm4", 85, Normal, build).or_mrope().sizes(&[(17, "1B"), (40, "9B"), (61, "32B")]),
    family(c"glm4moe", 86, Neox, build_moe).or_mrope().sizes(&[
        (46, "106B.A12B"),
        (48, "102B.A12B"),
        (92, "355B.A32B"),
    ]),
];

const WIDE_SUMS: &[&str] = &["attn_output", "ffn_down", "ffn_down_shexp"];

fn build(loader: &mut Loader) -> Result<Network> {
    loader.wide_sums = WIDE_SUMS;
    decoder(loader, |loader| {
        let (attention, ffn) = (attention(loader)?, joined_swiglu(loader)?);
        Ok(Layer::of([sandwiched_attention(loader, attention)?, sandwiched_ffn(loader, ffn)?]))
    })
}

fn build_moe(loader: &mut Loader) -> Result<Network> {
    loader.wide_sums = WIDE_SUMS;
    decoder(loader, |loader| {
        let plain = attention(loader)?;
        let attention = if loader.has("attn_q_norm") { with_head_norms(loader, plain)? } else { plain };
        let ffn = dense_then_experts(loader, Gating::Sigmoid)?;
        pre_norm(loader, attention, "post_attention_norm", ffn)
    })
}
