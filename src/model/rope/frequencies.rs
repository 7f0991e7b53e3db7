//! How fast each pair of a head turns.

use super::{Growth, RopeConfig, RopeOverrides, RopeScaling};
use crate::backend::cpu::{Angles, RopeStyle};
use crate::memory::Position;

/// The model's settings with a context's changes.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub base: f32,
    pub scale: f32,
    /// How much of YaRN's blend applies: 0 or, as a rule, 1.
    pub yarn: f32,
    /// Of a turned pair, beside the [`Self::growth`] that YaRN gives it.
    pub attn_factor: f32,
    pub beta_fast: f32,
    pub beta_slow: f32,
    pub original_context: usize,
}

impl Stretch {
    pub fn new(config: &RopeConfig, overrides: &RopeOverrides) -> Self {
        let scaling = overrides.scaling.unwrap_or(config.scaling);
        let mut stretch = Self {
            base: overrides.freq_base.unwrap_or(config.freq_base),
            scale: if scaling == RopeScaling::None {
                1.0
            } else {
                overrides.freq_scale.unwrap_or(config.freq_scale)
            },
            yarn: overrides.ext_factor.unwrap_or(if scaling == RopeScaling::Yarn { 1.0 } else { 0.0 }),
            attn_factor: overrides.attn_factor.unwrap_or(1.0),
            beta_fast: overrides.beta_fast.unwrap_or(config.beta_fast),
            beta_slow: overrides.beta_slow.unwrap_or(config.beta_slow),
            original_context: overrides.original_context.unwrap_or(config.original_context),
        };
        if stretch.yarn != 0.0 {
            let growth = |weight: f32| if stretch.scale < 1.0 { stretch.growth(weight) } else { 1.0 };
            stretch.attn_factor =
                growth(config.turning_multiplier) / growth(config.log_multiplier) / stretch.growth(1.0);
        }
        stretch.attn_factor *= config.attn_factor;
        stretch
    }

    /// What YaRN multiplies heads by, to keep attention as sharp over more tokens.
    pub fn growth(&self, weight: f32) -> f32 {
        1.0 - 0.1 * weight * self.scale.ln()
    }
}

pub struct Frequencies {
    style: RopeStyle,
    base: f32,
    /// Each pair turns this much slower than the one before.
    slowdown: f32,
    pairs: Vec<Pair>,
    magnitude: f32,
    /// The length beyond which a sequence has other frequencies.
    threshold: usize,
    dynamic_factor: Option<f32>,
    context: usize,
}

struct Pair {
    axis: usize,
    /// What scaling makes of the angle, up to the threshold and beyond it.
    stretches: [f32; 2],
}

impl Frequencies {
    /// `None` for a model without rope.
    pub(super) fn new(config: &RopeConfig, stretch: Stretch, context: usize) -> Option<Self> {
        let Stretch { base, scale, yarn, .. } = stretch;
        let long_divisors = config.long_divisors.as_ref().filter(|_| context > config.original_context);
        let divisors = long_divisors.or(config.divisors.as_ref());
        let (threshold, later_divisors, dynamic_factor) = match &config.growth {
            None => (usize::MAX, divisors, None),
            Some((threshold, Growth::Long(long))) => (*threshold, Some(long), None),
            Some((threshold, Growth::Dynamic(factor))) => (*threshold, divisors, Some(*factor)),
        };

        // YaRN leaves alone the pairs that turn often within the trained context, and blends up to the slow ones.
        let (pairs, trained) = (config.pairs as f32, stretch.original_context as f32);
        let pair_turning = |turns: f32| pairs * (trained / (turns * std::f32::consts::TAU)).ln() / base.ln();
        let (fast, slow) = (pair_turning(stretch.beta_fast), pair_turning(stretch.beta_slow));
        let (fast, slow) = if config.truncate { (fast.floor(), slow.ceil()) } else { (fast, slow) };
        let (fast, slow) = (fast.max(0.0), slow.min(2.0 * pairs - 1.0));
        let pair = |pair: usize| {
            let blend = ((pair as f32 - fast) / (slow - fast).max(0.001)).clamp(0.0, 1.0);
            let kept = if yarn == 0.0 { 0.0 } else { yarn * (1.0 - blend) };
            let stretches = [divisors, later_divisors].map(|divisors| {
                (scale * (1.0 - kept) + kept) / divisors.map_or(1.0, |divisors| divisors[pair])
            });
            Pair { axis: config.axis(pair), stretches }
        };
        let growth = if yarn == 0.0 { 1.0 } else { stretch.growth(1.0) };
        Some(Self {
            style: config.style()?,
            base,
            slowdown: base.powf(-1.0 / pairs),
            pairs: (0..config.pairs).map(pair).collect(),
            magnitude: stretch.attn_factor * growth * config.magnitude,
            threshold,
            dynamic_factor,
            context,
        })
    }

    /// The floats that one position takes in a table.
    pub fn row_len(&self) -> usize {
        2 * self.pairs.len()
    }

    /// The row that takes a fresh head to `position`, in a sequence of this length.
    pub fn fill_position(&self, position: Position, length: usize, row: &mut [f32]) {
        self.fill(position, length, self.magnitude, row);
    }

    /// The row that moves a head which has its magnitude already. Text does not use the fourth axis. A sequence is
    /// shifted when it has filled its context, so that counts as its length.
    pub fn fill_shift(&self, distance: i32, row: &mut [f32]) {
        self.fill([distance, distance, distance, 0], self.context, 1.0, row);
    }

    fn fill(&self, position: Position, length: usize, magnitude: f32, row: &mut [f32]) {
        let is_long = length > self.threshold;
        let slowdown = match self.dynamic_factor.filter(|_| is_long) {
            Some(factor) => self.dynamic_slowdown(factor, length),
            None => self.slowdown,
        };
        let (cosines, sines) = row.split_at_mut(self.pairs.len());
        let mut angles = position.map(|position| position as f32);
        for ((cosine, sine), pair) in cosines.iter_mut().zip(sines).zip(&self.pairs) {
            let (sin, cos) = (angles[pair.axis] * pair.stretches[usize::from(is_long)]).sin_cos();
            (*cosine, *sine) = (cos * magnitude, sin * magnitude);
            angles = angles.map(|angle| angle * slowdown);
        }
    }

    /// With the base at which the slowest pair is stretched as much as the sequence asks for.
    fn dynamic_slowdown(&self, factor: f32, length: usize) -> f32 {
        let pairs = self.pairs.len() as f32;
        let stretch = factor * (length as f32 / self.threshold as f32 - 1.0) + 1.0;
        (self.base * stretch.powf(pairs / (pairs - 1.0))).powf(-1.0 / pairs)
    }

    pub(super) fn angles<'a>(&self, skipped: usize, table: &'a [f32]) -> Angles<'a> {
        Angles { style: self.style, skipped, pairs: self.pairs.len(), table }
    }
}
