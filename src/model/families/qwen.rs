//! Qwen 2 and 2.5, and Qwen 3, which adds norms over its query and key heads: dense, with experts, and for pictures.

use super::parts::{
    attention, experts, gated_shared_expert, normed_attention, swiglu, usual_decoder, with_embedding_head,
};
use crate::error::Result;
use crate::model::blocks::{Classifier, Experts, FeedForward, Network};
use crate::model::loader::Loader;

pub fn build_qwen2_moe(loader: &mut Loader) -> Result<Network> {
    usual_decoder(loader, attention, |loader| {
        let mut block = experts_and_shared(loader)?;
        block.rule.normalized = false;
        Ok(block)
    })
}

pub fn build_qwen3(loader: &mut Loader) -> Result<Network> {
    let mut network = usual_decoder(loader, normed_attention, swiglu)?;
    let output = loader.optional_linear("cls.output", loader.config.n_embd, loader.config.n_cls_out)?;
    network.classifier = Classifier { output, softmax: true, ..Classifier::default() };
    with_embedding_head(loader, network, &["dense_2"])
}

pub fn build_qwen3_moe(loader: &mut Loader) -> Result<Network> {
    usual_decoder(loader, normed_attention, |loader| match loader.has("ffn_gate") {
        true => swiglu(loader).map(FeedForward::Dense),
        false => narrow_experts(loader).map(FeedForward::Experts),
    })
}

/// The models for speech predict only some of their tokens.
pub fn build_qwen3_vl(loader: &mut Loader) -> Result<Network> {
    loader.n_logits = loader.rows_of("output").map_or(loader.n_logits, |rows| rows.min(loader.n_logits));
    let network = build_qwen3(loader)?;
    with_deepstack(loader, network)
}

pub fn build_qwen3_vl_moe(loader: &mut Loader) -> Result<Network> {
    let network = build_qwen3_moe(loader)?;
    with_deepstack(loader, network)
}

/// The picture encoder also gives features from inside it, for the first few layers to add.
fn with_deepstack(loader: &Loader, mut network: Network) -> Result<Network> {
    let (count, n_layer) = (loader.keys().get("n_deepstack_layers")?.unwrap_or(0), network.layers.len());
    ensure!(count <= n_layer, "{count} deepstack inputs do not fit {n_layer} layers");
    network.layers.iter_mut().zip(1..=count).for_each(|(layer, part)| layer.picture_part = Some(part));
    Ok(network)
}

fn narrow_experts(loader: &mut Loader) -> Result<Experts> {
    let share = loader.sizes().n_ff / loader.config.n_expert_used.max(1);
    experts(loader, loader.keys().size("expert_feed_forward_length", Some(share))?)
}

pub fn experts_and_shared(loader: &mut Loader) -> Result<Experts> {
    let routed = narrow_experts(loader)?;
    Ok(Experts { shared: Some(gated_shared_expert(loader)?), ..routed })
}
