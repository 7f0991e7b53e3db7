//! Making the built-in samplers.

use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;

use super::builtin::wrap;
use super::{LLAMA_DEFAULT_SEED, llama_logit_bias, llama_sampler};
use crate::capi::guard::guard;
use crate::capi::pointers::{borrow, slice, text};
use crate::capi::types::llama_token;
use crate::capi::vocab::llama_vocab;
use crate::error::Result;
use crate::grammar::{Grammar, Triggers};
use crate::os::grow::try_collect;
use crate::sampling::{self, Breakers, DryOptions, PenaltyOptions};

fn fixed_seed(seed: u32) -> Option<u32> {
    (seed != LLAMA_DEFAULT_SEED).then_some(seed)
}

/// A count for which a negative value means the same as zero.
pub(super) fn at_least_zero(count: i32) -> usize {
    usize::try_from(count).unwrap_or(0)
}

/// Chooses the highest logit.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_greedy() -> *mut llama_sampler {
    wrap(sampling::greedy())
}

/// Draws a token in proportion to its probability.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_dist(seed: u32) -> *mut llama_sampler {
    wrap(sampling::dist(fixed_seed(seed)))
}

/// Keeps the `k` highest logits. Off unless `k` is positive.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_top_k(k: i32) -> *mut llama_sampler {
    wrap(sampling::top_k(at_least_zero(k)))
}

/// Keeps the likeliest tokens until their probabilities add up to `p`, and at least `min_keep`. Off from 1 up.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_top_p(p: f32, min_keep: usize) -> *mut llama_sampler {
    wrap(sampling::top_p(p, min_keep))
}

/// Keeps the tokens that are at least `p` times as likely as the likeliest, and at least `min_keep`. Off at 0.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_min_p(p: f32, min_keep: usize) -> *mut llama_sampler {
    wrap(sampling::min_p(p, min_keep))
}

/// Keeps the tokens whose surprise is nearest the entropy, until their probabilities pass `p`. Off from 1 up.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_typical(p: f32, min_keep: usize) -> *mut llama_sampler {
    wrap(sampling::typical(p, min_keep))
}

/// Divides every logit by `t`. At 0 or below, all but the highest become minus infinity.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_temp(t: f32) -> *mut llama_sampler {
    wrap(sampling::temperature(t))
}

/// A temperature from `t - delta` to `t + delta`, rising with the normalised entropy to the power `exponent`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_temp_ext(
    t: f32,
    delta: f32,
    exponent: f32,
) -> *mut llama_sampler {
    wrap(sampling::dynamic_temperature(t, delta, exponent))
}

/// With chance `p`, drops all but the least likely of the tokens whose probability reaches `t`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_xtc(
    p: f32,
    t: f32,
    min_keep: usize,
    seed: u32,
) -> *mut llama_sampler {
    wrap(sampling::xtc(p, t, min_keep, fixed_seed(seed)))
}

/// Rules out logits more than `n` standard deviations under the highest. Off unless `n` is positive.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_top_n_sigma(n: f32) -> *mut llama_sampler {
    wrap(sampling::top_n_sigma(n))
}

/// Draws tokens so that their surprise averages `tau` bits, adapting at rate `eta`. The cut-off comes from a fit
/// to the `m` likeliest tokens.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_mirostat(
    n_vocab: i32,
    seed: u32,
    tau: f32,
    eta: f32,
    m: i32,
) -> *mut llama_sampler {
    let fit_len = if m > 0 { m as usize } else { usize::MAX };
    wrap(sampling::mirostat(n_vocab, fixed_seed(seed), tau, eta, fit_len))
}

/// Draws tokens so that their surprise averages `tau` bits, adapting at rate `eta`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_mirostat_v2(seed: u32, tau: f32, eta: f32) -> *mut llama_sampler {
    wrap(sampling::mirostat_v2(fixed_seed(seed), tau, eta))
}

/// Allows only text that matches the rule `grammar_root` of a GBNF grammar. An empty or NULL grammar allows
/// everything. Returns NULL if the grammar is faulty.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_init_grammar(
    vocab: *const llama_vocab,
    grammar_str: *const c_char,
    grammar_root: *const c_char,
) -> *mut llama_sampler {
    // SAFETY: the caller's contract.
    guard(ptr::null_mut(), || unsafe { grammar_sampler(vocab, grammar_str, grammar_root, None) })
}

/// A grammar that sleeps until a trigger token is accepted or the text matches an ECMAScript pattern. It then
/// starts at that token, or at the match's first non-empty group, or else at the match.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_init_grammar_lazy_patterns(
    vocab: *const llama_vocab,
    grammar_str: *const c_char,
    grammar_root: *const c_char,
    trigger_patterns: *mut *const c_char,
    num_trigger_patterns: usize,
    trigger_tokens: *const llama_token,
    num_trigger_tokens: usize,
) -> *mut llama_sampler {
    // SAFETY: the caller's contract.
    guard(ptr::null_mut(), || unsafe {
        let patterns = slice(trigger_patterns, num_trigger_patterns, "trigger_patterns")?.iter();
        let patterns =
            patterns.map(|&pattern| text(pattern, "a trigger pattern")).collect::<Result<Vec<_>>>()?;
        let triggers =
            Triggers::new(&patterns, slice(trigger_tokens, num_trigger_tokens, "trigger_tokens")?)?;
        grammar_sampler(vocab, grammar_str, grammar_root, Some(triggers))
    })
}

unsafe fn grammar_sampler(
    vocab: *const llama_vocab,
    source: *const c_char,
    root: *const c_char,
    triggers: Option<Triggers>,
) -> Result<*mut llama_sampler> {
    // SAFETY: the caller's contract.
    let grammar = unsafe {
        match text(source, "grammar_str").unwrap_or_default() {
            [] => None,
            source => {
                Some(Grammar::new(&borrow(vocab, "vocab")?.0, source, text(root, "grammar_root")?, triggers)?)
            }
        }
    };
    Ok(wrap(sampling::grammar(grammar)))
}

/// Lowers the logits of the last `penalty_last_n` tokens: by the factor `penalty_repeat`, by `penalty_freq` for
/// each occurrence, and by `penalty_present` once. `n_vocab` is not needed.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_penalties(
    n_vocab: i32,
    penalty_last_n: i32,
    penalty_repeat: f32,
    penalty_freq: f32,
    penalty_present: f32,
) -> *mut llama_sampler {
    let _ = n_vocab;
    wrap(sampling::penalties(PenaltyOptions {
        last_n: at_least_zero(penalty_last_n),
        repeat: penalty_repeat,
        frequency: penalty_freq,
        presence: penalty_present,
    }))
}

/// Lowers the logit of a token that would go on with a repetition of n tokens by
/// `dry_multiplier * dry_base^(n - dry_allowed_length)`. No repetition reaches across a breaker.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_init_dry(
    vocab: *const llama_vocab,
    dry_multiplier: f32,
    dry_base: f32,
    dry_allowed_length: i32,
    dry_penalty_last_n: i32,
    seq_breakers: *mut *const c_char,
    num_breakers: usize,
) -> *mut llama_sampler {
    let last_n = at_least_zero(dry_penalty_last_n);
    let options =
        DryOptions { multiplier: dry_multiplier, base: dry_base, allowed_length: dry_allowed_length, last_n };
    // SAFETY: the caller's contract.
    let breakers = || unsafe {
        if seq_breakers.is_null() || num_breakers == 0 {
            return Ok(Breakers::default());
        }
        let texts = slice(seq_breakers, num_breakers, "seq_breakers")?.iter();
        let texts = texts.map(|&breaker| text(breaker, "a breaker").unwrap_or_default());
        Breakers::from_texts(&borrow(vocab, "vocab")?.0.vocab, &try_collect(texts, "seq_breakers")?)
    };
    guard(ptr::null_mut(), || sampling::dry(options, breakers).map(wrap))
}

/// Draws tokens whose probability is near `target`, steering by an average that fades by `decay` (at most 0.99)
/// with each token. With a negative target it draws as dist does.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_sampler_init_adaptive_p(
    target: f32,
    decay: f32,
    seed: u32,
) -> *mut llama_sampler {
    wrap(sampling::adaptive_p(target, decay, fixed_seed(seed)))
}

/// Adds fixed amounts to some tokens' logits. The array is copied; `n_vocab` is not needed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_init_logit_bias(
    n_vocab: i32,
    n_logit_bias: i32,
    logit_bias: *const llama_logit_bias,
) -> *mut llama_sampler {
    let _ = n_vocab;
    guard(ptr::null_mut(), || {
        // SAFETY: the caller's contract.
        let biases = unsafe { slice(logit_bias, at_least_zero(n_logit_bias), "logit_bias") }?;
        let biases = try_collect(biases.iter().map(|entry| (entry.token, entry.bias)), "logit_bias")?;
        Ok(wrap(sampling::logit_bias(biases)))
    })
}

/// For filling in the middle of code, after top-k and top-p: pools tokens that start alike, keeps the confident
/// ones, and ends the text if there are none or an ending is likely enough.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_sampler_init_infill(vocab: *const llama_vocab) -> *mut llama_sampler {
    // SAFETY: the caller's contract.
    let vocab = unsafe { borrow(vocab, "vocab") };
    guard(ptr::null_mut(), || Ok(wrap(sampling::infill(Arc::clone(&vocab?.0.vocab)))))
}
