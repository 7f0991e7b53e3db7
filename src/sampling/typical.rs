//! Locally typical sampling: keeps the tokens whose surprise is nearest to the entropy.

use std::ffi::CStr;

use super::{Candidate, Candidates, Idle, Sampler, sort};
use crate::error::Result;

pub fn typical(p: f32, min_keep: usize) -> Box<dyn Sampler> {
    if p >= 1.0 { Box::new(Idle(c"?typical")) } else { Box::new(Typical { p, min_keep }) }
}

#[derive(Clone)]
struct Typical {
    p: f32,
    min_keep: usize,
}

impl Sampler for Typical {
    fn name(&self) -> &'static CStr {
        c"typical"
    }

    fn apply(&mut self, candidates: &mut Candidates) -> Result<()> {
        candidates.sort();
        candidates.softmax();

        // As upstream, one impossible token makes the entropy NaN, and then all tokens tie.
        let mut by_distance: Vec<(f32, Candidate)> =
            candidates.items.iter().map(|&c| (-c.p.ln(), c)).collect();
        let entropy: f32 = by_distance.iter().map(|(surprise, item)| item.p * surprise).sum();
        by_distance.iter_mut().for_each(|(score, _)| *score = (*score - entropy).abs());
        sort::introsort(&mut by_distance, |a, b| a.0 < b.0);

        let mut kept = Vec::new();
        let mut mass = 0.0;
        for (_, item) in by_distance {
            kept.push(item);
            mass += item.p;
            if mass > self.p && kept.len() >= self.min_keep {
                break;
            }
        }
        candidates.replace(&kept, false);
        Ok(())
    }
}
