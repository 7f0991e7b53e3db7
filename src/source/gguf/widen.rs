//! From a value as it is stored to one that has forgotten its width.

use llama_rs_gguf::{StoredValue, ValueType::*};

use super::keys::PURPOSE;
use crate::error::Result;
use crate::os::grow::try_collect;
use crate::source::{Array, Strings, Value};

/// The one key whose signed bytes are a blob and not numbers.
const BLOB_KEY: &str = "tokenizer.ggml.precompiled_charsmap";

pub fn widen(key: &str, mut stored: StoredValue) -> Result<Value> {
    let (ty, signed) = (stored.element_type, matches!(stored.element_type, I8 | I16 | I32 | I64));
    if !stored.is_array {
        return Ok(match ty {
            Text => {
                stored.bytes.drain(..size_of::<u64>());
                Value::Text(stored.bytes)
            }
            Bool => Value::Bool(stored.bytes != [0]),
            F32 | F64 => Value::Float(float(&stored.bytes)),
            _ => Value::Int(int(&stored.bytes, signed)),
        });
    }
    let numbers = stored.bytes.chunks_exact(ty.width().unwrap_or(1));
    Ok(Value::Array(match ty {
        U8 => Array::Bytes(stored.bytes),
        I8 if key == BLOB_KEY => Array::Bytes(stored.bytes),
        Text => {
            let mut texts = Strings::default();
            stored.texts().try_for_each(|text| texts.try_push(text))?;
            Array::Texts(texts)
        }
        Bool => Array::Bools(try_collect(numbers.map(|bytes| bytes != [0]), PURPOSE)?),
        F32 | F64 => Array::Floats(try_collect(numbers.map(|bytes| float(bytes) as f32), PURPOSE)?),
        _ => {
            let ints = numbers.map(|bytes| int(bytes, signed).try_into().unwrap_or(i64::MAX));
            Array::Ints(try_collect(ints, PURPOSE)?)
        }
    }))
}

fn int(bytes: &[u8], signed: bool) -> i128 {
    let negative = signed && bytes.last().is_some_and(|&top| top >= 0x80);
    bytes.iter().rfold(-i128::from(negative), |high, &byte| high << 8 | i128::from(byte))
}

fn float(bytes: &[u8]) -> f64 {
    let bits = int(bytes, false);
    if bytes.len() == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) }
}
