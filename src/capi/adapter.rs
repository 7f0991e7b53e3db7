//! LoRA adapters: loading them and reading their metadata.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use libc::FILE;

use super::guard::{guard, guard_catching};
use super::meta_text::{MetaText, answer};
use super::model::llama_model;
use super::pointers::{borrow, path};
use super::stream;
use super::types::llama_token;
use crate::adapter::Lora;
use crate::error::{Result, Within};
use crate::os::global::Global;
use crate::source::{Access, Source};

/// The first bytes of an adapter in the format that came before GGUF, which cannot be loaded.
pub const LLAMA_FILE_MAGIC_GGLA: u32 = 0x6767_6c61;

/// A LoRA adapter for one model. Any of that model's contexts may apply it.
pub struct llama_adapter_lora {
    pub lora: Arc<Lora>,
    meta: MetaText,
    invocation: Vec<llama_token>,
    /// The address of the model that it was loaded for.
    owner: usize,
}

/// Every live adapter. An adapter goes with its model, and callers free the two in either order, so a handle is
/// looked up here before it is trusted.
static ADAPTERS: Global<Vec<Arc<llama_adapter_lora>>> = Global::new(Vec::new());

/// The adapter behind a handle, unless it has been freed.
pub(super) fn live(handle: *const llama_adapter_lora) -> Result<Arc<llama_adapter_lora>> {
    ensure!(!handle.is_null(), "the adapter is NULL");
    let found = ADAPTERS.with(|all| all.iter().find(|adapter| Arc::as_ptr(adapter) == handle).cloned());
    found.ok_or_else(|| invalid!("the adapter has been freed, by itself or with its model"))
}

/// The body of an export that copies one of an adapter's strings.
unsafe fn answer_with(
    adapter: *const llama_adapter_lora,
    buf: *mut c_char,
    buf_size: usize,
    find: impl FnOnce(&MetaText) -> Result<Option<&CStr>>,
) -> i32 {
    let adapter = live(adapter);
    // SAFETY: the caller's contract.
    unsafe { answer(buf, buf_size, || find(&adapter.as_ref().map_err(Clone::clone)?.meta)) }
}

fn free_where(is_freed: impl Fn(&llama_adapter_lora) -> bool) {
    // They are dropped outside the lock. A new list leaves nothing on the heap for `dlclose` to leak.
    let _freed: Vec<_> = ADAPTERS.with(|all| {
        let (freed, kept) = all.drain(..).partition(|adapter| is_freed(adapter));
        *all = kept;
        freed
    });
}

pub(super) fn free_all_of(model: *const llama_model) {
    free_where(|adapter| adapter.owner == model.addr());
}

unsafe fn load(model: *const llama_model, open: impl FnOnce() -> Result<Source>) -> *mut llama_adapter_lora {
    let load = || -> Result<_> {
        // SAFETY: the caller's contract.
        let (loaded, source) = (unsafe { borrow(model, "model") }?, open()?);
        let meta = MetaText::new(&source.metadata);
        let tokens = source.metadata.get::<Vec<i64>>("adapter.alora.invocation_tokens")?.unwrap_or_default();
        let invocation = tokens.into_iter().map(|token| token as llama_token).collect();
        let lora = Arc::new(loaded.model.load_lora(source)?);
        let adapter = Arc::new(llama_adapter_lora { lora, meta, invocation, owner: model.addr() });
        let handle = Arc::as_ptr(&adapter).cast_mut();
        ADAPTERS.with(|all| all.push(adapter));
        Ok(handle)
    };
    guard_catching(null_mut(), || load().within(|| "cannot load the adapter"))
}

/// Loads an adapter from a GGUF file, or returns NULL and logs the cause.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_adapter_lora_init(
    model: *mut llama_model,
    path_lora: *const c_char,
) -> *mut llama_adapter_lora {
    // SAFETY: the caller's contract.
    unsafe { load(model, || Source::open(path(path_lora, "path_lora")?, Access::default())) }
}

/// Loads the adapter that starts at a stream's position. The stream stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_adapter_lora_init_from_file_ptr(
    model: *mut llama_model,
    file: *mut FILE,
) -> *mut llama_adapter_lora {
    // SAFETY: the caller's contract.
    unsafe { load(model, || stream::open(file, Access::default())) }
}

/// Frees an adapter before its model does. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_adapter_lora_free(adapter: *mut llama_adapter_lora) {
    free_where(|live| std::ptr::eq(live, adapter));
}

/// The number of keys whose value is no array.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_adapter_meta_count(adapter: *const llama_adapter_lora) -> i32 {
    guard(0, || Ok(live(adapter)?.meta.count()))
}

/// Copies a key's value as text, as `snprintf` does. Returns its whole length, or -1 and an empty string if the
/// key is absent or its value is an array.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_adapter_meta_val_str(
    adapter: *const llama_adapter_lora,
    key: *const c_char,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    // SAFETY: the caller's contract.
    unsafe { answer_with(adapter, buf, buf_size, |meta| meta.value(key)) }
}

/// Copies the name of key `i`. Returns as `llama_adapter_meta_val_str` does.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_adapter_meta_key_by_index(
    adapter: *const llama_adapter_lora,
    i: i32,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    // SAFETY: the caller's contract.
    unsafe { answer_with(adapter, buf, buf_size, |meta| Ok(meta.key_at(i))) }
}

/// Copies the value of key `i`. Returns as `llama_adapter_meta_val_str` does.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_adapter_meta_val_str_by_index(
    adapter: *const llama_adapter_lora,
    i: i32,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    // SAFETY: the caller's contract.
    unsafe { answer_with(adapter, buf, buf_size, |meta| Ok(meta.value_at(i))) }
}

/// The number of tokens that switch an activated LoRA on; 0 for an ordinary one.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_adapter_get_alora_n_invocation_tokens(
    adapter: *const llama_adapter_lora,
) -> u64 {
    live(adapter).map_or(0, |adapter| adapter.invocation.len() as u64)
}

/// Those tokens, which live as long as the adapter, or NULL if there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_adapter_get_alora_invocation_tokens(
    adapter: *const llama_adapter_lora,
) -> *const llama_token {
    guard(null(), || {
        let tokens = &live(adapter)?.invocation;
        Ok(if tokens.is_empty() { null() } else { tokens.as_ptr() })
    })
}
