//! The self-check, which is part of the library so that it tests the very file that programs load.

use std::ffi::{c_char, c_void};

use super::guard::{call_host, guard};
use super::pointers::c_string;
use crate::error::Result;
use crate::self_check;

/// Takes one line of a report, without its line break.
pub type llama_rs_print_callback =
    Option<unsafe extern "C-unwind" fn(line: *const c_char, user_data: *mut c_void)>;

/// Runs a check that reports to a C callback, and says whether it succeeded.
unsafe fn run(
    print: llama_rs_print_callback,
    user_data: *mut c_void,
    check: impl FnOnce(self_check::Print) -> Result<()>,
) -> bool {
    guard(false, || {
        let print = print.ok_or_else(|| invalid!("the callback for the report is NULL"))?;
        // SAFETY: the caller vouches for the callback and its data, and the text outlives the call.
        check(&mut |line| _ = call_host(|| unsafe { print(c_string(line.as_bytes()).as_ptr(), user_data) }))?;
        Ok(true)
    })
}

/// Tests every set of kernels that this CPU offers against the portable one, and prints a line for each.
/// Returns whether all of them passed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_rs_test_kernels(
    print: llama_rs_print_callback,
    user_data: *mut c_void,
) -> bool {
    // SAFETY: the caller's contract.
    unsafe { run(print, user_data, self_check::test_kernels) }
}

/// Measures memory bandwidth and the kernels in use, which takes some seconds and about 150 MB, and prints a report.
/// With `n_threads` below 1 it uses every CPU. Returns false on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_rs_measure_speed(
    n_threads: i32,
    print: llama_rs_print_callback,
    user_data: *mut c_void,
) -> bool {
    let threads = if n_threads < 1 { usize::MAX } else { n_threads as usize };
    // SAFETY: the caller's contract.
    unsafe { run(print, user_data, |print| self_check::measure_speed(threads, print)) }
}
