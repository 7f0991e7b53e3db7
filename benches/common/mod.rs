//! What the benchmarks share.

/// The first argument that is a positive number, or 2.
pub fn threads() -> usize {
    std::env::args().find_map(|argument| argument.parse().ok().filter(|&count| count > 0)).unwrap_or(2)
}
