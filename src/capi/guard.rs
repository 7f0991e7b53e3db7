//! Turns errors, and as a last resort panics, into an export's failure value.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::pointers::c_string;
use crate::error::Result;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of an export. If it fails, the cause is reported and `failure` is returned.
pub fn guard<T>(failure: T, body: impl FnOnce() -> Result<T>) -> T {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => report(&error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("unknown cause");
            report(&format!("internal error: {text}"));
        }
    }
    failure
}

/// Sends a cause to the log and keeps it for `llama_rs_last_error`.
pub fn report(cause: &str) {
    log_error!("libllama-rs: {cause}");
    // Fails only while the thread exits, when nobody can ask any more.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(cause.as_bytes())));
}

/// The cause of the latest failed call on this thread, or an empty string. Never NULL.
/// The text is valid until the next call fails on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn llama_rs_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
