//! The two ways across the C boundary: [`guard`] runs an export, and [`call_host`] a callback.
//!
//! An error, and as a last resort a panic, becomes the export's failure value. If a callback throws or its thread
//! ends, the export first finishes as after a cancellation, and that unwinding then goes on from its caller.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::pointers::c_string;
use super::unwind::{self, Unwinding};
use crate::error::{Error, Result};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C-unwind" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// What a thread has from entering the library until it leaves it, also for a callback.
#[derive(Clone, Copy)]
struct Visit {
    hosts_cancel_state: c_int,
    unwinding: Option<Unwinding>,
}

thread_local! {
    static VISIT: Cell<Option<Visit>> = const { Cell::new(None) };
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// A cancellation would unwind from the next read or write, so it waits for the host's own code.
fn enter(unwinding: Option<Unwinding>) {
    let mut hosts_cancel_state = 0;
    // SAFETY: the state is valid, and so is the place for the previous one.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut hosts_cancel_state) };
    VISIT.set(Some(Visit { hosts_cancel_state, unwinding }));
}

fn leave() -> Option<Unwinding> {
    let Visit { hosts_cancel_state, unwinding } = VISIT.take()?;
    // SAFETY: the state is one that the thread has had.
    unsafe { pthread_setcancelstate(hosts_cancel_state, &mut 0) };
    unwinding
}

/// Runs the body of an export. If it fails, the cause is reported and `failure` is returned.
pub fn guard<T>(failure: T, body: impl FnOnce() -> Result<T>) -> T {
    let is_outermost = VISIT.get().is_none();
    if is_outermost {
        enter(None);
    }
    let body = || {
        crate::os::release::check();
        body()
    };
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(internal_error(&*panic)));
    let value = result.inspect_err(|error| report(&error.to_string()));
    if is_outermost && let Some(unwinding) = leave() {
        // SAFETY: the export is all that lies between here and the host.
        unsafe { unwinding.resume() };
    }
    value.unwrap_or(failure)
}

/// Only [`guard`]'s check, for an export that cannot fail but returns a struct whose size differs between releases.
pub fn check_release() {
    guard((), || Ok(()));
}

/// For the exports in which llama.cpp catches a callback's exception, so that their callers expect none.
pub fn guard_catching<T>(failure: T, body: impl FnOnce() -> Result<T>) -> T {
    guard(failure, || {
        let result = body();
        let Some(visit @ Visit { unwinding: Some(unwinding), .. }) = VISIT.get() else { return result };
        if !unwinding.is_cxx_exception() {
            return result;
        }
        VISIT.set(Some(Visit { unwinding: None, ..visit }));
        // SAFETY: nothing else has it now.
        unsafe { unwinding.discard() };
        result.map_err(|_| invalid!("a callback threw an exception"))
    })
}

/// Calls a function of the host. `None` if it unwound, or an earlier one did: the export should then wind up.
pub fn call_host<T>(callback: impl FnOnce() -> T) -> Option<T> {
    if VISIT.get().is_none() {
        // A worker that logs, or an export that cannot fail.
        return guard_catching(None, || Ok(call_from_export(callback)));
    }
    call_from_export(callback)
}

fn call_from_export<T>(callback: impl FnOnce() -> T) -> Option<T> {
    if is_unwinding() {
        return None;
    }
    leave();
    let outcome = unwind::catch(callback);
    enter(outcome.as_ref().err().copied());
    outcome.ok()
}

/// Whether a callback of the running export has unwound.
pub fn is_unwinding() -> bool {
    VISIT.get().is_some_and(|visit| visit.unwinding.is_some())
}

/// Sends a cause to the log and keeps it for `llama_rs_last_error`.
pub fn report(cause: &str) {
    log_error!("libllama-rs: {cause}");
    // Fails only while the thread exits, when nobody can ask any more.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(cause.as_bytes())));
}

fn internal_error(panic: &(dyn std::any::Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    invalid!("internal error: {}", text.or(panic.downcast_ref().copied()).unwrap_or("unknown cause"))
}

/// The cause of the latest failed call on this thread, or an empty string. Never NULL.
/// The text is valid until the next call fails on this thread.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_rs_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
