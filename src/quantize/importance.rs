//! The files that llama-imatrix writes: GGUF, or the older format that most published matrices have.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use zerocopy::IntoBytes;

use super::Importance;
use crate::error::{Result, Within};
use crate::os::grow::Grow;
use crate::quant::TensorType;
use crate::source::{Access, Source, Strings, TensorInfo, Value};

#[derive(Default)]
pub struct ImportanceFile {
    /// The mean square of each column's input.
    means: BTreeMap<String, Vec<f32>>,
    /// The text that it was measured on, and on how many chunks of that.
    dataset: Option<Vec<u8>>,
    chunks: Option<u32>,
}

impl ImportanceFile {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let status = path.metadata()?;
            ensure!(status.is_file(), "not a regular file");
            let (mut file, mut first) = (File::open(path)?.take(status.len()), [0; 4]);
            file.read_exact(&mut first).map_err(|_| invalid!("the file is empty"))?;
            (first != *b"GGUF").then(|| Self::read_old(u32::from_le_bytes(first), &mut file)).transpose()
        };
        match read().within(|| path.display())? {
            Some(old) => Ok(old),
            None => Self::read_gguf(&Source::open(path, Access::default())?).within(|| path.display()),
        }
    }

    fn read_gguf(source: &Source) -> Result<Self> {
        let floats = |tensor: &TensorInfo| -> Result<Vec<f32>> {
            ensure!(tensor.ty == TensorType::F32, "tensor '{}' is not F32", tensor.name);
            let mut values = Vec::new();
            values.try_resize(tensor.elements(), 0.0, "an importance matrix")?;
            source.read_at(tensor, 0, values.as_mut_bytes()).map(|()| values)
        };
        let mut means = BTreeMap::new();
        for sums in &source.tensors {
            let Some(name) = sums.name.strip_suffix(".in_sum2") else { continue };
            let counts =
                source.tensor(&format!("{name}.counts")).ok_or_else(|| invalid!("'{name}' has no counts"))?;
            let (mut values, counts) = (floats(sums)?, floats(counts)?);
            let cols = values
                .len()
                .checked_div(counts.len())
                .filter(|&cols| cols > 0 && cols * counts.len() == values.len());
            let cols = cols.ok_or_else(|| invalid!("the sums and counts of '{name}' do not match"))?;
            for (sums, count) in values.chunks_mut(cols).zip(counts) {
                // Of an expert that was never chosen, all columns count alike.
                sums.iter_mut().for_each(|sum| *sum = if count > 0.0 { *sum / count } else { 1.0 });
            }
            means.insert(name.to_owned(), values);
        }
        ensure!(!means.is_empty(), "not an importance matrix");
        let datasets = source.metadata.get::<&Strings>("imatrix.datasets")?;
        let dataset = datasets.and_then(|names| names.get(0)).map(Vec::from);
        Ok(Self { means, dataset, chunks: source.metadata.get("imatrix.chunk_count")? })
    }

    /// Each entry is a name, a count and the sums. A count of chunks and the text's name may follow.
    fn read_old(entries: u32, file: &mut std::io::Take<File>) -> Result<Self> {
        let mut matrix = Self::default();
        for _ in 0..entries {
            let mut entry = || Some((array::<u8>(file)?, number(file)?, array::<f32>(file)?));
            let (name, count, mut sums) =
                entry().ok_or_else(|| invalid!("not an importance matrix, or cut short"))?;
            sums.iter_mut().for_each(|sum| *sum /= count.max(1) as f32);
            matrix.means.insert(String::from_utf8_lossy(&name).into_owned(), sums);
        }
        ensure!(entries > 0, "not an importance matrix");
        Ok(Self { chunks: number(file), dataset: array(file), ..matrix })
    }

    pub fn importance(&self) -> Importance<'_> {
        self.means.iter().map(|(name, means)| (name.as_str(), means.as_slice())).collect()
    }

    /// The keys by which a quantized file tells of its matrix.
    pub fn keys(&self, path: &Path) -> impl Iterator<Item = (String, Value)> {
        let last_part =
            |path: &[u8]| Value::Text(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default().into());
        let keys = [
            ("file", Some(last_part(path.as_os_str().as_encoded_bytes()))),
            ("dataset", self.dataset.as_deref().map(last_part)),
            ("entries_count", Some(Value::Int(self.means.len() as i128))),
            (
                "chunks_count",
                self.chunks.filter(|&chunks| chunks > 0).map(|chunks| Value::Int(chunks.into())),
            ),
        ];
        keys.into_iter().filter_map(|(key, value)| Some((format!("quantize.imatrix.{key}"), value?)))
    }
}

fn number(file: &mut impl Read) -> Option<u32> {
    let mut bytes = [0; 4];
    file.read_exact(&mut bytes).ok().map(|()| u32::from_le_bytes(bytes))
}

/// A length, which is checked against what is left of the file, and that many elements.
fn array<T: IntoBytes + zerocopy::FromBytes + Clone + Default>(
    file: &mut std::io::Take<File>,
) -> Option<Vec<T>> {
    let len =
        number(file).filter(|&len| len > 0 && u64::from(len) * size_of::<T>() as u64 <= file.limit())?;
    let mut elements = Vec::new();
    elements.try_resize(len as usize, T::default(), "an importance matrix").ok()?;
    file.read_exact(elements.as_mut_bytes()).ok().map(|()| elements)
}
