//! Writing a loaded model.

use std::ffi::c_char;

use super::llama_model;
use crate::capi::guard::guard;
use crate::capi::pointers::{borrow, path};
use crate::quantize;

/// Writes a model as one GGUF file, with the `kv_overrides` that it was loaded with. On failure it logs the cause
/// and leaves the path as it was. A model that was read from a pipe or a memory stream cannot be saved.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_model_save_to_file(
    model: *const llama_model,
    path_model: *const c_char,
) {
    guard((), || {
        // SAFETY: the caller's contract.
        let (loaded, path) = unsafe { (borrow(model, "model")?, path(path_model, "path_model")?) };
        let model = &*loaded.model;
        ensure!(model.has_weights(), "the model was loaded without its weights, so it cannot be saved");
        let kept = model.kept.as_ref().ok_or_else(|| {
            unsupported!("a model that was read from a pipe or a memory stream cannot be saved")
        })?;
        quantize::save(kept, &model.config.architecture, &loaded.overrides, path)
    });
}
