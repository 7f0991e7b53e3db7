//! A library in this process, and the few calls that the checks make to it.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use llama_rs_shared_object::Object;

use crate::Result;
use crate::returned::returned_bytes;

/// An element of what `llama_rs_bridged_fields` returns. NULL names end the list.
#[repr(C)]
struct RawField {
    function: *const c_char,
    name: *const c_char,
    offset: usize,
    size: usize,
    is_settled: bool,
}

/// A field of the struct that a `*_default_params` function returns, in the header that a library was built for.
pub struct Field {
    pub function: String,
    pub name: String,
    pub bytes: Range<usize>,
    /// Whether the library is sure of the release's default.
    pub is_settled: bool,
}

/// Never unloaded.
pub struct Loaded(*mut c_void);

/// The pointer must lead to a C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's contract.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

impl Loaded {
    /// What it needs is looked for in `folder` first, since neither a backup nor a program's RPATH leads there.
    pub fn open(path: &Path, folder: &Path) -> Result<Self> {
        Self::open_within(path, folder, &mut Vec::new())
    }

    fn open_within(path: &Path, folder: &Path, seen: &mut Vec<String>) -> Result<Self> {
        for name in Object::read(path)?.needed {
            if !seen.contains(&name) && name.starts_with("libggml") {
                seen.push(name.clone());
                // If it is not there, the loader may yet find it, and says so below if it does not.
                let _ = Self::open_within(&folder.join(name), folder, seen);
            }
        }
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the name ends in a NUL, and the user asked for this library's code to be run.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        if handle.is_null() {
            // SAFETY: after a failure dlerror gives a string.
            return Err(format!("cannot load {}: {}", path.display(), unsafe { text(libc::dlerror()) }));
        }
        Ok(Self(handle))
    }

    fn address(&self, name: &str) -> Option<*mut c_void> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open and the name ends in a NUL.
        Some(unsafe { libc::dlsym(self.0, name.as_ptr()) }).filter(|address| !address.is_null())
    }

    /// Calls one of the two functions that a bridged library has for this program.
    fn description(&self, name: &str) -> Option<*const c_void> {
        type Describe = extern "C" fn() -> *const c_void;
        // SAFETY: both take nothing and return a pointer to constant data.
        self.address(name).map(|address| unsafe { std::mem::transmute::<*mut c_void, Describe>(address)() })
    }

    /// Empty for the default build.
    pub fn fields(&self) -> Vec<Field> {
        let Some(first) = self.description("llama_rs_bridged_fields") else { return Vec::new() };
        // SAFETY: the list is read no further than its end, and the names before that are C strings.
        unsafe {
            let all = (0..).map(|index| &*first.cast::<RawField>().add(index));
            let field = |raw: &RawField| Field {
                function: text(raw.function),
                name: text(raw.name),
                bytes: raw.offset..raw.offset + raw.size,
                is_settled: raw.is_settled,
            };
            all.take_while(|raw| !raw.name.is_null()).map(field).collect()
        }
    }

    /// The symbols that are exported only so that programs start.
    pub fn unsupported(&self) -> Vec<String> {
        // SAFETY: it returns a C string.
        let list = self.description("llama_rs_bridged_unsupported").map(|list| unsafe { text(list.cast()) });
        list.unwrap_or_default().split_whitespace().map(str::to_owned).collect()
    }

    /// The bytes of the struct that a `*_default_params` function returns.
    pub fn defaults(&self, function: &str) -> Option<Vec<Option<u8>>> {
        // SAFETY: by its name the function takes nothing and returns a struct.
        Some(unsafe { returned_bytes(NonNull::new(self.address(function)?)?) })
    }
}
