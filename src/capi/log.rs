//! Where log lines go.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;

use super::ggml::ggml_log_callback;
use super::guard::call_host;
use super::host_ggml;
use super::pointers::{UserData, c_string};
use crate::log::{self, Level};
use crate::os::global::Global;
use crate::os::stderr;

type LogCallback = unsafe extern "C-unwind" fn(i32, *const c_char, *mut c_void);

#[derive(Clone, Copy)]
struct HostLogger {
    callback: LogCallback,
    data: UserData,
}

static LOGGER: Global<HostLogger> =
    Global::new(HostLogger { callback: to_stderr, data: UserData::new(std::ptr::null_mut()) });

fn logger() -> HostLogger {
    LOGGER.with(|logger| *logger)
}

unsafe extern "C-unwind" fn to_stderr(_level: i32, text: *const c_char, _data: *mut c_void) {
    if !text.is_null() {
        // SAFETY: log callbacks are given C strings.
        stderr::write(unsafe { CStr::from_ptr(text) }.to_bytes());
    }
}

type DeferredLines = Vec<(Level, String)>;

thread_local! {
    /// Has no destructor, which would keep `dlclose` from unmapping the library.
    static DEFERRED: ManuallyDrop<RefCell<Option<DeferredLines>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

/// Runs short `work` that a callback must not interrupt, and only then sends the lines that it logged.
pub(super) fn defer_log<T>(work: impl FnOnce() -> T) -> T {
    struct Flush(Option<DeferredLines>);
    impl Drop for Flush {
        fn drop(&mut self) {
            let lines = DEFERRED.with(|lines| lines.replace(self.0.take()));
            lines.into_iter().flatten().for_each(|(level, text)| to_callback(level, &text));
        }
    }

    let _flush = Flush(DEFERRED.with(|lines| lines.replace(Some(Vec::new()))));
    work()
}

fn to_callback(level: Level, text: &str) {
    let defer = |lines: &mut DeferredLines| lines.push((level, text.to_owned()));
    if DEFERRED.with(|lines| lines.borrow_mut().as_mut().map(defer)).is_some() {
        return;
    }
    let (HostLogger { callback, data }, text) = (logger(), c_string(text.as_bytes()));
    // SAFETY: the host set this callback together with this data.
    call_host(|| unsafe { callback(level as i32, text.as_ptr(), data.get()) });
}

/// Sends log text, also that of the program's ggml, to a callback, which any thread may call.
/// NULL sends it to standard error again.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_log_set(log_callback: ggml_log_callback, user_data: *mut c_void) {
    // The host's ggml may outlive this library, so it never gets the address of our default.
    let custom = log_callback.filter(|&callback| !std::ptr::fn_addr_eq(callback, to_stderr as LogCallback));
    LOGGER.with(|logger| {
        *logger = HostLogger { callback: custom.unwrap_or(to_stderr), data: UserData::new(user_data) }
    });
    log::set_sink(custom.and(Some(to_callback)));
    // SAFETY: the caller's contract.
    unsafe { host_ggml::set_log_callback(custom, user_data) };
}

/// The current log callback, which is never NULL, and its data.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_log_get(
    log_callback: *mut ggml_log_callback,
    user_data: *mut *mut c_void,
) {
    let HostLogger { callback, data } = logger();
    // SAFETY: each pointer is null or a place for the answer.
    unsafe {
        if !log_callback.is_null() {
            log_callback.write(Some(callback));
        }
        if !user_data.is_null() {
            user_data.write(data.get());
        }
    }
}
