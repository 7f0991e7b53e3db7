//! The steps of a forward pass, run on threads over buffers that are allocated once.

mod attention;
mod buffer;
mod entry;
mod experts;
mod heads;
mod placement;
#[allow(unsafe_code)]
mod pool;
mod prepared;
mod products;
mod recurrent;
mod routing;
mod team;
mod weights;

pub use attention::Queries;
pub use buffer::Buffer;
pub use entry::Part;
pub use experts::Mixture;
pub use heads::{Angles, HeadSteps};
pub use placement::{Footprint, Placement};
pub use products::{Affine, Target};
pub use recurrent::{DeltaHeads, DeltaInputs, ValueOrder, sigmoid};
pub use routing::{Gating, Groups, Routing, RoutingRule};
pub use team::{Team, Worker};
pub use weights::{WeightId, WeightPlan, Weights};

pub use crate::kernels::{
    Activation, Convolution, Finish, GridMut, LANES, MAX_TAPS, Matrix, Norm, RopeStyle, Scoring, Span,
};

use crate::error::Result;
use crate::kernels;

#[derive(Default)]
pub struct Executor {
    team: team::Team,
    prepared: prepared::Prepared,
    /// What a step keeps between its two halves: cache rows, or the experts' hidden values.
    between: Buffer,
    /// The rows of all tokens, head by head.
    by_head: Vec<u32>,
}

impl Executor {
    /// Runs `steps` with up to `threads` threads.
    pub fn run<T>(&mut self, threads: usize, steps: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        team::warn_of_excess(threads);
        self.team.set_threads(threads)?;
        kernels::cores().as_first_worker(|| steps(self))
    }

    /// The scratch of the threads themselves.
    pub fn thread_bytes(threads: usize) -> usize {
        let lines = 2 * products::TASK_LINES + kernels::MatmulScratch::LINES;
        team::Team::usable_threads(threads) * lines * size_of::<kernels::Line>()
    }

    /// Multiplies the same rows by several matrices, as one step.
    pub fn project<const N: usize>(&mut self, rows: &[f32], targets: [Target; N]) -> Result<()> {
        let cols = targets[0].affine.matrix.cols;
        let types = targets.iter().flat_map(Target::matrices).map(|matrix| matrix.ty);
        self.prepared.fill(&mut self.team, rows, cols, types)?;
        let tokens = self.prepared.inputs(targets[0].affine.matrix.ty).tokens;
        let lines = tokens.len() * targets.iter().map(|target| target.affine.matrix.panels()).sum::<usize>();
        products::run(
            &mut self.team,
            &self.prepared,
            lines,
            cols,
            targets.into_iter().map(|target| (target, tokens)),
        )
    }

    /// Multiplies the start of each head of `rows` by that head's matrix, into the start of that head of `out`.
    pub fn project_heads<'a>(
        &mut self,
        matrix: impl Fn(usize) -> Affine<'a> + Sync,
        (n_tokens, n_head): (usize, usize),
        rows: &[f32],
        out: &'a mut [f32],
    ) -> Result<()> {
        let (first, count) = (matrix(0).matrix, n_tokens * n_head);
        let (in_stride, out_stride) = (rows.len() / count, out.len() / count);
        self.prepared.fill_for(&mut self.team, (rows, in_stride), first.cols, [first.ty], n_tokens > 1)?;
        self.by_head.clear();
        self.by_head.extend((0..n_head as u32).flat_map(|head| (head..count as u32).step_by(n_head)));
        let mut out = GridMut::new(out, n_head * out_stride);
        let targets = self.by_head.chunks_exact(n_tokens).enumerate().map(|(head, rows)| {
            let out = out.take_cols(out_stride).take_cols(first.rows);
            (Target { affine: matrix(head), finish: Finish::Store, out }, rows)
        });
        products::run(&mut self.team, &self.prepared, count * first.panels(), first.cols, targets)
    }

    /// Runs `work` on every row and its index.
    pub fn for_rows(&mut self, rows: &mut [f32], len: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
        self.team.for_rows(rows, len, len, |_, index, row| work(index, row));
    }

    pub fn normalize(&mut self, norm: &Norm, rows: &mut [f32]) {
        let len = norm.weight.len();
        self.team.for_rows(rows, len, len, |worker, _, row| worker.kernels.normalize(norm, row));
    }

    /// `out = norm(rows)`.
    pub fn normalize_into(&mut self, norm: &Norm, rows: &[f32], out: &mut [f32]) {
        let len = norm.weight.len();
        self.team.for_rows(out, len, len, |worker, index, out| {
            out.copy_from_slice(&rows[index * len..][..len]);
            worker.kernels.normalize(norm, out);
        });
    }

    /// `out += norm(rows)`.
    pub fn add_normalized(&mut self, norm: &Norm, rows: &[f32], out: &mut [f32]) -> Result<()> {
        let len = norm.weight.len();
        self.team.reserve(len)?;
        self.team.for_rows(out, len, len, |worker, index, out| {
            let normed = &mut worker.scratch[..len];
            normed.copy_from_slice(&rows[index * len..][..len]);
            worker.kernels.normalize(norm, normed);
            worker.kernels.add_scaled(out, normed, 1.0);
        });
        Ok(())
    }

    /// Adds `addend` to every row.
    pub fn add(&mut self, addend: &[f32], rows: &mut [f32]) {
        self.team.for_rows(rows, addend.len(), addend.len(), |worker, _, row| {
            worker.kernels.add_scaled(row, addend, 1.0)
        });
    }

    /// `x = f(x)`, or `x = f(gate) * x`.
    pub fn activate(&mut self, activation: Activation, gates: Option<&[f32]>, rows: &mut [f32], len: usize) {
        self.team.for_rows(rows, len, len, |worker, index, row| {
            worker.kernels.activate(activation, gates.map(|gates| &gates[index * len..][..len]), row);
        });
    }
}
