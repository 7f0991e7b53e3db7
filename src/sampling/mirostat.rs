//! Mirostat: cuts the tail by as much as keeps the average surprise, in bits, near a target.

use std::ffi::CStr;

use super::random::Random;
use super::{Candidate, Candidates, Sampler};
use crate::error::Result;

/// The first version, which fits Zipf's law to the `fit_len` likeliest tokens.
pub fn mirostat(
    vocab_len: i32,
    seed: Option<u32>,
    target: f32,
    rate: f32,
    fit_len: usize,
) -> Box<dyn Sampler> {
    Mirostat::boxed(Cutoff::Zipf { vocab_len: vocab_len as f32, fit_len }, seed, target, rate)
}

pub fn mirostat_v2(seed: Option<u32>, target: f32, rate: f32) -> Box<dyn Sampler> {
    Mirostat::boxed(Cutoff::Surprise, seed, target, rate)
}

#[derive(Clone, Copy)]
enum Cutoff {
    Zipf { vocab_len: f32, fit_len: usize },
    Surprise,
}

#[derive(Clone)]
struct Mirostat {
    cutoff: Cutoff,
    target: f32,
    rate: f32,
    /// The most surprise that a kept token may have; the paper's mu.
    limit: f32,
    random: Random,
}

impl Mirostat {
    fn boxed(cutoff: Cutoff, seed: Option<u32>, target: f32, rate: f32) -> Box<dyn Sampler> {
        Box::new(Self { cutoff, target, rate, limit: 2.0 * target, random: Random::new(seed) })
    }

    fn count_to_keep(&self, ranked: &[Candidate]) -> usize {
        let Cutoff::Zipf { vocab_len, fit_len } = self.cutoff else {
            return ranked.iter().position(|item| -item.p.log2() > self.limit).unwrap_or(ranked.len());
        };
        let exponent = zipf_exponent(&ranked[..fit_len.min(ranked.len())]);
        let excess = exponent - 1.0;
        let count = (excess * self.limit.exp2() / (1.0 - vocab_len.powf(-excess))).powf(1.0 / exponent);
        // Upstream on x86-64 keeps a single token when the estimate overflows an int.
        if count < i32::MAX as f32 { count as usize } else { 1 }
    }
}

/// The least-squares slope of log probability over log rank.
fn zipf_exponent(ranked: &[Candidate]) -> f32 {
    let (mut products, mut squares) = (0.0, 0.0);
    for (index, pair) in ranked.windows(2).enumerate() {
        let rank_step = ((index + 2) as f32 / (index + 1) as f32).ln();
        products += rank_step * (pair[0].p / pair[1].p).ln();
        squares += rank_step * rank_step;
    }
    products / squares
}

impl Sampler for Mirostat {
    fn name(&self) -> &'static CStr {
        match self.cutoff {
            Cutoff::Zipf { .. } => c"mirostat",
            Cutoff::Surprise => c"mirostat-v2",
        }
    }

    fn apply(&mut self, candidates: &mut Candidates) -> Result<()> {
        if candidates.items.is_empty() {
            candidates.selected = None;
            return Ok(());
        }
        candidates.sort()?;
        candidates.softmax();
        candidates.truncate(self.count_to_keep(candidates.items).max(1));
        let is_possible = candidates.softmax();
        let chosen = self.random.choose(candidates.items);
        candidates.selected = Some(chosen);
        // One row without a possible token must not leave the limit NaN for good.
        if is_possible {
            self.limit -= self.rate * (-candidates.items[chosen].p.log2() - self.target);
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.limit = 2.0 * self.target;
        self.random = self.random.restarted();
    }

    fn seed(&self) -> Option<u32> {
        Some(self.random.seed())
    }
}
