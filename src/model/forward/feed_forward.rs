//! Perceptrons and experts. Each adds its output for `rows` to `out`.

use super::{SLAB_TOKENS, Scratch, Work};
use crate::backend::cpu::{Finish, sigmoid};
use crate::error::Result;
use crate::model::blocks::{Experts, FeedForward, Linear, Perceptron, SharedExpert, SideBySide};

impl Work<'_, '_> {
    pub(super) fn feed_forward(&mut self, block: &FeedForward, rows: &[f32], out: &mut [f32]) -> Result<()> {
        match block {
            FeedForward::Dense(perceptron) => self.perceptron(perceptron, None, rows, out),
            FeedForward::Experts(experts) => {
                self.route(experts, rows)?;
                self.experts(experts, rows, out)
            }
            FeedForward::SideBySide(block) => self.side_by_side(block, rows, out),
        }
    }

    /// `weight` gives a number for each row, whose sigmoid scales that row's output.
    fn perceptron(
        &mut self,
        block: &Perceptron,
        weight: Option<&Linear>,
        rows: &[f32],
        out: &mut [f32],
    ) -> Result<()> {
        let (Scratch { inner, gates, .. }, projector) = (&mut *self.scratch, &mut self.projector);
        let slab = SLAB_TOKENS * block.up.inputs;
        for (rows, out) in rows.chunks(slab).zip(out.chunks_mut(slab)) {
            projector.expand(block, rows, inner, gates)?;
            if let Some(weight) = weight {
                let weights = projector.project_into(rows, weight, gates)?.iter().copied().map(sigmoid);
                for (row, weight) in inner.chunks_exact_mut(block.up.outputs).zip(weights) {
                    row.iter_mut().for_each(|value| *value *= weight);
                }
            }
            projector.project(inner, Finish::Add, [(&block.down, out)])?;
        }
        Ok(())
    }

    fn route(&mut self, block: &Experts, rows: &[f32]) -> Result<()> {
        let scores = self.projector.project_into(rows, &block.router, &mut self.scratch.gates)?;
        self.scratch.routing.route(&block.rule, scores)
    }

    /// The rows are routed already.
    fn experts(&mut self, block: &Experts, rows: &[f32], out: &mut [f32]) -> Result<()> {
        if let Some(SharedExpert { perceptron, weight }) = &block.shared {
            self.perceptron(perceptron, weight.as_ref(), rows, out)?;
        }
        self.projector.mix_experts(block, &self.scratch.routing, rows, out)
    }

    fn side_by_side(&mut self, block: &SideBySide, rows: &[f32], out: &mut [f32]) -> Result<()> {
        // No feed-forward step uses these two.
        let (mut normed, mut update) =
            (std::mem::take(&mut self.scratch.queries), std::mem::take(&mut self.scratch.keys));
        let SideBySide { dense, dense_norms, experts, expert_norms, router_norm } = block;

        self.projector.executor.normalize_into(&dense_norms[0], rows, normed.resize(rows.len())?);
        self.perceptron(dense, None, &normed, update.zeros(rows.len())?)?;
        self.projector.executor.add_normalized(&dense_norms[1], &update, out)?;

        self.projector.executor.normalize_into(router_norm, rows, &mut normed);
        self.route(experts, &normed)?;
        self.projector.executor.normalize_into(&expert_norms[0], rows, &mut normed);
        self.experts(experts, &normed, update.zeros(rows.len())?)?;
        self.projector.executor.add_normalized(&expert_norms[1], &update, out)?;

        (self.scratch.queries, self.scratch.keys) = (normed, update);
        Ok(())
    }
}
