//! The blocks that work on each token alone.

use super::Linear;
use crate::backend::cpu::{Activation, Norm, RoutingRule};

// A model has few of these, and they are never moved once it is built.
#[allow(clippy::large_enum_variant)]
pub enum FeedForward {
    Dense(Perceptron),
    Experts(Experts),
    SideBySide(SideBySide),
}

/// `down(f(gate(x)) * up(x))`, or `down(f(up(x)))` without a gate.
pub struct Perceptron {
    pub gate: Option<Linear>,
    pub up: Linear,
    pub down: Linear,
    pub activation: Activation,
}

/// A stack of perceptrons, of which the router picks a few for each token.
pub struct Experts {
    pub router: Linear,
    pub rule: RoutingRule,
    pub gate: Linear,
    pub up: Linear,
    pub down: Linear,
    pub activation: Activation,
    pub shared: Option<SharedExpert>,
}

/// The expert that every token visits.
pub struct SharedExpert {
    pub perceptron: Perceptron,
    /// Gives one number, whose sigmoid is the expert's weight.
    pub weight: Option<Linear>,
}

/// The sum of a perceptron and experts, each between two norms of its own.
pub struct SideBySide {
    pub dense: Perceptron,
    pub dense_norms: [Norm; 2],
    pub experts: Experts,
    pub expert_norms: [Norm; 2],
    pub router_norm: Norm,
}

impl FeedForward {
    /// Multiplies the block's output.
    pub fn scale(&mut self, factor: f32) {
        match self {
            Self::Dense(perceptron) => perceptron.down.scale(factor),
            Self::Experts(Experts { rule, shared, .. }) => {
                rule.scale *= factor;
                shared.iter_mut().for_each(|shared| shared.perceptron.down.scale(factor));
            }
            Self::SideBySide(SideBySide { dense_norms: [_, dense], expert_norms: [_, experts], .. }) => {
                dense.weight.iter_mut().chain(&mut experts.weight).for_each(|weight| *weight *= factor);
            }
        }
    }
}

impl From<Perceptron> for FeedForward {
    fn from(block: Perceptron) -> Self {
        Self::Dense(block)
    }
}

impl From<Experts> for FeedForward {
    fn from(block: Experts) -> Self {
        Self::Experts(block)
    }
}
