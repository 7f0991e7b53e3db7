//! The value of a key.

use llama_rs_error::{Result, invalid, unsupported};
use llama_rs_os::grow::Grow;

use crate::fields::{HeaderFields, MAX_HEADER_BYTES};

const MAX_ARRAY_LEN: u64 = 1 << 24;

/// Numbered as `gguf_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    Bool,
    Text,
    Array,
    U64,
    I64,
    F64,
}

use ValueType::*;

impl ValueType {
    pub const ALL: [Self; 13] = [U8, I8, U16, I16, U32, I32, F32, Bool, Text, Array, U64, I64, F64];

    /// The bytes of one element. Texts and arrays have no fixed size.
    pub fn width(self) -> Option<usize> {
        match self {
            U8 | I8 | Bool => Some(1),
            U16 | I16 => Some(2),
            U32 | I32 | F32 => Some(4),
            U64 | I64 | F64 => Some(8),
            Text | Array => None,
        }
    }

    fn read(fields: &mut HeaderFields) -> Result<Self> {
        let id = fields.u32()?;
        let ty = Self::ALL.get(id as usize).copied();
        ty.ok_or_else(|| invalid!("the file is damaged: {id} is no type of value"))
    }
}

/// A value that is no array is held as one element.
pub struct StoredValue {
    pub is_array: bool,
    /// Never [`ValueType::Array`].
    pub element_type: ValueType,
    pub len: usize,
    /// The elements as the file has them: numbers in little-endian order, and each text after its length.
    pub bytes: Vec<u8>,
}

impl StoredValue {
    pub(crate) fn read(fields: &mut HeaderFields) -> Result<Self> {
        let (is_array, element_type, len) = match ValueType::read(fields)? {
            Array => (true, ValueType::read(fields)?, fields.count(MAX_ARRAY_LEN, "elements")?),
            ty => (false, ty, 1),
        };
        let mut bytes = Vec::new();
        match element_type.width() {
            Some(width) => fields.append_to(&mut bytes, len * width)?,
            None if element_type == Array => return Err(unsupported!("arrays of arrays are not supported")),
            None => {
                for _ in 0..len {
                    let text_len = fields.count(MAX_HEADER_BYTES, "bytes in a string")?;
                    bytes.try_append(&(text_len as u64).to_le_bytes(), "metadata")?;
                    fields.append_to(&mut bytes, text_len)?;
                }
            }
        }
        Ok(Self { is_array, element_type, len, bytes })
    }

    /// The elements, if they are texts.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = if self.element_type == Text { &self.bytes[..] } else { &[] };
        std::iter::from_fn(move || {
            let (len, after) = rest.split_first_chunk()?;
            rest = after;
            rest.split_off(..u64::from_le_bytes(*len) as usize)
        })
    }
}
