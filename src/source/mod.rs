//! GGUF files and Hugging Face folders behind one interface: metadata and tensors.

mod metadata;

pub use metadata::{Array, FromValue, Metadata, Strings, Value};
