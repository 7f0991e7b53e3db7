//! A global that is computed once, and that a forked child can always use.
//!
//! `OnceLock` would wait for ever there if a thread of the parent was computing the value, since the child has only
//! the thread that forked.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

// No process has these ids. Any other state is the id of the process that is computing the value.
const EMPTY: u32 = 0;
const READY: u32 = u32::MAX;

/// For statics: the value is never dropped.
pub struct Once<T> {
    state: AtomicU32,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: one thread writes the value, and all only read it once `READY` says so.
unsafe impl<T: Send + Sync> Sync for Once<T> {}

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self { state: AtomicU32::new(EMPTY), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    pub fn get_or_init(&self, compute: impl FnOnce() -> T) -> &T {
        if self.state.load(Acquire) != READY {
            self.init(compute);
        }
        // SAFETY: the state is `READY`, so the value has been written and stays as it is.
        unsafe { (*self.value.get()).assume_init_ref() }
    }

    #[cold]
    fn init(&self, compute: impl FnOnce() -> T) {
        /// Publishes the outcome, also when `compute` unwinds.
        struct Turn<'a>(&'a AtomicU32, u32);
        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                self.0.store(self.1, Release);
            }
        }

        let process = std::process::id();
        loop {
            match self.state.load(Acquire) {
                READY => return,
                state if state == process => std::thread::sleep(Duration::from_micros(100)),
                state if self.state.compare_exchange(state, process, Acquire, Relaxed).is_ok() => break,
                _ => (),
            }
        }
        let mut turn = Turn(&self.state, EMPTY);
        let value = compute();
        // SAFETY: no other thread of this process has the turn, and none reads before `READY`.
        unsafe { (*self.value.get()).write(value) };
        turn.1 = READY;
    }
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn threads_share_one_value_and_a_panic_leaves_it_to_the_next() {
        static VALUE: Once<u32> = Once::new();
        let calls = AtomicU32::new(0);
        assert!(std::panic::catch_unwind(|| VALUE.get_or_init(|| panic!())).is_err());
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_eq!(*VALUE.get_or_init(|| 7 + calls.fetch_add(1, Relaxed)), 7));
            }
        });
        assert_eq!(calls.into_inner(), 1);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_child_does_not_wait_for_a_thread_of_its_parent() {
        static VALUE: Once<u32> = Once::new();
        let meet = Barrier::new(2);
        std::thread::scope(|scope| {
            scope.spawn(|| VALUE.get_or_init(|| [meet.wait(), meet.wait()].len() as u32));
            meet.wait();
            let in_child = crate::child::passes(|| *VALUE.get_or_init(|| 7) == 7);
            meet.wait();
            in_child.unwrap();
        });
        assert_eq!(*VALUE.get_or_init(|| 7), 2);
    }
}
