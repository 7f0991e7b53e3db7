//! Contexts, batches and their outputs.

mod allocations;
mod context;
mod decode;
mod embeddings;
mod identical;
