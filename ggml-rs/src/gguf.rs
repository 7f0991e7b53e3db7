//! A GGUF header in the form that `gguf.h` hands out: C strings, and numbers that are aligned.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::io::Read;

use llama_rs_gguf::{ALIGNMENT_KEY, StoredValue, TensorEntry, ValueType};
use llama_rs_os::grow::{Grow, ensure_room};
use llama_rs_quant::TensorType;
use zerocopy::{FromBytes, IntoBytes};

use crate::capi::c_string;
use crate::error::Result;

/// About what a `CString` takes beside its text.
const STRING_OVERHEAD: usize = 48;

pub struct GgufContext {
    pub version: u32,
    pub alignment: usize,
    pub data_offset: usize,
    pub pairs: Vec<KeyValue>,
    pub tensors: Vec<GgufTensor>,
}

/// A value that is no array is held as one element.
pub struct KeyValue {
    pub key: CString,
    pub is_array: bool,
    pub element_type: ValueType,
    pub len: usize,
    /// The stored bytes, aligned for any type of number.
    pub numbers: Vec<u64>,
    strings: Vec<CString>,
}

pub struct GgufTensor {
    pub name: CString,
    pub dims: [i64; 4],
    pub ty: TensorType,
    pub offset: usize,
    pub size: usize,
}

impl GgufContext {
    pub fn read(input: &mut dyn Read, size: u64) -> Result<Self> {
        let mut pairs = Vec::new();
        let mut take = |key: String, value| pairs.try_push(KeyValue::new(&key, &value)?, "metadata");
        let outline = llama_rs_gguf::read(input, size, &mut take)?;

        let mut seen = HashSet::new();
        if let Some(TensorEntry { name, .. }) = outline.tensors.iter().find(|entry| !seen.insert(&entry.name))
        {
            return Err(invalid!("tensor '{name}' appears twice"));
        }
        let tensors = outline.tensors.iter().map(GgufTensor::new).collect::<Result<Vec<_>>>()?;

        let stated = pairs.iter().find(|pair| pair.key.as_bytes() == ALIGNMENT_KEY.as_bytes());
        let stated = stated.map(|pair| pair.number(ValueType::U32)).transpose()?;
        let (alignment, end) = (llama_rs_gguf::alignment(stated)? as usize, outline.len as usize);
        let data_offset = if tensors.is_empty() { end } else { end.next_multiple_of(alignment) };
        Ok(Self { version: outline.version, alignment, data_offset, pairs, tensors })
    }
}

impl KeyValue {
    fn new(key: &str, value: &StoredValue) -> Result<Self> {
        let StoredValue { is_array, element_type, len, ref bytes } = *value;
        let (mut numbers, mut strings) = (Vec::new(), Vec::new());
        if element_type == ValueType::Text {
            ensure_room(bytes.len() + len * STRING_OVERHEAD, "metadata")?;
            strings.try_extend(value.texts().map(c_string), "metadata")?;
        } else {
            numbers.try_resize(bytes.len().div_ceil(size_of::<u64>()), 0, "metadata")?;
            numbers.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        }
        Ok(Self { key: c_string(key.as_bytes()), is_array, element_type, len, numbers, strings })
    }

    /// The value, if it is one number of that type.
    pub fn number<T: FromBytes>(&self, ty: ValueType) -> Result<T> {
        let matches = self.len == 1 && self.element_type == ty;
        let number = T::read_from_prefix(self.numbers.as_bytes()).ok().filter(|_| matches);
        number
            .map(|(number, _)| number)
            .ok_or_else(|| invalid!("key {:?} is not one {:?}", self.key, type_name(ty)))
    }

    pub fn string(&self, index: usize) -> Result<&CStr> {
        let string = self.strings.get(index).map(CString::as_c_str);
        string.ok_or_else(|| invalid!("key {:?} has no string number {index}", self.key))
    }
}

impl GgufTensor {
    fn new(&TensorEntry { ref name, ty, ref shape, offset }: &TensorEntry) -> Result<Self> {
        let dims: [i64; 4] = std::array::from_fn(|axis| shape.get(axis).map_or(1, |&dim| dim as i64));
        let elements = dims.iter().try_fold(1_usize, |all, &dim| all.checked_mul(dim.try_into().ok()?));
        let size = elements
            .filter(|_| (dims[0] as usize).is_multiple_of(ty.block_len()))
            .and_then(|elements| (elements / ty.block_len()).checked_mul(ty.block_bytes()))
            .ok_or_else(|| invalid!("tensor '{name}' of type {ty} cannot have the shape {dims:?}"))?;
        Ok(Self { name: c_string(name.as_bytes()), dims, ty, offset: offset as usize, size })
    }
}

pub fn type_name(ty: ValueType) -> &'static CStr {
    [c"u8", c"i8", c"u16", c"i16", c"u32", c"i32", c"f32", c"bool", c"str", c"arr", c"u64", c"i64", c"f64"]
        [ty as usize]
}
