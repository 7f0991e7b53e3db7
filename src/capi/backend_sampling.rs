//! Sampling inside the back end, which is declined.
//!
//! Programs ask for its results after every batch and sample from the logits when there are none, so having none is
//! not reported as an error.

// Only the header needs the names of the parameters.
#![allow(unused_variables)]

use std::ptr::null_mut;

use super::context::{enter, llama_context, with_context};
use super::guard::guard;
use super::no_effect;
use super::sampler::llama_sampler;
use super::types::{LLAMA_TOKEN_NULL, llama_seq_id, llama_token};

/// Unsupported: returns false, so that the caller samples from the logits. Removing a sampler with NULL succeeds.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_set_sampler(
    ctx: *mut llama_context,
    seq_id: llama_seq_id,
    smpl: *mut llama_sampler,
) -> bool {
    no_effect::of_backend_sampling(!smpl.is_null());
    smpl.is_null()
}

/// Always `LLAMA_TOKEN_NULL`: see `llama_set_sampler`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_get_sampled_token_ith(ctx: *mut llama_context, i: i32) -> llama_token {
    LLAMA_TOKEN_NULL
}

/// Always NULL: see `llama_set_sampler`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_get_sampled_probs_ith(ctx: *mut llama_context, i: i32) -> *mut f32 {
    null_mut()
}

/// Always 0: see `llama_set_sampler`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_get_sampled_probs_count_ith(ctx: *mut llama_context, i: i32) -> u32 {
    0
}

/// Always NULL: see `llama_set_sampler`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_get_sampled_logits_ith(ctx: *mut llama_context, i: i32) -> *mut f32 {
    null_mut()
}

/// The length of a row of `llama_get_logits_ith`: always the size of the vocabulary.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_get_sampled_logits_count_ith(ctx: *mut llama_context, i: i32) -> u32 {
    // SAFETY: the caller's contract.
    unsafe { with_context(ctx, 0, |context| Ok(context.limits().n_vocab as u32)) }
}

/// The token of each value of `llama_get_logits_ith`: always the whole vocabulary in order.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_get_sampled_candidates_ith(
    ctx: *mut llama_context,
    i: i32,
) -> *mut llama_token {
    let list = |handle: &llama_context| {
        let tokens = handle.all_tokens.get_or_init(|| (0..).take(handle.context.limits().n_vocab).collect());
        Ok(tokens.as_ptr().cast_mut())
    };
    // SAFETY: the caller's contract.
    guard(null_mut(), || unsafe { enter(ctx, list) })
}

/// Always 0: see `llama_set_sampler`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_get_sampled_candidates_count_ith(ctx: *mut llama_context, i: i32) -> u32 {
    0
}
