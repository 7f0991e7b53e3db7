//! Memory operations, as the logits that follow show them.

use std::ptr::null_mut;

use llama::capi::memory::*;

use crate::support::Tiny;
use crate::support::session::{Item, Session, assert_cause, distance, text};

/// With one layer, a cell depends on nothing but its token and position.
const ONE_LAYER: Tiny = Tiny { n_layer: 1, ..Tiny::new("llama") };

fn moved(items: Vec<Item>, delta: i32) -> Vec<Item> {
    items.into_iter().map(|item| Item { position: item.position + delta, ..item }).collect()
}

#[test]
fn a_shift_is_as_if_the_tokens_had_been_there() {
    let next = moved(text(0, 20..21), -9);
    let expected = Session::on(ONE_LAYER, |_| ()).run(&[text(0, 0..3), moved(text(0, 12..21), -9)].concat());
    let session = Session::on(ONE_LAYER, |_| ());
    session.run(&text(0, 0..20));
    unsafe {
        assert!(llama_memory_can_shift(session.memory) && llama_memory_seq_rm(session.memory, 0, 3, 12));
        llama_memory_seq_add(session.memory, 0, 12, -1, 100);
        llama_memory_seq_add(session.memory, 0, 100, -1, -109);
    }
    assert_eq!(session.bounds(0), (0, 10));
    assert!(distance(&session.run(&next)[0], &expected[11]) < 0.01);
}

#[test]
fn shifting_a_separate_copy_leaves_the_original_alone() {
    let alone = Session::on(ONE_LAYER, |_| ());
    let original = alone.run(&text(0, 0..11));
    alone.clear();
    let shifted = alone.run(&moved(text(0, 4..11), -4));

    let session = Session::on(ONE_LAYER, |params| params.n_seq_max = 2);
    session.run(&text(0, 0..10));
    unsafe {
        llama_memory_seq_cp(session.memory, 0, 1, -1, -1);
        llama_memory_seq_add(session.memory, 1, -1, -1, -4);
    }
    let logits = session.run(&[text(0, 10..11), moved(text(1, 10..11), -4)].concat());
    assert_eq!(logits[0], original[10]);
    assert!(distance(&logits[1], &shifted[6]) < 0.01);
}

#[test]
fn bad_arguments_have_no_effect() {
    for (unified, beyond) in [(false, 2), (true, 256)] {
        let session = Session::new(|params| (params.n_seq_max, params.kv_unified) = (2, unified));
        let (memory, expected) = (session.memory, session.run(&text(0, 0..6)));
        unsafe {
            for bad in [beyond, i32::MAX, -1, i32::MIN] {
                llama_memory_seq_cp(memory, bad, 0, -1, -1);
                llama_memory_seq_cp(memory, 0, bad, -1, -1);
                llama_memory_seq_keep(memory, bad);
                llama_memory_seq_add(memory, bad, -1, -1, 1);
                llama_memory_seq_div(memory, bad, -1, -1, 2);
                assert_eq!(session.bounds(bad), (-1, -1));
                assert_cause("out of range");
            }
            assert!(!llama_memory_seq_rm(memory, beyond, -1, -1));
            llama_memory_seq_div(memory, 0, -1, -1, 0);
            llama_memory_seq_add(memory, 0, -1, -1, i32::MAX);
            assert!(llama_memory_seq_rm(memory, 0, 4, 2) && llama_memory_seq_rm(memory, -7, 5, -1));
        }
        assert_eq!(session.run(&text(0, 5..6))[0], expected[5]);
    }
}

#[test]
fn null_is_an_empty_memory() {
    unsafe {
        llama_memory_clear(null_mut(), true);
        llama_memory_seq_cp(null_mut(), 0, 1, -1, -1);
        assert!(llama_memory_seq_rm(null_mut(), 0, -1, -1) && !llama_memory_can_shift(null_mut()));
        assert_eq!(llama_memory_seq_pos_max(llama_get_memory(null_mut()), 0), -1);
    }
}

#[test]
fn dividing_moves_each_key_as_adding_would() {
    let [divided, added] = [(); 2].map(|()| Session::new(|_| ()));
    for session in [&divided, &added] {
        session.run(&text(0, 0..20));
    }
    unsafe {
        llama_memory_seq_div(divided.memory, 0, 4, -1, 3);
        (4..20).for_each(|at| llama_memory_seq_add(added.memory, 0, at, at + 1, at / 3 - at));
    }
    assert!(distance(&divided.run(&text(0, 7..8))[0], &added.run(&text(0, 7..8))[0]) < 1e-4);
}
