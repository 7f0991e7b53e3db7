//! Batches, outputs and saved state.
