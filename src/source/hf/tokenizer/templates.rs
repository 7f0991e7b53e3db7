//! Chat templates: from files of their own, or else from `tokenizer_config.json`.

use super::files::{self, Files};
use super::{PURPOSE, items};
use crate::error::{Result, Within};
use crate::os::grow::{Grow, try_collect};
use crate::source::{Array, Metadata, Strings, Value};

const NAMED_TEMPLATES: &str = "additional_chat_templates";
/// Each becomes a key.
const MAX_TEMPLATES: usize = 256;
const MAX_NAME_BYTES: usize = 255;
const DEFAULT: &str = "default";

pub fn describe(files: &Files, metadata: &mut Metadata) -> Result<()> {
    let mut names = Strings::default();
    let templates = gather(files)?;
    ensure!(templates.len() <= MAX_TEMPLATES, "more than the limit of {MAX_TEMPLATES} chat templates");
    for (name, template) in templates {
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
    let mut paths = vec![(DEFAULT.to_owned(), files.folder.join("chat_template.jinja"))];
    let folder = files.folder.join(NAMED_TEMPLATES);
    if files::is_there(&folder)? {
        for entry in folder.read_dir().within(|| NAMED_TEMPLATES)? {
            let path = entry?.path();
            if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".jinja")) {
                paths.try_push((name.into(), path.clone()), PURPOSE)?;
            }
        }
    }
    paths.sort_unstable();
    let mut templates = Vec::new();
    for (name, path) in paths {
        templates.try_extend(files::optional_text(&path)?.map(|text| (name, text.into())), PURPOSE)?;
    }
    if !templates.is_empty() {
        return Ok(templates);
    }

    let own_file = files::optional_object(&files.folder.join("chat_template.json"))?;
    let given = &(if own_file.is_null() { &files.config } else { &own_file })["chat_template"];
    let named =
        items(given).iter().filter_map(|entry| entry["name"].as_str().zip(entry["template"].as_str()));
    for (name, template) in given.as_str().map(|template| (DEFAULT, template)).into_iter().chain(named) {
        ensure!(name.len() <= MAX_NAME_BYTES, "a chat template's name is over {MAX_NAME_BYTES} bytes long");
        templates.try_push((name.into(), try_collect(template.bytes(), PURPOSE)?), PURPOSE)?;
    }
    Ok(templates)
}
