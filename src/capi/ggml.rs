//! The ggml types that `llama.h` mentions. The ggml headers declare them; here they only pass through.

use std::ffi::{c_char, c_void};

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy)]
        pub enum $name {}
    )*};
}

// Enums, which travel inside a `CEnum` and are read as integers.
opaque!(ggml_type, ggml_log_level, ggml_numa_strategy, ggml_opt_optimizer_type);
// Structs, which travel behind pointers.
opaque!(ggml_tensor, ggml_context, ggml_cgraph, gguf_context);

pub type ggml_backend_buffer_type_t = *mut c_void;
pub type ggml_backend_dev_t = *mut c_void;
pub type ggml_threadpool_t = *mut c_void;
pub type ggml_opt_dataset_t = *mut c_void;
pub type ggml_opt_result_t = *mut c_void;

pub type ggml_log_callback =
    Option<unsafe extern "C-unwind" fn(level: i32, text: *const c_char, data: *mut c_void)>;
pub type ggml_abort_callback = Option<unsafe extern "C-unwind" fn(data: *mut c_void) -> bool>;
pub type ggml_backend_sched_eval_callback =
    Option<unsafe extern "C-unwind" fn(tensor: *mut ggml_tensor, ask: bool, data: *mut c_void) -> bool>;

// Training callbacks are never called, so their signatures do not matter.
pub type ggml_opt_get_optimizer_params = Option<unsafe extern "C-unwind" fn()>;
pub type ggml_opt_epoch_callback = Option<unsafe extern "C-unwind" fn()>;
