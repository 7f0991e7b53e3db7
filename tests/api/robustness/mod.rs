//! Bad input and bad calls.

mod call_sequences;
mod fuzz_replay;
mod limits;
#[cfg(miri)]
mod miri;
mod reentry;
mod wrong_order;
