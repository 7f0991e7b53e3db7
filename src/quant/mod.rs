//! Block formats: their names and sizes, and the encoders that the cache uses.

mod encode;
mod types;

pub use encode::{encode_bf16, encode_iq4_nl, encode_nibbles};
pub use types::TensorType;
