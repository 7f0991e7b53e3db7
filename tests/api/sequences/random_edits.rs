//! Windowed and recurrent sequences under random edits. `LLAMA_RS_TEST_SEEDS` asks for more of them.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use llama::capi::context::llama_set_abort_callback;
use llama::capi::memory::*;

use super::rollback::{SEQUENCES, plain, session};
use crate::support::history::{Picture, Piece, end_of, prompt};
use crate::support::session::{Item, Session, text, text_number};
use crate::support::states::{partial, sequence, set_partial, set_sequence, set_whole, whole};
use crate::support::{Random, seeds, without_panics};

/// Runs `work` with a callback that aborts when it has been asked this often.
fn aborting<T>(session: &Session, questions: usize, work: impl FnOnce() -> T) -> T {
    unsafe extern "C-unwind" fn count_down(data: *mut c_void) -> bool {
        let left = unsafe { &*data.cast::<Cell<usize>>() };
        left.replace(left.get().saturating_sub(1)) == 0
    }
    let left = Cell::new(questions);
    unsafe { llama_set_abort_callback(session.ctx, Some(count_down), (&raw const left).cast_mut().cast()) };
    let result = work();
    unsafe { llama_set_abort_callback(session.ctx, None, null_mut()) };
    result
}

/// A context that is edited at random, and what each of its sequences should hold.
struct Trial {
    session: Session,
    reference: Session,
    histories: [Vec<Piece>; SEQUENCES],
    random: Random,
}

impl Trial {
    fn step(&mut self) {
        let (id, other) = (self.random.below(SEQUENCES), self.random.below(SEQUENCES));
        match self.random.below(10) {
            0..3 => self.write(id, other),
            3 => self.show(id),
            4..6 => self.cut(id),
            6 => self.copy(other, id),
            7 => self.abort(id),
            _ => self.restore(other, id),
        }
    }

    fn text(&mut self, id: usize, len: usize) -> Vec<Item> {
        let (number, start) = (self.random.below(9) as i32, end_of(&self.histories[id]));
        let positions = start..start + len as i32;
        self.histories[id].extend(positions.clone().map(|position| Piece::Text { number, position }));
        prompt(text_number(number, id as i32, positions))
    }

    /// Two sequences, token by token in turn.
    fn write(&mut self, id: usize, other: usize) {
        let len = 1 + self.random.below(20);
        let (first, second) = (self.text(id, len), (other != id).then(|| self.text(other, len)));
        let in_turn = |index: usize| {
            [Some(&first), second.as_ref()].into_iter().flatten().map(move |it| it[index].clone())
        };
        let logits = self.session.run(&(0..len).flat_map(in_turn).collect::<Vec<_>>());
        for (id, logits) in [id, other].into_iter().zip(logits) {
            self.reference.clear();
            assert!(logits == self.reference.tell(0, &self.histories[id]), "{:?}", self.histories[id]);
        }
    }

    fn show(&mut self, id: usize) {
        let picture = Picture::new(&self.session, end_of(&self.histories[id]), 2, 3);
        let picture = Picture { causal: self.random.below(2) == 0, ..picture };
        self.session.show(id as i32, &picture);
        self.histories[id].push(Piece::Picture(picture));
    }

    /// Drops the pieces from some one on, and returns where they began.
    fn shorten(&mut self, id: usize) -> i32 {
        let (history, most) = (&mut self.histories[id], [3, 100][self.random.below(2)]);
        history.truncate(history.len() - self.random.below(history.len().min(most) + 1));
        end_of(history)
    }

    fn cut(&mut self, id: usize) {
        let end = self.shorten(id);
        self.session.cut(id as i32, end);
    }

    fn copy(&mut self, from: usize, to: usize) {
        if from != to {
            self.histories[to] = self.histories[from].clone();
            let end = self.shorten(to);
            self.session.cut(to as i32, 0);
            unsafe { llama_memory_seq_cp(self.session.memory, from as i32, to as i32, 0, end) };
        }
    }

    fn abort(&mut self, id: usize) {
        let (start, items) = (end_of(&self.histories[id]), self.text(id, 12));
        let status = aborting(&self.session, self.random.below(8), || self.session.decode(&items));
        let end = start.max(self.session.bounds(id as i32).1 + 1);
        assert_eq!(status, if end == start + 12 { 0 } else { 2 });
        self.histories[id].retain(|piece| piece.start() < end);
    }

    fn restore(&mut self, from: usize, to: usize) {
        let (all, one) = (whole(&self.session), sequence(&self.session, from as i32));
        if self.random.below(2) == 0 {
            assert_eq!(set_whole(&self.session, &all), all.len());
        }
        assert_eq!(set_sequence(&self.session, &one, to as i32), one.len());
        self.histories[to] = self.histories[from].clone();
    }
}

fn edit_at_random(architecture: &'static str) {
    for seed in seeds(2) {
        let session = session(architecture, [3, 16, 7][seed as usize % 3], seed % 2 == 0);
        let (reference, histories) = (plain(architecture), Default::default());
        let mut trial = Trial { session, reference, histories, random: Random(seed) };
        (0..36).for_each(|_| trial.step());
        (0..SEQUENCES).for_each(|id| trial.write(id, id));
    }
}

#[test]
fn of_a_delta_net() {
    edit_at_random("qwen35");
}

#[test]
fn of_a_convolution() {
    edit_at_random("lfm2");
}

#[test]
fn of_mamba2_alone_and_among_attention() {
    edit_at_random("mamba2");
    edit_at_random("nemotron_h");
}

#[test]
fn of_a_window() {
    edit_at_random("gemma3");
}

#[test]
fn of_a_window_that_layers_share() {
    edit_at_random("gemma4");
}

/// There is no other context to compare with, but what a sequence was given can always be computed again.
#[test]
fn no_edit_keeps_a_sequence_from_going_on() {
    for (seed, architecture) in
        seeds(2).flat_map(|seed| ["gemma3", "lfm2", "qwen35", "mamba2"].map(|name| (seed, name)))
    {
        let (session, mut random) = (session(architecture, 3, seed % 2 == 0), Random(seed));
        let (memory, mut below) = (session.memory, |limit| random.below(limit) as i32);
        let step = |_| unsafe {
            let (id, other, first) = (below(SEQUENCES), below(SEQUENCES), below(24) - 4);
            let (end, next) = ([-1, first + below(12)][below(2) as usize], session.bounds(id).1 + 1);
            match below(10) {
                0 => assert!(llama_memory_seq_rm(memory, id, first, end)),
                1 => llama_memory_seq_cp(memory, id, other, first, end),
                2 | 3 => llama_memory_seq_add(memory, id, first, end, below(20) - 12),
                4 => llama_memory_seq_div(memory, id, first, end, 1 + below(3)),
                5 => assert_ne!(set_partial(&session, &partial(&session, id), id), 0),
                6 => drop(session.show(id, &Picture { causal: false, ..Picture::new(&session, next, 2, 2) })),
                _ => {
                    let logits = session.run(&prompt(text(id, next..next + 1 + below(12))));
                    assert!(logits[0].iter().all(|logit| logit.is_finite()));
                }
            }
        };
        without_panics(|| (0..50).for_each(step));
    }
}
