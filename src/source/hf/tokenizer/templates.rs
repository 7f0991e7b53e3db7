//! Chat templates: from files of their own, or else from `tokenizer_config.json`.

use std::path::Path;

use super::{Files, items, optional_json};
use crate::error::{Result, Within};
use crate::source::hf::json;
use crate::source::{Array, Metadata, Strings, Value};

const DEFAULT: &str = "default";

pub fn describe(files: &Files, metadata: &mut Metadata) -> Result<()> {
    let mut names = Strings::default();
    for (name, template) in gather(files)? {
        if name == DEFAULT {
            metadata.set("tokenizer.chat_template", Value::Text(template));
        } else {
            let name = name.replace(|char: char| !char.is_ascii_alphanumeric(), "_");
            metadata.set(&format!("tokenizer.chat_template.{name}"), Value::Text(template));
            names.push(name.as_bytes());
        }
    }
    if !names.is_empty() {
        metadata.set("tokenizer.chat_templates", Value::Array(Array::Texts(names)));
    }
    Ok(())
}

fn gather(files: &Files) -> Result<Vec<(String, Vec<u8>)>> {
    let main = files.folder.join("chat_template.jinja");
    if main.exists() {
        let mut templates = vec![(DEFAULT.into(), read_text(&main)?)];
        for entry in files.folder.join("additional_chat_templates").read_dir().into_iter().flatten() {
            let path = entry?.path();
            if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".jinja")) {
                templates.push((name.into(), read_text(&path)?));
            }
        }
        templates.sort();
        return Ok(templates);
    }
    let own_file = optional_json(files.folder, "chat_template.json")?;
    let given = &(if own_file.is_null() { &files.config } else { &own_file })["chat_template"];
    let named =
        items(given).iter().filter_map(|entry| entry["name"].as_str().zip(entry["template"].as_str()));
    let all = given.as_str().map(|template| (DEFAULT, template)).into_iter().chain(named);
    Ok(all.map(|(name, template)| (name.into(), template.into())).collect())
}

/// Reads as Python does, so that a checkout with Windows line ends gives the same prompts.
fn read_text(path: &Path) -> Result<Vec<u8>> {
    let bytes = json::read_bytes(path).within(|| path.display())?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").into())
}
