//! Sequences of text and pictures, for tests that compare a context with one that was only ever given the result.

use std::ptr::null_mut;

use llama::capi::batch::{llama_batch, llama_decode};
use llama::capi::context::llama_set_causal_attn;
use llama::capi::memory::llama_memory_seq_rm;
use llama::memory::{MemoryLayout, PositionAxes};

use super::session::{Item, Session, text_number};
use super::{Random, Tiny, last_error};

/// Small enough to decode hundreds of tokens in an unoptimised build.
pub const fn lean(architecture: &'static str) -> Tiny {
    Tiny { n_head: 1, n_ff: 32, ..Tiny::new(architecture) }
}

/// A prompt: only its last token is an output.
pub fn prompt(mut items: Vec<Item>) -> Vec<Item> {
    items.iter_mut().rev().skip(1).for_each(|item| item.output = false);
    items
}

/// Embedding rows as libmtmd sends them.
#[derive(Clone, Debug)]
pub struct Picture {
    pub seed: u64,
    pub causal: bool,
    /// The position of each row on every axis.
    pub places: Vec<[i32; 4]>,
}

impl Picture {
    pub fn new(session: &Session, start: i32, rows: i32, columns: i32) -> Self {
        let has_axes = session.layout().position_axes == PositionAxes::Four;
        let place = |index: i32| match has_axes {
            true => [start, start + index / columns, start + index % columns, 0],
            false => [start + index, 0, 0, 0],
        };
        Self { seed: start as u64, causal: true, places: (0..rows * columns).map(place).collect() }
    }

    /// The position of the text after it.
    pub fn end(&self) -> i32 {
        self.places.iter().flatten().max().unwrap() + 1
    }

    pub fn values(&self, session: &Session) -> Vec<f32> {
        Random(self.seed).values(self.places.len() * session.row_len(), 0.0, 1.0)
    }
}

#[derive(Clone, Debug)]
pub enum Piece {
    Text { number: i32, position: i32 },
    Picture(Picture),
}

impl Piece {
    pub fn start(&self) -> i32 {
        match self {
            Self::Text { position, .. } => *position,
            Self::Picture(picture) => picture.places[0][0],
        }
    }
}

/// The position that follows these pieces.
pub fn end_of(pieces: &[Piece]) -> i32 {
    match pieces.last() {
        None => 0,
        Some(Piece::Text { position, .. }) => position + 1,
        Some(Piece::Picture(picture)) => picture.end(),
    }
}

impl Session {
    pub fn layout(&self) -> &MemoryLayout {
        unsafe { &*self.ctx }.context.layout().unwrap()
    }

    pub fn row_len(&self) -> usize {
        unsafe { &*self.ctx }.context.limits().n_embd
    }

    /// How many tokens would be computed again before a sequence takes its next one.
    pub fn backlog(&self, sequence: usize) -> usize {
        let ledger = unsafe { &*self.ctx }.context.memory().unwrap().ledger();
        let next = ledger.cells().bounds(sequence).map_or(0, |(_, last)| last + 1);
        ledger.backlog(sequence, next).unwrap().tokens.len()
    }

    #[track_caller]
    pub fn cut(&self, sequence: i32, from: i32) {
        assert!(unsafe { llama_memory_seq_rm(self.memory, sequence, from, -1) }, "{}", last_error());
    }

    /// Decodes rows at these places, all of them outputs.
    pub fn decode_rows(&self, mut sequence: i32, places: &[[i32; 4]], values: &[f32]) -> i32 {
        let mut planes: Vec<i32> =
            (0..4).flat_map(|axis| places.iter().map(move |place| place[axis])).collect();
        let (mut lists, mut outputs) = (vec![&raw mut sequence; places.len()], vec![1; places.len()]);
        let batch = llama_batch {
            n_tokens: places.len() as i32,
            token: null_mut(),
            embd: values.as_ptr().cast_mut(),
            pos: planes.as_mut_ptr(),
            n_seq_id: null_mut(),
            seq_id: lists.as_mut_ptr(),
            logits: outputs.as_mut_ptr(),
        };
        unsafe { llama_decode(self.ctx, batch) }
    }

    /// Gives the logits of every row.
    #[track_caller]
    pub fn show(&self, sequence: i32, picture: &Picture) -> Vec<Vec<f32>> {
        unsafe { llama_set_causal_attn(self.ctx, picture.causal) };
        assert_eq!(self.decode_rows(sequence, &picture.places, &picture.values(self)), 0, "{}", last_error());
        unsafe { llama_set_causal_attn(self.ctx, true) };
        (0..picture.places.len() as i32).map(|index| self.logits(index).unwrap()).collect()
    }

    /// Decodes pieces with as few batches as can be, and gives the last logits.
    #[track_caller]
    pub fn tell(&self, sequence: i32, pieces: &[Piece]) -> Vec<f32> {
        let text = |piece: &Piece| match *piece {
            Piece::Text { number, position } => text_number(number, sequence, position..position + 1),
            Piece::Picture(_) => unreachable!(),
        };
        let batches = pieces.chunk_by(|a, b| matches!((a, b), (Piece::Text { .. }, Piece::Text { .. })));
        let logits = batches.map(|pieces| match pieces {
            [Piece::Picture(picture)] => self.show(sequence, picture),
            _ => self.run(&prompt(pieces.iter().flat_map(text).collect())),
        });
        logits.collect::<Vec<_>>().concat().pop().unwrap()
    }
}
