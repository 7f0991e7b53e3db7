//! The KV cache: its bytes, the tokens that they belong to, and its saved form.
//!
//! A context sees only [`Memory`]. A sliding window would be a second pair of cells and store inside it, recurrent
//! state a third part, and further position axes more fields of [`Cell`].

mod cache;
mod cells;
mod sequences;
pub mod state;
pub mod store;

pub use cache::Memory;
pub use cells::{ALL_POSITIONS, Capacity, Cell, Cells};
pub use sequences::{MAX_SEQUENCES, SequenceSet, sequence_index};
pub use store::{CacheShape, KvStore, Side};
