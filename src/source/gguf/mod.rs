//! One GGUF file: its keys and where its tensors lie.

mod keys;
mod widen;
mod write;

pub use keys::StoredKeys;
pub use llama_rs_gguf::TensorEntry;
pub use write::{ALIGNMENT, header};

use std::io::Read;

use llama_rs_gguf::{ALIGNMENT_KEY, MAGIC, Outline, StoredValue};

use super::origin::SourceOrigin;
use super::store::Store;
use super::tensor::{StorePlace, TensorLayout};
use super::{Metadata, Source, TensorInfo, foreign};
use crate::error::Result;

/// The most zeros that are looked through for a second GGUF.
const MAX_PADDING: u64 = 1 << 17;

/// What a GGUF file has before its tensors' data.
pub struct Header {
    pub metadata: Metadata,
    pub entries: Vec<TensorEntry>,
    len: u64,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::read(&Store::copy_of(bytes)?, 0)
    }

    fn read(store: &Store, start: u64) -> Result<Self> {
        let mut metadata = Metadata::default();
        let mut take = |key: String, value| widen::widen(&key, value).map(|value| metadata.set(&key, value));
        let Outline { tensors, len, .. } = read_header(store, start, &mut take)?;
        Ok(Self { metadata, entries: tensors, len })
    }
}

fn read_header(
    store: &Store,
    start: u64,
    take: &mut dyn FnMut(String, StoredValue) -> Result<()>,
) -> Result<Outline> {
    let mut magic = [0; MAGIC.len()];
    if store.read_exact_at(start, &mut magic).is_err() || magic != MAGIC {
        return Err(foreign::describe(store, start, "a GGUF file"));
    }
    llama_rs_gguf::read(&mut store.reader(start), store.len().saturating_sub(start), take)
}

/// Reads the GGUF that begins `start` bytes into the store.
pub(super) fn read(store: Store, start: u64) -> Result<Source> {
    let Header { metadata, entries, len } = Header::read(&store, start)?;
    let mut source = Source { origin: SourceOrigin::File(start), ..Source::from_metadata(metadata) };
    let alignment = llama_rs_gguf::alignment(source.metadata.get(ALIGNMENT_KEY)?)?;
    let data_start = start + len.next_multiple_of(alignment);
    let mut extents = Vec::new();
    for TensorEntry { name, ty, shape, offset } in entries {
        let aligned = offset.is_multiple_of(alignment);
        ensure!(aligned && offset < 1 << 60, "tensor '{name}' has an impossible offset ({offset})");
        let offset = data_start + offset;
        let tensor = TensorInfo::new(name, ty, &shape, TensorLayout::Plain(StorePlace { store: 0, offset }))?;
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
    let (&SourceOrigin::File(start), [store]) = (&source.origin, &source.stores[..]) else { return false };
    let ends = source.tensors.iter().filter_map(|tensor| match tensor.layout {
        TensorLayout::Plain(place) => Some(place.offset + tensor.byte_len() as u64),
        _ => None,
    });
    let end = ends.max().or_else(|| Some(start + Header::read(store, start).ok()?.len));
    let mut rest = Vec::new();
    end.is_some_and(|end| store.reader(end).take(MAX_PADDING).read_to_end(&mut rest).is_ok())
        && rest.iter().skip_while(|&&byte| byte == 0).take(MAGIC.len()).eq(&MAGIC)
}
