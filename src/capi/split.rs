//! The file names of a model's shards.

use std::ffi::c_char;

use super::guard::guard;
use super::pointers::{copy_text, text};
use crate::source::shards::suffix;

/// Writes the path of a shard, such as `PREFIX-00002-of-00004.gguf`. `split_no` counts from 0.
/// Returns its length, or 0 if it does not fit.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_split_path(
    split_path: *mut c_char,
    maxlen: usize,
    path_prefix: *const c_char,
    split_no: i32,
    split_count: i32,
) -> i32 {
    guard(0, || {
        // SAFETY: the caller's contract.
        let prefix = unsafe { text(path_prefix, "path_prefix") }?;
        let path = [prefix, suffix(split_no.into(), split_count.into()).as_bytes()].concat();
        // SAFETY: the caller's contract.
        let len = unsafe { copy_text(&path, split_path, maxlen) };
        Ok(if path.len() < maxlen { len } else { 0 })
    })
}

/// Writes what comes before the numbers in the path of a shard, cut to fit. Returns its whole length, or 0 if the
/// path is not that of this shard.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_split_prefix(
    split_prefix: *mut c_char,
    maxlen: usize,
    split_path: *const c_char,
    split_no: i32,
    split_count: i32,
) -> i32 {
    guard(0, || {
        // SAFETY: the caller's contract.
        let path = unsafe { text(split_path, "split_path") }?.to_vec();
        Ok(match path.strip_suffix(suffix(split_no.into(), split_count.into()).as_bytes()) {
            None | Some([]) => 0,
            // SAFETY: the caller's contract.
            Some(prefix) => unsafe { copy_text(prefix, split_prefix, maxlen) },
        })
    })
}
