//! The metadata of a model or an adapter as the strings that C asks for.

use std::ffi::{CStr, CString, c_char};

use super::pointers::{c_string, copy_text, text};
use crate::error::Result;
use crate::source::{Array, Metadata, Value};

/// The only arrays that can be asked for. The others are mostly the tokenizer's, and too large to keep twice.
const KEPT_ARRAYS: &str = "tokenizer.tts_dict";

pub struct MetaText {
    /// In the order of the file.
    scalars: Vec<(CString, CString)>,
    arrays: Vec<(CString, Vec<CString>)>,
}

impl MetaText {
    pub fn new(metadata: &Metadata) -> Self {
        let (mut scalars, mut arrays) = (Vec::new(), Vec::new());
        for (name, value) in metadata.iter() {
            let key = c_string(name.as_bytes());
            let text = match value {
                Value::Int(int) => c_string(int.to_string().as_bytes()),
                // As C's "%f" has it.
                Value::Float(float) => c_string(format!("{float:.6}").to_lowercase().as_bytes()),
                Value::Bool(flag) => c_string(flag.to_string().as_bytes()),
                Value::Text(text) => c_string(text),
                Value::Array(Array::Texts(texts)) if name.starts_with(KEPT_ARRAYS) => {
                    arrays.push((key, texts.iter().map(c_string).collect()));
                    continue;
                }
                Value::Array(_) => continue,
            };
            scalars.push((key, text));
        }
        Self { scalars, arrays }
    }

    pub fn count(&self) -> i32 {
        self.scalars.len() as i32
    }

    pub fn get(&self, key: &[u8]) -> Option<&CStr> {
        lookup(&self.scalars, key).map(CString::as_c_str)
    }

    /// [`Self::get`] for a key that C gives.
    pub unsafe fn value(&self, key: *const c_char) -> Result<Option<&CStr>> {
        // SAFETY: the caller's contract.
        unsafe { text(key, "key") }.map(|key| self.get(key))
    }

    pub unsafe fn array(&self, key: *const c_char) -> Result<Option<&[CString]>> {
        // SAFETY: the caller's contract.
        unsafe { text(key, "key") }.map(|key| lookup(&self.arrays, key).map(Vec::as_slice))
    }

    pub fn key_at(&self, index: i32) -> Option<&CStr> {
        Some(&self.scalars.get(usize::try_from(index).ok()?)?.0)
    }

    pub fn value_at(&self, index: i32) -> Option<&CStr> {
        Some(&self.scalars.get(usize::try_from(index).ok()?)?.1)
    }
}

fn lookup<'a, T>(pairs: &'a [(CString, T)], key: &[u8]) -> Option<&'a T> {
    pairs.iter().find(|(known, _)| known.to_bytes() == key).map(|(_, value)| value)
}

/// The body of an export that copies a string: its whole length, or -1 and an empty buffer if there is none.
pub unsafe fn answer<'a>(
    buffer: *mut c_char,
    size: usize,
    find: impl FnOnce() -> Result<Option<&'a CStr>>,
) -> i32 {
    let found = super::guard::guard(None, find);
    // SAFETY: the caller's contract.
    let len = unsafe { copy_text(found.unwrap_or_default().to_bytes(), buffer, size) };
    if found.is_some() { len } else { -1 }
}
