//! What sets a Gemma 3 folder apart.

use super::config::HfConfig;
use super::tensors;
use crate::error::Result;
use crate::source::{Source, TensorInfo, Value, extension, implied};

pub fn describe(config: &HfConfig, source: &mut Source) -> Result<()> {
    let settings = config.settings();
    // transformers caps no Gemma 3's scores, and not the logits of one that sees pictures.
    if let Some(cap) = settings.positive("final_logit_softcapping")?.filter(|_| !config.family.sees_pictures)
    {
        source.set_key("final_logit_softcapping", Value::Float(cap))?;
    }
    let assumed = match implied::is_gemma_27b(config.family.architecture, config.n_layer) {
        true => settings.required_size("hidden_size")? / settings.required_size("num_attention_heads")?,
        false => config.head_dim,
    };
    let scalar = settings.required_positive("query_pre_attn_scalar")?;
    if scalar != assumed as f64 {
        source.set_guarded_key(extension::ATTENTION_SCALE, Value::Float(scalar.sqrt().recip()))?;
    }
    Ok(())
}

/// Gemma multiplies by one more than a norm's weight, and GGUF stores that sum.
pub fn add_raised_norm(norm: &TensorInfo, source: &mut Source) -> Result<()> {
    let values = tensors::floats(source, norm, 0..norm.elements())?;
    tensors::add_floats(source, &norm.name, &norm.dims, values.iter().map(|value| value + 1.0))
}
