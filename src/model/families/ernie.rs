//! Baidu's ERNIE 4.5 with experts: after a few dense layers, experts that a bias helps to choose.

use super::parts::{attention, experts, optional_shared_expert, selection_bias, swiglu, usual_decoder};
use crate::error::Result;
use crate::model::blocks::{FeedForward, Network};
use crate::model::loader::Loader;

pub fn build_moe(loader: &mut Loader) -> Result<Network> {
    usual_decoder(loader, attention, feed_forward)
}

fn feed_forward(loader: &mut Loader) -> Result<FeedForward> {
    let keys = loader.keys();
    let first = keys.get("leading_dense_block_count")?.unwrap_or(0);
    if loader.layer < first
        || !(loader.layer + 1).is_multiple_of(keys.size("interleave_moe_layer_step", None)?)
    {
        return Ok(swiglu(loader)?.into());
    }
    let mut block = experts(loader, keys.size("expert_feed_forward_length", None)?)?;
    block.rule.bias = selection_bias(loader)?;
    block.shared = optional_shared_expert(loader)?;
    Ok(block.into())
}
