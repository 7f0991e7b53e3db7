//! Small vocabularies of every kind.

use std::sync::Arc;

use llama::source::Header;
use llama::vocab::Vocab;

use super::Gguf;

/// The values of `tokenizer.ggml.model` that name a tokenizer.
pub const MODELS: [&str; 11] =
    ["gpt2", "llama", "bert", "t5", "rwkv", "plamo2", "plamo3", "gemma4", "whitespace", "hybriddna", "test"];

const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const BYTE: i32 = 6;

const CONTROL_TOKENS: [&str; 7] = ["<unk>", "<s>", "</s>", "<|im_end|>", "<mask>", "<dna>", "</dna>"];
const MERGES: [&str; 14] =
    ["a a", "aa aa", "a b", "ab c", "b c", "1 2", "Ġ a", "Ġ Ġ", "Ċ Ċ", "Ã ©", "▁ a", "▁ ▁", "\" :", "{ \""];

/// The character that byte-level BPE writes for a byte.
fn byte_level(byte: u8) -> String {
    let is_visible = |byte: &u8| matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff);
    let spare = 0x100 + (0..byte).filter(|byte| !is_visible(byte)).count() as u32;
    char::from_u32(if is_visible(&byte) { byte.into() } else { spare }).unwrap().into()
}

/// Each token's text and type.
pub fn tokens(model: &str) -> Vec<(String, i32)> {
    let typed = |texts: &[&str], ty| texts.iter().map(|&text| (text.to_owned(), ty)).collect::<Vec<_>>();
    let mut tokens = [typed(&CONTROL_TOKENS, CONTROL), typed(&["<tool>", "<to"], USER_DEFINED)].concat();
    if matches!(model, "gpt2" | "hybriddna") {
        tokens.extend((0..=u8::MAX).map(|byte| (byte_level(byte), NORMAL)));
    } else {
        tokens.extend((0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), BYTE)));
        tokens.extend(typed(&["▁", "a", "b", "c", "1", "2", ".", "é", "中", r"\n", r"\xe4"], NORMAL));
    }
    tokens.extend(MERGES.map(|merge| (merge.replace(' ', ""), NORMAL)));
    tokens.extend(typed(&["<oov>", "ACGTAC\u{e000}", "ANNNNN\u{e000}"], NORMAL));
    tokens
}

pub trait WithTokenizer {
    /// Adds the keys of a tokenizer with [`tokens`]. `pre` matters only to the kinds of BPE.
    fn tokenizer(self, model: &str, pre: &str) -> Self;

    fn vocab(&self) -> Arc<Vocab>;
}

impl WithTokenizer for Gguf {
    fn tokenizer(self, model: &str, pre: &str) -> Self {
        let tokens = tokens(model);
        self.key("tokenizer.ggml.model", model)
            .key("tokenizer.ggml.pre", pre)
            .key("tokenizer.ggml.tokens", tokens.iter().map(|(text, _)| text.as_str()).collect::<Vec<_>>())
            .key("tokenizer.ggml.token_type", tokens.iter().map(|&(_, ty)| ty as u8).collect::<Vec<_>>())
            .key("tokenizer.ggml.scores", (0..tokens.len()).map(|id| -(id as i16)).collect::<Vec<_>>())
            .key("tokenizer.ggml.merges", MERGES.to_vec())
            .key("tokenizer.ggml.bos_token_id", 1_u32)
            .key("tokenizer.ggml.eos_token_id", 2_u32)
    }

    fn vocab(&self) -> Arc<Vocab> {
        Arc::new(Vocab::load(&Header::parse(&self.bytes()).unwrap().metadata).unwrap())
    }
}
