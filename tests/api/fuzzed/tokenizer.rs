//! Text for every kind of tokenizer. An input's first byte picks the tokenizer, its second the switches.

use std::sync::{Arc, LazyLock};

use llama::vocab::{Vocab, pre_tokenizers};

use crate::support::Gguf;
use crate::support::tokenizers::{MODELS, WithTokenizer};

/// Has something of all that a tokenizer may change on the way.
const SAMPLE: &str =
    "It's  aaaa abc,\t1234567\r\n\n é e\u{301} İ 中文 ひら [\u{200c}<\u{200c} <tool> <dna>ACGTAC</dna> 😀 ";

struct Tokenizer {
    vocab: Arc<Vocab>,
    is_lossless: bool,
}

static TOKENIZERS: LazyLock<Vec<Tokenizer>> = LazyLock::new(|| {
    let switches = ["add_space_prefix", "remove_extra_whitespaces", "normalizer.nfc", "dna_auto_tags"];
    let switch = |file: Gguf, name| file.key(&format!("tokenizer.ggml.{name}"), true);
    let by_model = MODELS.map(|model| Gguf::default().tokenizer(model, "default"));
    let switched = by_model.clone().map(|file| switches.into_iter().fold(file, switch));
    let by_pre = pre_tokenizers().map(|pre| Gguf::default().tokenizer("gpt2", pre));
    let load = |(file, may_be_lossless): (Gguf, bool)| {
        let vocab = file.vocab();
        Tokenizer {
            is_lossless: may_be_lossless && respell(&vocab, SAMPLE.as_bytes()) == SAMPLE.as_bytes(),
            vocab,
        }
    };
    let others = by_model.into_iter().chain(switched).map(|file| (file, false));
    by_pre.map(|file| (file, true)).chain(others).map(load).collect()
});

fn respell(vocab: &Vocab, text: &[u8]) -> Vec<u8> {
    vocab
        .tokenize(text, false, true)
        .unwrap()
        .into_iter()
        .flat_map(|token| vocab.piece(token))
        .copied()
        .collect()
}

pub fn run(input: &[u8]) -> bool {
    let [choice, switches, text @ ..] = input else { return false };
    let Tokenizer { vocab, is_lossless } = &TOKENIZERS[usize::from(*choice) % TOKENIZERS.len()];
    let (add_special, parse_special) = (switches & 1 == 1, switches & 2 == 2);
    let tokens = vocab.tokenize(text, add_special, parse_special).unwrap();
    assert!(tokens.iter().all(|&token| vocab.contains(token)));
    vocab.detokenize(&tokens, add_special, parse_special).unwrap();

    if *is_lossless {
        let text = String::from_utf8_lossy(text);
        assert_eq!(String::from_utf8_lossy(&respell(vocab, text.as_bytes())), text);
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    (0..TOKENIZERS.len() as u8).map(|choice| [&[choice, choice], SAMPLE.as_bytes()].concat()).collect()
}
