//! The rotary settings of config.json, in the `rope_scaling` or the newer `rope_parameters` spelling.

use std::f64::consts::TAU;

use serde_json::Map;

use super::family::Family;
use super::settings::Settings;
use crate::error::Result;
use crate::quant::TensorType;
use crate::source::{Source, Value};

/// Far above any real head, so that a wrong size is refused before anything is made that large.
const MAX_HEAD_DIM: usize = 1 << 16;

pub fn describe(family: &Family, config: Settings, head_dim: usize, source: &mut Source) -> Result<()> {
    if family.is_encoder {
        return Ok(());
    }
    ensure!(
        head_dim.is_multiple_of(2) && (2..=MAX_HEAD_DIM).contains(&head_dim),
        "heads cannot have {head_dim} dimensions"
    );
    let merged = merge(config)?;
    let rope = Settings(&merged);
    if rope.number("partial_rotary_factor")?.is_some_and(|part| part != 1.0) {
        return Err(unsupported!("'partial_rotary_factor' is not supported"));
    }

    let mut set = |key: &str, value| source.metadata.set(&family.key(key), value);
    let base = positive(rope, "rope_theta")?.unwrap_or(10_000.0);
    set("rope.freq_base", Value::Float(base));
    set("rope.dimension_count", Value::Int(head_dim as i128));

    let kind = rope.text("rope_type")?.or(rope.text("type")?).unwrap_or("default").to_ascii_lowercase();
    match kind.as_str() {
        // Dynamic scaling starts only beyond the trained context.
        "default" | "dynamic" => {}
        "linear" | "yarn" => {
            let factor = positive(rope, "factor")?
                .ok_or_else(|| invalid!("{kind} rope scaling lacks its 'factor'"))?;
            set("rope.scaling.type", Value::Text(kind.as_bytes().into()));
            set("rope.scaling.factor", Value::Float(factor));
            if kind == "yarn" {
                describe_yarn(rope, factor, config.required_size("max_position_embeddings")?, set)?;
            }
        }
        "llama3" => {
            let bytes = llama3_divisors(rope, base, head_dim)?.flat_map(f32::to_le_bytes).collect();
            source.add_tensor("rope_freqs.weight", TensorType::F32, &[head_dim as u64 / 2], bytes)?;
        }
        _ => return Err(unsupported!("rope scaling of type '{kind}' is not supported")),
    }
    Ok(())
}

/// All rotary settings in one object, wherever the file has them.
fn merge(config: Settings) -> Result<Map<String, serde_json::Value>> {
    let outer = ["rope_theta", "partial_rotary_factor", "original_max_position_embeddings"];
    let mut merged: Map<_, _> =
        outer.into_iter().filter_map(|name| Some((name.to_owned(), config.value(name)?.clone()))).collect();
    // Model cards tell users to add `rope_scaling` by hand, so it has the last word.
    for name in ["rope_parameters", "rope_scaling"] {
        let Some(inner) = config.object(name)? else { continue };
        let inner = inner.object("full_attention")?.unwrap_or(inner);
        if inner.value("type").is_some() {
            merged.remove("rope_type");
        }
        merged.extend(inner.0.clone().into_iter().filter(|(_, value)| !value.is_null()));
    }
    Ok(merged)
}

fn positive(rope: Settings, name: &str) -> Result<Option<f64>> {
    let number = rope.number(name)?;
    ensure!(number.is_none_or(|number| number > 0.0), "'{name}' must be positive");
    Ok(number)
}

fn describe_yarn(
    rope: Settings,
    factor: f64,
    context: usize,
    mut set: impl FnMut(&str, Value),
) -> Result<()> {
    let original = rope.size("original_max_position_embeddings")?.unwrap_or(context);
    set("rope.scaling.original_context_length", Value::Int(original as i128));
    if let Some(magnitude) = positive(rope, "attention_factor")? {
        // This replaces YaRN's own magnitude, whereas the key multiplies it.
        set("rope.scaling.attn_factor", Value::Float(magnitude / (1.0 + 0.1 * factor.max(1.0).ln())));
    }
    for (name, usual) in [("beta_fast", 32.0), ("beta_slow", 1.0)] {
        if let Some(beta) = rope.number(name)?.filter(|&beta| beta != usual) {
            log_warn!("libllama-rs: a model cannot set '{name}': give the context yarn_{name} = {beta}");
        }
    }
    if rope.flag("truncate")? == Some(false)
        || rope.number("mscale_all_dim")?.is_some_and(|scale| scale != 0.0)
    {
        return Err(unsupported!("YaRN with 'mscale_all_dim' or without 'truncate' is not supported"));
    }
    Ok(())
}

/// What Llama 3 divides each frequency by: 1 if it turns often within the original context, `factor` if it turns
/// seldom, and a blend in between.
fn llama3_divisors(rope: Settings, base: f64, head_dim: usize) -> Result<impl Iterator<Item = f32>> {
    let factor = positive(rope, "factor")?.unwrap_or(8.0);
    let seldom = positive(rope, "low_freq_factor")?.unwrap_or(1.0);
    let often = positive(rope, "high_freq_factor")?.unwrap_or(4.0);
    let context = rope.size("original_max_position_embeddings")?.unwrap_or(8192) as f64;
    ensure!(seldom <= often, "'low_freq_factor' exceeds 'high_freq_factor'");
    Ok((0..head_dim / 2).map(move |pair| {
        let turns = context * base.powf(-2.0 * pair as f64 / head_dim as f64) / TAU;
        let unscaled = if turns >= often { 1.0 } else { ((turns - seldom) / (often - seldom)).max(0.0) };
        (unscaled + (1.0 - unscaled) / factor).recip() as f32
    }))
}
