//! Embeddings, pooling and encoding.

use llama::capi::batch::llama_encode;
use llama::capi::context::*;
use llama::capi::context_params::llama_pooling_type::{self as Pooling, *};
use llama::capi::outputs::*;

use crate::support::session::{Item, Session, assert_cause, distance, floats, text, text_number};
use crate::support::{Tiny, last_error};

fn embedder(architecture: &'static str, pooling: Pooling, n_ubatch: u32) -> Session {
    Session::on(Tiny::new(architecture), |params| {
        (params.embeddings, params.pooling_type) = (true, pooling.into());
        (params.n_seq_max, params.n_ubatch) = (3, n_ubatch);
    })
}

/// None of the tokens is marked as an output.
fn token_embeddings(session: &Session, items: &[Item]) -> Vec<Vec<f32>> {
    let unmarked: Vec<Item> = items.iter().map(|item| Item { output: false, ..item.clone() }).collect();
    assert_eq!(session.decode(&unmarked), 0, "{}", last_error());
    (0..items.len() as i32).map(|index| session.embedding(index).unwrap()).collect()
}

#[test]
fn pooling_covers_a_whole_sequence_however_small_the_passes() {
    for architecture in ["bert", "llama"] {
        let rows = token_embeddings(&embedder(architecture, LLAMA_POOLING_TYPE_NONE, 512), &text(0, 0..9));
        let mean = (0..rows[0].len()).map(|at| rows.iter().map(|row| row[at]).sum::<f32>() / 9.0).collect();
        let cases = [
            (LLAMA_POOLING_TYPE_MEAN, &mean),
            (LLAMA_POOLING_TYPE_CLS, &rows[0]),
            (LLAMA_POOLING_TYPE_LAST, &rows[8]),
        ];
        for (pooling, expected) in cases {
            let session = embedder(architecture, pooling, 4);
            token_embeddings(&session, &[text_number(1, 0, 0..3), text(2, 0..9)].concat());
            assert_eq!(session.pooled(2).as_ref(), Some(expected), "{architecture} {pooling:?}");
            assert_ne!(session.pooled(0).unwrap(), *expected);
            assert_eq!(
                [session.pooled(1), session.pooled(-1), session.pooled(999), session.logits(0)],
                [const { None }; 4]
            );
        }
    }
}

#[test]
fn embeddings_can_be_turned_on_and_off() {
    let session = Session::new(|_| ());
    let logits = session.run(&text(0, 0..3));
    assert!(unsafe { llama_get_embeddings(session.ctx) }.is_null());
    session.clear();
    unsafe { llama_set_embeddings(session.ctx, true) };
    let rows = token_embeddings(&session, &text(0, 0..3));
    assert_eq!(
        floats(unsafe { llama_get_embeddings(session.ctx) }, 3 * session.tiny.n_embd()),
        Some(rows.concat())
    );
    assert_eq!((session.logits(1).as_ref(), session.pooled(0)), (logits.get(1), None));
    unsafe { llama_set_embeddings(session.ctx, false) };
    session.run(&text(0, 3..4));
    assert_eq!(session.embedding(0), None);
}

#[test]
fn an_encoder_remembers_nothing() {
    let session = embedder("bert", LLAMA_POOLING_TYPE_MEAN, 512);
    assert!(session.memory.is_null());
    assert_eq!(session.decode(&text(0, 0..5)), 0);
    let first = session.pooled(0).unwrap();
    assert_eq!(session.submit(llama_encode, &text_number(1, 1, 0..30)), 0);
    assert_eq!(session.pooled(0), None);
    assert_eq!(session.submit(llama_encode, &text(0, 0..5)), 0);
    assert_eq!(session.pooled(0), Some(first));
}

#[test]
fn an_encoder_refuses_positions_beyond_its_table() {
    let session = embedder("bert", LLAMA_POOLING_TYPE_MEAN, 512);
    assert_eq!(session.decode(&text(0, 250..257)), -1);
    assert_cause("256");
    assert_eq!(session.pooled(0), None);
    assert_eq!(session.decode(&text(0, 250..256)), 0);
}

#[test]
fn encoding_leaves_a_decoders_memory_alone() {
    let unmasked = Session::new(|_| ());
    unsafe { llama_set_causal_attn(unmasked.ctx, false) };
    let expected = unmasked.run(&text(0, 0..6));

    let session = Session::new(|_| ());
    session.run(&text_number(1, 0, 0..3));
    assert_eq!(session.submit(llama_encode, &text(0, 0..6)), 0);
    assert!(distance(&session.logits(0).unwrap(), &expected[0]) < 0.02);
    assert_eq!(session.bounds(0), (0, 2));
}

#[test]
fn ranking_scores_the_first_token_of_an_encoder_and_the_last_of_a_decoder() {
    for (architecture, scored) in [("bert", 0), ("llama", 5)] {
        let row = token_embeddings(&embedder(architecture, LLAMA_POOLING_TYPE_NONE, 512), &text(0, 0..6))
            .remove(scored);
        let session = embedder(architecture, LLAMA_POOLING_TYPE_RANK, 4);
        assert_eq!(session.decode(&text(0, 0..6)), 0, "{}", last_error());
        // These models have no classifier, so the score is the start of the embedding.
        assert_eq!(floats(unsafe { llama_get_embeddings_seq(session.ctx, 0) }, 1), Some(vec![row[0]]));
    }
}
