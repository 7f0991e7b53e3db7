//! Which tokens attend to which: causality, sliding windows, and the token types of a pair.

use std::path::Path;

use serde_json::Value as Json;

use super::config::HfConfig;
use super::family::Windows;
use super::json;
use crate::error::Result;
use crate::source::implied::{self, Period};
use crate::source::{Source, Value, extension};

/// `has_fixed_rope` says that RoPE does not depend on a sequence's length.
pub fn describe(config: &HfConfig, has_fixed_rope: bool, source: &mut Source) -> Result<()> {
    let settings = config.settings();
    if config.family.is_encoder() {
        source.set_key("attention.causal", Value::Bool(false))?;
        if settings.is_on("is_decoder")? && settings.flag("is_causal")? != Some(false) {
            mask(vec![true; config.n_layer], (config.n_ctx, 0), true, source)?;
        }
        return Ok(());
    }
    let is_halved = config.family.is_gemma() && settings.is_on("use_bidirectional_attention")?;
    let is_causal = !is_halved && settings.flag("is_causal")? != Some(false);
    if !is_causal {
        source.set_key("attention.causal", Value::Bool(false))?;
    }

    let windowed = windowed_layers(config)?;
    if !windowed.contains(&true) {
        return Ok(());
    }
    let len = settings.required_size("sliding_window")?;
    // A window's own cache has tokens computed again, which must then find the frequencies that they first had.
    if let Some(usual) =
        implied::full_attention(config.family.architecture).filter(|_| is_causal && has_fixed_rope)
    {
        if windowed != usual.others(config.n_layer) {
            source.set_key("attention.sliding_window_pattern", Value::flags(windowed))?;
        }
        return source.set_key("attention.sliding_window", Value::size(len));
    }
    let (behind, ahead) = match (is_causal, is_halved) {
        (true, _) => (len - 1, len),
        (_, true) => (len / 2, len / 2),
        _ => (len, len),
    };
    // Gemma's windowed layers also have their own RoPE.
    mask(windowed, (behind, ahead), behind + 1 < config.n_ctx || config.family.is_gemma(), source)
}

fn mask(
    layers: Vec<bool>,
    (behind, ahead): (usize, usize),
    matters: bool,
    source: &mut Source,
) -> Result<()> {
    source.set_key(extension::MASK_BEHIND, Value::size(behind))?;
    source.set_key(extension::MASK_AHEAD, Value::size(ahead))?;
    source.set_key_guarded_if(matters, extension::MASK_PATTERN, Value::flags(layers))
}

fn windowed_layers(config: &HfConfig) -> Result<Vec<bool>> {
    let (settings, n_layer) = (config.settings(), config.n_layer);
    let has_len = settings.value("sliding_window").is_some();
    let from = |first: usize, is_on: bool| (0..n_layer).map(|layer| is_on && layer >= first).collect();
    Ok(match config.family.windows {
        Windows::None => Vec::new(),
        Windows::All(switch) => from(0, has_len && switch.is_on(settings)?),
        Windows::Listed => listed(config)?.unwrap_or_else(|| from(0, has_len)),
        Windows::Late => {
            let is_on = has_len && settings.is_on("use_sliding_window")?;
            let first = settings.count("max_window_layers")?.unwrap_or(0);
            let windowed: Vec<bool> = listed(config)?.unwrap_or_else(|| from(first, is_on));
            ensure!(
                is_on || !windowed.contains(&true),
                "'layer_types' has sliding_attention, but 'use_sliding_window' and 'sliding_window' give no window"
            );
            windowed
        }
        Windows::Periodic => match listed(config)? {
            Some(listed) => listed,
            None => Period::last_of(settings.required_size("sliding_window_pattern")?).others(n_layer),
        },
    })
}

fn listed(config: &HfConfig) -> Result<Option<Vec<bool>>> {
    let Some(kinds) = config.settings().list("layer_types", "names", Json::as_str)? else { return Ok(None) };
    ensure!(
        kinds.len() >= config.n_layer,
        "'layer_types' lists {} of {} layers",
        kinds.len(),
        config.n_layer
    );
    let is_windowed = |&kind| match kind {
        "sliding_attention" => Ok(true),
        "full_attention" | "attention" => Ok(false),
        _ => Err(unsupported!("'layer_types' has '{kind}', which is not supported")),
    };
    kinds[..config.n_layer].iter().map(is_windowed).collect::<Result<_>>().map(Some)
}

/// A tokenizer may leave the second text of a pair with the first type.
pub fn describe_pairs(folder: &Path, source: &mut Source) -> Result<()> {
    let inputs = &json::read_optional(&folder.join("tokenizer_config.json"))?["model_input_names"];
    let gives_types = inputs.as_array().is_none_or(|names| names.iter().any(|name| name == "token_type_ids"));
    let processor = &json::read_optional(&folder.join("tokenizer.json"))?["post_processor"];
    let has_one_type = processor["type"] == "RobertaProcessing"
        || processor["pair"].as_array().is_some_and(|parts| {
            parts.iter().any(|part| part["Sequence"]["id"] == "B" && part["Sequence"]["type_id"] == 0)
        });
    if !gives_types || has_one_type {
        source.set_key(extension::PAIR_TYPES, Value::Bool(false))?;
    }
    Ok(())
}
