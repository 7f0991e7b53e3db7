//! BERT encoders, for embeddings and reranking: learned positions, and a layer norm after each block.

use super::parts::{attention, layers, perceptron};
use crate::error::Result;
use crate::exec::Activation;
use crate::model::Config;
use crate::model::blocks::{Classifier, Embedding, Layer, Network, Residual};
use crate::model::loader::Loader;

pub fn build(loader: &mut Loader) -> Result<Network> {
    let Config { n_embd, n_vocab, n_ctx_train, n_cls_out, .. } = *loader.config;
    if let Some(name) = loader.keys().get::<&str>("classifier.activation")?.filter(|&name| name != "tanh") {
        return Err(unsupported!("the classifier activation '{name}' is not supported"));
    }
    // Every token has the first type: the C interface has no way to give another.
    let type_count = loader.keys().metadata.require("tokenizer.ggml.token_type_count")?;
    let types = loader.optional_floats("token_types.weight", &[n_embd, type_count])?;
    let embedding = Embedding {
        tokens: loader.table("token_embd", n_embd, n_vocab)?,
        positions: Some(loader.table("position_embd", n_embd, n_ctx_train)?.weights),
        offset: types.and_then(|types| types.get(..n_embd).map(<[f32]>::to_vec)),
        norm: Some(loader.layer_norm("token_embd_norm", n_embd)?),
    };
    let layers = layers(loader, |loader, layer| {
        let (attention, feed_forward) =
            (attention(loader, layer)?, perceptron(loader, layer, Activation::Gelu, false)?);
        let mut norm = |name: &str| loader.layer_norm(&format!("{layer}.{name}"), n_embd);
        Ok(Layer {
            attention: Residual::post_norm(attention, norm("attn_output_norm")?),
            feed_forward: Residual::post_norm(feed_forward, norm("layer_output_norm")?),
        })
    })?;
    let classifier = Classifier {
        hidden: loader.optional_linear("cls", n_embd, n_embd)?,
        output: loader.optional_linear("cls.output", n_embd, n_cls_out)?,
        softmax: false,
    };
    Ok(Network { embedding, rope_factors: None, layers, output_norm: None, output: None, classifier })
}
