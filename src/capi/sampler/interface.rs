//! The calls that work on any sampler. Each bears a NULL sampler.

use std::ffi::c_char;
use std::ptr;

use super::{
    LLAMA_DEFAULT_SEED, builtin, chain, llama_sampler, llama_sampler_context_t, llama_sampler_i,
    llama_token_data_array,
};
use crate::capi::guard::{call_host, guard};
use crate::capi::pointers::{hand_over, release};
use crate::capi::types::llama_token;
use crate::error::Result;

pub(super) const NO_FUNCTIONS: llama_sampler_i = llama_sampler_i {
    name: None,
    accept: None,
    apply: None,
    reset: None,
    clone: None,
    free: None,
    backend_init: None,
    backend_accept: None,
    backend_apply: None,
    backend_set_input: None,
    backend_reset: None,
    copy_state: None,
};

/// The functions of a sampler; a null one has none.
pub(super) unsafe fn functions<'a>(smpl: *const llama_sampler) -> &'a llama_sampler_i {
    // SAFETY: by the caller's contract both pointers are null or valid.
    unsafe { smpl.as_ref().and_then(|smpl| smpl.iface.as_ref()) }.unwrap_or(&NO_FUNCTIONS)
}

/// The body of an export that calls one of a sampler's functions, if it has that one.
fn call<F, T>(function: Option<F>, with_arguments: impl FnOnce(F) -> T) -> Option<T> {
    let function = function?;
    guard(None, || Ok(call_host(|| with_arguments(function))))
}

/// A sampler's `ctx`, if its functions are those of `kind`.
pub(super) unsafe fn state_of<T>(smpl: *const llama_sampler, kind: &llama_sampler_i) -> Option<*mut T> {
    // SAFETY: the caller's contract.
    unsafe { smpl.as_ref() }.filter(|smpl| ptr::eq(smpl.iface, kind)).map(|smpl| smpl.ctx.cast())
}

/// A new sampler that owns `state`. The `free` of `kind` must release a `T`.
pub(super) fn with_state<T>(kind: &'static llama_sampler_i, state: T) -> *mut llama_sampler {
    llama_sampler_init(ptr::from_ref(kind).cast_mut(), hand_over(state).cast())
}

/// Makes a sampler from a program's own functions and state. `iface` must outlive it.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init(
    iface: *mut llama_sampler_i,
    ctx: llama_sampler_context_t,
) -> *mut llama_sampler {
    hand_over(llama_sampler { iface, ctx })
}

/// A short name, which starts with `?` if the sampler's settings turn it off. Never NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_name(smpl: *const llama_sampler) -> *const c_char {
    // SAFETY: the caller's contract, and a sampler's functions take that sampler.
    let name = unsafe { call(functions(smpl).name, |name| name(smpl)) };
    name.filter(|name| !name.is_null()).unwrap_or(c"(null)".as_ptr())
}

/// Tells the sampler which token the text goes on with. A grammar that forbids it reports an error and stays as
/// it was.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_accept(smpl: *mut llama_sampler, token: llama_token) {
    // SAFETY: the caller's contract, and a sampler's functions take that sampler.
    unsafe { call(functions(smpl).accept, |accept| accept(smpl, token)) };
}

/// Lets the sampler narrow, reweight or choose among the candidates.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_apply(
    smpl: *mut llama_sampler,
    cur_p: *mut llama_token_data_array,
) {
    guard((), || {
        ensure!(!cur_p.is_null(), "the candidate array is NULL");
        // SAFETY: the caller's contract, and a sampler's functions take that sampler.
        unsafe { call(functions(smpl).apply, |apply| apply(smpl, cur_p)) };
        Ok(())
    })
}

/// Forgets every accepted token and restarts the random numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_reset(smpl: *mut llama_sampler) {
    // SAFETY: the caller's contract, and a sampler's functions take that sampler.
    unsafe { call(functions(smpl).reset, |reset| reset(smpl)) };
}

pub(super) unsafe fn clone_of(smpl: *const llama_sampler) -> Result<*mut llama_sampler> {
    // SAFETY: the caller's contract, and a sampler's functions take that sampler.
    let clone = unsafe {
        match (functions(smpl).clone, smpl.as_ref()) {
            (Some(clone), _) => call_host(|| clone(smpl)).unwrap_or(ptr::null_mut()),
            (None, Some(stateless)) if stateless.ctx.is_null() => {
                llama_sampler_init(stateless.iface, stateless.ctx)
            }
            (None, _) => {
                return Err(invalid!("a sampler that has a ctx but no clone function cannot be cloned"));
            }
        }
    };
    ensure!(!clone.is_null(), "a sampler's clone function failed");
    Ok(clone)
}

/// An independent sampler in the same state, or NULL if it cannot be cloned.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_clone(smpl: *const llama_sampler) -> *mut llama_sampler {
    // SAFETY: the caller's contract.
    guard(ptr::null_mut(), || if smpl.is_null() { Ok(ptr::null_mut()) } else { unsafe { clone_of(smpl) } })
}

/// Puts `dst` in the state of `src`. Unless both are of one kind, it reports an error and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_copy(src: *const llama_sampler, dst: *mut llama_sampler) {
    if src.is_null() || dst.is_null() || ptr::eq(src, dst) {
        return;
    }
    // SAFETY: both are live and distinct, and of one kind once checked. The state of the clone moves to `dst`.
    guard((), || unsafe {
        check_same_kind(src, dst)?;
        if let Some(copy_state) = functions(dst).copy_state {
            call_host(|| copy_state(src, dst));
        } else {
            let clone = clone_of(src)?;
            call(functions(dst).free, |free| free(dst));
            (*dst).ctx = (*clone).ctx;
            release(clone);
        }
        Ok(())
    })
}

unsafe fn check_same_kind(src: *const llama_sampler, dst: *const llama_sampler) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe {
        let same = ptr::eq(functions(src), functions(dst)) && builtin::kind(src) == builtin::kind(dst);
        ensure!(same, "cannot copy between samplers of different kinds");
        if let (Some(src), Some(dst)) = (chain::get(src), chain::get(dst)) {
            ensure!(
                src.members().count() == dst.members().count(),
                "cannot copy between chains of different lengths"
            );
            src.members().zip(dst.members()).try_for_each(|(src, dst)| check_same_kind(src, dst))?;
        }
    }
    Ok(())
}

/// Frees a sampler, and a chain's members with it. Not for a sampler that a chain holds.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_free(smpl: *mut llama_sampler) {
    // SAFETY: by the caller's contract it came from `llama_sampler_init` and is not used again.
    guard((), || unsafe {
        chain::ensure_idle(smpl)?;
        call(functions(smpl).free, |free| free(smpl));
        release(smpl);
        Ok(())
    })
}

/// The seed that a dist or mirostat sampler is using, or the last such in a chain; else `LLAMA_DEFAULT_SEED`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_get_seed(smpl: *const llama_sampler) -> u32 {
    // SAFETY: the caller's contract, which covers a chain's members.
    let seed = unsafe {
        match chain::get(smpl) {
            Some(chain) => {
                let seeds = chain.members().map(|member| llama_sampler_get_seed(member));
                seeds.filter(|&seed| seed != LLAMA_DEFAULT_SEED).last()
            }
            None => builtin::get(smpl).and_then(|sampler| sampler.seed()),
        }
    };
    seed.unwrap_or(LLAMA_DEFAULT_SEED)
}
