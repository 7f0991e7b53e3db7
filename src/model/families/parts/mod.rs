//! Blocks under the tensor names and keys that most families use.

mod attention;
mod ffn;
mod swa;

pub use attention::{HeadLayout, attention, attention_of, normed_attention, with_head_norms};
pub use ffn::{
    dense_or_experts, dense_then_experts, experts, gated_ffn, gated_shared_expert, gating, joined_swiglu,
    optional_shared_expert, selection_bias, swiglu, ungated_ffn,
};
pub use swa::{SwaLayers, swa_rope};

use crate::error::Result;
use crate::model::Config;
use crate::model::blocks::{Attention, Block, Ffn, Layer, Module, Network, Residual};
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

/// A layer with an RMS norm before each of two blocks. Families differ in what they call the second.
pub fn pre_norm(
    loader: &mut Loader,
    mixer: impl Into<Block>,
    ffn_norm: &str,
    ffn: impl Into<Block>,
) -> Result<Layer> {
    let mixer = Residual::pre_norm(loader.norm("attn_norm")?, mixer);
    Ok(Layer::of([mixer, Residual::pre_norm(loader.norm(ffn_norm)?, ffn)]))
}

/// With a norm on each side.
pub fn sandwiched_attention(loader: &mut Loader, block: Attention) -> Result<Residual> {
    Ok(Residual::sandwich(loader.norm("attn_norm")?, block, loader.norm("post_attention_norm")?))
}

pub fn sandwiched_ffn(loader: &mut Loader, block: Ffn) -> Result<Residual> {
    Ok(Residual::sandwich(loader.norm("ffn_norm")?, block, loader.norm("post_ffw_norm")?))
}

/// A layer with a SwiGLU FFN that norms what each block gives, and not what it takes.
pub fn output_normed(loader: &mut Loader, attention: Attention) -> Result<Layer> {
    Ok(Layer::of([
        Residual::output_norm(attention, loader.norm("post_attention_norm")?),
        Residual::output_norm(swiglu(loader)?, loader.norm("post_ffw_norm")?),
    ]))
}

/// A decoder of [`pre_norm`] layers under the usual names.
pub fn usual_decoder<M: Into<Block>, F: Into<Block>>(
    loader: &mut Loader,
    mixer: impl Fn(&mut Loader) -> Result<M>,
    ffn: impl Fn(&mut Loader) -> Result<F>,
) -> Result<Network> {
    decoder(loader, |loader| {
        let (mixer, ffn) = (mixer(loader)?, ffn(loader)?);
        pre_norm(loader, mixer, "ffn_norm", ffn)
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
