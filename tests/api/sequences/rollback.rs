//! Windowed and recurrent models give the bits of a context that never saw what was removed.

use std::ptr::null;

use llama::capi::batch::llama_encode;
use llama::capi::context::*;
use llama::capi::memory::*;

use crate::support::history::{lean, prompt};
use crate::support::session::{Item, Session, assert_cause, text, text_number};
use crate::support::states::{sequence, set_sequence};

const RECURRENT: [&str; 4] = ["qwen35", "lfm2", "mamba2", "nemotron_h"];
pub const SEQUENCES: usize = 3;

pub fn session(architecture: &'static str, n_ubatch: u32, unified: bool) -> Session {
    Session::on(lean(architecture), |params| {
        (params.n_ctx, params.n_seq_max, params.kv_unified) = (1536, SEQUENCES as u32, unified);
        (params.n_ubatch, params.swa_full) = (n_ubatch, false);
    })
}

pub fn plain(architecture: &'static str) -> Session {
    Session::on(lean(architecture), |_| ())
}

#[test]
fn a_chat_goes_back_a_few_tokens_cheaply_even_from_a_saved_sequence() {
    for architecture in RECURRENT {
        let session = session(architecture, 512, true);
        session.run(&prompt(text(0, 0..70)));
        (70..140).for_each(|position| drop(session.run(&text(0, position..position + 1))));
        assert_ne!(set_sequence(&session, &sequence(&session, 0), 1), 0);
        let expected = plain(architecture).run(&prompt([text(0, 0..66), text_number(1, 0, 66..68)].concat()));
        for id in [0, 1] {
            session.cut(id, 139);
            assert!(session.backlog(id as usize) <= 32);
            session.cut(id, 66);
            assert_eq!((session.bounds(id), session.backlog(id as usize)), ((0, 65), 4));
            assert_eq!(session.run(&prompt(text_number(1, id, 66..68))), expected);
        }
    }
}

#[test]
fn questions_after_one_long_prefix_compute_it_again_only_once() {
    let (session, reference) = (plain("lfm2"), plain("lfm2"));
    let question = |number| text_number(number, 0, 80..100);
    session.run(&prompt([text(0, 0..80), question(1)].concat()));
    for (number, backlog) in [(2, 80), (3, 8), (4, 8)] {
        session.cut(0, 80);
        assert_eq!(session.backlog(0), backlog);
        reference.clear();
        let expected = reference.run(&prompt([text(0, 0..80), question(number)].concat()));
        assert_eq!(session.run(&prompt(question(number))), expected);
    }
    session.cut(0, 96);
    assert_eq!(session.backlog(0), 4);
}

#[test]
fn a_rejected_draft_costs_only_its_accepted_tokens() {
    let (session, expected) = (plain("qwen35"), plain("qwen35").run(&text(0, 0..60)));
    session.run(&prompt(text(0, 0..10)));
    for start in (10..58).step_by(3) {
        let logits =
            session.run(&[text(0, start..start + 3), text_number(1, 0, start + 3..start + 6)].concat());
        assert_eq!(logits[..3], expected[start as usize..][..3]);
        session.cut(0, start + 3);
        assert_eq!(session.backlog(0), 2);
    }
}

#[test]
fn tokens_are_computed_again_with_the_adapters_that_they_had() {
    let steer = |session: &Session, on: bool| {
        let vector = vec![0.5; session.tiny.n_embd()];
        let data = if on { vector.as_ptr() } else { null() };
        assert_eq!(
            unsafe { llama_set_adapter_cvec(session.ctx, data, vector.len(), vector.len() as i32, 1, 1) },
            0
        );
    };
    let run = |len| {
        let session = plain("qwen35");
        steer(&session, true);
        session.run(&text(0, 0..len));
        steer(&session, false);
        session.cut(0, 5);
        session.run(&text(0, 5..7))
    };
    assert_eq!(run(9), run(5));
    assert_ne!(run(5), plain("qwen35").run(&text(0, 0..7))[5..]);
}

#[test]
fn a_tail_that_follows_a_context_shift_can_be_removed() {
    for architecture in RECURRENT {
        let run = |tail| {
            let session = plain(architecture);
            session.run(&prompt(text(0, 0..30)));
            unsafe {
                assert!(
                    llama_memory_can_shift(session.memory) && llama_memory_seq_rm(session.memory, 0, 4, 14)
                );
                llama_memory_seq_add(session.memory, 0, 14, -1, -10);
            }
            assert_eq!(session.backlog(0), 0);
            session.run(&prompt(text(0, 20..22 + tail)));
            session.cut(0, 22);
            session.run(&text_number(1, 0, 22..24))
        };
        assert_eq!(run(12), run(0));
    }
}

#[test]
fn sequences_can_share_tokens_of_a_batch() {
    for architecture in RECURRENT {
        let expected = plain(architecture).run(&[text(0, 0..5), text_number(1, 0, 5..7)].concat());
        let session = session(architecture, 16, true);
        let shared: Vec<_> =
            text(0, 0..5).into_iter().map(|item| Item { sequences: vec![0, 2], ..item }).collect();
        let batch = [shared, text(0, 5..8), text_number(1, 2, 5..7)].concat();
        assert_eq!(session.run(&batch)[8..], expected[5..]);
        session.cut(2, 3);
        assert_eq!(session.run(&text(2, 3..5)), expected[3..5]);

        session.clear();
        unsafe { llama_set_causal_attn(session.ctx, false) };
        assert_eq!((session.decode(&batch), session.bounds(0)), (-1, (-1, -1)));
        assert_cause("different sets of sequences");
    }
}

#[test]
fn encoding_leaves_a_recurrent_state_alone() {
    let (session, expected) = (plain("lfm2"), plain("lfm2").run(&text(0, 0..6)));
    session.run(&text(0, 0..4));
    let encode = || (session.submit(llama_encode, &text(0, 0..3)), session.logits(2).unwrap());
    assert_eq!(encode(), encode());
    assert_eq!(session.run(&text(0, 4..6)), expected[4..]);
}
