//! Which layers see only a sliding window, and their rope.

use crate::error::Result;
use crate::model::loader::Loader;
use crate::model::rope::{Reach, RopeConfig};
use crate::source::implied::{self, Period};

const PATTERN: &str = "attention.sliding_window_pattern";

pub struct Window {
    /// `None` if the file has no window.
    pub len: Option<usize>,
    is_windowed: Vec<bool>,
}

impl Window {
    pub fn read(loader: &Loader) -> Result<Self> {
        let (keys, n_layer) = (loader.keys(), loader.config.n_layer);
        let is_windowed = if keys.is_list(PATTERN) {
            keys.per_layer(PATTERN, n_layer)?.into_iter().flatten().map(|flag| flag != 0).collect()
        } else {
            let usual = implied::full_attention(keys.architecture).unwrap_or(Period::last_of(0));
            Period { len: keys.get(PATTERN)?.unwrap_or(usual.len), ..usual }.others(n_layer)
        };
        Ok(Self { len: keys.nonzero("attention.sliding_window")?, is_windowed })
    }

    pub fn reach(&self, layer: usize) -> Reach {
        if self.len.is_some() && self.is_windowed[layer] { Reach::Window } else { Reach::Full }
    }
}

/// The rope of windowed layers, with `freq_base` unless the file has one for them.
pub fn window_rope(loader: &Loader, freq_base: f32, freq_scale: f32) -> Result<RopeConfig> {
    let freq_base = loader.keys().get("rope.freq_base_swa")?.unwrap_or(freq_base);
    Ok(RopeConfig { freq_base, freq_scale, ..loader.config.rope.clone() })
}
