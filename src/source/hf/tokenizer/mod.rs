//! A folder's tokenizer files, as the `tokenizer.*` keys that upstream's converter writes.

mod pre_tokenizer;
mod roles;
mod sentence_piece;
mod templates;
#[cfg(test)]
mod tests;
mod token_list;

use std::path::Path;

use serde_json::Value as Json;

use super::json;
use crate::error::{Result, Within};
use crate::source::{Array, Metadata, Strings, Value};
use token_list::TokenList;

const TOKENIZER: &str = "tokenizer.json";
const SENTENCE_PIECE: &str = "tokenizer.model";

/// The JSON files that bear on the tokenizer. One that is missing reads as null, like any field of it.
struct Files<'a> {
    folder: &'a Path,
    model_config: &'a Json,
    tokenizer: Json,
    config: Json,
    special_tokens: Json,
}

/// `vocab_size` is the number of rows of the model's embedding, which may be more than the tokenizer uses.
pub fn read(folder: &Path, config: &Json, vocab_size: usize, metadata: &mut Metadata) -> Result<()> {
    let files = Files {
        folder,
        model_config: config,
        tokenizer: optional_json(folder, TOKENIZER)?,
        config: optional_json(folder, "tokenizer_config.json")?,
        special_tokens: optional_json(folder, "special_tokens_map.json")?,
    };
    let mut tokens = TokenList::new(vocab_size)?;
    let model = &files.tokenizer["model"];
    // Old files do not name the type.
    let guessed = if model["merges"].is_array() { "BPE" } else { "WordPiece" };
    match model["type"].as_str().unwrap_or(guessed) {
        _ if files.tokenizer.is_null() => {
            ensure!(
                folder.join(SENTENCE_PIECE).exists(),
                "the folder has neither {TOKENIZER} nor {SENTENCE_PIECE}"
            );
            sentence_piece::describe(&files, &mut tokens, metadata)?;
        }
        "BPE" if model["byte_fallback"] == true => sentence_piece::describe(&files, &mut tokens, metadata)?,
        "BPE" => describe_byte_level(&files, &mut tokens, metadata).within(|| TOKENIZER)?,
        "WordPiece" => describe_word_piece(&files, &mut tokens, metadata).within(|| TOKENIZER)?,
        other => {
            return Err(unsupported!("{TOKENIZER}: a {other} tokenizer must be converted to GGUF first"));
        }
    }
    roles::describe(&files, &tokens, metadata);
    templates::describe(&files, metadata)?;
    describe_switches(&files, metadata);
    if metadata.get("general.architecture")? == Some("llama") {
        describe_llama_quirks(&files, vocab_size, metadata);
    }
    tokens.write(metadata);
    Ok(())
}

fn optional_json(folder: &Path, name: &str) -> Result<Json> {
    let path = folder.join(name);
    if path.exists() { json::read(&path) } else { Ok(Json::Null) }
}

fn set(metadata: &mut Metadata, name: &str, value: Value) {
    metadata.set(&format!("tokenizer.ggml.{name}"), value);
}

fn set_family(metadata: &mut Metadata, model: &str, pre_tokenizer: &str) {
    set(metadata, "model", Value::Text(model.into()));
    set(metadata, "pre", Value::Text(pre_tokenizer.into()));
}

fn set_flag(metadata: &mut Metadata, name: &str, flag: &Json) {
    if let Some(flag) = flag.as_bool() {
        set(metadata, name, Value::Bool(flag));
    }
}

fn items(array: &Json) -> &[Json] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// The steps of a normalizer, pre-tokenizer or post-processor, with sequences flattened.
/// The parser has already limited their depth.
fn steps(component: &Json) -> Vec<&Json> {
    match ["normalizers", "pretokenizers", "processors"].iter().find_map(|key| component[key].as_array()) {
        Some(inner) => inner.iter().flat_map(steps).collect(),
        None => component.is_object().then_some(component).into_iter().collect(),
    }
}

/// Each merge's two strings, best first.
fn merges(tokenizer: &Json) -> impl Iterator<Item = Result<(&str, &str)>> {
    items(&tokenizer["model"]["merges"]).iter().map(|merge| {
        let pair = match items(merge) {
            [left, right] => left.as_str().zip(right.as_str()),
            _ => merge.as_str().and_then(|merge| merge.split_once(' ')),
        };
        pair.ok_or_else(|| invalid!("the merge {merge} is not a pair of strings"))
    })
}

fn describe_byte_level(files: &Files, tokens: &mut TokenList, metadata: &mut Metadata) -> Result<()> {
    set_family(metadata, "gpt2", pre_tokenizer::recognise(&files.tokenizer)?);
    tokens.read_vocabulary(&files.tokenizer)?;
    tokens.read_added(files);
    let spell = |part: &str| part.replace(' ', "Ġ");
    let join = |(left, right)| [spell(left), spell(right)].join(" ");
    let merges: Strings = merges(&files.tokenizer).map(|pair| pair.map(join)).collect::<Result<_>>()?;
    set(metadata, "merges", Value::Array(Array::Texts(merges)));
    Ok(())
}

fn describe_word_piece(files: &Files, tokens: &mut TokenList, metadata: &mut Metadata) -> Result<()> {
    set_family(metadata, "bert", "default");
    tokens.read_vocabulary(&files.tokenizer)?;
    tokens.read_added(files);
    tokens.mark_word_starts(files.tokenizer["model"]["continuing_subword_prefix"].as_str().unwrap_or("##"));
    Ok(())
}

fn describe_switches(files: &Files, metadata: &mut Metadata) {
    const ON: Json = Json::Bool(true);
    for step in steps(&files.tokenizer["normalizer"]) {
        match step["type"].as_str() {
            Some("NFC") => set_flag(metadata, "normalizer.nfc", &ON),
            Some("Lowercase") => set_flag(metadata, "normalizer.lowercase", &ON),
            Some("StripAccents") => set_flag(metadata, "normalizer.strip_accents", &ON),
            Some("BertNormalizer") => {
                set_flag(metadata, "normalizer.lowercase", &step["lowercase"]);
                set_flag(metadata, "normalizer.strip_accents", &step["strip_accents"]);
            }
            _ => {}
        }
    }
    for scheme in
        steps(&files.tokenizer["pre_tokenizer"]).iter().filter_map(|step| step["prepend_scheme"].as_str())
    {
        set(metadata, "metaspace.prepend_scheme", Value::Text(scheme.into()));
    }
    set_flag(metadata, "clean_spaces", &files.config["clean_up_tokenization_spaces"]);
}

/// The converter knows two model families by the size of their vocabulary.
fn describe_llama_quirks(files: &Files, vocab_size: usize, metadata: &mut Metadata) {
    const CODE_LLAMA: usize = 32016;
    const CODE_LLAMA_EOT: i128 = 32010;
    const STARCODER_AND_SMOLLM: usize = 49152;
    set_flag(metadata, "add_space_prefix", &files.config["add_prefix_space"]);
    match vocab_size {
        CODE_LLAMA => set(metadata, "eot_token_id", Value::Int(CODE_LLAMA_EOT)),
        STARCODER_AND_SMOLLM => set(metadata, "add_bos_token", Value::Bool(false)),
        _ => {}
    }
}
