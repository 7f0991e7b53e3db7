//! Errors as values, running out of memory included.

pub use llama_rs_error::{Error, ErrorKind, Result, Within};

use crate::os::grow::Grow;

/// [`Grow::try_resize`] as a function.
pub fn try_resize<T: Clone>(vec: &mut Vec<T>, len: usize, fill: T, purpose: &str) -> Result<()> {
    vec.try_resize(len, fill, purpose)
}
