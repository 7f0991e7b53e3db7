//! The parser of GGUF headers. It hands out what is stored, as it is stored: libllama widens each number, while
//! libggml-rs shows its type.

#![forbid(unsafe_code)]

mod fields;
#[cfg(test)]
mod tests;
mod value;

pub use value::{StoredValue, ValueType};

use std::io::Read;

use llama_rs_error::{Result, Within, ensure, unsupported};
use llama_rs_os::grow::ensure_room;
use llama_rs_quant::TensorType;

use fields::HeaderFields;

pub const MAGIC: [u8; 4] = *b"GGUF";
pub const ALIGNMENT_KEY: &str = "general.alignment";
pub const DEFAULT_ALIGNMENT: u32 = 32;

// Limits that no real file comes near. They stop a damaged count from costing time or memory.
const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 20;

/// A name of one byte and no dimensions.
const LEAST_ENTRY_BYTES: u64 = 25;
/// About what a source and a model keep for each tensor.
const TABLE_BYTES_PER_TENSOR: usize = 512;

/// A header without its keys.
pub struct Outline {
    pub version: u32,
    pub tensors: Vec<TensorEntry>,
    /// The header's bytes, without the padding before the data.
    pub len: u64,
}

/// A row of the table of tensors.
pub struct TensorEntry {
    pub name: String,
    pub ty: TensorType,
    /// At most four dimensions, the length of a row first.
    pub shape: Vec<u64>,
    /// From the start of the data.
    pub offset: u64,
}

/// Reads the header that `input`, of `size` bytes, begins with. Each key goes to `take` with its value.
pub fn read(
    input: &mut dyn Read,
    size: u64,
    take: &mut dyn FnMut(String, StoredValue) -> Result<()>,
) -> Result<Outline> {
    let mut fields = HeaderFields::new(input, size);
    ensure!(fields.array().is_ok_and(|magic| magic == MAGIC), "not a GGUF file");
    let version = check_version(fields.u32()?)?;
    let n_tensors = fields.count(MAX_TENSORS, "tensors")?;
    let mut seen = std::collections::HashSet::new();
    for _ in 0..fields.count(MAX_KEYS, "keys")? {
        let key = fields.name()?;
        ensure!(seen.insert(key.clone()), "key '{key}' appears twice");
        let value = StoredValue::read(&mut fields).within(|| format!("key '{key}'"))?;
        take(key, value)?;
    }
    fields.expect(n_tensors as u64 * LEAST_ENTRY_BYTES)?;
    ensure_room(n_tensors * TABLE_BYTES_PER_TENSOR, "the table of tensors")?;
    let tensors = (0..n_tensors).map(|_| read_entry(&mut fields)).collect::<Result<_>>()?;
    Ok(Outline { version, tensors, len: fields.position() })
}

/// What the data and each tensor start at a multiple of, given the value of [`ALIGNMENT_KEY`].
pub fn alignment(stated: Option<u32>) -> Result<u64> {
    let alignment = stated.unwrap_or(DEFAULT_ALIGNMENT);
    ensure!(alignment.is_power_of_two(), "the alignment, {alignment}, is not a power of two");
    Ok(alignment.into())
}

fn check_version(version: u32) -> Result<u32> {
    match version {
        2 | 3 => Ok(version),
        1 => Err(unsupported!("GGUF version 1 is obsolete: download a current file of this model")),
        _ if (1..=3).contains(&version.swap_bytes()) => Err(unsupported!(
            "the file has the other byte order (big-endian): download the little-endian one"
        )),
        _ => Err(unsupported!("GGUF version {version} is unknown: versions 2 and 3 can be read")),
    }
}

fn read_entry(fields: &mut HeaderFields) -> Result<TensorEntry> {
    let name = fields.name()?;
    let n_dims = fields.u32()?;
    ensure!(n_dims <= 4, "tensor '{name}' has {n_dims} dimensions; the limit is 4");
    let shape = (0..n_dims).map(|_| fields.u64()).collect::<Result<_>>()?;
    let ty = TensorType::from_id(fields.u32()?).within(|| format!("tensor '{name}'"))?;
    Ok(TensorEntry { name, ty, shape, offset: fields.u64()? })
}
