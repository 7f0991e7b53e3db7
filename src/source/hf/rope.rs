//! The RoPE settings of config.json, in the `rope_scaling` or the newer `rope_parameters` spelling.

use serde_json::{Map, Value as Json};

use super::config::HfConfig;
use super::scaling::{HfRope, Scaling};
use super::settings::Settings;
use super::tensors;
use crate::error::Result;
use crate::source::extension::rope;
use crate::source::{Array, Source, Value};

/// Returns whether the frequencies are the same for sequences of any length.
pub fn describe(config: &HfConfig, source: &mut Source) -> Result<bool> {
    if config.family.is_encoder() {
        return Ok(true);
    }
    source.set_key("rope.dimension_count", Value::size(config.head_dim))?;
    let (full, window) =
        if config.family.is_gemma() { by_layer_type(config)? } else { (shared(config)?, None) };
    let full = HfRope::read(Settings(&full), config)?;
    source.set_key("rope.freq_base", Value::Float(full.base))?;
    if !describe_natively(&full, config, source)? {
        extend(rope::FULL, &full, config, source)?;
    }
    let Some(window) = window else { return Ok(full.is_fixed()) };
    let window = HfRope::read(Settings(&window), config)?;
    source.set_key("rope.freq_base_swa", Value::Float(window.base))?;
    extend(rope::WINDOW, &window, config, source)?;
    Ok(full.is_fixed() && window.is_fixed())
}

type Object = Map<String, Json>;

/// All layers' settings in one object, wherever the file has them.
fn shared(config: &HfConfig) -> Result<Object> {
    let settings = config.settings();
    let scaling = settings.object("rope_scaling")?.filter(|scaling| !scaling.0.is_empty());
    let given = scaling.or(settings.object("rope_parameters")?);
    if given.is_some_and(|given| given.value("full_attention").is_some()) {
        return Err(unsupported!("only Gemma can have 'rope_parameters' for each layer type"));
    }
    let mut merged = completed(given, settings, "rope_theta");
    let original = "original_max_position_embeddings";
    merged.extend(settings.value(original).map(|len| (original.to_owned(), len.clone())));
    Ok(merged)
}

/// Those of Gemma's full and of its windowed layers.
fn by_layer_type(config: &HfConfig) -> Result<(Object, Option<Object>)> {
    let (settings, parameters) = (config.settings(), config.settings().object("rope_parameters")?);
    let of = |kind, base| {
        let mut merged = completed(parameters.map_or(Ok(None), |all| all.object(kind))?, settings, base);
        // transformers looks for this beside the layer types.
        merged.remove("truncate");
        merged.extend(
            parameters.and_then(|all| all.value("truncate")).map(|flag| ("truncate".into(), flag.clone())),
        );
        Ok(merged)
    };
    let [full, window]: [Result<Object>; 2] =
        [of("full_attention", "rope_theta"), of("sliding_attention", "rope_local_base_freq")];
    let mut full = full?;
    if let Some(scaling) = settings.object("rope_scaling")? {
        if scaling.value("type").is_some() {
            full.remove("rope_type");
        }
        full.extend(scaling.0.clone().into_iter().filter(|(name, _)| name != "truncate"));
    }
    Ok((full, Some(window?)))
}

/// With the settings that may also stand outside the object.
fn completed(given: Option<Settings>, outer: Settings, base: &str) -> Object {
    let mut merged = given.map(|given| given.0.clone()).unwrap_or_default();
    for (name, outer_name) in [("rope_theta", base), ("partial_rotary_factor", "partial_rotary_factor")] {
        if let (None, Some(value)) = (Settings(&merged).value(name), outer.value(outer_name)) {
            merged.insert(name.to_owned(), value.clone());
        }
    }
    merged
}

/// Says whether llama.cpp's own keys and tensors can say it.
fn describe_natively(table: &HfRope, config: &HfConfig, source: &mut Source) -> Result<bool> {
    let mut scale = |kind: &str, factor| {
        source.set_key("rope.scaling.type", Value::Text(kind.into()))?;
        source.set_key("rope.scaling.factor", Value::Float(factor))
    };
    let own_magnitude = match &table.scaling {
        Scaling::Linear(factor) => scale("linear", *factor).map(|()| 1.0)?,
        // The key for another magnitude would reach Gemma's windowed layers too.
        Scaling::Yarn(yarn)
            if yarn.is_usual && (table.magnitude == yarn.magnitude() || !config.family.is_gemma()) =>
        {
            scale("yarn", yarn.factor)?;
            source.set_key("rope.scaling.original_context_length", Value::size(yarn.original_context))?;
            yarn.magnitude()
        }
        _ => match table.divisors() {
            Some(divisors) if table.is_fixed() && config.family.architecture == "llama" => {
                tensors::add_floats(source, "rope_freqs.weight", &[divisors.len()], divisors.into_iter())?;
                1.0
            }
            _ => return Ok(false),
        },
    };
    if table.magnitude != own_magnitude {
        source.set_key("rope.scaling.attn_factor", Value::Float(table.magnitude / own_magnitude))?;
    }
    Ok(true)
}

fn extend(prefix: &str, table: &HfRope, config: &HfConfig, source: &mut Source) -> Result<()> {
    let key = |name: &str| format!("{prefix}{name}");
    let floats = |floats| Value::Array(Array::Floats(floats));
    if let Some(divisors) = table.divisors() {
        source.set_guarded_key(&key(rope::DIVISORS), floats(divisors))?;
    }
    if table.magnitude != 1.0 {
        source.set_guarded_key(&key(rope::MAGNITUDE), Value::Float(table.magnitude))?;
    }
    let (name, value, threshold) = match &table.scaling {
        Scaling::Dynamic(factor) => (rope::DYNAMIC_FACTOR, Value::Float(*factor), config.n_ctx),
        Scaling::Long { long, original_context, .. } => {
            (rope::LONG_DIVISORS, floats(long.clone()), *original_context)
        }
        _ => return Ok(()),
    };
    source.set_key(&key(name), value)?;
    source.set_key(&key(rope::THRESHOLD), Value::size(threshold))
}
