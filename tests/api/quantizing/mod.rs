//! Encoding weights and writing models.

mod encoders;
mod quantize;
