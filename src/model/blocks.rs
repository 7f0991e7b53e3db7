//! The parts that families are put together from.

use crate::exec::{Activation, Affine, Norm, WeightId, Weights};

pub struct Network {
    pub embedding: Embedding,
    pub rope_factors: Option<Vec<f32>>,
    pub layers: Vec<Layer>,
    pub output_norm: Option<Norm>,
    pub output: Option<Linear>,
    pub classifier: Classifier,
}

pub struct Embedding {
    pub tokens: Linear,
    /// A learned row for each position.
    pub positions: Option<WeightId>,
    /// Added to every row.
    pub offset: Option<Vec<f32>>,
    pub norm: Option<Norm>,
}

pub struct Layer {
    pub attention: Residual<Attention>,
    pub feed_forward: Residual<FeedForward>,
}

/// `x = after(x + block(before(x)))`.
pub struct Residual<Block> {
    pub before: Option<Norm>,
    pub block: Block,
    pub after: Option<Norm>,
}

impl<Block> Residual<Block> {
    pub fn pre_norm(norm: Norm, block: Block) -> Self {
        Self { before: Some(norm), block, after: None }
    }

    pub fn post_norm(block: Block, norm: Norm) -> Self {
        Self { before: None, block, after: Some(norm) }
    }
}

pub struct Attention {
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
    /// Norms over each head, before its position is applied.
    pub query_norm: Option<Norm>,
    pub key_norm: Option<Norm>,
}

pub enum FeedForward {
    Dense(Perceptron),
    /// A stack of perceptrons, of which the router picks a few for each token.
    Experts {
        router: Linear,
        gate: Linear,
        up: Linear,
        down: Linear,
    },
}

/// `down(f(gate(x)) * up(x))`, or `down(f(up(x)))` without a gate.
pub struct Perceptron {
    pub gate: Option<Linear>,
    pub up: Linear,
    pub down: Linear,
    pub activation: Activation,
}

/// Turns a pooled embedding into scores: `output(tanh(hidden(x)))`, with whichever parts the model has.
#[derive(Default)]
pub struct Classifier {
    pub hidden: Option<Linear>,
    pub output: Option<Linear>,
    pub softmax: bool,
}

/// A matrix, or one for each expert.
#[derive(Clone)]
pub struct Linear {
    pub weights: WeightId,
    /// The tensor that adapters know it by, and the row of that tensor where it starts.
    pub tensor: String,
    pub first_row: usize,
    pub scales: Option<Vec<f32>>,
    pub bias: Option<Vec<f32>>,
}

impl Linear {
    pub fn expert<'a>(&'a self, weights: &'a Weights, index: usize) -> Affine<'a> {
        let scale = self.scales.as_ref().map_or(1.0, |scales| scales[index]);
        Affine { matrix: weights.matrix(self.weights, index), scale, bias: self.bias.as_deref() }
    }

    pub fn affine<'a>(&'a self, weights: &'a Weights) -> Affine<'a> {
        self.expert(weights, 0)
    }
}
