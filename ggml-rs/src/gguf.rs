//! A GGUF header as stored. libllama's reader widens every number; `gguf.h` hands out the stored types.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::io::{ErrorKind, Read};

use zerocopy::{FromBytes, IntoBytes};

use crate::error::{Error, Result, Within};
use llama_rs_quant::TensorType;

/// The name and size of each `gguf_type`. Strings and arrays have no fixed size.
pub const VALUE_TYPES: [(&CStr, usize); 13] = [
    (c"u8", 1),
    (c"i8", 1),
    (c"u16", 2),
    (c"i16", 2),
    (c"u32", 4),
    (c"i32", 4),
    (c"f32", 4),
    (c"bool", 1),
    (c"str", 0),
    (c"arr", 0),
    (c"u64", 8),
    (c"i64", 8),
    (c"f64", 8),
];
pub const STRING: u32 = 8;
pub const ARRAY: u32 = 9;

const DEFAULT_ALIGNMENT: u32 = 32;
// Limits that no real file comes near. They stop a damaged count from costing time or memory.
const MAX_HEADER_BYTES: u64 = 256 << 20;
const MAX_ELEMENTS: u64 = 1 << 24;

pub struct Header {
    pub version: u32,
    pub alignment: usize,
    pub data_offset: usize,
    pub pairs: Vec<Pair>,
    pub tensors: Vec<Tensor>,
}

/// A key with its value. A value that is no array is held as one element.
pub struct Pair {
    pub key: CString,
    pub is_array: bool,
    pub element_type: u32,
    pub len: usize,
    /// The stored bytes, aligned for any type of number.
    pub numbers: Vec<u64>,
    pub strings: Vec<CString>,
}

pub struct Tensor {
    pub name: CString,
    pub dims: [i64; 4],
    pub ty: TensorType,
    pub offset: usize,
    pub size: usize,
}

impl Header {
    pub fn read(input: impl Read) -> Result<Self> {
        let mut reader = Reader { input, position: 0 };
        ensure!(reader.number::<[u8; 4]>().is_ok_and(|magic| &magic == b"GGUF"), "not a GGUF file");
        let version = reader.number()?;
        ensure!(matches!(version, 2 | 3), "only little-endian GGUF versions 2 and 3 can be read");
        let (n_tensors, n_pairs) = (reader.count()?, reader.count()?);
        let pairs: Vec<_> = (0..n_pairs).map(|_| reader.pair()).collect::<Result<_>>()?;
        let tensors: Vec<_> = (0..n_tensors).map(|_| reader.tensor()).collect::<Result<_>>()?;
        require_distinct(pairs.iter().map(|pair| &pair.key))?;
        require_distinct(tensors.iter().map(|tensor| &tensor.name))?;

        let stated = pairs.iter().find(|pair| pair.key.as_c_str() == c"general.alignment");
        let alignment = stated.map_or(Ok(DEFAULT_ALIGNMENT), |pair| pair.number(c"u32"))? as usize;
        ensure!(alignment.is_power_of_two(), "the alignment, {alignment}, is not a power of two");
        let end = reader.position as usize;
        let data_offset = if tensors.is_empty() { end } else { end.next_multiple_of(alignment) };
        Ok(Self { version, alignment, data_offset, pairs, tensors })
    }
}

fn require_distinct<'a>(mut names: impl Iterator<Item = &'a CString>) -> Result<()> {
    let mut seen = HashSet::new();
    names.find(|&name| !seen.insert(name)).map_or(Ok(()), |name| Err(invalid!("{name:?} appears twice")))
}

impl Pair {
    /// The value, if it is one number of the named type.
    pub fn number<T: FromBytes>(&self, type_name: &CStr) -> Result<T> {
        let matches = self.len == 1 && VALUE_TYPES[self.element_type as usize].0 == type_name;
        let number = T::read_from_prefix(self.numbers.as_bytes()).ok().filter(|_| matches);
        number
            .map(|(number, _)| number)
            .ok_or_else(|| invalid!("key {:?} is not one {type_name:?}", self.key))
    }

    pub fn string(&self, index: usize) -> Result<&CStr> {
        let string = self.strings.get(index).map(CString::as_c_str);
        string.ok_or_else(|| invalid!("key {:?} has no string number {index}", self.key))
    }
}

struct Reader<R> {
    input: R,
    position: u64,
}

impl<R: Read> Reader<R> {
    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.position += bytes.len() as u64;
        self.input.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => invalid!("the file is cut short inside its header"),
            _ => error.into(),
        })
    }

    /// Reads `size` bytes into as many `T` as hold them.
    fn block<T: FromBytes + IntoBytes + Clone>(&mut self, size: u64) -> Result<Vec<T>> {
        ensure!(
            self.position.saturating_add(size) <= MAX_HEADER_BYTES,
            "the header claims an impossible size"
        );
        let (mut block, size) = (Vec::new(), size as usize);
        let len = size.div_ceil(size_of::<T>());
        block.try_reserve_exact(len).map_err(|_| Error::out_of_memory(size, "metadata"))?;
        block.resize(len, T::new_zeroed());
        self.fill(&mut block.as_mut_bytes()[..size])?;
        Ok(block)
    }

    fn number<T: FromBytes + IntoBytes>(&mut self) -> Result<T> {
        let mut number = T::new_zeroed();
        self.fill(number.as_mut_bytes())?;
        Ok(number)
    }

    fn count(&mut self) -> Result<usize> {
        let count: u64 = self.number()?;
        ensure!(count <= MAX_ELEMENTS, "the header claims an impossible count ({count})");
        Ok(count as usize)
    }

    fn string(&mut self) -> Result<CString> {
        let size = self.number()?;
        self.block(size).map(|bytes| crate::capi::c_string(&bytes))
    }

    fn pair(&mut self) -> Result<Pair> {
        let key = self.string()?;
        ensure!(!key.is_empty(), "a key has no name");
        self.value(key.clone()).within(|| format!("key {key:?}"))
    }

    fn value(&mut self, key: CString) -> Result<Pair> {
        let ty = self.number()?;
        let is_array = ty == ARRAY;
        let (element_type, len) = if is_array { (self.number()?, self.count()?) } else { (ty, 1) };
        let (mut numbers, mut strings) = (Vec::new(), Vec::new());
        match VALUE_TYPES.get(element_type as usize) {
            _ if element_type == STRING => {
                strings = (0..len).map(|_| self.string()).collect::<Result<_>>()?
            }
            Some(&(_, size @ 1..)) => numbers = self.block((len * size) as u64)?,
            _ => return Err(invalid!("{element_type} is no type of element")),
        }
        Ok(Pair { key, is_array, element_type, len, numbers, strings })
    }

    fn tensor(&mut self) -> Result<Tensor> {
        let name = self.string()?;
        let mut dims = [1_i64; 4];
        let n_dims: u32 = self.number()?;
        let stored = dims.get_mut(..n_dims as usize);
        self.fill(stored.ok_or_else(|| invalid!("tensor {name:?} has {n_dims} dimensions"))?.as_mut_bytes())?;
        let ty = TensorType::from_id(self.number()?).within(|| format!("tensor {name:?}"))?;
        let offset = self.number::<u64>()? as usize;

        let elements = dims.iter().try_fold(1_usize, |all, &dim| all.checked_mul(dim.try_into().ok()?));
        let size = elements
            .filter(|_| (dims[0] as usize).is_multiple_of(ty.block_len()))
            .and_then(|elements| (elements / ty.block_len()).checked_mul(ty.block_bytes()))
            .ok_or_else(|| invalid!("tensor {name:?} of type {ty} cannot have the shape {dims:?}"))?;
        Ok(Tensor { name, dims, ty, offset, size })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(text: &str) -> Vec<u8> {
        [text.len().as_bytes(), text.as_bytes()].concat()
    }

    /// One number, one array of strings and one Q8_0 matrix.
    fn sample() -> Vec<u8> {
        let start = [b"GGUF", 3_u32.as_bytes(), [1_u64, 2].as_bytes()].concat();
        let number = [&text("n"), 3_u32.as_bytes(), (-7_i16).as_bytes()].concat();
        let list =
            [&text("s"), [ARRAY, STRING].as_bytes(), 2_u64.as_bytes(), &text("a"), &text("b")].concat();
        let shape = [2_u32.as_bytes(), [64_i64, 3].as_bytes()].concat();
        let tensor = [&text("w"), shape.as_bytes(), 8_u32.as_bytes(), 0_u64.as_bytes()].concat();
        [start, number, list, tensor].concat()
    }

    #[test]
    fn values_keep_their_stored_types() {
        let header = Header::read(&sample()[..]).unwrap();
        assert_eq!(header.pairs[0].number::<i16>(c"i16").unwrap(), -7);
        assert!(header.pairs[0].number::<u16>(c"u16").is_err());
        assert_eq!(header.pairs[1].string(1).unwrap(), c"b");
        assert_eq!((header.tensors[0].dims, header.tensors[0].size), ([64, 3, 1, 1], 6 * 34));
        assert_eq!(header.data_offset, sample().len().next_multiple_of(32));
    }

    #[test]
    fn damage_is_borne_at_every_byte() {
        let sample = sample();
        for at in 0..sample.len() {
            assert!(Header::read(&sample[..at]).is_err(), "cut at {at}");
            let mut damaged = sample.clone();
            damaged[at] = 0xFF;
            if let Ok(header) = Header::read(&damaged[..]) {
                assert_eq!((header.pairs.len(), header.tensors.len()), (2, 1), "damage at {at}");
            }
        }
    }
}
