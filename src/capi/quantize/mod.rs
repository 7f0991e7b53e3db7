//! Converting and quantizing a model.

pub mod params;

use std::ffi::{c_char, c_void};
use std::path::Path;

use self::params::llama_model_quantize_params;
use super::guard::{call_host, guard_catching};
use super::model::params::llama_progress_callback;
use super::pointers::{borrow, c_string, path};
use crate::error::Result;
use crate::quantize::importance::ImportanceFile;
use crate::quantize::{self, TensorStep, Watcher};
use crate::source::is_same_file;

/// Quantizes a GGUF model or a Hugging Face folder. F16, BF16 and F32 as the file type convert it.
/// Returns 0, or on failure logs the cause, leaves the output's path as it was, and returns 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_model_quantize(
    fname_inp: *const c_char,
    fname_out: *const c_char,
    params: *const llama_model_quantize_params,
) -> u32 {
    // SAFETY: the caller's contract.
    guard_catching(1, || unsafe { run(fname_inp, fname_out, params, None, &mut ()) }.map(|()| 0))
}

/// What becomes of one tensor. The strings are valid during the callback.
#[repr(C)]
pub struct llama_rs_tensor_plan {
    pub name: *const c_char,
    /// Such as "bf16" and "q4_K".
    pub type_before: *const c_char,
    pub type_after: *const c_char,
    pub n_weights: u64,
    pub bytes_before: u64,
    pub bytes_after: u64,
}

/// Gets each tensor before any is written, also in a dry run.
pub type llama_rs_plan_callback =
    Option<unsafe extern "C-unwind" fn(tensor: *const llama_rs_tensor_plan, user_data: *mut c_void)>;

/// `llama_model_quantize` with callbacks, which run on the calling thread and may be NULL. `progress` cancels by
/// returning false. `fname_imatrix` is NULL, or a file of llama-imatrix that takes the place of `params->imatrix`.
/// Returns false on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_rs_quantize(
    fname_inp: *const c_char,
    fname_out: *const c_char,
    fname_imatrix: *const c_char,
    params: *const llama_model_quantize_params,
    plan: llama_rs_plan_callback,
    progress: llama_progress_callback,
    user_data: *mut c_void,
) -> bool {
    // SAFETY: the caller's contract.
    guard_catching(false, || unsafe {
        let matrix = (!fname_imatrix.is_null()).then(|| path(fname_imatrix, "fname_imatrix")).transpose()?;
        run(fname_inp, fname_out, params, matrix, &mut Callbacks { plan, progress, user_data }).map(|()| true)
    })
}

unsafe fn run(
    input: *const c_char,
    output: *const c_char,
    params: *const llama_model_quantize_params,
    matrix_path: Option<&Path>,
    watcher: &mut dyn Watcher,
) -> Result<()> {
    let matrix;
    // SAFETY: the caller's contract.
    let (input, output, mut options) = unsafe {
        let params = borrow(params, "params")?;
        let output = (!params.dry_run).then(|| path(output, "fname_out")).transpose()?;
        (path(input, "fname_inp")?, output, params.options()?)
    };
    if let Some(matrix_path) = matrix_path {
        matrix = ImportanceFile::read(matrix_path)?;
        let existing = output.and_then(|output| output.metadata().ok());
        ensure!(
            !existing
                .zip(matrix_path.metadata().ok())
                .is_some_and(|(output, matrix)| is_same_file(&output, &matrix)),
            "{} is the importance matrix: choose another output",
            matrix_path.display()
        );
        options.importance = Some(matrix.importance());
        options.keys.extend(matrix.keys(matrix_path));
    }
    quantize::quantize(input, output, &options, watcher)
}

struct Callbacks {
    plan: llama_rs_plan_callback,
    progress: llama_progress_callback,
    user_data: *mut c_void,
}

impl Watcher for Callbacks {
    fn planned(&mut self, step: &TensorStep) {
        let Some(plan) = self.plan else { return };
        let [name, before, after] =
            [&step.name, step.from.ty.name(), step.ty.name()].map(|text| c_string(text.as_bytes()));
        let tensor = llama_rs_tensor_plan {
            name: name.as_ptr(),
            type_before: before.as_ptr(),
            type_after: after.as_ptr(),
            n_weights: step.from.elements() as u64,
            bytes_before: step.from.byte_len() as u64,
            bytes_after: step.byte_len() as u64,
        };
        // SAFETY: the caller gave this callback together with this data.
        call_host(|| unsafe { plan(&tensor, self.user_data) });
    }

    fn progress(&mut self, done: f32) -> bool {
        // SAFETY: the caller gave this callback together with this data.
        call_host(|| self.progress.is_none_or(|progress| unsafe { progress(done, self.user_data) }))
            == Some(true)
    }
}
