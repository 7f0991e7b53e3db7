// Reading the metadata of a GGUF file. Writing files and reading tensor data need a stock ggml.
//
// A bad id, or a getter of the wrong type, is logged and gives zero, NULL or an empty string. Every pointer that is
// returned stays valid until gguf_free.
#pragma once

#include "ggml.h"

#define GGUF_MAGIC                 "GGUF"
#define GGUF_VERSION               3
#define GGUF_KEY_GENERAL_ALIGNMENT "general.alignment"
#define GGUF_DEFAULT_ALIGNMENT     32

#ifdef __cplusplus
extern "C" {
#endif

enum gguf_type {
    GGUF_TYPE_UINT8,
    GGUF_TYPE_INT8,
    GGUF_TYPE_UINT16,
    GGUF_TYPE_INT16,
    GGUF_TYPE_UINT32,
    GGUF_TYPE_INT32,
    GGUF_TYPE_FLOAT32,
    GGUF_TYPE_BOOL,
    GGUF_TYPE_STRING,
    GGUF_TYPE_ARRAY,
    GGUF_TYPE_UINT64,
    GGUF_TYPE_INT64,
    GGUF_TYPE_FLOAT64,
    GGUF_TYPE_COUNT,
};

GGML_API const char * gguf_type_name(enum gguf_type type);

struct gguf_context;

struct gguf_init_params {
    bool                   no_alloc; // Ignored.
    struct ggml_context ** ctx;      // Must be NULL.
};

// NULL on failure, with the cause in the log. Only the header is read, so the start of a file is enough.
GGML_API struct gguf_context * gguf_init_from_file(const char * fname, struct gguf_init_params params);
GGML_API struct gguf_context * gguf_init_from_buffer(const void * data, size_t size, struct gguf_init_params params);
GGML_API void                  gguf_free(struct gguf_context * ctx);

GGML_API uint32_t gguf_get_version(const struct gguf_context * ctx);
GGML_API size_t   gguf_get_alignment(const struct gguf_context * ctx);
GGML_API size_t   gguf_get_data_offset(const struct gguf_context * ctx);
GGML_API int64_t  gguf_get_n_kv(const struct gguf_context * ctx);
GGML_API int64_t  gguf_get_n_tensors(const struct gguf_context * ctx);

// Ids count from 0 in the order of the file. These return -1 for a name that it lacks.
GGML_API int64_t gguf_find_key(const struct gguf_context * ctx, const char * key);
GGML_API int64_t gguf_find_tensor(const struct gguf_context * ctx, const char * name);

GGML_API const char *   gguf_get_key(const struct gguf_context * ctx, int64_t key_id);
GGML_API enum gguf_type gguf_get_kv_type(const struct gguf_context * ctx, int64_t key_id);
GGML_API uint8_t        gguf_get_val_u8(const struct gguf_context * ctx, int64_t key_id);
GGML_API int8_t         gguf_get_val_i8(const struct gguf_context * ctx, int64_t key_id);
GGML_API uint16_t       gguf_get_val_u16(const struct gguf_context * ctx, int64_t key_id);
GGML_API int16_t        gguf_get_val_i16(const struct gguf_context * ctx, int64_t key_id);
GGML_API uint32_t       gguf_get_val_u32(const struct gguf_context * ctx, int64_t key_id);
GGML_API int32_t        gguf_get_val_i32(const struct gguf_context * ctx, int64_t key_id);
GGML_API uint64_t       gguf_get_val_u64(const struct gguf_context * ctx, int64_t key_id);
GGML_API int64_t        gguf_get_val_i64(const struct gguf_context * ctx, int64_t key_id);
GGML_API float          gguf_get_val_f32(const struct gguf_context * ctx, int64_t key_id);
GGML_API double         gguf_get_val_f64(const struct gguf_context * ctx, int64_t key_id);
GGML_API bool           gguf_get_val_bool(const struct gguf_context * ctx, int64_t key_id);
GGML_API const char *   gguf_get_val_str(const struct gguf_context * ctx, int64_t key_id);
GGML_API const void *   gguf_get_val_data(const struct gguf_context * ctx, int64_t key_id);

GGML_API enum gguf_type gguf_get_arr_type(const struct gguf_context * ctx, int64_t key_id);
GGML_API size_t         gguf_get_arr_n(const struct gguf_context * ctx, int64_t key_id);
GGML_API const void *   gguf_get_arr_data(const struct gguf_context * ctx, int64_t key_id);
GGML_API const char *   gguf_get_arr_str(const struct gguf_context * ctx, int64_t key_id, size_t i);

// A shape has GGML_MAX_DIMS entries. Offsets count from gguf_get_data_offset.
GGML_API const char *    gguf_get_tensor_name(const struct gguf_context * ctx, int64_t tensor_id);
GGML_API const int64_t * gguf_get_tensor_ne(const struct gguf_context * ctx, int64_t tensor_id);
GGML_API enum ggml_type  gguf_get_tensor_type(const struct gguf_context * ctx, int64_t tensor_id);
GGML_API size_t          gguf_get_tensor_offset(const struct gguf_context * ctx, int64_t tensor_id);
GGML_API size_t          gguf_get_tensor_size(const struct gguf_context * ctx, int64_t tensor_id);

#ifdef __cplusplus
}
#endif
