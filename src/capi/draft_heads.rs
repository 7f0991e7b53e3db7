//! The calls that feed draft heads (NextN, EAGLE, DFlash) with a model's inner state. They are unsupported.
//!
//! A call that turns a feature off, or asks whether it is there, succeeds without a message.

// Only the header needs the names of the parameters.
#![allow(unused_variables)]

use std::ptr::null_mut;

use super::batch_ext::{llama_batch_ext, llama_embd};
use super::context::llama_context;
use super::guard::report;
use super::types::llama_seq_id;

fn decline<T>(name: &str, failure: T) -> T {
    report(&format!("{name}: draft heads are not supported"));
    failure
}

/// Declines only if a feature is being turned on.
fn decline_if(wanted: bool, name: &str) {
    if wanted {
        decline(name, ());
    }
}

/// Unsupported.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_set_embeddings_nextn(ctx: *mut llama_context, value: bool, masked: bool) {
    decline_if(value, "llama_set_embeddings_nextn");
}

/// Unsupported.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_set_nextn_layer_offset(ctx: *mut llama_context, offset: i32) {
    decline_if(offset != 0, "llama_set_nextn_layer_offset");
}

/// Unsupported: returns NULL.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_get_embeddings_nextn(ctx: *mut llama_context) -> *mut f32 {
    decline("llama_get_embeddings_nextn", null_mut())
}

/// Unsupported: returns NULL.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_get_embeddings_nextn_ith(ctx: *mut llama_context, i: i32) -> *mut f32 {
    decline("llama_get_embeddings_nextn_ith", null_mut())
}

/// Unsupported.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_set_embeddings_layer_inp(ctx: *mut llama_context, lid: u32, value: bool) {
    decline_if(value, "llama_set_embeddings_layer_inp");
}

/// Unsupported: returns NULL.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_get_embeddings_layer_inp(ctx: *mut llama_context, lid: u32) -> *mut f32 {
    decline("llama_get_embeddings_layer_inp", null_mut())
}

/// Unsupported.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_set_embeddings_layer_inp_dev(ctx: *mut llama_context, value: bool) {
    decline_if(value, "llama_set_embeddings_layer_inp_dev");
}

/// Always false.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_supports_embd_row(ctx: *const llama_context) -> bool {
    false
}

/// Unsupported: returns false.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_set_embeddings_nextn_dev(ctx: *mut llama_context, value: bool) -> bool {
    decline_if(value, "llama_set_embeddings_nextn_dev");
    false
}

/// Unsupported: returns false.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_get_embeddings_nextn_rows(
    ctx: *mut llama_context,
    row0: i64,
    n_rows: i64,
    out: *mut f32,
) -> bool {
    decline("llama_get_embeddings_nextn_rows", false)
}

/// Unsupported: returns false.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_set_embeddings_nextn_rows(
    ctx: *mut llama_context,
    row0: i64,
    n_rows: i64,
    data: *const f32,
) -> bool {
    decline("llama_set_embeddings_nextn_rows", false)
}

/// Unsupported: returns false.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_set_ctx_state_src(
    ctx: *mut llama_context,
    ctx_src: *mut llama_context,
) -> bool {
    decline_if(!ctx_src.is_null(), "llama_set_ctx_state_src");
    false
}

/// Always NULL: only a draft head is paired with another context.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_get_ctx_other(ctx: *mut llama_context) -> *mut llama_context {
    null_mut()
}

/// Always false: no context takes a state beside its input. Programs offer one to every context.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_batch_ext_set_embd_state(
    batch: *mut llama_batch_ext,
    idx: i32,
    embd: llama_embd,
) -> bool {
    false
}

/// Unsupported: returns -2.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_batch_ext_add_embd_row(
    batch: *mut llama_batch_ext,
    seq_id: llama_seq_id,
    row: i32,
) -> i32 {
    decline("llama_batch_ext_add_embd_row", -2)
}

/// Unsupported: returns false.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_batch_ext_set_embd_state_row(
    batch: *mut llama_batch_ext,
    idx: i32,
    row: i32,
) -> bool {
    decline("llama_batch_ext_set_embd_state_row", false)
}
