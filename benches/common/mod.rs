//! What the benchmarks share.

use std::time::Instant;

/// The first argument that is a number, or 2.
pub fn threads() -> usize {
    std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(2)
}

/// Noise only ever adds time, so the shortest run says most about the code.
pub fn best_seconds(runs: usize, mut work: impl FnMut()) -> f64 {
    let timed = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    (0..runs).map(timed).fold(f64::MAX, f64::min)
}
