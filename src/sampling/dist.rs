//! Draws a token in proportion to its probability.

use std::ffi::CStr;

use super::candidates::warn_of_no_choice;
use super::random::Random;
use super::{Candidates, Sampler};
use crate::error::Result;

/// Without a seed, every start and reset takes a random one. The same holds for the other samplers.
pub fn dist(seed: Option<u32>) -> Box<dyn Sampler> {
    Box::new(Dist(Random::new(seed)))
}

#[derive(Clone)]
struct Dist(Random);

impl Sampler for Dist {
    fn name(&self) -> &'static CStr {
        c"dist"
    }

    fn apply(&mut self, candidates: &mut Candidates) -> Result<()> {
        candidates.selected = None;
        let Some(last) = candidates.items.len().checked_sub(1) else { return Ok(()) };
        if !candidates.weigh() {
            warn_of_no_choice();
        }
        if let [only] = candidates.items {
            only.p = 1.0;
        }

        let total: f64 = candidates.items.iter().map(|item| f64::from(item.p)).sum();
        let target = total * self.0.unit_f64();
        let mut reached = 0.0;
        let chosen = candidates.items.iter().position(|item| {
            reached += f64::from(item.p);
            reached >= target
        });
        candidates.selected = Some(chosen.unwrap_or(last));
        candidates.items.iter_mut().for_each(|item| item.p = (f64::from(item.p) / total) as f32);
        Ok(())
    }

    fn reset(&mut self) {
        self.0 = self.0.restarted();
    }

    fn seed(&self) -> Option<u32> {
        Some(self.0.seed())
    }
}
