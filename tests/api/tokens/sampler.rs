//! Chains, programs' own samplers, and calls that upstream does not survive.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

use llama::capi::sampler::*;

fn chain_of(members: &[*mut llama_sampler]) -> *mut llama_sampler {
    let chain = llama_sampler_chain_init(llama_sampler_chain_params { no_perf: false });
    // SAFETY: the chain is live, and takes over the members.
    members.iter().for_each(|&member| unsafe { llama_sampler_chain_add(chain, member) });
    chain
}

/// The token that a live sampler chooses from 100 equally likely ones, called through its `iface`.
unsafe fn draw(sampler: *mut llama_sampler) -> i32 {
    let mut data: Vec<_> = (0..100).map(|id| llama_token_data { id, logit: 0.0, p: 0.0 }).collect();
    let mut array =
        llama_token_data_array { data: data.as_mut_ptr(), size: 100, selected: -1, sorted: false };
    // SAFETY: the caller's promise; a sampler leaves `selected` within the array.
    unsafe {
        (*(*sampler).iface).apply.unwrap()(sampler, &raw mut array);
        (*array.data.offset(array.selected as isize)).id
    }
}

/// A program's own sampler, which has no functions at all.
fn bare(ctx: *mut c_void) -> *mut llama_sampler {
    // SAFETY: every field is an optional function pointer.
    static FUNCTIONS: llama_sampler_i = unsafe { std::mem::zeroed() };
    llama_sampler_init((&raw const FUNCTIONS).cast_mut(), ctx)
}

#[test]
fn a_chain_gives_its_members_out_and_counts_tokens() {
    let members = [llama_sampler_init_top_k(0), llama_sampler_init_dist(5), bare(null_mut())];
    let chain = chain_of(&members);
    // SAFETY: every sampler is live until it is freed, once.
    unsafe {
        assert_eq!(
            [-2, -1, 1, 3].map(|i| llama_sampler_chain_get(chain, i)),
            [null_mut(), chain, members[1], null_mut()]
        );
        assert_eq!(members.map(|m| CStr::from_ptr(llama_sampler_name(m))), [c"?top-k", c"dist", c"(null)"]);
        assert_eq!(llama_sampler_get_seed(chain), 5);
        llama_sampler_accept(chain, draw(chain));
        assert_eq!(llama_perf_sampler(chain).n_sample, 1);
        llama_perf_sampler_reset(chain);
        assert_eq!(llama_perf_sampler(chain).n_sample, 0);

        assert!(llama_sampler_chain_remove(chain, 3).is_null());
        assert_eq!(llama_sampler_chain_remove(chain, 1), members[1]);
        assert_eq!((llama_sampler_chain_n(chain), llama_sampler_get_seed(chain)), (2, LLAMA_DEFAULT_SEED));
        llama_sampler_free(members[1]);
        llama_sampler_free(chain);
    }
}

#[test]
fn a_chain_refuses_what_it_could_not_run_or_free() {
    let greedy = llama_sampler_init_greedy();
    let inner = chain_of(&[greedy]);
    let outer = chain_of(&[inner]);
    // SAFETY: every sampler is live until the outer chain is freed.
    unsafe {
        for (chain, member) in
            [(outer, null_mut()), (outer, outer), (outer, greedy), (inner, outer), (greedy, inner)]
        {
            llama_sampler_chain_add(chain, member);
        }
        assert_eq!([outer, inner, greedy].map(|chain| llama_sampler_chain_n(chain)), [1, 1, 0]);
        llama_sampler_free(outer);
    }
}

#[test]
fn a_copy_is_whole_or_not_made() {
    let make = |k| chain_of(&[llama_sampler_init_dist(1), llama_sampler_init_top_k(k)]);
    let (source, same, other, fresh) = (make(0), make(0), make(100), make(100));
    // SAFETY: every sampler is live until it is freed, once.
    unsafe {
        draw(source);
        llama_sampler_copy(source, same);
        llama_sampler_copy(source, other);
        for _ in 0..5 {
            assert_eq!((draw(same), draw(other)), (draw(source), draw(fresh)));
        }
        [source, same, other, fresh].into_iter().for_each(|chain| llama_sampler_free(chain));
    }
}

#[test]
fn state_without_a_clone_function_makes_a_clone_fail() {
    let mut state = 0_u8;
    let stateless = chain_of(&[llama_sampler_init_greedy(), bare(null_mut())]);
    let stateful = chain_of(&[llama_sampler_init_greedy(), bare((&raw mut state).cast())]);
    // SAFETY: every sampler is live until it is freed, once.
    unsafe {
        let clone = llama_sampler_clone(stateless);
        assert_eq!(llama_sampler_chain_n(clone), 2);
        assert!(llama_sampler_clone(stateful).is_null());
        [stateless, stateful, clone].into_iter().for_each(|chain| llama_sampler_free(chain));
    }
}

#[test]
fn null_is_borne_everywhere() {
    let greedy = llama_sampler_init_greedy();
    let mut array = llama_token_data_array { data: null_mut(), size: 0, selected: 0, sorted: false };
    // SAFETY: each pointer is null or live.
    unsafe {
        llama_sampler_apply(null_mut(), &raw mut array);
        llama_sampler_apply(greedy, null_mut());
        llama_sampler_apply(greedy, &raw mut array);
        assert!(array.data.is_null() && array.selected == -1);
        llama_sampler_accept(null_mut(), 0);
        llama_sampler_reset(null_mut());
        llama_sampler_copy(null(), greedy);
        llama_sampler_free(null_mut());
        llama_perf_sampler_reset(greedy);
        assert_eq!(llama_perf_sampler(null()).n_sample, 0);
        assert_eq!(llama_sampler_get_seed(null()), LLAMA_DEFAULT_SEED);
        assert!(llama_sampler_clone(null()).is_null());
        assert!(llama_sampler_chain_remove(null_mut(), 0).is_null());
        assert!(llama_sampler_init_infill(null()).is_null());
        assert!(llama_sampler_init_logit_bias(10, 1, null()).is_null());
        assert!(llama_sampler_init_grammar(null(), c"root ::= .".as_ptr(), c"root".as_ptr()).is_null());

        let unconstrained = llama_sampler_init_grammar(null(), null(), null());
        assert_eq!(CStr::from_ptr(llama_sampler_name(unconstrained)), c"grammar");
        llama_sampler_free(unconstrained);
        llama_sampler_free(greedy);
    }
}
