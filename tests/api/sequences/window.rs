//! The cache of layers with a sliding window.

use llama::capi::memory::*;
use llama::capi::state::llama_state_seq_set_data;
use llama::memory::CacheId;

use crate::support::Tiny;
use crate::support::history::{Picture, lean, prompt};
use crate::support::session::{Session, assert_cause, text, text_number};
use crate::support::states::{partial, sequence, set_partial, set_sequence};

/// Its window has 8 tokens.
const GEMMA: Tiny = lean("gemma3");

fn session(tiny: Tiny, n_ubatch: u32, swa_full: bool) -> Session {
    Session::on(tiny, |params| {
        (params.n_ctx, params.n_seq_max, params.n_ubatch, params.swa_full) = (2048, 2, n_ubatch, swa_full);
    })
}

#[test]
fn neither_eviction_nor_the_split_changes_a_bit() {
    for tiny in [Tiny { window: 40, ..GEMMA }, lean("gpt-oss")] {
        let expected = session(tiny, 512, true).run(&text(0, 0..110));
        for n_ubatch in [1, 13, 50] {
            assert!(session(tiny, n_ubatch, false).run(&text(0, 0..110)) == expected, "{n_ubatch}");
        }
    }
}

#[test]
fn it_holds_only_the_window_and_a_ubatch() {
    for (swa_full, lowest, most_slots) in [(false, 288, 128), (true, 0, 300)] {
        let session = session(GEMMA, 4, swa_full);
        session.run(&prompt(text(0, 0..300)));
        let slots = unsafe { &*session.ctx }.context.memory().unwrap().ledger().cells().extent(CacheId::Swa);
        assert!(slots <= most_slots, "{slots}");
        assert_eq!(
            (session.bounds(0), unsafe { llama_memory_can_shift(session.memory) }),
            ((lowest, 299), swa_full)
        );
        session.cut(0, 295);
        assert_eq!(session.backlog(0), 0);
        session.cut(0, 294);
        assert_eq!(session.backlog(0), if swa_full { 0 } else { 294 });
    }
}

#[test]
fn a_picture_without_a_causal_mask_may_exceed_the_window_and_the_ubatch() {
    for architecture in ["gemma3", "gemma4"] {
        let run = |n_ubatch, swa_full, causal| {
            let session = session(lean(architecture), n_ubatch, swa_full);
            session.run(&prompt(text(0, 0..20)));
            let picture = Picture { causal, ..Picture::new(&session, 20, 5, 5) };
            [session.show(0, &picture), session.run(&text(0, 45..48))].concat()
        };
        assert_eq!(run(3, false, false), run(512, true, false));
        assert_ne!(run(3, false, false)[0], run(3, false, true)[0]);
    }
}

#[test]
fn a_shift_turns_the_keys_of_the_window_and_spares_a_copy() {
    let run = |swa_full| {
        let session = session(GEMMA, 4, swa_full);
        session.run(&prompt(text(0, 0..40)));
        unsafe {
            llama_memory_seq_cp(session.memory, 0, 1, -1, -1);
            assert!(llama_memory_seq_rm(session.memory, 1, 2, 12));
            llama_memory_seq_add(session.memory, 1, 12, -1, -10);
        }
        assert_eq!(session.backlog(1), 0);
        session.run(&[text(0, 40..41), text(1, 30..31)].concat())
    };
    assert_eq!(run(false), run(true));
    assert_eq!(run(false)[0], session(GEMMA, 4, true).run(&prompt(text(0, 0..41)))[0]);
}

#[test]
fn a_partial_state_brings_an_earlier_window_back() {
    for tiny in [GEMMA, lean("qwen35")] {
        let session = session(tiny, 4, false);
        session.run(&prompt(text(0, 0..30)));
        let checkpoint = partial(&session, 0);
        let expected = session.run(&text_number(1, 0, 30..32));
        session.run(&prompt(text(0, 32..70)));
        assert_eq!(set_partial(&session, &checkpoint, 0), checkpoint.len());
        assert_eq!((session.bounds(0).1, session.backlog(0)), (29, 0));
        assert_eq!(session.run(&text_number(1, 0, 30..32)), expected);

        session.run(&text(1, 0..3));
        assert_eq!((set_partial(&session, &checkpoint, 1), session.bounds(1)), (0, (0, 2)));
        assert_cause("ends at position 29, which sequence 1 does not have");
    }
}

#[test]
fn a_restored_buffer_goes_back_as_far_as_the_sequence_did() {
    for swa_full in [false, true] {
        let session = session(GEMMA, 4, swa_full);
        let expected = session.run(&text(0, 0..30));
        assert_ne!(set_sequence(&session, &sequence(&session, 0), 1), 0);
        for cut in [29, 28, 12] {
            session.cut(1, cut);
            assert_eq!(session.run(&text(1, cut..30)), expected[cut as usize..]);
        }
    }
}

#[test]
fn a_window_whose_tokens_are_unknown_is_never_used_with_holes() {
    let session = session(GEMMA, 4, false);
    let expected = session.run(&text(0, 0..30));
    // Of a buffer without a size, only upstream's part is read.
    assert_ne!(
        unsafe { llama_state_seq_set_data(session.ctx, sequence(&session, 0).as_ptr(), usize::MAX, 1) },
        0
    );
    assert_eq!(session.bounds(1), (22, 29));
    session.cut(1, 29);
    assert_eq!(session.run(&text(1, 29..30)), expected[29..]);
    session.cut(1, 28);
    assert_eq!((session.decode(&text(1, 28..30)), session.bounds(1)), (-1, (22, 27)));
    assert_cause("no longer holds all that position 28 attends to");
    session.cut(1, 0);
    assert_eq!(session.run(&text(1, 0..3)), expected[..3]);
}

/// Small enough for prompts that are longer than the part of a sequence that is kept.
const NARROW: Tiny = Tiny { n_layer: 2, head_dim: 16, n_ff: 16, ..GEMMA };

/// On a context that has been asked for a lowest position, as a server's is.
fn serving(n_ctx: u32) -> Session {
    let session =
        Session::on(NARROW, |params| (params.n_ctx, params.n_ubatch, params.swa_full) = (n_ctx, 16, false));
    assert_eq!(session.bounds(0), (-1, -1));
    session
}

#[test]
fn a_server_goes_back_to_the_start_of_a_prompt_and_to_its_checkpoints_for_free() {
    let (session, reference) = (serving(4096), Session::on(NARROW, |params| params.n_ctx = 2048));
    reference.run(&prompt(text(0, 0..1250)));
    session.run(&prompt(text(0, 0..1100)));
    partial(&session, 0);
    session.run(&prompt(text(0, 1100..1250)));
    let saved = sequence(&session, 0);
    for (cut, backlog) in [(1130, 30), (1100, 0), (1099, 0), (1060, 36), (470, 0)] {
        reference.cut(0, cut);
        let expected = reference.run(&text_number(1, 0, cut..cut + 2));
        assert_eq!((set_sequence(&session, &saved, 0), session.bounds(0)), (saved.len(), (0, 1249)));
        session.cut(0, cut);
        assert_eq!(session.backlog(0), backlog, "{cut}");
        assert_eq!(session.run(&text_number(1, 0, cut..cut + 2)), expected, "{cut}");
        // The place is remembered.
        session.run(&prompt(text(0, cut + 2..cut + 60)));
        session.cut(0, cut);
        assert_eq!(session.backlog(0), 0, "{cut}");
    }
}

#[test]
fn once_it_keeps_less_than_the_server_does_it_says_where_its_window_starts() {
    let session = serving(4096);
    session.run(&prompt(text(0, 0..1100)));
    for (checkpoints, start) in (1..=10).zip((1100..).step_by(30)) {
        partial(&session, 0);
        session.run(&prompt(text(0, start..start + 30)));
        assert_eq!(session.bounds(0).0, if checkpoints < 10 { 0 } else { start + 6 });
    }
    session.cut(0, 1050);
    assert_eq!(session.bounds(0), (0, 1049));
}
