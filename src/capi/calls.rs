//! Keeping an object whole while an export that uses it waits for a callback.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::error::Result;

/// Counts the calls that have borrowed an object shared and not returned.
#[derive(Default)]
pub struct Calls(AtomicUsize);

pub struct RunningCall<'a>(&'a Calls);

impl Calls {
    #[must_use]
    pub fn enter(&self) -> RunningCall<'_> {
        self.0.fetch_add(1, Relaxed);
        RunningCall(self)
    }

    /// Comes before freeing the object or borrowing it mutably.
    pub fn ensure_none(&self, what: &str) -> Result<()> {
        ensure!(self.0.load(Acquire) == 0, "{what} is in use by a call that has not returned");
        Ok(())
    }
}

impl Drop for RunningCall<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Release);
    }
}
