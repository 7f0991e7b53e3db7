// What libllama-rs offers beyond llama.h. A program that must also run on llama.cpp finds these with dlsym.
// Generated from src/capi/ by scripts/generate-headers. Do not edit.

#pragma once

#include "llama.h"

#ifdef __cplusplus
extern "C" {
#endif

// Takes one line of a report, without its line break.
typedef void (*llama_rs_print_callback)(const char *line, void *user_data);

// The version of libllama-rs itself.
LLAMA_API const char *llama_rs_version(void);

// The cause of the latest failed call on this thread, or an empty string. Never NULL.
// The text is valid until the next call fails on this thread.
LLAMA_API const char *llama_rs_last_error(void);

// Tests every set of kernels that this CPU offers against the portable one, and prints a line for each.
// Returns whether all of them passed.
LLAMA_API bool llama_rs_test_kernels(llama_rs_print_callback print, void *user_data);

// Measures memory bandwidth and the kernels in use, which takes some seconds and about 150 MB, and prints a report.
// With `n_threads` below 1 it uses every CPU. Returns false on failure.
LLAMA_API bool llama_rs_measure_speed(int32_t n_threads, llama_rs_print_callback print, void *user_data);

#ifdef __cplusplus
}
#endif
