//! What programs call beside libllama, so that they build with no stock ggml present: the clock, the log, the
//! names and sizes of types, the list of devices, and reading GGUF metadata. There is no tensor graph.
//!
//! It is a library of its own because a `ggml_*` name in libllama would shadow a stock ggml in the same process.
//! For the same reason it cannot depend on that crate, whose exports it would inherit.
//! `include/llama-rs/` declares and describes the functions.

#![deny(unsafe_code)]

#[macro_use]
extern crate llama_rs_error as error;

#[allow(unsafe_code)]
mod capi;
mod gguf;
