//! The program and the shared libraries that this process has loaded.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;

/// Shows `visit` each of them, the program first. None is unloaded meanwhile, and `visit` must not load or open any.
#[cfg(target_os = "linux")]
pub fn each<F: FnMut(&libc::dl_phdr_info)>(mut visit: F) {
    unsafe extern "C" fn step<F: FnMut(&libc::dl_phdr_info)>(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes its record, and the pointer that it was given below.
        unsafe { (*visit.cast::<F>())(&*info) };
        0
    }
    // SAFETY: `visit` outlives the call, and has the type that `step` takes it for.
    unsafe { libc::dl_iterate_phdr(Some(step::<F>), (&raw mut visit).cast()) };
}

/// The path by which the loader knows it. The program's is empty.
#[cfg(target_os = "linux")]
pub fn name(info: &libc::dl_phdr_info) -> CString {
    // SAFETY: a name that is there is a C string, which lives as long as the record.
    NonNull::new(info.dlpi_name.cast_mut())
        .map_or(c"", |name| unsafe { CStr::from_ptr(name.as_ptr()) })
        .into()
}

/// The path of the program or library that holds an address.
pub fn file_of(address: usize) -> Option<CString> {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: on success the loader has filled the record, and its name is a C string.
    unsafe {
        let is_known = libc::dladdr(std::ptr::without_provenance(address), info.as_mut_ptr()) != 0;
        is_known.then(|| CStr::from_ptr(info.assume_init().dli_fname).into())
    }
}

/// A symbol that this library could link against.
pub fn global(name: &CStr) -> Option<NonNull<c_void>> {
    // Miri has no loader.
    if cfg!(miri) {
        return None;
    }
    // SAFETY: the name ends in a NUL.
    found(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// Keeps a library loaded.
pub struct Library(NonNull<c_void>);

impl Library {
    /// One that is there already, even if it was loaded out of `RTLD_DEFAULT`'s sight. Runs none of its code.
    pub fn find(name: &CStr) -> Option<Self> {
        // SAFETY: nothing is loaded.
        unsafe { Self::open(name, libc::RTLD_NOLOAD) }
    }

    /// # Safety
    ///
    /// Unless `flags` forbid loading, the library's constructors run.
    pub unsafe fn open(name: &CStr, flags: c_int) -> Option<Self> {
        let name = if name.is_empty() { std::ptr::null() } else { name.as_ptr() };
        // SAFETY: the name ends in a NUL, or is NULL for the program.
        found(unsafe { libc::dlopen(name, libc::RTLD_LAZY | flags) }).map(Self)
    }

    /// A symbol of the library or of one that it needs. For the program, any global one.
    pub fn address(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open, and the name ends in a NUL.
        found(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }

    /// # Safety
    ///
    /// `F` must be the function's own pointer type, and is good only as long as `self`.
    pub unsafe fn function<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: by the caller's contract `F` is a function pointer.
        self.address(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and ours to close.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

/// Takes back the loader's note of a failure, which the host would mistake for one of its own.
fn found(address: *mut c_void) -> Option<NonNull<c_void>> {
    if address.is_null() {
        // SAFETY: it has no preconditions.
        unsafe { libc::dlerror() };
    }
    NonNull::new(address)
}
