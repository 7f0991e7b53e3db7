//! Keys with their values as a file stores them. [`Metadata`] forgets each number's width, which llama.cpp insists on.

use std::sync::Arc;

use indexmap::IndexMap;
use llama_rs_gguf::{StoredValue, ValueType};

use super::read_header;
use crate::error::Result;
use crate::os::grow::try_collect;
use crate::source::store::Store;
use crate::source::{Array, Metadata, Value};

pub(super) const PURPOSE: &str = "metadata";

/// An array's type, its elements' type, and its length.
const ARRAY_HEAD: usize = 16;

/// Each value starts with its type. A clone shares them.
#[derive(Clone, Default)]
pub struct StoredKeys(IndexMap<String, Arc<Vec<u8>>>);

impl StoredKeys {
    /// Gives each value the width that upstream's converter would.
    pub fn of(metadata: &Metadata) -> Result<Self> {
        let mut keys = Self::default();
        metadata.iter().try_for_each(|(key, value)| keys.set(key, value)).map(|()| keys)
    }

    /// The keys of a GGUF header that is in memory.
    pub fn parse(header: &[u8]) -> Result<Self> {
        Self::read(&Store::copy_of(header)?, 0)
    }

    /// The keys of the GGUF that begins `start` bytes into the store.
    pub(in crate::source) fn read(store: &Store, start: u64) -> Result<Self> {
        let mut keys = Self::default();
        read_header(store, start, &mut |key, StoredValue { is_array, element_type, len, bytes }| {
            let bytes = bytes.into_iter();
            let value =
                if is_array { array_of(element_type, len, bytes) } else { stored(element_type, bytes) };
            keys.0.insert(key, Arc::new(value?));
            Ok(())
        })?;
        Ok(keys)
    }

    /// Adds a key, or replaces its value.
    pub fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        let bytes = match value {
            Value::Int(int) => {
                let (ty, width) = int_type(key, *int);
                stored(ty, int.to_le_bytes().into_iter().take(width))
            }
            Value::Float(float) => stored(ValueType::F32, (*float as f32).to_le_bytes()),
            Value::Bool(flag) => stored(ValueType::Bool, [u8::from(*flag)]),
            Value::Text(text) => stored(ValueType::Text, with_len(text)),
            Value::Array(array) => stored_array(array),
        };
        self.0.insert(key.to_owned(), Arc::new(bytes?));
        Ok(())
    }

    pub fn remove(&mut self, key: &str) {
        self.0.shift_remove(key);
    }

    /// Keeps those elements of an array of numbers that are marked. It must have as many as there are marks.
    pub fn keep_elements(&mut self, key: &str, marks: &[bool]) {
        let Some(bytes) = self.0.get_mut(key).map(Arc::make_mut) else { return };
        let elements = bytes.split_off(ARRAY_HEAD);
        let kept = elements.chunks(elements.len() / marks.len()).zip(marks).filter(|(_, mark)| **mark);
        bytes[ARRAY_HEAD - 8..].copy_from_slice(&(kept.clone().count() as u64).to_le_bytes());
        bytes.extend(kept.flat_map(|(element, _)| element));
    }

    /// The value of a key that is stored as a 32-bit unsigned integer.
    pub(super) fn u32(&self, key: &str) -> Option<u32> {
        let bytes = self.0.get(key)?.strip_prefix(&(ValueType::U32 as u32).to_le_bytes())?;
        Some(u32::from_le_bytes(bytes.try_into().ok()?))
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_slice()))
    }
}

/// The type and its width.
fn int_type(key: &str, int: i128) -> (ValueType, usize) {
    let is_signed = int < 0 || matches!(key, "split.tensors.count" | "general.sampling.top_k");
    match key {
        "split.no" | "split.count" if u16::try_from(int).is_ok() => (ValueType::U16, 2),
        _ if is_signed && i32::try_from(int).is_ok() => (ValueType::I32, 4),
        _ if is_signed => (ValueType::I64, 8),
        _ if u32::try_from(int).is_ok() => (ValueType::U32, 4),
        _ => (ValueType::U64, 8),
    }
}

pub(super) fn with_len(text: &[u8]) -> impl Iterator<Item = u8> {
    (text.len() as u64).to_le_bytes().into_iter().chain(text.iter().copied())
}

fn stored(ty: ValueType, bytes: impl IntoIterator<Item = u8>) -> Result<Vec<u8>> {
    try_collect((ty as u32).to_le_bytes().into_iter().chain(bytes), PURPOSE)
}

fn array_of(ty: ValueType, len: usize, bytes: impl Iterator<Item = u8>) -> Result<Vec<u8>> {
    stored(
        ValueType::Array,
        (ty as u32).to_le_bytes().into_iter().chain((len as u64).to_le_bytes()).chain(bytes),
    )
}

fn stored_array(array: &Array) -> Result<Vec<u8>> {
    match array {
        Array::Bytes(bytes) => array_of(ValueType::U8, bytes.len(), bytes.iter().copied()),
        Array::Ints(ints) if ints.iter().all(|&int| i32::try_from(int).is_ok()) => {
            array_of(ValueType::I32, ints.len(), ints.iter().flat_map(|&int| (int as i32).to_le_bytes()))
        }
        Array::Ints(ints) => {
            array_of(ValueType::I64, ints.len(), ints.iter().flat_map(|int| int.to_le_bytes()))
        }
        Array::Floats(floats) => {
            array_of(ValueType::F32, floats.len(), floats.iter().flat_map(|float| float.to_le_bytes()))
        }
        Array::Bools(flags) => array_of(ValueType::Bool, flags.len(), flags.iter().map(|&flag| flag.into())),
        Array::Texts(texts) => array_of(ValueType::Text, texts.len(), texts.iter().flat_map(with_len)),
    }
}
