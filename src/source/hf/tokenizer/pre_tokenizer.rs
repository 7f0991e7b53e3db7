//! llama.cpp's name for a byte-level pre-tokenizer, by the patterns that it splits with.

use serde_json::Value as Json;

use super::definition::Definition;
use crate::vocab::Description;
use crate::vocab::regexes::*;

/// For steps that llama.cpp has no name for. It then refuses the file, rather than split text wrongly.
const NAMELESS: &str = "pipeline";
/// In [`KNOWN`], stands for the rest of a long pattern.
const ETC: &str = "…";
const EACH_NUMBER: &str = r"\p{N}";
const THREE_NUMBERS: &str = r"\p{N}{1,3}";

const KNOWN: &[(&str, &[&str])] = &[
    ("gpt-2", &[GPT2]),
    ("smollm", &[EACH_NUMBER, GPT2]),
    ("llama-bpe", &[LLAMA3]),
    ("qwen2", &[QWEN2]),
    ("seed-coder", &[SEED_CODER]),
    ("minicpm5", &[THREE_NUMBERS, MINICPM5]),
    ("qwen35", &[QWEN35]),
    ("tekken", &[TEKKEN]),
    ("gpt-4o", &[GPT4O]),
    ("deepseek-coder", &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥…", EACH_NUMBER]),
    ("deepseek-llm", &[r"[\r\n]", r"\s?[A-Za-z…", r"\s?[!-/:-~…", r"\s+$", "[一-龥…", EACH_NUMBER]),
    ("deepseek-v3", &[THREE_NUMBERS, "[一-龥…", r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|…"##]),
    ("bloom", &[r" ?[^(\s|[.,!?…"]),
    ("viking", &[r" ?[^(\s|[.,!?…", EACH_NUMBER]),
];

/// The value for `tokenizer.ggml.pre`.
pub fn name(definition: &Definition) -> &'static str {
    // llama.cpp's BPE rewrites no text. NFC is let pass, since it changes little and all of Qwen has it.
    let rewrites = Description::flatten(&definition.normalizer).iter().any(|step| step["type"] != "NFC");
    if rewrites || definition.steps().any(|step| step["add_prefix_space"] == true) {
        return NAMELESS;
    }
    let steps = Description::flatten(&definition.pre_tokenizer);
    let patterns: Vec<String> = steps.into_iter().filter_map(pattern).collect();
    let is_same = |(own, known): (&String, &&str)| {
        known.strip_suffix(ETC).map_or(own == known, |start| own.starts_with(start))
    };
    match KNOWN
        .iter()
        .find(|(_, known)| known.len() == patterns.len() && patterns.iter().zip(*known).all(is_same))
    {
        // This name splits alike, but merges even the words that are tokens.
        Some(("llama-bpe", _)) if definition.options["ignore_merges"] != true => "smaug-bpe",
        Some((name, _)) => name,
        None => NAMELESS,
    }
}

/// What a step splits by, or the step itself if that is no plain pattern. `None` if it does not split.
fn pattern(step: &Json) -> Option<String> {
    // Removing all but the matches also isolates them, where the matches leave nothing between them.
    let isolates = step["behavior"] == "Isolated" || step["behavior"] == "Removed" && step["invert"] == true;
    Some(match (step["type"].as_str(), step["pattern"]["Regex"].as_str()) {
        (Some("ByteLevel"), _) if step["use_regex"] == false => return None,
        (Some("ByteLevel"), _) => GPT2.into(),
        (Some("Digits"), _) if step["individual_digits"] == true => EACH_NUMBER.into(),
        (Some("Split"), Some(regex)) if isolates => escape_line_breaks(regex),
        _ => step.to_string(),
    })
}
