//! What a model and a context will take, worked out from a model that was loaded without its weights.

use super::Context;

/// A vocabulary's texts, merges and indices, as measured on those of Qwen2 and SmolLM2.
const BYTES_PER_TOKEN: usize = 72;
/// The library's code, stacks and small allocations.
const FIXED_BYTES: usize = 6 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub weights: usize,
    /// The part of `weights` that stays in the file, and so can be dropped and read again.
    pub mapped: usize,
    pub cache: usize,
    pub compute: usize,
    pub other: usize,
}

impl Context {
    /// The host's memory in use once each sequence has had a prompt of `tokens`, or with `None` of as many as fit.
    pub fn estimate(&self, tokens: Option<usize>) -> Estimate {
        let (capacity, footprint) = (self.sizes.capacity, self.model.footprint);
        let tokens = tokens.unwrap_or(usize::MAX).min(capacity.cells_per_sequence());
        let mapped = footprint.dense + footprint.routed;
        Estimate {
            weights: footprint.private + mapped,
            mapped,
            cache: self.host_layout().map_or(0, |layout| {
                layout.bytes_for(
                    capacity.sequences,
                    if layout.keeps_streams_apart() { usize::MAX } else { tokens },
                )
            }),
            compute: self.compute_bytes(tokens.saturating_mul(capacity.sequences).min(self.sizes.n_ubatch)),
            other: FIXED_BYTES + BYTES_PER_TOKEN * self.model.config.n_vocab,
        }
    }
}
