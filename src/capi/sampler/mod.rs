//! Samplers.

mod types;

pub use types::*;
