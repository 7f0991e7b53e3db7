//! Tests of the library through its C interface, on tiny models that they write themselves.

mod adapter;
mod files;
mod folders;
mod model;
mod sampler;
mod support;
