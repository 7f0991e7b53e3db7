//! Calls that come too early or too late.

use std::ptr::null_mut;

use llama::capi::adapter::*;
use llama::capi::context::llama_set_adapters_lora;
use llama::capi::memory::llama_memory_seq_rm;
use llama::capi::sampler::*;
use llama::capi::types::LLAMA_TOKEN_NULL;
use tempfile::tempdir;

use crate::loading::adapter::lora;
use crate::support::session::{Session, assert_cause, text};
use crate::support::tokenizers::{WithTokenizer, tokens};
use crate::support::{Loaded, Tiny, c_path};

#[test]
fn there_are_no_outputs_before_a_batch_or_for_an_entry_that_asked_for_none() {
    let (session, greedy) = (Session::new(|params| params.n_outputs_max = 1), llama_sampler_init_greedy());
    let sample = |index| unsafe { llama_sampler_sample(greedy, session.ctx, index) };
    assert_eq!((session.logits(0), session.embedding(0), session.pooled(0)), (None, None, None));
    assert_eq!(sample(-1), LLAMA_TOKEN_NULL);
    assert!(unsafe { llama_memory_seq_rm(session.memory, 0, 5, -1) });

    let mut batch = text(0, 0..4);
    batch[1].output = false;
    assert_eq!(session.run(&batch).len(), 3);
    assert_eq!([1, 4, -4].map(sample), [LLAMA_TOKEN_NULL; 3]);
    assert_ne!(sample(2), LLAMA_TOKEN_NULL);
    unsafe { llama_sampler_free(greedy) };
}

#[test]
fn a_freed_adapter_is_an_error_and_a_context_that_uses_it_keeps_it() {
    let (session, folder) = (Session::new(|_| ()), tempdir().unwrap());
    let path = c_path(&lora().write(&folder, "lora.gguf"));
    unsafe {
        let mut adapter = llama_adapter_lora_init(session.model.0, path.as_ptr());
        assert_eq!(llama_set_adapters_lora(session.ctx, &raw mut adapter, 1, &mut 1.0), 0);
        let adapted = session.run(&text(0, 0..2));
        llama_adapter_lora_free(adapter);
        session.clear();
        assert_eq!(session.run(&text(0, 0..2)), adapted);

        // Another test may be given the freed address, but never one of this stack.
        adapter = (&raw mut adapter).cast();
        assert_eq!(llama_set_adapters_lora(session.ctx, &raw mut adapter, 1, &mut 1.0), -1);
        assert_cause("has been freed");
        assert_eq!(llama_adapter_meta_count(adapter), 0);
        assert_eq!(llama_adapter_meta_key_by_index(adapter, 0, null_mut(), 0), -1);
    }
}

#[test]
fn a_grammar_outlives_its_model_and_bears_a_second_accept() {
    let tiny = Tiny { n_vocab: tokens("gpt2").len(), ..Tiny::new("llama") };
    let file = tiny.gguf().tokenizer("gpt2", "gpt-2");
    let (vocab, session) = (file.vocab(), Session::on(tiny, |_| ()));
    session.run(&text(0, 0..1));
    unsafe {
        let (model, chain) =
            (Loaded::new(&file), llama_sampler_chain_init(llama_sampler_chain_default_params()));
        let handle = llama::capi::model::properties::llama_model_get_vocab(model.0);
        llama_sampler_chain_add(
            chain,
            llama_sampler_init_grammar(handle, c"r ::= \"xy\"".as_ptr(), c"r".as_ptr()),
        );
        llama_sampler_chain_add(chain, llama_sampler_init_greedy());
        drop(model);

        let first = llama_sampler_sample(chain, session.ctx, -1);
        llama_sampler_accept(chain, first);
        assert_cause("the grammar forbids");
        let second = llama_sampler_sample(chain, session.ctx, -1);
        assert_eq!(vocab.detokenize(&[first, second], false, false).unwrap(), b"xy");
        llama_sampler_free(chain);
    }
}
