//! Tells one model's weights from another's without reading them all.
//!
//! State files record the result, so it must stay the same in every release.

use twox_hash::XxHash3_64;

use super::{Source, TensorInfo};
use crate::error::Result;

/// Training or quantizing changes nearly all of a tensor, so a few evenly spaced samples stand for a large one.
const SAMPLES: usize = 4;
const SAMPLE_BYTES: usize = 4096;

impl Source {
    /// The same for any order, sharding and load mode.
    pub fn fingerprint(&self) -> Result<u64> {
        // What is derived from a folder's settings is no weight, and may be derived otherwise one day.
        let is_stored = |tensor: &&TensorInfo| !self.is_folder() || self.own_pages(tensor).is_none();
        let mut stored = self.tensors.iter().filter(is_stored);
        stored.try_fold(0_u64, |sum, tensor| Ok(sum.wrapping_add(self.sample(tensor)?)))
    }

    fn sample(&self, tensor: &TensorInfo) -> Result<u64> {
        let (len, mut buffer) = (tensor.byte_len(), [0; SAMPLE_BYTES]);
        let mut hash = XxHash3_64::oneshot_with_seed(len as u64, tensor.name.as_bytes());
        for start in (0..len).step_by(len.div_ceil(SAMPLES).max(SAMPLE_BYTES)) {
            let sample = &mut buffer[..SAMPLE_BYTES.min(len - start)];
            self.read_at(tensor, start, sample)?;
            hash = XxHash3_64::oneshot_with_seed(hash, sample);
        }
        Ok(hash)
    }
}
