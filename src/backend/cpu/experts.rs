//! A mixture of experts: tokens are grouped by expert, so that each expert's weights are read once.

use super::products::{self, Shares, TASK_LINES};
use super::routing::Routing;
use super::{Affine, Compute, ProductTarget};
use crate::error::Result;
use crate::kernels::{Finish, GridMut, Inputs, LANES};

pub struct Mixture<'a> {
    /// An expert's up matrix, and what becomes of its product.
    pub up: &'a (dyn Fn(usize) -> (Affine<'a>, Finish<Affine<'a>>) + Sync),
    pub down: &'a (dyn Fn(usize) -> Affine<'a> + Sync),
}

impl Compute {
    /// Adds the outputs of each row's experts to `out`. Gives their inner values, a row for each slot.
    pub fn mix_experts(
        &mut self,
        mixture: &Mixture,
        routing: &Routing,
        rows: &[f32],
        out: &mut [f32],
    ) -> Result<&[f32]> {
        let Self { team, prepared, between, .. } = self;
        let Routing { tokens, weights, groups, .. } = routing;
        let ((Affine { matrix: up, .. }, finish), down) = ((mixture.up)(0), (mixture.down)(0).matrix);
        let gate = if let Finish::Gated(_, gate) = finish { gate.matrix } else { up };

        prepared.fill(team, rows, up.cols, [gate.ty, up.ty])?;
        let mut inner = between.resize(tokens.len() * up.rows)?;
        let mut targets = groups.iter().filter_map(|(expert, slots)| {
            let (up, finish) = (mixture.up)(*expert);
            let out = inner.split_off_mut(..slots.len() * up.matrix.rows)?;
            Some((ProductTarget::new(up, finish, out), &tokens[slots.clone()]))
        });
        products::run(team, prepared, tokens.len() * up.panels(), up.cols, &mut targets)?;

        // With one slot an expert, the one-token kernels apply.
        let many = groups.len() < tokens.len();
        prepared.fill_for(team, (between, down.cols), down.cols, [down.ty], many)?;
        let inputs = prepared.inputs(down.ty);
        let widest = TASK_LINES / groups.iter().map(|(_, slots)| slots.len()).max().unwrap_or(1);
        let (mut shares, mut out) =
            (Shares::new(team, tokens.len() * down.panels(), down.cols), GridMut::new(out, down.rows));
        // A task owns its columns and adds the experts in their order, so no sum depends on the threads.
        let tasks = std::iter::from_fn(|| {
            Some((down.rows - out.cols(), shares.take(&mut out, tokens.len(), widest)?))
        });
        team.reserve(TASK_LINES * LANES)?;
        team.for_each(tasks, |worker, (first, mut out)| {
            for (expert, slots) in groups {
                let inputs = Inputs { tokens: &inputs.tokens[slots.clone()], ..inputs };
                let sums = (mixture.down)(*expert).sums(
                    worker.kernels,
                    first..first + out.cols(),
                    inputs,
                    worker.scratch.lines(),
                    &mut worker.matmul,
                );
                worker.kernels.scatter(sums, &tokens[slots.clone()], &weights[slots.clone()], &mut out);
            }
        });
        Ok(between)
    }
}
