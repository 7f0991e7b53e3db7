//! Stops an unwinding that comes out of the host's code, and lets it go on later.
//!
//! A C++ exception, `pthread_exit` and a cancellation all unwind by the Itanium ABI. Rust can neither catch those nor
//! let them pass its `catch_unwind`, so the host is called from a frame with a personality routine of its own.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};

use super::host_ggml::find;

const SEARCH_PHASE: c_int = 1;
const HANDLER_FOUND: c_int = 6;
const INSTALL_CONTEXT: c_int = 7;

/// The start of an `_Unwind_Exception`: four bytes for the vendor, then four for the language.
#[repr(C)]
struct Exception {
    class: u64,
}

unsafe extern "C-unwind" {
    /// Returns only if nothing would catch the exception.
    fn _Unwind_Resume_or_Rethrow(exception: *mut Exception) -> c_int;
}

thread_local! {
    /// From the personality routine to [`catch`].
    static CAUGHT: Cell<*mut Exception> = const { Cell::new(null_mut()) };
}

/// An unwinding that has been stopped.
#[derive(Clone, Copy)]
pub struct Unwinding(NonNull<Exception>);

impl Unwinding {
    /// As opposed to the end of the thread, or another language's panic.
    pub fn is_cxx_exception(self) -> bool {
        // SAFETY: an exception lives until it is handled.
        unsafe { self.0.as_ref() }.class.to_be_bytes()[4..7] == *b"C++"
    }

    /// Unwinds from here, unless nothing would catch it. No frame that catches panics may lie in between.
    pub unsafe fn resume(self) {
        // SAFETY: the exception is this thread's and has not been handled.
        unsafe {
            _Unwind_Resume_or_Rethrow(self.0.as_ptr());
            self.discard();
        }
    }

    /// As an empty `catch (...)`, which also tells the C++ runtime that the exception is no longer in flight.
    pub unsafe fn discard(self) {
        // SAFETY: the signatures are the ABI's, and the exception is not used again.
        unsafe {
            if self.is_cxx_exception()
                && let Ok(begin) =
                    find::<unsafe extern "C" fn(*mut Exception) -> *mut c_void>(c"__cxa_begin_catch")
                && let Ok(end) = find::<unsafe extern "C" fn()>(c"__cxa_end_catch")
            {
                begin(self.0.as_ptr());
                end();
            }
        }
    }
}

/// Runs `call`, which must do no more than call the host.
pub fn catch<T, F: FnOnce() -> T>(call: F) -> Result<T, Unwinding> {
    unsafe extern "C-unwind" fn run<T, F: FnOnce() -> T>(job: *mut c_void) {
        // SAFETY: `catch` passes its own pair.
        let (call, result) = unsafe { &mut *job.cast::<(Option<F>, Option<T>)>() };
        *result = call.take().map(|call| call());
    }
    let mut job = (Some(call), None);
    // SAFETY: `run` takes a pair of this type.
    unsafe { landing_frame((&raw mut job).cast(), run::<T, F>) };
    job.1.ok_or_else(|| Unwinding(NonNull::new(CAUGHT.take()).expect("a call returns or unwinds")))
}

/// Claims every unwinding. It names no landing pad, so the frame goes on as if its call had returned.
#[allow(dead_code, reason = "only some CPUs have a frame that names it")]
extern "C" fn personality(
    _: c_int,
    actions: c_int,
    _: u64,
    exception: *mut Exception,
    _: *mut c_void,
) -> c_int {
    if actions & SEARCH_PHASE != 0 {
        return HANDLER_FOUND;
    }
    CAUGHT.set(exception);
    INSTALL_CONTEXT
}

/// Defines `landing_frame`, which calls `run(job)` under [`personality`], from one CPU's instructions.
macro_rules! landing_frame {
    ($($arch:literal: [$($line:literal),*], $jump:literal;)*) => {
        $(
            #[cfg(all(target_os = "linux", target_arch = $arch, not(miri)))]
            #[unsafe(naked)]
            unsafe extern "C" fn landing_frame(job: *mut c_void, run: unsafe extern "C-unwind" fn(*mut c_void)) {
                std::arch::naked_asm!(
                    ".cfi_startproc",
                    // A 32-bit offset, which only a local label can have in a shared library.
                    ".cfi_personality 0x1b, .Lllama_rs_personality",
                    $($line,)*
                    ".cfi_endproc",
                    ".Lllama_rs_personality:",
                    $jump,
                    sym personality,
                );
            }
        )*

        /// Elsewhere an unwinding ends the process.
        #[cfg(not(all(target_os = "linux", any($(target_arch = $arch),*), not(miri))))]
        unsafe extern "C" fn landing_frame(job: *mut c_void, run: unsafe extern "C-unwind" fn(*mut c_void)) {
            // SAFETY: the caller's contract.
            unsafe { run(job) }
        }
    };
}

landing_frame! {
    "x86_64": [
        "push rax", ".cfi_def_cfa_offset 16",
        "call rsi",
        "pop rax", ".cfi_def_cfa_offset 8",
        "ret"
    ], "jmp {}";
    "aarch64": [
        "str x30, [sp, #-16]!", ".cfi_def_cfa_offset 16", ".cfi_offset x30, -16",
        "blr x1",
        "ldr x30, [sp], #16", ".cfi_def_cfa_offset 0", ".cfi_restore x30",
        "ret"
    ], "b {}";
    "riscv64": [
        "addi sp, sp, -16", ".cfi_def_cfa_offset 16", "sd ra, 8(sp)", ".cfi_offset ra, -8",
        "jalr a1",
        "ld ra, 8(sp)", ".cfi_restore ra", "addi sp, sp, 16", ".cfi_def_cfa_offset 0",
        "ret"
    ], "tail {}";
}
