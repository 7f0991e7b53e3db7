//! Saving and restoring a context or a sequence.

mod earlier_releases;
mod state;
mod state_kinds;
mod state_seals;
