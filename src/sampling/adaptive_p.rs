//! Draws tokens whose probability is near a target, and steers so that the running average meets it.

use std::ffi::CStr;

use super::random::Random;
use super::{Candidates, PURPOSE, Sampler};
use crate::error::Result;
use crate::os::grow::try_collect;

/// The bell that new logits follow over the distance from the aim.
const PEAK: f32 = 5.0;
const SHARPNESS: f32 = 10.0;
const WIDTH: f32 = 0.3;

/// With a negative target it draws from the unchanged distribution.
pub fn adaptive_p(target: f32, decay: f32, seed: Option<u32>) -> Box<dyn Sampler> {
    Box::new(AdaptiveP::new(target, decay.clamp(0.0, 0.99), Random::new(seed)))
}

struct AdaptiveP {
    target: f32,
    decay: f32,
    /// Over `weight`, the moving average of the model's probabilities for the accepted tokens.
    weighted_sum: f32,
    weight: f32,
    /// The latest choice and its probability, which count only if that token is accepted.
    pending: Option<(i32, f32)>,
    random: Random,
}

impl AdaptiveP {
    fn new(target: f32, decay: f32, random: Random) -> Self {
        let (weighted_sum, weight) = (target / (1.0 - decay), 1.0 / (1.0 - decay));
        Self { target, decay, weighted_sum, weight, pending: None, random }
    }
}

/// As upstream's, a clone keeps the average but starts its random numbers again.
impl Clone for AdaptiveP {
    fn clone(&self) -> Self {
        Self { random: self.random.restarted(), ..*self }
    }
}

impl Sampler for AdaptiveP {
    fn name(&self) -> &'static CStr {
        c"adaptive-p"
    }

    fn apply(&mut self, candidates: &mut Candidates) -> Result<()> {
        if candidates.items.is_empty() {
            candidates.selected = None;
            return Ok(());
        }
        if !candidates.softmax() || self.target < 0.0 {
            candidates.selected = Some(self.random.choose(candidates.items));
            return Ok(());
        }

        let original = try_collect(candidates.items.iter().map(|item| item.p), PURPOSE)?;
        let aim = (2.0 * self.target.min(1.0) - self.weighted_sum / self.weight).clamp(0.0, 1.0);
        for item in candidates.items.iter_mut().filter(|item| item.logit != f32::NEG_INFINITY) {
            let distance = ((item.p - aim) * (1.0 / WIDTH)).abs();
            item.logit = PEAK - SHARPNESS * distance * distance / (1.0 + distance);
        }
        candidates.softmax();
        let chosen = self.random.choose(candidates.items);
        candidates.selected = Some(chosen);
        self.pending = Some((candidates.items[chosen].token, original[chosen]));
        Ok(())
    }

    fn accept(&mut self, token: i32) -> Result<()> {
        if let Some((_, p)) = self.pending.take().filter(|&(chosen, _)| chosen == token) {
            self.weighted_sum = p + self.decay * self.weighted_sum;
            self.weight = 1.0 + self.decay * self.weight;
        }
        Ok(())
    }

    fn reset(&mut self) {
        *self = Self::new(self.target, self.decay, self.random.restarted());
    }
}
