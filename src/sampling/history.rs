//! The most recently accepted tokens.

use std::collections::VecDeque;

/// Grows as tokens arrive, so a huge limit costs nothing.
#[derive(Clone)]
pub struct History {
    tokens: VecDeque<i32>,
    limit: usize,
}

impl History {
    pub fn new(limit: usize) -> Self {
        Self { tokens: VecDeque::new(), limit }
    }

    /// Returns the token that had to make room.
    pub fn push(&mut self, token: i32) -> Option<i32> {
        self.tokens.push_front(token);
        if self.tokens.len() > self.limit { self.tokens.pop_back() } else { None }
    }

    pub fn newest_first(&mut self) -> &[i32] {
        self.tokens.make_contiguous()
    }

    pub fn clear(&mut self) {
        self.tokens.clear();
    }
}
