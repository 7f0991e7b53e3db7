//! Gemma 1 to 3. From the second on there is a norm on each side of each block, and a sliding window in most layers.

use super::parts::{
    Window, attention, decoder, normed_attention, perceptron, sandwiched_feed_forward, sandwiched_mixer,
    usual_decoder, window_rope, with_embedding_head,
};
use crate::backend::cpu::Activation;
use crate::error::Result;
use crate::model::blocks::{Attention, FeedForward, Layer, Network, Perceptron, Residual};
use crate::model::loader::Loader;
use crate::source::implied;

pub fn build_gemma1(loader: &mut Loader) -> Result<Network> {
    let mut network = usual_decoder(loader, attention, geglu)?;
    network.embedding.tokens.scale((loader.config.n_embd as f32).sqrt());
    Ok(network)
}

pub fn build_gemma2(loader: &mut Loader) -> Result<Network> {
    let mut window = Window::read(loader)?;
    window.len = window.len.or(Some(4096));
    let score_cap = Some(loader.keys().nonzero("attn_logit_softcapping")?.unwrap_or(50.0));
    let mut network = gemma(loader, &window, |loader| {
        let attention = Attention { reach: window.reach(loader.layer), score_cap, ..attention(loader)? };
        layer(loader, attention)
    })?;
    let rope = &loader.config.rope;
    network.positioning.window = Some(window_rope(loader, rope.freq_base, rope.freq_scale)?);
    network.logit_cap = network.logit_cap.or(Some(30.0));
    Ok(network)
}

pub fn build_gemma3(loader: &mut Loader) -> Result<Network> {
    let window = Window::read(loader)?;
    let network = gemma(loader, &window, |loader| {
        let attention = Attention { reach: window.reach(loader.layer), ..normed_attention(loader)? };
        layer(loader, attention)
    })?;
    with_embedding_head(loader, network, &["dense_2", "dense_3"])
}

fn layer(loader: &mut Loader, mut attention: Attention) -> Result<Layer> {
    if implied::is_gemma_27b(&loader.config.architecture, loader.config.n_layer) {
        attention.scale = 1.0 / ((loader.config.n_embd / attention.n_head) as f32).sqrt();
    }
    Ok(Layer::new(sandwiched_mixer(loader, attention)?, sandwiched_geglu(loader)?))
}

/// What the later generations share around their layers.
pub fn gemma(
    loader: &mut Loader,
    window: &Window,
    layer: impl Fn(&mut Loader) -> Result<Layer>,
) -> Result<Network> {
    let mut network = decoder(loader, layer)?;
    network.embedding.tokens.scale((loader.config.n_embd as f32).sqrt());
    network.window = window.len;
    network.positioning.window = Some(window_rope(loader, 10_000.0, 1.0)?);
    network.logit_cap = loader.keys().nonzero("final_logit_softcapping")?;
    Ok(network)
}

pub fn sandwiched_geglu(loader: &mut Loader) -> Result<Residual<FeedForward>> {
    let block = geglu(loader)?;
    sandwiched_feed_forward(loader, block)
}

pub fn geglu(loader: &mut Loader) -> Result<Perceptron> {
    perceptron(loader, "", loader.sizes().n_ff, Activation::Gelu)
}
