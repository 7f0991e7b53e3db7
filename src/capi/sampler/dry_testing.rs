//! The C++ entry point through which upstream's test-sampling makes a DRY sampler without a vocabulary.

use std::ptr;

use super::builtin::wrap;
use super::constructors::at_least_zero;
use super::llama_sampler;
use crate::capi::guard::guard;
use crate::capi::pointers::{borrow, slice};
use crate::error::Result;
use crate::sampling::{self, Breakers, DryOptions};

/// A `std::vector<T>` of libstdc++.
#[repr(C)]
struct CppVector<T> {
    start: *const T,
    end: *const T,
    capacity_end: *const T,
}

impl<T> CppVector<T> {
    /// The vector must be a live one from C++.
    unsafe fn items(&self) -> Result<&[T]> {
        let len = self.end.addr().saturating_sub(self.start.addr()) / size_of::<T>();
        // SAFETY: a vector's elements lie from `start` to `end`.
        unsafe { slice(self.start, len, "a std::vector's data") }
    }
}

/// cbindgen:ignore
#[unsafe(export_name = "_Z30llama_sampler_init_dry_testingffiiRKSt6vectorIS_IiSaIiEESaIS1_EE")]
unsafe extern "C-unwind" fn llama_sampler_init_dry_testing(
    multiplier: f32,
    base: f32,
    allowed_length: i32,
    last_n: i32,
    sequences: *const CppVector<CppVector<i32>>,
) -> *mut llama_sampler {
    let options = DryOptions { multiplier, base, allowed_length, last_n: at_least_zero(last_n) };
    // SAFETY: the caller's contract.
    let breakers = || unsafe {
        let mut breakers = Breakers::default();
        for sequence in borrow(sequences, "seq_breakers")?.items()? {
            if let [head, tail @ ..] = sequence.items()? {
                breakers.add(*head, tail)?;
            }
        }
        Ok(breakers)
    };
    guard(ptr::null_mut(), || sampling::dry(options, breakers).map(wrap))
}
