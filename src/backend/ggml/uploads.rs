//! `op_offload`: the host's matrices go to a GPU for one product, if that has enough tokens.

use super::Offload;
use super::sys::DeviceHandle;
use super::weights::Support;
use crate::error::Result;
use crate::program::WeightId;

pub struct Uploads {
    pub gpu: usize,
    pub least_tokens: usize,
    /// By the matrix's id.
    is_supported: Vec<bool>,
}

impl Uploads {
    /// With the first GPU that wants any in a full ubatch. GPUs that split tensors take none.
    pub fn new(model: &Offload, n_ubatch: usize) -> Result<Option<Self>> {
        let Offload { gpus, weights, .. } = model;
        let takes = |gpu: DeviceHandle, tokens| {
            weights.matrices[0].ask(gpu, tokens, DeviceHandle::would_offload).unwrap_or(false)
        };
        let mut candidates = gpus.devices().iter().filter(|_| gpus.joined.is_none());
        let Some(gpu) = candidates.position(|&gpu| takes(gpu, n_ubatch)) else { return Ok(None) };
        let least_tokens = (1..n_ubatch).find(|&tokens| takes(gpus.devices[gpu], tokens)).unwrap_or(n_ubatch);
        let mut support = Support::default();
        let is_supported =
            weights.matrices.iter().map(|own| support.of(gpus, gpu, own)).collect::<Result<_>>()?;
        Ok(Some(Self { gpu, least_tokens, is_supported }))
    }

    pub fn supports(&self, id: WeightId) -> bool {
        self.is_supported[id.0]
    }
}
