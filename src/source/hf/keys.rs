//! A folder's sizes, norms, FFNs and labels as GGUF keys.

use super::config::HfConfig;
use crate::error::Result;
use crate::kernels::Activation;
use crate::source::{Source, Value, extension};

const SIZES: &[(&str, &str)] = &[
    ("vocab_size", "vocab_size"),
    ("num_hidden_layers", "block_count"),
    ("max_position_embeddings", "context_length"),
    ("hidden_size", "embedding_length"),
    ("intermediate_size", "feed_forward_length"),
    ("num_attention_heads", "attention.head_count"),
];

const DECODER_SIZES: &[(&str, &str)] = &[
    ("num_key_value_heads", "attention.head_count_kv"),
    ("head_dim", "attention.key_length"),
    ("head_dim", "attention.value_length"),
];

/// Far more than any classifier has.
const MAX_LABELS: usize = 1 << 20;

pub fn describe(config: &HfConfig, source: &mut Source) -> Result<()> {
    let settings = config.settings();
    for (name, key) in SIZES {
        source.set_key(key, Value::size(settings.required_size(name)?))?;
    }
    let epsilon =
        |name| settings.number(name)?.map(Value::Float).ok_or_else(|| invalid!("'{name}' is missing"));
    if config.family.is_encoder() {
        source.set_key("attention.layer_norm_epsilon", epsilon("layer_norm_eps")?)?;
        let token_types = settings.required_size("type_vocab_size")?;
        source.metadata.set("tokenizer.ggml.token_type_count", Value::size(token_types));
    } else {
        source.set_key("attention.layer_norm_rms_epsilon", epsilon("rms_norm_eps")?)?;
        for (name, key) in DECODER_SIZES {
            settings.size(name)?.map_or(Ok(()), |size| source.set_key(key, Value::size(size)))?;
        }
    }
    describe_activation(config, source)?;
    describe_experts(config, source)
}

fn describe_activation(config: &HfConfig, source: &mut Source) -> Result<()> {
    let (setting, assumed) = match config.family.architecture {
        "gemma3" => ("hidden_activation", Activation::Gelu),
        "bert" => ("hidden_act", Activation::Gelu),
        _ => ("hidden_act", Activation::Silu),
    };
    let name = config.settings().text(setting)?.ok_or_else(|| invalid!("'{setting}' is missing"))?;
    match Activation::named(name) {
        None => Err(unsupported!("'{setting}' is '{name}', which is not supported")),
        Some(activation) if activation == assumed => Ok(()),
        Some(activation) => {
            let is_approximated = (activation, assumed) == (Activation::GeluErf, Activation::Gelu);
            source.set_key_guarded_if(!is_approximated, extension::ACTIVATION, Value::Text(name.into()))
        }
    }
}

/// Which layers have experts shows in their tensors.
fn describe_experts(config: &HfConfig, source: &mut Source) -> Result<()> {
    let settings = config.settings();
    let name = config.family.expert_counts.iter().find(|name| settings.value(name).is_some());
    let Some(count @ 1..) = name.map_or(Ok(None), |name| settings.count(name))? else { return Ok(()) };
    source.set_key("expert_count", Value::size(count))?;
    source.set_key("expert_used_count", Value::size(settings.required_size("num_experts_per_tok")?))?;
    if config.family.architecture == "qwen3moe" {
        let width = settings.required_size("moe_intermediate_size")?;
        source.set_key("expert_feed_forward_length", Value::size(width))?;
        if !settings.is_on("norm_topk_prob")? {
            source.set_guarded_key(extension::EXPERT_WEIGHTS_NORM, Value::Bool(false))?;
        }
    }
    Ok(())
}

/// For a source that has its tensors.
pub fn describe_classifier(config: &HfConfig, source: &mut Source) -> Result<()> {
    let (settings, score) = (config.settings(), source.tensor("score.weight"));
    let Some(count) = score.or(source.tensor("cls.output.weight")).map(|head| head.dims[1]) else {
        return Ok(());
    };
    // A padding token outside the vocabulary, such as -1, never occurs.
    if let (Some(_), Ok(Some(padding))) = (score, settings.count("pad_token_id")) {
        source.set_key(extension::PADDING, Value::size(padding))?;
    }
    let names = settings.object("id2label")?;
    let name = |id: usize| names?.value(&id.to_string())?.as_str();
    describe_labels(count, name, source)
}

pub fn describe_labels<'a>(
    count: usize,
    name: impl Fn(usize) -> Option<&'a str>,
    source: &mut Source,
) -> Result<()> {
    ensure!(count <= MAX_LABELS, "the classifier has {count} labels; the limit is {MAX_LABELS}");
    let label = |id| name(id).map_or_else(|| format!("LABEL_{id}"), str::to_owned);
    source.set_key("classifier.output_labels", Value::texts((0..count).map(label)))
}
