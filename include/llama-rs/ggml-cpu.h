// What llama.h needs of ggml's CPU back end.
#pragma once

#include "ggml-backend.h"

#ifdef __cplusplus
extern "C" {
#endif

enum ggml_numa_strategy {
    GGML_NUMA_STRATEGY_DISABLED,
    GGML_NUMA_STRATEGY_DISTRIBUTE,
    GGML_NUMA_STRATEGY_ISOLATE,
    GGML_NUMA_STRATEGY_NUMACTL,
    GGML_NUMA_STRATEGY_MIRROR,
    GGML_NUMA_STRATEGY_COUNT,
};

#ifdef __cplusplus
}
#endif
