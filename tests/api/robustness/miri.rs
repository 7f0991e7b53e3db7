//! The C library's functions that a decode needs and Miri lacks. Miri looks for them among the program's own symbols.

use std::ffi::{c_int, c_void};

/// Miri cancels no thread.
#[unsafe(no_mangle)]
extern "C-unwind" fn pthread_setcancelstate(_: c_int, _: *mut c_int) -> c_int {
    0
}

/// Refused, as by a kernel that takes no advice.
#[unsafe(no_mangle)]
extern "C" fn madvise(_: *mut c_void, _: usize, _: c_int) -> c_int {
    -1
}

/// The pages stay writable.
#[unsafe(no_mangle)]
extern "C" fn mprotect(_: *mut c_void, _: usize, _: c_int) -> c_int {
    0
}
