//! Floats to blocks, in plain Rust. The types whose search runs on vectors are in `crates/kernels/src/encode/`.

mod fit;
mod grid;
mod low_bits;
mod small_floats;

use super::TensorType::{self, *};

/// Overwrites `row` with the blocks of `values`, which are finite. `importance` says how much the squared error of
/// each value counts: it is finite and not negative, has any scale, and may be all zero.
pub type RowEncoder = fn(values: &[f32], importance: Option<&[f32]>, row: &mut [u8]);

pub fn row_encoder(ty: TensorType) -> Option<RowEncoder> {
    Some(match ty {
        IQ1_S => |values, importance, row| grid::IQ1_S.encode(values, importance, row),
        IQ1_M => |values, importance, row| grid::IQ1_M.encode(values, importance, row),
        IQ2_XXS => |values, importance, row| grid::IQ2_XXS.encode(values, importance, row),
        IQ2_XS => |values, importance, row| grid::IQ2_XS.encode(values, importance, row),
        IQ2_S => |values, importance, row| grid::IQ2_S.encode(values, importance, row),
        IQ3_XXS => |values, importance, row| grid::IQ3_XXS.encode(values, importance, row),
        IQ3_S => |values, importance, row| grid::IQ3_S.encode(values, importance, row),
        Q1_0 => low_bits::encode_q1_0,
        Q2_0 => low_bits::encode_q2_0,
        TQ1_0 => low_bits::encode_tq1_0,
        TQ2_0 => low_bits::encode_tq2_0,
        MXFP4 => small_floats::encode_mxfp4,
        NVFP4 => small_floats::encode_nvfp4,
        F8_E4M3 => small_floats::encode_f8_e4m3,
        _ => return None,
    })
}

/// Whether a type is too coarse to be of use without importance. Its encoder still works without, for the tables
/// that never have any.
pub fn needs_importance(ty: TensorType) -> bool {
    matches!(ty, IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS)
}
