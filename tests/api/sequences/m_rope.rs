//! Positions on several axes: pictures whose rows share one, and the text that skips some after them.

use llama::capi::batch_ext::llama_process_type::LLAMA_PROCESS_TYPE_DECODE;
use llama::capi::batch_ext::*;
use llama::capi::memory::*;

use crate::support::history::{Picture, lean};
use crate::support::session::{Item, Session, assert_cause, distance, text};
use crate::support::states::{set_whole, whole};

fn session(architecture: &'static str, n_ubatch: u32) -> Session {
    let session = Session::on(lean(architecture), |params| params.n_ubatch = n_ubatch);
    session.run(&text(0, 0..3));
    session
}

#[test]
fn a_picture_gives_the_same_bits_in_any_pieces() {
    for architecture in ["qwen2vl", "qwen3vl", "qwen35"] {
        let (whole, pieces) = (session(architecture, 512), session(architecture, 3));
        let picture = Picture::new(&whole, 3, 3, 4);
        let (expected, values) = (whole.show(0, &picture), picture.values(&whole));
        let parts = picture.places.chunks(5).zip(values.chunks(5 * whole.row_len()));
        for ((places, values), expected) in parts.zip(expected.chunks(5)) {
            assert_eq!(pieces.decode_rows(0, places, values), 0);
            assert_eq!(pieces.logits(-1).as_ref(), expected.last());
        }
        assert_eq!(pieces.bounds(0), (0, 3));
        assert_eq!(pieces.run(&text(0, 7..9)), whole.run(&text(0, 7..9)));
    }
}

#[test]
fn a_row_sees_those_above_it_and_to_its_left_in_whatever_order_they_come() {
    let (forward, backward) = (session("qwen2vl", 512), session("qwen2vl", 2));
    let picture = Picture::new(&forward, 3, 2, 3);
    let expected = forward.show(0, &picture);
    let places: Vec<_> = picture.places.iter().rev().copied().collect();
    let values: Vec<_> = picture.values(&forward).rchunks(forward.row_len()).flatten().copied().collect();
    assert_eq!(backward.decode_rows(0, &places, &values), 0);
    assert!((0..6).rev().map(|index| backward.logits(index).unwrap()).eq(expected));
    assert_eq!(backward.run(&text(0, 6..7)), forward.run(&text(0, 6..7)));
}

#[test]
fn an_extended_batch_takes_four_positions_for_a_row_and_one_for_a_token() {
    let (plain, extended) = (session("qwen3vl", 512), session("qwen3vl", 512));
    let (picture, next) = (Picture::new(&plain, 3, 2, 2), text(0, 5..6));
    plain.show(0, &picture);
    unsafe {
        let batch = llama_batch_ext_init(extended.ctx);
        for (place, row) in picture.places.iter().zip(picture.values(&plain).chunks(plain.row_len())) {
            let index = llama_batch_ext_add_embd(
                batch,
                0,
                llama_embd { data: row.as_ptr(), n_rows: 1, n_embd: row.len() },
            );
            assert!(llama_batch_ext_set_pos(batch, index, place.as_ptr()));
        }
        assert_eq!(llama_batch_ext_add_token(batch, 0, next[0].token), 4);
        assert!(
            llama_batch_ext_set_pos(batch, 4, [5, 9, 9, 9].as_ptr())
                && llama_batch_ext_set_output_logits(batch, 4, true)
        );
        assert_eq!(llama_process(extended.ctx, LLAMA_PROCESS_TYPE_DECODE.into(), batch), 0);
        llama_batch_ext_free(batch);
    }
    assert_eq!(extended.logits(4), plain.run(&next).pop());
}

#[test]
fn positions_may_skip_but_only_rows_may_repeat_the_last() {
    let session = session("qwen2vl", 512);
    let row = vec![0.5; session.row_len()];
    assert_eq!([session.decode(&text(0, 2..3)), session.decode_rows(0, &[[1, 1, 1, 0]], &row)], [-1, -1]);
    assert_cause("ends at position 2 in the cache");
    assert_eq!(session.decode(&[text(0, 9..10), text(0, 8..9)].concat()), -1);
    assert_eq!(session.decode_rows(0, &[[2, i32::MAX, i32::MIN, -1]], &row), 0);
    assert_eq!(
        (session.decode(&[text(0, 9..10), text(0, 20..21)].concat()), session.bounds(0)),
        (0, (0, 20))
    );
}

#[test]
fn a_picture_is_shifted_as_a_whole_and_never_divided() {
    let next = |position| [Item { position, ..text(0, 6..7)[0].clone() }];
    let (still, moved) = (session("qwen2vl", 512), session("qwen2vl", 512));
    let picture = Picture::new(&still, 3, 2, 3);
    assert_eq!(still.show(0, &picture), moved.show(0, &picture));
    unsafe {
        llama_memory_seq_div(moved.memory, 0, -1, -1, 2);
        assert_cause("a picture cannot be divided");
        llama_memory_seq_add(moved.memory, 0, -1, -1, 40);
    }
    assert_ne!(set_whole(&moved, &whole(&moved)), 0);
    assert_eq!(moved.bounds(0), (40, 43));
    // Rotary attention sees only distances.
    assert!(distance(&moved.run(&next(46))[0], &still.run(&next(6))[0]) < 0.01);
}
