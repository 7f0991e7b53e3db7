//! Keys with their values as a file stores them. [`Metadata`] forgets each number's width, which llama.cpp insists on.

use std::sync::Arc;

use indexmap::IndexMap;

use super::fields::Fields;
use super::{MAGIC, MAX_KEYS};
use crate::error::{Result, try_resize};
use crate::os::grow::try_collect;
use crate::source::store::Store;
use crate::source::{Array, Metadata, Value};

/// Numbered as `gguf_type`.
#[derive(Clone, Copy)]
enum Kind {
    U8 = 0,
    U16 = 2,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    Text = 8,
    Array = 9,
    U64 = 10,
    I64 = 11,
}

pub(super) const PURPOSE: &str = "metadata";

/// An array's kind, its elements' kind, and its length.
const ARRAY_HEAD: usize = 16;

/// Each value starts with its kind. A clone shares them.
#[derive(Clone, Default)]
pub struct Keys(IndexMap<String, Arc<Vec<u8>>>);

impl Keys {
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
        let before_count = MAGIC.len() + size_of::<u32>() + size_of::<u64>();
        let (mut fields, mut keys) = (Fields::new(store, start + before_count as u64), Self::default());
        for _ in 0..fields.count(MAX_KEYS, "keys")? {
            let (key, from, mut bytes) = (fields.name()?, fields.position(), Vec::new());
            fields.value(&key)?;
            try_resize(&mut bytes, (fields.position() - from) as usize, 0, PURPOSE)?;
            store.read_exact_at(from, &mut bytes)?;
            keys.0.insert(key, Arc::new(bytes));
        }
        Ok(keys)
    }

    /// Adds a key, or replaces its value.
    pub fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        let bytes = match value {
            Value::Int(int) => {
                let (kind, width) = int_kind(key, *int);
                stored(kind, int.to_le_bytes().into_iter().take(width))
            }
            Value::Float(float) => stored(Kind::F32, (*float as f32).to_le_bytes()),
            Value::Bool(flag) => stored(Kind::Bool, [u8::from(*flag)]),
            Value::Text(text) => stored(Kind::Text, with_len(text)),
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
        let bytes = self.0.get(key)?.strip_prefix(&(Kind::U32 as u32).to_le_bytes())?;
        Some(u32::from_le_bytes(bytes.try_into().ok()?))
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_slice()))
    }
}

/// The kind and its width.
fn int_kind(key: &str, int: i128) -> (Kind, usize) {
    let is_signed = int < 0 || matches!(key, "split.tensors.count" | "general.sampling.top_k");
    match key {
        "split.no" | "split.count" if u16::try_from(int).is_ok() => (Kind::U16, 2),
        _ if is_signed && i32::try_from(int).is_ok() => (Kind::I32, 4),
        _ if is_signed => (Kind::I64, 8),
        _ if u32::try_from(int).is_ok() => (Kind::U32, 4),
        _ => (Kind::U64, 8),
    }
}

pub(super) fn with_len(text: &[u8]) -> impl Iterator<Item = u8> {
    (text.len() as u64).to_le_bytes().into_iter().chain(text.iter().copied())
}

fn stored(kind: Kind, bytes: impl IntoIterator<Item = u8>) -> Result<Vec<u8>> {
    try_collect((kind as u32).to_le_bytes().into_iter().chain(bytes), PURPOSE)
}

fn stored_array(array: &Array) -> Result<Vec<u8>> {
    fn of(kind: Kind, len: usize, bytes: impl Iterator<Item = u8>) -> Result<Vec<u8>> {
        stored(
            Kind::Array,
            (kind as u32).to_le_bytes().into_iter().chain((len as u64).to_le_bytes()).chain(bytes),
        )
    }
    match array {
        Array::Bytes(bytes) => of(Kind::U8, bytes.len(), bytes.iter().copied()),
        Array::Ints(ints) if ints.iter().all(|&int| i32::try_from(int).is_ok()) => {
            of(Kind::I32, ints.len(), ints.iter().flat_map(|&int| (int as i32).to_le_bytes()))
        }
        Array::Ints(ints) => of(Kind::I64, ints.len(), ints.iter().flat_map(|int| int.to_le_bytes())),
        Array::Floats(floats) => {
            of(Kind::F32, floats.len(), floats.iter().flat_map(|float| float.to_le_bytes()))
        }
        Array::Bools(flags) => of(Kind::Bool, flags.len(), flags.iter().map(|&flag| flag.into())),
        Array::Texts(texts) => of(Kind::Text, texts.len(), texts.iter().flat_map(with_len)),
    }
}
