//! All that one run of a program reads and writes, but for the weights.

use crate::adapter::Adapters;
use crate::memory::{Position, Views};
use crate::program::{Output, Rope};

pub struct Ubatch<'a> {
    pub n_threads: usize,
    /// One for each token. A program that needs no input, or no surroundings, may be given none.
    pub positions: &'a [Position],
    pub input: &'a [Input<'a>],
    pub surroundings: &'a [Surroundings],
    pub rope: &'a Rope,
    pub adapters: &'a Adapters,
    pub memory: Views<'a>,
    pub outputs: OutputRows<'a>,
    /// Asked before each layer whether to stop.
    pub abort: Option<&'a mut dyn FnMut() -> bool>,
    pub observer: Option<Observer<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    Token(i32),
    Embedding(&'a [f32]),
}

/// What a token takes from the rest of its batch.
#[derive(Clone, Copy, Debug)]
pub struct Surroundings {
    /// How many positions its sequence has with this batch.
    pub length: usize,
    /// Whether it is in the second text of a pair that is ranked.
    pub is_second_text: bool,
}

/// Each of the outputs that are wanted has a row for each of `tokens`.
#[derive(Default)]
pub struct OutputRows<'a> {
    /// In ascending order.
    pub tokens: &'a [u32],
    pub logits: Option<&'a mut [f32]>,
    pub embeddings: Option<&'a mut [f32]>,
    pub states: Option<&'a mut [f32]>,
}

impl OutputRows<'_> {
    pub fn get(&mut self, output: Output) -> Option<&mut [f32]> {
        match output {
            Output::Logits => self.logits.as_deref_mut(),
            Output::Embeddings => self.embeddings.as_deref_mut(),
            Output::States => self.states.as_deref_mut(),
        }
    }
}

/// Told what each of the model's matrices is multiplied by.
pub type Observer<'a> = &'a mut dyn FnMut(Observed);

/// The rows that a tensor is multiplied by.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub tensor: &'a str,
    /// Each row is the first `width` of `stride` values.
    pub rows: &'a [f32],
    pub width: usize,
    pub stride: usize,
    pub stack: Stack<'a>,
}

/// Which of a tensor's matrices each row meets.
#[derive(Clone, Copy)]
pub enum Stack<'a> {
    Single,
    /// One for each head. The rows are those of each token's heads in turn.
    Heads(usize),
    /// `ids` has `n_used` experts for each row.
    Experts {
        ids: &'a [u32],
        n_used: usize,
        n_expert: usize,
    },
}
