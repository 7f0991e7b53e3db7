//! The steps of layers that keep a state of fixed size: tasks are a sequence's tokens times some channels or a head.

use super::Executor;
use crate::error::Result;
use crate::kernels::{Activation, Convolution, DELTA_TOKENS, DeltaToken, GridMut, Norm};
use crate::memory::RunState;

/// Channels in one task of a convolution.
const TASK_CHANNELS: usize = 512;

/// Which value heads share a query and a key.
#[derive(Clone, Copy)]
pub enum ValueOrder {
    /// Every `n_key`th.
    Cycling,
    /// Neighbours. One row holds their rates and then their decays, group by group, and is given as both.
    Grouped,
}

/// The heads of a gated delta net, and what it does to them beside the delta rule.
pub struct DeltaHeads {
    pub dim: usize,
    pub n_key: usize,
    pub n_value: usize,
    pub order: ValueOrder,
    /// For each value head: the state decays by `exp(decay_scale * softplus(x + decay_bias))`.
    pub decay_scale: Vec<f32>,
    pub decay_bias: Vec<f32>,
    /// Gives queries and keys their length.
    pub query_norm: Norm,
    pub key_norm: Norm,
    pub output_norm: Norm,
}

impl DeltaHeads {
    /// The length of a token's queries, keys and values together.
    pub fn channels(&self) -> usize {
        (2 * self.n_key + self.n_value) * self.dim
    }

    fn key_head(&self, head: usize) -> usize {
        match self.order {
            ValueOrder::Cycling => head % self.n_key,
            ValueOrder::Grouped => head / (self.n_value / self.n_key),
        }
    }

    /// Where a token's rate and its decay for a value head are in their inputs.
    fn rate_and_decay(&self, token: usize, head: usize) -> [usize; 2] {
        match self.order {
            ValueOrder::Cycling => [token * self.n_value + head; 2],
            ValueOrder::Grouped => {
                let group = self.n_value / self.n_key;
                let rate = 2 * token * self.n_value + self.key_head(head) * group + head;
                [rate, rate + group]
            }
        }
    }
}

/// A row for each token of the pass.
pub struct DeltaInputs<'a> {
    /// Queries, keys, then values.
    pub heads: &'a [f32],
    pub gates: &'a [f32],
    pub decays: &'a [f32],
    pub rates: &'a [f32],
}

fn softplus(x: f32) -> f32 {
    if x > 20.0 { x } else { x.exp().ln_1p() }
}

pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

/// Gives each run its rows. The runs are in order, but may leave out tokens.
fn with_rows<'a, 'r>(
    runs: impl Iterator<Item = RunState<'a>>,
    mut rows: GridMut<'r>,
) -> impl Iterator<Item = (RunState<'a>, GridMut<'r>)> {
    let mut next = 0;
    runs.map(move |run| {
        rows.take_rows(run.tokens.start - next);
        next = run.tokens.end;
        let rows = rows.take_rows(run.tokens.len());
        (run, rows)
    })
}

impl Executor {
    /// Filters `rows` in place along each run.
    pub fn convolve<'a>(
        &mut self,
        filter: &Convolution,
        runs: impl Iterator<Item = RunState<'a>> + Send,
        rows: GridMut,
    ) {
        let tasks = with_rows(runs, rows).flat_map(|(run, mut rows)| {
            let histories = run.conv.chunks_mut(TASK_CHANNELS * filter.history_len());
            (0..)
                .step_by(TASK_CHANNELS)
                .zip(histories)
                .map(move |(first, history)| (first, history, rows.take_cols(rows.cols().min(TASK_CHANNELS))))
        });
        self.team.for_each(tasks, |worker, (first, history, mut rows)| {
            worker.kernels.convolve(filter, first, history, &mut rows);
        });
    }

    /// Takes each run's state through its tokens, and writes the gated answers to their queries.
    pub fn delta_net<'a>(
        &mut self,
        heads: &DeltaHeads,
        inputs: &DeltaInputs,
        runs: impl Iterator<Item = RunState<'a>> + Send,
        out: &mut [f32],
    ) -> Result<()> {
        let DeltaHeads { dim, n_key, n_value, .. } = *heads;
        self.team.reserve(DELTA_TOKENS * 2 * dim)?;
        let runs = with_rows(runs, GridMut::new(out, n_value * dim));
        let tasks = runs.flat_map(|(RunState { tokens, state, .. }, mut out)| {
            let states = state.chunks_exact_mut(dim * dim).enumerate();
            states.map(move |(head, state)| (head, tokens.clone(), state, out.take_cols(dim)))
        });
        self.team.for_each(tasks, |worker, (head, run, state, mut out)| {
            let (kernels, key_head) = (worker.kernels, heads.key_head(head));
            for first in run.clone().step_by(DELTA_TOKENS) {
                let (group, mut tokens) =
                    (first..run.end.min(first + DELTA_TOKENS), [DeltaToken::default(); DELTA_TOKENS]);
                let places = tokens.iter_mut().zip(worker.scratch.chunks_exact_mut(2 * dim));
                for (index, (token, place)) in group.clone().zip(places) {
                    let part = |part: usize| &inputs.heads[index * heads.channels() + part * dim..][..dim];
                    let (query, key) = place.split_at_mut(dim);
                    query.copy_from_slice(part(key_head));
                    key.copy_from_slice(part(n_key + key_head));
                    kernels.normalize(&heads.query_norm, query);
                    kernels.normalize(&heads.key_norm, key);
                    let [rate, decay] = heads.rate_and_decay(index, head);
                    let pace = softplus(inputs.decays[decay] + heads.decay_bias[head]);
                    let (decay, rate) = ((pace * heads.decay_scale[head]).exp(), sigmoid(inputs.rates[rate]));
                    *token = DeltaToken { query, key, value: part(2 * n_key + head), decay, rate };
                }
                let mut answers = out.take_rows(group.len());
                kernels.delta_rule(&tokens[..group.len()], state, &mut answers);
                for (row, index) in group.enumerate() {
                    let gate = &inputs.gates[(index * n_value + head) * dim..][..dim];
                    kernels.normalize(&heads.output_norm, answers.row(row));
                    kernels.activate(Activation::Silu, Some(gate), answers.row(row));
                }
            }
        });
        Ok(())
    }
}
