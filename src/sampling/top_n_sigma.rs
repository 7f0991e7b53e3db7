//! Rules out the tokens that lie more than `n` standard deviations under the highest logit.

use std::ffi::CStr;

use super::{Candidates, Idle, Sampler};
use crate::error::Result;

pub fn top_n_sigma(n: f32) -> Box<dyn Sampler> {
    if n <= 0.0 { Box::new(Idle(c"?top-n-sigma")) } else { Box::new(TopNSigma(n)) }
}

#[derive(Clone)]
struct TopNSigma(f32);

impl Sampler for TopNSigma {
    fn name(&self) -> &'static CStr {
        c"top-n-sigma"
    }

    fn apply(&mut self, candidates: &mut Candidates) -> Result<()> {
        let possible =
            candidates.items.iter().map(|item| item.logit).filter(|&logit| logit > f32::NEG_INFINITY);
        let (mut count, mut sum, mut highest) = (0_usize, 0.0, f32::NEG_INFINITY);
        for logit in possible.clone() {
            count += 1;
            sum += logit;
            highest = highest.max(logit);
        }
        let mean = sum / count as f32;
        let squares =
            possible.fold(0.0, |sum, logit| (f64::from(sum) + f64::from(logit - mean).powi(2)) as f32);
        let floor = highest - self.0 * (squares / count as f32).sqrt();
        for item in candidates.items.iter_mut().filter(|item| item.logit < floor) {
            item.logit = f32::NEG_INFINITY;
        }
        Ok(())
    }
}
