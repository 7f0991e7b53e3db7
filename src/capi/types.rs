//! The scalar names that all of `llama.h` uses.

/// The position of a token in its sequence.
pub type llama_pos = i32;
/// The index of a token in the vocabulary.
pub type llama_token = i32;
/// The index of a sequence in a context.
pub type llama_seq_id = i32;

/// No token.
pub const LLAMA_TOKEN_NULL: llama_token = -1;
