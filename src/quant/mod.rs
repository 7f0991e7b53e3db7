//! Block formats: their names and sizes, and the encoders that the cache uses.

mod types;

pub use types::TensorType;
