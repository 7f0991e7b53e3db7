//! The logits and embeddings of the latest batch. Callers may write to them; the next batch replaces them.

use std::ptr::null_mut;

use super::context::{llama_context, with_context_mut};
use super::types::llama_seq_id;

/// The logits of all outputs of the latest batch, row after row in its order. They last until the next batch.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_get_logits(ctx: *mut llama_context) -> *mut f32 {
    // SAFETY: the caller's contract.
    unsafe { with_context_mut(ctx, null_mut(), |context| Ok(context.all_logits()?.as_mut_ptr())) }
}

/// The logits of entry `i` of the latest batch, or NULL if it was no output. -1 is the last output, -2 the one
/// before it, and so on.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_get_logits_ith(ctx: *mut llama_context, i: i32) -> *mut f32 {
    // SAFETY: the caller's contract.
    unsafe { with_context_mut(ctx, null_mut(), |context| Ok(context.logits_from(i)?.as_mut_ptr())) }
}

/// The embeddings of all tokens of the latest batch, before any pooling. NULL if the context computes none.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_get_embeddings(ctx: *mut llama_context) -> *mut f32 {
    // SAFETY: the caller's contract.
    unsafe {
        with_context_mut(ctx, null_mut(), |context| {
            Ok(context.all_embeddings()?.map_or(null_mut(), <[f32]>::as_mut_ptr))
        })
    }
}

/// The embedding of one entry, or NULL. `i` counts as for `llama_get_logits_ith`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_get_embeddings_ith(ctx: *mut llama_context, i: i32) -> *mut f32 {
    // SAFETY: the caller's contract.
    unsafe { with_context_mut(ctx, null_mut(), |context| Ok(context.embeddings_from(i)?.as_mut_ptr())) }
}

/// The pooled embedding of a sequence's tokens in the latest batch, or with rank pooling its
/// `llama_model_n_cls_out` scores. NULL without pooling, or if the sequence was not in the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_get_embeddings_seq(
    ctx: *mut llama_context,
    seq_id: llama_seq_id,
) -> *mut f32 {
    // SAFETY: the caller's contract.
    unsafe {
        with_context_mut(ctx, null_mut(), |context| {
            Ok(context.pooled(seq_id).map_or(null_mut(), <[f32]>::as_mut_ptr))
        })
    }
}
