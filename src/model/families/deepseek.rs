//! DeepSeek V2, V3 and R1, and the models that are converted as one: MLA, and shared beside routed experts.

use super::parts::{dense_then_experts, usual_decoder};
use super::{Family, family};
use crate::error::Result;
use crate::model::Config;
use crate::model::blocks::{Mla, MlaQuery, Network};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind::Normal;
use crate::model::rope::RopeSettings;
use crate::program::{Gating, Linear, Temperature, TensorPart};

pub const FAMILIES: &[Family] = &[family(c"deepseek2", 78, Normal, build).sizes(&[
    (27, "16B"),
    (47, "30B.A3B"),
    (60, "236B"),
    (61, "671B"),
])];

/// The vocabulary by which GLM 4.7 Flash is known. Its first files do not say that it gates by a sigmoid.
const GLM_TOKENS: usize = 154_880;

fn build(loader: &mut Loader) -> Result<Network> {
    let gating = if loader.config.n_vocab == GLM_TOKENS { Gating::Sigmoid } else { Gating::Softmax };
    let mut network = usual_decoder(loader, mla, |loader| dense_then_experts(loader, gating))?;
    let (RopeSettings { full: rope, temperature, .. }, keys) = (&mut network.rope, loader.keys());
    // The converter stores a tenth of it.
    if let Some(tenth) = keys.nonzero::<f32>("rope.scaling.yarn_log_multiplier")? {
        (rope.log_multiplier, rope.rope_multiplier) = (tenth / 0.1, tenth / 0.1);
    }
    if let Some(scale) = keys.nonzero("attention.temperature_scale")? {
        *temperature = Some(Temperature { scale, length: keys.size("attention.temperature_length", None)? });
    }
    Ok(network)
}

fn mla(loader: &mut Loader) -> Result<Mla> {
    let (Config { n_embd, head_dim_k, head_dim_v, rope, .. }, keys) = (loader.config, loader.keys());
    let (n_embd, n_head, rank) = (*n_embd, loader.sizes().n_head, keys.size("attention.kv_lora_rank", None)?);
    // Files with split tensors give the cache's sizes under the usual keys.
    let dim_query = keys.nonzero("attention.key_length_mla")?.unwrap_or(*head_dim_k);
    let dim_value = keys.nonzero("attention.value_length_mla")?.unwrap_or(*head_dim_v);
    let rope_dims = 2 * rope.pairs;
    ensure!(
        rope_dims < dim_query,
        "RoPE rotates {rope_dims} values, which leaves none of a query's {dim_query}"
    );

    let [query_to_latent, latent_to_value] = expansions(loader, rank, dim_query - rope_dims, dim_value)?;
    Ok(Mla {
        n_head,
        query: query(loader, n_head * dim_query)?,
        compress: loader.linear("attn_kv_a_mqa", n_embd, rank + rope_dims)?,
        latent_norm: loader.rms_norm("attn_kv_a_norm", rank)?,
        query_to_latent,
        latent_to_value,
        output: loader.linear("attn_output", n_head * dim_value, n_embd)?,
    })
}

fn query(loader: &mut Loader, width: usize) -> Result<MlaQuery> {
    let n_embd = loader.config.n_embd;
    Ok(match loader.keys().nonzero("attention.q_lora_rank")?.filter(|_| !loader.has("attn_q")) {
        None => MlaQuery { reduce: None, expand: loader.linear("attn_q", n_embd, width)? },
        Some(rank) => MlaQuery {
            reduce: Some((loader.linear("attn_q_a", n_embd, rank)?, loader.rms_norm("attn_q_a_norm", rank)?)),
            expand: loader.linear("attn_q_b", rank, width)?,
        },
    })
}

/// Older files have one tensor that expands the compressed row to each head's key, then its value.
fn expansions(loader: &mut Loader, rank: usize, dim_key: usize, dim_value: usize) -> Result<[Linear; 2]> {
    let n_head = loader.sizes().n_head;
    if !loader.has("attn_kv_b") {
        return Ok([
            loader.stack("attn_k_b", dim_key, rank, n_head)?,
            loader.stack("attn_v_b", rank, dim_value, n_head)?,
        ]);
    }
    // Some files have both forms.
    loader.skip("attn_k_b");
    loader.skip("attn_v_b");
    let stride = dim_key + dim_value;
    let (shape, keys) = (
        [rank, n_head * stride],
        TensorPart { transposed: true, ..TensorPart::stack(0..dim_key, n_head, stride) },
    );
    let values = TensorPart::stack(dim_key..stride, n_head, stride);
    Ok([loader.part("attn_kv_b", &shape, keys)?, loader.part("attn_kv_b", &shape, values)?])
}
