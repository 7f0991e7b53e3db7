//! The clock that hosts also read through `ggml_time_us`, so that their readings and ours can be compared.

/// Microseconds since some moment in the past. Never goes back.
pub fn micros() -> i64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
    std::time::Duration::new(now.tv_sec as u64, now.tv_nsec as u32).as_micros() as i64
}
