//! Tests of the library through its C interface, on tiny models that they write themselves.

mod files;
mod folders;
mod sampler;
mod support;
