//! A Hugging Face folder, presented as the GGUF that upstream's converter would make of it.

pub mod json;

use std::path::Path;

use super::Source;
use crate::error::Result;

pub(super) fn open(_folder: &Path, _weights: &[&Path]) -> Result<Source> {
    Err(unsupported!("Hugging Face folders cannot be read yet"))
}
