//! A place for a value that long calls take out and short ones use where it lies.

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};

/// No lock is held while the value is out. So a call that comes meanwhile, be it from a callback or from another
/// thread, gets an error and never waits for ever.
pub struct Lendable<T>(Mutex<Option<Box<T>>>);

/// Puts the value back when it is dropped.
pub struct Loan<'a, T> {
    home: &'a Lendable<T>,
    value: Option<Box<T>>,
}

impl<T> Lendable<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(Some(Box::new(value))))
    }

    /// For work that may reach a callback.
    pub fn lend(&self) -> Result<Loan<'_, T>> {
        Ok(Loan { home: self, value: Some(self.lock().take().ok_or_else(in_use)?) })
    }

    /// `work` must not reach a callback. Other threads wait for it.
    pub fn briefly<R>(&self, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        work(self.lock().as_mut().ok_or_else(in_use)?)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Box<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn in_use() -> Error {
    invalid!("the context is in use by a call that has not returned")
}

impl<T> Deref for Loan<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it is only taken on drop")
    }
}

impl<T> DerefMut for Loan<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("it is only taken on drop")
    }
}

impl<T> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        *self.home.lock() = self.value.take();
    }
}
