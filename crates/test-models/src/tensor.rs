//! Weights that keep activations near 1, so that every tensor bears on the logits.

pub enum Init {
    Random { mean: f64, deviation: f64 },
    Fixed(Vec<f32>),
}

impl Init {
    pub const NORM: Self = Self::Random { mean: 1.0, deviation: 0.25 };
    pub const BIAS: Self = Self::around_zero(0.5);

    pub const fn around_zero(deviation: f64) -> Self {
        Self::Random { mean: 0.0, deviation }
    }

    /// Keeps the size of an input of this length.
    pub fn product(inputs: usize) -> Self {
        Self::around_zero((inputs as f64).powf(-0.5))
    }

    /// From `first` to `last` in even steps.
    pub fn ramp(len: usize, first: f32, last: f32) -> Self {
        let step = (last - first) / (len.max(2) - 1) as f32;
        Self::Fixed((0..len).map(|index| first + step * index as f32).collect())
    }

    /// The first head forgets over a hundred tokens, so that a mistake in its state shows long after. With many
    /// heads, the last forgets within a few.
    pub fn decay(heads: usize) -> Self {
        Self::Fixed((0..heads).map(|head| -0.01 * 100_f32.powf(head as f32 / heads as f32)).collect())
    }
}

pub struct TensorSpec {
    pub name: String,
    /// The length of a row first.
    pub dims: Vec<usize>,
    pub init: Init,
    /// Whether upstream's converter stores it as F16, and so lets it be quantized.
    pub narrow: bool,
}
