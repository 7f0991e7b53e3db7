//! The monotonic clock, which `llama_time_us` reads too.

#[unsafe(no_mangle)]
extern "C" fn ggml_time_init() {}

#[unsafe(no_mangle)]
extern "C" fn ggml_time_us() -> i64 {
    llama_rs_os::clock::micros()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_time_ms() -> i64 {
    ggml_time_us() / 1000
}
