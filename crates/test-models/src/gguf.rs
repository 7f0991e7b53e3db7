//! Writes GGUF files, including ones that are wrong on purpose.

use std::path::{Path, PathBuf};

const TYPE_F32: u32 = 0;

/// A value that a GGUF key can hold.
pub trait Field {
    const TYPE: u32;

    fn put(&self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($number:ty = $id:literal),*) => {$(
        impl Field for $number {
            const TYPE: u32 = $id;

            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )*};
}

numbers!(u8 = 0, i8 = 1, u16 = 2, i16 = 3, u32 = 4, i32 = 5, f32 = 6, u64 = 10, i64 = 11, f64 = 12);

impl Field for bool {
    const TYPE: u32 = 7;

    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }
}

impl Field for &str {
    const TYPE: u32 = 8;

    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend(self.as_bytes());
    }
}

impl<T: Field> Field for Vec<T> {
    const TYPE: u32 = 9;

    fn put(&self, out: &mut Vec<u8>) {
        T::TYPE.put(out);
        (self.len() as u64).put(out);
        self.iter().for_each(|element| element.put(out));
    }
}

#[derive(Clone)]
pub struct Tensor {
    pub name: String,
    pub type_id: u32,
    /// The length of a row first.
    pub dims: Vec<usize>,
    pub data: Vec<u8>,
}

#[derive(Clone)]
pub struct Gguf {
    pub version: u32,
    /// What the data is padded to. The key that says so is the caller's to set.
    pub alignment: usize,
    /// Each key with its encoded type and value.
    pub keys: Vec<(String, Vec<u8>)>,
    pub tensors: Vec<Tensor>,
}

impl Default for Gguf {
    fn default() -> Self {
        Self { version: 3, alignment: 32, keys: Vec::new(), tensors: Vec::new() }
    }
}

impl Gguf {
    /// Adds a key or replaces its value.
    pub fn key<T: Field>(self, name: &str, value: T) -> Self {
        let mut encoded = Vec::new();
        T::TYPE.put(&mut encoded);
        value.put(&mut encoded);
        let mut file = self.without(name);
        file.keys.push((name.to_owned(), encoded));
        file
    }

    /// Adds an F32 tensor or replaces it.
    pub fn tensor(self, name: &str, dims: &[usize], values: &[f32]) -> Self {
        let data = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        self.raw_tensor(name, TYPE_F32, dims, data)
    }

    pub fn raw_tensor(self, name: &str, type_id: u32, dims: &[usize], data: Vec<u8>) -> Self {
        let mut file = self.without(name);
        file.tensors.push(Tensor { name: name.to_owned(), type_id, dims: dims.to_vec(), data });
        file
    }

    /// Removes a key or a tensor.
    pub fn without(mut self, name: &str) -> Self {
        self.keys.retain(|(key, _)| key != name);
        self.tensors.retain(|tensor| tensor.name != name);
        self
    }

    /// The file, with no padding after its last tensor.
    pub fn bytes(&self) -> Vec<u8> {
        let (mut out, mut data) = (b"GGUF".to_vec(), Vec::new());
        self.version.put(&mut out);
        (self.tensors.len() as u64).put(&mut out);
        (self.keys.len() as u64).put(&mut out);
        for (name, value) in &self.keys {
            name.as_str().put(&mut out);
            out.extend(value);
        }
        for tensor in &self.tensors {
            data.resize(data.len().next_multiple_of(self.alignment), 0);
            tensor.name.as_str().put(&mut out);
            (tensor.dims.len() as u32).put(&mut out);
            tensor.dims.iter().for_each(|&dim| (dim as u64).put(&mut out));
            tensor.type_id.put(&mut out);
            (data.len() as u64).put(&mut out);
            data.extend(&tensor.data);
        }
        out.resize(out.len().next_multiple_of(self.alignment), 0);
        out.extend(data);
        out
    }

    pub fn write(&self, folder: impl AsRef<Path>, name: &str) -> PathBuf {
        let path = folder.as_ref().join(name);
        std::fs::write(&path, self.bytes()).unwrap();
        path
    }

    /// The shards that llama-gguf-split would make.
    pub fn split(&self, count: usize) -> Vec<Self> {
        let parts = self.tensors.chunks(self.tensors.len().div_ceil(count));
        let shard = |(index, tensors): (usize, &[Tensor])| {
            let keys = if index == 0 { self.keys.clone() } else { Vec::new() };
            Self { keys, tensors: tensors.to_vec(), ..*self }
                .key("split.no", index as u16)
                .key("split.count", count as u16)
                .key("split.tensors.count", self.tensors.len() as i32)
        };
        parts.enumerate().map(shard).collect()
    }
}
