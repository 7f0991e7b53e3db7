//! C pointers as Rust values. Each function needs a pointer that is null or keeps the contract of this module's
//! parent; `what` names the argument in the error for a null one.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::error::{Error, Result};

/// What a host gave together with a callback.
#[derive(Clone, Copy)]
pub struct UserData(*mut c_void);

// SAFETY: the library never looks behind the pointer. It only hands it back to the callback.
unsafe impl Send for UserData {}
// SAFETY: likewise.
unsafe impl Sync for UserData {}

impl UserData {
    pub const fn new(pointer: *mut c_void) -> Self {
        Self(pointer)
    }

    pub fn get(self) -> *mut c_void {
        self.0
    }
}

fn null(what: &str) -> Error {
    invalid!("{what} is NULL")
}

pub unsafe fn borrow<'a, T>(pointer: *const T, what: &str) -> Result<&'a T> {
    // SAFETY: the caller's contract.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(what))
}

pub unsafe fn borrow_mut<'a, T>(pointer: *mut T, what: &str) -> Result<&'a mut T> {
    // SAFETY: the caller's contract.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(what))
}

/// An empty array may be null.
pub unsafe fn slice<'a, T>(pointer: *const T, len: usize, what: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_array(pointer, len, what)?;
    // SAFETY: not null, and by the caller's contract it has `len` elements.
    Ok(unsafe { std::slice::from_raw_parts(pointer, len) })
}

/// An empty array may be null.
pub unsafe fn slice_mut<'a, T>(pointer: *mut T, len: usize, what: &str) -> Result<&'a mut [T]> {
    if len == 0 {
        return Ok(&mut []);
    }
    check_array(pointer, len, what)?;
    // SAFETY: not null, and by the caller's contract it has `len` elements that nothing else uses.
    Ok(unsafe { std::slice::from_raw_parts_mut(pointer, len) })
}

fn check_array<T>(pointer: *const T, len: usize, what: &str) -> Result<()> {
    ensure!(std::alloc::Layout::array::<T>(len).is_ok(), "{what} cannot have {len} elements");
    if pointer.is_null() { Err(null(what)) } else { Ok(()) }
}

/// The bytes of a C string, which need not be UTF-8.
pub unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a [u8]> {
    if pointer.is_null() {
        return Err(null(what));
    }
    // SAFETY: not null, and by the caller's contract it ends in a NUL.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

pub unsafe fn path<'a>(pointer: *const c_char, what: &str) -> Result<&'a Path> {
    // SAFETY: the caller's contract.
    unsafe { text(pointer, what) }.map(|bytes| Path::new(OsStr::from_bytes(bytes)))
}

/// A count that C passes as a signed integer.
pub fn count(value: i32, what: &str) -> Result<usize> {
    usize::try_from(value).map_err(|_| invalid!("{what} is negative ({value})"))
}

/// Hands an object to C, which gives it back to [`release`].
pub fn hand_over<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

/// Frees an object from [`hand_over`]. Null is ignored.
pub unsafe fn release<T>(pointer: *mut T) {
    if !pointer.is_null() {
        // SAFETY: by the caller's contract it came from `hand_over` and is not used again.
        drop(unsafe { Box::from_raw(pointer) });
    }
}

/// Copies as `snprintf` does: cut to fit, ended with a NUL. Returns the length of the whole text.
pub unsafe fn copy_text(text: &[u8], buffer: *mut c_char, size: usize) -> i32 {
    if !buffer.is_null() && size > 0 {
        let len = text.len().min(size - 1);
        // SAFETY: by the caller's contract the buffer has `size` bytes, and `len < size`.
        unsafe {
            buffer.cast::<u8>().copy_from(text.as_ptr(), len);
            buffer.add(len).write(0);
        }
    }
    i32::try_from(text.len()).unwrap_or(i32::MAX)
}

/// The text up to its first NUL, which is all that C can see of it.
pub fn c_string(text: &[u8]) -> CString {
    CString::new(text.split(|&byte| byte == 0).next().unwrap_or_default()).unwrap_or_default()
}
