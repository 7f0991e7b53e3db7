//! The vocabulary and what it says of each token.

use std::sync::Arc;

use crate::vocab::Vocab;

/// A model's tokens and its tokenizer. It lives as long as the model, and any thread may use it.
pub struct llama_vocab(pub Arc<Vocab>);
