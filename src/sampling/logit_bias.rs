//! Adds fixed amounts to chosen tokens' logits.

use std::ffi::CStr;

use foldhash::HashMap;

use super::candidates::SparseEdit;
use super::{Candidates, Idle, Row, RowOutcome, Sampler};
use crate::error::Result;

pub fn logit_bias(biases: Vec<(i32, f32)>) -> Box<dyn Sampler> {
    if biases.is_empty() { Box::new(Idle(c"?logit-bias")) } else { Box::new(LogitBias(biases)) }
}

#[derive(Clone)]
struct LogitBias(Vec<(i32, f32)>);

impl Sampler for LogitBias {
    fn name(&self) -> &'static CStr {
        c"logit-bias"
    }

    // Two things are as upstream has them: a token that has left its place gets only its first bias, and a
    // sorted list still counts as sorted afterwards.
    fn apply(&mut self, candidates: &mut Candidates) -> Result<()> {
        let mut displaced = HashMap::default();
        for &(token, bias) in &self.0 {
            if let Some(index) = candidates.home_of(token) {
                candidates.items[index].logit += bias;
            } else {
                displaced.entry(token).or_insert(bias);
            }
        }
        candidates.edit(&displaced, |logit, bias| logit + bias);
        Ok(())
    }

    fn apply_to_row(&mut self, row: &mut Row) -> Result<RowOutcome> {
        let logits = row.logits_mut();
        for &(token, bias) in &self.0 {
            if let Some(logit) = usize::try_from(token).ok().and_then(|index| logits.get_mut(index)) {
                *logit += bias;
            }
        }
        Ok(RowOutcome::Whole)
    }
}
