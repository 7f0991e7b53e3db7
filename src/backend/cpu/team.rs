//! Sharing out tasks among threads, each with scratch of its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Buffer;
use super::pool::Pool;
use crate::error::Result;
use crate::kernels::{self, Kernels, Line, MATMUL_LINES};

/// Floats that make a row-wise task worth handing to another thread.
const TASK_FLOATS: usize = 8192;

/// What one thread works with.
pub struct Worker {
    pub kernels: &'static dyn Kernels,
    pub matmul: Vec<Line>,
    /// As long as the latest [`Team::reserve`] asked for.
    pub scratch: Buffer,
}

/// Keeps each worker's lock on a cache line of its own.
#[repr(align(64))]
struct Seat(Mutex<Worker>);

pub struct Team {
    pool: Pool,
    seats: Vec<Seat>,
    threads: usize,
}

impl Default for Team {
    fn default() -> Self {
        Self { pool: Pool::new(kernels::cores()), seats: Vec::new(), threads: 0 }
    }
}

/// Says once if a caller asks for more threads than the settings or the board leave cores for.
pub fn warn_of_excess(wanted: usize) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    let (cores, usable) = (kernels::cores(), Team::usable_threads(wanted));
    if cores.are_chosen() && wanted > usable && !WARNED.swap(true, Ordering::Relaxed) {
        log_warn!("libllama-rs: {wanted} threads were asked for, but {usable} run, on {cores}");
    }
}

/// A panic leaves only scratch behind, which the next task overwrites.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Team {
    /// As many of `wanted` threads as the CPUs allow.
    pub fn usable_threads(wanted: usize) -> usize {
        wanted.clamp(1, kernels::cores().max_workers())
    }

    pub fn set_threads(&mut self, wanted: usize) -> Result<()> {
        self.threads = self.pool.grow(Self::usable_threads(wanted))?;
        let worker = || Worker {
            kernels: kernels::active(),
            matmul: vec![Line::default(); MATMUL_LINES],
            scratch: Buffer::default(),
        };
        self.seats.resize_with(self.threads.max(self.seats.len()), || Seat(Mutex::new(worker())));
        Ok(())
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Gives every worker at least this much scratch.
    pub fn reserve(&mut self, floats: usize) -> Result<()> {
        for Seat(worker) in &mut self.seats[..self.threads] {
            let scratch = &mut worker.get_mut().unwrap_or_else(PoisonError::into_inner).scratch;
            if scratch.len() < floats {
                scratch.resize(floats)?;
            }
        }
        Ok(())
    }

    /// Runs `work` on every task. Each thread takes the next one when it is free.
    pub fn for_each<T: Send>(
        &mut self,
        tasks: impl Iterator<Item = T> + Send,
        work: impl Fn(&mut Worker, T) + Sync,
    ) {
        let mut tasks = tasks.fuse();
        let first_two = [tasks.next(), tasks.next()];
        let shared = first_two[1].is_some() && self.threads > 1;
        let (tasks, seats) = (Mutex::new(first_two.into_iter().flatten().chain(tasks)), &self.seats);
        let next = || lock(&tasks).next();
        let job = |index: usize| {
            let worker = &mut *lock(&seats[index].0);
            while let Some(task) = next() {
                work(worker, task);
            }
        };
        if shared || !self.pool.caller_works() { self.pool.run(self.threads, &job) } else { job(0) }
    }

    /// Runs `work` on every row and its index. `cost` is about how many floats one row's work touches.
    pub fn for_rows<T: Send>(
        &mut self,
        rows: &mut [T],
        len: usize,
        cost: usize,
        work: impl Fn(&mut Worker, usize, &mut [T]) + Sync,
    ) {
        let per_task = TASK_FLOATS.div_ceil(cost);
        self.for_each(rows.chunks_mut(per_task * len).enumerate(), |worker, (task, rows)| {
            for (index, row) in rows.chunks_exact_mut(len).enumerate() {
                work(worker, task * per_task + index, row);
            }
        });
    }
}
