//! What each value of `tokenizer.ggml.pre` means.

use super::SplitStage;
use super::patterns::*;
use crate::error::Result;
use crate::vocab::unicode::Char;

bitflags::bitflags! {
    /// What a pre-tokenizer's name says of a model besides how it splits text.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Habits: u16 {
        /// Detokenizing takes out the spaces before punctuation, unless the file says otherwise.
        const CLEANS_SPACES = 1 << 0;
        /// A word that is a token is taken whole, whatever the merges would make of it.
        const WHOLE_WORDS = 1 << 1;
        /// The same, only for runs of newlines.
        const WHOLE_NEWLINES = 1 << 2;
        /// Unless the file says otherwise.
        const ADDS_BOS = 1 << 3;
        /// Whatever the file says.
        const NEEDS_BOS = 1 << 4;
        /// Unless the file names one.
        const LACKS_BOS = 1 << 5;
        const ADDS_SEP = 1 << 6;
        /// Tokens are spelled in plain UTF-8, not with a character for each byte.
        const RAW_TEXT = 1 << 7;
        /// Spaces are spelled U+2581.
        const MARKS_SPACES = 1 << 8;
        /// Each line begins with that mark.
        const MARKS_WORDS = 1 << 9;
        const KEEPS_CASE = 1 << 10;
        /// Input to a speech model: lower case, single spaces, and no bytes to fall back on.
        const SPEECH = 1 << 11;
        /// A zero-width non-joiner after `[` or `<` only keeps a special token from matching, and is dropped.
        const UNESCAPES_BRACKETS = 1 << 12;
        /// Generation ends when the model names the next speaker.
        const ENDS_AT_SPEAKER = 1 << 13;
        const MAY_LACK_MERGES = 1 << 14;
    }
}

#[derive(Clone, Copy, Default)]
pub struct NamedSplit {
    stages: &'static [SplitStage],
    habits: Habits,
}

impl NamedSplit {
    pub fn has(&self, habit: Habits) -> bool {
        self.habits.contains(habit)
    }

    pub fn split(&self, text: &[Char], sink: impl FnMut(&[Char]) -> Result<()>) -> Result<()> {
        super::try_run(self.stages, text, sink)
    }
}

macro_rules! table {
    ($($($name:literal)|+ => [$($stage:ident),*] $($habit:ident)*;)*) => {
        const TABLE: &[(&[&str], NamedSplit)] = &[$((
            &[$($name),+],
            NamedSplit { stages: &[$($stage),*], habits: Habits::empty()$(.union(Habits::$habit))* },
        )),*];
    };
}

table! {
    "default" => [default_signs, gpt2, whole_numbers, exactly_three_digits] CLEANS_SPACES;
    "falcon" => [falcon_signs, gpt2, exactly_three_digits] CLEANS_SPACES;

    "gpt-2" | "phi-2" | "jina-es" | "jina-de" | "jina-v2-es" | "jina-v2-de" | "gigachat" | "a.x-4.0" | "mellum"
        | "modern-bert" | "mpt" | "olmo" | "jais" => [gpt2] CLEANS_SPACES;
    "jina-v1-en" | "jina-v2-code" | "roberta-bpe" => [gpt2] CLEANS_SPACES ADDS_SEP;
    "exaone4" | "trillion" | "granite-docling" => [gpt2];
    "starcoder" | "refact" | "codeshell" | "exaone" | "minerva-7b" => [each_number, gpt2] CLEANS_SPACES;
    "smollm" | "command-r" | "mellum2" => [each_number, gpt2];
    "chameleon" =>
        [chameleon_sentinels, chameleon_images, chameleon_indents, each_number, each_sign, gpt2] ADDS_BOS;

    "llama3" | "llama-v3" | "llama-bpe" | "falcon3" | "falcon-h1" | "midm-2.0" | "jina-v5-nano" =>
        [llama3] CLEANS_SPACES WHOLE_WORDS ADDS_BOS;
    "lfm2" => [llama3] WHOLE_WORDS ADDS_BOS;
    "dbrx" => [llama3];
    "smaug-bpe" => [llama3] CLEANS_SPACES;
    "chatglm-bpe" => [llama3] LACKS_BOS;
    "glm4" | "glm5" => [llama3] WHOLE_WORDS LACKS_BOS;
    "minicpm5" => [three_numbers, llama3] WHOLE_WORDS;
    "jais-2" => [llama3, spaces_in_powers_of_two] CLEANS_SPACES;
    "k2-horizon" => [k2_horizon];
    "kimi-k2" => [kimi_k2] MAY_LACK_MERGES;

    "qwen2" | "deepseek-r1-qwen" | "kormo" | "f2llmv2" | "domyn-edge" | "hunyuan" | "solar-open" | "grok-2"
        | "bailingmoe" | "bailingmoe2" | "llada-moe" => [qwen2];
    "stablelm2" | "megrez" => [qwen2] CLEANS_SPACES;
    "laguna" => [newlines, qwen2];
    "qwen35" => [qwen35];
    "seed-coder" => [seed_coder];
    "ufakzeka" => [ufakzeka];
    "exaone-moe" => [exaone_moe] CLEANS_SPACES;

    "deepseek-llm" =>
        [each_line_break, deepseek_letters, deepseek_signs, trailing_spaces, deepseek_asian, whole_numbers];
    "deepseek-coder" => [each_line_break, spaced_letters, spaced_punctuation, deepseek_asian, each_number];
    "deepseek-v3" | "hunyuan-dense" | "hy_v4" | "joyai-llm" => [three_numbers, han_and_kana, deepseek3];
    "spark2_5" => [three_numbers, han_and_kana, spark, each_number];
    "afmoe" => [after_thousands, afmoe_asian, deepseek3];

    "gpt-4o" | "llama4" | "kanana2" | "talkie" | "minimax-m2" => [gpt4o];
    "granite-embed-multi-97m" => [gpt4o] WHOLE_WORDS;
    "inkling2" => [gpt4o] WHOLE_WORDS LACKS_BOS;
    "tekken" | "pixtral" => [tekken] WHOLE_WORDS ADDS_BOS;
    "tekken-num3" => [tekken_whole_numbers, after_thousands] WHOLE_WORDS ADDS_BOS;
    "nemotron-3.5-embed" => [tekken] CLEANS_SPACES WHOLE_WORDS ADDS_BOS UNESCAPES_BRACKETS;
    "tiny_aya" | "cohere2moe" => [around_thousands, gpt4o];
    "youtu" => [youtu_asian, youtu] WHOLE_WORDS;
    "flint" => [three_numbers, han_and_kana, flint] ENDS_AT_SPEAKER;

    "bloom" | "gpt3-finnish" => [bloom] CLEANS_SPACES;
    "poro-chat" => [bloom];
    "viking" => [bloom, each_number];
    "superbpe" => [whole_numbers, before_thousands];
    "zonos3" => [zonos];

    "gemma4" | "granite-embed-multi-311m" => [newlines] RAW_TEXT MARKS_SPACES WHOLE_NEWLINES NEEDS_BOS;
    "mmbert" => [newlines, marked_words] RAW_TEXT MARKS_SPACES MARKS_WORDS WHOLE_NEWLINES CLEANS_SPACES;
    "sarvam-moe" => [newlines] RAW_TEXT MARKS_SPACES;
    "domyn-small" => [newlines] RAW_TEXT MARKS_SPACES CLEANS_SPACES;
    "soprano" => [each_number, soprano] RAW_TEXT SPEECH CLEANS_SPACES;
    "whitespace" => [non_spaces] RAW_TEXT KEEPS_CASE CLEANS_SPACES;
}

pub fn find(name: &str) -> Result<NamedSplit> {
    if name.is_empty() {
        log_warn!("the model names no pre-tokenizer, so its text may be split wrongly; convert it again");
        return find("default");
    }
    let row = TABLE.iter().find(|(names, _)| names.contains(&name));
    row.map(|&(_, pre)| pre).ok_or_else(|| unsupported!("unknown pre-tokenizer '{name}'"))
}

/// One name for each kind of pre-tokenizer.
pub fn all() -> impl Iterator<Item = &'static str> {
    TABLE.iter().map(|(names, _)| names[0])
}
