//! Which layers see only a sliding window, and their RoPE.

use crate::error::Result;
use crate::model::loader::Loader;
use crate::model::rope::RopeConfig;
use crate::program::Reach;
use crate::source::implied::{self, Period};

const PATTERN: &str = "attention.sliding_window_pattern";

pub struct SwaLayers {
    /// `None` if the file has no window.
    pub n_swa: Option<usize>,
    is_swa: Vec<bool>,
}

impl SwaLayers {
    pub fn read(loader: &Loader) -> Result<Self> {
        let (keys, n_layer) = (loader.keys(), loader.config.n_layer);
        let is_swa = if keys.is_list(PATTERN) {
            keys.per_layer(PATTERN, n_layer)?.into_iter().flatten().map(|flag| flag != 0).collect()
        } else {
            let usual = implied::full_attention(keys.architecture).unwrap_or(Period::last_of(0));
            Period { len: keys.get(PATTERN)?.unwrap_or(usual.len), ..usual }.others(n_layer)
        };
        Ok(Self { n_swa: keys.nonzero("attention.sliding_window")?, is_swa })
    }

    pub fn reach(&self, layer: usize) -> Reach {
        if self.n_swa.is_some() && self.is_swa[layer] { Reach::Swa } else { Reach::Full }
    }
}

/// The RoPE of SWA layers, with `freq_base` unless the file has one for them.
pub fn swa_rope(loader: &Loader, freq_base: f32, freq_scale: f32) -> Result<RopeConfig> {
    let freq_base = loader.keys().get("rope.freq_base_swa")?.unwrap_or(freq_base);
    Ok(RopeConfig { freq_base, freq_scale, ..loader.config.rope.clone() })
}
