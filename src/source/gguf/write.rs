//! The header of a new GGUF file.

use llama_rs_gguf::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, MAGIC};

use super::keys::{PURPOSE, StoredKeys, with_len};
use crate::error::Result;
use crate::os::grow::Grow;
use crate::quant::TensorType;

const VERSION: u32 = 3;
/// Of a tensor, without its name.
const MAX_ENTRY_BYTES: usize = 56;

/// Tensors follow the header in the order given. The header and each tensor are padded to this.
pub const ALIGNMENT: usize = DEFAULT_ALIGNMENT as usize;

/// Each tensor comes with its name, its type, and its dimensions padded with 1.
pub fn header<'a>(
    mut keys: StoredKeys,
    tensors: impl ExactSizeIterator<Item = (&'a str, TensorType, [usize; 4])>,
) -> Result<Vec<u8>> {
    if keys.u32(ALIGNMENT_KEY) != Some(DEFAULT_ALIGNMENT) {
        keys.remove(ALIGNMENT_KEY);
    }
    let mut out = [MAGIC, VERSION.to_le_bytes()].concat();
    out.extend([tensors.len(), keys.iter().len()].into_iter().flat_map(|count| (count as u64).to_le_bytes()));
    for (key, value) in keys.iter() {
        out.try_extend(with_len(key.as_bytes()), PURPOSE)?;
        out.try_append(value, PURPOSE)?;
    }
    let mut offset = 0;
    for (name, ty, dims) in tensors {
        let rank = dims.iter().rposition(|&dim| dim != 1).unwrap_or(0) + 1;
        out.make_room(name.len() + MAX_ENTRY_BYTES + ALIGNMENT, PURPOSE)?;
        out.extend(with_len(name.as_bytes()));
        out.extend((rank as u32).to_le_bytes());
        out.extend(dims[..rank].iter().flat_map(|&dim| (dim as u64).to_le_bytes()));
        out.extend((ty as u32).to_le_bytes());
        out.extend((offset as u64).to_le_bytes());
        offset += ty.row_bytes(dims.iter().product()).next_multiple_of(ALIGNMENT);
    }
    out.resize(out.len().next_multiple_of(ALIGNMENT), 0);
    Ok(out)
}
