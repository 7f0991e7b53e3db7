//! Tests of the library through its C interface, on tiny models that they write themselves.

// Nearly every line calls an export, and all share one contract.
#![allow(clippy::undocumented_unsafe_blocks)]

mod adapter;
mod allocations;
mod call_sequences;
mod changed_files;
mod context;
mod decode;
mod embeddings;
mod encoders;
mod files;
mod folders;
mod fuzz_replay;
mod fuzzed;
mod identical;
mod limits;
mod m_rope;
mod memory;
mod model;
mod ordinary_files;
mod quantize;
mod random_edits;
mod reentry;
mod rollback;
mod sampler;
mod state;
mod state_kinds;
mod state_seals;
mod support;
mod text;
mod window;
mod wrong_order;
