//! Qwen 2 and 2.5, and Qwen 3, which adds norms over its query and key heads: dense, with experts, and for pictures.

use super::parts::{
    attention, experts, gated_shared_expert, normed_attention, swiglu, usual_decoder, with_embedding_head,
};
use super::{Family, family, llama};
use crate::error::Result;
use crate::model::blocks::{Block, Classifier, Moe, Network};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind::{Mrope, Neox};
use crate::model::rope::Sections::{Consecutive, Interleaved};

pub const FAMILIES: &[Family] = &[
    family(c"qwen2", 24, Neox, llama::build_dense)
        .sizes(&[
            (24, "1B"),
            (28, "7B"),
            (32, "7B"),
            (36, "3B"),
            (40, "13B"),
            (48, "14B"),
            (64, "32B"),
            (80, "70B"),
        ])
        .size_by_shape(|config| match (config.n_layer, config.n_embd) {
            (24, 1024) => Some("0.5B"),
            (28, 1536) => Some("1.5B"),
            (40, _) if config.first_layer().n_head == 20 => Some("4B"),
            _ => None,
        }),
    family(c"qwen2moe", 25, Neox, build_qwen2_moe).sizes(&[(24, "A2.7B"), (28, "57B.A14B")]),
    family(c"qwen2vl", 26, Mrope(Consecutive), llama::build_dense),
    family(c"qwen3", 28, Neox, build_qwen3)
        .sizes(&[(28, "1.7B"), (36, "8B"), (40, "14B"), (64, "32B")])
        .size_by_shape(|config| match (config.n_layer, config.n_embd) {
            (28, 1024) => Some("0.6B"),
            (36, 2560) => Some("4B"),
            _ => None,
        }),
    family(c"qwen3moe", 29, Neox, build_qwen3_moe).sizes(&[(48, "30B.A3B"), (94, "235B.A22B")]),
    family(c"qwen3vl", 32, Mrope(Interleaved), build_qwen3_vl)
        .sizes(&[(28, "1.7B"), (36, "8B"), (64, "32B")])
        .size_by_shape(|config| match (config.n_layer, config.n_embd) {
            (36, 2560) => Some("4B"),
            _ => None,
        }),
    family(c"qwen3vlmoe", 33, Mrope(Interleaved), build_qwen3_vl_moe)
        .sizes(&[(48, "30B.A3B"), (94, "235B.A22B")]),
];

fn build_qwen2_moe(loader: &mut Loader) -> Result<Network> {
    usual_decoder(loader, attention, |loader| {
        let mut block = experts_and_shared(loader)?;
        block.rule.normalized = false;
        Ok(block)
    })
}

fn build_qwen3(loader: &mut Loader) -> Result<Network> {
    let mut network = usual_decoder(loader, normed_attention, swiglu)?;
    let output = loader.optional_linear("cls.output", loader.config.n_embd, loader.config.n_cls_out)?;
    network.classifier = Classifier { output, softmax: true, ..Classifier::default() };
    with_embedding_head(loader, network, &["dense_2"])
}

fn build_qwen3_moe(loader: &mut Loader) -> Result<Network> {
    usual_decoder(loader, normed_attention, |loader| match loader.has("ffn_gate") {
        true => swiglu(loader).map(Block::Ffn),
        false => narrow_experts(loader).map(Block::Moe),
    })
}

/// The models for speech predict only some of their tokens.
fn build_qwen3_vl(loader: &mut Loader) -> Result<Network> {
    loader.n_logits = loader.rows_of("output").map_or(loader.n_logits, |rows| rows.min(loader.n_logits));
    let network = build_qwen3(loader)?;
    with_deepstack(loader, network)
}

fn build_qwen3_vl_moe(loader: &mut Loader) -> Result<Network> {
    let network = build_qwen3_moe(loader)?;
    with_deepstack(loader, network)
}

/// The picture encoder also gives features from inside it, for the first few layers to add.
fn with_deepstack(loader: &Loader, mut network: Network) -> Result<Network> {
    let (count, n_layer) = (loader.keys().get("n_deepstack_layers")?.unwrap_or(0), network.layers.len());
    ensure!(count <= n_layer, "{count} deepstack inputs do not fit {n_layer} layers");
    network.layers.iter_mut().zip(1..=count).for_each(|(layer, part)| layer.deepstack = Some(part));
    Ok(network)
}

fn narrow_experts(loader: &mut Loader) -> Result<Moe> {
    let share = loader.sizes().n_ff / loader.config.n_expert_used.max(1);
    experts(loader, loader.keys().size("expert_feed_forward_length", Some(share))?)
}

pub fn experts_and_shared(loader: &mut Loader) -> Result<Moe> {
    let routed = narrow_experts(loader)?;
    Ok(Moe { shared: Some(gated_shared_expert(loader)?), ..routed })
}
