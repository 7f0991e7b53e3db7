//! Rotary position embeddings, and the ways to stretch them past the trained context.

mod config;
mod frequencies;

pub use config::{
    Growth, Positioning, RopeConfig, RopeKind, RopeOverrides, RopeScaling, Sections, Temperature,
};

use crate::backend::cpu::{Angles, Buffer};
use frequencies::{Frequencies, Stretch};

/// How far back a layer attends. Windowed layers may have frequencies of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Full,
    /// A window with a cache of its own, which drops the tokens that have left it.
    Window,
    /// A window over the cache of the whole context.
    Masked,
}

/// Which angles turn a layer's queries and keys, and how many elements of a head come before those that turn.
#[derive(Clone, Copy)]
pub struct Turning {
    pub reach: Reach,
    pub skipped: usize,
}

/// A model's rope, as one context has it.
pub struct Rope {
    /// For full and for windowed layers. Empty for a model that learns its positions.
    tables: Vec<Frequencies>,
    /// DeepSeek puts YaRN's sharpening on the whole score, not on the part of it that turns.
    pub(super) latent_gain: f32,
}

impl Rope {
    /// `context` is how many tokens a sequence can have.
    pub(super) fn new(model: &Positioning, overrides: &RopeOverrides, context: usize) -> Self {
        let Positioning { full, window, window_shares_base, .. } = model;
        let stretch = Stretch::new(full, overrides);
        let own = |config: &RopeConfig| Stretch {
            base: if *window_shares_base { stretch.base } else { config.freq_base },
            scale: config.freq_scale,
            ..stretch
        };
        let configs = [Some((full, stretch)), window.as_ref().map(|config| (config, own(config)))];
        let tables = configs
            .into_iter()
            .flatten()
            .filter_map(|(config, stretch)| Frequencies::new(config, stretch, context));
        let sharpening = stretch.attn_factor * stretch.growth(1.0) * stretch.growth(full.log_multiplier);
        Self { tables: tables.collect(), latent_gain: sharpening * sharpening }
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &Frequencies> {
        self.tables.iter()
    }

    /// `filled` has rows from each of [`Self::tables`].
    pub(super) fn angles<'a>(&self, turning: Turning, filled: &'a [Buffer; 2]) -> Option<Angles<'a>> {
        let index = usize::from(turning.reach != Reach::Full).min(self.tables.len().checked_sub(1)?);
        Some(self.tables[index].angles(turning.skipped, &filled[index]))
    }
}
