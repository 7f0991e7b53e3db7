//! Names a byte-level pre-tokenizer by the patterns that it splits with.

use serde_json::Value as Json;

use super::steps;
use crate::error::Result;

/// In [`KNOWN`], stands for the rest of a long pattern.
const ETC: &str = "…";
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const EACH_NUMBER: &str = r"\p{N}";
const THREE_NUMBERS: &str = r"\p{N}{1,3}";

/// A pattern of these alternatives, then the usual ones for white space.
macro_rules! then_spaces {
    ($($alternative:expr),+) => { concat!($($alternative, "|",)+ r"\s*[\r\n]+|\s+(?!\S)|\s+") };
}

macro_rules! contractions {
    () => {
        "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
    };
}

macro_rules! like_llama3 {
    ($numbers:literal, $signs:literal) => {
        then_spaces!(contractions!(), r"[^\r\n\p{L}\p{N}]?\p{L}+", $numbers, $signs)
    };
}

macro_rules! like_gpt4o {
    ($suffix:expr, $numbers:literal) => {
        then_spaces!(
            concat!(r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+", $suffix),
            concat!(r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*", $suffix),
            $numbers,
            r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
        )
    };
}

const KNOWN: &[(&str, &[&str])] = &[
    ("gpt-2", &[GPT2]),
    ("smollm", &[EACH_NUMBER, GPT2]),
    ("llama-bpe", &[like_llama3!(r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*")]),
    ("qwen2", &[like_llama3!(r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n]*")]),
    ("seed-coder", &[like_llama3!(r"\p{N}{1}", r" ?[^\s\p{L}\p{N}\r\n]+")]),
    ("minicpm5", &[THREE_NUMBERS, like_llama3!(r"\p{N}+", r" ?[^\s\p{L}\p{N}]+[\r\n]*")]),
    (
        "qwen35",
        &[then_spaces!(
            contractions!(),
            r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
        )],
    ),
    ("tekken", &[like_gpt4o!("", r"\p{N}")]),
    ("gpt-4o", &[like_gpt4o!(concat!(contractions!(), "?"), r"\p{N}{1,3}")]),
    ("deepseek-coder", &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥…", EACH_NUMBER]),
    ("deepseek-llm", &[r"[\r\n]", r"\s?[A-Za-z…", r"\s?[!-/:-~…", r"\s+$", "[一-龥…", EACH_NUMBER]),
    ("deepseek-v3", &[THREE_NUMBERS, "[一-龥…", r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|…"##]),
    ("bloom", &[r" ?[^(\s|[.,!?…"]),
    ("viking", &[r" ?[^(\s|[.,!?…", EACH_NUMBER]),
];

/// The value for `tokenizer.ggml.pre`.
pub fn recognise(tokenizer: &Json) -> Result<&'static str> {
    let steps = steps(&tokenizer["pre_tokenizer"]);
    let byte_level = steps.iter().find(|step| step["type"] == "ByteLevel");
    let byte_level =
        byte_level.ok_or_else(|| unsupported!("its BPE is neither byte-level nor has byte fallback"))?;
    if byte_level["add_prefix_space"] == true {
        log_warn!("the tokenizer asks for a space before each text; it will not be added");
    }
    let patterns: Vec<String> = steps.into_iter().filter_map(pattern).collect();
    let is_same = |(own, known): (&String, &&str)| {
        known.strip_suffix(ETC).map_or(own == known, |start| own.starts_with(start))
    };
    match KNOWN
        .iter()
        .find(|(_, known)| known.len() == patterns.len() && patterns.iter().zip(*known).all(is_same))
    {
        // This name splits alike, but merges even the words that are tokens.
        Some(("llama-bpe", _)) if tokenizer["model"]["ignore_merges"] != true => Ok("smaug-bpe"),
        Some((name, _)) => Ok(name),
        None => Err(unsupported!("unknown pre-tokenizer, which splits by: {}", patterns.join("  then  "))),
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
        (Some("Split"), Some(regex)) if isolates => regex.replace('\r', r"\r").replace('\n', r"\n"),
        _ => step.to_string(),
    })
}
