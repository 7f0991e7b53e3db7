//! The log callback, which hears why a call failed.

use std::ffi::{c_char, c_int, c_void};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use super::{c_string, put};
use crate::error::Result;

type ggml_log_callback = Option<unsafe extern "C" fn(level: c_int, text: *const c_char, data: *mut c_void)>;

const GGML_LOG_LEVEL_ERROR: c_int = 4;

/// The callback and the address of its data.
static SINK: Mutex<(ggml_log_callback, usize)> = Mutex::new((None, 0));

fn sink() -> (ggml_log_callback, *mut c_void) {
    let (callback, data) = *SINK.lock().unwrap_or_else(PoisonError::into_inner);
    (callback.or(Some(write_to_stderr)), ptr::with_exposed_provenance_mut(data))
}

unsafe extern "C" fn write_to_stderr(_level: c_int, text: *const c_char, _data: *mut c_void) {
    // SAFETY: the caller's contract.
    let text = unsafe { super::pointers::text(text, "text") }.unwrap_or_default();
    // A closed standard error is no reason to fail the host's call.
    let _ = std::io::stderr().write_all(text);
}

/// Runs the body of an export. If it fails, the cause is logged and `failure` is returned.
pub fn guard<T>(failure: T, body: impl FnOnce() -> Result<T>) -> T {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(invalid!("internal error")));
    outcome.unwrap_or_else(|error| {
        let line = c_string(format!("libggml-rs: {error}\n").as_bytes());
        if let (Some(callback), data) = sink() {
            // SAFETY: whoever set the callback promised that it takes this data.
            unsafe { callback(GGML_LOG_LEVEL_ERROR, line.as_ptr(), data) };
        }
        failure
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_log_set(log_callback: ggml_log_callback, user_data: *mut c_void) {
    *SINK.lock().unwrap_or_else(PoisonError::into_inner) = (log_callback, user_data.expose_provenance());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_log_get(log_callback: *mut ggml_log_callback, user_data: *mut *mut c_void) {
    let (callback, data) = sink();
    // SAFETY: the caller's contract.
    unsafe {
        put(log_callback, callback);
        put(user_data, data);
    }
}
