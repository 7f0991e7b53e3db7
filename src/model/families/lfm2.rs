//! Liquid's LFM2: gated short convolutions, with attention in the layers that have KV heads.

use super::parts::{
    convolution, decoder_ending_in, experts, gating, normed_attention, pre_norm, selection_bias, swiglu,
    with_embedding_head,
};
use crate::backend::cpu::{Activation, Gating};
use crate::error::Result;
use crate::model::blocks::{Attention, FeedForward, Mixer, Network, ShortConvolution};
use crate::model::loader::Loader;
use crate::model::rope::Reach;

pub fn build(loader: &mut Loader) -> Result<Network> {
    let window = loader.keys().nonzero("attention.sliding_window")?;
    hybrid(loader, window, |loader| Ok(swiglu(loader)?.into()))
}

pub fn build_moe(loader: &mut Loader) -> Result<Network> {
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

fn hybrid(
    loader: &mut Loader,
    window: Option<usize>,
    feed_forward: fn(&mut Loader) -> Result<FeedForward>,
) -> Result<Network> {
    if !loader.config.causal {
        return Err(unsupported!("LFM2 encoders, whose convolutions also look ahead, are not supported"));
    }
    let reach = if window.is_some() { Reach::Window } else { Reach::Full };
    let network = decoder_ending_in(loader, "token_embd_norm", |loader| {
        let mixer = match loader.sizes().n_head_kv {
            0 => Mixer::ShortConvolution(short_convolution(loader)?),
            _ => Attention { reach, ..normed_attention(loader)? }.into(),
        };
        let feed_forward = feed_forward(loader)?;
        pre_norm(loader, mixer, "ffn_norm", feed_forward)
    })?;
    with_embedding_head(loader, Network { window, ..network }, &["dense_2"])
}

fn short_convolution(loader: &mut Loader) -> Result<ShortConvolution> {
    let n_embd = loader.config.n_embd;
    let [input_gate, output_gate, input] = loader.joined("shortconv.in_proj", n_embd, [n_embd; 3])?;
    let convolution =
        convolution(loader, "shortconv.conv", "shortconv.l_cache", n_embd, Activation::Identity)?;
    let output = loader.linear("shortconv.out_proj", n_embd, n_embd)?;
    Ok(ShortConvolution { input, input_gate, convolution, output_gate, output })
}
