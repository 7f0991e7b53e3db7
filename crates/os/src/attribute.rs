//! The extended attributes of an open file. Not every file system has them, so a failure is no error.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::AsRawFd;

/// Linux's limit on a value, and on a list of names.
const MAX_BYTES: usize = 64 << 10;

pub fn get(file: &File, name: &CStr) -> Option<Vec<u8>> {
    // SAFETY: the descriptor is open, the name ends in a NUL, and `read` gives a buffer of that size.
    read(|buffer, size| unsafe { libc::fgetxattr(file.as_raw_fd(), name.as_ptr(), buffer.cast(), size) })
}

pub fn set(file: &File, name: &CStr, value: &[u8]) {
    // SAFETY: the descriptor is open, the name ends in a NUL, and the value has this length.
    unsafe { libc::fsetxattr(file.as_raw_fd(), name.as_ptr(), value.as_ptr().cast(), value.len(), 0) };
}

/// Gives a file all those of another that it may have, access control lists among them.
pub fn copy(from: &File, to: &File) {
    // SAFETY: the descriptor is open, and `read` gives a buffer of that size.
    let names = read(|buffer, size| unsafe { libc::flistxattr(from.as_raw_fd(), buffer.cast(), size) });
    let names = names.iter().flat_map(|names| names.split_inclusive(|&byte| byte == 0));
    for name in names.filter_map(|name| CStr::from_bytes_with_nul(name).ok()) {
        get(from, name).inspect(|value| set(to, name, value));
    }
}

fn read(call: impl FnOnce(*mut u8, usize) -> isize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; MAX_BYTES];
    let len = usize::try_from(call(bytes.as_mut_ptr(), bytes.len())).ok()?;
    bytes.truncate(len);
    Some(bytes)
}
