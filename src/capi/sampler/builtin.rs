//! The core's samplers behind `llama_sampler_i`.

use std::ffi::{CStr, c_char};
use std::ptr;

use super::interface::{NO_FUNCTIONS, state_of, with_state};
use super::{llama_sampler, llama_sampler_i, llama_token_data, llama_token_data_array};
use crate::capi::guard::guard;
use crate::capi::log::defer_log;
use crate::capi::pointers::{borrow_mut, release, slice_mut};
use crate::capi::types::llama_token;
use crate::error::Result;
use crate::sampling::{Candidate, Candidates, Sampler};

type BuiltinSampler = Box<dyn Sampler>;

static FUNCTIONS: llama_sampler_i = llama_sampler_i {
    name: Some(name),
    accept: Some(accept),
    apply: Some(apply),
    reset: Some(reset),
    clone: Some(clone),
    free: Some(free),
    ..NO_FUNCTIONS
};

const _: () = assert!(
    size_of::<Candidate>() == size_of::<llama_token_data>()
        && std::mem::offset_of!(Candidate, logit) == std::mem::offset_of!(llama_token_data, logit)
        && std::mem::offset_of!(Candidate, p) == std::mem::offset_of!(llama_token_data, p)
);

pub fn wrap(sampler: BuiltinSampler) -> *mut llama_sampler {
    with_state(&FUNCTIONS, sampler)
}

/// The core's sampler, if this is a built-in one.
pub unsafe fn get<'a>(smpl: *const llama_sampler) -> Option<&'a dyn Sampler> {
    // SAFETY: the caller's contract; with these functions, `ctx` is a `BuiltinSampler`.
    unsafe { state_of::<BuiltinSampler>(smpl, &FUNCTIONS)?.as_ref() }.map(Box::as_ref)
}

/// Lends the core's sampler to `change`, if this is a built-in one.
pub unsafe fn change<T>(smpl: *mut llama_sampler, change: impl FnOnce(&mut dyn Sampler) -> T) -> Option<T> {
    // SAFETY: the caller's contract; with these functions, `ctx` is a `BuiltinSampler`. No callback runs while it is lent.
    defer_log(|| Some(change(unsafe { state_of::<BuiltinSampler>(smpl, &FUNCTIONS)?.as_mut() }?.as_mut())))
}

/// Tells built-in samplers apart, since they share their functions.
pub unsafe fn kind(smpl: *const llama_sampler) -> Option<&'static CStr> {
    // SAFETY: the caller's contract.
    unsafe { get(smpl) }.map(Sampler::name)
}

pub fn to_array(candidates: Candidates) -> llama_token_data_array {
    llama_token_data_array {
        size: candidates.items.len(),
        data: candidates.items.as_mut_ptr().cast(),
        selected: candidates.selected.map_or(-1, |index| index as i64),
        sorted: candidates.sorted,
    }
}

pub unsafe fn from_array<'a>(array: &llama_token_data_array) -> Result<Candidates<'a>> {
    // SAFETY: the caller's contract, and the two element types have one layout.
    let items = unsafe { slice_mut(array.data.cast::<Candidate>(), array.size, "the candidates' data") }?;
    Ok(Candidates { items, selected: usize::try_from(array.selected).ok(), sorted: array.sorted })
}

unsafe extern "C-unwind" fn name(smpl: *const llama_sampler) -> *const c_char {
    // SAFETY: the caller's contract.
    unsafe { get(smpl) }.map_or(ptr::null(), |sampler| sampler.name().as_ptr())
}

unsafe extern "C-unwind" fn accept(smpl: *mut llama_sampler, token: llama_token) {
    // SAFETY: the caller's contract.
    guard((), || unsafe { change(smpl, |sampler| sampler.accept(token)) }.unwrap_or(Ok(())))
}

pub unsafe fn apply_to_array(sampler: &mut dyn Sampler, array: &mut llama_token_data_array) -> Result<()> {
    // SAFETY: the caller's contract.
    let mut candidates = unsafe { from_array(array) }?;
    let outcome = sampler.apply(&mut candidates);
    let left = to_array(candidates);
    // The caller's own pointer moves on: one from the slice would reach only what is left, and an empty slice has a
    // made-up address.
    let data = if array.size == 0 { array.data } else { array.data.with_addr(left.data.addr()) };
    *array = llama_token_data_array { data, ..left };
    outcome
}

unsafe extern "C-unwind" fn apply(smpl: *mut llama_sampler, cur_p: *mut llama_token_data_array) {
    // SAFETY: the caller's contract.
    guard((), || unsafe {
        change(smpl, |sampler| apply_to_array(sampler, borrow_mut(cur_p, "the candidate array")?))
            .unwrap_or(Ok(()))
    })
}

unsafe extern "C-unwind" fn reset(smpl: *mut llama_sampler) {
    // SAFETY: the caller's contract.
    unsafe { change(smpl, |sampler| sampler.reset()) };
}

unsafe extern "C-unwind" fn clone(smpl: *const llama_sampler) -> *mut llama_sampler {
    guard(ptr::null_mut(), || {
        // SAFETY: the caller's contract.
        Ok(unsafe { get(smpl) }.map_or(ptr::null_mut(), |sampler| wrap(sampler.duplicate())))
    })
}

unsafe extern "C-unwind" fn free(smpl: *mut llama_sampler) {
    // SAFETY: `wrap` handed the state over, and by the caller's contract it is not used again.
    unsafe { release(state_of::<BuiltinSampler>(smpl, &FUNCTIONS).unwrap_or(ptr::null_mut())) }
}
