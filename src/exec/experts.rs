//! A mixture of experts: tokens are grouped by expert, so that each expert's weights are read once.

use std::ops::Range;

use super::products::{self, Shares, TASK_LINES, TASK_TOKENS};
use super::{Activation, Affine, Executor, Finish, Rows, Target};
use crate::error::{Result, try_resize};
use crate::kernels::{GridMut, Inputs, LANES, Norm};

pub struct Mixture<'a> {
    pub n_expert: usize,
    pub n_used: usize,
    /// The gate, up and down matrices of an expert.
    pub expert: &'a (dyn Fn(usize) -> [Affine<'a>; 3] + Sync),
}

/// A slot is one token's visit to one expert. Slots are ordered by expert, then by token.
#[derive(Default)]
pub struct Routing {
    /// Expert, token and weight of each slot.
    visits: Vec<(u32, u32, f32)>,
    ranking: Vec<u32>,
    tokens: Vec<u32>,
    weights: Vec<f32>,
    /// The experts that have any slots.
    groups: Vec<(usize, Range<usize>)>,
}

impl Routing {
    /// Sends each token to its best experts, weighted by the softmax over those.
    fn route(&mut self, scores: &[f32], n_expert: usize, n_used: usize) -> Result<()> {
        try_resize(&mut self.visits, scores.len() / n_expert * n_used, (0, 0, 0.0), "routing")?;
        for (token, (scores, visits)) in
            (0..).zip(scores.chunks_exact(n_expert).zip(self.visits.chunks_exact_mut(n_used)))
        {
            let score = |expert: u32| scores[expert as usize];
            let better = |a: &u32, b: &u32| score(*b).total_cmp(&score(*a)).then(a.cmp(b));
            self.ranking.clear();
            self.ranking.extend(0..n_expert as u32);
            self.ranking.select_nth_unstable_by(n_used - 1, better);
            let chosen = &mut self.ranking[..n_used];
            chosen.sort_unstable_by(better);
            for (visit, &expert) in visits.iter_mut().zip(&*chosen) {
                *visit = (expert, token, (score(expert) - score(chosen[0])).exp());
            }
            let total: f32 = visits.iter().map(|visit| visit.2).sum();
            visits.iter_mut().for_each(|visit| visit.2 /= total);
        }
        self.visits.sort_unstable_by_key(|&(expert, token, _)| (expert, token));
        self.tokens.clear();
        self.weights.clear();
        self.groups.clear();
        for group in self.visits.chunk_by(|a, b| a.0 == b.0).flat_map(|group| group.chunks(TASK_TOKENS)) {
            self.groups.push((group[0].0 as usize, self.tokens.len()..self.tokens.len() + group.len()));
            self.tokens.extend(group.iter().map(|visit| visit.1));
            self.weights.extend(group.iter().map(|visit| visit.2));
        }
        Ok(())
    }
}

impl Executor {
    /// Adds the chosen experts' outputs for `norm(hidden)` to `hidden`. `scores` are the router's.
    pub fn mix_experts(
        &mut self,
        mixture: &Mixture,
        scores: &[f32],
        norm: Option<&Norm>,
        hidden: &mut [f32],
    ) -> Result<()> {
        let Self { team, prepared, routing, between } = self;
        routing.route(scores, mixture.n_expert, mixture.n_used)?;
        let Routing { tokens, weights, groups, .. } = &*routing;
        let [gate, up, down] = (mixture.expert)(0).map(|affine| affine.matrix);

        prepared.fill(team, Rows { values: hidden, norm }, up.cols, [gate.ty, up.ty])?;
        let mut inner = between.resize(tokens.len() * up.rows)?;
        let targets = groups.iter().filter_map(|(expert, slots)| {
            let [gate, up, _] = (mixture.expert)(*expert);
            let out = inner.split_off_mut(..slots.len() * up.matrix.rows)?;
            Some((Target::new(up, Finish::Gated(Activation::Silu, gate), out), &tokens[slots.clone()]))
        });
        products::run(team, prepared, tokens.len() * up.panels(), up.cols, targets)?;

        // With one slot an expert, the one-token kernels apply.
        let many = groups.len() < tokens.len();
        prepared.fill_for(team, Rows::plain(between), down.cols, [down.ty], many)?;
        let inputs = prepared.inputs(down.ty);
        let widest = TASK_LINES / groups.iter().map(|(_, slots)| slots.len()).max().unwrap_or(1);
        let (mut shares, mut out) =
            (Shares::new(team, tokens.len() * down.panels(), down.cols), GridMut::new(hidden, down.rows));
        // A task owns its columns and adds the experts in their order, so no sum depends on the threads.
        let tasks = std::iter::from_fn(|| {
            Some((down.rows - out.cols(), shares.take(&mut out, tokens.len(), widest)?))
        });
        team.reserve(TASK_LINES * LANES)?;
        team.for_each(tasks, |worker, (first, mut out)| {
            for (expert, slots) in groups {
                let inputs = Inputs { tokens: &inputs.tokens[slots.clone()], ..inputs };
                let [.., down] = (mixture.expert)(*expert);
                let sums = down.sums(
                    worker.kernels,
                    first..first + out.cols(),
                    inputs,
                    worker.scratch.lines(),
                    &mut worker.matmul,
                );
                worker.kernels.scatter(sums, &tokens[slots.clone()], &weights[slots.clone()], &mut out);
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_grouped_by_expert_and_weighted_within_a_token() {
        let mut routing = Routing::default();
        routing.route(&[0.0, 5.0, -1.0, 5.0, 3_f32.ln(), 0.0, -9.0, -9.0], 4, 2).unwrap();
        assert_eq!(routing.groups, [(0, 0..1), (1, 1..3), (3, 3..4)]);
        assert_eq!(routing.tokens, [1, 0, 1, 0]);
        assert!(
            routing
                .weights
                .iter()
                .zip([0.75, 0.5, 0.25, 0.5])
                .all(|(found, expected)| (found - expected).abs() < 1e-6)
        );
    }
}
