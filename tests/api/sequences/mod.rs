//! The KV cache and recurrent state under the memory operations.

mod m_rope;
mod memory;
mod random_edits;
mod rollback;
mod window;
