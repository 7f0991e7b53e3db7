//! Blocks under the tensor names that most families use. `layer` is a prefix such as `blk.3`.

use crate::error::Result;
use crate::exec::Activation;
use crate::model::Config;
use crate::model::blocks::{
    Attention, Classifier, Embedding, FeedForward, Layer, Network, Perceptron, Residual,
};
use crate::model::loader::Loader;

pub fn layers(loader: &mut Loader, build: impl Fn(&mut Loader, &str) -> Result<Layer>) -> Result<Vec<Layer>> {
    (0..loader.config.n_layer).map(|index| build(loader, &format!("blk.{index}"))).collect()
}

/// The usual decoder: RMS norms before each block and before the output.
pub fn decoder(
    loader: &mut Loader,
    blocks: impl Fn(&mut Loader, &str) -> Result<(Attention, FeedForward)>,
) -> Result<Network> {
    let Config { n_embd, n_vocab, ref rope, .. } = *loader.config;
    let tokens = loader.table("token_embd", n_embd, n_vocab)?;
    let layers = layers(loader, |loader, layer| {
        let (attention, feed_forward) = blocks(loader, layer)?;
        Ok(Layer {
            attention: Residual::pre_norm(loader.rms_norm(&format!("{layer}.attn_norm"), n_embd)?, attention),
            feed_forward: Residual::pre_norm(
                loader.rms_norm(&format!("{layer}.ffn_norm"), n_embd)?,
                feed_forward,
            ),
        })
    })?;
    Ok(Network {
        rope_factors: loader.optional_floats("rope_freqs.weight", &[rope.pairs])?,
        layers,
        output_norm: Some(loader.rms_norm("output_norm", n_embd)?),
        output: Some(loader.output(&tokens)?),
        embedding: Embedding { tokens, positions: None, offset: None, norm: None },
        classifier: Classifier::default(),
    })
}

/// From three tensors, or from one that joins them.
pub fn attention(loader: &mut Loader, layer: &str) -> Result<Attention> {
    let Config { n_embd, n_head, n_head_kv, head_dim_k, head_dim_v, .. } = *loader.config;
    let widths = [n_head * head_dim_k, n_head_kv * head_dim_k, n_head_kv * head_dim_v];
    let (joined, mut end) = (format!("{layer}.attn_qkv"), 0);
    let mut projection = |name: &str, width: usize| {
        let name = format!("{layer}.{name}");
        if !loader.has(&joined) {
            return loader.linear(&name, n_embd, width);
        }
        end += width;
        let mut part = loader.part(&joined, n_embd, widths.iter().sum(), end - width..end)?;
        part.bias = part.bias.or(loader.optional_floats(&format!("{name}.bias"), &[width])?);
        Ok(part)
    };
    Ok(Attention {
        query: projection("attn_q", widths[0])?,
        key: projection("attn_k", widths[1])?,
        value: projection("attn_v", widths[2])?,
        output: loader.linear(&format!("{layer}.attn_output"), n_head * head_dim_v, n_embd)?,
        query_norm: None,
        key_norm: None,
    })
}

pub fn perceptron(
    loader: &mut Loader,
    layer: &str,
    activation: Activation,
    gated: bool,
) -> Result<FeedForward> {
    let Config { n_embd, n_ff, .. } = *loader.config;
    Ok(FeedForward::Dense(Perceptron {
        gate: gated.then(|| loader.linear(&format!("{layer}.ffn_gate"), n_embd, n_ff)).transpose()?,
        up: loader.linear(&format!("{layer}.ffn_up"), n_embd, n_ff)?,
        down: loader.linear(&format!("{layer}.ffn_down"), n_ff, n_embd)?,
        activation,
    }))
}

pub fn swiglu(loader: &mut Loader, layer: &str) -> Result<FeedForward> {
    perceptron(loader, layer, Activation::Silu, true)
}

pub fn experts(loader: &mut Loader, layer: &str, width: usize) -> Result<FeedForward> {
    let Config { n_embd, n_expert, .. } = *loader.config;
    Ok(FeedForward::Experts {
        router: loader.linear(&format!("{layer}.ffn_gate_inp"), n_embd, n_expert)?,
        gate: loader.stack(&format!("{layer}.ffn_gate_exps"), n_embd, width)?,
        up: loader.stack(&format!("{layer}.ffn_up_exps"), n_embd, width)?,
        down: loader.stack(&format!("{layer}.ffn_down_exps"), width, n_embd)?,
    })
}
