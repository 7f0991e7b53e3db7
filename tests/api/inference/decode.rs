//! Both kinds of batch, good and bad, and what they leave in the memory.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::{null, null_mut};

use llama::capi::batch::*;
use llama::capi::batch_ext::llama_process_type::LLAMA_PROCESS_TYPE_DECODE;
use llama::capi::batch_ext::*;
use llama::capi::c_enum::CEnum;
use llama::capi::context::*;
use llama::capi::memory::*;
use llama::capi::outputs::*;

use crate::support::Tiny;
use crate::support::session::{Item, Session, assert_cause, floats, text, text_number};

fn tokens(items: &[Item]) -> Vec<i32> {
    items.iter().map(|item| item.token).collect()
}

fn token_embedding(session: &Session, token: i32) -> Vec<f32> {
    let mut row = vec![0.0; session.tiny.n_embd()];
    unsafe { &*session.model.0 }.model.token_embedding(token, &mut row).unwrap();
    row
}

#[test]
fn a_bare_batch_continues_sequence_zero_and_outputs_its_last_token() {
    let expected = Session::new(|_| ()).run(&text(0, 0..7));
    let session = Session::new(|_| ());
    for part in tokens(&text(0, 0..7)).chunks_mut(4) {
        assert_eq!(
            unsafe { llama_decode(session.ctx, llama_batch_get_one(part.as_mut_ptr(), part.len() as i32)) },
            0
        );
    }
    assert_eq!(session.bounds(0), (0, 6));
    assert_eq!(
        [session.logits(2), session.logits(-1)],
        [Some(expected[6].clone()), Some(expected[6].clone())]
    );
    for index in [0, 1, 3, -2, i32::MIN, i32::MAX] {
        assert_eq!(session.logits(index), None);
        assert_cause(&format!("no logits for index {index}"));
    }
    assert_eq!(session.embedding(-1), None);
}

#[test]
fn a_batch_beyond_n_batch_has_its_outputs_in_order() {
    let expected = Session::new(|_| ()).run(&text(0, 0..20));
    let session = Session::new(|params| (params.n_batch, params.n_ubatch, params.n_outputs_max) = (4, 3, 1));
    session.run(&text(0, 0..20));
    assert_eq!(
        floats(unsafe { llama_get_logits(session.ctx) }, 20 * session.tiny.n_vocab),
        Some(expected.concat())
    );
    assert_eq!(session.logits(-20), Some(expected[0].clone()));
}

#[test]
fn a_bad_batch_changes_nothing() {
    let session = Session::new(|params| (params.n_seq_max, params.n_ubatch) = (2, 1));
    let before = session.run(&text(0, 0..3));
    let spoil = |change: fn(&mut Item)| {
        let mut items = text(0, 3..6);
        change(&mut items[2]);
        items
    };
    let cases = [
        (vec![], "empty"),
        (spoil(|item| item.token = 48), "entry 2 of the batch: token 48 is outside"),
        (spoil(|item| item.token = -1), "token -1 is outside"),
        (spoil(|item| item.sequences = vec![2]), "sequence 2 is out of range"),
        (spoil(|item| item.sequences = vec![-1]), "sequence -1 is out of range"),
        (spoil(|item| item.sequences = vec![]), "in no sequence"),
        (spoil(|item| item.sequences = vec![0, 1]), "hold different positions"),
        (spoil(|item| item.position = 6), "jumps from position 4 to 6"),
        (spoil(|item| item.position = 3), "jumps from position 4 to 3"),
        (text(0, 2..4), "cannot continue at 2"),
        (text(0, 4..6), "cannot continue at 4"),
        (text(1, -1..1), "position -1 is out of range"),
        (spoil(|item| item.position = i32::MAX), "out of range"),
    ];
    for (items, cause) in cases {
        assert_eq!(session.decode(&items), -1, "{cause}");
        assert_cause(cause);
        assert_eq!((session.bounds(0), session.bounds(1)), ((0, 2), (-1, -1)));
    }
    for len in [-1, 5] {
        assert_eq!(unsafe { llama_decode(session.ctx, llama_batch_get_one(null_mut(), len)) }, -1);
    }
    assert_eq!(session.logits(-1).as_ref(), before.last());
    assert_eq!(session.run(&text(0, 3..6)), Session::new(|_| ()).run(&text(0, 0..6))[3..]);
}

#[test]
fn a_batch_that_does_not_fit_changes_nothing() {
    let small = Tiny { n_layer: 1, n_head: 1, n_ff: 32, ..Tiny::new("llama") };
    for (unified, n_ctx, room_for_second) in [(true, 256, 6), (false, 512, 256)] {
        let session = Session::on(small, |params| {
            (params.n_ctx, params.n_seq_max, params.kv_unified, params.n_ubatch) = (n_ctx, 2, unified, 4);
        });
        session.run(&text(0, 0..250));
        assert_eq!(session.decode(&[text(1, 0..2), text(0, 250..257)].concat()), 1);
        assert_cause("is full");
        assert_eq!(session.decode(&text(1, 0..room_for_second + 1)), 1);
        assert_eq!((session.bounds(0), session.bounds(1)), ((0, 249), (-1, -1)));
        session.run(&text(0, 250..256));
        assert_eq!(session.decode(&text(0, 256..257)), 1);
    }
}

#[test]
fn a_token_can_be_in_several_sequences() {
    let expected = Session::new(|_| ()).run(&[text(0, 0..5), text_number(1, 0, 5..7)].concat());
    for unified in [true, false] {
        let session = Session::new(|params| (params.n_seq_max, params.kv_unified) = (3, unified));
        let shared = text(0, 0..5).into_iter().map(|item| Item { sequences: vec![2, 0, 2], ..item });
        let logits = session.run(&[shared.collect(), text(0, 5..8), text_number(1, 2, 5..7)].concat());
        assert_eq!(logits[8..], expected[5..]);
        assert_eq!([0, 1, 2].map(|sequence| session.bounds(sequence)), [(0, 7), (-1, -1), (0, 6)]);
    }
}

#[test]
fn without_a_causal_mask_a_batch_may_exceed_n_ubatch() {
    let run = |n_ubatch, causal| {
        let session = Session::new(|params| params.n_ubatch = n_ubatch);
        session.run(&text(0, 0..3));
        unsafe { llama_set_causal_attn(session.ctx, causal) };
        session.run(&text(0, 3..12))
    };
    assert_eq!(run(2, false), run(512, false));
    assert_ne!(run(2, false)[0], run(2, true)[0]);
}

#[test]
fn an_abort_keeps_the_passes_that_finished() {
    struct Watch(llama_memory_t, Cell<bool>);
    unsafe extern "C-unwind" fn stop_in_third_pass(data: *mut c_void) -> bool {
        let Watch(memory, removed) = unsafe { &*data.cast::<Watch>() };
        removed.set(removed.get() || unsafe { llama_memory_seq_rm(*memory, 0, -1, -1) });
        unsafe { llama_memory_seq_pos_max(*memory, 0) >= 8 }
    }
    let session = Session::new(|params| params.n_ubatch = 4);
    let watch = Watch(session.memory, Cell::new(false));
    unsafe {
        llama_set_abort_callback(session.ctx, Some(stop_in_third_pass), (&raw const watch).cast_mut().cast())
    };
    assert_eq!(session.decode(&text(0, 0..14)), 2);
    assert_eq!((session.bounds(0), session.logits(-1), watch.1.get()), ((0, 7), None, false));

    unsafe { llama_set_abort_callback(session.ctx, None, null_mut()) };
    assert_eq!(session.run(&text(0, 8..14)), Session::new(|_| ()).run(&text(0, 0..14))[8..]);
}

#[test]
fn embeddings_as_input_act_as_their_tokens() {
    let session = Session::new(|_| ());
    let expected = session.run(&text(0, 0..4));
    session.clear();
    let rows: Vec<f32> =
        text(0, 0..4).iter().flat_map(|item| token_embedding(&session, item.token)).collect();
    unsafe {
        let mut batch = llama_batch_init(4, session.tiny.n_embd() as i32, 1);
        assert_eq!(std::slice::from_raw_parts(batch.pos, 16), [0; 16]);
        batch.n_tokens = 4;
        batch.embd.copy_from(rows.as_ptr(), rows.len());
        for index in 0..4 {
            (*batch.pos.add(index), *batch.n_seq_id.add(index), *batch.logits.add(index)) =
                (index as i32, 1, 1);
        }
        assert_eq!(llama_decode(session.ctx, batch), 0);
        llama_batch_free(batch);
    }
    assert_eq!(session.logits(3).as_ref(), expected.last());
}

#[test]
fn a_batch_that_cannot_be_allocated_is_all_null() {
    for batch in
        [llama_batch_init(-1, 0, 1), llama_batch_init(i32::MAX, i32::MAX, 1), llama_batch_init(1, 0, -1)]
    {
        assert!(batch.token.is_null() && batch.embd.is_null() && batch.seq_id.is_null());
        unsafe { llama_batch_free(batch) };
    }
}

#[test]
fn an_extended_batch_mixes_tokens_and_embeddings_and_survives_bad_entries() {
    let expected = Session::new(|_| ()).run(&text(0, 0..3));
    let session = Session::new(|params| (params.n_batch, params.n_seq_max) = (3, 2));
    let tokens = tokens(&text(0, 0..3));
    let rows: Vec<_> = tokens.iter().map(|&token| token_embedding(&session, token)).collect();
    let embd = |index: usize| llama_embd { data: rows[index].as_ptr(), n_rows: 1, n_embd: rows[index].len() };
    unsafe {
        let batch = llama_batch_ext_init(session.ctx);
        let process = || llama_process(session.ctx, LLAMA_PROCESS_TYPE_DECODE.into(), batch);
        assert_eq!(llama_batch_ext_add_token(batch, 0, tokens[0]), 0);
        assert_eq!(
            [llama_batch_ext_add_token(batch, 0, 48), llama_batch_ext_add_token(batch, 2, 1)],
            [-2, -3]
        );
        for bad in [llama_embd { n_rows: usize::MAX, ..embd(1) }, llama_embd { data: null(), ..embd(1) }] {
            assert_eq!(llama_batch_ext_add_embd(batch, 0, bad), -2);
        }
        assert_eq!([llama_batch_ext_add(batch, 0), llama_batch_ext_add_embd(batch, 0, embd(2))], [1, 2]);
        assert_eq!(llama_batch_ext_add_token(batch, 0, 1), -1);
        for index in 0..3 {
            assert!(
                llama_batch_ext_set_pos(batch, index, &index) && llama_batch_ext_add_seq(batch, index, 1)
            );
        }
        assert!(llama_batch_ext_set_output_logits(batch, 2, true));
        assert!(!llama_batch_ext_set_output_embd(batch, 3, true) && !llama_batch_ext_set_pos(batch, -1, &0));
        assert!(!llama_batch_ext_add_seq(batch, 0, 2) && !llama_batch_ext_set_pos(batch, 0, null()));
        assert_eq!(process(), -1);
        assert_cause("entry 1 of the batch: it has neither a token nor an embedding");

        assert!(
            llama_batch_ext_set_embd_token(batch, 1, embd(1))
                && !llama_batch_ext_set_embd_token(batch, 1, embd(0))
        );
        assert_eq!([llama_process(session.ctx, CEnum::from_raw(2), batch), process()], [-1, 0]);
        assert_eq!((session.logits(2).as_ref(), session.bounds(1)), (expected.last(), (0, 2)));
        llama_batch_ext_clear(batch);
        assert_eq!(process(), -1);
        llama_batch_ext_free(batch);
    }
}

#[test]
fn a_batch_from_a_larger_context_is_checked_again() {
    let (large, small) = (Session::new(|params| params.n_seq_max = 4), Session::new(|_| ()));
    unsafe {
        let batch = llama_batch_ext_init(large.ctx);
        drop(large);
        assert_eq!(llama_batch_ext_add_token(batch, 3, 1), 0);
        assert_eq!(llama_process(small.ctx, LLAMA_PROCESS_TYPE_DECODE.into(), batch), -1);
        assert_cause("sequence 3 is out of range");
        llama_batch_ext_free(batch);
    }
}
