//! Errors as values, running out of memory included.

pub use llama_rs_error::{Error, ErrorKind, Result, Within};

use crate::os::memory;

/// `Vec::resize` for lengths that come from a caller or a file, where failure must not abort.
pub fn try_resize<T: Clone>(vec: &mut Vec<T>, len: usize, fill: T, purpose: &str) -> Result<()> {
    let _claim = memory::claim(len.saturating_sub(vec.len()).saturating_mul(size_of::<T>()), purpose)?;
    vec.try_reserve_exact(len.saturating_sub(vec.len()))
        .map_err(|_| Error::out_of_memory(len.saturating_mul(size_of::<T>()), purpose))?;
    vec.resize(len, fill);
    Ok(())
}
