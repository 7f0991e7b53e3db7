//! Tensor types, and the encoders of those whose search is scalar.

mod encode;

pub use encode::{RowEncoder, needs_importance, row_encoder};
pub use llama_rs_quant::{Codebook, FP4_VALUES, TensorType};
