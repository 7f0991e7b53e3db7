//! Control vectors.

use std::ops::RangeInclusive;

/// A direction that is added to the output of some layers.
pub struct ControlVector {
    /// From layer 1 on: layer 0 never has one.
    directions: Vec<f32>,
    n_embd: usize,
    layers: RangeInclusive<i32>,
}

impl ControlVector {
    pub fn new(directions: Vec<f32>, n_embd: usize, layers: RangeInclusive<i32>) -> Self {
        Self { directions, n_embd, layers }
    }

    pub fn direction(&self, layer: usize) -> Option<&[f32]> {
        self.directions
            .chunks_exact(self.n_embd)
            .nth(layer.checked_sub(1)?)
            .filter(|_| self.layers.contains(&(layer as i32)))
    }
}
