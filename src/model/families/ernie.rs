//! Baidu's ERNIE 4.5 with experts: after a few dense layers, experts that a bias helps to choose.

use super::parts::{attention, experts, optional_shared_expert, selection_bias, swiglu, usual_decoder};
use super::{Family, family, llama};
use crate::error::Result;
use crate::model::blocks::{Block, Network};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind::Normal;

pub const FAMILIES: &[Family] = &[
    family(c"ernie4_5", 120, Normal, llama::build_dense).sizes(&[
        (18, "0.3B"),
        (28, "21B.A3B"),
        (54, "300B.A47B"),
    ]),
    family(c"ernie4_5-moe", 121, Normal, build_moe).sizes(&[
        (18, "0.3B"),
        (28, "21B.A3B"),
        (54, "300B.A47B"),
    ]),
];

fn build_moe(loader: &mut Loader) -> Result<Network> {
    usual_decoder(loader, attention, ffn)
}

fn ffn(loader: &mut Loader) -> Result<Block> {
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
