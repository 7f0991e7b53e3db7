//! The sampler settings that a model's authors recommend.

use std::path::Path;

use super::json;
use super::settings::Settings;
use crate::error::{Result, Within};
use crate::source::{Metadata, Value};

const FILE: &str = "generation_config.json";

const SAMPLING_NUMBERS: &[(&str, &str)] = &[
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("temperature", "temp"),
    ("repetition_penalty", "penalty_repeat"),
];

pub fn describe(folder: &Path, metadata: &mut Metadata) -> Result<()> {
    let json = json::read_optional(&folder.join(FILE))?;
    if json.is_null() {
        return Ok(());
    }
    let number = |name| Settings::new(&json).and_then(|settings| settings.number(name)).within(|| FILE);
    if let Some(top_k) = number("top_k")? {
        metadata.set("general.sampling.top_k", Value::Int(top_k as i128));
    }
    for (name, key) in SAMPLING_NUMBERS {
        if let Some(number) = number(name)? {
            metadata.set(&format!("general.sampling.{key}"), Value::Float(number));
        }
    }
    Ok(())
}
