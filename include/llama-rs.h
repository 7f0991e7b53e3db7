// What libllama-rs offers beyond llama.h. A program that must also run on llama.cpp finds these with dlsym.
// Generated from src/capi/ by scripts/generate-headers. Do not edit.

#pragma once

#include "llama.h"

#ifdef __cplusplus
extern "C" {
#endif

// The version of libllama-rs itself.
LLAMA_API const char *llama_rs_version(void);

// The cause of the latest failed call on this thread, or an empty string. Never NULL.
// The text is valid until the next call fails on this thread.
LLAMA_API const char *llama_rs_last_error(void);

#ifdef __cplusplus
}
#endif
