//! "Exclude top choices": now and then drops all but the least likely of the tokens over a threshold.

use std::ffi::CStr;

use super::random::Random;
use super::{Candidates, Idle, Sampler};
use crate::error::Result;

pub fn xtc(chance: f32, threshold: f32, min_keep: usize, seed: Option<u32>) -> Box<dyn Sampler> {
    // Two tokens cannot both have more than half of the probability.
    if chance <= 0.0 || threshold > 0.5 {
        return Box::new(Idle(c"?xtc"));
    }
    Box::new(Xtc { chance, threshold, min_keep, random: Random::new(seed) })
}

#[derive(Clone)]
struct Xtc {
    chance: f32,
    threshold: f32,
    min_keep: usize,
    random: Random,
}

impl Sampler for Xtc {
    fn name(&self) -> &'static CStr {
        c"xtc"
    }

    fn apply(&mut self, candidates: &mut Candidates) -> Result<()> {
        if candidates.items.len() < 2 || self.random.unit_f32() > self.chance {
            return Ok(());
        }
        candidates.sort()?;
        candidates.softmax();
        let likely = candidates.items.iter().take_while(|item| item.p >= self.threshold).count();
        let excluded = likely.saturating_sub(1);
        if candidates.items.len() - excluded >= self.min_keep {
            candidates.drop_first(excluded);
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.random = self.random.restarted();
    }
}
