//! Llama 1 to 3, the many models that are converted as one (Mistral, Mixtral, SmolLM, TinyLlama), and those that
//! differ from it in a name or in what they make of positions.

use super::parts::{attention, decoder, dense_or_experts, pre_norm, swiglu, usual_decoder};
use super::{Family, UNKNOWN_SIZE, family};
use crate::error::Result;
use crate::model::Config;
use crate::model::blocks::{Attention, Network};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind::{Neox, Normal};
use crate::model::rope::RopeSettings;
use crate::program::Temperature;
use crate::source::implied;

pub const FAMILIES: &[Family] = &[
    family(c"internlm2", 48, Normal, build_dense).sizes(&[(32, "7B"), (48, "20B")]),
    family(c"llama", 1, Normal, build)
        .sizes(&[
            (16, "1B"),
            (22, "1B"),
            (26, "3B"),
            (28, "3B"),
            (30, "256M"),
            (32, "8B"),
            (36, "8B"),
            (40, "13B"),
            (48, "34B"),
            (60, "30B"),
            (80, "70B"),
        ])
        .size_by_shape(llama_size),
    family(c"mistral3", 144, Normal, build_mistral3).sizes(&[(26, "3B"), (34, "8B"), (40, "14B")]),
    family(c"seed_oss", 137, Neox, build_seed_oss).sizes(&[(64, "36B")]),
    family(c"smollm3", 127, Normal, build_smollm3).sizes(&[(36, "3B")]),
];

fn build(loader: &mut Loader) -> Result<Network> {
    usual_decoder(loader, attention, dense_or_experts)
}

/// For families that never have experts.
pub fn build_dense(loader: &mut Loader) -> Result<Network> {
    usual_decoder(loader, attention, swiglu)
}

fn build_seed_oss(loader: &mut Loader) -> Result<Network> {
    decoder(loader, |loader| {
        let (attention, ffn) = (attention(loader)?, swiglu(loader)?);
        pre_norm(loader, attention, "post_attention_norm", ffn)
    })
}

/// Ministral 3 and Devstral 2.
fn build_mistral3(loader: &mut Loader) -> Result<Network> {
    let mut network = build(loader)?;
    let (RopeSettings { full: rope, temperature, .. }, keys) = (&mut network.rope, loader.keys());
    rope.log_multiplier = keys.get("rope.scaling.yarn_log_multiplier")?.unwrap_or(0.0);
    let length = rope.original_context;
    *temperature = keys.nonzero("attention.temperature_scale")?.map(|scale| Temperature { scale, length });
    Ok(network)
}

fn build_smollm3(loader: &mut Loader) -> Result<Network> {
    let no_rope = implied::no_rope(&loader.config.architecture);
    let rope = |layer| !no_rope.is_some_and(|period| period.marks(layer));
    usual_decoder(loader, |loader| Ok(Attention { rope: rope(loader.layer), ..attention(loader)? }), swiglu)
}

fn llama_size(config: &Config) -> Option<&'static str> {
    let sizes = config.first_layer();
    Some(match (config.n_layer, config.n_expert) {
        (32, 8) => "8x7B",
        (56, 8) => "8x22B",
        (_, 8) => UNKNOWN_SIZE,
        (32, _) if config.n_vocab == 49152 => "3B",
        (32, _) if config.n_vocab < 40000 => "7B",
        (80, _) if sizes.n_head == sizes.n_head_kv => "65B",
        _ => return None,
    })
}
