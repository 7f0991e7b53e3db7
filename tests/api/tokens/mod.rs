//! Text to tokens, and logits to tokens.

mod sampler;
mod text;
