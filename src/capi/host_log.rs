//! The logger of upstream's tools, if the host is one of them.

use std::ffi::c_void;
use std::sync::Mutex;

use super::host_ggml::find;

/// Waits until the logger has printed all that it was given.
///
/// The tools print even their results through a thread that they never wait for, and count on shutdown taking long
/// enough. Ours is too quick for that on a busy machine.
pub fn flush() {
    type Logger = unsafe extern "C" fn() -> *mut c_void;
    type Flush = unsafe extern "C" fn(logger: *mut c_void);
    // A flush restarts the logger's thread, which two callers cannot do at once.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

    // SAFETY: these are `common_log_main()` and `common_log_flush(common_log *)`, as their mangled names say.
    unsafe {
        let logger = find::<Logger>(c"_Z15common_log_mainv");
        if let (Ok(logger), Ok(flush)) = (logger, find::<Flush>(c"_Z16common_log_flushP10common_log")) {
            let _turn = ONE_AT_A_TIME.lock();
            flush(logger());
        }
    }
}
