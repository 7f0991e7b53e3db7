//! A model's metadata as text.

use std::ffi::{CStr, c_char};
use std::ptr::null;

use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use self::llama_model_meta_key::*;
use super::llama_model;
use crate::capi::c_enum::CEnum;
use crate::capi::guard::guard;
use crate::capi::meta_text::answer;
use crate::capi::pointers::{borrow, text};

/// The keys under which a model recommends sampler settings.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Immutable, IntoBytes, TryFromBytes)]
pub enum llama_model_meta_key {
    LLAMA_MODEL_META_KEY_SAMPLING_SEQUENCE = 0,
    LLAMA_MODEL_META_KEY_SAMPLING_TOP_K = 1,
    LLAMA_MODEL_META_KEY_SAMPLING_TOP_P = 2,
    LLAMA_MODEL_META_KEY_SAMPLING_MIN_P = 3,
    LLAMA_MODEL_META_KEY_SAMPLING_XTC_PROBABILITY = 4,
    LLAMA_MODEL_META_KEY_SAMPLING_XTC_THRESHOLD = 5,
    LLAMA_MODEL_META_KEY_SAMPLING_TEMP = 6,
    LLAMA_MODEL_META_KEY_SAMPLING_PENALTY_LAST_N = 7,
    LLAMA_MODEL_META_KEY_SAMPLING_PENALTY_REPEAT = 8,
    LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT = 9,
    LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT_TAU = 10,
    LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT_ETA = 11,
}

/// The name of a key, or NULL for an unknown one.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_model_meta_key_str(key: CEnum<llama_model_meta_key>) -> *const c_char {
    let Ok(key) = key.get() else { return null() };
    let name = match key {
        LLAMA_MODEL_META_KEY_SAMPLING_SEQUENCE => c"general.sampling.sequence",
        LLAMA_MODEL_META_KEY_SAMPLING_TOP_K => c"general.sampling.top_k",
        LLAMA_MODEL_META_KEY_SAMPLING_TOP_P => c"general.sampling.top_p",
        LLAMA_MODEL_META_KEY_SAMPLING_MIN_P => c"general.sampling.min_p",
        LLAMA_MODEL_META_KEY_SAMPLING_XTC_PROBABILITY => c"general.sampling.xtc_probability",
        LLAMA_MODEL_META_KEY_SAMPLING_XTC_THRESHOLD => c"general.sampling.xtc_threshold",
        LLAMA_MODEL_META_KEY_SAMPLING_TEMP => c"general.sampling.temp",
        LLAMA_MODEL_META_KEY_SAMPLING_PENALTY_LAST_N => c"general.sampling.penalty_last_n",
        LLAMA_MODEL_META_KEY_SAMPLING_PENALTY_REPEAT => c"general.sampling.penalty_repeat",
        LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT => c"general.sampling.mirostat",
        LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT_TAU => c"general.sampling.mirostat_tau",
        LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT_ETA => c"general.sampling.mirostat_eta",
    };
    name.as_ptr()
}

/// The number of keys whose value is no array.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_model_meta_count(model: *const llama_model) -> i32 {
    // SAFETY: the caller's contract.
    guard(0, || Ok(unsafe { borrow(model, "model") }?.meta.count()))
}

/// Copies a key's value as text, as `snprintf` does. Returns its whole length, or -1 and an empty string if the
/// key is absent or its value is an array.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_model_meta_val_str(
    model: *const llama_model,
    key: *const c_char,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    // SAFETY: the caller's contract.
    unsafe { answer(buf, buf_size, || borrow(model, "model")?.meta.value(key)) }
}

/// Copies the name of key `i`. Returns as `llama_model_meta_val_str` does.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_model_meta_key_by_index(
    model: *const llama_model,
    i: i32,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    // SAFETY: the caller's contract.
    unsafe { answer(buf, buf_size, || Ok(borrow(model, "model")?.meta.key_at(i))) }
}

/// Copies the value of key `i`. Returns as `llama_model_meta_val_str` does.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_model_meta_val_str_by_index(
    model: *const llama_model,
    i: i32,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    // SAFETY: the caller's contract.
    unsafe { answer(buf, buf_size, || Ok(borrow(model, "model")?.meta.value_at(i))) }
}

/// The length of an array of strings, or -1. Only the arrays named `tokenizer.tts_dict...` are kept.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_model_meta_arr_n(model: *const llama_model, key: *const c_char) -> i32 {
    guard(-1, || {
        // SAFETY: the caller's contract.
        Ok(unsafe { borrow(model, "model")?.meta.array(key) }?.map_or(-1, |array| array.len() as i32))
    })
}

/// Element `i` of such an array, or NULL. It lives as long as the model.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_model_meta_arr_str(
    model: *const llama_model,
    key: *const c_char,
    i: i32,
) -> *const c_char {
    guard(null(), || {
        // SAFETY: the caller's contract.
        let array = unsafe { borrow(model, "model")?.meta.array(key) }?.unwrap_or_default();
        Ok(usize::try_from(i).ok().and_then(|i| array.get(i)).map_or(null(), |text| text.as_ptr()))
    })
}

/// Copies the architecture, size and file type, such as "qwen3 0.6B Q4_0", as `snprintf` does.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_model_desc(
    model: *const llama_model,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    // SAFETY: the caller's contract.
    unsafe { answer(buf, buf_size, || Ok(Some(&borrow(model, "model")?.description))) }
}

/// The chat template of this name, or the default one for a NULL name. NULL if the model has none.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_model_chat_template(
    model: *const llama_model,
    name: *const c_char,
) -> *const c_char {
    guard(null(), || {
        // SAFETY: the caller's contract.
        let (loaded, name) = unsafe { (borrow(model, "model")?, text(name, "name").ok()) };
        let template = match name {
            Some(name) => loaded.meta.get(&[b"tokenizer.chat_template.", name].concat()),
            None => loaded.meta.get(b"tokenizer.chat_template").or_else(|| implied_template(loaded)),
        };
        Ok(template.map_or(null(), CStr::as_ptr))
    })
}

/// Mistral Small 3.1 was published without a template.
fn implied_template(loaded: &llama_model) -> Option<&'static CStr> {
    let is_mistral_small =
        loaded.meta.get(b"tokenizer.ggml.pre") == Some(c"tekken") && loaded.model.config.n_layer == 40;
    is_mistral_small.then_some(c"mistral-v7-tekken")
}
