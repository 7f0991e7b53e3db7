//! Sampling straight from a context's logits.

use super::{
    builtin, chain, llama_sampler, llama_sampler_accept, llama_sampler_apply, llama_token_data_array,
};
use crate::capi::context::llama_context;
use crate::capi::guard::{guard, is_unwinding};
use crate::capi::pointers::borrow;
use crate::capi::types::{LLAMA_TOKEN_NULL, llama_token};
use crate::error::Result;
use crate::sampling::{Row, RowBuffers, RowOutcome};

/// Applies the sampler to the logits of output `idx` (negative counts from the last), accepts the chosen token
/// and returns it. `LLAMA_TOKEN_NULL` if that output has no logits or the sampler chooses nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_sample(
    smpl: *mut llama_sampler,
    ctx: *mut llama_context,
    idx: i32,
) -> llama_token {
    // SAFETY: the caller's contract, which covers a chain's members.
    guard(LLAMA_TOKEN_NULL, || unsafe {
        ensure!(!smpl.is_null(), "the sampler is NULL");
        let logits = borrow(ctx, "the context")?.context.logits(idx)?;
        let token = match chain::get(smpl) {
            Some(chain) => {
                let (members, mut buffers) = (chain.members().collect::<Vec<_>>(), chain.buffers.take());
                let token = chain.timed(|| choose(&members, logits, &mut buffers));
                chain.buffers.set(buffers);
                token?
            }
            None => choose(&[smpl], logits, &mut RowBuffers::default())?,
        };
        llama_sampler_accept(smpl, token);
        Ok(token)
    })
}

/// As `llama_sampler_apply`, but a built-in sampler that fails ends the sampling.
unsafe fn apply(sampler: *mut llama_sampler, array: &mut llama_token_data_array) -> Result<()> {
    // SAFETY: the caller's contract, which covers a chain's members.
    unsafe {
        match (chain::get(sampler), builtin::get_mut(sampler)) {
            (Some(chain), _) => chain.timed(|| chain.members().try_for_each(|member| apply(member, array))),
            (_, Some(sampler)) => builtin::apply_to_array(sampler, array),
            _ => {
                llama_sampler_apply(sampler, array);
                Ok(())
            }
        }
    }
}

/// Runs live samplers in turn: on the bare row for as long as they can, then on a list of what is left.
unsafe fn choose(
    mut samplers: &[*mut llama_sampler],
    logits: &[f32],
    buffers: &mut RowBuffers,
) -> Result<i32> {
    let mut row = Row::new(logits, buffers)?;
    let mut outcome = RowOutcome::Whole;
    while let (RowOutcome::Whole, [first, rest @ ..]) = (&outcome, samplers) {
        // SAFETY: the caller's contract.
        let Some(sampler) = (unsafe { builtin::get_mut(*first) }) else { break };
        row.is_last_sampler = rest.is_empty();
        outcome = sampler.apply_to_row(&mut row)?;
        if !matches!(outcome, RowOutcome::Declined) {
            samplers = rest;
        }
    }

    let mut array = builtin::to_array(row.into_candidates(outcome)?);
    // SAFETY: the samplers are live, and each leaves the array valid.
    let left = unsafe {
        samplers.iter().try_for_each(|&sampler| apply(sampler, &mut array))?;
        ensure!(!is_unwinding(), "a sampler did not return");
        builtin::from_array(&array)?
    };
    let chosen = left.selected.and_then(|index| left.items.get(index)).ok_or_else(|| {
        invalid!("the sampler chose no token: end its chain with greedy, dist, mirostat or adaptive-p")
    })?;
    Ok(chosen.token)
}
