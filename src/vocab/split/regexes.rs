//! The regular expressions of the common pre-tokenizers, as their publishers write them.

use super::{SplitStage, patterns};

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

pub const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
pub const LLAMA3: &str = like_llama3!(r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*");
pub const QWEN2: &str = like_llama3!(r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n]*");
pub const SEED_CODER: &str = like_llama3!(r"\p{N}{1}", r" ?[^\s\p{L}\p{N}\r\n]+");
pub const MINICPM5: &str = like_llama3!(r"\p{N}+", r" ?[^\s\p{L}\p{N}]+[\r\n]*");
pub const QWEN35: &str =
    then_spaces!(contractions!(), r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*");
pub const TEKKEN: &str = like_gpt4o!("", r"\p{N}");
pub const GPT4O: &str = like_gpt4o!(concat!(contractions!(), "?"), r"\p{N}{1,3}");

/// Each leaves nothing between its matches.
const STAGES: [(&str, SplitStage); 7] = [
    (GPT2, patterns::gpt2),
    (LLAMA3, patterns::llama3),
    (QWEN2, patterns::qwen2),
    (SEED_CODER, patterns::seed_coder),
    (QWEN35, patterns::qwen35),
    (TEKKEN, patterns::tekken),
    (GPT4O, patterns::gpt4o),
];

/// The function that isolates the matches of this expression, which is quicker than any engine.
pub fn stage(regex: &str) -> Option<SplitStage> {
    let regex = escape_line_breaks(regex);
    STAGES.iter().find(|(known, _)| *known == regex).map(|&(_, stage)| stage)
}

/// Files have them either way.
pub fn escape_line_breaks(regex: &str) -> String {
    regex.replace('\r', r"\r").replace('\n', r"\n")
}
