//! Noticing that the program was built for another release of llama.cpp than this library.
//!
//! Releases differ in structs that travel by value, and the loader compares only names. Returning one into a smaller
//! place would wreck the caller's stack, and such a call has no way to fail. So the process is ended first, as the
//! loader ends one that lacks a symbol.

mod compare;
mod evidence;
mod object;
mod returned;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::cpus::setting;

/// Returns only if nothing shows a mismatch. The first call looks, and later ones cost a load.
#[inline]
pub fn check() {
    // Set beforehand, since looking calls our own exports, and nobody may wait for it: not in a forked child either.
    static LOOKED: AtomicBool = AtomicBool::new(false);
    if !LOOKED.load(Relaxed) && !LOOKED.swap(true, Relaxed) {
        look();
    }
}

#[cold]
fn look() {
    if setting("LLAMA_RS_CHECK_RELEASE", |text| Ok(text == "0")) != Some(true)
        && let Some(message) = evidence::mismatch()
    {
        // Not to the host's log, which may never get to print it.
        super::stderr::write(format!("libllama-rs: {message}\n").as_bytes());
        // SAFETY: it has no preconditions. Unlike `exit`, it runs no handler that could call us again.
        unsafe { libc::_exit(127) }
    }
}
