//! Gemma 1 to 3. From the second on there is a norm on each side of each block, and a sliding window in most layers.

use super::parts::{
    SwaLayers, attention, decoder, gated_ffn, normed_attention, sandwiched_attention, sandwiched_ffn,
    swa_rope, usual_decoder, with_embedding_head,
};
use super::{Family, family};
use crate::error::Result;
use crate::model::blocks::{Attention, Ffn, Layer, Network, Residual};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind::Neox;
use crate::program::Activation;
use crate::source::implied;

pub const FAMILIES: &[Family] = &[
    family(c"gemma", 51, Neox, build_gemma1).sizes(&[(18, "2B"), (28, "7B")]),
    family(c"gemma2", 52, Neox, build_gemma2).sizes(&[(26, "2B"), (42, "9B"), (46, "27B")]),
    family(c"gemma3", 53, Neox, build_gemma3).sizes(&[
        (18, "270M"),
        (26, "1B"),
        (32, "8B"),
        (34, "4B"),
        (48, "12B"),
        (62, "27B"),
    ]),
];

fn build_gemma1(loader: &mut Loader) -> Result<Network> {
    let mut network = usual_decoder(loader, attention, geglu)?;
    network.embedding.tokens.scale((loader.config.n_embd as f32).sqrt());
    Ok(network)
}

fn build_gemma2(loader: &mut Loader) -> Result<Network> {
    let mut swa = SwaLayers::read(loader)?;
    swa.n_swa = swa.n_swa.or(Some(4096));
    let score_cap = Some(loader.keys().nonzero("attn_logit_softcapping")?.unwrap_or(50.0));
    let mut network = gemma(loader, &swa, |loader| {
        let attention = Attention { reach: swa.reach(loader.layer), score_cap, ..attention(loader)? };
        layer(loader, attention)
    })?;
    let rope = &loader.config.rope;
    network.rope.swa = Some(swa_rope(loader, rope.freq_base, rope.freq_scale)?);
    network.logit_cap = network.logit_cap.or(Some(30.0));
    Ok(network)
}

fn build_gemma3(loader: &mut Loader) -> Result<Network> {
    let swa = SwaLayers::read(loader)?;
    let network = gemma(loader, &swa, |loader| {
        let attention = Attention { reach: swa.reach(loader.layer), ..normed_attention(loader)? };
        layer(loader, attention)
    })?;
    with_embedding_head(loader, network, &["dense_2", "dense_3"])
}

fn layer(loader: &mut Loader, mut attention: Attention) -> Result<Layer> {
    if implied::is_gemma_27b(&loader.config.architecture, loader.config.n_layer) {
        attention.scale = 1.0 / ((loader.config.n_embd / attention.n_head) as f32).sqrt();
    }
    Ok(Layer::of([sandwiched_attention(loader, attention)?, sandwiched_geglu(loader)?]))
}

/// What the later generations share around their layers.
pub fn gemma(
    loader: &mut Loader,
    swa: &SwaLayers,
    layer: impl Fn(&mut Loader) -> Result<Layer>,
) -> Result<Network> {
    let mut network = decoder(loader, layer)?;
    network.embedding.tokens.scale((loader.config.n_embd as f32).sqrt());
    network.n_swa = swa.n_swa;
    network.rope.swa = Some(swa_rope(loader, 10_000.0, 1.0)?);
    network.logit_cap = loader.keys().nonzero("final_logit_softcapping")?;
    Ok(network)
}

pub fn sandwiched_geglu(loader: &mut Loader) -> Result<Residual> {
    let block = geglu(loader)?;
    sandwiched_ffn(loader, block)
}

pub fn geglu(loader: &mut Loader) -> Result<Ffn> {
    gated_ffn(loader, "", loader.sizes().n_ff, Activation::Gelu)
}
