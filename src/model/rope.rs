//! Rotary position embeddings, and the ways to stretch them past the trained context.

use super::config::Keys;
use crate::error::Result;
use crate::exec::{Angles, RopeStyle};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RopeScaling {
    None,
    #[default]
    Linear,
    Yarn,
    LongRope,
}

/// What the model was trained with.
#[derive(Clone, Debug, Default)]
pub struct RopeConfig {
    /// `None` for a model that learns its positions.
    pub style: Option<RopeStyle>,
    pub pairs: usize,
    pub scaling: RopeScaling,
    pub freq_base: f32,
    pub freq_scale: f32,
    pub attn_factor: f32,
    pub original_context: usize,
}

/// What a context changes of that.
#[derive(Clone, Debug, Default)]
pub struct RopeOverrides {
    pub scaling: Option<RopeScaling>,
    pub freq_base: Option<f32>,
    pub freq_scale: Option<f32>,
    pub ext_factor: Option<f32>,
    pub attn_factor: Option<f32>,
    pub beta_fast: Option<f32>,
    pub beta_slow: Option<f32>,
    pub original_context: Option<usize>,
}

impl RopeConfig {
    pub(super) fn read(
        keys: Keys,
        style: Option<RopeStyle>,
        head_dim: usize,
        n_ctx_train: usize,
    ) -> Result<Self> {
        let dims = if style.is_some() { keys.size("rope.dimension_count", Some(head_dim))? } else { 0 };
        ensure!(
            dims <= head_dim && dims % 2 == 0,
            "rope cannot turn {dims} of a head's {head_dim} values in pairs"
        );
        let scaling = match keys.get("rope.scaling.type")?.unwrap_or("linear") {
            "none" => RopeScaling::None,
            "linear" => RopeScaling::Linear,
            "yarn" => RopeScaling::Yarn,
            "longrope" => RopeScaling::LongRope,
            other => return Err(unsupported!("unknown rope scaling '{other}'")),
        };
        let factor: Option<f32> = keys.get("rope.scaling.factor")?.or(keys.get("rope.scale_linear")?);
        Ok(Self {
            style,
            pairs: dims / 2,
            scaling,
            freq_base: keys.get("rope.freq_base")?.unwrap_or(10_000.0),
            freq_scale: factor.filter(|&factor| factor != 0.0).map_or(1.0, f32::recip),
            attn_factor: keys.get("rope.scaling.attn_factor")?.unwrap_or(1.0),
            original_context: keys
                .get("rope.scaling.original_context_length")?
                .filter(|&len| len > 0)
                .unwrap_or(n_ctx_train),
        })
    }
}

pub struct Rope {
    style: Option<RopeStyle>,
    /// Each pair turns this much slower than the one before.
    slowdown: f32,
    /// What scaling makes of each pair's angle.
    stretch: Vec<f32>,
    magnitude: f32,
}

impl Rope {
    /// `divisors` are the file's own for each pair, as Llama 3 has them.
    pub(super) fn new(config: &RopeConfig, overrides: &RopeOverrides, divisors: Option<&[f32]>) -> Self {
        let scaling = overrides.scaling.unwrap_or(config.scaling);
        let base = overrides.freq_base.unwrap_or(config.freq_base);
        let scale = if scaling == RopeScaling::None {
            1.0
        } else {
            overrides.freq_scale.unwrap_or(config.freq_scale)
        };
        let yarn = overrides.ext_factor.unwrap_or(if scaling == RopeScaling::Yarn { 1.0 } else { 0.0 });

        // YaRN leaves alone the pairs that turn often within the trained context, and blends up to the slow ones.
        let (pairs, context) =
            (config.pairs as f32, overrides.original_context.unwrap_or(config.original_context) as f32);
        let pair_turning = |turns: f32| pairs * (context / (turns * std::f32::consts::TAU)).ln() / base.ln();
        let fast = pair_turning(overrides.beta_fast.unwrap_or(32.0)).floor().max(0.0);
        let slow = pair_turning(overrides.beta_slow.unwrap_or(1.0)).ceil().min(2.0 * pairs - 1.0);
        let stretch = |pair: usize| {
            let kept = if yarn == 0.0 {
                0.0
            } else {
                yarn * (1.0 - ((pair as f32 - fast) / (slow - fast).max(0.001)).clamp(0.0, 1.0))
            };
            (scale * (1.0 - kept) + kept) / divisors.map_or(1.0, |divisors| divisors[pair])
        };
        let magnitude = if yarn == 0.0 {
            overrides.attn_factor.unwrap_or(1.0)
        } else {
            1.0 + 0.1 * scale.recip().max(1.0).ln()
        };
        Self {
            style: config.style,
            slowdown: base.powf(-1.0 / pairs),
            stretch: (0..config.pairs).map(stretch).collect(),
            magnitude: magnitude * config.attn_factor,
        }
    }

    /// The floats that one position takes in a table.
    pub(super) fn row_len(&self) -> usize {
        2 * self.stretch.len()
    }

    /// The row that takes a fresh head to `position`.
    pub(super) fn fill_position(&self, position: i32, row: &mut [f32]) {
        self.fill(position, self.magnitude, row);
    }

    /// The row that moves a head which has its magnitude already.
    pub(super) fn fill_shift(&self, distance: i32, row: &mut [f32]) {
        self.fill(distance, 1.0, row);
    }

    fn fill(&self, position: i32, magnitude: f32, row: &mut [f32]) {
        let (cosines, sines) = row.split_at_mut(self.stretch.len());
        let mut angle = position as f32;
        for ((cosine, sine), stretch) in cosines.iter_mut().zip(sines).zip(&self.stretch) {
            let (sin, cos) = (angle * stretch).sin_cos();
            (*cosine, *sine) = (cos * magnitude, sin * magnitude);
            angle *= self.slowdown;
        }
    }

    pub(super) fn angles<'a>(&self, table: &'a [f32]) -> Option<Angles<'a>> {
        self.style.map(|style| Angles { style, pairs: self.stretch.len(), table })
    }
}
