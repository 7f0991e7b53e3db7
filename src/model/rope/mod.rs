//! Rotary position embeddings (RoPE), and the ways to stretch them past the trained context.

mod config;
mod frequencies;

pub use config::{Growth, RopeConfig, RopeKind, RopeOverrides, RopeScaling, Sections};

use crate::program::{Rope, Temperature};
use frequencies::Stretch;

/// All that a model makes of positions.
#[derive(Clone, Debug, Default)]
pub struct RopeSettings {
    pub full: RopeConfig,
    /// For SWA layers that differ. A context's base and scale do not apply to them.
    pub swa: Option<RopeConfig>,
    /// Whether a context's base does after all.
    pub swa_shares_base: bool,
    pub temperature: Option<Temperature>,
}

impl From<RopeConfig> for RopeSettings {
    fn from(full: RopeConfig) -> Self {
        Self { full, ..Self::default() }
    }
}

impl RopeSettings {
    /// In the order of [`Rope::tables`].
    pub(super) fn configs(&self) -> impl Iterator<Item = &RopeConfig> {
        [&self.full].into_iter().chain(&self.swa)
    }

    /// For a context in which a sequence can have `context` tokens. Unless `by_length`, that alone picks LongRoPE's
    /// factors.
    pub fn resolve(&self, overrides: &RopeOverrides, context: usize, by_length: bool) -> Rope {
        let has_long = self.full.long_divisors.is_some() && context > self.full.original_context;
        let long_rope = (has_long && by_length).then_some(self.full.original_context);
        let stretch = Stretch::new(&self.full, overrides);
        let own = |config: &RopeConfig| Stretch {
            base: if self.swa_shares_base { stretch.base } else { config.freq_base },
            scale: config.freq_scale,
            ..stretch
        };
        let stretches = [stretch].into_iter().chain(self.swa.as_ref().map(own));
        let tables = self.configs().zip(stretches).filter(|(config, _)| config.kind != RopeKind::None);
        let sharpening = stretch.attn_factor * stretch.growth(1.0) * stretch.growth(self.full.log_multiplier);
        Rope {
            tables: tables
                .map(|(config, stretch)| stretch.frequencies(config, has_long, long_rope))
                .collect(),
            long_rope,
            mla_gain: sharpening * sharpening,
        }
    }
}
