//! Threads that join the caller in one job after another, with no allocation and no system call between jobs.
//!
//! A job is open until its caller has run it. Workers that come in time take part, and the caller waits only for
//! those, so a worker that has lost its CPU holds nobody up.

use std::any::Any;
use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::os::cpus;

/// How long a thread spins before it sleeps: longer than sampling a token takes.
const SPIN: Duration = Duration::from_micros(400);

// The fields of `Shared::state`, from the lowest bit up.
/// How many workers are inside the job.
const INSIDE: u64 = 0xffff;
/// Workers with an index below this field may enter. Zero when no job is open.
const ADMITTED_SHIFT: u32 = 16;
const ADMITTED: u64 = 0xffff << ADMITTED_SHIFT;
/// The job's number.
const SERIAL_SHIFT: u32 = 32;

/// Takes the worker's index. The caller is worker 0.
type Job<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
struct Shared {
    state: AtomicU64,
    job: UnsafeCell<Option<Job<'static>>>,
    stop: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    job_opened: Signal,
    job_left: Signal,
}

// SAFETY: `job` is written only while no job is open and nobody is inside, and read only by workers inside.
unsafe impl Sync for Shared {}

#[derive(Default)]
pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// Starts workers until there are `threads`, the caller included, and returns how many of those there are.
    pub fn grow(&mut self, threads: usize) -> usize {
        while self.workers.len() + 1 < threads {
            let (shared, index) = (Arc::clone(&self.shared), self.workers.len() + 1);
            match std::thread::Builder::new()
                .name(format!("llama-rs-{index}"))
                .spawn(move || shared.serve(index))
            {
                Ok(worker) => self.workers.push(worker),
                // Fewer threads give the same results.
                Err(_) => return index,
            }
        }
        threads
    }

    /// Runs `job` here, and on up to `threads - 1` workers. A panic in any of them goes on from here.
    pub fn run(&mut self, threads: usize, job: Job) {
        let shared = &*self.shared;
        // SAFETY: the last job is closed and left, so nobody reads the slot. The borrow is not used after this
        // call, which neither returns nor unwinds until this job is closed and left as well.
        unsafe { *shared.job.get() = Some(std::mem::transmute::<Job, Job<'static>>(job)) };
        let closed = ((shared.state.load(Relaxed) >> SERIAL_SHIFT) + 1) << SERIAL_SHIFT;
        shared.state.store(closed | ((threads as u64) << ADMITTED_SHIFT), SeqCst);
        shared.job_opened.notify();

        let own = catch_unwind(AssertUnwindSafe(|| job(0)));
        shared.state.fetch_and(!ADMITTED, SeqCst);
        shared.job_left.wait(|| shared.state.load(SeqCst) & INSIDE == 0);
        let other = shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(panic) = own.err().or(other) {
            resume_unwind(panic);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
        self.shared.job_opened.notify();
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        cpus::init().place_worker(index);
        let mut done = 0;
        loop {
            let admits = |state: u64| {
                state >> SERIAL_SHIFT != done && (state & ADMITTED) >> ADMITTED_SHIFT > index as u64
            };
            self.job_opened.wait(|| admits(self.state.load(SeqCst)) || self.stop.load(SeqCst));
            if self.stop.load(Relaxed) {
                return;
            }
            let Ok(state) =
                self.state.fetch_update(Acquire, Relaxed, |state| admits(state).then_some(state + 1))
            else {
                continue;
            };
            done = state >> SERIAL_SHIFT;
            // SAFETY: we are inside, so the slot holds this job and its caller is waiting for us.
            if let Some(job) = unsafe { *self.job.get() }
                && let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(index)))
            {
                *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
            }
            self.state.fetch_sub(1, SeqCst);
            self.job_left.notify();
        }
    }
}

/// Waiting for a condition on atomics: spinning at first, then asleep.
#[derive(Default)]
#[repr(align(64))]
struct Signal {
    has_sleepers: AtomicBool,
    lock: Mutex<()>,
    wake: Condvar,
}

impl Signal {
    fn wait(&self, ready: impl Fn() -> bool) {
        let mut started = None;
        loop {
            for _ in 0..256 {
                if ready() {
                    return;
                }
                std::hint::spin_loop();
            }
            if started.get_or_insert_with(Instant::now).elapsed() > SPIN {
                break;
            }
            // The thread that we wait for may need this CPU.
            std::thread::yield_now();
        }
        // The flag is set before each look, so a change after the look sees it.
        let waiting = |(): &mut ()| {
            self.has_sleepers.store(true, SeqCst);
            !ready()
        };
        drop(self.wake.wait_while(self.lock.lock().unwrap_or_else(PoisonError::into_inner), waiting));
    }

    /// Follows a `SeqCst` change of what `ready` reads.
    fn notify(&self) {
        if self.has_sleepers.load(SeqCst) && self.has_sleepers.swap(false, SeqCst) {
            drop(self.lock.lock());
            self.wake.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn admitted_workers_take_part_also_after_sleeping() {
        let mut pool = Pool::default();
        assert_eq!(pool.grow(5), 5);
        for threads in [5, 2, 4] {
            let (all_here, seen) = (Barrier::new(threads), AtomicU64::new(0));
            pool.run(threads, &|index| {
                all_here.wait();
                seen.fetch_add(1 << index, Relaxed);
            });
            assert_eq!(seen.into_inner(), (1 << threads) - 1);
            std::thread::sleep(5 * SPIN);
        }
    }

    #[test]
    fn a_workers_panic_reaches_the_caller_and_the_pool_goes_on() {
        let mut pool = Pool::default();
        pool.grow(2);
        let all_here = Barrier::new(2);
        let failing = |index: usize| {
            all_here.wait();
            assert_eq!(index, 0);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(2, &failing))).is_err());
        pool.run(2, &|_| _ = all_here.wait());
    }
}
