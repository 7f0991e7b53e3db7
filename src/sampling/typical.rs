//! Locally typical sampling: keeps the tokens whose surprise is nearest to the entropy.

use std::ffi::CStr;

use super::{Candidates, Idle, PURPOSE, Sampler, sort};
use crate::error::Result;
use crate::os::grow::try_collect;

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
        candidates.sort()?;
        candidates.softmax();

        let mut by_distance =
            try_collect(candidates.items.iter().map(|&item| (-item.p.ln(), item)), PURPOSE)?;
        let possible = by_distance.iter().filter(|(_, item)| item.p > 0.0);
        let entropy: f32 = possible.map(|(surprise, item)| item.p * surprise).sum();
        by_distance.iter_mut().for_each(|(score, _)| *score = (*score - entropy).abs());
        sort::introsort(&mut by_distance, |a, b| a.0 < b.0);

        let mut mass = 0.0;
        for (index, (_, item)) in by_distance.into_iter().enumerate() {
            candidates.items[index] = item;
            mass += item.p;
            if mass > self.p && index + 1 >= self.min_keep {
                candidates.truncate(index + 1);
                break;
            }
        }
        candidates.sorted = false;
        Ok(())
    }
}
