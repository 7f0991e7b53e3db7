// The types that llama.h's training functions mention. Training itself is not supported.
#pragma once

#include "ggml-backend.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ggml_opt_context * ggml_opt_context_t;
typedef struct ggml_opt_dataset * ggml_opt_dataset_t;
typedef struct ggml_opt_result *  ggml_opt_result_t;

enum ggml_opt_optimizer_type {
    GGML_OPT_OPTIMIZER_TYPE_ADAMW,
    GGML_OPT_OPTIMIZER_TYPE_SGD,
    GGML_OPT_OPTIMIZER_TYPE_COUNT,
};

struct ggml_opt_optimizer_params;

typedef struct ggml_opt_optimizer_params (*ggml_opt_get_optimizer_params)(void * userdata);
typedef void (*ggml_opt_epoch_callback)(bool train, ggml_opt_context_t opt_ctx, ggml_opt_dataset_t dataset,
                                        ggml_opt_result_t result, int64_t ibatch, int64_t ibatch_max,
                                        int64_t t_start_us);

#ifdef __cplusplus
}
#endif
