//! Qwen 2 and 2.5; Qwen 3, which adds norms over its query and key heads; and Qwen 3 with experts.

use super::parts::{attention, decoder, experts, swiglu};
use crate::error::Result;
use crate::model::Config;
use crate::model::blocks::{Attention, Classifier, Network};
use crate::model::loader::Loader;

pub fn build_qwen2(loader: &mut Loader) -> Result<Network> {
    decoder(loader, |loader, layer| Ok((attention(loader, layer)?, swiglu(loader, layer)?)))
}

pub fn build_qwen3(loader: &mut Loader) -> Result<Network> {
    let network =
        decoder(loader, |loader, layer| Ok((normed_attention(loader, layer)?, swiglu(loader, layer)?)))?;
    let output = loader.optional_linear("cls.output", loader.config.n_embd, loader.config.n_cls_out)?;
    Ok(Network { classifier: Classifier { hidden: None, output, softmax: true }, ..network })
}

pub fn build_qwen3_moe(loader: &mut Loader) -> Result<Network> {
    let Config { n_ff, n_expert_used, .. } = *loader.config;
    ensure!(n_expert_used > 0, "a qwen3moe model needs the key 'qwen3moe.expert_count'");
    let width = loader.keys().size("expert_feed_forward_length", Some(n_ff / n_expert_used))?;
    decoder(loader, |loader, layer| Ok((normed_attention(loader, layer)?, experts(loader, layer, width)?)))
}

fn normed_attention(loader: &mut Loader, layer: &str) -> Result<Attention> {
    let plain = attention(loader, layer)?;
    let mut norm =
        |name: &str| loader.rms_norm(&format!("{layer}.{name}"), loader.config.head_dim_k).map(Some);
    Ok(Attention { query_norm: norm("attn_q_norm")?, key_norm: norm("attn_k_norm")?, ..plain })
}
