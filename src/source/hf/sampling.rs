//! The sampler settings that a model's authors recommend.

use std::path::Path;

use super::json;
use crate::source::{Metadata, Value};

const SAMPLING_NUMBERS: &[(&str, &str)] = &[
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("temperature", "temp"),
    ("repetition_penalty", "penalty_repeat"),
];

/// The model works without them.
pub fn describe(folder: &Path, metadata: &mut Metadata) {
    let path = folder.join("generation_config.json");
    let warn = |error: &_| log_warn!("libllama-rs: ignoring {error}");
    let Some(config) = path.exists().then(|| json::read(&path).inspect_err(warn).ok()).flatten() else {
        return;
    };
    let number = |name: &str| {
        if !config[name].is_null() && !config[name].is_number() {
            log_warn!("libllama-rs: ignoring '{name}' in generation_config.json: it is not a number");
        }
        config[name].as_f64()
    };
    if let Some(top_k) = number("top_k") {
        metadata.set("general.sampling.top_k", Value::Int(top_k as i128));
    }
    for (name, key) in SAMPLING_NUMBERS {
        if let Some(number) = number(name) {
            metadata.set(&format!("general.sampling.{key}"), Value::Float(number));
        }
    }
}
