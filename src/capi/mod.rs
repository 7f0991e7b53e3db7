//! The C boundary, one file for each object. An export checks, converts, calls the core and maps the result.
//!
//! # Safety
//!
//! Every export has one contract: each pointer is null or points to what `llama.h` says, alive for the call,
//! and an object that is changed is used by one thread at a time.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

pub mod c_enum;
pub mod chat;
pub mod ggml;
mod guard;
mod pointers;
pub mod sampler;
pub mod types;
pub mod vocab;
pub mod vocab_text;
