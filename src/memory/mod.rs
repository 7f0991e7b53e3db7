//! The KV cache.

pub mod store;
