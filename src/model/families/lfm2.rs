//! Liquid's LFM2: gated short convolutions, with attention in the layers that have KV heads.

use super::parts::{
    decoder_ending_in, experts, gating, normed_attention, pre_norm, selection_bias, swiglu,
    with_embedding_head,
};
use super::{Family, family};
use crate::error::Result;
use crate::model::blocks::{Attention, Block, Network, ShortConv};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind::Neox;
use crate::program::{Activation, Gating, Reach};

pub const FAMILIES: &[Family] = &[
    family(c"lfm2", 129, Neox, build).size_by_shape(|config| match config.first_layer().n_ff {
        2560 => Some("230M"),
        4608 => Some("350M"),
        6912 => Some("700M"),
        8192 => Some("1.2B"),
        10752 => Some("2.6B"),
        _ => None,
    }),
    family(c"lfm2moe", 130, Neox, build_moe).sizes(&[(24, "8B.A1B"), (40, "24B.A2B")]),
];

fn build(loader: &mut Loader) -> Result<Network> {
    let swa = loader.keys().nonzero("attention.sliding_window")?;
    hybrid(loader, swa, |loader| Ok(swiglu(loader)?.into()))
}

fn build_moe(loader: &mut Loader) -> Result<Network> {
    hybrid(loader, None, |loader| {
        if loader.layer < loader.keys().get("leading_dense_block_count")?.unwrap_or(0) {
            return Ok(swiglu(loader)?.into());
        }
        let mut block = experts(loader, loader.keys().size("expert_feed_forward_length", None)?)?;
        block.rule.gating = gating(loader)?.unwrap_or(Gating::Sigmoid);
        block.rule.bias = selection_bias(loader)?;
        Ok(block.into())
    })
}

fn hybrid(loader: &mut Loader, swa: Option<usize>, ffn: fn(&mut Loader) -> Result<Block>) -> Result<Network> {
    if !loader.config.causal {
        return Err(unsupported!("LFM2 encoders, whose convolutions also look ahead, are not supported"));
    }
    let reach = if swa.is_some() { Reach::Swa } else { Reach::Full };
    let network = decoder_ending_in(loader, "token_embd_norm", |loader| {
        let mixer = match loader.sizes().n_head_kv {
            0 => Block::ShortConv(short_conv(loader)?),
            _ => Attention { reach, ..normed_attention(loader)? }.into(),
        };
        let ffn = ffn(loader)?;
        pre_norm(loader, mixer, "ffn_norm", ffn)
    })?;
    with_embedding_head(loader, Network { n_swa: swa, ..network }, &["dense_2"])
}

fn short_conv(loader: &mut Loader) -> Result<ShortConv> {
    let n_embd = loader.config.n_embd;
    let [input_gate, output_gate, input] = loader.joined("shortconv.in_proj", n_embd, [n_embd; 3])?;
    let conv = loader.conv("shortconv.conv", "shortconv.l_cache", n_embd, Activation::Identity)?;
    let output = loader.linear("shortconv.out_proj", n_embd, n_embd)?;
    Ok(ShortConv { input, input_gate, conv, output_gate, output })
}
