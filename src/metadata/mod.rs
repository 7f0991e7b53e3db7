//! A model's key-value pairs, read leniently: any integer width serves if the value fits.

mod json;

use std::collections::HashMap;

pub use json::ensure_room_for_json;

use crate::error::Result;
use crate::os::grow::Grow;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Int(i128),
    Float(f64),
    Bool(bool),
    /// Usually UTF-8, but files do not promise it.
    Text(Vec<u8>),
    Array(Array),
}

impl Value {
    pub fn size(size: usize) -> Self {
        Self::Int(size as i128)
    }

    pub fn texts(texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::Array(Array::Texts(texts.into_iter().collect()))
    }

    pub fn flags(flags: Vec<bool>) -> Self {
        Self::Array(Array::Bools(flags))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Array {
    /// Elements of one byte each, which is how files store blobs.
    Bytes(Vec<u8>),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Bools(Vec<bool>),
    Texts(Strings),
}

/// Many strings in one allocation, since a vocabulary has hundreds of thousands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    pub fn push(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.ends.push(self.bytes.len());
    }

    /// For strings whose number and length a file decides.
    pub fn try_push(&mut self, text: &[u8]) -> Result<()> {
        self.bytes.make_room(text.len(), "metadata")?;
        self.ends.make_room(1, "metadata").map(|()| self.push(text))
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let end = *self.ends.get(index)?;
        Some(&self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..end])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index).unwrap_or_default())
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Strings {
    fn from_iter<I: IntoIterator<Item = T>>(texts: I) -> Self {
        let mut strings = Self::default();
        texts.into_iter().for_each(|text| strings.push(text.as_ref()));
        strings
    }
}

/// Pairs in the order of the file.
#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pairs: Vec<(String, Value)>,
    index: HashMap<String, usize>,
}

impl Metadata {
    /// Adds a pair, or replaces the value of a key that exists.
    pub fn set(&mut self, key: &str, value: Value) {
        match self.index.get(key) {
            Some(&at) => self.pairs[at].1 = value,
            None => {
                self.index.insert(key.to_owned(), self.pairs.len());
                self.pairs.push((key.to_owned(), value));
            }
        }
    }

    pub fn value(&self, key: &str) -> Option<&Value> {
        self.index.get(key).map(|&at| &self.pairs[at].1)
    }

    /// `None` if the key is absent; an error if its value is not a `T`.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let convert =
            |value| T::from_value(value).ok_or_else(|| invalid!("key '{key}' is not {}", T::EXPECTED));
        self.value(key).map(convert).transpose()
    }

    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| invalid!("key '{key}' is missing"))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.pairs.iter().map(|(key, value)| (key.as_str(), value))
    }
}

pub trait FromValue<'a>: Sized {
    /// Completes "key 'x' is not ...".
    const EXPECTED: &'static str;

    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! from_value {
    ($target:ty, $expected:literal, $($pattern:pat => $result:expr),+) => {
        impl<'a> FromValue<'a> for $target {
            const EXPECTED: &'static str = $expected;

            fn from_value(value: &'a Value) -> Option<Self> {
                match value {
                    $($pattern => $result,)+
                    _ => None,
                }
            }
        }
    };
}

from_value!(i32, "a 32-bit integer", Value::Int(int) => (*int).try_into().ok());
from_value!(i64, "a 64-bit integer", Value::Int(int) => (*int).try_into().ok());
from_value!(u32, "an unsigned 32-bit integer", Value::Int(int) => (*int).try_into().ok());
// Sizes stop at 31 bits, so that the product of two cannot overflow and each fits C's `int32_t`.
from_value!(usize, "a size below 2^31", Value::Int(int) => i32::try_from(*int).ok()?.try_into().ok());
from_value!(f32, "a number", Value::Float(float) => Some(*float as f32), Value::Int(int) => Some(*int as f32));
from_value!(bool, "a boolean", Value::Bool(flag) => Some(*flag), Value::Int(int @ 0..=1) => Some(*int == 1));
from_value!(&'a str, "UTF-8 text", Value::Text(text) => str::from_utf8(text).ok());
from_value!(&'a [u8], "text or bytes", Value::Text(bytes) | Value::Array(Array::Bytes(bytes)) => Some(bytes));
from_value!(&'a Strings, "an array of strings", Value::Array(Array::Texts(texts)) => Some(texts));
from_value!(
    Vec<i64>,
    "an array of integers",
    Value::Array(Array::Ints(ints)) => Some(ints.clone()),
    Value::Array(Array::Bytes(bytes)) => Some(bytes.iter().map(|&byte| byte.into()).collect())
);
from_value!(
    Vec<f32>,
    "an array of numbers",
    Value::Array(Array::Floats(floats)) => Some(floats.clone()),
    Value::Array(Array::Ints(ints)) => Some(ints.iter().map(|&int| int as f32).collect()),
    Value::Array(Array::Bytes(bytes)) => Some(bytes.iter().map(|&byte| byte.into()).collect())
);
