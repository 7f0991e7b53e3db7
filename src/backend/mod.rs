//! What it takes to run a [`Program`]: a [`Device`] that holds the weights, its [`Executor`] for each context, and
//! a [`KvStore`] for each cache.

pub mod cpu;
mod ubatch;

use std::sync::Arc;

pub use ubatch::{Input, Observed, Observer, OutputRows, Stack, Surroundings, Ubatch};

use crate::error::Result;
use crate::memory::{CacheShape, KvStore};
use crate::program::{Program, WeightId, WeightPlan};
use crate::source::Source;

/// The device that needs no choosing, with no weights yet.
pub fn host() -> Box<dyn Device> {
    Box::new(cpu::Cpu::default())
}

/// Holds the weights of one model.
pub trait Device: Send + Sync {
    /// What [`Self::load`] would take now.
    fn footprint(&self, plan: &WeightPlan, source: &Source, residency: Residency) -> Footprint;

    /// `progress` gets the share that is done, and stops the load by returning false.
    fn load(
        &mut self,
        plan: WeightPlan,
        source: &Source,
        residency: Residency,
        progress: &mut dyn FnMut(f32) -> bool,
    ) -> Result<()>;

    fn read_row(&self, table: WeightId, index: usize, row: &mut [f32]);

    fn kv_store(&self, shape: CacheShape, n_cells: usize) -> Result<Box<dyn KvStore>>;

    fn executor(self: Arc<Self>) -> Box<dyn Executor>;

    /// About what an executor needs for a ubatch, beside the memory and the outputs.
    fn compute_bytes(&self, program: &Program, n_tokens: usize, n_threads: usize) -> usize;
}

/// Runs the programs of one model for one context. It allocates nothing for a ubatch once one as large has run.
pub trait Executor: Send {
    fn run(&mut self, program: &Program, ubatch: Ubatch) -> Result<()>;
}

/// How a caller wants the weights held.
#[derive(Clone, Copy, Debug, Default)]
pub struct Residency {
    /// Lets the device copy matrices into the layout that it runs fastest, if memory allows.
    pub repack: bool,
    pub lock: bool,
}

/// The bytes that a model's matrices take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Copied: the system cannot drop these and read them again.
    pub private: usize,
    /// Mapped, and read for every token.
    pub dense: usize,
    /// Mapped, and read when a token is routed there.
    pub routed: usize,
    /// Mapped, with only some rows looked up.
    pub tables: usize,
}

impl Footprint {
    /// What must be in memory for the load to succeed.
    pub fn required(&self, lock: bool) -> usize {
        self.private + if lock { self.dense + self.routed + self.tables } else { 0 }
    }
}
