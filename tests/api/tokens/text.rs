//! The vocabulary and chat exports on small buffers and bad arguments.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use llama::capi::chat::*;
use llama::capi::vocab::*;
use llama::capi::vocab_text::*;
use llama::source::{Array, Metadata, Value};
use llama::vocab::Vocab;

use crate::support::last_error;

fn vocabulary(model: &str) -> llama_vocab {
    let mut metadata = Metadata::default();
    let tokens = ["<unk>", "<s>", "</s>", "▁a", "b"].into_iter().collect();
    metadata.set("tokenizer.ggml.model", Value::Text(model.into()));
    metadata.set("tokenizer.ggml.tokens", Value::Array(Array::Texts(tokens)));
    llama_vocab::new(Arc::new(Vocab::load(&metadata).unwrap()))
}

#[test]
fn a_small_buffer_is_told_the_size_and_left_alone() {
    let vocab = vocabulary("llama");
    let (mut tokens, mut text) = ([-7; 3], [0 as c_char; 2]);
    // SAFETY: each buffer has at least the size given.
    unsafe {
        assert_eq!(llama_tokenize(&vocab, c"ab".as_ptr(), 2, null_mut(), 0, true, false), -3);
        assert_eq!(llama_tokenize(&vocab, c"ab".as_ptr(), 2, tokens.as_mut_ptr(), 2, true, false), -3);
        assert_eq!(llama_token_to_piece(&vocab, 3, text.as_mut_ptr(), -5, 0, false), -2);
        assert_eq!(llama_detokenize(&vocab, [4; 3].as_ptr(), 3, text.as_mut_ptr(), 2, false, false), -3);
        assert_eq!((tokens, text), ([-7; 3], [0; 2]));
        assert_eq!(llama_tokenize(&vocab, c"ab".as_ptr(), 2, tokens.as_mut_ptr(), 3, true, false), 3);
    }
    assert_eq!(tokens, [1, 3, 4]);
}

#[test]
fn a_token_outside_the_vocabulary_has_no_text() {
    let vocab = vocabulary("llama");
    let mut text = [0; 8];
    for token in [-1, 5, i32::MIN, i32::MAX] {
        // SAFETY: the buffer has the size given, and a token's text is never NULL.
        unsafe {
            assert_eq!(llama_token_to_piece(&vocab, token, text.as_mut_ptr(), 8, 0, true), 0);
            assert_eq!(last_error(), format!("token {token} is not in the vocabulary of 5 tokens"));
            assert_eq!(
                llama_detokenize(&vocab, [4, token, 4].as_ptr(), 3, text.as_mut_ptr(), 8, true, true),
                2
            );
            assert_eq!(CStr::from_ptr(llama_vocab_get_text(&vocab, token)), c"");
            assert_eq!(
                (llama_vocab_get_score(&vocab, token), llama_vocab_get_attr(&vocab, token).0),
                (0.0, 0)
            );
            assert!(!llama_vocab_is_eog(&vocab, token) && !llama_vocab_is_control(&vocab, token));
        }
    }
}

#[test]
fn tokenizing_names_a_bad_argument() {
    let (vocab, without) = (vocabulary("llama"), vocabulary("none"));
    let text = c"a".as_ptr();
    for (vocab, text, len, result, cause) in [
        (null(), text, 1, 0, "vocab is NULL"),
        (&raw const vocab, null(), 1, 0, "text is NULL"),
        (&raw const vocab, text, -1, 0, "text_len is negative"),
        (&raw const vocab, text, i32::MAX, i32::MIN, "the limit is"),
        (&raw const without, text, 1, 0, "has no tokenizer"),
    ] {
        // SAFETY: each call is refused before the text is read.
        assert_eq!(unsafe { llama_tokenize(vocab, text, len, null_mut(), 0, true, true) }, result);
        assert!(last_error().contains(cause), "{}", last_error());
    }
}

#[test]
fn a_null_vocabulary_has_nothing() {
    let mut count = -1;
    // SAFETY: NULL is allowed.
    unsafe {
        assert_eq!(
            (llama_vocab_n_tokens(null()), llama_vocab_type(null()).0, llama_vocab_bos(null())),
            (0, 0, -1)
        );
        assert_eq!((llama_vocab_get_suppress_tokens(null(), &mut count), count), (null(), 0));
    }
}

#[test]
fn chat_defaults_to_chatml_and_refuses_null_text() {
    let mut message = llama_chat_message { role: c"user".as_ptr(), content: c"Hi".as_ptr() };
    let mut text = [1 as c_char; 40];
    // SAFETY: the buffer has the size given, and the strings are NULL or end in a NUL.
    unsafe {
        assert_eq!(llama_chat_apply_template(null(), &message, 1, false, text.as_mut_ptr(), 40), 30);
        assert_eq!(CStr::from_ptr(text.as_ptr()), c"<|im_start|>user\nHi<|im_end|>\n");
        message.content = null();
        assert_eq!(llama_chat_apply_template(null(), &message, 1, false, null_mut(), 0), -1);
        assert_eq!(last_error(), "a message's content is NULL");
        assert_eq!(
            llama_chat_builtin_templates(null_mut(), 100),
            llama_chat_builtin_templates(null_mut(), 0)
        );
    }
}
