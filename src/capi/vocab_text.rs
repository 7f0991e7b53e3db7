//! From text to tokens and back.

use std::ffi::c_char;

use super::guard::report;
use super::pointers::{count, slice, slice_mut};
use super::types::llama_token;
use super::vocab::{check_token, llama_vocab, with_vocab};
use crate::error::Result;
use crate::vocab::{MAX_TEXT_LEN, Vocab, VocabKind};

/// The answer to a buffer that is too small.
fn needs(len: usize) -> i32 {
    i32::try_from(len).map_or(i32::MIN, |len| -len)
}

/// A null buffer only asks for the size, whatever capacity comes with it.
unsafe fn buffer<'a, T>(pointer: *mut T, capacity: i32) -> Result<&'a mut [T]> {
    let capacity = if pointer.is_null() { 0 } else { capacity.max(0) as usize };
    // SAFETY: the caller's contract.
    unsafe { slice_mut(pointer, capacity, "the buffer") }
}

fn copy_if_it_fits<T: Copy>(items: &[T], buffer: &mut [T]) -> i32 {
    let Some(place) = buffer.get_mut(..items.len()) else { return needs(items.len()) };
    place.copy_from_slice(items);
    items.len() as i32
}

/// Cuts `text_len` bytes of text into tokens. `add_special` puts the BOS and EOS tokens around them if the model
/// expects those; `parse_special` reads the names of control tokens as those tokens.
///
/// Returns the number of tokens, negated if it exceeds `n_tokens_max`; `INT32_MIN` for a text over 512 MiB, or
/// one that memory does not suffice for; 0 for bad arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_tokenize(
    vocab: *const llama_vocab,
    text: *const c_char,
    text_len: i32,
    tokens: *mut llama_token,
    n_tokens_max: i32,
    add_special: bool,
    parse_special: bool,
) -> i32 {
    if text_len > MAX_TEXT_LEN as i32 {
        report(&format!("cannot tokenize {text_len} bytes at once; the limit is {MAX_TEXT_LEN}"));
        return i32::MIN;
    }
    let body = |vocab: &Vocab| {
        ensure!(vocab.kind() != VocabKind::None, "this model has no tokenizer");
        // SAFETY: the caller's contract.
        let text = unsafe { slice(text.cast(), count(text_len, "text_len")?, "text") }?;
        let found = vocab.tokenize(text, add_special, parse_special);
        let Ok(found) = found.inspect_err(|error| report(&error.to_string())) else { return Ok(i32::MIN) };
        // SAFETY: the caller's contract.
        Ok(copy_if_it_fits(&found, unsafe { buffer(tokens, n_tokens_max) }?))
    };
    // SAFETY: the caller's contract.
    unsafe { with_vocab(vocab, 0, body) }
}

/// Writes the bytes that a token stands for, less up to `lstrip` leading spaces, with no NUL after them.
/// A control token gives none unless `special` is set.
///
/// Returns the number of bytes, negated if it exceeds `length`; 0 for a bad id.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_token_to_piece(
    vocab: *const llama_vocab,
    token: llama_token,
    buf: *mut c_char,
    length: i32,
    lstrip: i32,
    special: bool,
) -> i32 {
    // SAFETY: the caller's contract.
    unsafe {
        with_vocab(vocab, 0, |vocab| {
            let piece = vocab.render(check_token(vocab, token)?, lstrip.max(0) as usize, special);
            Ok(copy_if_it_fits(piece, buffer(buf.cast(), length)?))
        })
    }
}

/// Writes the text of some tokens, with no NUL after it. `remove_special` drops the BOS and EOS tokens that
/// `llama_tokenize` adds; `unparse_special` spells out control tokens. A bad id gives no text.
///
/// Returns the number of bytes, or the size that `text` needs, negated.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_detokenize(
    vocab: *const llama_vocab,
    tokens: *const llama_token,
    n_tokens: i32,
    text: *mut c_char,
    text_len_max: i32,
    remove_special: bool,
    unparse_special: bool,
) -> i32 {
    let body = |vocab: &Vocab| {
        // SAFETY: the caller's contract.
        let (tokens, text) = unsafe {
            (slice(tokens, count(n_tokens, "n_tokens")?, "tokens")?, buffer(text.cast(), text_len_max)?)
        };
        if let Some(error) = tokens.iter().find_map(|&token| check_token(vocab, token).err()) {
            report(&error.to_string());
        }
        Ok(vocab
            .detokenize_into(tokens, remove_special, unparse_special, text)
            .map_or_else(needs, |len| len as i32))
    };
    // SAFETY: the caller's contract.
    unsafe { with_vocab(vocab, 0, body) }
}
