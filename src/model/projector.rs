//! Products with a model's matrices, and with the adapters that lie over them.

use super::blocks::{Linear, Perceptron};
use super::{Adapters, Input};
use crate::error::Result;
use crate::exec::{Affine, Buffer, Executor, Finish, Matrix, Rows, Target, Weights};

pub struct Projector<'a> {
    pub executor: &'a mut Executor,
    pub weights: &'a Weights,
    pub adapters: &'a Adapters,
    pub low_rank: &'a mut Buffer,
}

fn scaled(matrix: Matrix, scale: f32) -> Affine {
    Affine { matrix, scale, bias: None }
}

impl Projector<'_> {
    /// Multiplies `rows` by each matrix. `finish` is [`Finish::Store`] or [`Finish::Add`].
    pub fn project<const N: usize>(
        &mut self,
        rows: Rows,
        finish: Finish<Affine>,
        mut targets: [(&Linear, &mut [f32]); N],
    ) -> Result<()> {
        let weights = self.weights;
        self.executor.project(
            rows,
            targets.each_mut().map(|(linear, out)| Target::new(linear.affine(weights), finish, out)),
        )?;
        for (linear, out) in targets {
            for update in self.adapters.updates(linear) {
                let outputs = linear.first_row..linear.first_row + linear.affine(weights).matrix.rows;
                let low_rank = self.low_rank.resize(out.len() / outputs.len() * update.a.rows)?;
                self.executor.project(rows, [Target::new(scaled(update.a, 1.0), Finish::Store, low_rank)])?;
                let b = scaled(update.b.slice(outputs), update.scale);
                self.executor.project(Rows::plain(low_rank), [Target::new(b, Finish::Add, out)])?;
            }
        }
        Ok(())
    }

    /// The first half of a perceptron, into `inner`.
    pub fn expand(
        &mut self,
        perceptron: &Perceptron,
        rows: Rows,
        inner: &mut Buffer,
        gates: &mut Buffer,
    ) -> Result<()> {
        let Perceptron { gate, up, activation, .. } = perceptron;
        let (affine, activation) = (up.affine(self.weights), *activation);
        let inner = inner.resize(rows.values.len() / affine.matrix.cols * affine.matrix.rows)?;
        if gate.iter().chain([up]).all(|linear| self.adapters.updates(linear).next().is_none()) {
            let finish = gate.as_ref().map_or(Finish::Activate(activation), |gate| {
                Finish::Gated(activation, gate.affine(self.weights))
            });
            return self.executor.project(rows, [Target::new(affine, finish, inner)]);
        }
        // Adapters add to a product before its activation, so the two cannot be one step.
        self.project(rows, Finish::Store, [(up, inner)])?;
        if let Some(gate) = gate {
            self.project(rows, Finish::Store, [(gate, gates.resize(inner.len())?)])?;
        }
        self.executor.activate(activation, gate.as_ref().map(|_| &gates[..]), inner, affine.matrix.rows);
        Ok(())
    }

    /// Adds what adapters change in the rows of `table` to the inputs that are tokens.
    pub fn adapt_embeddings(&mut self, table: &Linear, input: &[Input], hidden: &mut [f32]) -> Result<()> {
        for update in self.adapters.updates(table) {
            let low_rank = self.low_rank.resize(input.len() * update.a.cols)?;
            self.executor.for_rows(low_rank, update.a.cols, |index, row| match input[index] {
                Input::Token(token) => update.a.read_row(token as usize, row),
                Input::Embedding(_) => row.fill(0.0),
            });
            self.executor.project(
                Rows::plain(low_rank),
                [Target::new(scaled(update.b, update.scale), Finish::Add, hidden)],
            )?;
        }
        Ok(())
    }
}
