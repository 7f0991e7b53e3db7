//! BERT encoders, for embeddings and reranking: learned positions, and a layer norm after each block.

use super::parts::{attention, ungated_ffn};
use super::{Family, family};
use crate::error::Result;
use crate::model::blocks::{Classifier, Layer, Network, Residual};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind;
use crate::model::{Config, extensions};
use crate::program::Activation;

pub const FAMILIES: &[Family] = &[family(c"bert", 13, RopeKind::None, build)
    .sizes(&[(3, "17M"), (6, "22M"), (24, "335M")])
    .size_by_shape(|config| match (config.n_layer, config.n_embd) {
        (12, 384) => Some("33M"),
        (12, 768) => Some("109M"),
        _ => None,
    })];

fn build(loader: &mut Loader) -> Result<Network> {
    let Config { n_embd, n_vocab, n_ctx_train, n_cls_out, ref rope, .. } = *loader.config;
    let activation = extensions::activation(loader.keys().get("classifier.activation")?.unwrap_or("tanh"))?;
    let tokens = loader.table("token_embd", n_embd, n_vocab)?;
    let mut network = Network::bare(tokens, rope.clone().into(), loader.layers(layer)?);
    network.embedding.positions = Some(loader.table("position_embd", n_embd, n_ctx_train)?.weights);
    network.embedding.norm = Some(loader.layer_norm("token_embd_norm", n_embd)?);

    let type_count = loader.keys().metadata.require("tokenizer.ggml.token_type_count")?;
    let types = loader.optional_floats("token_types.weight", &[n_embd, type_count])?;
    network.embedding.token_types =
        types.iter().flat_map(|types| types.chunks(n_embd).take(2)).map(Vec::from).collect();

    let hidden = loader.optional_linear("cls", n_embd, n_embd)?.map(|linear| (linear, activation));
    let output = loader.optional_linear("cls.output", n_embd, n_cls_out)?;
    if hidden.is_none() && output.is_some() {
        log_warn!(
            "libllama-rs: this classifier lacks its pooler, which convert_hf_to_gguf.py drops, so its scores are not \
             the original's: load its Hugging Face folder, or convert that with llama-rs-quantize"
        );
    }
    network.classifier = Classifier { hidden, output, ..Classifier::default() };
    Ok(network)
}

fn layer(loader: &mut Loader) -> Result<Layer> {
    let (n_embd, n_ff) = (loader.config.n_embd, loader.sizes().n_ff);
    let attention = Residual::post_norm(attention(loader)?, loader.layer_norm("attn_output_norm", n_embd)?);
    let ffn = ungated_ffn(loader, "", n_ff, Activation::Gelu)?;
    Ok(Layer::of([attention, Residual::post_norm(ffn, loader.layer_norm("layer_output_norm", n_embd)?)]))
}
