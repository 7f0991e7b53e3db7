//! Standard error without the standard library's lock, which a forked child may find taken.

use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;

/// A closed standard error is no reason to fail the host's call.
pub fn write(bytes: &[u8]) {
    // SAFETY: the descriptor is only written to, and never closed here.
    let _ = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) }).write_all(bytes);
}
