// The C interface of libllama-rs, which is that of llama.cpp 1.0.
//
// A call that fails returns the failure value that its comment names, and sends the cause to the log.
// Generated from src/capi/ by scripts/generate-headers. Do not edit.

#ifndef LLAMA_H
#define LLAMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

// The ggml headers on the include path, or else libggml-rs's.
#ifdef __has_include
#    if !__has_include(<ggml.h>)
#        define LLAMA_RS_OWN_GGML
#    endif
#endif
#ifdef LLAMA_RS_OWN_GGML
#    include "llama-rs/ggml.h"
#    include "llama-rs/ggml-backend.h"
#    include "llama-rs/ggml-cpu.h"
#    include "llama-rs/ggml-opt.h"
#    include "llama-rs/gguf.h"
#else
#    include <ggml.h>
#    include <ggml-backend.h>
#    include <ggml-cpu.h>
#    include <ggml-opt.h>
#    include <gguf.h>
#endif
#undef LLAMA_RS_OWN_GGML

#ifdef LLAMA_SHARED
#    define LLAMA_API __attribute__((visibility("default")))
#else
#    define LLAMA_API
#endif

#ifdef __GNUC__
#    define DEPRECATED(declaration, advice) declaration __attribute__((deprecated(advice)))
#else
#    define DEPRECATED(declaration, advice) declaration
#endif

#ifdef __cplusplus
extern "C" {
#endif



// As a seed: draw a fresh random one.
#define LLAMA_DEFAULT_SEED 0xffffffffu

// How many distinct sequence breakers `llama_sampler_init_dry` uses. It ignores the rest.
#define LLAMA_DRY_MAX_SEQ_BREAKERS 64

// The index of a token in the vocabulary.
typedef int32_t llama_token;

// No token.
#define LLAMA_TOKEN_NULL -1

#ifdef __cplusplus
}
#endif

#endif // LLAMA_H
