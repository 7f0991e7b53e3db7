//! The architectures. Each file names its tensors, says which blocks they form, and lists its [`Family`]s.

mod parts;

use std::ffi::CStr;

use super::Config;
use super::blocks::Network;
use super::keys::Keys;
use super::loader::Loader;
use super::rope::{RopeKind, Sections};
use crate::error::Result;

macro_rules! register {
    ($($file:ident,)*) => {
        $(mod $file;)*
        const FILES: &[&[Family]] = &[$($file::FAMILIES),*];
    };
}

register! {
    bert, deepseek, ernie, exaone, gemma, gemma4, glm, gpt_oss, granite, lfm2, llama, mamba2, nemotron_h, olmo,
    phi3, qwen, qwen35,
}

/// What llama.cpp calls a model whose size has no name.
const UNKNOWN_SIZE: &str = "?B";

/// All that the library knows of an architecture.
pub struct Family {
    /// As in `general.architecture`.
    pub name: &'static CStr,
    /// In llama.cpp's `enum llm_arch`.
    pub number: i32,
    pub(super) build: fn(&mut Loader) -> Result<Network>,
    rope: RopeKind,
    /// Whether files that list RoPE sections use M-RoPE instead, as the family's models for pictures do.
    may_have_mrope: bool,
    /// The sizes that well-known models go by, for each number of layers.
    sizes: &'static [(usize, &'static str)],
    /// Comes first, for models that have the depth of another.
    size_by_shape: fn(&Config) -> Option<&'static str>,
}

const fn family(
    name: &'static CStr,
    number: i32,
    rope: RopeKind,
    build: fn(&mut Loader) -> Result<Network>,
) -> Family {
    Family { name, number, build, rope, may_have_mrope: false, sizes: &[], size_by_shape: |_| None }
}

impl Family {
    const fn or_mrope(self) -> Self {
        Self { may_have_mrope: true, ..self }
    }

    const fn sizes(self, sizes: &'static [(usize, &'static str)]) -> Self {
        Self { sizes, ..self }
    }

    const fn size_by_shape(self, size_by_shape: fn(&Config) -> Option<&'static str>) -> Self {
        Self { size_by_shape, ..self }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        FILES.iter().copied().flatten()
    }

    pub fn find(architecture: &str) -> Result<&'static Self> {
        Self::all().find(|family| family.name.to_bytes() == architecture.as_bytes()).ok_or_else(|| {
            let mut names: Vec<_> = Self::all().map(|family| family.name.to_string_lossy()).collect();
            names.sort();
            unsupported!(
                "the architecture '{architecture}' is not supported; these are: {}",
                names.join(", ")
            )
        })
    }

    /// Such as "0.6B". llama-bench and others print it, and scripts match it.
    pub(super) fn size_label(&self, config: &Config) -> &'static str {
        let by_depth = || self.sizes.iter().find(|size| size.0 == config.n_layer).map(|size| size.1);
        (self.size_by_shape)(config).or_else(by_depth).unwrap_or(UNKNOWN_SIZE)
    }

    pub(super) fn rope(&self, keys: Keys) -> Result<RopeKind> {
        let sections = if self.may_have_mrope { keys.sizes("rope.dimension_sections", 4)? } else { None };
        let has_mrope = matches!(sections.as_deref(), Some([(1..), (1..), ..]));
        Ok(if has_mrope { RopeKind::Mrope(Sections::Consecutive) } else { self.rope })
    }
}
