//! Blocks under the tensor names and keys that most families use.

mod attention;
mod feed_forward;
mod window;

pub use attention::{HeadLayout, attention, attention_of, normed_attention, with_head_norms};
pub use feed_forward::{
    dense_or_experts, dense_then_experts, experts, gated_shared_expert, gating, joined_swiglu,
    optional_shared_expert, perceptron, selection_bias, swiglu,
};
pub use window::{Window, window_rope};

use crate::backend::cpu::{Activation, Convolution, MAX_TAPS};
use crate::error::Result;
use crate::model::Config;
use crate::model::blocks::{FeedForward, Layer, Mixer, Module, Network, Residual};
use crate::model::loader::Loader;
use crate::model::rope::RopeConfig;

/// Embeddings, layers, an RMS norm and the output matrix.
pub fn decoder(loader: &mut Loader, layer: impl Fn(&mut Loader) -> Result<Layer>) -> Result<Network> {
    decoder_ending_in(loader, "output_norm", layer)
}

pub fn decoder_ending_in(
    loader: &mut Loader,
    norm: &str,
    layer: impl Fn(&mut Loader) -> Result<Layer>,
) -> Result<Network> {
    let Config { n_embd, n_vocab, ref rope, .. } = *loader.config;
    let tokens = loader.table("token_embd", n_embd, n_vocab)?;
    let layers = loader.layers(|loader| layer(loader))?;
    let mut divisors = |name: &str| loader.optional_floats(&format!("{name}.weight"), &[rope.pairs]);
    let (own, short, long) =
        (divisors("rope_freqs")?, divisors("rope_factors_short")?, divisors("rope_factors_long")?);
    let rope =
        RopeConfig { long_divisors: long.filter(|_| own.is_none()), divisors: own.or(short), ..rope.clone() };
    Ok(Network {
        is_decoder: true,
        output_norm: Some(loader.norm(norm)?),
        output: Some(loader.output(&tokens)?),
        ..Network::bare(tokens, rope.into(), layers)
    })
}

/// A layer with an RMS norm before each block. Families differ in what they call the second.
pub fn pre_norm(
    loader: &mut Loader,
    mixer: impl Into<Mixer>,
    second_norm: &str,
    feed_forward: impl Into<FeedForward>,
) -> Result<Layer> {
    let mixer = Residual::pre_norm(loader.norm("attn_norm")?, mixer);
    Ok(Layer::new(mixer, Residual::pre_norm(loader.norm(second_norm)?, feed_forward)))
}

/// With a norm on each side.
pub fn sandwiched_mixer(loader: &mut Loader, block: impl Into<Mixer>) -> Result<Residual<Mixer>> {
    Ok(Residual::sandwich(loader.norm("attn_norm")?, block, loader.norm("post_attention_norm")?))
}

pub fn sandwiched_feed_forward(
    loader: &mut Loader,
    block: impl Into<FeedForward>,
) -> Result<Residual<FeedForward>> {
    Ok(Residual::sandwich(loader.norm("ffn_norm")?, block, loader.norm("post_ffw_norm")?))
}

/// A layer with a SwiGLU perceptron that norms what each block gives, and not what it takes.
pub fn normed_behind(loader: &mut Loader, mixer: impl Into<Mixer>) -> Result<Layer> {
    Ok(Layer::new(
        Residual { behind: Some(loader.norm("post_attention_norm")?), ..Residual::plain(mixer) },
        Residual { behind: Some(loader.norm("post_ffw_norm")?), ..Residual::plain(swiglu(loader)?) },
    ))
}

/// A decoder of [`pre_norm`] layers under the usual names.
pub fn usual_decoder<M: Into<Mixer>, F: Into<FeedForward>>(
    loader: &mut Loader,
    mixer: impl Fn(&mut Loader) -> Result<M>,
    feed_forward: impl Fn(&mut Loader) -> Result<F>,
) -> Result<Network> {
    decoder(loader, |loader| {
        let (mixer, feed_forward) = (mixer(loader)?, feed_forward(loader)?);
        pre_norm(loader, mixer, "ffn_norm", feed_forward)
    })
}

/// Adds whichever of these matrices the model has to what its embeddings go through.
pub fn with_embedding_head(loader: &mut Loader, mut network: Network, names: &[&str]) -> Result<Network> {
    for name in names {
        let inputs = network.pipeline.token_width(loader.config.n_embd);
        network.pipeline.per_token.extend(loader.optional_projection(name, inputs)?.map(Module::linear));
    }
    Ok(network)
}

pub fn convolution(
    loader: &mut Loader,
    name: &str,
    taps_key: &str,
    channels: usize,
    activation: Activation,
) -> Result<Convolution> {
    let taps = loader.keys().size(taps_key, None)?;
    if !(2..=MAX_TAPS).contains(&taps) {
        return Err(unsupported!("a convolution over {taps} tokens is not supported; 2 to {MAX_TAPS} are"));
    }
    Ok(Convolution::new(&loader.floats(&format!("{name}.weight"), &[taps, channels])?, taps, activation))
}
