//! The vocabulary and what it says of each token.

use std::ffi::c_char;
use std::sync::Arc;

use zerocopy::{Immutable, IntoBytes};

use super::c_enum::CEnum;
use super::guard::guard;
use super::pointers::borrow;
use super::types::{LLAMA_TOKEN_NULL, llama_token};
use crate::error::Result;
use crate::grammar::IndexedVocab;
use crate::vocab::{Specials, Vocab, VocabKind};

/// A model's tokens and its tokenizer. It lives as long as the model, and any thread may use it.
pub struct llama_vocab(pub(super) IndexedVocab);

impl llama_vocab {
    pub fn new(vocab: Arc<Vocab>) -> Self {
        Self(IndexedVocab::new(vocab))
    }
}

/// How text is cut into tokens.
#[repr(C)]
#[derive(Clone, Copy, Immutable, IntoBytes)]
pub enum llama_vocab_type {
    /// The model works on ids alone.
    LLAMA_VOCAB_TYPE_NONE = 0,
    /// SentencePiece's merges by score.
    LLAMA_VOCAB_TYPE_SPM = 1,
    /// Merges by rank.
    LLAMA_VOCAB_TYPE_BPE = 2,
    /// WordPiece.
    LLAMA_VOCAB_TYPE_WPM = 3,
    /// SentencePiece's unigram model.
    LLAMA_VOCAB_TYPE_UGM = 4,
    LLAMA_VOCAB_TYPE_RWKV = 5,
    LLAMA_VOCAB_TYPE_PLAMO2 = 6,
    /// A hash of the text, for models with random weights.
    LLAMA_VOCAB_TYPE_TEST = 7,
    LLAMA_VOCAB_TYPE_PLAMO3 = 8,
}

/// The values in a GGUF file's `tokenizer.ggml.token_type`.
#[repr(C)]
pub enum llama_token_type {
    LLAMA_TOKEN_TYPE_UNDEFINED = 0,
    LLAMA_TOKEN_TYPE_NORMAL = 1,
    LLAMA_TOKEN_TYPE_UNKNOWN = 2,
    LLAMA_TOKEN_TYPE_CONTROL = 3,
    LLAMA_TOKEN_TYPE_USER_DEFINED = 4,
    LLAMA_TOKEN_TYPE_UNUSED = 5,
    LLAMA_TOKEN_TYPE_BYTE = 6,
}

/// Bits, of which a token may have several.
#[repr(C)]
pub enum llama_token_attr {
    LLAMA_TOKEN_ATTR_UNDEFINED = 0,
    LLAMA_TOKEN_ATTR_UNKNOWN = 1 << 0,
    LLAMA_TOKEN_ATTR_UNUSED = 1 << 1,
    LLAMA_TOKEN_ATTR_NORMAL = 1 << 2,
    LLAMA_TOKEN_ATTR_CONTROL = 1 << 3,
    LLAMA_TOKEN_ATTR_USER_DEFINED = 1 << 4,
    LLAMA_TOKEN_ATTR_BYTE = 1 << 5,
    LLAMA_TOKEN_ATTR_NORMALIZED = 1 << 6,
    LLAMA_TOKEN_ATTR_LSTRIP = 1 << 7,
    LLAMA_TOKEN_ATTR_RSTRIP = 1 << 8,
    LLAMA_TOKEN_ATTR_SINGLE_WORD = 1 << 9,
}

/// Runs the body of an export on the vocabulary behind a handle.
pub(super) unsafe fn with_vocab<T>(
    vocab: *const llama_vocab,
    failure: T,
    body: impl FnOnce(&Vocab) -> Result<T>,
) -> T {
    // SAFETY: the caller's contract.
    guard(failure, || body(&unsafe { borrow(vocab, "vocab") }?.0.vocab))
}

pub(super) fn check_token(vocab: &Vocab, token: llama_token) -> Result<llama_token> {
    ensure!(vocab.contains(token), "token {token} is not in the vocabulary of {} tokens", vocab.len());
    Ok(token)
}

unsafe fn special(vocab: *const llama_vocab, role: fn(&Specials) -> Option<i32>) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { with_vocab(vocab, None, |vocab| Ok(role(vocab.specials()))) }.unwrap_or(LLAMA_TOKEN_NULL)
}

/// Which kind of tokenizer the vocabulary has.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_type(vocab: *const llama_vocab) -> CEnum<llama_vocab_type> {
    use llama_vocab_type::*;
    // SAFETY: the caller's contract.
    CEnum::from(match unsafe { with_vocab(vocab, VocabKind::None, |vocab| Ok(vocab.kind())) } {
        VocabKind::None => LLAMA_VOCAB_TYPE_NONE,
        VocabKind::SentencePiece => LLAMA_VOCAB_TYPE_SPM,
        VocabKind::Bpe => LLAMA_VOCAB_TYPE_BPE,
        VocabKind::WordPiece => LLAMA_VOCAB_TYPE_WPM,
        VocabKind::Unigram => LLAMA_VOCAB_TYPE_UGM,
        VocabKind::Rwkv => LLAMA_VOCAB_TYPE_RWKV,
        VocabKind::Plamo2 => LLAMA_VOCAB_TYPE_PLAMO2,
        VocabKind::Plamo3 => LLAMA_VOCAB_TYPE_PLAMO3,
        VocabKind::Test => LLAMA_VOCAB_TYPE_TEST,
    })
}

/// The tokens that the model's authors say must never be sampled. Their number goes to `n_suppress_tokens`
/// unless that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_get_suppress_tokens(
    vocab: *const llama_vocab,
    n_suppress_tokens: *mut i32,
) -> *const llama_token {
    let list = |vocab: &Vocab| Ok((vocab.suppressed().as_ptr(), vocab.suppressed().len()));
    // SAFETY: the caller's contract.
    let ((tokens, len), count) =
        unsafe { (with_vocab(vocab, (std::ptr::null(), 0), list), n_suppress_tokens.as_mut()) };
    if let Some(count) = count {
        *count = len as i32;
    }
    if len == 0 { std::ptr::null() } else { tokens }
}

/// How many tokens there are; ids count from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_n_tokens(vocab: *const llama_vocab) -> i32 {
    // SAFETY: the caller's contract.
    unsafe { with_vocab(vocab, 0, |vocab| Ok(vocab.len() as i32)) }
}

/// The token as the model's file spells it, or an empty string for a bad id. Never NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_get_text(
    vocab: *const llama_vocab,
    token: llama_token,
) -> *const c_char {
    // SAFETY: the caller's contract.
    unsafe { with_vocab(vocab, c"".as_ptr(), |vocab| Ok(vocab.text(check_token(vocab, token)?).as_ptr())) }
}

/// The token's score in the tokenizer's model, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_get_score(vocab: *const llama_vocab, token: llama_token) -> f32 {
    // SAFETY: the caller's contract.
    unsafe { with_vocab(vocab, 0.0, |vocab| Ok(vocab.score(check_token(vocab, token)?))) }
}

/// The token's attribute bits; none for a bad id.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_get_attr(
    vocab: *const llama_vocab,
    token: llama_token,
) -> CEnum<llama_token_attr> {
    // SAFETY: the caller's contract.
    CEnum::from_raw(unsafe {
        with_vocab(vocab, 0, |vocab| Ok(vocab.attributes(check_token(vocab, token)?).bits().into()))
    })
}

/// Whether generation should stop at this token.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_is_eog(vocab: *const llama_vocab, token: llama_token) -> bool {
    // SAFETY: the caller's contract.
    unsafe { with_vocab(vocab, false, |vocab| Ok(vocab.is_eog(token))) }
}

/// Whether the token is markup rather than text.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_is_control(
    vocab: *const llama_vocab,
    token: llama_token,
) -> bool {
    // SAFETY: the caller's contract.
    unsafe { with_vocab(vocab, false, |vocab| Ok(vocab.is_control(token))) }
}

/// Whether the model expects the BOS token before its text.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_get_add_bos(vocab: *const llama_vocab) -> bool {
    // SAFETY: the caller's contract.
    unsafe { with_vocab(vocab, false, |vocab| Ok(vocab.adds_bos())) }
}

/// Whether the model expects the EOS token after its text.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_get_add_eos(vocab: *const llama_vocab) -> bool {
    // SAFETY: the caller's contract.
    unsafe { with_vocab(vocab, false, |vocab| Ok(vocab.adds_eos())) }
}

/// Whether the model expects the separator between two texts.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_get_add_sep(vocab: *const llama_vocab) -> bool {
    // SAFETY: the caller's contract.
    unsafe { with_vocab(vocab, false, |vocab| Ok(vocab.adds_sep())) }
}

/// The token that begins a text. This and the other roles are `LLAMA_TOKEN_NULL` where no token has them.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_bos(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.bos) }
}

/// The token that ends a text.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_eos(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.eos) }
}

/// The token that ends a speaker's turn.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_eot(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.eot) }
}

/// The token between two texts.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_sep(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.sep) }
}

/// The token of a newline.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_nl(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.newline) }
}

/// The token that fills up a short text.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_pad(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.pad) }
}

/// The token that stands for one to be guessed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_mask(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.mask) }
}

/// In a fill-in-the-middle prompt, the token that opens the text before the gap.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_fim_pre(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.fim_prefix) }
}

/// In a fill-in-the-middle prompt, the token that opens the text after the gap.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_fim_suf(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.fim_suffix) }
}

/// In a fill-in-the-middle prompt, the token that opens the gap.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_fim_mid(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.fim_middle) }
}

/// In a fill-in-the-middle prompt, the padding.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_fim_pad(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.fim_pad) }
}

/// In a fill-in-the-middle prompt, the token before the repository's name.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_fim_rep(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.fim_repo) }
}

/// In a fill-in-the-middle prompt, the token between files.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_vocab_fim_sep(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the caller's contract.
    unsafe { special(vocab, |specials| specials.fim_sep) }
}
