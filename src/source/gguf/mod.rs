//! One GGUF file: its keys and where its tensors lie.

mod fields;
mod keys;
mod write;

pub use keys::Keys;
pub use write::{ALIGNMENT, header};

use std::io::Read;

use self::fields::Fields;
use super::origin::Origin;
use super::store::Store;
use super::tensor::{Layout, Place};
use super::{Metadata, Source, TensorInfo, foreign};
use crate::error::{Result, Within};
use crate::os::grow::ensure_room;
use crate::quant::TensorType;

const MAGIC: [u8; 4] = *b"GGUF";
const DEFAULT_ALIGNMENT: u32 = 32;

// Limits that no real file comes near. They stop a damaged count from costing time or memory.
const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 20;
const MAX_PADDING: u64 = 1 << 17;

/// A name of one byte and no dimensions.
const LEAST_ENTRY_BYTES: u64 = 25;
/// About what a source and a model keep for each tensor.
const TABLE_BYTES_PER_TENSOR: usize = 512;

/// What a GGUF file has before its tensors' data.
pub struct Header {
    pub metadata: Metadata,
    pub entries: Vec<Entry>,
    len: u64,
}

/// A row of the file's table of tensors.
pub struct Entry {
    pub name: String,
    pub ty: TensorType,
    pub shape: Vec<u64>,
    /// From the start of the data.
    offset: u64,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::read(&Store::copy_of(bytes)?, 0)
    }

    fn read(store: &Store, start: u64) -> Result<Self> {
        let mut fields = Fields::new(store, start);
        if !fields.array().is_ok_and(|magic| magic == MAGIC) {
            return Err(foreign::describe(store, start, "a GGUF file"));
        }
        check_version(fields.u32()?)?;
        let n_tensors = fields.count(MAX_TENSORS, "tensors")?;
        let n_keys = fields.count(MAX_KEYS, "keys")?;
        let metadata = read_keys(&mut fields, n_keys)?;
        fields.expect(n_tensors as u64 * LEAST_ENTRY_BYTES)?;
        ensure_room(n_tensors * TABLE_BYTES_PER_TENSOR, "the table of tensors")?;
        let entries = (0..n_tensors).map(|_| read_entry(&mut fields)).collect::<Result<_>>()?;
        Ok(Self { metadata, entries, len: fields.position() - start })
    }
}

/// Reads the GGUF that begins `start` bytes into the store.
pub(super) fn read(store: Store, start: u64) -> Result<Source> {
    let Header { metadata, entries, len } = Header::read(&store, start)?;
    let mut source = Source { origin: Origin::File(start), ..Source::from_metadata(metadata) };
    let alignment = source.metadata.get("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT);
    ensure!(alignment.is_power_of_two(), "the alignment, {alignment}, is not a power of two");
    let data_start = start + len.next_multiple_of(alignment.into());
    let mut extents = Vec::new();
    for Entry { name, ty, shape, offset } in entries {
        let aligned = offset.is_multiple_of(alignment.into());
        ensure!(aligned && offset < 1 << 60, "tensor '{name}' has an impossible offset ({offset})");
        let offset = data_start + offset;
        let tensor = TensorInfo::new(name, ty, &shape, Layout::Plain(Place { store: 0, offset }))?;
        extents.push((offset, offset + tensor.byte_len() as u64, source.tensors.len()));
        source.insert(tensor)?;
    }

    extents.sort_unstable();
    for (&(_, end, first), &(next_start, _, second)) in extents.iter().zip(extents.iter().skip(1)) {
        let (first, second) = (&source.tensors[first].name, &source.tensors[second].name);
        ensure!(end <= next_start, "the file is damaged: tensors '{first}' and '{second}' overlap");
    }
    store.require_len(extents.last().map_or(0, |&(_, end, _)| end))?;
    source.stores.push(store);
    Ok(source)
}

/// Whether a second GGUF begins where the one that [`read`] made this source of ends.
pub(super) fn is_followed_by_another(source: &Source) -> bool {
    let (&Origin::File(start), [store]) = (&source.origin, &source.stores[..]) else { return false };
    let ends = source.tensors.iter().filter_map(|tensor| match tensor.layout {
        Layout::Plain(place) => Some(place.offset + tensor.byte_len() as u64),
        _ => None,
    });
    let end = ends.max().or_else(|| Some(start + Header::read(store, start).ok()?.len));
    let mut rest = Vec::new();
    end.is_some_and(|end| store.reader(end).take(MAX_PADDING).read_to_end(&mut rest).is_ok())
        && rest.iter().skip_while(|&&byte| byte == 0).take(MAGIC.len()).eq(&MAGIC)
}

fn check_version(version: u32) -> Result<()> {
    match version {
        2 | 3 => Ok(()),
        1 => Err(unsupported!("GGUF version 1 is obsolete: download a current file of this model")),
        _ if (1..=3).contains(&version.swap_bytes()) => Err(unsupported!(
            "the file has the other byte order (big-endian): download the little-endian one"
        )),
        _ => Err(unsupported!("GGUF version {version} is unknown: versions 2 and 3 can be read")),
    }
}

fn read_keys(fields: &mut Fields, count: usize) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    for _ in 0..count {
        let key = fields.name()?;
        ensure!(metadata.value(&key).is_none(), "key '{key}' appears twice");
        let value = fields.value(&key).within(|| format!("key '{key}'"))?;
        metadata.set(&key, value);
    }
    Ok(metadata)
}

fn read_entry(fields: &mut Fields) -> Result<Entry> {
    let name = fields.name()?;
    let n_dims = fields.u32()?;
    ensure!(n_dims <= 4, "tensor '{name}' has {n_dims} dimensions; the limit is 4");
    let shape = (0..n_dims).map(|_| fields.u64()).collect::<Result<_>>()?;
    let ty = TensorType::from_id(fields.u32()?).within(|| format!("tensor '{name}'"))?;
    Ok(Entry { name, ty, shape, offset: fields.u64()? })
}
