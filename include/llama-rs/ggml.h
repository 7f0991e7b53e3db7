// The part of ggml's interface that programs use beside libllama, served by libggml-rs. There is no tensor graph.
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define GGML_API extern

#define GGML_MAX_DIMS          4
#define GGML_MAX_NAME          64
#define GGML_MAX_N_THREADS     512
#define GGML_DEFAULT_N_THREADS 4

#define GGML_ROPE_TYPE_NORMAL 0
#define GGML_ROPE_TYPE_NEOX   2
#define GGML_ROPE_TYPE_MROPE  8
#define GGML_ROPE_TYPE_VISION 24
#define GGML_ROPE_TYPE_IMROPE 40
#define GGML_MROPE_SECTIONS   4

#define GGML_UNUSED(x) ((void) (x))
// Rounds x up to a multiple of n, a power of two.
#define GGML_PAD(x, n) (((x) + ((n) - 1)) / (n) * (n))

#ifdef __GNUC__
#    define GGML_ATTRIBUTE_FORMAT(text, first) __attribute__((format(printf, text, first)))
#    define GGML_NORETURN                      __attribute__((noreturn))
#else
#    define GGML_ATTRIBUTE_FORMAT(text, first)
#    define GGML_NORETURN
#endif

// For a program's own checks. The libraries never abort.
#define GGML_ABORT(...) ggml_abort(__FILE__, __LINE__, __VA_ARGS__)
#define GGML_ASSERT(condition) \
    if (!(condition)) GGML_ABORT("assertion failed: %s", #condition)

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_cgraph;
struct ggml_context;
struct ggml_tensor;
typedef struct ggml_threadpool * ggml_threadpool_t;

// Returns true to stop the work in progress.
typedef bool (*ggml_abort_callback)(void * data);

GGML_NORETURN GGML_ATTRIBUTE_FORMAT(3, 4)
static inline void ggml_abort(const char * file, int line, const char * format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

// A monotonic clock. It needs no ggml_time_init.
GGML_API void    ggml_time_init(void);
GGML_API int64_t ggml_time_ms(void);
GGML_API int64_t ggml_time_us(void);

enum ggml_log_level {
    GGML_LOG_LEVEL_NONE,
    GGML_LOG_LEVEL_DEBUG,
    GGML_LOG_LEVEL_INFO,
    GGML_LOG_LEVEL_WARN,
    GGML_LOG_LEVEL_ERROR,
    GGML_LOG_LEVEL_CONT, // More text for the line before.
};

typedef void (*ggml_log_callback)(enum ggml_log_level level, const char * text, void * user_data);

// Where libggml-rs says why a call failed. NULL stands for standard error.
GGML_API void ggml_log_set(ggml_log_callback log_callback, void * user_data);
GGML_API void ggml_log_get(ggml_log_callback * log_callback, void ** user_data);

// The gaps are retired types.
enum ggml_type {
    GGML_TYPE_F32 = 0,
    GGML_TYPE_F16 = 1,
    GGML_TYPE_Q4_0 = 2,
    GGML_TYPE_Q4_1 = 3,
    GGML_TYPE_Q5_0 = 6,
    GGML_TYPE_Q5_1 = 7,
    GGML_TYPE_Q8_0 = 8,
    GGML_TYPE_Q8_1 = 9,
    GGML_TYPE_Q2_K = 10,
    GGML_TYPE_Q3_K = 11,
    GGML_TYPE_Q4_K = 12,
    GGML_TYPE_Q5_K = 13,
    GGML_TYPE_Q6_K = 14,
    GGML_TYPE_Q8_K = 15,
    GGML_TYPE_IQ2_XXS = 16,
    GGML_TYPE_IQ2_XS = 17,
    GGML_TYPE_IQ3_XXS = 18,
    GGML_TYPE_IQ1_S = 19,
    GGML_TYPE_IQ4_NL = 20,
    GGML_TYPE_IQ3_S = 21,
    GGML_TYPE_IQ2_S = 22,
    GGML_TYPE_IQ4_XS = 23,
    GGML_TYPE_I8 = 24,
    GGML_TYPE_I16 = 25,
    GGML_TYPE_I32 = 26,
    GGML_TYPE_I64 = 27,
    GGML_TYPE_F64 = 28,
    GGML_TYPE_IQ1_M = 29,
    GGML_TYPE_BF16 = 30,
    GGML_TYPE_TQ1_0 = 34,
    GGML_TYPE_TQ2_0 = 35,
    GGML_TYPE_MXFP4 = 39,
    GGML_TYPE_NVFP4 = 40,
    GGML_TYPE_Q1_0 = 41,
    GGML_TYPE_Q2_0 = 42,
    GGML_TYPE_F8_E4M3 = 43,
    GGML_TYPE_COUNT,
};

// A number that is no type has the name "NONE" and the size 0.
GGML_API const char * ggml_type_name(enum ggml_type type);
GGML_API int64_t      ggml_blck_size(enum ggml_type type);            // elements in a block
GGML_API size_t       ggml_type_size(enum ggml_type type);            // bytes in a block
GGML_API size_t       ggml_row_size(enum ggml_type type, int64_t ne); // bytes in ne elements
GGML_API bool         ggml_is_quantized(enum ggml_type type);

#ifdef __cplusplus
}
#endif
