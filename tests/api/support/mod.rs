//! What the tests of every area share.

mod gguf;
mod tiny;

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use gguf::{Gguf, Tensor};
pub use tiny::{Random, Tiny};

pub fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}
