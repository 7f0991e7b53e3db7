//! Callbacks that call back into the library, and threads that ask about a context while it computes.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

use llama::capi::batch_ext::*;
use llama::capi::context::*;
use llama::capi::context_perf::*;
use llama::capi::log::llama_log_set;
use llama::capi::memory::*;
use llama::capi::model::params::*;
use llama::capi::outputs::*;
use llama::capi::sampler::*;
use llama::capi::state::*;
use llama::capi::types::LLAMA_TOKEN_NULL;

use crate::support::session::{Session, assert_cause, text};
use crate::support::{Loaded, Tiny};

const IN_USE: &str = "is in use by a call that has not returned";

/// On a model that suits Miri, which is slow and maps no file.
fn small_session() -> Session {
    let tiny = Tiny { n_vocab: 16, n_layer: 1, n_head: 1, head_dim: 16, n_ff: 16, ..Tiny::new("llama") };
    let load_mode = llama_load_mode::LLAMA_LOAD_MODE_NONE.into();
    let model =
        Loaded::with_params(&tiny.gguf(), llama_model_params { load_mode, ..llama_model_default_params() });
    Session::of_model(tiny, model.unwrap(), |params| (params.n_ctx, params.n_ubatch) = (256, 1))
}

/// A closure that C calls, and how often it did.
struct Hook<'a> {
    body: &'a dyn Fn(),
    calls: Cell<usize>,
}

impl<'a> Hook<'a> {
    fn new(body: &'a dyn Fn()) -> Self {
        Self { body, calls: Cell::new(0) }
    }

    fn data(&self) -> *mut c_void {
        (&raw const *self).cast_mut().cast()
    }

    unsafe fn run(data: *mut c_void) {
        let hook = unsafe { &*data.cast::<Hook>() };
        hook.calls.update(|calls| calls + 1);
        (hook.body)();
    }

    /// A program's own sampler that runs the hook in `apply` and in `free`.
    fn sampler(&self) -> *mut llama_sampler {
        unsafe extern "C-unwind" fn apply(smpl: *mut llama_sampler, _: *mut llama_token_data_array) {
            unsafe { Hook::run((*smpl).ctx) }
        }
        unsafe extern "C-unwind" fn free(smpl: *mut llama_sampler) {
            unsafe { Hook::run((*smpl).ctx) }
        }
        static FUNCTIONS: llama_sampler_i =
            llama_sampler_i { apply: Some(apply), free: Some(free), ..unsafe { std::mem::zeroed() } };
        llama_sampler_init((&raw const FUNCTIONS).cast_mut(), self.data())
    }
}

/// Runs `batch` with `body` as the abort callback, and gives how often that was called.
fn during(session: &Session, batch: impl FnOnce(), body: impl Fn()) -> usize {
    unsafe extern "C-unwind" fn go_on(data: *mut c_void) -> bool {
        unsafe { Hook::run(data) };
        false
    }
    let hook = Hook::new(&body);
    unsafe { llama_set_abort_callback(session.ctx, Some(go_on), hook.data()) };
    batch();
    unsafe { llama_set_abort_callback(session.ctx, None, null_mut()) };
    assert_ne!(hook.calls.get(), 0);
    hook.calls.get()
}

/// `body` must leave the logits of the decode that calls it as they would have been.
fn during_decode(body: impl Fn(&Session)) -> usize {
    let session = small_session();
    let expected = session.run(&text(0, 0..2));
    session.clear();
    during(&session, || assert_eq!(session.run(&text(0, 0..2)), expected), || body(&session))
}

unsafe fn ask_everything(ctx: *mut llama_context) {
    unsafe {
        assert_eq!((llama_n_ctx(ctx), llama_n_seq_max(ctx), llama_n_threads(ctx)), (256, 1, 1));
        assert!(llama_get_causal_attn(ctx) && !llama_get_model(ctx).is_null());
        assert_eq!(llama_perf_context(ctx).n_p_eval, 2);
        assert!(llama_memory_seq_pos_max(llama_get_memory(ctx), 0) <= 1);
    }
}

fn chain_of(members: &[*mut llama_sampler]) -> *mut llama_sampler {
    let chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    members.iter().for_each(|&member| unsafe { llama_sampler_chain_add(chain, member) });
    chain
}

#[test]
fn a_callback_and_other_threads_may_ask_about_a_running_context() {
    struct Shared(*mut llama_context);
    unsafe impl Sync for Shared {}

    during_decode(|session| {
        let shared = &Shared(session.ctx);
        std::thread::scope(|scope| {
            scope.spawn(move || unsafe { ask_everything(shared.0) });
            unsafe { ask_everything(shared.0) };
        });
    });
}

#[test]
fn settings_from_a_callback_hold_from_the_next_batch_on() {
    let session = small_session();
    let decode = || assert_eq!(session.run(&text(0, 0..2)).len(), 2);
    during(&session, decode, || unsafe {
        llama_set_n_threads(session.ctx, 2, 2);
        llama_set_embeddings(session.ctx, true);
        llama_perf_context_reset(session.ctx);
    });
    assert_eq!((unsafe { llama_n_threads(session.ctx) }, session.embedding(0)), (2, None));
    session.run(&text(0, 2..3));
    assert!(session.embedding(0).is_some());
}

#[test]
fn an_abort_callback_that_removes_itself_is_not_called_again() {
    assert!(during_decode(|_| ()) > 1);
    assert_eq!(
        during_decode(|session| unsafe { llama_set_abort_callback(session.ctx, None, null_mut()) }),
        1
    );
}

#[test]
fn what_a_running_context_cannot_serve_is_an_error() {
    let greedy = llama_sampler_init_greedy();
    during_decode(|session| unsafe {
        let ctx = session.ctx;
        let refusals: [&dyn Fn() -> bool; 9] = [
            &|| session.decode(&text(0, 2..3)) == -1,
            &|| session.submit(llama::capi::batch::llama_encode, &text(0, 0..1)) == -1,
            &|| llama_get_logits(ctx).is_null(),
            &|| llama_get_embeddings_seq(ctx, 0).is_null(),
            &|| llama_sampler_sample(greedy, ctx, -1) == LLAMA_TOKEN_NULL,
            &|| llama_state_get_size(ctx) == 0,
            &|| llama_set_adapters_lora(ctx, null_mut(), 0, null_mut()) == -1,
            &|| llama_set_adapter_cvec(ctx, null(), 0, 0, 0, 0) == -1,
            &|| {
                llama_free(ctx);
                llama_n_ctx(ctx) == 256
            },
        ];
        for (index, is_refused) in refusals.iter().enumerate() {
            // Leaves another cause.
            llama_n_ctx(null());
            assert!(is_refused(), "call {index}");
            assert_cause(IN_USE);
        }
    });
    unsafe { llama_sampler_free(greedy) };
}

#[test]
fn a_batch_stays_as_it_is_while_it_is_processed() {
    let session = small_session();
    unsafe {
        let batch = llama_batch_ext_init(session.ctx);
        llama_batch_ext_add_token(batch, 0, 3);
        let decode = llama_process_type::LLAMA_PROCESS_TYPE_DECODE.into();
        let process = || assert_eq!(llama_process(session.ctx, decode, batch), 0);
        during(&session, process, || {
            assert!(llama_batch_ext_add_token(batch, 0, 4) < 0);
            assert_cause(IN_USE);
            assert_eq!(llama_process(session.ctx, decode, batch), -1);
            llama_batch_ext_clear(batch);
            llama_batch_ext_free(batch);
        });
        assert_eq!(llama_batch_ext_add_token(batch, 0, 4), 1);
        llama_batch_ext_free(batch);
    }
}

#[test]
fn a_programs_sampler_may_decode_and_change_its_chain_but_not_free_it() {
    let (session, chain) = (small_session(), Cell::new(null_mut()));
    let logits = session.run(&text(0, 0..1)).remove(0);
    let meddle = || unsafe {
        if llama_sampler_chain_n(chain.get()) == 3 {
            // More outputs, so the logits move.
            session.run(&text(0, 1..4));
            llama_sampler_free(llama_sampler_chain_remove(chain.get(), 1));
        }
        llama_sampler_free(chain.get());
        assert_cause(IN_USE);
    };
    let hook = Hook::new(&meddle);
    chain.set(chain_of(&[hook.sampler(), llama_sampler_init_dist(1), llama_sampler_init_greedy()]));
    let token = unsafe { llama_sampler_sample(chain.get(), session.ctx, -1) };
    assert!(logits.iter().all(|&logit| logit <= logits[token as usize]));
    unsafe { llama_sampler_free(chain.get()) };
    assert_eq!(hook.calls.get(), 2);
}

#[test]
fn the_log_callback_may_use_the_sampler_and_the_context_that_a_line_is_about() {
    // The callback is the process's, and other tests run beside this one.
    thread_local!(static HOOK: RefCell<Option<*mut c_void>> = const { RefCell::new(None) });
    unsafe extern "C-unwind" fn log(_: i32, _: *const c_char, _: *mut c_void) {
        if let Some(hook) = HOOK.take() {
            unsafe { Hook::run(hook) };
        }
    }

    let (session, dist) = (small_session(), llama_sampler_init_dist(1));
    session.run(&text(0, 0..1));
    let call_back = || unsafe {
        llama_sampler_reset(dist);
        assert!(session.logits(0).unwrap()[0].is_nan());
    };
    let hook = Hook::new(&call_back);
    unsafe {
        *llama_get_logits(session.ctx) = f32::NAN;
        HOOK.set(Some(hook.data()));
        llama_log_set(Some(log), null_mut());
        assert_ne!(llama_sampler_sample(dist, session.ctx, 0), LLAMA_TOKEN_NULL);
        llama_log_set(None, null_mut());
        llama_sampler_free(dist);
    }
    assert_eq!(hook.calls.get(), 1);
}
