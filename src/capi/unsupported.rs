//! What `llama.h` has and this library does not do: training, and draft heads.

#![allow(unused_variables, reason = "the header takes its parameter names from here")]

use std::ffi::c_void;
use std::ptr::null;

use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use super::c_enum::CEnum;
use super::context::llama_context;
use super::ggml::{
    ggml_opt_dataset_t, ggml_opt_epoch_callback, ggml_opt_get_optimizer_params, ggml_opt_optimizer_type,
    ggml_opt_result_t, ggml_tensor,
};
use super::guard::report;
use super::model::llama_model;

/// Says whether a tensor is to be trained.
pub type llama_opt_param_filter =
    Option<unsafe extern "C-unwind" fn(tensor: *const ggml_tensor, userdata: *mut c_void) -> bool>;

/// The settings of `llama_opt_init`.
#[repr(C)]
pub struct llama_opt_params {
    pub n_ctx_train: u32,
    pub param_filter: llama_opt_param_filter,
    pub param_filter_ud: *mut c_void,
    pub get_opt_pars: ggml_opt_get_optimizer_params,
    pub get_opt_pars_ud: *mut c_void,
    pub optimizer_type: CEnum<ggml_opt_optimizer_type>,
}

/// The filter that takes every tensor.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_opt_param_filter_all(
    tensor: *const ggml_tensor,
    userdata: *mut c_void,
) -> bool {
    true
}

/// Unsupported: logs an error.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_opt_init(
    lctx: *mut llama_context,
    model: *mut llama_model,
    lopt_params: llama_opt_params,
) {
    report("llama_opt_init is unsupported: this library does not train");
}

/// Unsupported: logs an error.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_opt_epoch(
    lctx: *mut llama_context,
    dataset: ggml_opt_dataset_t,
    result_train: ggml_opt_result_t,
    result_eval: ggml_opt_result_t,
    idata_split: i64,
    callback_train: ggml_opt_epoch_callback,
    callback_eval: ggml_opt_epoch_callback,
) {
    report("llama_opt_epoch is unsupported: this library does not train");
}

/// The kind of head that a DFlash draft model has.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Immutable, IntoBytes, TryFromBytes)]
pub enum llama_dflash_variant {
    LLAMA_DFLASH_VARIANT_NONE = -1,
    LLAMA_DFLASH_VARIANT_DFLASH = 0,
    LLAMA_DFLASH_VARIANT_DFLASH2 = 1,
    LLAMA_DFLASH_VARIANT_DSPARK = 2,
    LLAMA_DFLASH_VARIANT_LILICORR = 3,
}

// Tools ask the questions below of ordinary models too, so "none" is the answer and no error.

/// Always LLAMA_DFLASH_VARIANT_NONE: draft heads are unsupported.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_model_dflash_variant(
    model: *const llama_model,
) -> CEnum<llama_dflash_variant> {
    llama_dflash_variant::LLAMA_DFLASH_VARIANT_NONE.into()
}

/// Always 0: draft heads are unsupported.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_model_dflash_selector_top_k(model: *const llama_model) -> i32 {
    0
}

/// Always NULL: draft heads are unsupported.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_model_target_layer_ids(model: *const llama_model) -> *const i32 {
    null()
}

/// Always 0: draft heads are unsupported.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_model_target_layer_ids_n(model: *const llama_model) -> u32 {
    0
}
