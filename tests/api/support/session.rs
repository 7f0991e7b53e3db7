//! A context on a tiny model, with the calls that tests make all the time.

use std::ops::Range;
use std::ptr::null_mut;

use llama::capi::batch::*;
use llama::capi::context::*;
use llama::capi::context_params::*;
use llama::capi::memory::*;
use llama::capi::outputs::*;

use super::{Loaded, Tiny, last_error};

/// A token of a batch.
#[derive(Clone, Debug)]
pub struct Item {
    pub token: i32,
    pub position: i32,
    pub sequences: Vec<i32>,
    pub output: bool,
}

/// Part of a fixed text, in one sequence. Every token is an output.
pub fn text(sequence: i32, positions: Range<i32>) -> Vec<Item> {
    text_number(0, sequence, positions)
}

/// Part of one of many fixed texts.
pub fn text_number(number: i32, sequence: i32, positions: Range<i32>) -> Vec<Item> {
    let token = |position: i32| (position % 47 * (position % 13 + number) + 7 * number + 3).rem_euclid(47);
    positions
        .map(|position| Item { token: token(position), position, sequences: vec![sequence], output: true })
        .collect()
}

/// One thread, and whatever else `change` sets.
pub fn params(change: impl FnOnce(&mut llama_context_params)) -> llama_context_params {
    let mut params =
        llama_context_params { n_threads: 1, n_threads_batch: 1, ..llama_context_default_params() };
    change(&mut params);
    params
}

#[track_caller]
pub fn assert_cause(expected: &str) {
    assert!(last_error().contains(expected), "expected `{expected}` in `{}`", last_error());
}

pub fn floats(values: *const f32, len: usize) -> Option<Vec<f32>> {
    (!values.is_null()).then(|| unsafe { std::slice::from_raw_parts(values, len) }.to_vec())
}

pub struct Session {
    pub ctx: *mut llama_context,
    pub memory: llama_memory_t,
    pub tiny: Tiny,
    pub model: Loaded,
}

impl Session {
    pub fn new(change: impl FnOnce(&mut llama_context_params)) -> Self {
        Self::on(Tiny::new("llama"), change)
    }

    pub fn on(tiny: Tiny, change: impl FnOnce(&mut llama_context_params)) -> Self {
        Self::of_model(tiny, Loaded::new(&tiny.gguf()), change)
    }

    pub fn of_model(tiny: Tiny, model: Loaded, change: impl FnOnce(&mut llama_context_params)) -> Self {
        let ctx = unsafe { llama_init_from_model(model.0, params(change)) };
        assert!(!ctx.is_null(), "{}", last_error());
        Self { ctx, memory: unsafe { llama_get_memory(ctx) }, tiny, model }
    }

    /// Calls `llama_decode` or `llama_encode`.
    pub fn submit(
        &self,
        call: unsafe extern "C-unwind" fn(*mut llama_context, llama_batch) -> i32,
        items: &[Item],
    ) -> i32 {
        let column = |field: fn(&Item) -> i32| items.iter().map(field).collect::<Vec<_>>();
        let (mut tokens, mut positions) = (column(|item| item.token), column(|item| item.position));
        let mut counts = column(|item| item.sequences.len() as i32);
        let mut lists: Vec<_> = items.iter().map(|item| item.sequences.as_ptr().cast_mut()).collect();
        let mut outputs: Vec<_> = items.iter().map(|item| i8::from(item.output)).collect();
        let batch = llama_batch {
            n_tokens: items.len() as i32,
            token: tokens.as_mut_ptr(),
            embd: null_mut(),
            pos: positions.as_mut_ptr(),
            n_seq_id: counts.as_mut_ptr(),
            seq_id: lists.as_mut_ptr(),
            logits: outputs.as_mut_ptr(),
        };
        unsafe { call(self.ctx, batch) }
    }

    pub fn decode(&self, items: &[Item]) -> i32 {
        self.submit(llama_decode, items)
    }

    /// Decodes a batch that must succeed, and gives the logits of its outputs.
    #[track_caller]
    pub fn run(&self, items: &[Item]) -> Vec<Vec<f32>> {
        assert_eq!(self.decode(items), 0, "{}", last_error());
        let outputs = (0..).zip(items).filter(|(_, item)| item.output);
        outputs.map(|(index, _)| self.logits(index).unwrap()).collect()
    }

    pub fn logits(&self, index: i32) -> Option<Vec<f32>> {
        floats(unsafe { llama_get_logits_ith(self.ctx, index) }, self.tiny.n_vocab)
    }

    pub fn embedding(&self, index: i32) -> Option<Vec<f32>> {
        floats(unsafe { llama_get_embeddings_ith(self.ctx, index) }, self.tiny.n_embd())
    }

    pub fn pooled(&self, sequence: i32) -> Option<Vec<f32>> {
        floats(unsafe { llama_get_embeddings_seq(self.ctx, sequence) }, self.tiny.n_embd())
    }

    /// The lowest and the highest position of a sequence.
    pub fn bounds(&self, sequence: i32) -> (i32, i32) {
        unsafe {
            (llama_memory_seq_pos_min(self.memory, sequence), llama_memory_seq_pos_max(self.memory, sequence))
        }
    }

    pub fn clear(&self) {
        unsafe { llama_memory_clear(self.memory, true) }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        unsafe { llama_free(self.ctx) }
    }
}

/// The largest difference between two rows.
pub fn distance(left: &[f32], right: &[f32]) -> f32 {
    assert_eq!(left.len(), right.len());
    assert!(left.iter().chain(right).all(|value| value.is_finite()));
    left.iter().zip(right).map(|(left, right)| (left - right).abs()).fold(0.0, f32::max)
}
