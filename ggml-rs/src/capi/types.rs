//! The names and sizes of tensor types. A number that is no type has the name "NONE" and the size 0.

use std::ffi::{CString, c_char};
use std::sync::LazyLock;

use super::c_string;
use llama_rs_quant::TensorType;

fn tensor_type(id: u32) -> Option<TensorType> {
    TensorType::from_id(id).ok()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_type_name(id: u32) -> *const c_char {
    static NAMES: LazyLock<Vec<CString>> =
        LazyLock::new(|| TensorType::ALL.iter().map(|ty| c_string(ty.name().as_bytes())).collect());
    TensorType::ALL.iter().position(|&ty| ty as u32 == id).map_or(c"NONE", |at| &NAMES[at]).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_blck_size(id: u32) -> i64 {
    tensor_type(id).map_or(0, |ty| ty.block_len() as i64)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_type_size(id: u32) -> usize {
    tensor_type(id).map_or(0, TensorType::block_bytes)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_row_size(id: u32, elements: i64) -> usize {
    let size = |ty: TensorType| {
        Some(usize::try_from(elements).ok()?.checked_mul(ty.block_bytes())? / ty.block_len())
    };
    tensor_type(id).and_then(size).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_is_quantized(id: u32) -> bool {
    ggml_blck_size(id) > 1
}
