//! Globals that change, and that a forked child finds whole and unlocked.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

/// The thread that may use the globals, or 0. One lock serves them all, and `fork` takes it.
static OWNER: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Global<T>(UnsafeCell<T>);

// SAFETY: only the thread that has the lock reaches the value.
unsafe impl<T: Send> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// `change` must be brief, and may neither log nor use another global.
    pub fn with<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        struct Turn;
        impl Drop for Turn {
            fn drop(&mut self) {
                unlock();
            }
        }

        static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);
        if !HAS_HANDLERS.load(Acquire) {
            // SAFETY: the handlers may run twice, and the C library forgets them when this library is closed.
            unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock)) };
            HAS_HANDLERS.store(true, Release);
        }
        assert_ne!(OWNER.load(Relaxed), this_thread(), "a global is in use on this thread");
        lock();
        let _turn = Turn;
        // SAFETY: this thread has just taken the lock, so nothing else borrows the value.
        change(unsafe { &mut *self.0.get() })
    }
}

/// The same in a child as in the thread that forked it.
fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

extern "C" fn lock() {
    let this = this_thread();
    while OWNER.compare_exchange(0, this, Acquire, Relaxed).is_err_and(|owner| owner != this) {
        std::thread::sleep(Duration::from_micros(1));
    }
}

extern "C" fn unlock() {
    let _ = OWNER.compare_exchange(this_thread(), 0, Release, Relaxed);
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_child_finds_no_change_half_made() {
        static PAIR: Global<[u64; 2]> = Global::new([0; 2]);
        let stop = AtomicBool::new(false);
        let add_slowly = |pair: &mut [u64; 2]| {
            for half in pair {
                *half += 1;
                std::thread::yield_now();
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    PAIR.with(add_slowly);
                    std::thread::yield_now();
                }
            });
            let verdict = (0..20).try_for_each(|_| crate::child::passes(|| PAIR.with(|[a, b]| a == b)));
            stop.store(true, Relaxed);
            verdict.unwrap();
        });
    }
}
