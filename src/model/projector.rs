//! Products with a model's matrices, and with the adapters that lie over them.

use super::blocks::{Experts, Linear, Perceptron};
use super::{Adapters, Input};
use crate::backend::cpu::{Affine, Buffer, Executor, Finish, Matrix, Mixture, Routing, Target, Weights};
use crate::error::Result;

/// The rows that a tensor is multiplied by.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub tensor: &'a str,
    /// Each row is the first `width` of `stride` values.
    pub rows: &'a [f32],
    pub width: usize,
    pub stride: usize,
    pub stack: Stack<'a>,
}

/// Which of a tensor's matrices each row meets.
#[derive(Clone, Copy)]
pub enum Stack<'a> {
    Single,
    /// One for each head. The rows are those of each token's heads in turn.
    Heads(usize),
    /// `ids` has `n_used` experts for each row.
    Experts {
        ids: &'a [u32],
        n_used: usize,
        n_expert: usize,
    },
}

pub type Observer<'a> = &'a mut dyn FnMut(Observed);

pub struct Projector<'a, 'p> {
    pub executor: &'a mut Executor,
    pub weights: &'a Weights,
    pub adapters: &'a Adapters,
    pub low_rank: &'a mut Buffer,
    pub observer: Option<Observer<'p>>,
}

fn scaled(matrix: Matrix, scale: f32) -> Affine {
    Affine { matrix, scale, bias: None }
}

/// A tensor that holds several matrices is reported with the first.
fn observe(observer: &mut Option<Observer>, linear: &Linear, (rows, stride): (&[f32], usize), stack: Stack) {
    if let Some(observer) = observer.as_mut().filter(|_| linear.first_row == 0) {
        observer(Observed { tensor: &linear.tensor, rows, width: linear.inputs, stride, stack });
    }
}

impl Projector<'_, '_> {
    /// Multiplies `rows` by each matrix. `finish` is [`Finish::Store`] or [`Finish::Add`].
    pub fn project<const N: usize>(
        &mut self,
        rows: &[f32],
        finish: Finish<Affine>,
        mut targets: [(&Linear, &mut [f32]); N],
    ) -> Result<()> {
        let weights = self.weights;
        self.executor.project(
            rows,
            targets.each_mut().map(|(linear, out)| Target::new(linear.affine(weights), finish, out)),
        )?;
        for (linear, out) in targets {
            observe(&mut self.observer, linear, (rows, linear.inputs), Stack::Single);
            for update in self.adapters.updates(linear) {
                let low_rank = self.low_rank.resize(out.len() / linear.outputs * update.a.rows)?;
                self.executor.project(rows, [Target::new(scaled(update.a, 1.0), Finish::Store, low_rank)])?;
                let b =
                    scaled(update.b.slice(linear.first_row..linear.first_row + linear.outputs), update.scale);
                self.executor.project(low_rank, [Target::new(b, Finish::Add, out)])?;
            }
        }
        Ok(())
    }

    /// Multiplies `rows` by one matrix, into a buffer that it sizes.
    pub fn project_into<'o>(
        &mut self,
        rows: &[f32],
        linear: &Linear,
        out: &'o mut Buffer,
    ) -> Result<&'o mut [f32]> {
        let out = out.resize(rows.len() / linear.inputs * linear.outputs)?;
        self.project(rows, Finish::Store, [(linear, out)])?;
        Ok(out)
    }

    /// Multiplies the start of each head of `rows` by that head's matrix, into the start of that head of `out`.
    pub fn project_heads(
        &mut self,
        rows: &[f32],
        stack: &Linear,
        n_head: usize,
        n_tokens: usize,
        out: &mut [f32],
    ) -> Result<()> {
        observe(&mut self.observer, stack, (rows, rows.len() / (n_tokens * n_head)), Stack::Heads(n_head));
        self.executor.project_heads(|head| stack.nth(self.weights, head), (n_tokens, n_head), rows, out)
    }

    /// The first half of a perceptron, into `inner`.
    pub fn expand(
        &mut self,
        perceptron: &Perceptron,
        rows: &[f32],
        inner: &mut Buffer,
        gates: &mut Buffer,
    ) -> Result<()> {
        let (Perceptron { gate, up, .. }, activation) = (perceptron, perceptron.activation);
        let is_plain = |linear: &Linear| self.adapters.updates(linear).next().is_none();
        if self.observer.is_none() && gate.iter().chain([up]).all(is_plain) {
            let finish = gate.as_ref().map_or(Finish::Activate(activation), |gate| {
                Finish::Gated(activation, gate.affine(self.weights))
            });
            let inner = inner.resize(rows.len() / up.inputs * up.outputs)?;
            return self.executor.project(rows, [Target::new(up.affine(self.weights), finish, inner)]);
        }
        // Adapters add to a product before its activation, so the two cannot be one step.
        let inner = self.project_into(rows, up, inner)?;
        let gates = gate.as_ref().map(|gate| self.project_into(rows, gate, gates)).transpose()?;
        self.executor.activate(activation, gates.as_deref(), inner, up.outputs);
        Ok(())
    }

    /// Adds the outputs of each row's experts to `out`.
    pub fn mix_experts(
        &mut self,
        block: &Experts,
        routing: &Routing,
        rows: &[f32],
        out: &mut [f32],
    ) -> Result<()> {
        let (Experts { gate, up, down, rule, .. }, weights) = (block, self.weights);
        for stacks in [&[gate, up][..], &[down]] {
            for expert in routing.visited() {
                stacks.iter().for_each(|stack| weights.read_ahead(stack.weights, expert));
            }
        }
        let expert = |index: usize| [gate, up, down].map(|stack| stack.nth(weights, index));
        let mixture = Mixture { expert: &expert, activation: block.activation };
        let inner = self.executor.mix_experts(&mixture, routing, rows, out)?;

        let routed = |ids, n_used| Stack::Experts { ids, n_used, n_expert: rule.n_expert };
        for stack in [gate, up] {
            observe(&mut self.observer, stack, (rows, stack.inputs), routed(&routing.choices, rule.n_used));
        }
        observe(&mut self.observer, down, (inner, down.inputs), routed(&routing.experts, 1));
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
            self.executor
                .project(low_rank, [Target::new(scaled(update.b, update.scale), Finish::Add, hidden)])?;
        }
        Ok(())
    }
}
